"""The expressions that users write: Python's operators over IR nodes."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from irlab import ir, limits
from irlab.definition import numpy_protocols
from irlab.definition.comparisons import are_index_and_uint64, compare
from irlab.definition.elements import literal, parse_type, python_number
from irlab.definition.operands import (
    Operand,
    as_float,
    as_operand,
    beside_float,
    in_float,
    is_float,
    number_node,
    paired,
    unify,
    working_type,
)
from irlab.definition.powers import Power, integer_power
from irlab.errors import DefinitionError
from irlab.ir import BOOL, FLOAT32, INDEX, INT32, Type, build
from irlab.ir.expr import COMPARISONS, Number
from irlab.ir.visit import is_larger

#: Set while a user's function is being called to build a body.
tracing: ContextVar[bool] = ContextVar("tracing", default=False)

_INTEGER_ONLY = frozenset({"<<", ">>", "&", "|", "^", "truncdiv"})


@contextmanager
def building_body() -> Iterator[None]:
    """Call a user's function in here, so that an expression never passes for a truth value."""
    token = tracing.set(True)
    try:
        yield
    finally:
        tracing.reset(token)


def require_within_limits(*nodes: ir.Expr) -> None:
    """Refuse a finished body that is too large. A value that is used twice counts once."""
    if any(is_larger(node, limits.MAX_EXPRESSION_NODES) for node in nodes):
        raise _past_the_limit()


def _past_the_limit() -> DefinitionError:
    return DefinitionError(
        f"An expression is past the limit of {limits.MAX_EXPRESSION_DEPTH} levels or "
        f"{limits.MAX_EXPRESSION_NODES} operations.",
        "Use a reduce_axis for a long sum, or break the expression into several computes.",
    )


def _operator(op: str, reflected: bool = False) -> Callable[[Expr, object], Expr]:
    def method(self: Expr, other: object) -> Expr:
        return apply(op, other, self) if reflected else apply(op, self, other)

    return method


