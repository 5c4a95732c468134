"""The wording of remarks, and the repairs worth trying for each. The passes supply the facts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from irlab import ir
from irlab.analysis.accesses import Access, list_accesses
from irlab.arith import simplify
from irlab.ir import Expr, LoopKind, build
from irlab.ir.access import lane_offsets
from irlab.ir.visit import statements, subexpressions
from irlab.planning.context import Context
from irlab.planning.regions import Read
from irlab.remarks.remark import Repair
from irlab.schedule.relations import Split, descendants
from irlab.schedule.state import StageState
from irlab.schedule.step import Step

if TYPE_CHECKING:
    from irlab.definition.axes import Axis
    from irlab.planning.nest import Nest

_TAIL_TITLES = {
    "auto": 'Run whole vectors, then one masked (tail="auto")',
    "round_up": 'Compute past the end, into padding (tail="round_up")',
    "mask": 'Mask the lanes past the end (tail="mask")',
    "peel": 'Peel the leftover into a scalar loop (tail="peel")',
    "shift": 'Shift the last tile back (tail="shift")',
}
_GUARD_FATES = {
    "auto": "Where it can, the tails stage runs whole tiles without it, then the leftover apart.",
    "peel": "The tails stage runs whole tiles without it, then the leftover in a scalar loop.",
    "mask": "In a vector loop it becomes a mask on every access.",
}


def symbolic_strides(ctx: Context, array: ir.Buffer, symbols: Sequence[ir.Var]) -> None:
    names = " and ".join(symbol.name for symbol in symbols)
    if array.broadcast:
        cause = f"{array.name} is declared auto_broadcast: an extent of 1 gets stride 0."
    elif any(ctx.buffers[tensor] is array for tensor in ctx.binds):
        cause = f"{array.name}'s buffer is declared with symbolic strides."
    else:
        cause = f"{array.name} has a symbolic shape and no declared buffer, so it may be any view."
    chain = [
        cause,
        f"So the prologue reads {names} from the array at each call, in elements.",
        f"binds={{{array.name}: te.decl_buffer(...)}} with no strides makes it compact instead.",
    ]
    ctx.remarks.add("stride", array.name, chain, buffer=array.name)


def checked(
    ctx: Context, reader: str, name: str, index: Expr, extent: Expr, from_data: bool
) -> None:
    cause = "comes from data" if from_data else "is not known to be in range for all sizes"
    chain = [
        f"{reader} indexes {name} with `{index}`, which {cause}.",
        f"So the kernel checks it against {extent} as it runs (checked=False drops the check).",
    ]
    ctx.remarks.add("checked", reader, chain, subject=repr(index), buffer=name)


def region(ctx: Context, nest: Nest, reads: Sequence[Read]) -> None:
    """Say which dimensions shrank, whether a sum's order changed, and which steps were undone."""
    stage, name = nest.stage, nest.name
    readers = " and ".join(dict.fromkeys(read.reader for read in reads))
    loop_vars = {header.var for header in nest.at.headers}
    for axis, window in zip(stage.op.axis, nest.computed, strict=True):
        if ctx.facts.proves(build.at_most(axis.stop, window.extent)):
            continue
        # A window that moves with the loops around it is small because of its compute_at.
        step = None if window.start.uses.isdisjoint(loop_vars) else stage.placement
        when = f" in one iteration of {step.arguments['axis'].name}" if step else ""
        chain = [
            f"{readers} reads {window.extent} of {name}'s {axis.stop} along {axis.name}{when}.",
            f"So {name} shrank to {window.extent} there.",
        ]
        repair = compute_at_root(name, step) if step else _keep(stage, axis)
        ctx.remarks.add("shrunk", name, chain, step, [repair], axis.key)
    _reassociated(ctx, stage)
    _may_give_nan(ctx, stage)
    _overridden(ctx, stage)


def compute_at_root(name: str, placement: Step) -> Repair:
    return Repair(f"Compute {name} once, at the root", placement, None)


def _keep(stage: StageState, axis: Axis) -> Repair:
    step = Step("keep_shape", stage.op.outputs[0], {"axes": (axis,)})
    return Repair(f"Keep {stage.name}'s declared {axis.stop} along {axis.name}", None, step)


def _rounds(expr: Expr) -> bool:
    """Whether this operation can round. Comparing and choosing, as an argmax does, cannot."""
    is_arithmetic = isinstance(expr, ir.Binary) and expr.op in ("+", "-", "*", "/")
    return expr.type.is_float and (is_arithmetic or isinstance(expr, ir.Call))


def _reassociated(ctx: Context, stage: StageState) -> None:
    fold = stage.op.fold
    if fold is None or not any(map(_rounds, subexpressions(*fold.results))):
        return
    for step in stage.regrouped_by:
        chain = [
            f"`{step}` combines the terms of {ctx.name(stage)} in another order.",
            "Floating-point rounding depends on the order, so the last digits may differ.",
        ]
        undo = Repair(f"Drop the {step.method}", step, None)
        ctx.remarks.add("reassociated", ctx.name(stage), chain, step, [undo], step.key)


