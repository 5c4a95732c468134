"""What is worth offering: steps to add and values to try. The compiler says which are legal."""

from __future__ import annotations

from typing import Any

from irlab.explorer.session.setup import Setup
from irlab.explorer.session.versions import Resolved, StepStatus
from irlab.schedule.replay import replay
from irlab.schedule.state import StageState, State
from irlab.schedule.step import Step
from irlab.search import moves
from irlab.targets import Target

#: Arguments that say how large something is, and the axis that each one cuts.
SIZE_ARGUMENTS = {
    **dict.fromkeys(("factor", "nparts", "tile_size", "num_threads"), "axis"),
    "x_factor": "x",
    "y_factor": "y",
}


def additions(state: State, stage: StageState, target: Target) -> dict[str, list[Step]]:
    """The steps that `stage` would accept next, by method."""
    found: dict[str, list[Step]] = {}
    for step in moves.next_steps(state, stage, target):
        found.setdefault(step.method, []).append(step)
    return found


def values(status: StepStatus, argument: str) -> list[Any]:
    """What `argument` of a step could be instead, its present value included."""
    return moves.other_values(status.step, argument, status._before)


def swapped(status: StepStatus, position: int) -> tuple[Any, ...] | None:
    """A reorder's axes with the one at `position` moved outward, if that is legal."""
    axes = list(status.step.arguments["axes"])
    axes[position - 1], axes[position] = axes[position], axes[position - 1]
    return (
        tuple(axes) if moves.applies(status.step.edited(axes=tuple(axes)), status._before) else None
    )


def moved(current: Resolved, step: Step, by: int) -> Setup | None:
    """The setup with `step` moved, if every step that applies now still would."""
    position = current.setup.steps.index(step) + by
    if not 0 <= position < len(current.steps):
        return None
    setup = current.setup.moved(step, position)
    _, outcomes = replay(current.version.lowering.schedule._state.outputs, setup.steps, setup.off)
    working = {x.step.key for x in current.steps if x.status == "on"}
    return setup if working <= {x.step.key for x in outcomes if x.status == "on"} else None
