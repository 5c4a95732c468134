"""The `prefetch` step: touch, a cache line at a time, what a later iteration will read."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from math import inf
from typing import TYPE_CHECKING

from irlab import ir
from irlab.arith import linear, simplify
from irlab.ir import Expr, Origin, build
from irlab.ir.visit import substitute
from irlab.planning.nest import Level, Nest
from irlab.planning.scope import Scope
from irlab.schedule.step import Step, refusal

if TYPE_CHECKING:
    from irlab.planning.emit import LoopWriter

_CACHE_LINE = 64
_MOST_UNROLLED_LINES = 16


def prefetches(nest: Nest, level: Level, writer: LoopWriter) -> Iterator[ir.Stmt]:
    for step in nest.stage.asked("prefetch"):
        if nest.stage.leaf(step.arguments["axis"], step) is level.axis:
            yield _prefetch(step, nest, level, writer)


def _prefetch(step: Step, nest: Nest, level: Level, writer: LoopWriter) -> ir.Stmt:
    ctx, loop = writer.ctx, level.loop
    tensor = ctx.state.current(step.arguments["source"])
    assert tensor is not None
    reads = [read for read in writer.log[tensor] if level.scope.contains(read.scope)]
    producer = ctx.state.producer(tensor)
    if not reads:
        problem = f"nothing in the loop {loop.var.name} reads {tensor.name}."
        raise refusal(step, problem, "Prefetch in a loop of a stage that reads it.")
    if producer and (producer.is_inlined or level.scope.contains(ctx.nests[producer.key].at)):
        raise refusal(
            step,
            f"{tensor.name} is computed inside {loop.var.name}, so it cannot be fetched early.",
            "Prefetch the tensor that it is computed from.",
        )
    if any(index.reads for read in reads for index in read.indices):
        raise _unpredictable(step)

    # Axes recovered from this loop count as moving, so the box is in terms of the loop itself.
    headers = level.scope.headers
    at = Scope(headers[: headers.index(loop) + 1], level.scope.facts)
    relaxations = [read.scope.seen_from(at, using_loads=True) for read in reads]
    later = {loop.var: build.add(loop.var, step.arguments["offset"])}
    origin = Origin(nest.name, (step,))
    loops: list[ir.For] = []
    indices: list[Expr] = []
    for dimension in range(tensor.ndim):
        pairs = zip(relaxations, reads, strict=True)
        intervals = [relax.interval(linear(read.indices[dimension])) for relax, read in pairs]
        lows, highs = reduce(lambda a, b: a.join(b, at.facts), intervals)
        if not (lows and highs):
            raise _unpredictable(step)
        first, last = (substitute(side[0].to_expr(), later) for side in (lows, highs))
        pace = _CACHE_LINE // tensor.type.nbytes if dimension == tensor.ndim - 1 else 1
        count = simplify(build.ceildiv(build.add(build.sub(last, first), 1), pace))
        loops.append(ir.For(ir.Var(f"line{dimension}"), build.ZERO, count, (), origin=origin))
        indices.append(simplify(build.add(first, build.mul(loops[-1].var, pace))))
    place = writer.place(tensor, tuple(indices))
    stmt: ir.Stmt = ir.Prefetch(place.buffer, place.indices, origin=origin)
    lines = 1.0
    for line in reversed(loops):
        lines *= build.as_int(line.stop) or inf
        kind = ir.LoopKind.UNROLLED if 0 < lines <= _MOST_UNROLLED_LINES else line.kind
        stmt = replace(line, body=(stmt,), kind=kind)
    return stmt


def _unpredictable(step: Step) -> Exception:
    problem = f"which part of {step.arguments['source'].name} is read depends on data."
    return refusal(step, problem, "Prefetch the tensor that holds the indices, or drop the step.")
