"""The legal moves from a schedule. Steps propose them, and their own rules sort them out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from irlab.errors import Error
from irlab.schedule.front import step_kinds
from irlab.schedule.state import StageState, State
from irlab.schedule.step import Step
from irlab.targets import Target


def next_steps(state: State, stage: StageState, target: Target) -> Iterator[Step]:
    """The steps worth trying that `stage` would accept next, kind by kind, with their results."""
    for kind in step_kinds():
        for step in kind.candidates(state, stage, target):
            try:
                yield replace(step, results=step.apply(state)[1])
            except Error:
                continue


def other_values(step: Step, argument: str, state: State) -> list[object]:
    """What `argument` could be, its present value included, in the `state` that `step` meets.

    A size decides no rule, so sizes are offered even while the step is refused for another reason.
    """
    return [
        value
        for value in step.alternatives(argument, state)
        if isinstance(value, int) or applies(step.edited(**{argument: value}), state)
    ]


def applies(step: Step, state: State) -> bool:
    try:
        step.apply(state)
    except Error:
        return False
    return True
