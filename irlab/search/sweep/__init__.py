"""`irlab.sweep`: build, check and time a schedule at every point of a space of parameters."""

from irlab.search.sweep.results import Row, Sweep
from irlab.search.sweep.search import sweep

__all__ = ["Row", "Sweep", "sweep"]
