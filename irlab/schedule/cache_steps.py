"""Steps that add a copy: of a tensor before it is read, or of a result before it is written."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from irlab import ir
from irlab.definition.axes import Axis
from irlab.definition.tensor import ComputeOp, Tensor
from irlab.ir import build
from irlab.ir.visit import ExprRule, bottom_up, substitution
from irlab.schedule.state import Applied, StageState, State
from irlab.schedule.step import Step, refusal


def cache_read(state: State, step: Step) -> Applied:
    """Copy a tensor into `T.scope`, and make the readers read that."""
    source = state.current(step.tensor)
    if source is None:
        raise refusal(step, *state.why_no_stage(step.tensor))
    readers = [state.stage(reader, step) for reader in step.arguments["readers"]]
    if not readers:
        raise refusal(step, "it names no reader.", f"List the tensors that read {source.name}.")
    for reader in readers:
        if source not in reader.op.input_tensors:
            reads = ", ".join(tensor.name for tensor in reader.op.input_tensors) or "nothing"
            raise refusal(step, f"{reader.name} does not read {source.name}.", f"It reads {reads}.")

    name = f"{source.name}.{_scope(step)}"
    axes = new_axes(step, [f"ax{n}" for n in range(source.ndim)], source.extents)
    cache = Tensor(name, source.type, source.extents, step.made(0))
    cache.op = ComputeOp(name, (cache,), axes, (element(source, axes),))

    def redirect(expr: ir.Expr) -> ir.Expr:
        from_source = isinstance(expr, ir.Load) and expr.buffer is source
        return ir.Load(cache, expr.children) if from_source else expr

    rule = bottom_up(redirect)
    state = state.updated(*(replace(r, op=rewritten(r.op, rule)) for r in readers))
    return state.inserted(StageState.unscheduled(cache.op, step), before=readers), (cache,)


def cache_write(state: State, stage: StageState, step: Step) -> Applied:
    """Move the computation into `T.scope`, leaving `T` to copy it out."""
    op, scope = stage.op, _scope(step)
    earlier = [r.step for r in stage.relations if r.sources[0].is_reduction]
    earlier += [stage.marks[x.key].step for x in op.reduce_axis if x.key in stage.marks]
    if earlier := earlier + stage.asked("tensorize") + stage.asked("prefetch"):
        raise refusal(
            step,
            f"it moves the computation out of {op.name}, but `{earlier[0]}` schedules it there.",
            "Call cache_write first, and schedule the tensor that it returns.",
        )
    axes = new_axes(step, [f"{axis.name}.c" for axis in op.axis], op.outputs[0].extents)
    rename = substitution({old.node: new.node for old, new in zip(op.axis, axes, strict=True)})
    caches = tuple(
        Tensor(f"{tensor.name}.{scope}", tensor.type, tensor.extents, step.made(position))
        for position, tensor in enumerate(op.outputs)
    )
    moved = replace(rewritten(op, rename), name=f"{op.name}.{scope}", outputs=caches, axis=axes)
    for cache in caches:
        cache.op = moved
    copy = ComputeOp(op.name, op.outputs, op.axis, tuple(element(c, op.axis) for c in caches))
    leaves = tuple(leaf for leaf in stage.leaves if not leaf.is_reduction)
    state = state.updated(replace(stage, op=copy, leaves=leaves, regrouped_by=()))
    # The cache's loops start in order, but if it merges partial results it still regroups terms.
    factorings = tuple(x for x in stage.regrouped_by if x.method in ("rfactor", "tile_reduction"))
    cached = StageState.unscheduled(moved, step)
    cached = replace(cached, regrouped_by=factorings, nan_risk=stage.nan_risk)
    return state.inserted(cached, before=[stage]), caches


def _scope(step: Step) -> str:
    scope = step.arguments["scope"]
    if not isinstance(scope, str) or not scope:
        raise refusal(step, 'the scope must be a name, such as "local".')
    return scope


def new_axes(step: Step, names: Sequence[str], extents: Sequence[ir.Expr]) -> tuple[Axis, ...]:
    """The axes of a tensor that `step` makes."""
    keys: list[Hashable] = [step.made(("axis", position)) for position in range(len(names))]
    return tuple(
        Axis(ir.Var(name), build.ZERO, extent, False, key)
        for name, extent, key in zip(names, extents, keys, strict=True)
    )


def element(tensor: Tensor, axes: Sequence[Axis]) -> ir.Expr:
    return ir.Load(tensor, tuple(axis.node for axis in axes))


def rewritten(op: ComputeOp, rule: ExprRule) -> ComputeOp:
    """`op` with `rule` applied to all that it evaluates, loop bounds included."""

    def axis(old: Axis) -> Axis:
        start, stop = rule(old.start), rule(old.stop)
        same = start is old.start and stop is old.stop
        return old if same else Axis(old.node, start, stop, True, old.key)

    return replace(
        op,
        values=tuple(map(rule, op.values)),
        where=rule(op.where),
        reduce_axis=tuple(map(axis, op.reduce_axis)),
        limits=tuple(replace(x, value=rule(x.value), extent=rule(x.extent)) for x in op.limits),
    )
