"""The definition as plain loops over each declared shape: the program before any schedule."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from irlab import ir
from irlab.arith import simplify
from irlab.definition.tensor import ComputeOp, Tensor
from irlab.ir import Expr, Origin, build
from irlab.ir.visit import bottom_up
from irlab.planning.plan import LoopPlan
from irlab.planning.updates import assignments, updates


def emit_unscheduled(plan: LoopPlan) -> ir.Function:
    request = plan.request
    buffers: dict[ir.Buffer, ir.Buffer] = {
        x: plan.storage[x].buffer for x in request.args if isinstance(x, Tensor)
    }
    body: list[ir.Stmt] = []
    for stage in request.state.stages.values():
        origin = Origin(request.name(stage), (stage.made_by,) if stage.made_by else ())
        for tensor in stage.op.outputs:
            if tensor not in buffers:
                extents = [simplify(build.maximum(x, 0), plan.facts) for x in tensor.extents]
                strides = build.compact_strides(extents)
                buffers[tensor] = ir.Buffer(request.names[tensor], tensor.type, extents, strides)
                why = origin.playing("allocate")
                body.append(ir.Allocate(buffers[tensor], on_demand=True, origin=why))
        nest = tuple(_element(stage.op, buffers, origin))
        for axis in reversed(stage.op.axis):
            why = origin.playing(f"loop {axis.name}")
            nest = (ir.For(axis.node, axis.start, axis.stop, nest, origin=why),)
        body += nest
    return replace(plan.signature, body=tuple(body))


def _element(
    op: ComputeOp, buffers: dict[ir.Buffer, ir.Buffer], origin: Origin
) -> Iterator[ir.Stmt]:
    """The statements that compute one element of each output."""

    @bottom_up
    def stored(expr: Expr) -> Expr:
        if isinstance(expr, ir.Load) and expr.buffer in buffers:
            return ir.Load(buffers[expr.buffer], expr.indices)
        return expr

    results = [ir.Load(buffers[t], tuple(axis.node for axis in op.axis)) for t in op.outputs]
    values = [stored(value) for value in op.values]
    if op.fold is None:
        yield from assignments(results, values, origin.playing("store"))
        return
    totals = results
    if values[0].type != results[0].type:
        totals = [ir.Load(ir.Buffer(f"{results[0].buffer.name}.acc", values[0].type, ()), ())]
        yield ir.Allocate(totals[0].buffer, on_demand=True, origin=origin.playing("totals"))
    nest = updates(op.fold, totals, values, origin.playing("update"))
    for cond in reversed(build.conjuncts(op.where)):
        nest = (ir.If(stored(cond), nest, origin=origin.playing("where")),)
    # A limit is tested early, since an inner range may be loaded at the index it protects.
    limits = [stored(build.less(limit.value, limit.extent)) for limit in reversed(op.limits)]
    for axis in (*reversed(op.reduce_axis), None):
        for cond in [cond for cond in limits if axis is None or axis.node in cond.uses]:
            limits.remove(cond)
            nest = (ir.If(cond, nest, origin=origin),)
        if axis is not None:
            why = origin.playing(f"loop {axis.name}")
            nest = (ir.For(axis.node, stored(axis.start), stored(axis.stop), nest, origin=why),)
    yield from assignments(totals, op.fold.identities, origin.playing("reset"))
    yield from nest
    if totals is not results:
        yield from assignments(results, totals, origin.playing("merge"))
