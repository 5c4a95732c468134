"""Standing at one iteration of a loop nest, and working out what its indices are there."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.lib.stride_tricks import as_strided

from irlab import ir
from irlab.ir.values import apply_binary, apply_function, apply_unary, convert
from irlab.ir.visit import bodies
from irlab.runtime.arrays import Array


class Unknown(Exception):
    """A value depends on data that the view does not have."""


@dataclass(frozen=True)
class Point:
    """The value of each variable, and the input arrays that are known, by buffer."""

    values: Mapping[ir.Var, Any]
    arrays: Mapping[ir.Buffer, Array] = field(default_factory=dict)

    def at(self, var: ir.Var, value: object) -> Point:
        return Point({**self.values, var: value}, self.arrays)

    def past(self, header: ir.Let | ir.Within) -> Point:
        """With the variable of `header` bound, if its value can be known."""
        try:
            return self.at(header.var, self.lanes(header.value))
        except Unknown:
            return self

    def number(self, expr: ir.Expr) -> int:
        return int(self.lanes(expr)[0])

    def lanes(self, expr: ir.Expr) -> list[Any]:
        """The value of each lane. A scalar has one."""
        known: dict[ir.Expr, list[Any]] = {}
        for part in ir.subexpressions(expr):
            known[part] = self._apply(part, [known[child] for child in part.children])
        return known[expr]

    def _apply(self, expr: ir.Expr, operands: list[list[Any]]) -> list[Any]:
        count = expr.type.lanes
        rows = list(zip(*(x * count if len(x) == 1 else x for x in operands), strict=False))
        match expr:
            case ir.Const(value):
                return [value]
            case ir.Var() if expr in self.values:
                value = self.values[expr]
                return value if isinstance(value, list) else [value]
            case ir.Binary(op, a):
                return [apply_binary(op, x, y, a.type.element) for x, y in rows]
            case ir.Unary(op):
                return [apply_unary(op, x, expr.type.element) for (x,) in rows]
            case ir.Cast():
                return [convert(x, expr.type.element) for (x,) in rows]
            case ir.Call(name, args):
                return [apply_function(name, list(row), args[0].type.element) for row in rows]
            case ir.Select():
                return [then if cond else otherwise for cond, then, otherwise in rows]
            case ir.Broadcast():
                return operands[0] * count
            case ir.Ramp():
                return [base + lane * stride for lane, (base, stride) in enumerate(rows)]
            case ir.Spread(_, offsets):
                return [operands[0][0] + offset for offset in offsets]
            case ir.Shuffle(_, picks):
                joined = [x for operand in operands for x in operand]
                return [joined[pick] for pick in picks]
            case ir.Load(buffer, indices) if buffer in self.arrays:
                array = self.arrays[buffer]
                return [_element(array, row[: len(indices)]) for row in rows or [()]]
        raise Unknown


def _element(array: Array, indices: Sequence[int]) -> Any:
    """One index is an offset in memory. Out of range, as under a mask, reads as 0."""
    if len(indices) != 1:
        inside = all(0 <= i < n for i, n in zip(indices, array.shape, strict=True))
        return array[tuple(indices)].item() if inside else 0
    reach = [stride * (n - 1) for stride, n in zip(array.strides, array.shape, strict=True)]
    offset = indices[0] * array.itemsize
    if not array.size or not sum(min(x, 0) for x in reach) <= offset <= sum(
        max(x, 0) for x in reach
    ):
        return 0
    return as_strided(array, (2,), (offset,))[1].item()


def headers_around(body: ir.Body, wanted: ir.Stmt) -> list[ir.Stmt] | None:
    """The statements that bind a variable for `wanted`, outermost first; None if it is absent."""
    lets: list[ir.Stmt] = []
    for stmt in body:
        if stmt is wanted:
            return lets
        if isinstance(stmt, ir.Let):
            lets.append(stmt)
        for nested in bodies(stmt):
            if (inner := headers_around(nested, wanted)) is not None:
                return [*lets, *([stmt] if isinstance(stmt, ir.For | ir.Within) else []), *inner]
    return None


def deciding_loops(headers: Sequence[ir.Stmt], exprs: Iterable[ir.Expr]) -> list[ir.For]:
    """The loops among `headers` on which `exprs` depend, outermost first."""
    used = {var for expr in exprs for var in expr.uses}
    loops = []
    for header in reversed(headers):
        if isinstance(header, ir.For) and header.var in used:
            loops.append(header)
            used |= header.start.uses | header.stop.uses
        elif isinstance(header, ir.Let | ir.Within) and header.var in used:
            used |= header.value.uses
    return loops[::-1]
