"""The final IR, the definition and a tiled reduction's schedule, each as MLIR."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from irlab.backends.mlir import to_linalg, to_transform
from irlab.errors import Error
from irlab.render.controls import Controls, note, toolbar
from irlab.render.listing import plain_listing
from irlab.render.markup import Markup, join
from irlab.render.subject import Subject
from irlab.render.view import View
from irlab.schedule.steps.reductions.tile_reduction import TileReduction


def picture(subject: Subject, controls: Controls) -> Markup:
    low = subject.lowering
    forms: dict[str, Callable[[], str]] = {"final IR": low.to_mlir}
    if low.args:
        forms["definition, as linalg"] = partial(to_linalg, list(low.args))
    if subject.follows_schedule() and any(isinstance(x, TileReduction) for x in low.schedule.steps):
        forms["transform script"] = partial(to_transform, low.schedule, list(low.args))
    form, choice = controls.pick("mlir", "Show", list(forms))
    try:
        text = forms[form]()
    except Error as error:
        return join(toolbar(choice), note(str(error)))
    return join(toolbar(choice), plain_listing(f"MLIR: {form}", text, "ssa", controls))


VIEW = View("MLIR", picture)
