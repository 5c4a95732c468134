"""Finding and redirecting a flat body's accesses. A place is named by the load that reads it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from irlab import ir
from irlab.ir import Body, Expr, Load, LoopKind, build
from irlab.ir.visit import (
    bottom_up,
    expressions,
    map_expressions,
    rewrite,
    statements,
    subexpressions,
)


class Use(NamedTuple):
    """One access. A prefetch, or a pointer given to outside code, is an `Address`."""

    place: Load | ir.Address
    is_store: bool


def stored_place(store: ir.Store) -> Load:
    return Load(store.buffer, store.indices, store.mask)


def memory_uses(body: Body) -> Iterator[Use]:
    """Every access, in the order in which they first run."""
    for stmt in statements(body):
        roots = expressions(stmt)
        if isinstance(stmt, ir.Check):
            roots += tuple(part for part in stmt.message if isinstance(part, Expr))
        for expr in subexpressions(*roots, only_reading=True):
            if isinstance(expr, Load | ir.Address):
                yield Use(expr, is_store=False)
        if isinstance(stmt, ir.Store):
            yield Use(stored_place(stmt), is_store=True)
        elif isinstance(stmt, ir.Prefetch):
            yield Use(ir.Address(stmt.buffer, stmt.indices[0], "prefetch"), is_store=False)


def first_element(place: Load | ir.Address) -> Expr | None:
    """Where a scalar or contiguous access starts."""
    index = place.children[0]
    if isinstance(index, ir.Ramp) and index.stride is build.ONE:
        return index.base
    return index if index.type.lanes == 1 else None


def redirected(body: Body, move: Callable[[Load], Load | None]) -> Body:
    """Send each access to the register that `move` names. There a mask blends; it skips nothing."""

    @bottom_up
    def moved_loads(expr: Expr) -> Expr:
        to = move(expr) if isinstance(expr, Load) else None
        return expr if to is None else Load(to.buffer, to.indices)

    def statement(stmt: ir.Stmt) -> Body:
        if isinstance(stmt, ir.Store) and (to := move(stored_place(stmt))):
            value = stmt.value
            if to.mask is not None:
                value = ir.Select(to.mask, value, Load(to.buffer, to.indices))
            stmt = ir.Store(to.buffer, to.indices, value, origin=stmt.origin)
        return (map_expressions(stmt, moved_loads),)

    return rewrite(body, statement)


def has_threads(body: Body) -> bool:
    """Whether `body` starts threads, which cannot share a register."""
    kinds = LoopKind.PARALLEL, LoopKind.BOUND
    return any(isinstance(stmt, ir.For) and stmt.kind in kinds for stmt in statements(body))
