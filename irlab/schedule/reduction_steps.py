"""Steps that do a reduction in two: partial results first, then their merge."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from irlab import ir
from irlab.arith import Facts, simplify
from irlab.definition.axes import Axis
from irlab.definition.tensor import ComputeOp, Limit, Tensor
from irlab.ir import LoopKind, build
from irlab.ir.expr import Symbol
from irlab.ir.visit import substitute, substitution
from irlab.schedule.cache_steps import element, new_axes, rewritten
from irlab.schedule.loop_steps import split_loop
from irlab.schedule.reducer_laws import regrouped
from irlab.schedule.relations import Split, fused_digits, loop_extents
from irlab.schedule.state import Applied, Mark, StageState, State, whole_number
from irlab.schedule.step import Step, refusal


def rfactor(state: State, stage: StageState, step: Step) -> Applied:
    """Make `T.rf`, with a slot for each value of one reduction loop; `T` then merges the slots."""
    rank = len(stage.op.axis)
    dimension = step.arguments["factor_axis"]
    if type(dimension) is not int or not -rank - 1 <= dimension <= rank:
        raise refusal(step, f"factor_axis must be between {-rank - 1} and {rank}.")
    axis = _reduction_loop(stage, step)
    partial, merge = _factored(stage, step, axis, dimension % (rank + 1))
    return state.updated(merge).inserted(partial, before=[stage]), partial.op.outputs


def tile_reduction(state: State, stage: StageState, step: Step) -> Applied:
    """MLIR's partial reduction: a split, then `rfactor` of one half into a new last dimension.

    "outer_reduction" gives a slot to each position in a tile, "outer_parallel" one to each chunk.
    """
    given = [name for name in ("tile_size", "num_threads") if step.arguments[name] is not None]
    strategy = step.arguments["strategy"]
    if strategy is None:
        strategy = "outer_parallel" if given == ["num_threads"] else "outer_reduction"
    if not isinstance(strategy, str) or strategy not in ("outer_reduction", "outer_parallel"):
        raise refusal(step, 'the strategy must be "outer_reduction" or "outer_parallel".')
    chunked = strategy == "outer_parallel"
    if given != ["tile_size"] and not (chunked and given == ["num_threads"]):
        takes = "either tile_size= or num_threads=" if chunked else "tile_size= alone"
        raise refusal(step, f'"{strategy}" takes {takes}.')

    size = {"factor" if given == ["tile_size"] else "nparts": whole_number(step, given[0])}
    tiled, halves = split_loop(stage, step, _reduction_loop(stage, step), "", **size)
    slots = halves.outer if chunked else halves.inner
    partial, merge = _factored(tiled, step, slots, len(stage.op.axis))
    *result_axes, slot = partial.op.axis
    if chunked:
        leaves = (slot, *result_axes, *partial.op.reduce_axis)
        marks = {**partial.marks, slot.key: Mark(LoopKind.PARALLEL, step)}
        partial = replace(partial, leaves=leaves, marks=marks)
    elif not any(slot.node in axis.stop.uses for axis in partial.op.reduce_axis):
        # Slots go innermost, where they can be a vector's lanes, unless a range depends on them.
        partial = replace(partial, leaves=(*result_axes, *partial.op.reduce_axis, slot))
    return state.updated(merge).inserted(partial, before=[stage]), partial.op.outputs


def _reduction_loop(stage: StageState, step: Step) -> Axis:
    axis = stage.leaf(step.arguments["axis"], step)
    if not axis.is_reduction:
        raise refusal(step, f"{axis.name} is not a reduction axis of {stage.name}.")
    if earlier := stage.asked("tensorize") + stage.asked("prefetch"):
        raise refusal(step, f"it would undo `{earlier[0]}`.", f"Call {step.method} first.")
    return axis


def _factored(
    stage: StageState, step: Step, factor: Axis, dimension: int
) -> tuple[StageState, StageState]:
    """The partial stage, and the stage that merges it."""
    stage = regrouped(stage, step)
    op = stage.op
    extents, roots, limits = _in_terms_of_loops(stage)
    count = _slot_count(factor, extents[factor.key], step)
    names, shape = [axis.name for axis in op.axis], list(op.outputs[0].extents)
    axes = new_axes(step, [*names, factor.name], [*shape, count])
    renamed = zip((*op.axis, factor), axes, strict=True)
    rename = substitution({old.node: new.node for old, new in renamed})
    recover = substitution(roots)
    remaining = tuple(
        Axis(leaf.node, build.ZERO, extents[leaf.key], True, leaf.key)
        for leaf in stage.leaves
        if leaf.is_reduction and leaf.key != factor.key
    )
    # An axis that was never split stands for both root and loop, so `recover` runs once only.
    moved = rewritten(replace(op, reduce_axis=()), recover)
    moved = rewritten(replace(moved, reduce_axis=remaining, limits=limits + moved.limits), rename)

    order = [*axes[:dimension], axes[-1], *axes[dimension:-1]]
    partials = tuple(
        Tensor(f"{tensor.name}.rf", value.type, [axis.stop for axis in order], step.made(position))
        for position, (tensor, value) in enumerate(zip(op.outputs, op.values, strict=True))
    )
    moved = replace(moved, name=f"{op.name}.rf", outputs=partials, axis=tuple(order))
    for tensor in partials:
        tensor.op = moved
    marks = {x.key: stage.marks[x.key] for x in remaining if x.key in stage.marks}
    if factor.key in stage.marks:
        marks[axes[-1].key] = stage.marks[factor.key]
    partial = replace(StageState.unscheduled(moved, step), marks=marks)
    slot = Axis(ir.Var(f"{factor.name}.v"), build.ZERO, count, True, step.made("merge"))
    return partial, _merging(stage, partials, slot, dimension)


def _slot_count(factor: Axis, extent: ir.Expr, step: Step) -> ir.Expr:
    """How many partial results there are for each element. It must not vary."""
    sizes = [used for used in extent.uses if isinstance(used, Symbol)]
    nonnegative = Facts().assuming(build.all_of(build.at_most(0, size) for size in sizes))
    count = simplify(build.maximum(extent, 0), nonnegative)  # a range may run backward
    if any(not isinstance(used, Symbol) for used in count.uses):
        raise refusal(
            step,
            f"{factor.name} has {count} values, which varies, but it would be a tensor's extent.",
            "Split the axis, and factor the half whose extent is fixed.",
        )
    return count


def _merging(
    stage: StageState, partials: tuple[Tensor, ...], slot: Axis, dimension: int
) -> StageState:
    """`stage` with its spatial loops as they were, reducing `partials` over `slot` instead."""
    op = stage.op
    assert op.fold is not None
    at = (*op.axis[:dimension], slot, *op.axis[dimension:])
    values = tuple(element(tensor, at) for tensor in partials)
    where = op.fold.worth_merging(values)
    spatial = [leaf for leaf in stage.leaves if not leaf.is_reduction]
    return replace(
        stage,
        op=ComputeOp(op.name, op.outputs, op.axis, values, (slot,), op.fold, where),
        leaves=(*spatial, slot),
        relations=tuple(r for r in stage.relations if not r.sources[0].is_reduction),
        marks={x.key: stage.marks[x.key] for x in spatial if x.key in stage.marks},
    )


def _in_terms_of_loops(
    stage: StageState,
) -> tuple[dict[Hashable, ir.Expr], dict[ir.Var, ir.Expr], tuple[Limit, ...]]:
    """Each reduction loop's extent, each reduction axis's value, and the splits' leftovers."""
    relations = [r for r in stage.relations if r.sources[0].is_reduction]
    lengths = {axis.key: axis.length for axis in stage.op.reduce_axis}
    extents = loop_extents(relations, lengths, Facts())
    values: dict[Hashable, ir.Expr] = {leaf.key: leaf.node for leaf in stage.leaves}
    limits = []
    for relation in reversed(relations):
        if isinstance(relation, Split):
            parent, outer, inner = relation.parent, relation.outer.key, relation.inner.key
            value = build.add(build.mul(values[outer], extents[inner]), values[inner])
            cause = relation.tail, relation.size, relation.step
            limits.append(Limit(parent.name, value, extents[parent.key], *cause))
            values[parent.key] = value
        else:
            keys = [parent.key for parent in relation.parents]
            digits = fused_digits(values[relation.fused.key], [extents[key] for key in keys])
            values.update(zip(keys, digits, strict=True))

    # Ranges may mention earlier reduction axes, so those are replaced in order.
    roots: dict[ir.Var, ir.Expr] = {}
    for axis in stage.op.reduce_axis:
        roots[axis.node] = substitute(build.add(axis.start, values[axis.key]), roots)
    recover = substitution(roots)
    return (
        {key: simplify(recover(extent)) for key, extent in extents.items()},
        roots,
        tuple(replace(x, value=recover(x.value), extent=recover(x.extent)) for x in limits),
    )
