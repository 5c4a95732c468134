"""Unrolling: a copy of the body for each iteration, with the loop's variable a constant."""

from __future__ import annotations

from dataclasses import replace

from irlab import ir, limits
from irlab.arith import Facts
from irlab.ir import Body, LoopKind, build
from irlab.ir.visit import bodies, rewrite
from irlab.passes.base import Context, lowering_pass, refusal_at
from irlab.passes.cleanup import cleaned, map_nested, substituted
from irlab.recursion import recursive


@lowering_pass("unroll", "Unrolled loops are written out.")
def unroll(function: ir.Function, ctx: Context) -> ir.Function:
    return replace(function, body=_body(function.body, ctx.facts))


def _body(body: Body, facts: Facts) -> Body:
    result: list[ir.Stmt] = []
    for stmt in body:
        if _iterations(stmt) is not None:
            _unrolled_size(stmt)
            result += cleaned(rewrite((stmt,), _copies), facts)
        else:
            result.append(map_nested(stmt, facts, _body))
    return tuple(result)


def _iterations(stmt: ir.Stmt) -> range | None:
    if not (isinstance(stmt, ir.For) and stmt.kind is LoopKind.UNROLLED):
        return None
    start, stop = build.as_int(stmt.start), build.as_int(stmt.stop)
    assert start is not None and stop is not None, "bound inference refuses the others"
    return range(start, stop)


@recursive
def _unrolled_size(stmt: ir.Stmt) -> int:
    """How many statements `stmt` will be. Counting first keeps a refusal quick."""
    inner = sum(_unrolled_size(nested) for body in bodies(stmt) for nested in body)
    iterations = _iterations(stmt)
    if iterations is None:
        return 1 + inner
    size = max(iterations.stop - iterations.start, 0) * max(inner, 1)
    if size > limits.MAX_UNROLLED_STATEMENTS:
        raise refusal_at(
            stmt.origin,
            f"unrolling gives {size} statements, past the limit of "
            f"{limits.MAX_UNROLLED_STATEMENTS}.",
            "Split the loop, and unroll only the inner one.",
        )
    return size


def _copies(stmt: ir.Stmt) -> Body:
    iterations = _iterations(stmt)
    if iterations is None:
        return (stmt,)
    assert isinstance(stmt, ir.For)
    body = rewrite(stmt.body, lambda inner: (_also_from(inner, stmt.origin),))
    return tuple([new for n in iterations for new in substituted(body, {stmt.var: ir.Const(n)})])


def _also_from(stmt: ir.Stmt, cause: ir.Origin) -> ir.Stmt:
    """The loop is about to vanish, so its copies take over pointing at the `unroll` step."""
    steps = (*stmt.origin.steps, *cause.steps[:1])
    return replace(stmt, origin=stmt.origin._replace(steps=steps))
