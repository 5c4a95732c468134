"""Arithmetic on whole arrays that also bounds how far a correct kernel may be from the result.

A correctly rounded operation on exact operands is exact here too. Doubt enters in three places:
a product may be fused into an addition, a math function is off by a few ulp, and a sum may be
taken in any order. From there it is carried through every operation. Where it could tip a
comparison or a conversion to an integer, the result is *unsure*: its error is infinite.

This is a second statement of the edge values, on purpose: it shares nothing with `ir.values`.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from irlab import ir
from irlab.ir.dtypes import float_info, is_floating, rounded_once

Array = Any  # an ndarray or a NumPy scalar; they broadcast against each other

#: How far `exp`, `log` and the like may be from the true value, in units in the last place.
MATH_ULPS = 4
#: A GPU promises less. Vulkan's functions may be off by this much, in absolute terms too.
_GPU_MATH_ERROR = 2.0**-11
_ENOUGH_FOR_A_MEDIAN = 4096


class Estimate(NamedTuple):
    """Values in their own element type, each within `error` of what a correct kernel gets.

    `failure` is nonzero where a value needs a read out of range. None stands for all zeros.
    """

    value: Array
    error: Array | None = None
    failure: Array | None = None

    def map(self, function: Callable[[Array], Array]) -> Estimate:
        """The same indexing or reshaping, applied to all three arrays."""
        return Estimate(*(None if part is None else function(part) for part in self))

    @property
    def doubt(self) -> Array:
        return 0.0 if self.error is None else self.error


def is_float(value: Array) -> bool:
    return is_floating(value.dtype)


def wide(value: Array) -> Array:
    return value.astype(np.float64, copy=False)


def worst(*parts: Array | None) -> Array | None:
    """The greatest of several errors, or of several failures."""
    present = [part for part in parts if part is not None]
    return reduce(np.maximum, present) if present else None


def typical(values: Array) -> float:
    """The median size of the finite values other than 0, or 0 if there are none."""
    some = np.asarray(values).flat[:: np.size(values) // _ENOUGH_FOR_A_MEDIAN | 1]
    sizes = np.sort(np.abs(wide(some[np.isfinite(some) & (some != 0)])))
    return float(sizes[sizes.size // 2]) if sizes.size else 0.0


def unsure_where(mask: Array) -> Array | None:
    return np.where(mask, np.inf, 0.0) if np.any(mask) else None


def _unsure_if_any_doubt(*operands: Estimate) -> Array | None:
    error = worst(*(operand.error for operand in operands))
    return None if error is None else unsure_where(error > 0)


def _times(magnitude: Array, error: Array) -> Array:
    """A product in which no error stays no error, even beside an infinity."""
    return np.where(error == 0, 0.0, magnitude * error)


def rounded(exact: Array, dtype: np.dtype[Any], error: Array | None, ulps: float = 0) -> Estimate:
    """Round `exact`, which is in doubt by `error`, to `dtype`, allowing `ulps` more.

    Two values that differ at all may round one more unit apart.
    """
    value = rounded_once(exact, dtype)
    if error is None and not ulps:
        return Estimate(value)
    info, error = float_info(dtype), 0.0 if error is None else error
    finite = np.isfinite(exact)
    size = np.where(finite, np.abs(exact), 0.0)
    unit = (size + error) * float(info.eps) + float(info.smallest_subnormal)
    total = np.where(error == 0, _times(unit, ulps), error + unit * (1 + ulps))
    may_overflow = (size + total >= float(info.max)) & (size - total <= float(info.max) * 1.001)
    unsure = ~np.isfinite(total) | (may_overflow & (total > 0))
    return Estimate(value, np.where(unsure, np.inf, np.where(finite, total, 0.0)))


def cast(x: Estimate, dtype: np.dtype[Any]) -> Estimate:
    source = x.value.dtype
    from_float, to_float = is_floating(source), is_floating(dtype)
    if from_float and to_float and dtype != source and dtype.itemsize <= source.itemsize:
        return rounded(wide(x.value), dtype, x.error)._replace(failure=x.failure)
    if to_float and source.kind == "b" and x.error is not None:
        return Estimate(x.value.astype(dtype), np.minimum(x.error, 1.0), x.failure)
    if to_float or not from_float:
        return x._replace(value=rounded_once(x.value, dtype))
    if dtype.kind == "b":
        return compare("!=", x, Estimate(source.type(0)))
    value, error = _saturate(wide(x.value), dtype), None
    if x.error is not None:
        low, high = (_saturate(wide(x.value) + side * x.error, dtype) for side in (-1, 1))
        error = unsure_where((low != high) | np.isinf(x.error))
    return Estimate(value, error, x.failure)


def reinterpret(x: Estimate, dtype: np.dtype[Any], is_computed: bool) -> Estimate:
    """If `x` `is_computed` by float arithmetic, its NaNs may have any sign and any payload."""
    unsure = (x.doubt > 0) | (is_computed & (x.value != x.value))
    return Estimate(np.asarray(x.value).view(dtype), unsure_where(unsure), x.failure)


def _saturate(x: Array, dtype: np.dtype[Any]) -> Array:
    info = np.iinfo(dtype)
    too_high, too_low = x >= float(info.max), x <= float(info.min)
    inside = np.where(too_high | too_low | np.isnan(x), 0.0, x).astype(dtype)
    return np.where(too_high, dtype.type(info.max), np.where(too_low, dtype.type(info.min), inside))


_COMPARISONS = {"<": np.less, "<=": np.less_equal, "==": np.equal, "!=": np.not_equal}


def compare(op: str, a: Estimate, b: Estimate) -> Estimate:
    error = None
    if a.error is not None or b.error is not None:
        doubt = a.doubt + b.doubt
        close = np.abs(wide(a.value) - wide(b.value)) <= doubt
        error = unsure_where((close & (doubt > 0)) | np.isinf(doubt))
    return Estimate(_COMPARISONS[op](a.value, b.value), error, worst(a.failure, b.failure))


def select(cond: Estimate, then: Estimate, otherwise: Estimate) -> Estimate:
    """`if_then_else`. The side that is not chosen may fail, and no harm comes of it."""

    def pick(x: Array | None, y: Array | None) -> Array | None:
        if x is None and y is None:
            return None
        chosen = np.where(cond.value, 0 if x is None else x, 0 if y is None else y)
        return chosen if chosen.any() else None

    error = pick(then.error, otherwise.error)
    if cond.error is not None:
        gap = np.where(then.value == otherwise.value, 0.0, np.inf)
        if is_float(then.value):
            gap = np.fmin(gap, np.abs(wide(then.value) - wide(otherwise.value)))
        error = worst(error, np.where(cond.error > 0, gap + then.doubt + otherwise.doubt, 0.0))
    failure = worst(cond.failure, pick(then.failure, otherwise.failure))
    return Estimate(np.where(cond.value, then.value, otherwise.value), error, failure)


def unary(op: str, x: Estimate) -> Estimate:
    return x._replace(value=np.negative(x.value) if op == "-" else np.invert(x.value))


def binary(op: str, a: Estimate, b: Estimate, ulps: float = 0) -> Estimate:
    """`a op b`, where float arithmetic may be off by `ulps`."""
    if op in _COMPARISONS:
        return compare(op, a, b)
    result = _float_binary(op, a, b, ulps) if is_float(a.value) else _integer_binary(op, a, b)
    return Estimate(result.value, result.error, worst(a.failure, b.failure))


def _divisor(b: Array) -> Array:
    """`b`, but 1 where dividing by it could trap."""
    return np.where((b == 0) | (b == -1), b.dtype.type(1), b)


def _quotient(a: Array, b: Array, ordinary: Array) -> Array:
    return np.where(b == 0, a.dtype.type(0), np.where(b == -1, np.negative(a), ordinary))


def _shift(a: Array, count: Array, left: bool) -> Array:
    fits = (count >= 0) & (count < 8 * a.dtype.itemsize)
    count = np.where(fits, count, a.dtype.type(0))
    if left:
        return np.where(fits, a << count, a.dtype.type(0))
    return np.where(fits, a >> count, np.negative((a < 0).astype(a.dtype)))


_INTEGER_OPERATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "min": np.minimum,
    "max": np.maximum,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "//": lambda a, b: _quotient(a, b, a // _divisor(b)),
    "%": lambda a, b: a % _divisor(b),
    "truncdiv": lambda a, b: _quotient(a, b, (a - np.fmod(a, _divisor(b))) // _divisor(b)),
    "truncmod": lambda a, b: np.fmod(a, _divisor(b)),
    "<<": lambda a, b: _shift(a, b, left=True),
    ">>": lambda a, b: _shift(a, b, left=False),
}


def _integer_binary(op: str, a: Estimate, b: Estimate) -> Estimate:
    value, error = _INTEGER_OPERATIONS[op](a.value, b.value), worst(a.error, b.error)
    if error is not None and value.dtype.kind == "b" and op in ("&", "|"):
        a_decides, b_decides = ((x.value == (op == "|")) & (x.doubt == 0) for x in (a, b))
        error = unsure_where((error > 0) & ~(a_decides | b_decides))
    return Estimate(value, error)


def _float_binary(op: str, a: Estimate, b: Estimate, ulps: float) -> Estimate:
    dtype, x, y = a.value.dtype, wide(a.value), wide(b.value)
    exact_operands = a.error is None and b.error is None
    if op in ("+", "-"):
        error = None if exact_operands else a.doubt + b.doubt
        return rounded(x + y if op == "+" else x - y, dtype, error, ulps)
    if op == "*":
        error = None
        if not exact_operands:
            error = _times(np.abs(x) + a.doubt, b.doubt) + _times(np.abs(y), a.doubt)
            error = worst(error, _sign_passed_on(a, b))
        product = rounded(x * y, dtype, error, ulps)
        return Estimate(product.value, worst(product.error, _lost_if_fused(x, y, product.value)))
    if op == "/":
        error = None
        if not exact_operands:
            margin = np.maximum(np.abs(y) - b.doubt, 0.0)
            error = _times(1 / margin, a.doubt + _times(np.abs(x / y), b.doubt))
            error = np.where((margin == 0) & (b.doubt > 0), np.inf, error)
            error = worst(error, _sign_passed_on(a, b))
        return rounded(x / y, dtype, error, ulps)
    if op == "truncmod":
        return Estimate(np.fmod(a.value, b.value), _unsure_if_any_doubt(a, b))
    value = (np.minimum if op == "min" else np.maximum)(a.value, b.value)
    either_zero = (x == 0) & (y == 0) & (np.signbit(x) != np.signbit(y))
    return Estimate(value, worst(a.error, b.error, sign_in_doubt(either_zero)))


_LEAST_ERROR = 5e-324


def is_minus_zero(x: Array) -> Array:
    return (x == 0) & np.signbit(x)


def sign_in_doubt(zeros: Array) -> Array | None:
    """The least error there is, for a zero that may have either sign."""
    return np.where(zeros, _LEAST_ERROR, 0.0) if np.any(zeros) else None


def _sign_passed_on(a: Estimate, b: Estimate) -> Array | None:
    """A product or a quotient may be exactly zero, and still owe its sign to a doubtful operand."""
    either_sign = [(x.doubt > 0) & (np.abs(wide(x.value)) <= x.doubt) for x in (a, b)]
    return sign_in_doubt(either_sign[0] | either_sign[1])


def _lost_if_fused(x: Array, y: Array, product: Array) -> Array | None:
    """The rounding of a product, which a fused multiply-add skips."""
    if product.dtype == np.float64:
        short = (x == x.astype(np.float32)) & (y == y.astype(np.float32))
        lost = np.where(short | (x == 0) | (y == 0), 0.0, np.abs(product) * 2.0**-53 + 5e-324)
    else:
        lost = np.abs(x * y - wide(product))
    lost = np.where(np.isfinite(x) & np.isfinite(y), lost, 0.0)
    return lost if lost.any() else None


def _erf(x: Array) -> Array:
    """NumPy has none."""
    return np.fromiter(map(math.erf, x.flat), x.dtype, x.size).reshape(x.shape)


_EXACT_FUNCTIONS = {"floor": np.floor, "ceil": np.ceil, "round": np.rint, "trunc": np.trunc}
_MONOTONIC_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    **_EXACT_FUNCTIONS,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "tanh": np.tanh,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0.0)) / (1 + np.exp(-np.abs(x))),
    "erf": _erf,
}


def can_jump(expr: ir.Expr) -> bool:
    """Whether the least change in an operand can change the result by much."""
    match expr:
        case ir.Binary(op):
            return op in _COMPARISONS or op == "truncmod"
        case ir.Cast(value, type):
            return value.type.is_float and not type.is_float
        case ir.Call(name):
            return name in _EXACT_FUNCTIONS
    return isinstance(expr, ir.Reinterpret)


def _reach(exact: Array, ends: list[Array], doubt: Array) -> Array:
    """How far from `exact` a function goes between the `ends` of its operands' intervals."""
    same = [(end == exact) | (np.isnan(end) & np.isnan(exact)) for end in ends]
    gaps = [np.where(s, 0.0, np.abs(end - exact)) for s, end in zip(same, ends, strict=True)]
    turned = reduce(np.logical_or, (np.signbit(end) != np.signbit(exact) for end in ends))
    gaps.append(np.where(turned & (exact == 0), _LEAST_ERROR, 0.0))
    return np.where(np.isinf(doubt), np.inf, reduce(np.maximum, gaps))


