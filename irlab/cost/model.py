"""Putting the parts together, for each nest of a plan."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

from irlab import ir
from irlab.cost.instructions import count_instructions
from irlab.cost.limits import Core, Cost, parallel_loop
from irlab.cost.loops import Loops, Sizes
from irlab.cost.machine import Machine
from irlab.cost.streams import Stream, moving_together
from irlab.cost.traffic import Reuses
from irlab.cost.transfers import Transfer, transfers, waiting_cost
from irlab.definition.tensor import Tensor
from irlab.ir.visit import loads
from irlab.planning.plan import Level, LoopPlan, Nest, Storage
from irlab.recursion import recursive

#: Seconds for a call that does nothing, and to hand a loop to the threads and wait for them.
CALL_SECONDS, _FORK_SECONDS = 4e-9, 2e-6
#: A parallel loop with fewer instructions than this stays on one thread.
_WORTH_THREADS = 1 << 14
#: All cores together get about this many times one core's bandwidth from memory.
MEMORY_SHARES = 3
_MOST_REGISTER_BYTES = 4096


class NestTime:
    """One nest's loops, streams, limits and time."""

    def __init__(
        self, loops: Loops, streams: list[Stream], core: Core, moved: list[Transfer]
    ) -> None:
        self.nest, self.loops, self.streams = loops.nest, loops, streams
        self.core, self.transfers, self.machine = core, moved, core.machine
        self.limits = sorted(core.costs(), key=lambda cost: -cost.seconds)
        self.threads, self.forks = self._threads()
        far = sum(x.seconds[-1] for x in moved)
        near = sum(sum(x.seconds[:-1]) for x in moved)
        #: Limits overlap, but not perfectly: two equal ones take longer than either alone.
        self.core_seconds = _overlapped([x.seconds for x in self.limits], 4) / self.threads
        self.waiting_seconds = near / self.threads + far / min(self.threads, MEMORY_SHARES)
        self.fork_seconds = self.forks * _FORK_SECONDS
        self.seconds = _overlapped([self.core_seconds, self.waiting_seconds], 2) + self.fork_seconds

    @cached_property
    def waiting(self) -> Cost | None:
        return waiting_cost(self.nest.name, self.transfers, self.machine)

    def _threads(self) -> tuple[float, float]:
        """The speed-up from a parallel loop, and how often this nest starts threads for it."""
        loop, cores = parallel_loop(self.loops), self.machine.cores
        if loop is None or cores == 1 or loop.extent < 2:
            return 1, 0
        position = list(self.loops).index(loop)
        entries, is_own = self.loops.entries[position], position >= self.loops.enclosing
        if is_own and self.core.instructions < entries * _WORTH_THREADS:
            return 1, 0
        return loop.extent / math.ceil(loop.extent / cores), entries * is_own


def _overlapped(times: Sequence[float], closeness: int) -> float:
    longest = max(times)
    if not longest:
        return 0
    return longest * float(sum((x / longest) ** closeness for x in times) ** (1 / closeness))


class Model:
    """The time of a plan's nests on `machine`, in the order in which they run."""

    def __init__(self, plan: LoopPlan, machine: Machine, sizes: Sizes) -> None:
        self.plan, self.machine, self.sizes = plan, machine, sizes
        self._parts = [self._streams(nest, plan.storage) for nest in _in_order(plan, None)]
        self._in_registers = _in_registers([x for _, streams in self._parts for x in streams])
        self.reuses = Reuses(self._parts)
        self.nests = [self._timed(self.reuses, n, *part) for n, part in enumerate(self._parts)]
        self.seconds = CALL_SECONDS + sum(x.seconds for x in self.nests)

    def time_of(self, name: str) -> NestTime | None:
        return next((x for x in self.nests if x.nest.name == name), None)

    def _streams(self, nest: Nest, storage: Mapping[Tensor, Storage]) -> tuple[Loops, list[Stream]]:
        widest = max(value.type.nbytes for value in nest.values)
        loops = Loops(nest, self.sizes, self.machine.vector_bytes // widest)
        ranges = [x.value for x in nest.items if isinstance(x, ir.Let)]
        read = moving_together(loads(*nest.values, nest.where, *ranges))
        written = [[ir.Load(tensor, nest.element)] for tensor in nest.stage.op.outputs]
        return loops, [
            Stream(group, storage[group[0].buffer], loops, is_store)
            for groups, is_store in ((read, False), (written, True))
            for group in groups
            if isinstance(group[0].buffer, Tensor)
        ]

    def _timed(
        self, reuses: Reuses, position: int, loops: Loops, streams: list[Stream]
    ) -> NestTime:
        counts = count_instructions(loops, streams, self._in_registers, self.machine)
        core = Core(loops, counts, self.machine, self.plan.request.target.vector_registers)
        moved = transfers(reuses.of(position), core.instructions, self.machine)
        return NestTime(loops, streams, core, moved)


@recursive
def _in_order(plan: LoopPlan, level: Level | None) -> list[Nest]:
    """A nest's formula comes after the nests that are computed inside its loops."""
    ordered = []
    for nest in plan.nests_at(level):
        ordered += [x for inner in nest.levels.values() for x in _in_order(plan, inner)]
        ordered.append(nest)
    return ordered


def _in_registers(streams: list[Stream]) -> set[Tensor]:
    """The small intermediates that only constants index, once the loops are unrolled."""
    small = {
        x.tensor for x in streams if x.storage.region and x.stored_bytes <= _MOST_REGISTER_BYTES
    }
    for stream in streams:
        level, loops = stream.storage.level, stream.loops
        outside = sum(isinstance(x, ir.For) for x in level.scope.headers) if level else 0
        if (stream.depends_on & loops.repeating) >> outside:
            small.discard(stream.tensor)
    return small
