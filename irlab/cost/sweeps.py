"""How far an index moves as the loops around it run, in plain numbers.

Loops are numbered from the outermost, and a set of loops is a number with one bit for each.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

#: The range of a value that comes from data. The extent of what it indexes cuts this down.
ANYWHERE = 1e12


class Sweep(NamedTuple):
    """An index that is `low` at the least.

    It moves by `steps[n]` in an iteration of loop `n`, and by `widths[n]` in all while that loop
    and those inside it run. The last width is for no loop at all.
    """

    low: float
    steps: Sequence[float]
    widths: Sequence[float]
    #: The loops that it depends on; those in which its step varies; those that move it by data.
    loops: int = 0
    uneven: int = 0
    loaded: int = 0

    @staticmethod
    def fixed(value: float, depth: int) -> Sweep:
        return Sweep(value, [0.0] * depth, [0.0] * (depth + 1))

    @staticmethod
    def counting(position: int, extent: int, depth: int) -> Sweep:
        """The variable of one loop."""
        if extent <= 1:
            return Sweep.fixed(0, depth)
        steps = [float(n == position) for n in range(depth)]
        widths = [(extent - 1.0) * (n <= position) for n in range(depth + 1)]
        return Sweep(0, steps, widths, 1 << position)

    @staticmethod
    def unknown(loops: int, depth: int) -> Sweep:
        """A value that may be anything, and is another whenever one of `loops` moves."""
        widths = [ANYWHERE * bool(loops >> n) for n in range(depth + 1)]
        return Sweep(0, [0.0] * depth, widths, loops, loops, loops)

    @property
    def high(self) -> float:
        return self.low + self.widths[0]

    def plus(self, other: Sweep, times: float = 1) -> Sweep:
        """`self + other*times`."""
        size = abs(times)
        return Sweep(
            self.low + times * (other.low if times > 0 else other.high),
            [a + b * times for a, b in zip(self.steps, other.steps, strict=True)],
            [a + b * size for a, b in zip(self.widths, other.widths, strict=True)],
            self.loops | other.loops,
            self.uneven | other.uneven,
            self.loaded | other.loaded,
        )

    def divided(self, divisor: float) -> Sweep:
        steps, widths = [x / divisor for x in self.steps], [x // divisor for x in self.widths]
        return Sweep(self.low // divisor, steps, widths, self.loops, self.loops, self.loaded)

    def within(self, low: float, high: float) -> Sweep:
        """The same movement, cut off at both ends."""
        if low <= self.low and self.high <= high:
            return self
        low, high = min(max(low, self.low), high), max(min(high, self.high), low)
        return self._replace(low=low, widths=[min(x, max(high - low, 0)) for x in self.widths])

    def either(self, other: Sweep) -> Sweep:
        """A value that is sometimes one and sometimes the other. The wider stands for both."""
        wider, loops = max(self, other, key=lambda x: x.widths[0]), self.loops | other.loops
        return wider._replace(loops=loops, uneven=loops, loaded=self.loaded | other.loaded)
