"""How much a computation has to do, for GFLOP/s and GB/s, and how much it has to hold."""

from __future__ import annotations

from contextlib import suppress
from math import prod
from typing import NamedTuple

from irlab import ir
from irlab.analysis.operations import float_operations
from irlab.ir.evaluate import Unknown
from irlab.ir.visit import statements
from irlab.render.subject import Subject

#: In bytes of scratch memory. A click on a checkbox must not take all the memory that there is,
_MOST_SCRATCH = 4 << 30
#: and the baseline, which nobody asked for, should hardly be noticed.
_BASELINE_SCRATCH = 128 << 20
#: Both may take this many times what the user has already put in memory.
_HEADROOM = 4


class Workload(NamedTuple):
    """Floating-point operations (0 if the count depends on data), and bytes of arguments."""

    flops: int
    bytes: int

    def rate(self, seconds: float) -> tuple[float, str]:
        """Arithmetic is the measure if there is an operation for each byte; otherwise memory."""
        if self.flops >= self.bytes > 0:
            return self.flops / seconds / 1e9, "GFLOP/s"
        return self.bytes / seconds / 1e9, "GB/s"


def argument_bytes(subject: Subject) -> int:
    arrays = [param for param in subject.lowering.function.params if isinstance(param, ir.Buffer)]
    return sum(prod(map(subject.origin.number, x.extents)) * x.type.nbytes for x in arrays)


def scratch_bytes(subject: Subject) -> int:
    """What the kernel allocates for intermediates, as far as the sizes tell."""
    total = 0
    for stmt in statements(subject.lowering.function.body):
        if isinstance(stmt, ir.Allocate):
            with suppress(Unknown):
                count = prod(max(subject.origin.number(x), 0) for x in stmt.buffer.extents)
                total += count * stmt.buffer.type.nbytes
    return total


def too_large_to_run(subject: Subject) -> str:
    """Why the explorer does not run this kernel, or "" if it does."""
    if (needed := scratch_bytes(subject)) <= max(
        _MOST_SCRATCH, _HEADROOM * argument_bytes(subject)
    ):
        return ""
    return (
        f"This kernel was not run: its intermediates take {needed / 1e9:,.1f} GB. "
        "Inline the largest, or compute it at a loop of its reader."
    )


def too_large_a_baseline(unscheduled: Subject, scheduled: Subject) -> bool:
    in_use = argument_bytes(scheduled) + scratch_bytes(scheduled)
    return scratch_bytes(unscheduled) > max(_BASELINE_SCRATCH, _HEADROOM * in_use)


def workload(unscheduled: Subject) -> Workload:
    """Counted with no schedule, so that computing something twice earns nothing."""
    flops = float_operations(unscheduled.plan, unscheduled.origin.values)
    return Workload(flops or 0, argument_bytes(unscheduled))
