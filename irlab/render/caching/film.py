"""A run of a small instance, with its elements grouped into cache lines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from irlab import ir
from irlab.errors import Error
from irlab.ir.evaluate import Unknown
from irlab.planning.plan import LoopPlan
from irlab.render.caching import lru
from irlab.render.caching.accesses import MOST_ACCESSES, Access, accesses
from irlab.render.caching.instance import Instance, small_instance
from irlab.render.subject import Subject

_MOST_LINES = 2000


class Line(NamedTuple):
    """Each row of an array begins a line. `column` counts the lines along the row."""

    array: str
    row: tuple[int, ...]
    column: int


@dataclass(frozen=True)
class Film:
    accesses: list[Access]
    #: Those that it touches, array by array, and each array's in the order of memory.
    lines: list[Line]
    #: For each access: the number of its line, and its place in that line.
    touched: list[int]
    places: list[int]
    #: By the number of lines in the cache.
    misses: dict[int, int]

    @property
    def is_cut_short(self) -> bool:
        return len(self.accesses) == MOST_ACCESSES


@dataclass(frozen=True)
class Films:
    instance: Instance
    #: In elements.
    line_length: int
    scheduled: Film
    unscheduled: Film


def films(subject: Subject) -> Films:
    instance = small_instance(subject)
    length, orders = 4 if instance.side >= 8 else 2, _axis_orders(subject)

    def film(plan: LoopPlan) -> Film:
        return _film(accesses(plan, subject.origin), plan, orders, length)

    plain = film(instance.unscheduled)
    has_steps = bool(subject.lowering.schedule.steps)
    return Films(instance, length, film(instance.scheduled) if has_steps else plain, plain)


def _axis_orders(subject: Subject) -> dict[str, list[int]]:
    """For each argument, the axes that move through its memory, from the longest stride down."""
    orders, number = {}, subject.origin.number
    for param in subject.signature.params:
        if isinstance(param, ir.Buffer):
            with suppress(Unknown):
                strides = [abs(number(stride)) for stride in param.element_strides]
                moving = [n for n, x in enumerate(param.extents) if strides[n] and number(x) > 1]
                orders[param.name] = sorted(moving, key=strides.__getitem__, reverse=True)
    return orders


def _film(
    made: list[Access], plan: LoopPlan, orders: Mapping[str, Sequence[int]], length: int
) -> Film:
    #: An intermediate is compact, so there only an axis of one element does not count.
    compact = {
        x.buffer.name: [n for n, size in enumerate(x.buffer.extents) if size is not ir.Const(1)]
        for x in plan.storage.values()
    }
    orders = {**compact, **orders}
    located: dict[tuple[str, tuple[int, ...]], tuple[Line, int]] = {}
    for array, indices, _ in made:
        if (array, indices) not in located:
            *row, last = [indices[n] for n in orders.get(array, range(len(indices)))] or [0]
            located[array, indices] = Line(array, tuple(row), last // length), last % length
    arrays = list(
        dict.fromkeys([*(x.name for x in plan.request.state.inputs), *(x.array for x in made)])
    )
    lines = sorted({x for x, _ in located.values()}, key=lambda x: (arrays.index(x.array), x))
    if len(lines) > _MOST_LINES:
        largest, _ = Counter(line.array for line in lines).most_common(1)[0]
        raise Error(f"Even a corner of this kernel touches too much of {largest} to draw.")
    numbers = {line: n for n, line in enumerate(lines)}
    found = [located[x.array, x.indices] for x in made]
    touched = [numbers[line] for line, _ in found]
    misses = {size: lru.misses(lru.outcomes(touched, size)) for size in lru.CAPACITIES}
    return Film(made, lines, touched, [place for _, place in found], misses)
