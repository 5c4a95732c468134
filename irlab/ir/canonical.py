"""One form for expressions that mean exactly the same, so that each listing has one reading."""

from __future__ import annotations

import math

from irlab.ir.build import FALSE, TRUE, ZERO, negate
from irlab.ir.expr import Binary, Const, Expr, Select, Unary
from irlab.ir.types import BOOL, INDEX
from irlab.ir.values import convert


def connective(word: str, a: Expr, b: Expr) -> Expr:
    """`a and b`, or `a or b`. It takes a branch only if skipping `b` can make a difference."""
    if b.reads and b.type == BOOL:
        return Select(a, b, FALSE) if word == "and" else Select(a, TRUE, b)
    return Binary("&" if word == "and" else "|", a, b)


def as_connective(expr: Expr) -> tuple[str, Expr, Expr] | None:
    """The word and the operands from which `connective` makes `expr`, if there are any."""
    match expr:
        case Binary("&" | "|" as op, a, b) if b.type.kind == "bool":
            word = "and" if op == "&" else "or"
        case Select(a, b, Const(False)) if expr.type == BOOL:
            word = "and"
        case Select(a, Const(True), b) if expr.type == BOOL:
            word = "or"
        case _:
            return None
    return (word, a, b) if connective(word, a, b) is expr else None


class Canonical:
    """Rewrites expressions into the form that parsing their text gives. It folds nothing."""

    def __init__(self) -> None:
        self._done: dict[Expr, Expr] = {}

    def __call__(self, root: Expr) -> Expr:
        done, stack = self._done, [root]
        while stack:
            expr = stack.pop()
            if expr in done:
                continue
            if waiting := [child for child in expr.children if child not in done]:
                stack += expr, *waiting
                continue
            children = tuple([done[child] for child in expr.children])
            done[expr] = _own_form(
                expr.with_children(children) if children != expr.children else expr
            )
        return done[root]


def _own_form(expr: Expr) -> Expr:
    match expr:
        case Const(value, type):
            return Const(convert(value, type) if value == value else math.nan, type)
        case Unary("-", value) if expr.type == INDEX:
            return Binary("-", ZERO, value)
        case Select(a, b, Const(False)) if expr.type == BOOL:
            return connective("and", a, b)
        case Select(a, Const(True), b) if expr.type == BOOL:
            return connective("or", a, b)
        case Select(a, b, Const(True)) if expr.type == BOOL:
            return connective("or", negate(a), b)
    return expr
