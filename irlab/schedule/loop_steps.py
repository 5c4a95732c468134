"""Steps that reshape a stage's loops, or say how one runs. Each checks first, then changes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import get_args

from irlab import ir, limits
from irlab.arith import Facts
from irlab.definition.axes import Axis, ThreadAxis
from irlab.definition.intrinsics import TensorIntrin
from irlab.definition.tensor import Tensor
from irlab.ir import LoopKind, build
from irlab.ir.stmt import Tail
from irlab.schedule.reducer_laws import maybe_regrouped, regrouped
from irlab.schedule.relations import Fuse, Split, fused_extent, split_extents
from irlab.schedule.state import Applied, Mark, StageState, State, axis_names, whole_number
from irlab.schedule.step import Step, refusal

TAILS: tuple[Tail, ...] = get_args(Tail)


def split(state: State, stage: StageState, step: Step) -> Applied:
    """`for i in range(n)` becomes `for i.outer in range(ceil(n / f)): for i.inner in range(f)`."""
    given = [name for name in ("factor", "nparts") if step.arguments[name] is not None]
    if len(given) != 1:
        raise refusal(step, "it needs either factor= (inner extent) or nparts= (outer extent).")
    size = {given[0]: whole_number(step, given[0])}
    stage, relation = split_loop(stage, step, step.arguments["axis"], "", **size)
    return state.updated(stage), relation.products


def tile(state: State, stage: StageState, step: Step) -> Applied:
    """Split two loops, and put both outer halves outside both inner ones."""
    stage, x = split_loop(stage, step, step.arguments["x"], "x", whole_number(step, "x_factor"))
    stage, y = split_loop(stage, step, step.arguments["y"], "y", whole_number(step, "y_factor"))
    order = x.outer, y.outer, x.inner, y.inner
    return state.updated(_reordered(stage, step, order)), order


def split_loop(
    stage: StageState,
    step: Step,
    axis: object,
    slot: str,
    factor: int | None = None,
    nparts: int | None = None,
) -> tuple[StageState, Split]:
    position = _unmarked_position(stage, step, axis)
    parent, tail = stage.leaves[position], step.arguments.get("tail", "auto")
    if not isinstance(tail, str) or tail not in TAILS:
        raise refusal(step, f"{tail!r} is not a tail.", f"Use one of {', '.join(TAILS)}.")
    if tail == "shift" and parent.is_reduction:
        raise refusal(
            step,
            f"{parent.name} is a reduction axis, so terms in the overlap would count twice.",
            'Use tail="auto", "mask" or "peel".',
        )
    if len(stage.leaves) >= limits.MAX_LOOP_DEPTH:
        raise refusal(step, f"{stage.name} would pass the limit of {limits.MAX_LOOP_DEPTH} loops.")
    outer, inner = (
        _derived(f"{parent.name}.{half}", extent, parent, step.made(slot + half))
        for half, extent in zip(
            ("outer", "inner"), split_extents(parent.length, factor, nparts), strict=True
        )
    )
    relation = Split(parent, outer, inner, factor, nparts, tail, step)
    leaves = (*stage.leaves[:position], outer, inner, *stage.leaves[position + 1 :])
    return replace(stage, leaves=leaves, relations=(*stage.relations, relation)), relation


def fuse(state: State, stage: StageState, step: Step) -> Applied:
    """`for i in range(n): for j in range(m)` becomes `for i.j.fused in range(n*m)`."""
    positions = sorted(_unmarked_position(stage, step, axis) for axis in step.arguments["axes"])
    if not positions or positions != list(range(positions[0], positions[-1] + 1)):
        raise refusal(
            step,
            "it needs different loops that are next to each other.",
            f"The loops of {stage.name} are {axis_names(stage.leaves)}; reorder them first.",
        )
    first, end = positions[0], positions[-1] + 1
    parents = stage.leaves[first:end]
    if len({parent.is_reduction for parent in parents}) > 1:
        raise refusal(
            step,
            "a reduction axis cannot share a loop with an axis of the result.",
            "Use rfactor to make the reduction axis an ordinary one first.",
        )
    extent = fused_extent([parent.length for parent in parents], Facts())
    fused = _derived(f"{axis_names(parents, '.')}.fused", extent, parents[0], step.made("fused"))
    stage = replace(
        stage,
        leaves=(*stage.leaves[:first], fused, *stage.leaves[end:]),
        relations=(*stage.relations, Fuse(parents, fused, step)),
    )
    check_order(stage, step)
    return state.updated(stage), (fused,)


def reorder(state: State, stage: StageState, step: Step) -> Applied:
    """Put the named loops in this order, in the places that they hold between them."""
    return state.updated(_reordered(stage, step, step.arguments["axes"])), ()


def _reordered(stage: StageState, step: Step, axes: Sequence[object]) -> StageState:
    positions = [stage.position(axis, step) for axis in axes]
    if len(set(positions)) < len(positions):
        raise refusal(step, "it names a loop twice.")
    leaves = list(stage.leaves)
    for place, position in zip(sorted(positions), positions, strict=True):
        leaves[place] = stage.leaves[position]
    before, after = ([x.key for x in order if x.is_reduction] for order in (stage.leaves, leaves))
    stage = replace(stage if before == after else regrouped(stage, step), leaves=tuple(leaves))
    check_order(stage, step)
    return stage


def check_order(stage: StageState, step: Step) -> None:
    """A reduction axis whose range depends on another axis must stay wholly inside it."""
    for axis in stage.op.reduce_axis:
        for other in stage.roots:
            depends = other.node in axis.start.uses | axis.stop.uses
            if depends and max(stage.positions_of(other)) >= min(stage.positions_of(axis)):
                raise refusal(
                    step,
                    f"the range of {axis.name} depends on {other.name}, so it is not known "
                    f"until every loop of {other.name} has been entered.",
                    f"Keep {axis.name} inside {other.name}.",
                )


def vectorize(state: State, stage: StageState, step: Step) -> Applied:
    """Run all iterations at once, one per lane. A reduction gets an accumulator per lane."""
    axis = stage.leaf(step.arguments["axis"], step)
    for key, mark in stage.marks.items():
        if mark.kind is LoopKind.VECTORIZED and key != axis.key:
            raise refusal(
                step,
                f"`{mark.step}` already vectorizes {stage.name}, and vectors do not nest.",
                "Fuse the two loops and vectorize that, or unroll one of them.",
            )
    if axis.is_reduction:
        stage = regrouped(stage, step)
    return _marked(state, stage, axis, Mark(LoopKind.VECTORIZED, step))


def unroll(state: State, stage: StageState, step: Step) -> Applied:
    """Write the body out once for each iteration."""
    axis = stage.leaf(step.arguments["axis"], step)
    return _marked(state, stage, axis, Mark(LoopKind.UNROLLED, step))


def parallel(state: State, stage: StageState, step: Step) -> Applied:
    """Share the iterations among threads."""
    axis = stage.leaf(step.arguments["axis"], step)
    if axis.is_reduction:
        raise refusal(
            step,
            f"every iteration of {axis.name} updates the same element of {stage.name}, so "
            "threads would overwrite each other.",
            f"Give each thread a partial result: s.tile_reduction({stage.name}, {axis.name}, "
            'num_threads=4, strategy="outer_parallel"), or rfactor.',
        )
    return _marked(state, stage, axis, Mark(LoopKind.PARALLEL, step))


def bind(state: State, stage: StageState, step: Step) -> Applied:
    """Make the loop a dimension of a GPU's grid. On a CPU it stays a loop."""
    axis, thread = stage.leaf(step.arguments["axis"], step), step.arguments["thread"]
    if not isinstance(thread, ThreadAxis):
        raise refusal(step, f"{thread!r} is no thread axis.", 'Use te.thread_axis("threadIdx.x").')
    for key, mark in stage.marks.items():
        if mark.thread == thread.tag != "vthread" and key != axis.key:
            raise refusal(step, f"`{mark.step}` already uses {thread.tag}.", "Fuse the two loops.")
    return _marked(state, stage, axis, Mark(LoopKind.BOUND, step, thread.tag))


