"""The `stream` step: mark the vector stores that may go past the cache."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from irlab import ir
from irlab.arith import simplify
from irlab.ir import Body, build
from irlab.ir.access import index_pattern
from irlab.ir.visit import rewrite
from irlab.planning.context import Context
from irlab.remarks import explain

_SMALLEST, _CACHE_LINE = 16, 64


def stream_stores(function: ir.Function, ctx: Context) -> ir.Function:
    asked = {n.name: step for n in ctx.nests.values() for step in n.stage.asked("stream")}
    if not asked:
        return function
    streamed: set[str] = set()

    def mark(stmt: ir.Stmt) -> Body:
        name = stmt.origin.tensor
        if isinstance(stmt, ir.Store) and name in asked and _can_stream(stmt, ctx):
            streamed.add(name)
            origin = ir.Origin(name, (*stmt.origin.steps, asked[name]))
            return (replace(stmt, streaming=True, origin=origin),)
        return (stmt,)

    body = rewrite(function.body, mark)
    for name, step in asked.items():
        if name not in streamed:
            ctx.remarks.later(partial(explain.not_streamed, ctx, name, step))
    return replace(function, body=body)


def _can_stream(store: ir.Store, ctx: Context) -> bool:
    (index,), size = store.indices, store.value.type.nbytes
    whole = index_pattern(index) == "contiguous" and store.mask is None
    if not (
        whole and ctx.target.has_streaming_stores and size >= _SMALLEST and size.bit_count() == 1
    ):
        return False
    alignment = min(size, _CACHE_LINE)
    skew = build.floormod(index.children[0], alignment // store.buffer.type.nbytes)
    return store.buffer.alignment >= alignment and simplify(skew, ctx.facts) is build.ZERO
