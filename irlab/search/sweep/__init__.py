"""`irlab.sweep`: build, check and time a schedule at every point of a space of parameters."""

from irlab.search.sweep.results import Row
from irlab.search.sweep.search import sweep
from irlab.search.sweep.shown import Sweep

__all__ = ["Row", "Sweep", "sweep"]
