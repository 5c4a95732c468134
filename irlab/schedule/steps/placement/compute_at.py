"""The `compute_at` step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

from irlab.definition.axes import Axis
from irlab.definition.tensor import Tensor
from irlab.refusals import refusal
from irlab.schedule.call import Writer
from irlab.schedule.state import Attachment, StageState, State
from irlab.schedule.step import Applied, Step
from irlab.targets import Target


class ComputeAt(Step):
    """Compute, inside the loop `axis` of `parent`, just what each iteration needs.

    for i in range(8): B[i] = ...     ->    for y in range(8):
    for y in range(8): C[y] = B[y]              B[0] = ...
                                                C[y] = B[0]
    """

    method = "compute_at"

    parent: Tensor
    axis: Axis

    @classmethod
    def called(cls, tensor: Tensor, /, parent: Any, axis: Axis) -> Self:
        return cls(tensor, parent, axis)

    def rule(self, state: State, stage: StageState) -> Applied:
        parent = state.stage(self.parent, self)
        if parent is stage:
            raise refusal(
                self, f"{stage.name} cannot be computed inside itself.", "Name a consumer."
            )
        parent.position(self.axis, self)
        return placed(state, stage, self, Attachment(self.parent, self.axis))

    @classmethod
    def candidates(cls, state: State, stage: StageState, target: Target) -> Iterator[Self]:
        for reader in () if stage.is_inlined else state.readers(stage):
            yield from (cls(stage.tensor, reader.tensor, axis) for axis in reader.leaves)

    def alternatives(self, argument: str, state: State) -> Sequence[object]:
        parent = state.producer(self.parent) if isinstance(self.parent, Tensor) else None
        return parent.leaves if parent and argument == "axis" else ()

    def written_arguments(self, write: Writer) -> Iterator[str]:
        yield f"s[{write(self.parent)}]"
        yield write(self.axis)


def placed(state: State, stage: StageState, step: Step, at: Attachment | None) -> Applied:
    """`stage`, computed at a loop or, with none, inlined. Something must read it."""
    reads = (read for other in state.stages.values() for read in other.op.input_tensors)
    is_output = any(op.outputs[0].key == stage.key for op in state.outputs)
    if is_output and not any(read in stage.op.outputs for read in reads):
        raise refusal(
            step,
            f"{stage.name} is an output: nothing reads it, and it must be stored in full.",
            "To work on a tile at a time, cache_write it and place the cache.",
        )
    return state.updated(replace(stage, placement=step, attachment=at)), ()
