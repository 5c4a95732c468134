"""The `compute_inline` step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Self

from irlab.refusals import refusal
from irlab.schedule.state import StageState, State
from irlab.schedule.step import Applied, Step
from irlab.schedule.steps.placement.compute_at import placed
from irlab.targets import Target


class ComputeInline(Step):
    """Store nothing: compute each element where it is read.

    for i in range(8): B[i] = A[i] * 2    ->    for y in range(8): C[y] = A[y] * 2 + 1
    for y in range(8): C[y] = B[y] + 1
    """

    method = "compute_inline"

    def rule(self, state: State, stage: StageState) -> Applied:
        if stage.op.fold is not None:
            raise refusal(
                self,
                f"{stage.name} is a reduction, which needs a loop of its own.",
                "Use compute_at on the consumer's innermost loop.",
            )
        return placed(state, stage, self, None)

    @classmethod
    def candidates(cls, state: State, stage: StageState, target: Target) -> Iterator[Self]:
        if not stage.is_inlined and state.readers(stage):
            yield cls(stage.tensor)
