"""A toy cache: any line can go anywhere, and the one that was used longest ago makes room."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence

#: What became of an access, unless it is the number of the line that its miss pushed out.
HIT, MISS_WITH_ROOM = -1, -2
#: In lines.
CAPACITIES = (4, 8, 16, 32, 64, 128, 256)
#: A cache is too small once lines are fetched this many times each: twice or, failing that, less.
_TOO_MANY_FETCHES = (2, 1.2)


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


def telling_capacity(missed: Mapping[int, int], lines: int) -> int:
    """The largest cache that is too small for so many `lines`: where a schedule has work to do."""
    largest_first = sorted(missed, reverse=True)
    too_small = (
        x for often in _TOO_MANY_FETCHES for x in largest_first if missed[x] >= often * lines
    )
    return next(too_small, CAPACITIES[1])
