"""Lowering, start to finish. Each pass takes a function and returns one; every result is kept."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from irlab import ir
from irlab.limits import deep_recursion
from irlab.passes.loops.checks import hoist_checks
from irlab.passes.loops.guards import insert_guards
from irlab.passes.loops.tails import shape_tails
from irlab.passes.loops.tensorize import tensorize
from irlab.passes.loops.unroll import unroll
from irlab.passes.memory.flatten import flatten
from irlab.passes.memory.registers import promote_to_registers
from irlab.passes.memory.storage import place_storage
from irlab.passes.memory.streaming import stream_stores
from irlab.passes.vector.transposes import transpose_in_registers
from irlab.passes.vector.unit_stride import specialize_unit_strides
from irlab.passes.vector.vectorize import vectorize
from irlab.planning.bounds import infer_bounds
from irlab.planning.context import Context
from irlab.planning.strides import infer_strides
from irlab.remarks import explain
from irlab.schedule.step import Step, refusal

PassFunction = Callable[[ir.Function, Context], ir.Function]

#: The passes after "strides", which makes the first function.
CPU_PASSES: dict[str, PassFunction] = {
    "bounds": infer_bounds,
    "guards": insert_guards,
    "flatten": flatten,
    # Before the checks move, since a loop free of guards is one that they can leave.
    "tails": shape_tails,
    "checks": hoist_checks,
    "tensorize": tensorize,
    # Before vectorizing, so that the fast version's accesses come out as ramps of stride 1.
    "unit_stride": specialize_unit_strides,
    "vectorize": vectorize,
    "stream": stream_stores,
    # Late, so that the passes above work on one copy of each statement.
    "unroll": unroll,
    # These two follow unrolling, which is what makes a tile's indices constant.
    "transpose": transpose_in_registers,
    "registers": promote_to_registers,
    "storage": place_storage,
}


def run_passes(name: str, ctx: Context) -> dict[str, ir.Function]:
    """The function after each stage, in order."""
    with deep_recursion():
        ctx.remarks.snapshot = "strides"
        function = infer_strides(name, ctx)
        snapshots = {"strides": function}
        for stage, run in _passes(ctx).items():
            ctx.remarks.snapshot = stage
            function = snapshots[stage] = run(function, ctx)
        ctx.remarks.snapshot = "vectorize"
        ctx.remarks.later(partial(explain.scattered_accesses, ctx, function))
    ctx.facts.forget_extensions()
    return snapshots


def _passes(ctx: Context) -> dict[str, PassFunction]:
    built_in = CPU_PASSES
    if ctx.target.is_gpu:
        from irlab.backends.spirv.threads import gpu_passes

        built_in = gpu_passes(CPU_PASSES)
    ordered = list(built_in.items())
    added = [step for stage in ctx.state.stages.values() for step in stage.asked("add_pass")]
    for step in reversed(added):
        own, names = step.arguments["lowering_pass"], [name for name, _ in ordered]
        if own.after not in list(built_in)[:-1] or own.name in ("strides", *names):
            raise refusal(
                step,
                "a pass needs a name of its own, and a stage to come after.",
                f"It can come after {', '.join(list(built_in)[:-1])}.",
            )
        ordered.insert(names.index(own.after) + 1, (own.name, partial(_run_added, step)))
    return dict(ordered)


def _run_added(step: Step, function: ir.Function, ctx: Context) -> ir.Function:
    try:
        body = step.arguments["lowering_pass"].function(function.body)
    except Exception as error:
        raise refusal(step, f"the pass raised {type(error).__name__}: {error}") from error
    if not (isinstance(body, tuple | list) and all(isinstance(stmt, ir.Stmt) for stmt in body)):
        raise refusal(step, f"the pass must return a tuple of statements, not {body!r}.")
    return replace(function, body=tuple(body))
