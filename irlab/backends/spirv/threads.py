"""Lowering for a GPU: the CPU's passes, less those about a CPU, and three of its own."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace

from irlab import ir
from irlab.backends.spirv.legalize import legalize
from irlab.errors import TargetError
from irlab.ir import Body, LoopKind, build
from irlab.ir.visit import bottom_up, map_bodies, map_expressions, rewrite, statements
from irlab.planning.context import Context
from irlab.planning.nest import Nest

PassFunction = Callable[[ir.Function, Context], ir.Function]

#: What desktop GPUs allow in one block. A smaller device says so when the kernel is called.
MOST_THREADS = 1024
#: Past this, a thread's scratch buffers go to device memory.
_PRIVATE_BYTES = 4096
_CPU_ONLY = ("unit_stride", "transpose")


def gpu_passes(cpu_passes: Mapping[str, PassFunction]) -> dict[str, PassFunction]:
    passes: dict[str, PassFunction] = {}
    for name, run in cpu_passes.items():
        if name == "tails":  # which treats a loop that stays bound differently
            passes["threads"] = map_threads
        if name == "registers":  # so that registers hold vectors of a legal width
            passes["legalize"] = legalize
        if name not in _CPU_ONLY:
            passes[name] = run
    return passes | {"storage": place_storage}


def cannot(step: object, problem: str, hint: str = "") -> TargetError:
    """The error for something that SPIR-V cannot do, and the step that asked for it."""
    return TargetError(f"`{step}`: {problem}" if step else problem, hint, step)


def is_bound(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.For) and stmt.kind is LoopKind.BOUND


def map_threads(function: ir.Function, ctx: Context) -> ir.Function:
    """Decide which loops are the grid's: the bound ones of each stage that is computed at the root.

    Each thread runs all the others itself, so no thread ever waits for another.
    """

    def visit(stmt: ir.Stmt) -> Body:
        if isinstance(stmt, ir.Prefetch):
            chain = ["SPIR-V has no prefetch.", "So it is left out."]
            ctx.remarks.add(
                "legalized", stmt.origin.tensor, chain, stmt.origin.step, (), "prefetch"
            )
            return ()
        if isinstance(stmt, ir.For) and (why := _why_serial(stmt, ctx)):
            chain = [why, f"So each thread runs all of the loop {stmt.var.name}."]
            ctx.remarks.add("serialized", stmt.origin.tensor, chain, stmt.origin.step, (), why)
            return (replace(stmt, kind=LoopKind.SERIAL, thread=""),)
        return (stmt,)

    body = rewrite(function.body, visit)
    loops: dict[str, list[ir.For]] = {}
    for stmt in statements(body):
        if isinstance(stmt, ir.For):
            loops.setdefault(stmt.origin.tensor, []).append(stmt)
    for nest in ctx.nests.values():
        bound = {loop.thread: loop for loop in loops.get(nest.name, ()) if is_bound(loop)}
        for loop in (loop for loop in bound.values() if loop.var not in nest.spatial):
            raise cannot(
                loop.origin.step,
                f"{loop.var.name} is a reduction axis, so on a GPU its threads would overwrite "
                f"each other's totals of {nest.name}.",
                f"Give each a partial result: s.rfactor({nest.name}, {loop.var.name}), and bind "
                "the new tensor's axis.",
            )
        _check_block([loop for tag, loop in bound.items() if tag.startswith("thread")])
        if not bound and not _is_attached(nest) and nest.name in loops:
            chain = [
                f"No loop of {nest.name} is bound to blocks or threads.",
                "So one GPU thread computes all of it.",
                f"Split an axis, and s[{nest.name}].bind the halves to "
                'te.thread_axis("blockIdx.x") and te.thread_axis("threadIdx.x").',
            ]
            ctx.remarks.add("unbound", nest.name, chain)
    return replace(function, body=body)


def _is_attached(nest: Nest) -> bool:
    return nest.stage.placement is not None and nest.stage.placement.method == "compute_at"


def _why_serial(loop: ir.For, ctx: Context) -> str:
    if loop.kind is LoopKind.PARALLEL:
        return "A parallel loop is for a CPU's threads; a GPU's come from bind."
    if loop.thread == "vthread":
        return "A vthread is no dimension of the grid."
    nest = ctx.nest_named(loop.origin.tensor) if loop.kind is LoopKind.BOUND else None
    if nest and _is_attached(nest):
        return (
            f"{nest.name} is computed inside another stage, where each thread has a copy of its "
            "own: irlab uses no workgroup memory."
        )
    return ""


def _check_block(loops: list[ir.For]) -> None:
    threads = 1
    for loop in loops:
        extent = build.as_int(loop.stop)
        hint = f"Split {loop.var.name}, and bind the outer half to a blockIdx."
        if extent is None:
            problem = f"a block's size is fixed, but {loop.var.name} has extent {loop.stop}."
            raise cannot(loop.origin.step, problem, hint)
        threads *= extent
        if threads > MOST_THREADS:
            problem = f"a block would have {threads} threads, but {MOST_THREADS} is the most."
            raise cannot(loop.origin.step, problem, hint)


def place_storage(function: ir.Function, ctx: Context) -> ir.Function:
    """Small buffers of one thread go on its stack; "heap" is device memory.

    A buffer allocated outside every loop is shared by all dispatches. Any other is per thread.
    """

    def placed(stmt: ir.Stmt, is_shared: bool) -> ir.Stmt:
        if isinstance(stmt, ir.Allocate) and stmt.space != "register":
            count = build.as_int(build.element_count(stmt.buffer))
            small = count is not None and count * stmt.buffer.type.nbytes <= _PRIVATE_BYTES
            return replace(stmt, space="stack" if small and not is_shared else "heap")
        # Earlier passes share statements between copies; line numbers need each to be one.
        return replace(map_bodies(stmt, lambda body: tuple(placed(x, False) for x in body)))

    # A peeled iteration leaves one buffer allocated both outside a loop and inside it.
    shared = {stmt.buffer for stmt in function.body if isinstance(stmt, ir.Allocate)}
    body = [map_bodies(stmt, lambda body: _unshared(body, shared)) for stmt in function.body]
    return replace(function, body=tuple(placed(stmt, True) for stmt in body))


def _unshared(body: Body, shared: set[ir.Buffer]) -> Body:
    """`body`, with a twin in place of each of the `shared` buffers that it allocates itself."""
    allocated = {stmt.buffer for stmt in statements(body) if isinstance(stmt, ir.Allocate)}
    twins = {buffer: copy.copy(buffer) for buffer in allocated & shared}

    @bottom_up
    def reads(expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Load) and expr.buffer in twins:
            return ir.Load(twins[expr.buffer], expr.indices, expr.mask)
        return expr

    def moved(stmt: ir.Stmt) -> Body:
        if isinstance(stmt, ir.Allocate | ir.Store) and stmt.buffer in twins:
            stmt = replace(stmt, buffer=twins[stmt.buffer])
        return (map_expressions(stmt, reads),)

    return rewrite(body, moved) if twins else body
