"""Rich display in a notebook, for the objects that the explorer knows how to draw."""

from __future__ import annotations

from typing import Any

from irlab import supplied


class Displayed:
    """Gives a class its rich display. The drawing code is loaded when a notebook first asks."""

    __slots__ = ()

    def _repr_mimebundle_(self: Any, **_: object) -> Any:
        return supplied.mimebundle(self)
