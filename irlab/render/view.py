"""What a view is. Each file in `views/` defines one, and `views/__init__.py` lists them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from irlab.errors import Error
from irlab.render.controls import Controls
from irlab.render.markup import Markup, h, prose
from irlab.render.subject import Subject

Draw = Callable[[Subject, Controls], Markup]


@dataclass(frozen=True)
class View:
    """A picture or a listing, in the explorer and in the exported report."""

    name: str
    draw: Draw
    #: The stage above whose listing it stands. With none, it has a tab of its own, called `name`.
    stage: str | None = None
    applies: Callable[[Subject], bool] = lambda subject: True


def attempt(draw: Draw, subject: Subject, controls: Controls) -> Markup:
    """A view that cannot be drawn says why in its own place, and the rest of the page stands."""
    try:
        return draw(subject, controls)
    except (Error, MemoryError) as error:
        return h("p.callout", prose(str(error)))