def _may_give_nan(ctx: Context, stage: StageState) -> None:
    name = ctx.name(stage)
    for step in stage.regrouped_by if stage.nan_risk else ():
        chain = [
            f"`{step}` combines the terms of {name} in another order.",
            stage.nan_risk,
            "Leave such terms out with where=, or handle them in the combiner.",
            f"So {name} may be NaN, or change, if a term is infinite or like the identity.",
        ]
        undo = Repair(f"Drop the {step.method}", step, None)
        ctx.remarks.add("nan", name, chain, step, [undo], step.key)


def _lost_effect(kind: LoopKind) -> str:
    """The kind of remark for a loop that does not run as `kind`, although it was asked to."""
    return "scalarized" if kind is LoopKind.VECTORIZED else "serialized"


def _overridden(ctx: Context, stage: StageState) -> None:
    for mark, later in stage.overridden:
        if mark.kind is not LoopKind.UNROLLED:
            chain = [f"`{later}` says anew how that loop runs.", f"So `{mark.step}` has no effect."]
            repair = Repair(f"Drop the {later.method}", later, None)
            kind = _lost_effect(mark.kind)
            ctx.remarks.add(kind, ctx.name(stage), chain, mark.step, [repair], mark.step.key)


def guard(ctx: Context, within: ir.Within, cond: Expr) -> None:
    name, step = within.origin.tensor, within.origin.step
    nest = ctx.nest_named(name)
    assert nest is not None
    axis = nest.recovered.get(within.var)
    chain: list[str] = []
    repairs: list[Repair] = []
    for shrunk in ctx.remarks.find("shrunk", name):
        root = next(root for root in nest.stage.op.axis if root.key == shrunk._subject)
        if axis is not None and axis.key in descendants(root, nest.stage.relations):
            chain += shrunk.chain
            repairs += shrunk._repairs
    label = within.var.name if axis is None else axis.name
    if isinstance(step, Step) and step.method != "compute_at":
        chain.append(_why_uneven(nest, step, label, within.stop))
        repairs += _other_tails(step, ("round_up", "shift")) + _even_factor(step, within.stop)
    else:
        chain.append(f"In some iterations {name}'s box reaches past the edge of what is needed.")
    chain.append(f"So {name} has a guard: likely({cond}).")
    if within.tail in _GUARD_FATES:
        chain.append(_GUARD_FATES[within.tail])
    ctx.remarks.add("guard", name, chain, step, repairs, (label, getattr(step, "key", None)))


def _why_uneven(nest: Nest, step: Step, label: str, extent: Expr) -> str:
    stage = nest.stage
    splits = [r for r in stage.relations if isinstance(r, Split)]
    own = [r for r in splits if r.step is step and r.parent.name == label]
    limits = [x for x in stage.op.limits if x.step is step and x.name == label]
    size = own[0].size if own else limits[0].size
    if own and simplify(build.floormod(extent, size)) is build.ZERO:
        halves = descendants(own[0].parent, stage.relations)
        for split in splits:
            if split.tail == "round_up" and split is not own[0] and split.parent.key in halves:
                return f"Rounding {split.parent.name} up takes {label} past its extent of {extent}."
    verb = "is no multiple" if isinstance(extent, ir.Const) else "may be no multiple"
    return f"{extent} {verb} of {size}, so splitting {label} leaves a last tile that overruns."


def _other_tails(step: Step, tails: Sequence[str]) -> list[Repair]:
    if "tail" not in step.arguments:
        return []
    others = [tail for tail in tails if tail != step.arguments["tail"]]
    return [Repair(_TAIL_TITLES[tail], step, step.edited(tail=tail)) for tail in others]


