"""Streaming: mark the vector stores that may go past the cache."""

from __future__ import annotations

from dataclasses import replace

from irlab import ir
from irlab.arith import simplify
from irlab.ir import Body, build
from irlab.ir.access import index_pattern
from irlab.ir.visit import rewrite
from irlab.passes.base import Context, lowering_pass
from irlab.passes.events import NotStreamed

_SMALLEST, _CACHE_LINE = 16, 64


@lowering_pass("stream", "Stores that were asked to bypass the cache are marked.")
def stream_stores(function: ir.Function, ctx: Context) -> ir.Function:
    #: For each buffer that asks for it, a store that could not stream, unless another could.
    failures: dict[ir.Buffer, ir.Store | None] = {}

    def mark(stmt: ir.Stmt) -> Body:
        if isinstance(stmt, ir.Store) and stmt.buffer.streamed:
            if _can_stream(stmt, ctx):
                failures[stmt.buffer] = None
                return (replace(stmt, streaming=True),)
            failures.setdefault(stmt.buffer, stmt)
        return (stmt,)

    body = rewrite(function.body, mark)
    for store in filter(None, failures.values()):
        ctx.report(NotStreamed(store))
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
