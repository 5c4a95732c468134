"""How many times over a schedule computes a tensor. These estimates only feed remarks."""

from __future__ import annotations

from math import inf, prod

from irlab import ir
from irlab.arith import Facts, linear
from irlab.ir import Expr, build
from irlab.ir.expr import Symbol
from irlab.ir.visit import substitute
from irlab.planning.context import Context
from irlab.planning.nest import Nest
from irlab.planning.regions import Read
from irlab.planning.scope import Scope
from irlab.remarks.explain import compute_at_root
from irlab.remarks.remark import Repair
from irlab.schedule.state import StageState

#: Stands in for symbolic sizes; it has many divisors, so that few splits leave a tail.
_TYPICAL_SIZE = 960
_TYPICAL_LOADED_EXTENT = 16
_WORTH_A_REMARK = 1.02


class _Estimate:
    """The loops of a scope at typical sizes, with no guard holding them back."""

    def __init__(self, scope: Scope) -> None:
        self.values: dict[ir.Var, Expr] = {}
        self.facts = Facts()
        self.iterations = 1.0
        for header in scope.headers:
            if isinstance(header, ir.Let):
                self.values[header.var] = build.const(_TYPICAL_LOADED_EXTENT)
            elif isinstance(header, ir.Within):
                self.values[header.var] = self.typical(header.value)
            else:
                trips = max(self.range(header.stop)[1], 0)
                self.iterations *= trips
                self.facts = self.facts.within(
                    header.var, build.ZERO, build.const(int(min(trips, 1e15)))
                )

    def typical(self, expr: Expr) -> Expr:
        sizes = {x: build.const(_TYPICAL_SIZE, x.type) for x in expr.uses if isinstance(x, Symbol)}
        return substitute(expr, self.values | sizes)

    def range(self, expr: Expr) -> tuple[float, float]:
        return self.facts.range(linear(self.typical(expr)))


def recomputation_factor(nest: Nest) -> float:
    """Elements computed over all iterations, for each different one. 1 means none twice."""
    estimate = _Estimate(nest.at)
    computed = distinct = 1.0
    for window in nest.computed:
        low, high = estimate.range(window.start)
        extent = estimate.range(window.extent)[1]
        computed *= extent
        distinct *= high - low + extent
    return max(estimate.iterations * computed / distinct, 1.0) if 0 < distinct < inf else 1.0


def of_attached(ctx: Context, nest: Nest) -> None:
    step = nest.stage.placement
    if step is None or (factor := recomputation_factor(nest)) < _WORTH_A_REMARK:
        return
    loop, parent = step.arguments["axis"], ctx.state.stage(step.arguments["parent"], step)
    box = " x ".join(str(window.extent) for window in nest.computed) or "1"
    chain = [
        f"{nest.name} is computed afresh in each iteration of {loop.name}, a box of {box}.",
        f"Those boxes overlap, so each element is computed about {factor:.3g} times.",
    ]
    outer = parent.leaves[: parent.position(loop, step)]
    repairs = [Repair(f"Compute {nest.name} at {x.name}", step, step.edited(axis=x)) for x in outer]
    ctx.remarks.add(
        "recomputed", nest.name, chain, step, [*repairs[::-1], compute_at_root(nest.name, step)]
    )


def of_inlined(ctx: Context, stage: StageState, reads: list[Read]) -> None:
    step, name = stage.placement, ctx.name(stage)
    if step is None or not reads or all(isinstance(x, ir.Load) for x in stage.op.values):
        return
    estimates = [_Estimate(read.scope) for read in reads]
    spans = []
    for dimension, extent in enumerate(stage.op.outputs[0].extents):
        ranges = [
            e.range(read.indices[dimension]) for e, read in zip(estimates, reads, strict=True)
        ]
        span = max(high for _, high in ranges) - min(low for low, _ in ranges) + 1
        spans.append(span if span < inf else estimates[0].range(extent)[1])
    factor = sum(e.iterations for e in estimates) / max(prod(spans), 1) / len(stage.op.outputs)
    if _WORTH_A_REMARK <= factor < inf:
        readers = " and ".join(dict.fromkeys(read.reader for read in reads))
        chain = [
            f"{name} is inlined, so it is computed wherever {readers} reads it.",
            f"Each element is read, and so computed, about {factor:.3g} times.",
        ]
        ctx.remarks.add("recomputed", name, chain, step, [compute_at_root(name, step)])
