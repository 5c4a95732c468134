"""The `unroll` step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Self

from irlab.definition.axes import Axis
from irlab.ir import LoopKind
from irlab.schedule.state import Mark, StageState, State
from irlab.schedule.step import Applied, Step
from irlab.targets import Target


class Unroll(Step):
    """Write a loop of constant extent out in full.

    for i in range(2):    ->    B[0] = A[0]
        B[i] = A[i]             B[1] = A[1]
    """

    method = "unroll"

    axis: Axis

    def rule(self, state: State, stage: StageState) -> Applied:
        axis = stage.leaf(self.axis, self)
        return state.updated(stage.marked(axis, Mark(LoopKind.UNROLLED, self))), ()

    @classmethod
    def candidates(cls, state: State, stage: StageState, target: Target) -> Iterator[Self]:
        return (cls(stage.tensor, axis) for axis in stage.short_loops)