def _even_factor(step: Step, extent: Expr) -> list[Repair]:
    size, factor = build.as_int(extent), step.arguments.get("factor")
    if not size or not factor:
        return []
    near = [n for n in range(max(factor // 2, 2), min(factor, 4096) * 2 + 1) if size % n == 0]
    best = sorted(near, key=lambda n: abs(n - factor))[:1]
    return [
        Repair(f"Split by {n}, which divides {size}", step, step.edited(factor=n)) for n in best
    ]


def shifted(ctx: Context, name: str, split: Split) -> None:
    chain = [
        f'With tail="shift", the last tile of {split.parent.name} moves back to end at the edge.',
        f"So the elements of {name} that it shares with the tile before are computed twice.",
    ]
    repairs = _other_tails(split.step, ("auto", "peel"))
    ctx.remarks.add("recomputed", name, chain, split.step, repairs, split.parent.name)


def scalarized(ctx: Context, loop: ir.For, obstacle: ir.Stmt) -> None:
    name, cause = loop.origin.tensor, obstacle.origin.step
    chain = [f"The loop {loop.var.name} calls outside code, which takes one element at a time."]
    repairs: list[Repair] = []
    if isinstance(obstacle, ir.Guard) and isinstance(cause, Step):
        guards = [r for r in ctx.remarks.find("guard", obstacle.origin.tensor) if r.step is cause]
        chain = [*guards[0].chain, 'It differs between lanes, and tail="guard" allows no mask.']
        repairs = [r for r in guards[0]._repairs if r.old is None]  # those that keep a shape
        repairs += _other_tails(cause, list(_TAIL_TITLES))
    chain.append(f"So the loop {loop.var.name} stayed scalar.")
    ctx.remarks.add("scalarized", name, chain, loop.origin.step, repairs)


def peeled_away(ctx: Context, loop: ir.For, guard: ir.Guard) -> None:
    name, cause = loop.origin.tensor, guard.origin.step
    guards = [r for r in ctx.remarks.find("guard", guard.origin.tensor) if r.step is cause]
    chain = [
        *(link for remark in guards[:1] for link in remark.chain),
        f"But there is no whole tile of {loop.stop}.",
        f"So the loop {loop.var.name} stayed scalar.",
    ]
    repairs = _other_tails(cause, ("auto", "mask")) if isinstance(cause, Step) else []
    ctx.remarks.add("scalarized", name, chain, loop.origin.step, repairs)


def runs_serially(ctx: Context, loop: ir.For, around: ir.For | None) -> None:
    name, step = loop.origin.tensor, loop.origin.step
    repairs = []
    if around is None:
        shrunk = ctx.remarks.find("shrunk", name)
        chain = [link for remark in shrunk[-1:] for link in remark.chain]
        chain.append(f"{loop.var.name} has extent {loop.stop}, too few for a vector.")
        repairs = [repair for remark in shrunk for repair in remark._repairs]
    else:
        chain = [f"{loop.var.name} runs inside {around.var.name}, which is {around.kind.value}."]
        if isinstance(outer := around.origin.step, Step) and outer.method != "tile_reduction":
            repairs = [Repair(f"Drop the {outer.method} of {around.var.name}", outer, None)]
    is_vector = loop.kind is LoopKind.VECTORIZED
    chain.append(
        f"So the loop {loop.var.name} stayed {'scalar' if is_vector else 'on one thread'}."
    )
    ctx.remarks.add(_lost_effect(loop.kind), name, chain, step, repairs)


def inlined(ctx: Context, stage: StageState) -> None:
    """An inlined stage has no loops, so nothing that was said about them applies."""
    name = ctx.name(stage)
    for mark in stage.marks.values():
        chain = [f"{name} is inlined, so it has no loops.", f"So `{mark.step}` has no effect."]
        repair = Repair(f"Store {name} instead of inlining it", stage.placement, None)
        ctx.remarks.add(_lost_effect(mark.kind), name, chain, mark.step, [repair])


def not_streamed(ctx: Context, name: str, step: Step) -> None:
    chain = [
        "Only whole, contiguous vectors at aligned addresses can stream, on a target that can.",
        f"No store of {name} is known to be one, so they all go through the cache.",
        "Vectorize its last axis, and declare its buffer with data_alignment=64.",
    ]
    ctx.remarks.add("cached", name, chain, step)


def transposed(ctx: Context, origin: ir.Origin, column: ir.Load) -> None:
    lanes, name = column.type.lanes, column.buffer.name
    chain = [
        f"{origin.tensor} reads {lanes} neighbouring columns of {name}, each a strided vector.",
        f"So {lanes} rows are loaded whole instead, and transposed in registers.",
    ]
    ctx.remarks.add("transposed", origin.tensor, chain, origin.step, buffer=name)


def scattered_accesses(ctx: Context, function: ir.Function) -> None:
    """Explain each vector access that is not one contiguous run."""
    # The "stride" remark covers the version for unusual layouts.
    fallback = {
        stmt
        for version in function.body
        if isinstance(version, ir.If) and not version.cond.uses.isdisjoint(ctx.stride_symbols)
        for stmt in statements(version.otherwise)
    }
    for access in list_accesses(function):
        if access.pattern not in ("gather", "strided") or access.statement in fallback:
            continue
        if (nest := ctx.nest_named(access.statement.origin.tensor)) is None:
            continue
        step = nest.stage.vectorized_by
        repairs = [] if step is None else _other_vector_axes(nest.stage, step)
        chain = _why_scattered(nest.name, access)
        ctx.remarks.add(access.pattern, nest.name, chain, step, repairs, buffer=access.buffer)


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


def _other_vector_axes(stage: StageState, step: Step) -> list[Repair]:
    others = [leaf for leaf in stage.leaves if leaf.key not in stage.marks]
    moves = [Repair(f"Vectorize {x.name} instead", step, step.edited(axis=x)) for x in others[::-1]]
    return moves[:3]
