"""Moves that change where tensors are computed: inlined, in strips of a reader, or further out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from irlab.advice.draft import Draft, Move, best_of, listed
from irlab.advice.rebuilding import LOOP_STEPS, tiled_each
from irlab.cost.losses import recomputation
from irlab.definition.tensor import Tensor
from irlab.ir import LoopKind
from irlab.planning.plan import Nest
from irlab.schedule.front import Schedule
from irlab.schedule.state import StageState
from irlab.schedule.steps.caches.cache_read import CacheRead
from irlab.schedule.steps.loops.tensorize import Tensorize
from irlab.schedule.steps.placement.compute_at import ComputeAt
from irlab.schedule.steps.placement.compute_inline import ComputeInline

#: One move looks at this many tensors at the most, so that its cost does not grow with the program.
_MOST_TENSORS = 12
#: A tensor that strips would compute this many times over stays outside them.
_TOO_OFTEN = 2.0


def inlined(draft: Draft, nest: Nest) -> Iterator[Move]:
    """Each tensor near this one that it pays to inline, readers first."""
    stages = list(draft.state.stages.values())
    position, names = stages.index(nest.stage), list[str]()
    near = sorted(range(len(stages)), key=lambda n: abs(n - position))[:_MOST_TENSORS]
    for stage in (stages[n] for n in sorted(near, reverse=True)):
        tensor = stage.tensor
        if stage.op.fold or stage.is_inlined or draft.plan.request.is_output(stage):
            continue
        steps = draft.steps_on([tensor], (*LOOP_STEPS, ComputeAt))
        edited = draft.edited(partial(_inline, tensor), without=steps)
        if edited and edited.seconds < draft.seconds:
            draft, names = edited, [draft.name(tensor), *names]
    if names:
        yield Move(f"Inline {listed(names)}", draft)


def _inline(tensor: Tensor, s: Schedule) -> None:
    s[tensor].compute_inline()


def moved_out(draft: Draft, nest: Nest) -> Iterator[Move]:
    """It in a loop further out or at the root, or one of the tensors inlined in it stored."""
    step, at, tensor, moves = nest.stage.placement, nest.stage.attachment, nest.stage.tensor, []
    if isinstance(step, ComputeAt) and at and (parent := draft.stage(at.parent)):
        own = draft.steps_on([tensor], LOOP_STEPS)
        for axis in parent.leaves[: parent.position(at.axis, step)][-3:]:
            edited = draft.replacing(step, step.edited(axis=axis))
            moves.append(Move(f"Compute {nest.name} at {axis.name}", edited))
        title, bare = f"Compute {nest.name} once, at the root", draft.edited(without=[step, *own])
        moves.append(Move(title, draft.edited(without=[step])))
        moves.append(Move(f"{title}, in vectors", bare and tiled_each(bare, [tensor])))
    for source in list(draft.plan.inlined_reads.get(nest.name, ()))[:_MOST_TENSORS]:
        bare = draft.edited(without=draft.steps_on([source], (ComputeInline, *LOOP_STEPS)))
        title = f"Store {draft.name(source)} instead of inlining it"
        moves.append(Move(title, bare and tiled_each(bare, [source])))
    yield from best_of(moves)


def in_strips(draft: Draft, nest: Nest) -> Iterator[Move]:
    """It and its neighbours a strip at a time, so that each reads what is still in the cache."""
    sink, group = _group_around(draft, nest.stage)
    tensors = [stage.tensor for stage in (*group, sink)]
    if not group or any(stage.asked(Tensorize) for stage in (*group, sink)):
        return
    is_parallel = any(mark.kind is LoopKind.PARALLEL for mark in sink.marks.values())
    steps = draft.steps_on(tensors, (*LOOP_STEPS, ComputeAt))
    steps += [x.made_by for x in group if isinstance(x.made_by, CacheRead)]
    if (bare := draft.edited(without=steps)) is None or (last := bare.nest(sink.tensor)) is None:
        return
    inside = [x for x in tensors[:-1] if bare.nest(x)]
    shapes = _strip_shapes(bare, last)
    yield from best_of(
        x for shape in shapes for x in _strips(bare, last, inside, shape, is_parallel)
    )


def _group_around(draft: Draft, stage: StageState) -> tuple[StageState, list[StageState]]:
    """The furthest reader through which all uses of `stage` pass, and what only it needs."""
    state, is_output = draft.state, draft.plan.request.is_output
    stored = [x for x in state.stages.values() if x.key in draft.plan.nests]
    position = stored.index(stage)
    found: tuple[StageState, list[StageState]] = stage, []
    for end in range(position, min(position + _MOST_TENSORS, len(stored))):
        members = [stored[end]]
        for other in reversed(stored[max(end - _MOST_TENSORS, 0) : end]):
            if not is_output(other) and all(x in members for x in state.readers(other)):
                members.append(other)
        if stage in members and stored[end].attachment is None:
            found = members[0], members[:0:-1]
    return found


def _strip_shapes(draft: Draft, nest: Nest) -> Iterator[tuple[int, ...]]:
    """How much of each axis a strip has, from the first. It has all of the others."""
    loops = draft.model.time_of(nest).loops
    extents, wide = [x.extent for x in loops if not x.is_reduction], 32 * loops.native_lanes
    if len(extents) == 1 and extents[0] > 4 * wide:
        yield (2 * wide,)
    for axis, extent in enumerate(extents[:-1][:2]):
        for height in (x for x in (1, 8, 32) if x < extent and (x > 1 or axis == 0)):
            yield (*[1] * axis, height)
    if len(extents) == 2 and extents[1] >= 2 * wide:
        yield 16, wide


def _strips(
    bare: Draft, nest: Nest, inside: Sequence[Tensor], shape: Sequence[int], is_parallel: bool
) -> Iterator[Move]:
    tensor, axes = nest.stage.tensor, nest.stage.op.axis[: len(shape)]
    everything = [*inside, tensor]

    def attach(s: Schedule) -> None:
        pairs = zip(axes, shape, strict=True)
        cut = [s[tensor].split(axis, factor=size) if size > 1 else (axis,) for axis, size in pairs]
        if len(cut) > 1 and len(cut[0]) > 1:
            s[tensor].reorder(cut[1][0], cut[0][1])
        if is_parallel:
            s[tensor].parallel(cut[0][0])
        for producer in inside:
            s[producer].compute_at(s[tensor], cut[-1][0])

    # What stays outside may leave its own producers with a reader outside, so they stay too.
    while inside and (attached := bare.edited(attach)):
        nests = [attached.model.time_of(x) for x in map(attached.nest, inside) if x]
        outside = [x.nest.stage for x in nests if recomputation(x.loops) > _TOO_OFTEN]
        if not outside:
            sizes = (f"{size} of {axis.name}" for axis, size in zip(axes, shape, strict=True))
            title = f"Compute {listed(map(bare.name, inside))} in strips of {nest.name}"
            done = tiled_each(attached, everything)
            yield Move(f"{title} ({' x '.join(sizes)} at a time)", done)
            return
        for timed in reversed(nests):
            if any(x in outside for x in attached.state.readers(timed.nest.stage)):
                outside.append(timed.nest.stage)
        inside = [x.nest.stage.tensor for x in nests if x.nest.stage not in outside]
