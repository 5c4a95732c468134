"""What the model of time knows about a machine. `driver/machine.py` measures this one."""

from __future__ import annotations

from dataclasses import dataclass

from irlab.definition.display import Displayed
from irlab.targets import Target

LINE, PAGE = 64, 4096
#: Cache sizes for a machine that does not tell its own.
USUAL_CACHES = (32 << 10, 1 << 20, 16 << 20)
#: All cores together get about this many times one core's bandwidth from memory.
MEMORY_SHARES = 3


@dataclass(frozen=True, repr=False)
class Machine(Displayed):
    """A machine's sizes, and the peaks of one of its cores."""

    description: str
    is_measured: bool
    cores: int
    vector_bytes: int
    #: The size of each cache in bytes, nearest first, and how much of it one core gets to keep.
    caches: tuple[int, ...]
    usable_caches: tuple[int, ...]
    #: For each of `levels`: bytes a second when read in order, and the seconds that one load waits.
    bandwidths: tuple[float, ...]
    latencies: tuple[float, ...]
    #: The seconds that it adds to a load if its page has to be looked up.
    page_seconds: float
    #: Cycles a second.
    clock: float
    #: float32 operations a second, in whole vectors and one at a time. A multiply-add is two.
    flops: float
    scalar_flops: float
    #: Simple instructions that can start in one cycle.
    issue_width: float
    #: Cycles until the result of an addition, or of a multiply-add, can be used.
    add_latency: float
    fma_latency: float
    #: Cycles that the divider is busy with a whole vector of float32, and with one.
    divide_cycles: float
    scalar_divide_cycles: float

    @property
    def levels(self) -> tuple[str, ...]:
        """Where data can come from, nearest first: "L1", "L2", ..., "memory"."""
        return (*(f"L{n + 1}" for n in range(len(self.caches))), "memory")

    def _shares_of(self, level: str) -> int:
        """How many times one core's bandwidth from `level` all the cores get together."""
        return min(self.cores, MEMORY_SHARES) if level == "memory" else self.cores

    def arithmetic_units(self, whole_vectors: bool) -> float:
        """How many floating-point instructions can start in one cycle."""
        per_second = self.flops / (self.vector_bytes / 4) if whole_vectors else self.scalar_flops
        return per_second / 2 / self.clock

    def __repr__(self) -> str:
        sizes = [f" ({format_bytes(size)})" for size in self.caches]
        rows = zip(self.levels, [*sizes, ""], self.bandwidths, strict=True)
        return "\n".join(
            [
                f"{self.description}, {self.cores} core{'s' * (self.cores > 1)}. One core has:",
                f"  {self.flops / 1e9:.3g} GFLOP/s, at {self.clock / 1e9:.2g} GHz",
                *(f"  {rate / 1e9:.3g} GB/s from {name}{size}" for name, size, rate in rows),
            ]
        )


def typical_machine(target: Target) -> Machine:
    """Round figures for a recent laptop with this instruction set: two vector units at 3 GHz."""
    clock, vector = 3e9, target.vector_bytes
    return Machine(
        description=f"A typical machine for {target}",
        is_measured=False,
        cores=4,
        vector_bytes=vector,
        caches=USUAL_CACHES,
        usable_caches=USUAL_CACHES,
        bandwidths=(2 * vector * clock, 0.75 * vector * clock, 30e9, 15e9),
        latencies=(1.5e-9, 5e-9, 20e-9, 100e-9),
        page_seconds=5e-9,
        clock=clock,
        flops=2 * 2 * vector / 4 * clock,
        scalar_flops=2 * 2 * clock,
        issue_width=4,
        add_latency=3,
        fma_latency=4,
        divide_cycles=max(vector / 6, 3),
        scalar_divide_cycles=3,
    )


def format_bytes(count: float) -> str:
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)):
        if count >= 0.9995 * size:
            return f"{count / size:.{3 if count < 999.5 * size else 4}g} {unit}"
    return f"{count:.0f} bytes"
