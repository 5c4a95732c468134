"""Storage: put each scratch buffer on the stack or the heap, once per call or per thread's task."""

from __future__ import annotations

from dataclasses import replace

from irlab import ir
from irlab.ir import Body, LoopKind, build
from irlab.ir.visit import map_bodies, names_used
from irlab.passes.base import Context, lowering_pass

#: Python lets a thread's stack be as small as 32 KiB, and half of that is for the call itself.
STACK_BUDGET = 16 * 1024


@lowering_pass("storage", "What is left goes on the stack or the heap. This is the final IR.")
def place_storage(function: ir.Function, ctx: Context) -> ir.Function:
    return replace(function, body=_Placer().task(function.body))


class _Placer:
    def __init__(self) -> None:
        self.stack_left = STACK_BUDGET

    def task(self, body: Body) -> Body:
        """`body`, which one thread runs, with its allocations moved out of its loops."""
        found: dict[ir.Buffer, ir.Allocate] = {}
        rest = self._without_allocations(body, found)
        placed = [self._placed(allocate) for allocate in found.values()]
        result: list[ir.Stmt] = [x for x in placed if x.space == "stack"]
        # Heap memory is held only from its first use to its last, so later stages can reuse it.
        waiting = [x for x in placed if x.space == "heap"]
        for stmt in rest:
            used = names_used((stmt,)) if waiting else set()
            result += [*(x for x in waiting if x.buffer in used), stmt]
            waiting = [x for x in waiting if x.buffer not in used]
        return tuple(result)

    def _without_allocations(self, body: Body, found: dict[ir.Buffer, ir.Allocate]) -> Body:
        result = []
        for stmt in body:
            if isinstance(stmt, ir.Allocate) and stmt.space != "register":
                found.setdefault(stmt.buffer, stmt)
                continue
            if isinstance(stmt, ir.For) and stmt.kind is LoopKind.PARALLEL:
                placed: ir.Stmt = replace(stmt, body=self.task(stmt.body))
            else:
                placed = map_bodies(stmt, lambda nested: self._without_allocations(nested, found))
            # Earlier passes share statements between copies; line numbers need each to be one.
            result.append(replace(placed) if placed is stmt else placed)
        return tuple(result)

    def _placed(self, allocate: ir.Allocate) -> ir.Allocate:
        count = build.as_int(build.element_count(allocate.buffer))
        size = None if count is None else count * allocate.buffer.type.nbytes
        if size is None or size > self.stack_left:
            return replace(allocate, space="heap")
        self.stack_left -= size
        return replace(allocate, space="stack")
