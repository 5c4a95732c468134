"""The `fuse` step."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Self

from irlab.arith import Facts
from irlab.refusals import refusal
from irlab.schedule.relations import (
    FuseRelation,
    fused_extent,
)
from irlab.schedule.state import StageState, State, axis_names
from irlab.schedule.step import Applied, StepOnAxes
from irlab.schedule.steps.loops.reorder import check_order
from irlab.targets import Target

#: Splitting and fusing in turns would double a name each time.
_LONGEST_NAME = 120


class Fuse(StepOnAxes):
    """Make one loop of several that are next to each other.

    for i in range(8):         ->    for i.j.fused in range(256):
        for j in range(32):
    """

    method = "fuse"

    def rule(self, state: State, stage: StageState) -> Applied:
        positions = sorted(stage.unmarked_position(axis, self) for axis in self.axes)
        if not positions or positions != list(range(positions[0], positions[-1] + 1)):
            raise refusal(
                self,
                "it needs different loops that are next to each other.",
                f"The loops of {stage.name} are {axis_names(stage.leaves)}; reorder them first.",
            )
        first, end = positions[0], positions[-1] + 1
        parents = stage.leaves[first:end]
        if len({parent.is_reduction for parent in parents}) > 1:
            raise refusal(
                self,
                "a reduction axis cannot share a loop with an axis of the result.",
                "Use rfactor to make the reduction axis an ordinary one first.",
            )
        extent = fused_extent([parent.length for parent in parents], Facts())
        if len(name := axis_names(parents, ".")) > _LONGEST_NAME:
            name = ".".join(dict.fromkeys(name.split(".")))
        fused = self.new_axis(f"{name}.fused", extent, "fused", parents[0].is_reduction)
        stage = replace(
            stage,
            leaves=(*stage.leaves[:first], fused, *stage.leaves[end:]),
            relations=(*stage.relations, FuseRelation(parents, fused, self)),
        )
        check_order(stage, self)
        return state.updated(stage), (fused,)

    @classmethod
    def candidates(cls, state: State, stage: StageState, target: Target) -> Iterator[Self]:
        return (cls(stage.tensor, pair) for pair in pairwise(stage.loops))
