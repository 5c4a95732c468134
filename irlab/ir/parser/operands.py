"""Operations on what was read. Bare numbers take their type from their place, as in `x * 3`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from irlab.errors import IRError
from irlab.ir.build import ZERO, broadcast
from irlab.ir.canonical import connective
from irlab.ir.expr import MATH_FUNCTIONS, Binary, Broadcast, Call, Cast, Const, Expr, Select, Unary
from irlab.ir.printer import COMPARE, PRECEDENCE
from irlab.ir.typecheck import check_node, require, require_type
from irlab.ir.types import FLOAT32, FLOAT64, INDEX, Type
from irlab.ir.values import convert
from irlab.limits import MAX_EXPRESSION_DEPTH
from irlab.recursion import recursive

#: Lowering makes an expression deeper than the definition that it came from.
MAX_DEPTH = 4 * MAX_EXPRESSION_DEPTH


class Operand(NamedTuple):
    """An expression as it was read.

    It is `untyped` if its value is made of bare numbers alone. Until its place gives it a type,
    whole numbers are held as indices, and others as float64.
    """

    expr: Expr
    untyped: bool = False


def checked(expr: Expr, flat: bool = True) -> Expr:
    require(expr.depth <= MAX_DEPTH, f"An expression passes the limit of {MAX_DEPTH} levels.")
    check_node(expr, flat)
    return expr


def negative(value: Expr) -> Expr:
    return Binary("-", ZERO, value) if value.type == INDEX else Unary("-", value)


def settled(operand: Operand, element: Type | None = None) -> Expr:
    """Bare numbers take the type `element`. With none, they are indices or float32."""
    if not operand.untyped:
        return operand.expr
    if element is None or element.kind in ("bool", "pointer"):
        element = FLOAT32 if operand.expr.type.is_float else INDEX
    return _retyped(operand.expr, element)


@recursive
def _retyped(expr: Expr, element: Type) -> Expr:
    match expr:
        case Const(value):
            held = convert(value, element)
            if element.is_float:
                fits = math.isfinite(held) or not math.isfinite(value)
            else:
                fits = held == value and isinstance(value, int)
            require(fits, f"{element} cannot hold {value}.")
            return Const(held, element)
        case Select(cond, then, otherwise):
            return Select(cond, _retyped(then, element), _retyped(otherwise, element))
    return checked(expr.with_children([_retyped(child, element) for child in expr.children]))


def fitted(operand: Operand, type: Type, what: str) -> Expr:
    """`operand` where a value of `type` must stand."""
    expr = _widened(settled(operand, type.element), type)
    if expr.type == type.element:
        return broadcast(expr, type.lanes)
    if expr.type.lanes == type.lanes and expr.type != type:
        raise IRError(f"{what} must be {type}, not {expr.type}.", f"Convert it with {type}(...).")
    require_type(expr, type, what)
    return expr


def as_index(operand: Operand) -> Expr:
    expr = _widened(settled(operand, INDEX), INDEX)
    require(expr.type.kind == "index", f"An index must be an integer, not {expr.type}.")
    return expr


def _widened(expr: Expr, wanted: Type) -> Expr:
    """Any integer may stand for an index."""
    if wanted.kind == "index" and expr.type.kind in ("int", "uint"):
        return Cast(expr, INDEX.with_lanes(expr.type.lanes))
    return expr


def _combined(what: str, a: Operand, b: Operand, make: Callable[[Expr, Expr], Expr]) -> Operand:
    """`make` of two operands that have been given one type. A scalar is broadcast to a vector."""
    untyped = a.untyped and b.untyped
    if untyped:
        x, y = a.expr, b.expr
        if x.type.is_float != y.type.is_float:
            x, y = (side if side.type.is_float else _retyped(side, FLOAT64) for side in (x, y))
    else:
        x, y = settled(a, b.expr.type.element), settled(b, a.expr.type.element)
        x, y = _widened(x, y.type), _widened(y, x.type)
    if x.type.lanes == 1 < y.type.lanes:
        x = checked(Broadcast(x, y.type.lanes))
    elif y.type.lanes == 1 < x.type.lanes:
        y = checked(Broadcast(y, x.type.lanes))
    if x.type != y.type:
        hint = f"Convert one, as in {x.type}(...)." * (x.type.lanes == y.type.lanes)
        raise IRError(f"{what} is given {x.type} and {y.type}.", hint)
    return Operand(checked(make(x, y)), untyped)


def operation(op: str, a: Operand, b: Operand) -> Operand:
    what = f"`{op}`"
    if op in ("and", "or"):
        for side in (a.expr.type, b.expr.type):
            require(side.kind == "bool", f"{what} takes bools, not {side}.")
        return _combined(what, a, b, partial(connective, op))
    if op in (">", ">="):
        op, a, b = op.replace(">", "<"), b, a
    if a.untyped and b.untyped and PRECEDENCE.get(op) == COMPARE:
        a, b = (a, Operand(settled(b))) if b.expr.type.is_float else (Operand(settled(a)), b)
    if a.untyped and b.untyped and op == "/":
        a = _as_float(a)
    return _combined(what, a, b, partial(Binary, op))


def function(name: str, args: list[Operand]) -> Operand:
    is_unary = name in MATH_FUNCTIONS and name != "power"
    count = 1 if is_unary else 3 if name == "if_then_else" else 2
    require(len(args) == count, f"{name} takes {count} operands, not {len(args)}.")
    if name == "if_then_else":
        cond = settled(args[0])
        return _combined(name, args[1], args[2], partial(_select, cond))
    if name not in MATH_FUNCTIONS:
        return operation(name, *args)
    if all(arg.untyped for arg in args) and name != "abs":
        args = list(map(_as_float, args))
    if not is_unary:
        return _combined(name, args[0], args[1], lambda x, y: Call(name, (x, y)))
    value, untyped = (settled(args[0]), False) if name == "isnan" else args[0]
    return Operand(checked(Call(name, (value,))), untyped)


def _select(cond: Expr, then: Expr, otherwise: Expr) -> Expr:
    if then.type.lanes == 1 < cond.type.lanes:
        then, otherwise = (checked(Broadcast(x, cond.type.lanes)) for x in (then, otherwise))
    return Select(cond, then, otherwise)


def _as_float(untyped: Operand) -> Operand:
    return untyped if untyped.expr.type.is_float else Operand(settled(untyped, FLOAT64), True)
