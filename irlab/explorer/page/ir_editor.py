"""The editor that takes the place of a stage's listing. `widgets/editor.js` keeps the typing."""

from __future__ import annotations

import re
import uuid
from dataclasses import dataclass, field

from irlab.explorer.session.session import Session
from irlab.render.controls import Controls, toolbar
from irlab.render.markup import Markup, button, h, join, prose
from irlab.render.subject import Subject

_FEWEST_ROWS, _MOST_ROWS = 10, 24
_KEYS = "Ctrl+Enter runs it. Tab indents; Esc leaves the box."


@dataclass
class Draft:
    """An editor that is open."""

    stage: str
    #: The stage's text when the editor opened, and the last text that was sent from it.
    began_as: str
    sent: str
    #: Why that one was refused, at which line if that is known, and how many have been.
    mistake: str = ""
    line: int | None = None
    refusals: int = 0
    key: str = field(default_factory=lambda: uuid.uuid4().hex)


def text_to_edit(session: Session, stage: str) -> str:
    """For a stage that is edited already, the user's own text, with its comments."""
    typed = [edit.typed for edit in session.setup.edits if edit.stage == stage]
    return typed[0] if typed else "".join(f"{x}\n" for x in session.version.subject.lines(stage))


def line_of(error: Exception) -> int | None:
    """The parser, the safety checks and the passes all begin their refusals with the line."""
    found = re.match(r"Line (\d+)", str(error))
    return int(found[1]) if found else None


def editor(session: Session, draft: Draft, subject: Subject, controls: Controls) -> Markup:
    """Whatever comes and goes is below the text box, so that no repaint replaces or moves it."""
    stage = draft.stage
    box = h(
        "textarea",
        "\n" + draft.sent,  # HTML drops the first line break
        rows=min(max(draft.began_as.count("\n") + 2, _FEWEST_ROWS), _MOST_ROWS),
        wrap="off",
        spellcheck="false",
        autocapitalize="off",
        aria_label=f"The IR after {stage}",
        aria_description=_KEYS,
        aria_invalid=bool(draft.mistake),
        data_lm_suppress_shortcuts="true",
        data_draft=draft.key,
        data_line=draft.line,
        data_mistake=draft.refusals,
    )
    run = button("Run", "run_edit", stage, style="primary", data_sends_text=True)
    give_up = button("Discard typing", "close_editor", stage, style="quiet")
    return join(
        h("p.purpose", prose(_what_follows(subject, stage))),
        h("div.editor", h("div.numbers", aria_hidden=True), box),
        toolbar(h("span.field", run, give_up), h("span.muted", _KEYS)),
        draft.mistake and h("p.callout.wrong.mistake", draft.mistake, role="alert"),
        [h("p.callout", prose(text)) for text in _cautions(session, draft)],
    )


def _what_follows(subject: Subject, stage: str) -> str:
    fate = "It goes through the remaining stages, and"
    if stage == "strides":
        fate = "That comes before the schedule, so it runs as written, with no schedule. It"
    elif stage == subject.last_stage:
        fate = "It is compiled as it is, and"
    return f"Editing the IR after `{stage}`. {fate} is checked against the definition and timed."


def _cautions(session: Session, draft: Draft) -> list[str]:
    stages = list(session.version.lowering.snapshots)
    later = stages[stages.index(draft.stage) + 1 :]
    cautions = [
        f"Running this sets aside your edit of `{edit.stage}`, which comes later."
        for edit in session.setup.edits
        if edit.stage in later
    ]
    if text_to_edit(session, draft.stage) != draft.began_as:
        cautions.append("This stage has changed since you began. Running your text replaces it.")
    return cautions
