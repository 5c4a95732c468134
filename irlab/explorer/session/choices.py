"""What is worth offering: steps to add and values to try. The compiler says which are legal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

from irlab.definition.axes import Axis, thread_axis
from irlab.definition.tensor import Tensor
from irlab.errors import Error
from irlab.explorer.session.setup import Setup
from irlab.explorer.session.versions import Resolved, StepStatus
from irlab.ir import build
from irlab.schedule.loop_steps import TAILS
from irlab.schedule.replay import apply_step, replay
from irlab.schedule.state import StageState, State
from irlab.schedule.step import Step
from irlab.targets import Target

#: Arguments that say how large something is, and the axis that each one cuts.
SIZE_ARGUMENTS = {
    **dict.fromkeys(("factor", "nparts", "tile_size", "num_threads"), "axis"),
    "x_factor": "x",
    "y_factor": "y",
}
_THREADS = [f"{kind}Idx.{side}" for side in "xy" for kind in ("block", "thread")]
_MOST_SIZES = 9
_LONGEST_SHORT_LOOP = 64


def additions(state: State, stage: StageState, target: Target) -> dict[str, list[Step]]:
    """The steps that `stage` would accept next, by method."""
    found: dict[str, list[Step]] = {}
    for step in _candidates(state, stage, target):
        try:
            _, results = apply_step(state, step)
        except Error:
            continue
        found.setdefault(step.method, []).append(replace(step, results=results))
    return found


def _candidates(state: State, stage: StageState, target: Target) -> Iterator[Step]:
    tensor = stage.op.outputs[0]

    def step(method: str, subject: Tensor = tensor, **arguments: object) -> Step:
        return Step(method, subject, arguments)

    if stage.placement is not None:
        yield step("compute_root")
    if stage.is_inlined:
        return
    free = [leaf for leaf in stage.leaves if leaf.key not in stage.marks]
    lanes = target.lanes(tensor.dtype)
    for axis in free:
        extent = build.as_int(axis.length)
        factor = lanes if extent is None or extent > lanes else extent // 2
        if factor > 1:
            yield step("split", axis=axis, factor=factor)
            yield step("tile_reduction", axis=axis, tile_size=factor)
            yield step("tile_reduction", axis=axis, num_threads=4, strategy="outer_parallel")
        if extent is not None and 1 < extent <= _LONGEST_SHORT_LOOP:
            yield step("vectorize", axis=axis)
            yield step("unroll", axis=axis)
            yield step("rfactor", axis=axis)
        if target.is_gpu:
            yield from (step("bind", axis=axis, thread=thread_axis(tag)) for tag in _THREADS)
        else:
            yield step("parallel", axis=axis)
    for outer, inner in pairwise(stage.leaves):
        yield step("reorder", axes=(inner, outer))
        yield step("fuse", axes=(outer, inner))
        yield step("tile", x=outer, y=inner, x_factor=4, y_factor=lanes)
    if readers := _readers(state, stage):
        yield step("compute_inline")
        if not stage.asked("keep_shape"):
            yield step("keep_shape", axes=())
    for reader in readers:
        for axis in reader.leaves:
            yield step("compute_at", parent=reader.op.outputs[0], axis=axis)
    yield step("cache_write", scope="local")
    for source in stage.op.input_tensors:
        yield step("cache_read", source, scope="local", readers=(tensor,))


def _readers(state: State, stage: StageState) -> list[StageState]:
    """The stages with loops that read `stage`, perhaps through inlined ones."""
    keys = {tensor.key for tensor in stage.op.outputs}
    found: list[StageState] = []
    for other in state.stages.values():
        if any(tensor.key in keys for tensor in other.op.input_tensors):
            found += _readers(state, other) if other.is_inlined else [other]
    return list(dict.fromkeys(found))


def values(status: StepStatus, argument: str) -> list[Any]:
    """What `argument` of a step could be instead, its present value included."""
    step, state = status.step, status._before
    owner = step.arguments.get("parent", step.tensor)  # a rejected step may hold anything
    stage = state.producer(owner) if isinstance(owner, Tensor) else None
    if stage is None or (step.arguments[argument] is None and argument != "strategy"):
        return []
    if argument == "num_threads":
        now = step.arguments[argument]
        return list(dict.fromkeys([2, 3, 4, 6, 8, 16, now if type(now) is int else 2]))
    if argument in SIZE_ARGUMENTS and step.method != "storage_align":
        return _sizes(step.arguments[SIZE_ARGUMENTS[argument]], step.arguments[argument])
    options: list[Any] = []
    if argument in ("axis", "x", "y"):
        options = list(stage.op.axis if step.method == "storage_align" else stage.leaves)
    elif argument == "tail":
        options = list(TAILS)
    elif argument == "strategy":
        options = ["outer_reduction", "outer_parallel"]
    elif argument == "thread":
        options = list(map(thread_axis, _THREADS))
    return [value for value in options if _applies(state, step.edited(**{argument: value}))]


def _sizes(axis: object, current: object) -> list[int]:
    """Powers of two and divisors of the extent, nearest to the current size first."""
    extent = (build.as_int(axis.length) if isinstance(axis, Axis) else None) or 0
    now = current if type(current) is int and current > 0 else 8
    sizes = {now, *(1 << n for n in range(1, 11) if 1 << n <= (extent or 8 * now))}
    sizes |= {n for n in range(2, min(extent, 1024) + 1) if extent and extent % n == 0}
    return sorted(sorted(sizes, key=lambda n: (max(n / now, now / n), n))[:_MOST_SIZES])


def swapped(status: StepStatus, position: int) -> tuple[Any, ...] | None:
    """A reorder's axes with the one at `position` moved outward, if that is legal."""
    axes = list(status.step.arguments["axes"])
    axes[position - 1], axes[position] = axes[position], axes[position - 1]
    return tuple(axes) if _applies(status._before, status.step.edited(axes=tuple(axes))) else None


def moved(current: Resolved, step: Step, by: int) -> Setup | None:
    """The setup with `step` moved, if every step that applies now still would."""
    position = current.setup.steps.index(step) + by
    if not 0 <= position < len(current.steps):
        return None
    setup = current.setup.moved(step, position)
    _, outcomes = replay(current.version.lowering.schedule._state.outputs, setup.steps, setup.off)
    working = {x.step.key for x in current.steps if x.status == "on"}
    return setup if working <= {x.step.key for x in outcomes if x.status == "on"} else None


def _applies(state: State, step: Step) -> bool:
    try:
        apply_step(state, step)
    except Error:
        return False
    return True
