"""The `rfactor` step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Self

from irlab.refusals import refusal
from irlab.schedule.state import StageState, State
from irlab.schedule.step import Applied
from irlab.schedule.steps.reductions.factoring import Factoring, factored
from irlab.targets import Target


class Rfactor(Factoring):
    """Keep a partial result for each value of the reduction loop `axis`, then merge them.

        B[i] = sum(A[i, k, m])    ->    B.rf[k, i] = sum(A[i, k, m] for m)
                                        B[i] = sum(B.rf[k, i] for k)

    It returns the partial tensor; `factor_axis` is where its new dimension goes.
    """

    method = "rfactor"

    factor_axis: int = 0

    def rule(self, state: State, stage: StageState) -> Applied:
        rank = len(stage.op.axis)
        dimension = self.factor_axis
        if type(dimension) is not int or not -rank - 1 <= dimension <= rank:
            raise refusal(self, f"factor_axis must be between {-rank - 1} and {rank}.")
        axis = self.reduction_loop(stage)
        partial, merge = factored(stage, self, axis, dimension % (rank + 1))
        return state.updated(merge).inserted(partial, before=[stage]), partial.op.outputs

    @classmethod
    def candidates(cls, state: State, stage: StageState, target: Target) -> Iterator[Self]:
        return (cls(stage.tensor, axis) for axis in stage.short_loops)
