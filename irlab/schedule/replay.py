"""Applying a list of steps. Toggling, undo, fixes and sweeps are all replays of an edited list."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from irlab.definition.tensor import Operation
from irlab.errors import ScheduleError
from irlab.schedule.call import Definition, Made
from irlab.schedule.state import State
from irlab.schedule.step import Step


@dataclass(frozen=True)
class Outcome:
    """What became of one step, and the state that it met."""

    step: Step
    status: Literal["on", "off", "blocked", "rejected"]
    reason: str
    before: State


def replay(
    outputs: tuple[Operation, ...],
    steps: Iterable[Step],
    off: Collection[Hashable] = (),
    refused: Mapping[Hashable, str] = {},
) -> tuple[State, list[Outcome]]:
    """Apply every step that can be applied, leaving out those whose key is in `off`.

    `refused` has, by key, the reason for each step that lowering has turned down.
    """
    state = State.unscheduled(outputs)
    outcomes: dict[Hashable, Outcome] = {}
    for step in steps:
        before = state
        if step.key in off:
            outcomes[step.key] = Outcome(step, "off", "", before)
        elif step.key in refused:
            outcomes[step.key] = Outcome(step, "rejected", refused[step.key], before)
        elif reason := _missing(step, outcomes):
            outcomes[step.key] = Outcome(step, "blocked", reason, before)
        else:
            try:
                state, _ = step.apply(state)
                outcomes[step.key] = Outcome(step, "on", "", before)
            except ScheduleError as error:
                outcomes[step.key] = Outcome(step, "rejected", str(error), before)
    return state, list(outcomes.values())


def _missing(step: Step, earlier: dict[Hashable, Outcome]) -> str:
    """Why something that `step` refers to was not made, or "" if all were."""
    for handle in step.handles():
        if isinstance(handle, Definition) or not isinstance(handle.key, Made):
            continue
        maker = earlier.get(handle.key.step)
        if maker is None:
            return f"It needs {handle.name}, which no earlier step makes."
        if maker.status != "on":
            return f"It needs {handle.name} from `{maker.step}`, which is {maker.status}."
    return ""
