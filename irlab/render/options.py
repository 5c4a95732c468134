"""Buttons for the values that a step's argument could take."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial

from irlab.definition.axes import Axis, ThreadAxis
from irlab.definition.tensor import Tensor
from irlab.errors import Error
from irlab.render.controls import Controls
from irlab.render.markup import Markup, button
from irlab.render.subject import Subject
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
        is_current = value_identity(value) == value_identity(step.arguments[argument])
        why_not = None
        if not is_current and _may_be_refused(step, value):
            trial = partial(_refusal, subject, step.edited(**{argument: value}))
            why_not = controls.detail(subject, ("refusal", token, value_identity(value)), trial)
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


def _may_be_refused(step: Step, value: object) -> bool:
    """Each trial is a whole lowering, so only the likely cases get one."""
    return step.method == "compute_at" or value_text(value) in ("round_up", "shift")


def _refusal(subject: Subject, edited: Step) -> str:
    steps = subject.lowering.schedule.steps
    try:
        if any(step.key == edited.key for step in steps):
            subject.relowered([edited if step.key == edited.key else step for step in steps])
    except Error as error:
        return str(error)
    return ""


def value_identity(value: object) -> Hashable:
    """An argument of a step, in a form that can be compared: `==` on an axis builds IR."""
    if isinstance(value, tuple):
        return tuple(map(value_identity, value))
    if isinstance(value, Axis | Tensor):
        return value.key
    return repr(value) if isinstance(value, int | float | str | ThreadAxis | None) else id(value)
