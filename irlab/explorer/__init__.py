"""The explorer widget, and its stage views for use alone in a cell.

Python does all the thinking and writes the HTML; the front end in `widgets/` only shows it and
sends clicks back. The HTML comes from `render`, which serves rich displays and the report too.
"""

from irlab.explorer.session.measuring import Result
from irlab.explorer.session.versions import StepStatus
from irlab.explorer.standalone import (
    View,
    bounds_view,
    cache_view,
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
    "Explorer", "Result", "StepStatus", "View", "bounds_view", "cache_view", "code_view",
    "explore", "graph_view", "guards_view", "slots_view", "stage_view", "strides_view",
    "vectors_view",
]  # fmt: skip
