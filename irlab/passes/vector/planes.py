"""Lanes that take turns among a few runs of memory: each run is accessed whole, and shuffled.

A fused loop over pixels and channels reads planes in this way:

    X[spread(0, (0, 100, 1, 101, 2, 102, 3, 103))]
        ->  shuffle((X[ramp(0, 1, 4)], X[ramp(100, 1, 4)]), (0, 4, 1, 5, 2, 6, 3, 7))
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from irlab import ir
from irlab.arith import Linear, linear
from irlab.arith.linear import combined
from irlab.ir import Body, Expr, Load, build
from irlab.ir.access import index_pattern, lane_offsets, loads_as_run
from irlab.ir.visit import bottom_up, expressions, loads, map_expressions, rewrite, subexpressions

#: Runs shorter than this, on average, are no quicker than a lane at a time.
_SHORTEST_RUN = 2.5
_LARGEST_INDEX, _MOST_PHASES = 64, 6


class _Run(NamedTuple):
    """Neighbouring elements from `start` on, and for each the lanes that access it."""

    start: Linear
    lanes: list[list[int]]

    @property
    def ramp(self) -> Expr:
        start, length = self.start.to_expr(), len(self.lanes)
        return ir.Ramp(start, build.ONE, length) if length > 1 else start


def access_planes_whole(body: Body) -> Body:
    return rewrite(body, _statement)


def _statement(stmt: ir.Stmt) -> Body:
    if any(index_pattern(load.indices[0]) == "gather" for load in loads(*expressions(stmt))):
        stmt = map_expressions(stmt, bottom_up(_load))
    if not isinstance(stmt, ir.Store) or stmt.mask is not None:
        return (stmt,)
    (index,) = stmt.indices
    phases = [(cond, _runs(at)) for cond, at in _phases(index)]
    # Where lanes share an element the last must win, and unknown strides could make them share.
    if not phases or any(len({x.start.key()[0] for x in runs}) != 1 for _, runs in phases):
        return (stmt,)
    value = ir.Var(f"{stmt.buffer.name}.lanes", stmt.buffer.type.with_lanes(index.type.lanes))
    body: Body = ()
    for cond, runs in reversed(phases):
        stores = tuple(
            replace(stmt, indices=(x.ramp,), value=ir.Shuffle((value,), tuple(map(max, x.lanes))))
            for x in runs
        )
        body = (ir.If(cond, stores, body, origin=stmt.origin),) if body else stores
    whole = build.broadcast(stmt.value, value.type.lanes)
    return (ir.Let(value, whole, origin=stmt.origin), *body)


def _load(load: Expr) -> Expr:
    if not isinstance(load, Load) or load.mask is not None or loads_as_run(load):
        return load
    phases = [(cond, _runs(at)) for cond, at in _phases(load.indices[0])]
    if not phases or not all(runs for _, runs in phases):
        return load
    value = _from_runs(load.buffer, phases[-1][1])
    for cond, runs in reversed(phases[:-1]):
        value = ir.Select(cond, _from_runs(load.buffer, runs), value)
    return value


def _phases(index: Expr) -> list[tuple[Expr, Expr]]:
    """The forms that an irregular index takes, each with the condition for it.

    A vector of 16 lanes over 3 channels may start at any of them, so it has three.
    """
    if index_pattern(index) != "gather" or index.reads or index.size > _LARGEST_INDEX:
        return []
    divisions: dict[Expr, tuple[str, Linear, tuple[int, ...]]] = {}
    periods = set()
    for part in subexpressions(index):
        match part:
            case ir.Binary("//" | "%" as op, a, ir.Broadcast(ir.Const(int(period)))):
                if found := lane_offsets(a):
                    divisions[part] = op, linear(found[0]), found[1]
                    periods.add((linear(found[0]).key()[0], period))
    if not periods:
        return [(build.TRUE, index)]
    (terms, period), *others = periods
    if others or not 0 < period <= _MOST_PHASES:
        return []
    start = Linear(dict(terms)).to_expr()

    def in_phase(phase: int, part: Expr) -> Expr:
        if part not in divisions:
            return part
        op, base, offsets = divisions[part]
        steps = [phase + base.constant + offset for offset in offsets]
        if op == "%":
            return ir.Spread(build.ZERO, tuple(step % period for step in steps))
        return ir.Spread(build.floordiv(start, period), tuple(step // period for step in steps))

    return [
        (build.equal(build.floormod(start, period), n), bottom_up(partial(in_phase, n))(index))
        for n in range(period)
    ]


def _from_runs(buffer: ir.Buffer, runs: list[_Run]) -> Expr:
    longest = max(len(run.lanes) for run in runs)
    vectors: list[Expr] = []
    picks: dict[int, int] = {}
    for number, run in enumerate(runs):
        vector: Expr = Load(buffer, (run.ramp,))
        if (length := len(run.lanes)) < longest:  # a shuffle's operands have one type
            vector = ir.Shuffle((vector,), tuple(min(n, length - 1) for n in range(longest)))
        vectors.append(vector)
        picks |= {lane: number * longest + n for n, same in enumerate(run.lanes) for lane in same}
    return ir.Shuffle(tuple(vectors), tuple(picks[lane] for lane in sorted(picks)))


def _runs(index: Expr) -> list[_Run]:
    """The runs that hold just the elements of `index`; none, unless they are few."""
    forms = _lane_forms(index) or []
    rows: defaultdict[object, dict[int, list[int]]] = defaultdict(dict)
    for lane, form in enumerate(forms):
        rows[form.key()[0]].setdefault(form.constant, []).append(lane)
    runs: list[_Run] = []
    for row in rows.values():
        for offset, lanes in sorted(row.items()):
            if offset - 1 not in row:
                runs.append(_Run(forms[lanes[0]], []))
            runs[-1].lanes.append(lanes)
    return runs if len(runs) * _SHORTEST_RUN <= index.type.lanes else []


def _lane_forms(index: Expr) -> list[Linear] | None:
    """Each lane's index, if it is a sum of products of ramps, spreads and broadcasts."""
    match index:
        case ir.Broadcast(value, lanes):
            return [linear(value)] * lanes
        case ir.Ramp(base, stride, lanes):
            return [linear(base) + linear(stride) * lane for lane in range(lanes)]
        case ir.Spread(base, offsets):
            return [linear(base) + offset for offset in offsets]
        case ir.Binary("+" | "-" | "*" as op, a, b):
            left, right = _lane_forms(a), _lane_forms(b)
            if left and right:
                return [combined(op, x, y) for x, y in zip(left, right, strict=True)]
    return None
