"""The `keep_shape` step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Self

from irlab.schedule.state import StageState, State
from irlab.schedule.step import Applied, StepOnAxes
from irlab.targets import Target


class KeepShape(StepOnAxes):
    """Compute and allocate these axes (all, if none is named) at their declared extent."""

    method = "keep_shape"

    def rule(self, state: State, stage: StageState) -> Applied:
        for axis in self.axes:
            stage.dimension(axis, self)
        return super().rule(state, stage)

    @classmethod
    def candidates(cls, state: State, stage: StageState, target: Target) -> Iterator[Self]:
        if stage.loops and state.readers(stage) and not stage.asked(cls):
            yield cls(stage.tensor, ())
