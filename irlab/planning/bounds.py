"""Bound inference: decide how much of each tensor to compute, and where.

Consumers go first. Once the loops of all of a tensor's readers are planned, their reads give the
box that it must cover in one iteration of the loop it is computed at; that box gives its own
loops their extents; and its reads in turn bound the tensors before it.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from irlab import ir
from irlab.analysis import recomputation
from irlab.arith import simplify
from irlab.definition.tensor import Tensor
from irlab.ir import Expr, build
from irlab.planning.context import Context
from irlab.planning.emit import LoopWriter
from irlab.planning.nest import Level, Nest, Planner
from irlab.planning.reads import ReadLog
from irlab.planning.regions import Read, required_windows, whole
from irlab.planning.scope import Scope
from irlab.remarks import explain
from irlab.schedule.state import StageState, whole_number
from irlab.schedule.step import refusal

#: Storage that irlab allocates starts on a cache line.
ALIGNMENT = 64


def infer_bounds(function: ir.Function, ctx: Context) -> ir.Function:
    root, log = Scope((), ctx.facts), ReadLog(list)
    outermost: list[Nest] = []
    for stage in reversed(list(ctx.state.stages.values())):
        reads = [read for tensor in stage.op.outputs for read in log[tensor]]
        is_output = any(map(ctx.is_argument, stage.op.outputs))
        if is_output:
            _check_output(stage, ctx)
        _check_cache(stage, ctx)
        if stage.is_inlined:
            ctx.remarks.later(partial(explain.inlined, ctx, stage))
            ctx.remarks.later(partial(recomputation.of_inlined, ctx, stage, reads))
        if stage.is_inlined or not (reads or is_output):
            continue
        level = _attachment(stage, reads, ctx)
        at = root if level is None else level.scope
        declared = stage.op.outputs[0].extents
        full = [whole(extent, ctx.facts) for extent in declared]
        required = full if is_output else required_windows(reads, declared, at, root)
        kept = _kept_dimensions(stage)
        computed = [full[n] if n in kept else window for n, window in enumerate(required)]

        nest = ctx.nests[stage.key] = Nest(stage, ctx.name(stage), at, required, computed)
        ctx.remarks.later(partial(explain.region, ctx, nest, reads))
        ctx.remarks.later(partial(recomputation.of_attached, ctx, nest))
        Planner(nest, ctx, log).plan()
        for tensor in stage.op.outputs:
            if not ctx.is_argument(tensor):
                ctx.buffers[tensor] = _storage(tensor, nest, ctx)
        (outermost if level is None else level.producers).insert(0, nest)
    return replace(function, body=LoopWriter(ctx, log).nests(outermost))


def _check_output(stage: StageState, ctx: Context) -> None:
    for step in filter(None, [stage.placement, *stage.asked("storage_align")]):
        raise refusal(
            step,
            f"{ctx.name(stage)} is in args, so all of it is stored, in the caller's array.",
            "Leave it out of args, or cache_write it and schedule the cache.",
        )


def _check_cache(stage: StageState, ctx: Context) -> None:
    step = stage.made_by
    if step and step.method == "cache_read" and ctx.buffers.get(step.tensor, step.tensor).broadcast:
        raise refusal(
            step,
            f"{step.tensor.name} is declared auto_broadcast, but a copy of it would not stretch.",
            "Copy it with a te.compute of the stretched shape instead.",
        )


def _attachment(stage: StageState, reads: list[Read], ctx: Context) -> Level | None:
    """The loop that `stage` is computed at, which must enclose every read of it."""
    step = stage.placement
    if step is None:
        return None
    name, parent = ctx.name(stage), ctx.state.stage(step.arguments["parent"], step)
    if parent.key not in ctx.nests:
        why = "is inlined, so it has no loops" if parent.is_inlined else f"does not use {name}"
        raise refusal(step, f"{parent.name} {why}.", f"Try a loop of {reads[0].reader}.")
    level = ctx.nests[parent.key].levels[parent.leaf(step.arguments["axis"], step).key]
    for read in reads:
        if not level.scope.contains(read.scope):
            raise refusal(
                step,
                f"{name} would exist only inside the loop {level.axis.name} of {parent.name}, but "
                f"{read.reader} reads it outside that loop.",
                f"Compute {name} further out, or compute {read.reader} inside the loop too.",
            )
    return level


def _kept_dimensions(stage: StageState) -> set[int]:
    return {
        stage.dimension(axis, step)
        for step in stage.asked("keep_shape")
        for axis in step.arguments["axes"] or stage.op.axis
    }


def _storage(tensor: Tensor, nest: Nest, ctx: Context) -> ir.Buffer:
    """Row-major storage for the computed box, with the padding that `storage_align` asks for."""
    stage = nest.stage
    aligned = {stage.dimension(x.arguments["axis"], x): x for x in stage.asked("storage_align")}
    extents = [window.extent for window in nest.computed]
    strides: list[Expr] = []
    stride: Expr = build.ONE
    for dimension in reversed(range(len(extents))):
        if step := aligned.get(dimension):
            factor, offset = whole_number(step, "factor"), whole_number(step, "offset", least=0)
            stride = build.add(stride, build.floormod(build.sub(offset, stride), factor))
        strides.insert(0, stride := simplify(stride, ctx.facts))
        stride = build.mul(extents[dimension], stride)
    return ir.Buffer(ctx.names[tensor], tensor.type, extents, strides, ALIGNMENT)
