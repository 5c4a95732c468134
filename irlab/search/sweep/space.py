"""The parameters of a sweep, and the points that they span."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from irlab.errors import ArgumentError

MAX_POINTS = 10_000

Space = Mapping[str, tuple[Any, ...]]
#: A point, as the position of each parameter's value. The values need not be hashable.
Position = tuple[int, ...]


def checked_space(space: object) -> Space:
    """`space` with its values listed, if it is a space."""
    example = 'Write {"factor": [4, 8, 16]}.'
    if not isinstance(space, Mapping) or not all(isinstance(name, str) for name in space):
        raise ArgumentError(f"space must map names to values, not be {space!r}.", example)
    listed = {}
    for name, values in space.items():
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise ArgumentError(
                f"space needs a list of values for {name}, not {values!r}.", example
            )
        listed[name] = tuple(itertools.islice(values, MAX_POINTS + 1))
        if not listed[name]:
            raise ArgumentError(f"space has no values for {name}.", example)
    if size(listed) > MAX_POINTS:
        raise ArgumentError(
            f"space has more than the limit of {MAX_POINTS} points.",
            "Sweep coarsely first, then finely around the best point.",
        )
    return listed


def size(space: Space) -> int:
    return math.prod(map(len, space.values()))


def positions(space: Space) -> Iterable[Position]:
    """Every point, with the last parameter changing fastest."""
    return itertools.product(*(range(len(values)) for values in space.values()))


def point_at(space: Space, position: Position) -> dict[str, Any]:
    return {name: space[name][at] for name, at in zip(space, position, strict=True)}


def label(value: object) -> str:
    return str(getattr(value, "__name__", value))


def describe(point: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={label(value)}" for name, value in point.items()) or "the one point"