def prefetch(state: State, stage: StageState, step: Step) -> Applied:
    """In each iteration, ask the cache for what the iteration `offset` later will read."""
    stage.position(step.arguments["axis"], step)
    whole_number(step, "offset", least=0)
    source = step.arguments["source"]
    if not isinstance(source, Tensor) or state.current(source) is None:
        raise refusal(step, *state.why_no_stage(source))
    return requested(state, stage, step)


def tensorize(state: State, stage: StageState, step: Step) -> Applied:
    """Replace this loop, and those inside it, by an intrinsic. Lowering checks that they match."""
    position = stage.position(step.arguments["axis"], step)
    if not isinstance(step.arguments["intrin"], TensorIntrin):
        raise refusal(step, "it needs an intrinsic.", "Make one with te.decl_tensor_intrin.")
    if earlier := stage.asked("tensorize"):
        raise refusal(step, f"`{earlier[0]}` already tensorizes {stage.name}.")
    if any(leaf.is_reduction for leaf in stage.leaves[position:]):
        stage = maybe_regrouped(stage, step)
    return requested(state, stage, step)


def requested(state: State, stage: StageState, step: Step) -> Applied:
    return state.updated(replace(stage, requests=(*stage.requests, step))), ()


def _marked(state: State, stage: StageState, axis: Axis, mark: Mark) -> Applied:
    """A loop runs in one way only, so the last step to mark it wins."""
    if (old := stage.marks.get(axis.key)) and old.kind is not mark.kind:
        regrouped_by = tuple(step for step in stage.regrouped_by if step is not old.step)
        overridden = (*stage.overridden, (old, mark.step))
        stage = replace(stage, regrouped_by=regrouped_by, overridden=overridden)
    return state.updated(replace(stage, marks={**stage.marks, axis.key: mark})), ()


def _unmarked_position(stage: StageState, step: Step, axis: object) -> int:
    position = stage.position(axis, step)
    leaf = stage.leaves[position]
    if mark := stage.marks.get(leaf.key):
        raise refusal(
            step,
            f"`{mark.step}` has already said how {leaf.name} runs.",
            f"Do the {step.method} first, then apply {mark.step.method} to a loop that it makes.",
        )
    return position


def _derived(name: str, extent: ir.Expr, like: Axis, key: object) -> Axis:
    return Axis(ir.Var(name), build.ZERO, extent, like.is_reduction, key)