def _ends(x: Estimate) -> list[Array]:
    middle, doubt = wide(x.value), x.doubt
    outward = [np.nextafter(middle + side * doubt, side * np.inf) for side in (-1, 1)]
    return [np.where((doubt == 0) | np.isinf(middle), middle, end) for end in outward]


def call(name: str, args: list[Estimate], on_gpu: bool = False) -> Estimate:
    """One of the IR's math functions."""
    first, failure = args[0], worst(*(arg.failure for arg in args))
    if name == "abs":
        return first._replace(value=np.abs(first.value))
    if name == "isnan":
        return Estimate(np.isnan(first.value), unsure_where(np.isinf(first.doubt)), failure)
    x, error = wide(first.value), first.error
    if name == "power":
        # np.power takes a scalar exponent of 0.5 for sqrt, which differs at -inf.
        exact = np.float_power(x, wide(args[1].value))
        if (doubt := worst(error, args[1].error)) is not None:
            ends = [np.float_power(base, y) for base in _ends(first) for y in _ends(args[1])]
            crosses_zero = (first.doubt > 0) & (np.abs(x) <= first.doubt)
            # A negative number has only whole powers, and NaN on both sides of each.
            least, most = _ends(args[1])
            may_be_whole = (x < 0) & (args[1].doubt > 0) & (np.ceil(least) <= most)
            error = np.where(crosses_zero | may_be_whole, np.inf, _reach(exact, ends, doubt))
    elif name in ("sin", "cos"):
        exact = getattr(np, name)(x)
    else:
        function = _MONOTONIC_FUNCTIONS[name]
        exact = function(x)
        if error is not None:
            error = _reach(exact, [function(end) for end in _ends(first)], error)
    if on_gpu and name not in _EXACT_FUNCTIONS:
        error = (0.0 if error is None else error) + _GPU_MATH_ERROR * np.fmax(np.abs(exact), 1.0)
    ulps = 0 if name in _EXACT_FUNCTIONS or name == "sqrt" else MATH_ULPS
    return rounded(exact, first.value.dtype, error, ulps)._replace(failure=failure)
