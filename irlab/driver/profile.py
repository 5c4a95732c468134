"""What `kernel.profile()` returns: where the time of a call really goes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from irlab import ir, lazy
from irlab.definition.display import Displayed
from irlab.driver.lowering import Lowering
from irlab.runtime.arguments import Bound
from irlab.runtime.timing import Measured, format_seconds

if TYPE_CHECKING:
    from irlab.cost import estimate as model
    from irlab.driver import machine
else:
    model = lazy.module("irlab.cost.estimate")
    machine = lazy.module("irlab.driver.machine")


class TensorShare(NamedTuple):
    """One tensor's part of a call: as a fraction, and in seconds."""

    share: float
    seconds: float


class Profile(Displayed):
    """A measurement of one call's time, when it is one of many, and of each tensor's share."""

    def __init__(self, lowering: Lowering, bound: Bound, measured: Measured) -> None:
        #: The least time of a call, as `kernel.benchmark(...).min` gives it.
        self.seconds = measured.seconds
        shares = dict.fromkeys(lowering.bounds, 0.0) | measured.shares
        if not measured.shares:  # it has nothing to compute
            shares = {name: 1 / len(shares) for name in shares}
        #: Each computed tensor, by name. An inlined one has no time: its readers do its work.
        self.tensors: Mapping[str, TensorShare] = {
            name: TensorShare(share, share * self.seconds) for name, share in shares.items()
        }
        #: How many samples the shares rest on. A kernel of one tensor needs none.
        self.samples = measured.samples
        #: How much longer a call took while it was sampled: 0.02 is 2%. None if it ran only once.
        self.disturbance = measured.disturbance
        #: What makes the shares less sure than usual.
        self.notes = measured.notes
        self._lowering = lowering
        given = zip(lowering.function.params, bound.values, strict=True)
        scalars = {x: value for x, value in given if isinstance(x, ir.Var) and x.type.is_integer}
        self._sizes = {**scalars, **bound.symbols}

    @cached_property
    def estimate(self) -> model.Estimate | None:
        """The prediction for this call's sizes and strides. IR that was edited as text has none."""
        lowering = self._lowering
        if lowering._is_edited:
            return None
        return model.estimate(lowering._plan, machine.machine_for(lowering.target), self._sizes)

    def __repr__(self) -> str:
        width, estimate = max(map(len, self.tensors), default=0), self.estimate
        predicted = f"; the estimate is {format_seconds(estimate.seconds)}" if estimate else ""
        lines = [f"A call takes {format_seconds(self.seconds)}{predicted}."]
        for name, (share, seconds) in self.tensors.items():
            expected = estimate.tensors.get(name) if estimate else None
            line = f"  {name:{width}}  {share:4.0%}  {format_seconds(seconds):>8}"
            if expected and expected.seconds:
                lines.append(f"{line}  (estimate {format_seconds(expected.seconds)})")
            elif share:
                lines.append(line)
        return "\n".join([*lines, *self.notes])
