"""The `storage_align` step."""

from __future__ import annotations

from collections.abc import Sequence

from irlab.definition.axes import Axis
from irlab.schedule.state import StageState, State
from irlab.schedule.step import Applied, Step


class StorageAlign(Step):
    """Pad storage so that the stride of `axis`, modulo `factor`, is `offset`."""

    method = "storage_align"

    axis: Axis
    factor: int
    offset: int

    def rule(self, state: State, stage: StageState) -> Applied:
        stage.dimension(self.axis, self)
        self.whole_number("factor")
        self.whole_number("offset", least=0)
        return super().rule(state, stage)

    def alternatives(self, argument: str, state: State) -> Sequence[object]:
        stage = state.producer(self.tensor)
        return stage.op.axis if stage and argument == "axis" else ()
