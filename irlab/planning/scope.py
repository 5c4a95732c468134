"""A place in a loop nest, for bound inference: the variables around it, and what is known."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from irlab import ir
from irlab.arith import Facts, Linear, linear
from irlab.arith.interval import Interval, Relaxation, half_open
from irlab.arith.linear import inequalities
from irlab.arith.simplify import divide
from irlab.ir import Expr, LoopKind, build

#: A statement that binds a variable. Its body is filled in when the nest is written out.
Header = ir.For | ir.Within | ir.Let


@dataclass(frozen=True, eq=False)
class Scope:
    headers: tuple[Header, ...]
    facts: Facts

    def enter(self, header: Header) -> Scope:
        facts = self.facts
        if isinstance(header, ir.For):
            facts = facts.within(header.var, header.start, header.stop)
        elif isinstance(header, ir.Within):
            facts = facts.within(header.var, header.start, header.stop, header.value)
        return Scope((*self.headers, header), facts)

    def contains(self, inner: Scope) -> bool:
        depth = len(self.headers)
        return inner.headers[depth - 1 : depth] == self.headers[-1:] or depth == 0

    def outermost(self, kind: LoopKind) -> ir.For | None:
        """The outermost loop around here that is of this kind, if there is one."""
        return next((x for x in self.headers if isinstance(x, ir.For) and x.kind is kind), None)

    def seen_from(
        self, outer: Scope, conds: Iterable[Expr] = (), *, using_loads: bool = False
    ) -> Relaxation:
        """Bounds indices used here, over one pass through `outer`, given that `conds` hold.

        Loaded values count as moving even outside `outer`, so a region never depends on data.
        `using_loads` lets the bounds mention those that `outer` has loaded already.
        """
        moving = {
            header.var: _interval(header)
            for depth, header in enumerate(self.headers)
            if depth >= len(outer.headers) or (isinstance(header, ir.Let) and not using_loads)
        }
        for cond in conds:
            for part in build.conjuncts(cond):
                for row in inequalities(part) or ():
                    _narrow(moving, row)
        return Relaxation(moving, outer.facts)


def _interval(header: Header) -> Interval:
    if isinstance(header, ir.Let):
        return Interval((), ())
    bounds = half_open(header.start, header.stop)
    if isinstance(header, ir.For):
        return bounds
    value = linear(header.value)
    return Interval((value,), (value,)).meet(bounds)


def _narrow(moving: dict[ir.Var, Interval], row: Linear) -> None:
    """Use `row >= 0` as one more bound on its innermost variable."""
    var = next((var for var in reversed(moving) if row.mentions((var,))), None)
    if var is not None and not (rest := row.without(var)).mentions((var,)):
        slope = row.terms[var]
        slack, _ = divide(rest, Linear({}, abs(slope)), Facts())
        bound = Interval((-slack,), ()) if slope > 0 else Interval((), (slack,))
        moving[var] = moving[var].meet(bound)
