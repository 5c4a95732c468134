"""What `sweep` returns: its findings, and the ways to look at them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from irlab import lazy
from irlab.search.sweep.plot import plot
from irlab.search.sweep.results import Findings

if TYPE_CHECKING:
    from irlab.search.sweep import view
else:
    view = lazy.module("irlab.search.sweep.view")


class Sweep(Findings):
    """The rows of a sweep. In a notebook it shows as a plot, whose points open in the explorer."""

    def svg(self) -> str:
        """The plot: a line for one parameter, and a heat map for more."""
        return plot(self)

    def _ipython_display_(self) -> None:
        view.show(self)
