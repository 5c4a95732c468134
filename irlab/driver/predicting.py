"""The model of time, applied to a lowering: its estimate, its advice and its fixes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from irlab.advice.advice import advice_on
from irlab.cost.estimate import Estimate, estimate
from irlab.cost.model import NEGLIGIBLE_SECONDS
from irlab.driver.machine import machine_for
from irlab.driver.samples import Sizes, named_sizes
from irlab.errors import Error
from irlab.planning.plan import LoopPlan
from irlab.remarks.remark import Fix, Remark
from irlab.remarks.repairs import Repair
from irlab.runtime.cancellation import raise_if_cancelled
from irlab.schedule.front import Schedule

__all__ = ["advice_on", "estimate_of", "fixes_for"]

#: The fixes of other remarks have another purpose, such as exact bits, and may cost time.
_ABOUT_SPEED = {"recomputed", "guard", "scalarized", "serialized", "strided", "gather"}
#: The model cannot vouch for a fix that saves less than this much of its tensor's time.
_LEAST_SAVED = 0.05


class Lowered(NamedTuple):
    plan: LoopPlan
    remarks: list[Remark]


def estimate_of(plan: LoopPlan, sizes: Sizes | None = None) -> Estimate:
    return estimate(plan, machine_for(plan.request.target), named_sizes(plan.signature, sizes))


def fixes_for(
    schedule: Schedule,
    plan: LoopPlan,
    lower: Callable[[Schedule], Lowered],
    remark: Remark,
    repairs: Sequence[Repair],
) -> list[Fix]:
    """The repairs that are seen to remove `remark`, best first."""
    before, fixes = None if plan.request.target.is_gpu else estimate_of(plan), []
    for repair in repairs:
        raise_if_cancelled()
        try:
            repaired = schedule._with_steps(repair.edit(schedule.steps))
            after = lower(repaired)
        except Error:
            continue
        if any(other._identity == remark._identity for other in after.remarks):
            continue
        gain = before.seconds / estimate_of(after.plan).seconds if before else None
        if not (before and gain) or _is_worth_offering(remark, before, gain):
            fixes.append(Fix(repair.title, repaired, gain, schedule))
    return sorted(fixes, key=lambda fix: -(fix.gain or 1))


def _is_worth_offering(remark: Remark, before: Estimate, gain: float) -> bool:
    if remark.kind not in _ABOUT_SPEED:
        return True
    own, saved = before.tensors[remark.stage].seconds, before.seconds * (1 - 1 / gain)
    # A kernel with no time to save may still lose a guard.
    return saved > _LEAST_SAVED * own or (saved >= 0 and before.seconds < NEGLIGIBLE_SECONDS)
