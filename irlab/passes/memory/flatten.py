"""Flattening: `A[i, k]` becomes `A[i*A_stride0 + k*A_stride1]`, one offset in elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from irlab import ir
from irlab.arith import Facts
from irlab.ir import Body, Expr, build
from irlab.ir.visit import bottom_up, map_expressions, rewrite
from irlab.passes.base import Context, lowering_pass
from irlab.passes.cleanup import cleaned


@lowering_pass("flatten", "Each access becomes one offset into memory.")
def flatten(function: ir.Function, ctx: Context) -> ir.Function:
    return replace(function, body=flat_body(function.body, ctx.facts), flat=True)


def flat_body(body: Body, facts: Facts) -> Body:
    @bottom_up
    def flat_loads(expr: Expr) -> Expr:
        if isinstance(expr, ir.Load):
            return ir.Load(expr.buffer, (flat_index(expr.buffer, expr.indices),))
        return expr

    def flat(stmt: ir.Stmt) -> Body:
        stmt = map_expressions(stmt, flat_loads)
        if isinstance(stmt, ir.Store | ir.Prefetch):
            stmt = replace(stmt, indices=(flat_index(stmt.buffer, stmt.indices),))
        return (stmt,)

    return cleaned(rewrite(body, flat), facts)


def flat_index(buffer: ir.Buffer, indices: Sequence[Expr], base: Expr = build.ZERO) -> Expr:
    """The offset of an element or, if the last index is a ramp, of a vector."""
    if indices and isinstance(ramp := indices[-1], ir.Ramp):
        first = flat_index(buffer, [*indices[:-1], ramp.base], base)
        return ir.Ramp(first, build.mul(ramp.stride, buffer.element_strides[-1]), ramp.lanes)
    return build.add(base, build.flat_offset(buffer, indices))
