"""Cutting a function into dispatches, since only the end of one makes every block wait."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from irlab import ir
from irlab.backends.spirv.threads import cannot, is_bound
from irlab.ir import Body, Expr, build
from irlab.ir.visit import bodies, expressions, loads, names_used, statements
from irlab.recursion import recursive

#: Every Vulkan device launches this many blocks along an axis. Past it, each block does several.
MOST_BLOCKS = 65535
AXES = "xyz"


@dataclass(frozen=True, eq=False)
class Dispatch:
    """Statements that every thread of a grid runs. A bound loop gives each its own iterations."""

    body: Body
    #: The buffers in device memory that all threads see.
    shared: frozenset[ir.Buffer]

    @cached_property
    def statements(self) -> list[ir.Stmt]:
        return list(statements(self.body))

    @cached_property
    def bound(self) -> dict[str, ir.For]:
        """A loop for each axis of the grid that is used."""
        return {x.thread: x for x in self.statements if isinstance(x, ir.For) and is_bound(x)}

    @cached_property
    def threads(self) -> tuple[int, ...]:
        """The size of a block."""
        return tuple(max(build.as_int(self._extent(f"threadIdx.{x}")) or 1, 1) for x in AXES)

    @cached_property
    def blocks(self) -> tuple[Expr, ...]:
        """The size of the grid."""
        extents = [self._extent(f"blockIdx.{axis}") for axis in AXES]
        return tuple(build.maximum(build.minimum(x, MOST_BLOCKS), 1) for x in extents)

    @cached_property
    def per_thread(self) -> list[ir.Buffer]:
        """The buffers of which each thread has its own slice of device memory."""
        found = [
            x.buffer for x in self.statements if isinstance(x, ir.Allocate) and x.space == "heap"
        ]
        return list(dict.fromkeys(found))

    @cached_property
    def widths(self) -> dict[ir.Buffer, int]:
        """Each buffer in device memory that it uses, and the lanes of one element of its array."""
        widths: dict[ir.Buffer, int] = {}
        for stmt in self.statements:
            roots = list(expressions(stmt))
            if isinstance(stmt, ir.Store):
                roots.append(ir.Load(stmt.buffer, stmt.indices))
            elif isinstance(stmt, ir.Check):
                roots += [part for part in stmt.message if isinstance(part, Expr)]
            for place in loads(*roots):
                if place.buffer in self.shared or place.buffer in self.per_thread:
                    widths[place.buffer] = max(place.type.lanes, widths.get(place.buffer, 1))
        return widths

    @cached_property
    def written(self) -> set[ir.Buffer]:
        return {stmt.buffer for stmt in self.statements if isinstance(stmt, ir.Store)}

    @property
    def tensor(self) -> str:
        """The tensor that it computes."""
        return self.body[-1].origin.tensor

    def _extent(self, tag: str) -> Expr:
        return self.bound[tag].stop if tag in self.bound else build.ONE


def split_dispatches(function: ir.Function) -> list[Dispatch]:
    """A dispatch for each nest of bound loops, and one of one thread for each other stage."""
    scratch = [x for x in function.body if isinstance(x, ir.Allocate) and x.space == "heap"]
    arguments = [param for param in function.params if isinstance(param, ir.Buffer)]
    shared = frozenset([*arguments, *(allocate.buffer for allocate in scratch)])
    lets: list[ir.Let] = []
    dispatches = []
    for group in _groups([stmt for stmt in function.body if stmt not in scratch]):
        dispatch = Dispatch((*_needed(lets, group, shared), *group), shared)
        lets += [stmt for stmt in group if isinstance(stmt, ir.Let)]
        if not all(isinstance(stmt, ir.Let) for stmt in group):
            _refuse_races(dispatch, dispatch.body, frozenset())
            dispatches.append(dispatch)
    return dispatches


def _groups(body: list[ir.Stmt]) -> Iterator[Body]:
    """Runs of statements. A register lasts only as long as its thread, so none crosses a cut."""
    last_use = {name: at for at, stmt in enumerate(body) for name in names_used((stmt,))}
    group: list[ir.Stmt] = []
    held_until, was_parallel = -1, False
    for position, stmt in enumerate(body):
        is_parallel = any(map(is_bound, statements((stmt,))))
        new_stage = bool(group) and stmt.origin.tensor != group[-1].origin.tensor
        if group and (is_parallel or was_parallel or (new_stage and position > held_until)):
            yield tuple(group)
            group = []
        group.append(stmt)
        was_parallel = is_parallel
        if isinstance(stmt, ir.Allocate):
            held_until = max(held_until, last_use.get(stmt.buffer, -1))
    if group:
        yield tuple(group)


def _needed(lets: list[ir.Let], group: Body, shared: frozenset[ir.Buffer]) -> list[ir.Let]:
    """The values from earlier dispatches that `group` must work out again."""
    wanted = names_used(group)
    again: list[ir.Let] = []
    for let in reversed(lets):
        if let.var in wanted:
            wanted = wanted - {let.var} | let.value.uses
            again.insert(0, let)
            for load in loads(let.value):
                if load.buffer not in shared:
                    name = load.buffer.name
                    problem = f"{name} is in one thread's registers, but a whole grid needs it."
                    raise cannot(let.origin.step, problem, f"List {name} in args.")
    return again


@recursive
def _refuse_races(dispatch: Dispatch, body: Body, around: frozenset[str]) -> None:
    """Every thread would make a store that is outside one of the bound loops."""
    for stmt in body:
        if isinstance(stmt, ir.Store) and stmt.buffer in dispatch.shared:
            for tag in sorted(dispatch.bound.keys() - around):
                raise cannot(
                    dispatch.bound[tag].origin.step,
                    f"every {tag} would write the same elements of {stmt.buffer.name}.",
                    f"Compute {stmt.buffer.name} at the root.",
                )
        inside = around | {stmt.thread} if isinstance(stmt, ir.For) else around
        for nested in bodies(stmt):
            _refuse_races(dispatch, nested, inside)
