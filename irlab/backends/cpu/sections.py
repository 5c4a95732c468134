"""Cutting a long program into functions, since LLVM's time grows faster than a function does."""

from __future__ import annotations

from itertools import pairwise

from irlab import ir
from irlab.ir.build import TRUE
from irlab.ir.visit import names_used

#: A body with more loop nests than the first is cut after each run of the second.
_MOST_NESTS, _NESTS_PER_SECTION = 32, 16


class Section(ir.Guard):
    """Statements that become a function of their own. The condition always holds."""

    __slots__ = ()


def in_sections(body: ir.Body) -> ir.Body:
    nests = [position for position, stmt in enumerate(body) if isinstance(stmt, ir.For)]
    if len(nests) <= _MOST_NESTS or names_a_pointer(body):
        return body
    last_use = {name: position for position, x in enumerate(body) for name in names_used((x,))}
    cuts = [0, *(x + 1 for x in nests[_NESTS_PER_SECTION - 1 : -1 : _NESTS_PER_SECTION]), len(body)]
    result: list[ir.Stmt] = []
    for start, stop in pairwise(cuts):
        run = body[start:stop]
        lets = {stmt.var for stmt in run if isinstance(stmt, ir.Let)}
        # What a later section uses is allocated by the caller of both.
        outliving = [
            x for x in run if isinstance(x, ir.Allocate) and last_use.get(x.buffer, 0) >= stop
        ]
        if any(last_use.get(var, 0) >= stop for var in lets) or any(
            x.space == "register" or lets & shape_uses(x.buffer) for x in outliving
        ):
            result += run
        else:
            result += [*outliving, Section(TRUE, tuple(x for x in run if x not in outliving))]
    return tuple(result)


def names_a_pointer(body: ir.Body) -> bool:
    """If it does, a buffer may be in use where nothing mentions it."""
    return any(isinstance(stmt, ir.Let) and stmt.var.type == ir.POINTER for stmt in body)


def shape_uses(buffer: ir.Buffer) -> set[ir.Var | ir.Buffer]:
    return {name for expr in (*buffer.extents, *buffer.element_strides) for name in expr.uses}
