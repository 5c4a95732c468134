"""The forms that change a step and add one. They offer only what the compiler accepts."""

from __future__ import annotations

from irlab.errors import Error
from irlab.explorer.session import choices
from irlab.explorer.session.session import Session
from irlab.explorer.session.versions import StepStatus
from irlab.render.controls import Controls, note, segmented, toolbar
from irlab.render.highlight import highlight
from irlab.render.markup import Markup, action, button, h
from irlab.render.options import option_buttons, value_text
from irlab.render.subject import Subject
from irlab.schedule.state import StageState
from irlab.schedule.step import Step

SWEPT = (*choices.SIZE_ARGUMENTS, "tail")


def without_call(reason: str, step: Step) -> str:
    """A refusal starts by quoting its step, which is in sight already."""
    return reason.removeprefix(f"{step.call()}: ")


def editor(session: Session, controls: Controls, status: StepStatus) -> Markup:
    step = status.step
    token = session.version.subject.links.step(step)
    names = list(step.arguments)
    rows = [_argument(session.version.subject, controls, status, name) for name in names]
    if step.method == "reorder":
        rows.append(_order(token, status))
    moves = [
        button(text, "move", token, by, disabled=choices.moved(session.current, step, by) is None)
        for text, by in (("Move up", -1), ("Move down", 1))
    ]
    return h("div.form", rows, toolbar(moves, button("Delete", "delete", token)))


def _argument(subject: Subject, controls: Controls, status: StepStatus, name: str) -> Markup:
    step, values = status.step, choices.values(status, name)
    token = subject.links.step(step)
    buttons = option_buttons(subject, controls, step, name, values)
    now, typed = step.arguments[name], None
    if type(now) is int:
        typed = h(
            "input", type="number", value=now, aria_label=name, data_do=action("edit", token, name)
        )
    label = "level" if step.method == "compute_at" else name
    offered = segmented(label, buttons) if len(buttons) > 1 else typed and h("span.muted", label)
    can_sweep = name in SWEPT and len(values) > 1
    return toolbar(offered, typed, can_sweep and button(f"Sweep {name}", "sweep", token, name))


def _order(token: str, status: StepStatus) -> Markup:
    parts = []
    for position, axis in enumerate(axes := status.step.arguments["axes"]):
        if position:
            label = f"Swap {value_text(axes[position - 1])} and {value_text(axis)}"
            illegal = choices.swapped(status, position) is None
            parts.append(
                button(
                    "⇄", "swap", token, position, aria_label=label, title=label, disabled=illegal
                )
            )
        parts.append(h("code", value_text(axis)))
    return toolbar(h("span.muted", "outermost first"), parts)


def adder(session: Session, controls: Controls) -> Markup:
    tensor, method, which, how = _picked(session, controls)
    lines = [
        button(h("code", highlight(str(step))), "add", tensor, method, n, style="offer")
        for n, step in enumerate(offers(session, tensor, method))
    ]
    return h(
        "div.form",
        toolbar(which, how),
        lines or note(f"No {method or 'step'} would be legal here."),
    )


def _picked(session: Session, controls: Controls) -> tuple[str, str, Markup, Markup]:
    names = list(_stages(session))
    tensor, which = controls.pick("add/tensor", "Tensor", names, names[-1])
    methods = list(_additions(session, tensor))
    method, how = controls.pick("add/method", "Step", methods or [""], "split", as_buttons=True)
    return tensor, method, which, how


def _stages(session: Session) -> dict[str, StageState]:
    ctx = session.version.lowering._context
    return {ctx.name(stage): stage for stage in ctx.state.stages.values()}


def _additions(session: Session, tensor: str) -> dict[str, list[Step]]:
    details, low = session.version.subject.details, session.version.lowering
    if ("additions", tensor) not in details:
        details["additions", tensor] = choices.additions(
            low._context.state, _stages(session)[tensor], low.target
        )
    found: dict[str, list[Step]] = details["additions", tensor]
    return found


def offers(session: Session, tensor: str, method: str) -> list[Step]:
    """The steps of one kind that get through lowering too."""
    details, s = session.version.subject.details, session.version.lowering.schedule

    def lowers(step: Step) -> bool:
        try:
            session.versions.lower(session.setup, s._with_steps([*s.steps, step]))
        except Error:
            return False
        return True

    if ("offers", tensor, method) not in details:
        details["offers", tensor, method] = list(
            filter(lowers, _additions(session, tensor).get(method, ()))
        )
    found: list[Step] = details["offers", tensor, method]
    return found
