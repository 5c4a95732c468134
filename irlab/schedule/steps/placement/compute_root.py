"""The `compute_root` step."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Self

from irlab.schedule.state import StageState, State
from irlab.schedule.step import Applied, Step
from irlab.targets import Target


class ComputeRoot(Step):
    """Compute the tensor before its consumers start. This is the default."""

    method = "compute_root"

    def rule(self, state: State, stage: StageState) -> Applied:
        return state.updated(replace(stage, placement=None, attachment=None)), ()

    @classmethod
    def candidates(cls, state: State, stage: StageState, target: Target) -> Iterator[Self]:
        if stage.placement is not None:
            yield cls(stage.tensor)
