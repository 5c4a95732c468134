"""The `add_pass` step."""

from __future__ import annotations

from collections.abc import Iterator

from irlab.schedule.call import Writer
from irlab.schedule.passes import Pass
from irlab.schedule.step import Step


class AddPass(Step):
    """Run a pass of your own during lowering. It shows as a stage, and toggles as a step."""

    method = "add_pass"
    on_schedule = True

    lowering_pass: Pass

    def written_arguments(self, write: Writer) -> Iterator[str]:
        yield write(self.lowering_pass)  # its tensor is only there to carry it
