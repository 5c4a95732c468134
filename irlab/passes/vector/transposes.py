"""In-register transposes: n strided loads of neighbouring columns become n row loads and shuffles.

    X[ramp(0, 100, 4)], X[ramp(1, 100, 4)], X[ramp(2, 100, 4)], X[ramp(3, 100, 4)]

touch the same 16 elements as `X[ramp(0, 1, 4)]`, `X[ramp(100, 1, 4)]`, ... which need no gather.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from irlab import ir
from irlab.arith import linear
from irlab.ir import Body, Expr, Load, build
from irlab.ir.access import index_pattern
from irlab.ir.visit import bottom_up, certain_loads, map_bodies, map_expressions
from irlab.passes.base import Context, lowering_pass
from irlab.passes.events import Note
from irlab.passes.vector.planes import access_planes_whole

_LANES = (4, 8, 16, 32)


@lowering_pass(
    "transpose", "Strided loads that together cover a tile become whole rows and shuffles."
)
def transpose_in_registers(function: ir.Function, ctx: Context) -> ir.Function:
    return replace(function, body=access_planes_whole(_body(function.body, ctx)))


def _body(body: Body, ctx: Context) -> Body:
    result: list[ir.Stmt] = []
    for _, group in groupby(body, key=type):
        run = list(group)
        stores = [stmt for stmt in run if isinstance(stmt, ir.Store)]
        if len(stores) >= _LANES[0]:
            result += _transposed(stores, ctx)
        else:
            result += [map_bodies(stmt, lambda nested: _body(nested, ctx)) for stmt in run]
    return tuple(result)


def _transposed(stores: list[ir.Store], ctx: Context) -> list[ir.Stmt]:
    """Each square is turned over just before its first use, to hold few registers at a time."""
    square_of = {column: square for square in _squares(stores) for column in square}
    if not square_of:
        return list(stores)
    in_register: dict[Expr, Expr] = {}
    result: list[ir.Stmt] = []
    for store in stores:
        for load in certain_loads(store.value):
            if load in square_of and load not in in_register:
                square = square_of[load]
                shuffles = _turn_over(square[0], store.origin)
                result += shuffles
                in_register.update(
                    zip(square, [x.var for x in shuffles[-len(square) :]], strict=True)
                )
                ctx.report(_note(store.origin, load))
        result.append(map_expressions(store, bottom_up(lambda x: in_register.get(x, x))))
    return result


def _note(origin: ir.Origin, column: Load) -> Note:
    lanes, name = column.type.lanes, column.buffer.name
    chain = (
        f"{origin.tensor} reads {lanes} neighbouring columns of {name}, each a strided vector.",
        f"So {lanes} rows are loaded whole instead, and transposed in registers.",
    )
    return Note("transposed", origin, chain, name)


def _turn_over(first_column: Load, origin: ir.Origin) -> list[ir.Let]:
    """Load the rows of a square, and shuffle them until the last names hold its columns."""
    buffer, (ramp,) = first_column.buffer, first_column.indices
    assert isinstance(ramp, ir.Ramp)
    base, stride = linear(ramp.base), linear(ramp.stride)
    starts = [(base + stride * n).to_expr() for n in range(ramp.lanes)]
    rows: list[Expr] = [Load(buffer, (ir.Ramp(x, build.ONE, ramp.lanes),)) for x in starts]
    lets: list[ir.Let] = []
    for done in range(ramp.lanes.bit_length()):
        if done:
            rows = _swap_blocks([let.var for let in lets[-ramp.lanes :]], 1 << done - 1)
        for n, row in enumerate(rows):
            name = f"{buffer.name}.swap{done}_{n}" if done else f"{buffer.name}.row{n}"
            lets.append(ir.Let(ir.Var(name, row.type), row, origin=origin))
    return lets


def _swap_blocks(rows: list[Expr], distance: int) -> list[Expr]:
    """Swap the off-diagonal blocks of each square of twice `distance`. All sizes: a transpose."""
    size = len(rows)
    upper = tuple(size + n - distance if n & distance else n for n in range(size))
    lower = tuple(pick + distance for pick in upper)
    return [
        ir.Shuffle((rows[n & ~distance], rows[n | distance]), lower if n & distance else upper)
        for n in range(size)
    ]


def _squares(stores: list[ir.Store]) -> Iterator[list[Load]]:
    """Sets of strided loads that start at neighbouring elements, as many as they have lanes."""
    written = {store.buffer for store in stores}
    alike: defaultdict[object, dict[int, Load]] = defaultdict(dict)
    for load in certain_loads(*(store.value for store in stores)):
        (ramp,) = load.indices
        plain = load.mask is None and not ramp.reads and load.buffer not in written
        if plain and index_pattern(ramp) == "strided" and ramp.type.lanes in _LANES:
            base, stride = ramp.children
            terms, offset = linear(base).key()
            alike[load.buffer, stride, load.type, terms][offset] = load
    for by_offset in alike.values():
        for offset, load in sorted(by_offset.items()):
            wanted = range(offset, offset + load.type.lanes)
            if all(n in by_offset for n in wanted):
                yield [by_offset.pop(n) for n in wanted]
