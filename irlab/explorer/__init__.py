"""The explorer widget, and its stage views for use alone in a cell.

Python does all the thinking and writes the HTML; the front end in `widgets/` only shows it and
sends clicks back. The same HTML serves rich displays and the exported report.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from irlab.explorer.session.measuring import Result
    from irlab.explorer.session.versions import StepStatus
    from irlab.explorer.standalone import (
        View,
        bounds_view,
        code_view,
        graph_view,
        guards_view,
        slots_view,
        stage_view,
        strides_view,
        vectors_view,
    )
    from irlab.explorer.widget import Explorer, explore

__all__ = [
    "Explorer", "Result", "StepStatus", "View", "bounds_view", "code_view", "explore",
    "graph_view", "guards_view", "slots_view", "stage_view", "strides_view", "vectors_view",
]  # fmt: skip

#: Loaded on first use, so that a report or a rich display needs no widget library.
_MODULES = dict.fromkeys(__all__, "standalone") | {
    "Explorer": "widget",
    "explore": "widget",
    "Result": "session.measuring",
    "StepStatus": "session.versions",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
