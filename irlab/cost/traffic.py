"""Which level of the memory each line comes from.

A line that is used again is still in a cache if what was touched in between fits there. A loop
carries reuse when its iterations together touch less than the sum of what each touches, and what
lies in between is then one iteration's working set.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from irlab import ir
from irlab.cost.loops import Loops
from irlab.cost.streams import Stream
from irlab.definition.tensor import Tensor

#: Between two stages that share a tensor, this many others are looked at one by one.
_MOST_BETWEEN = 8
#: A loop's body is named by its variable, and the whole kernel by None.
_Body = ir.Var | None


class Reuse(NamedTuple):
    """`bytes` of `stream` are touched again `when`, after `distance` bytes of other data."""

    stream: Stream
    bytes: float
    distance: float
    when: str
    #: The loop whose whole footprint is fetched again, and the room that this needs by itself.
    depth: int
    room: float

    def missing(self, capacity: float) -> float:
        """The bytes that are no longer in a cache of this size."""
        fullness = max(self.distance, self.room) / capacity
        # Some lines go before a cache is full, and some stay after, since it is not perfectly fair.
        return self.bytes * min(max(1.3 * (1 - 0.6 / fullness), 0), 1) if fullness else 0


class Reuses:
    """The reuses in a kernel. `nests` has each one's loops and streams, in the order they run.

    The `unit` is a line or a page. A core remembers where pages are much as a cache keeps lines.
    """

    def __init__(self, nests: Sequence[tuple[Loops, Sequence[Stream]]], unit: int) -> None:
        self._unit = unit
        self._loops = [loops for loops, _ in nests]
        self._streams = [streams for _, streams in nests]
        self._touched = [_touched(loops, streams, unit) for loops, streams in nests]
        bodies: dict[_Body, dict[Tensor, float]] = defaultdict(dict)
        #: For each nest and tensor, the last nest before it that touched the tensor.
        self._earlier: list[dict[Tensor, int]] = []
        last: dict[Tensor, int] = {}
        for position, (loops, touched) in enumerate(zip(self._loops, self._touched, strict=True)):
            for depth, footprints in enumerate(touched):
                _merge(bodies[_body(loops, depth)], footprints)
            self._earlier.append({x: last[x] for x in touched[0] if x in last})
            last |= dict.fromkeys(touched[0], position)
        self._working_sets = {body: sum(found.values()) for body, found in bodies.items()}

    def working_set(self, loops: Loops, depth: int) -> float:
        """The bytes that all stages touch in one iteration of the loop around `depth`."""
        return self._working_sets[_body(loops, depth)]

    def of(self, position: int) -> Iterator[Reuse]:
        """Every touch of a line by one nest: the first in a call is a reuse of the last call's."""
        loops, streams = self._loops[position], self._streams[position]
        for stream in streams:
            earlier = self._earlier[position].get(stream.tensor)
            shared = 0 if earlier is None else _shared_loops(loops, self._loops[earlier])
            # Streams of one tensor may overlap, and then each brings only its share of the lines.
            alike = [other for other in streams if other.tensor is stream.tensor]
            footprints = stream.footprints(self._unit)
            rooms = [footprint.room for footprint in footprints]
            fetched = [
                loops.entries[depth] * own.bytes * self._share(position, depth, alike)
                for depth, own in enumerate(footprints)
            ]
            for depth in range(shared, len(loops)):
                if (again := fetched[depth + 1] - fetched[depth]) > 0:
                    when = f"again in the next iteration of {loops[depth].name}"
                    distance = self.working_set(loops, depth + 1)
                    yield Reuse(stream, again, distance, when, depth + 1, rooms[depth + 1])
            if stream.is_store and loops.resets_in_a_loop:
                depth = next(
                    n for n, x in enumerate(loops) if x.is_reduction or x in loops.resetting
                )
                when = "again, after setting them to their first value"
                distance = footprints[depth].bytes
                yield Reuse(stream, fetched[depth], distance, when, depth, rooms[depth])
            if earlier is None:
                distance, when = self.working_set(loops, 0), "in each call"
            else:
                distance = self._between(earlier, position, shared)
                when = f"after {self._loops[earlier].nest.name} has been through"
            yield Reuse(stream, fetched[shared], distance, when, shared, rooms[shared])

    def _share(self, position: int, depth: int, alike: list[Stream]) -> float:
        if len(alike) == 1:
            return 1
        apart = sum(stream.footprints(self._unit)[depth].bytes for stream in alike)
        return self._touched[position][depth][alike[0].tensor] / apart if apart else 1

    def _between(self, first: int, last: int, depth: int) -> float:
        """What is touched from one nest's use of a line to a later one's, about."""
        if last - first > _MOST_BETWEEN:
            return self.working_set(self._loops[last], depth)
        found: dict[Tensor, float] = {}
        for position in range(first, last + 1):
            _merge(found, self._touched[position][depth])
        return sum(found.values())


def _body(loops: Loops, depth: int) -> _Body:
    return loops[depth - 1].header.var if depth else None


def _shared_loops(a: Loops, b: Loops) -> int:
    pairs = enumerate(zip(a, b, strict=False))
    return next((n for n, (x, y) in pairs if x.header is not y.header), min(len(a), len(b)))


def _touched(loops: Loops, streams: Sequence[Stream], unit: int) -> list[dict[Tensor, float]]:
    """At each depth, the bytes of each tensor. However many streams it has, it has one size."""
    found: list[dict[Tensor, float]] = [defaultdict(float) for _ in range(len(loops) + 1)]
    for stream in streams:
        for touched, footprint in zip(found, stream.footprints(unit), strict=True):
            most = max(stream.stored_bytes, footprint.bytes)
            touched[stream.tensor] = min(touched[stream.tensor] + footprint.bytes, most)
    return found


def _merge(into: dict[Tensor, float], footprints: dict[Tensor, float]) -> None:
    for tensor, size in footprints.items():
        into[tensor] = max(into.get(tensor, 0), size)
