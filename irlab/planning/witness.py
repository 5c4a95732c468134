"""Finding a point at which a read is certainly out of range. Only that justifies refusing it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce
from itertools import islice, product

from irlab import ir
from irlab.arith import Facts, Linear, simplify
from irlab.ir import Expr, build
from irlab.ir.visit import substitute
from irlab.planning.scope import Scope
from irlab.schedule.state import StageState

_MOST_CORNERS = 256

#: The first and last value of each axis. An axis's ends may mention the axes before it.
Box = dict[ir.Var, tuple[Expr, Expr]]
Point = dict[ir.Var, Expr]


def overall_box(
    stage: StageState, roots: Mapping[ir.Var, Expr], scope: Scope, facts: Facts
) -> Box | None:
    """What the axes bound in `scope` cover over the whole kernel, unless data decides it."""
    overall = scope.seen_from(Scope((), facts))
    bound = {header.var for header in scope.headers}
    box = {}
    for axis in stage.roots:
        var = roots[axis.node]
        if not isinstance(var, ir.Var) or var not in bound:
            continue
        if axis.start.reads or axis.stop.reads:
            return None
        first, last = (substitute(x, roots) for x in (axis.start, build.sub(axis.stop, 1)))
        if not axis.is_reduction:
            lows, highs = overall.interval(Linear({var: 1}))
            first = reduce(build.maximum, (low.to_expr() for low in lows), first)
            last = reduce(build.minimum, (high.to_expr() for high in highs), last)
        box[var] = simplify(first, facts), simplify(last, facts)
    return box


def failing_corner(box: Box, happens: Expr, in_range: Expr, facts: Facts) -> Point | None:
    """A corner of `box` at which `happens` certainly holds and `in_range` certainly fails."""
    sides = [(0, 1) if var in in_range.uses | happens.uses else (1,) for var in box]
    for corner in islice(product(*sides), _MOST_CORNERS):
        known, reached = facts, [happens]
        point: Point = {}
        for (var, ends), side in zip(box.items(), corner, strict=True):
            first, last = (substitute(end, point) for end in ends)
            point[var] = (first, last)[side]
            exists = build.at_most(first, last)
            if exists.uses & box.keys() or ends != (first, last) or known.refutes(exists):
                reached.append(exists)
            else:  # an empty array is no excuse
                known = known.assuming(exists)
        there = substitute(build.all_of(reached), point)
        if known.proves(there) and known.refutes(substitute(in_range, point)):
            return point
    return None