class Expr(Operand):
    """A value in a computation. Python's operators on it build larger ones."""

    def __init__(self, node: ir.Expr, stored_as: Type = INT32) -> None:
        if node.depth > limits.MAX_EXPRESSION_DEPTH:
            raise _past_the_limit()
        super().__init__(node, stored_as)

    @property
    def dtype(self) -> str:
        """The name of the element type, such as "float32"."""
        return str(self._stored_as)

    def astype(self, dtype: object) -> Expr:
        """Convert to `dtype`. Integers wrap; a float saturates, and NaN gives 0."""
        type = parse_type(dtype, vectors=True)
        source = self._beside_float() if type.is_float else self
        node = source._lowered()
        lanes = node.type.lanes
        if node.type == ir.POINTER or (lanes not in (1, type.lanes) and type.lanes > 1):
            raise DefinitionError(f"{self} of type {node.type} cannot become {type}.")
        return Expr(build.broadcast(source._converted(type.element), max(lanes, type.lanes)))

    def same_as(self, other: object) -> bool:
        """Whether `other` is this very expression. (`==` builds a comparison instead.)"""
        return isinstance(other, Expr) and self._node is other._node

    def __deepcopy__(self, _memo: object) -> Expr:
        return self

    def __hash__(self) -> int:
        return hash(self._node)

    def __bool__(self) -> bool:
        raise DefinitionError(
            f"`{self}` has no truth value until the kernel runs, so Python's `if`, `and`, `or`, "
            "`not`, `min`, `max` and `a < b < c` cannot be used on it.",
            "Use te.if_then_else, te.all, te.any, te.min or te.max.",
        )

    def _constant(self) -> Number:
        if isinstance(node := self._lowered(), ir.Const):
            return node.value
        problem = f"`{self}` is not a constant, so Python's own functions cannot take it."
        if not tracing.get():
            raise TypeError(problem)  # NumPy and others probe for numbers, and expect this
        raise DefinitionError(
            problem, "Use te.exp and the like, .astype(), te.if_then_else or a te.reduce_axis."
        )

    def __index__(self) -> int:
        if isinstance(number := self._constant(), float):
            raise TypeError(f"`{self}` is {self.dtype}, not an integer.")
        return int(number)

    def __int__(self) -> int:
        return int(self._constant())

    def __floor__(self) -> int:
        return math.floor(self._constant())

    def __ceil__(self) -> int:
        return math.ceil(self._constant())

    def __float__(self) -> float:
        return float(self._constant())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return numpy_protocols.apply_ufunc(self, ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        if not all(issubclass(type, Expr | np.ndarray) for type in types):
            return NotImplemented  # a tensor is among the arguments, and decides
        self._lowered()  # refuses a row of a tensor, which is not one number
        return numpy_protocols.apply_to_scalars(self, function, args, options)

    def __eq__(self, other: object) -> Expr:  # type: ignore[override]
        return _compare_identity("==", self, other)

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        return _compare_identity("!=", self, other)

    def __neg__(self) -> Expr:
        return Expr(build.unary("-", number_node(self)), self._stored_as)

    def __pos__(self) -> Expr:
        return self

    def __invert__(self) -> Expr:
        node = self._lowered()
        if not (node.type.is_integer or node.type.kind == "bool"):
            raise DefinitionError(f"`~` needs integers or bools, but `{self}` is {self.dtype}.")
        return -self - 1 if node.type == INDEX else Expr(build.unary("~", node))

    def __abs__(self) -> Expr:
        node = number_node(self)
        if node.type == INDEX:
            return apply("max", self, -self)
        return call("abs", self) if node.type.is_float else Expr(ir.Call("abs", (node,)))

    def __pow__(self, exponent: object) -> Expr:
        return power(self, exponent)

    def __rpow__(self, base: object) -> Expr:
        return power(base, self)

    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", reflected=True)
    __lshift__, __rlshift__ = _operator("<<"), _operator("<<", reflected=True)
    __rshift__, __rrshift__ = _operator(">>"), _operator(">>", reflected=True)
    __and__, __rand__ = _operator("&"), _operator("&", reflected=True)
    __or__, __ror__ = _operator("|"), _operator("|", reflected=True)
    __xor__, __rxor__ = _operator("^"), _operator("^", reflected=True)
    __lt__, __gt__ = _operator("<"), _operator("<", reflected=True)
    __le__, __ge__ = _operator("<="), _operator("<=", reflected=True)


class _NameComparison(Expr):
    """`a == b` of two variables. Outside a body it is a truth value too, for `axis in axes`."""

    def __init__(self, op: str, a: Expr, b: Expr) -> None:
        super().__init__(apply(op, a, b)._node)
        self._holds = a.same_as(b) == (op == "==")

    def __bool__(self) -> bool:
        return super().__bool__() if tracing.get() else self._holds


class _IntegerPower(Expr):
    """An integer to an integer power. Where it meets a float or `/`, it is worked out as a float.

    So `x / 2**i` cannot overflow, and `x * 10**e` is right even if `e` is negative.
    """

    def __init__(self, power: Power) -> None:
        super().__init__(power.whole._node, power.whole._stored_as)
        self._power = power

    def _beside_float(self) -> Operand:
        return self._power.real

    def _lowered(self) -> ir.Expr:
        if self._power.problem:
            raise DefinitionError(
                self._power.problem,
                "For an integer, use te.max(exponent, 0). For a fraction, make the base a float.",
            )
        return self._node

    def __repr__(self) -> str:
        return repr(self._power.real) if self._power.problem else super().__repr__()


def _compare_identity(op: str, a: Expr, b: object) -> Expr:
    # Python answers False for an operand that neither side takes. That suits `axis in [None, A]`,
    # but not what NumPy would compare by value.
    in_body = tracing.get() and isinstance(b, ir.Buffer | list | tuple)
    if not (in_body or isinstance(b, Expr | numbers.Number | np.generic | np.ndarray)):
        return NotImplemented  # type: ignore[no-any-return]
    if isinstance(b, Expr) and isinstance(a._node, ir.Var) and isinstance(b._node, ir.Var):
        return _NameComparison(op, a, b)
    return apply(op, a, b)


def as_expr(value: object) -> Expr:
    """`value` as an expression."""
    operand = as_operand(value)
    return operand if isinstance(operand, Expr) else Expr(operand._node, operand._stored_as)


def node_of(value: object) -> ir.Expr:
    return as_expr(value)._lowered()


def stored_node(value: object) -> ir.Expr:
    """`value` in a type that a tensor can hold."""
    expr = as_expr(value)
    return expr._converted(expr._stored_as.element)


def wanted_node(value: object, type: Type) -> ir.Expr:
    """`value` where a `type` is wanted. Only what has no type of its own yet is converted."""
    if (number := python_number(value)) is not None:
        return literal(number, type)
    expr = as_expr(value)
    return expr._converted(type) if expr._is_unrounded and type.is_float else stored_node(expr)


def index_node(value: object, what: str) -> ir.Expr:
    """`value` as an index. `what` names its role, for the error."""
    node = node_of(value)
    if not (node.type.is_integer or node.type == BOOL) or node.type.lanes > 1:
        raise DefinitionError(
            f"{what} must be an integer, but `{value}` is {as_expr(value).dtype}.",
            'Use // in place of /, or convert it with .astype("int32").',
        )
    return build.cast(node, INDEX)


def condition_node(value: object) -> ir.Expr:
    """`value` as a condition. As in Python, a number is true unless it is 0."""
    node = node_of(value)
    return node if node.type.kind == "bool" else apply("!=", value, 0)._node


def user_value(node: ir.Expr) -> int | Expr:
    """An index as users see it: an `int` if it is constant."""
    constant = build.as_int(node)
    return Expr(node) if constant is None else constant


def _combined(function: Callable[[Operand, Operand], Expr], a: object, b: object) -> Expr:
    """`function` of two operands in one type. If that must be wider, the result is rounded."""
    left, right = unify(a, b)
    type = left._node.type.element
    if (wider := working_type(type, a, b)) == type:
        return function(left, right)
    return function(*unify(*(Operand(in_float(x, wider)) for x in (a, b)))).astype(str(type))


def apply(op: str, a: object, b: object) -> Expr:
    """`a op b` under the typing rules."""
    if op in COMPARISONS:
        return Expr(compare(op, a, b))
    if op == "/" and any(isinstance(x, _IntegerPower) for x in (a, b)):
        a, b = beside_float(a), beside_float(b)

    def operation(left: Operand, right: Operand) -> Expr:
        x, y = left._node, right._node
        if op not in ("&", "|", "^", "min", "max"):
            x, y = number_node(left), number_node(right)
        if op == "/" and not x.type.is_float:
            raise DefinitionError(
                f"`{a}` / `{b}` divides integers, which is ambiguous.",
                'Use // to round down, or .astype("float32") for a fraction.',
            )
        if op in _INTEGER_ONLY and x.type.is_float:
            raise DefinitionError(
                f"`{op}` needs integers, but `{a}` and `{b}` meet as {left._stored_as}."
            )
        if op in ("//", "%") and x.type.is_float:
            return _floor_divide_floats(as_expr(left), as_expr(right))[op == "%"]
        return Expr(build.binary(op, x, y), left._stored_as)

    if op not in ("min", "max"):
        return _combined(operation, a, b)
    # Rounding keeps the order, so these need no wider type. Making an index unsigned does not.
    if are_index_and_uint64(*(side._lowered() for side in paired(a, b)[0])):
        return choose(apply("<", a, b), *((a, b) if op == "min" else (b, a)))
    return operation(*unify(a, b))


def choose(cond: object, then: object, otherwise: object) -> Expr:
    left, right = unify(then, otherwise)
    test, x, y = condition_node(cond), left._node, right._node
    lanes = max(test.type.lanes, x.type.lanes)
    if test.type.lanes > 1 and (x.type.lanes not in (1, lanes) or test.type.lanes != lanes):
        raise DefinitionError(f"The condition `{cond}` has other lanes than `{then}`.")
    if lanes > 1 and left._is_unrounded:  # a vector is always data
        x, y = stored_node(left), stored_node(right)
    chosen = build.select(test, build.broadcast(x, lanes), build.broadcast(y, lanes))
    return Expr(chosen, left._stored_as)


def _floor_divide_floats(a: Expr, b: Expr) -> tuple[Expr, Expr]:
    """Python's `//` and `%`, which start from the exact remainder of a truncating division."""
    exact = apply("truncmod", a, b)
    overshot = (exact != 0) & ((exact < 0) != (b < 0))
    whole = call("round", (a - exact) / b)
    quotient = choose(b == 0, a / b, choose(overshot, whole - 1, whole))
    return quotient, choose(overshot, exact + b, exact)


def _called(name: str, *args: Operand) -> Expr:
    node = ir.Call(name, tuple(arg._lowered() for arg in args))
    if args[0]._is_unrounded:  # a function of numbers is a number, to be rounded only once
        return Expr(build.rebuild(node, node.args), FLOAT32)
    return Expr(node)


def call(name: str, x: object) -> Expr:
    """A math function of one float."""
    return _called(name, as_float(x))


def power(x: object, y: object) -> Expr:
    """`x` to the power `y`. Of two integers it is an exact integer, unless `y` is negative."""
    if python_number(y) == 2 and not is_float(y):
        return apply("*", x, x)
    if is_float(x) or is_float(y):
        return _combined(partial(_called, "power"), x, y)
    result = integer_power(x, y)
    return _IntegerPower(result) if isinstance(result, Power) else as_expr(result)
