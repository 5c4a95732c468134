"""The `tensorize` step."""

from __future__ import annotations

from irlab.definition.axes import Axis
from irlab.definition.intrinsics import TensorIntrin
from irlab.refusals import refusal
from irlab.schedule.reducer_laws import maybe_regrouped
from irlab.schedule.state import StageState, State
from irlab.schedule.step import Applied, Step


class Tensorize(Step):
    """Replace the loop `axis`, and those inside it, by an intrinsic that computes the same.

    The `tensorize` stage of lowering checks that it does.
    """

    method = "tensorize"
    needs_its_loops = True

    axis: Axis
    intrin: TensorIntrin

    def rule(self, state: State, stage: StageState) -> Applied:
        position = stage.position(self.axis, self)
        if not isinstance(self.intrin, TensorIntrin):
            raise refusal(self, "it needs an intrinsic.", "Make one with te.decl_tensor_intrin.")
        if earlier := stage.asked(Tensorize):
            raise refusal(self, f"`{earlier[0]}` already tensorizes {stage.name}.")
        if any(leaf.is_reduction for leaf in stage.leaves[position:]):
            stage = maybe_regrouped(stage, self)
        return super().rule(state, stage)
