"""Gathering the remarks of one lowering, stage by stage."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from irlab.driver.snapshot import Snapshot
from irlab.errors import Error
from irlab.passes.events import Guarded
from irlab.planning.plan import LoopPlan
from irlab.remarks.of_accesses import on_accesses
from irlab.remarks.of_passes import Wording
from irlab.remarks.of_plan import on_bounds, on_strides
from irlab.remarks.remark import Finding, Fix, Remark
from irlab.remarks.repairs import Repair
from irlab.runtime.cancellation import raise_if_cancelled
from irlab.schedule.front import Schedule
from irlab.schedule.step import Step

#: The gain that a fix must pass. One that leaves the time as it is still gets rid of a guard. The
#: fixes of other remarks have another purpose, such as exact bits, and may cost any time.
_LEAST_GAIN = {
    **dict.fromkeys(("recomputed", "scalarized", "serialized", "strided", "gather"), 1.0),
    "guard": 0.98,
}


class Repaired(NamedTuple):
    """The same arguments lowered with a repair made. `gain` is None where there is no model."""

    before: Schedule
    schedule: Schedule
    remarks: list[Remark]
    gain: float | None


Relower = Callable[[Repair], Repaired]


def list_remarks(plan: LoopPlan, snapshots: Sequence[Snapshot], relower: Relower) -> list[Remark]:
    """A pass that copies code may say a thing twice; it is listed once.

    Edited IR has no fixes, since a change of the schedule would throw the edit away.
    """
    is_edited = any(snapshot.edited for snapshot in snapshots)
    remarks: dict[Hashable, Remark] = {}
    for stage, finding in _findings(plan, snapshots):
        kind, tensor, chain, step, repairs, subject, buffer = finding
        cause = step if isinstance(step, Step) else None
        remark = Remark(kind, tensor, cause, tuple(chain), stage, buffer, subject, None)
        if repairs and not is_edited:
            remark = replace(remark, _repairs=partial(_fixes, remark, repairs, relower))
        remarks.setdefault(remark._identity, remark)
    return list(remarks.values())


def _fixes(remark: Remark, repairs: Sequence[Repair], relower: Relower) -> list[Fix]:
    """The repairs that are seen to remove `remark`, best first."""
    fixes = []
    for repair in repairs:
        raise_if_cancelled()
        try:
            before, schedule, remarks, gain = relower(repair)
        except Error:
            continue
        is_useless = gain is not None and gain <= _LEAST_GAIN.get(remark.kind, 0)
        if not is_useless and all(other._identity != remark._identity for other in remarks):
            fixes.append(Fix(repair.title, schedule, gain, before))
    return sorted(fixes, key=lambda fix: -(fix.gain or 1))


def _findings(plan: LoopPlan, snapshots: Sequence[Snapshot]) -> Iterator[tuple[str, Finding]]:
    of_plan = {"strides": on_strides, "bounds": on_bounds}
    known: LoopPlan | None = plan
    guards: list[Guarded] = []
    for snapshot in snapshots:
        if snapshot.edited:
            known, guards = None, []
        if known and snapshot.name in of_plan:
            yield from ((snapshot.name, x) for x in of_plan[snapshot.name](known))
        guards += [event for event in snapshot._events if isinstance(event, Guarded)]
        wording = Wording(known, guards)
        for event in snapshot._events:
            yield from ((snapshot.name, x) for x in wording.findings(event))
    yield from on_accesses(known, {x.name: x.function for x in snapshots if x.changed})
