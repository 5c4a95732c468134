"""The time that one tensor's loops wait for lines from the outer caches and from memory."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise, takewhile
from typing import NamedTuple

from irlab.cost.limits import LOAD_LOOKAHEAD, Cost, rough
from irlab.cost.machine import LINE, PAGE, Machine, format_bytes
from irlab.cost.streams import Stream
from irlab.cost.traffic import Reuse

#: A core can wait for this many lines at once, and follows this many runs to fetch ahead in them.
_LINES_IN_FLIGHT, _RUNS_FOLLOWED = 12, 32
#: Stores are made in order, so fewer of them wait at once.
_STORES_IN_FLIGHT = 4
#: It remembers where this many pages are. Finding another takes a walk through the page tables.
PAGES_KNOWN = 1536
#: It starts to fetch ahead after this many bytes of a run.
_RUN_UP = 2 * LINE
#: A line that is written must be fetched, and later written back, partly at the same time.
_WRITTEN = 1.5


class Transfer(NamedTuple):
    """The bytes of one reuse that come from each level beyond L1, and how long they take."""

    reuse: Reuse
    bytes: list[float]
    seconds: list[float]


def transfers(reuses: Iterable[Reuse], instructions: float, machine: Machine) -> list[Transfer]:
    """`instructions` is how many the nest runs. The more per line, the fewer lines are in sight."""
    missing = [(reuse, [*map(reuse.missing, machine.usable_caches)]) for reuse in reuses]
    missing = [(reuse, lost) for reuse, lost in missing if lost[0]]
    in_flight = []
    for level in range(len(machine.caches)):
        lines = sum(lost[level] for _, lost in missing) / LINE
        in_sight = LOAD_LOOKAHEAD * lines / max(instructions, 1)
        in_flight.append(min(max(in_sight, 1), _LINES_IN_FLIGHT))
    found = []
    for reuse, lost in missing:
        stream = reuse.stream
        served = [max(a - b, 0) for a, b in pairwise([*lost, 0])]
        surprising, seconds = _unforeseen_share(stream), []
        weight = _WRITTEN if stream.is_store and not stream.storage.buffer.streamed else 1
        most = _STORES_IN_FLIGHT if stream.is_store else _LINES_IN_FLIGHT
        for level, size in enumerate(served):
            flowing = weight / machine.bandwidths[level + 1]
            at_once = min(in_flight[level], most)
            waiting = max(machine.latencies[level + 1] / at_once / LINE, flowing)
            seconds.append(size * (flowing + surprising * (waiting - flowing)))
        found.append(Transfer(reuse, served, seconds))
    return found


def lost_pages(reuses: Iterable[Reuse]) -> float:
    """How often a page has to be looked up."""
    return sum(reuse.missing(PAGES_KNOWN * PAGE) for reuse in reuses) / PAGE


def _unforeseen_share(stream: Stream) -> float:
    """How many of its lines the core does not fetch ahead, because they start a run."""
    inside = stream.lines[stream.loaded.bit_length() :]
    followed = takewhile(lambda footprint: footprint.runs <= _RUNS_FOLLOWED, reversed(inside))
    return min(_RUN_UP / max((footprint.run for footprint in followed), default=LINE), 1)


def waiting_cost(name: str, found: list[Transfer], pages: float, machine: Machine) -> Cost | None:
    """It is "memory" if most is for data that a call must bring in once, whatever the schedule."""
    if not found:
        return None
    worst = max(found, key=lambda transfer: sum(transfer.seconds))
    reuse, level = worst.reuse, worst.seconds.index(max(worst.seconds))
    stream, nearer, source = reuse.stream, machine.levels[level], machine.levels[level + 1]
    footprint, size = stream.lines[reuse.depth], machine.usable_caches[level]
    verb = "writes" if stream.is_store else "reads"
    if footprint.room > max(reuse.distance, size / 2):
        cause = (
            f"Its rows are {footprint.apart:,} bytes apart, so they compete for a small part of "
            f"{nearer}, and push each other out."
        )
    else:
        fits = "more than" if reuse.distance > size else "too close to"
        cause = (
            f"{'In between' if reuse.depth else 'All told'}, the kernel touches "
            f"{format_bytes(reuse.distance)}, which is {fits} the {format_bytes(size)} that it can "
            f"keep in {nearer}."
        )
    rate = worst.bytes[level] / worst.seconds[level] / 1e9
    chain = [
        f"{name} {verb} {'its elements' if stream.name == name else stream.name} {reuse.when}.",
        cause,
        f"So {format_bytes(worst.bytes[level])} come from {source}, at {rate:.3g} GB/s.",
    ]
    if _unforeseen_share(stream) > 0.5:
        chain.append("It comes in short pieces, so the core cannot fetch it ahead.")
    seconds = sum(sum(transfer.seconds) for transfer in found)
    if seconds > 1.2 * worst.seconds[level]:
        others = sum(sum(transfer.bytes) for transfer in found) - worst.bytes[level]
        chain.append(f"Its other accesses fetch {format_bytes(others)} more from beyond L1.")
    if (walking := pages * machine.page_seconds) > seconds / 4:
        chain.append(
            f"It also jumps between so many pages that it looks one up {rough(pages)} times."
        )
    seconds += walking
    once = sum(sum(x.seconds) for x in found if x.reuse.depth == 0)
    from_afar = level >= len(machine.caches) - 2 and once > seconds / 2
    return Cost("memory" if from_afar else "cache", seconds, tuple(chain))
