"""Buttons for the values that a step's argument could take."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from irlab.definition.axes import Axis, ThreadAxis
from irlab.errors import Error
from irlab.render.controls import Controls
from irlab.render.markup import Markup, button
from irlab.render.subject import Subject
from irlab.schedule.call import comparable
from irlab.schedule.step import Step


def value_text(value: object) -> str:
    if isinstance(value, Axis):
        return value.name
    return value.tag if isinstance(value, ThreadAxis) else str(value)


def option_buttons(
    subject: Subject, controls: Controls, step: Step, argument: str, values: Sequence[object]
) -> list[Markup]:
    """A value that lowering would refuse is greyed out, with the reason as its tooltip."""
    token, buttons = subject.links.step(step), []
    for position, value in enumerate(values):
        is_current = comparable(value) == comparable(step.arguments[argument])
        why_not = None
        if not (is_current or isinstance(value, int)):  # a size is all but never refused
            edited = step.edited(**{argument: value})
            trial = partial(_refusal, subject, edited)
            why_not = controls.detail(subject, ("refusal", token, edited), trial)
        do: tuple[object, ...] = ("edit", token, argument, value)
        if not isinstance(value, str | int):
            do = ("choose", token, argument, position)
        state = {
            "aria_pressed": is_current,
            "aria_disabled": bool(why_not),
            "title": why_not or None,
        }
        buttons.append(button(value_text(value), *do, style="", **state))
    return buttons


def _refusal(subject: Subject, edited: Step) -> str:
    """Why the schedule would have no plan with this step. Finding out takes no lowering."""
    low = subject.lowering
    if all(step.key != edited.key for step in low.schedule.steps):
        return ""
    try:
        subject.replanned([edited if x.key == edited.key else x for x in low.schedule.steps])
    except Error as error:
        return str(error)
    return ""
