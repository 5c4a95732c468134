"""Every load and store of a flat function, with the pattern of its addresses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from irlab import ir
from irlab.analysis.dependence import stored_place
from irlab.ir import Expr
from irlab.ir.access import Pattern, index_pattern, loads_as_run
from irlab.ir.visit import expressions, statements
from irlab.recursion import recursive


@dataclass(frozen=True, eq=False)
class Access:
    """One load or store of the tensor named `buffer`.

    `shuffled` says that a strided or gathering load is done as one run and a shuffle. `statement`,
    `index` and `mask` are its IR.
    """

    buffer: str
    is_store: bool
    lanes: int
    masked: bool
    pattern: Pattern
    shuffled: bool
    statement: ir.Stmt = field(repr=False)
    index: Expr = field(repr=False)
    mask: Expr | None = field(repr=False)


def list_accesses(function: ir.Function) -> list[Access]:
    found = []
    for stmt in statements(function.body):
        found += [_access(stmt, *load, is_store=False) for load in _loads(expressions(stmt))]
        if isinstance(stmt, ir.Store):
            found.append(_access(stmt, stored_place(stmt), 1, is_store=True))
    return found


def _loads(roots: Sequence[Expr]) -> list[tuple[ir.Load, int]]:
    """Each load, and how many lanes its value is broadcast to."""
    seen: set[tuple[Expr, int]] = set()
    found: list[tuple[ir.Load, int]] = []

    @recursive
    def visit(expr: Expr, copies: int) -> None:
        seen.add((expr, copies))
        inner = expr.lanes if isinstance(expr, ir.Broadcast) else copies
        if isinstance(expr, ir.Load | ir.Horizontal):
            inner = 1
        for child in expr.children:
            if child.reads and (child, inner) not in seen:
                visit(child, inner)
        if isinstance(expr, ir.Load):
            found.append((expr, copies))

    for root in roots:
        if root.reads and (root, 1) not in seen:
            visit(root, 1)
    return found


def _access(stmt: ir.Stmt, place: ir.Load, copies: int, *, is_store: bool) -> Access:
    (index,), lanes = place.indices, place.type.lanes
    pattern = "contiguous" if place.buffer.type.lanes > 1 else index_pattern(index)
    if lanes == 1 and copies > 1:
        pattern, lanes = "broadcast", copies
    shuffled = not is_store and loads_as_run(place)
    masked = place.mask is not None
    return Access(
        place.buffer.name, is_store, lanes, masked, pattern, shuffled, stmt, index, place.mask
    )
