"""Remarks on the vector accesses of the final IR that are not one contiguous run."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping

from irlab import ir
from irlab.analysis.accesses import Access, list_accesses
from irlab.analysis.layouts import free_strides
from irlab.ir.access import lane_offsets
from irlab.ir.visit import statements
from irlab.planning.plan import LoopPlan
from irlab.remarks import repairs
from irlab.remarks.remark import Finding


def on_accesses(
    plan: LoopPlan | None, functions: Mapping[str, ir.Function]
) -> Iterator[tuple[str, Finding]]:
    """Each finding, with the first stage whose function has such an access."""
    *_, final = functions.values()
    left = _scattered(final)
    for stage, function in functions.items():
        if not left:
            return
        for key in [key for key in _scattered(function) if key in left] if function.flat else ():
            access = left.pop(key)
            name = access.statement.origin.tensor
            nest = plan and plan.nest_named(name)
            step = nest.stage.vectorized_by if nest else None
            edits = repairs.other_vector_axes(nest.stage) if nest else []
            chain = _why_scattered(name, access)
            yield stage, Finding(access.pattern, name, chain, step, edits, buffer=access.buffer)


def _scattered(function: ir.Function) -> dict[Hashable, Access]:
    # The "stride" remark covers the version for unusual layouts.
    free = free_strides(function)
    fallback = {
        stmt
        for version in function.body
        if isinstance(version, ir.If) and not version.cond.uses.isdisjoint(free)
        for stmt in statements(version.otherwise)
    }
    found: dict[Hashable, Access] = {}
    for access in list_accesses(function):
        if access.pattern in ("gather", "strided") and access.statement not in fallback:
            found.setdefault(
                (access.pattern, access.statement.origin.tensor, access.buffer), access
            )
    return found


def _why_scattered(name: str, access: Access) -> list[str]:
    verb, index = "writes" if access.is_store else "reads", access.index
    if isinstance(index, ir.Ramp):
        cause = (
            f"Neighbouring lanes of {name} are {index.stride} elements apart in {access.buffer}."
        )
    elif found := lane_offsets(index):
        cause = f"The lanes of {name} fall at offsets {list(found[1][:8])}... in {access.buffer}."
    else:
        why = (
            "comes from data" if index.reads else "does not move by a fixed step from lane to lane"
        )
        cause = f"The index at which {name} {verb} {access.buffer} {why}, so it is no ramp."
    if access.shuffled:
        return [cause, "So the run that holds them is loaded whole, and shuffled."]
    kind = "" if isinstance(index, ir.Ramp) else ": a scatter" if access.is_store else ": a gather"
    return [cause, f"So each of the {access.lanes} lanes {verb} memory on its own{kind}."]
