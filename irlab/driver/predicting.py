"""The model of time, applied to a lowering: with its target's machine, and the user's sizes."""

from __future__ import annotations

from collections.abc import Sequence

from irlab.cost.estimate import Estimate, estimate
from irlab.driver.machine import machine_for
from irlab.driver.samples import Sizes, named_sizes
from irlab.driver.snapshot import Snapshot
from irlab.errors import ScheduleError
from irlab.planning.plan import LoopPlan


def estimate_of(plan: LoopPlan, snapshots: Sequence[Snapshot], sizes: Sizes | None) -> Estimate:
    if any(snapshot.edited for snapshot in snapshots):
        raise ScheduleError(
            "An estimate is made from the schedule, but this IR was edited as text.",
            "Measure it with kernel.benchmark or kernel.profile instead.",
        )
    return estimate(plan, machine_for(plan.request.target), named_sizes(plan.signature, sizes))
