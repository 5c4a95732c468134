"""What the expansions of SPIR-V's missing operations are written with."""

from __future__ import annotations

from collections.abc import Sequence

from irlab.ir import Binary, Cast, Expr, build


class Bitcast(Cast):
    """The same bits as another type."""

    __slots__ = ()


def op(name: str, a: Expr | float, b: Expr | float) -> Expr:
    """A Python number takes its neighbour's type."""
    type = next(x.type for x in (a, b) if isinstance(x, Expr))
    return Binary(name, *(x if isinstance(x, Expr) else build.const(x, type) for x in (a, b)))


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    result = build.const(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        result = op("+", op("*", result, x), coefficient)
    return result
