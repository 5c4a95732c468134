"""A toy cache: any line can go anywhere, and the one that was used longest ago makes room."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Sequence

#: What became of an access, unless it is the number of the line that its miss pushed out.
HIT, MISS_WITH_ROOM = -1, -2
#: In lines.
CAPACITIES = (4, 8, 16, 32, 64, 128, 256)
#: A cache is too small once lines are fetched this many times each, on average.
_TOO_MANY_FETCHES = 1.25


def outcomes(lines: Iterable[int], capacity: int) -> list[int]:
    """For each access to one of the numbered `lines`. A store brings its line in, like a load."""
    held: OrderedDict[int, None] = OrderedDict()
    found = []
    for line in lines:
        if line in held:
            held.move_to_end(line)
            found.append(HIT)
        else:
            found.append(held.popitem(last=False)[0] if len(held) == capacity else MISS_WITH_ROOM)
            held[line] = None
    return found


def misses(fates: Sequence[int]) -> int:
    return len(fates) - fates.count(HIT)


def telling_capacity(lines: Sequence[int]) -> int:
    """The largest cache that is too small for these accesses: where a schedule has work to do."""
    least = len(set(lines))
    too_small = (
        capacity
        for capacity in reversed(CAPACITIES)
        if capacity < least and misses(outcomes(lines, capacity)) >= _TOO_MANY_FETCHES * least
    )
    return next(too_small, CAPACITIES[1])
