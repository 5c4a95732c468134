"""The `prefetch` step: touch, a cache line at a time, what a later iteration will read."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import reduce
from math import inf

from irlab import ir
from irlab.arith import linear, simplify
from irlab.ir import Expr, Origin, build
from irlab.ir.visit import substitute
from irlab.planning.plan import Level, Lookahead, Nest
from irlab.planning.reads import ReadLog
from irlab.planning.scope import Scope
from irlab.refusals import refusal
from irlab.schedule.state import State
from irlab.schedule.steps.caches.prefetch import Prefetch

_CACHE_LINE = 64
_MOST_UNROLLED_LINES = 16


def lookaheads(
    state: State, nests: Mapping[Hashable, Nest], log: ReadLog
) -> dict[Level, list[Lookahead]]:
    """What to prefetch at the top of each loop."""
    found: dict[Level, list[Lookahead]] = {}
    for nest in nests.values():
        for step in nest.stage.asked(Prefetch):
            level = nest.levels[nest.stage.leaf(step.axis, step).key]
            found.setdefault(level, []).append(_lookahead(step, level, state, nests, log))
    return found


def _lookahead(
    step: Prefetch, level: Level, state: State, nests: Mapping[Hashable, Nest], log: ReadLog
) -> Lookahead:
    loop, tensor = level.loop, state.current(step.source)
    assert tensor is not None
    reads = [read for read in log[tensor] if level.scope.contains(read.scope)]
    producer = state.producer(tensor)
    if not reads:
        problem = f"nothing in the loop {loop.var.name} reads {tensor.name}."
        raise refusal(step, problem, "Prefetch in a loop of a stage that reads it.")
    if producer and (producer.is_inlined or level.scope.contains(nests[producer.key].at)):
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
    later = {loop.var: build.add(loop.var, step.offset)}
    origin = Origin(loop.origin.tensor, (step,), f"prefetch {tensor.name}")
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
    lines = 1.0
    for position, line in reversed(list(enumerate(loops))):
        lines *= build.as_int(line.stop) or inf
        if 0 < lines <= _MOST_UNROLLED_LINES:
            loops[position] = replace(line, kind=ir.LoopKind.UNROLLED)
    return Lookahead(tensor, origin, tuple(loops), tuple(indices))


def _unpredictable(step: Prefetch) -> Exception:
    problem = f"which part of {step.source.name} is read depends on data."
    return refusal(step, problem, "Prefetch the tensor that holds the indices, or drop the step.")
