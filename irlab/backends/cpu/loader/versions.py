"""Putting off the compiling of code that most calls never reach.

With symbolic strides, a kernel has a version for unit strides and a general one. The general one
is by far the larger, so it is compiled only when a call needs it.
"""

from __future__ import annotations

from dataclasses import replace

from irlab import ir
from irlab.ir.build import TRUE, all_of


def usual_version(function: ir.Function) -> tuple[ir.Function, ir.Expr]:
    """`function` without the `else` of its tests on sizes and strides, and when that is enough.

    Its prologue refuses the calls that it cannot serve.
    """
    symbols = {param for param in function.params if param.type == ir.INDEX}
    symbols |= {stmt.var for stmt in function.prologue if isinstance(stmt, ir.Let)}
    body, conds = [], []
    for stmt in function.body:
        if isinstance(stmt, ir.Let):
            symbols.discard(stmt.var)
        is_choice = isinstance(stmt, ir.If) and stmt.otherwise and not stmt.cond.reads
        if isinstance(stmt, ir.If) and is_choice and stmt.cond.uses <= symbols:
            conds.append(stmt.cond)
            stmt = replace(stmt, cond=TRUE, otherwise=())
        body.append(stmt)
    if not conds:
        return function, TRUE
    is_usual = all_of(conds)
    prologue = (*function.prologue, ir.Check(is_usual, "argument", ()))
    return replace(function, prologue=prologue, body=tuple(body)), is_usual
