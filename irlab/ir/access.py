"""Which addresses a vector access touches, and how a CPU gets at them."""

from __future__ import annotations

from typing import Literal

from irlab.ir.build import ONE, as_int
from irlab.ir.expr import Expr, Load, Ramp, Spread

Pattern = Literal["scalar", "contiguous", "broadcast", "strided", "gather"]

#: A load is made of one run and a shuffle while the run is at most this many vectors long.
LONGEST_RUN = 4


def index_pattern(index: Expr) -> Pattern:
    """The pattern of a flat index."""
    if index.type.lanes == 1:
        return "scalar"
    if isinstance(index, Ramp):
        return "contiguous" if index.stride is ONE else "strided"
    return "gather"


def lane_offsets(index: Expr) -> tuple[Expr, tuple[int, ...]] | None:
    """A vector index as a scalar base and a constant offset per lane, if it has that form."""
    if isinstance(index, Spread):
        return index.base, index.offsets
    if isinstance(index, Ramp) and (stride := as_int(index.stride)) is not None:
        return index.base, tuple(lane * stride for lane in range(index.lanes))
    return None


def loads_as_run(load: Load) -> bool:
    """Whether a strided or repeating load is done as one contiguous load and a shuffle.

    The run reaches from the lowest lane's element to the highest's. All lanes must be live, and
    the buffer must be dense along its last axis, so that what lies between is its own memory.
    """
    (index,) = load.indices
    found = lane_offsets(index)
    if found is None or load.mask is not None or index_pattern(index) == "contiguous":
        return False
    offsets = found[1]
    dense = load.buffer.element_strides[-1:] == (ONE,)
    return dense and max(offsets) - min(offsets) < LONGEST_RUN * len(offsets)
