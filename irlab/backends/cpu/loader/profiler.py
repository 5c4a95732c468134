"""Profiling: running builds that have marks, and turning what was seen of them into shares."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from time import perf_counter

from irlab import ir
from irlab.backends.cpu.loader.executable import Executable
from irlab.backends.cpu.marks import MARK_OFFSET, Marks, Place, tensors_in
from irlab.runtime.arguments import Bound
from irlab.runtime.sampling import Sampler
from irlab.runtime.timing import Measured, Repeater, measure

#: The builds take turns of this many seconds, so that a busy neighbour slows them alike.
_TURN = 0.015
#: A call this long is made once. Cold caches hardly matter to it.
_LONG_CALL = 2.0
#: With fewer samples than this, profiling may go on for so many times its budget.
_FEW_SAMPLES, _MOST_BUDGETS = 400, 4
#: A short loop with this share of the time is worth a note.
_NOTABLE = 0.1


class _Build:
    """A build with marks, and what has been seen of it."""

    def __init__(self, marks: Marks, compile: Callable[[Marks], Executable], bound: Bound) -> None:
        self.marks, self.executable = marks, compile(marks)
        self.run = self.executable.repeater(bound)
        page = self.executable.page_of_marks
        switch = page if marks.detailed else None
        self.sampler = Sampler(page + MARK_OFFSET, switch, uses_every_core=marks.has_threads)
        self.times: list[float] = []

    def take_turn(self) -> None:
        with self.sampler.running(may_block=self.executable.calls_out):
            self.times.append(measure(self.run, _TURN).min)

    @property
    def seen(self) -> Counter[Place]:
        """The samples of each place, less those that its waits account for."""
        counts = self.sampler.counts
        # Chance can make the waits seem to explain more than all of them.
        net = {n: max(count - counts[-n], count // 10) for n, count in counts.items()}
        return +Counter({place: net.get(n, 0) for place, n in self.marks.numbers.items()})


def profile(
    function: ir.Function,
    plain: Repeater,
    compile: Callable[[Marks], Executable],
    bound: Bound,
    budget: float,
) -> Measured:
    """`plain` runs the kernel as it is, and `compile` makes it anew with marks."""
    tensors = list(dict.fromkeys(tensors_in(function.body)))
    if len(tensors) < 2:
        return Measured(measure(plain, budget).min, dict.fromkeys(tensors, 1.0))
    builds = [_Build(Marks(function, detailed=False), compile, bound)]
    try:
        if builds[0].marks.short_loops:
            builds.append(_Build(Marks(function, detailed=True), compile, bound))
        plain_times = _take_turns(plain, builds, budget)
    finally:
        for build in builds:
            build.executable.free_memory()
    coarse, detailed = builds[0], builds[-1]
    seconds, counts = min(plain_times or coarse.times), _by_tensor(coarse, detailed)
    notes = list(_notes_on_short_loops(coarse))
    if not counts:
        counts = dict.fromkeys(tensors, 1.0)
        notes = ["No sample fell inside the kernel's loops, so the shares are shown as equal."]
    shares = {name: counts.get(name, 0) / sum(counts.values()) for name in tensors}
    disturbance = min(coarse.times) / seconds - 1 if plain_times else None
    return Measured(seconds, shares, coarse.seen.total(), disturbance, tuple(notes))


def _take_turns(plain: Repeater, builds: list[_Build], budget: float) -> list[float]:
    """Sample the builds. Returns the times of the plain kernel, if it was run."""
    start = perf_counter()
    for build in builds:
        build.take_turn()
    if builds[0].times[0] >= _LONG_CALL:
        return []
    for build in builds:
        build.sampler.counts.clear()  # that turn faulted the pages in
    times = [measure(plain, 0).min]
    while True:
        for build in builds:
            build.take_turn()
        times.append(measure(plain, _TURN).min)
        has_enough = builds[0].seen.total() >= _FEW_SAMPLES
        if perf_counter() - start >= budget * (1 if has_enough else _MOST_BUDGETS):
            return times


def _by_tensor(coarse: _Build, detailed: _Build) -> dict[str, float]:
    """Each tensor's samples. Those of a loop as a whole go to the tensors inside it."""
    seen, short = coarse.seen, coarse.marks.short_loops
    counts = {place: float(count) for place, count in seen.items() if place.tensor}
    for loop in short:
        counts |= _divided(seen[Place(None, loop)], loop, detailed.seen)
    # What is left is the start and the end of parallel loops, where the caller waits for others.
    waits = [
        _divided(count, loop, counts)
        for (tensor, loop), count in seen.items()
        if loop is not None and not tensor and loop not in short
    ]
    totals: defaultdict[str, float] = defaultdict(float)
    for place, share in chain(counts.items(), *(wait.items() for wait in waits)):
        totals[place.tensor or ""] += share
    return {name: total for name, total in totals.items() if total}


def _divided(count: int, loop: ir.For, weights: Mapping[Place, float]) -> dict[Place, float]:
    """`count` in proportion to the `weights` inside `loop`; failing that, to its statements."""
    inside = set(ir.statements((loop,)))
    parts = {x: weight for x, weight in weights.items() if x.tensor and x.loop in inside and weight}
    parts = parts or {Place(x, loop): n for x, n in Counter(tensors_in(loop.body)).items()}
    return {place: count * part / sum(parts.values()) for place, part in parts.items()}


def _notes_on_short_loops(coarse: _Build) -> Iterator[str]:
    seen, shares = coarse.seen, Counter[tuple[str, ...]]()
    for loop in coarse.marks.short_loops:
        shares[tuple(dict.fromkeys(tensors_in(loop.body)))] += seen[Place(None, loop)]
    for (*others, last), count in shares.items():
        if count > _NOTABLE * seen.total():
            yield (
                f"{', '.join(others)} and {last} overlap in a short loop. Its time is divided by "
                "how long each takes when they run one after the other."
            )
