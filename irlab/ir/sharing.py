"""Visiting a shared value once, for visitors whose result depends on the conditions around it.

In `if_then_else(c, x + 1, x * 2)` such a visitor meets `x` under `c`, and again under `not c`. In
a chain of choices that doubles each time. But `x` is evaluated either way, so it can be visited
first, outside the choice.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from functools import reduce
from operator import or_

from irlab.ir.expr import Expr, Select


def always_evaluated(root: Expr, known: Container[Expr] = ()) -> list[Expr]:
    """The parts that read memory whichever way each choice goes, operands first.

    Those that are `known` are left out, with all that is only inside them.
    """
    parts: list[Expr] = []
    #: For each part, a bit for each position in `parts` that it is certain to evaluate.
    certain: dict[Expr, int] = {}
    stack = [root]
    while stack:
        expr = stack[-1]
        operands = [x for x in expr.children if x.reads and x not in known]
        if waiting := [x for x in operands if x not in certain]:
            stack += waiting
        elif stack.pop() not in certain:
            bits = [certain.get(x, 0) for x in expr.children]
            if isinstance(expr, Select):
                bits = [bits[0], bits[1] & bits[2]]
            certain[expr] = reduce(or_, bits, 1 << len(parts))
            parts.append(expr)
    return [part for position, part in enumerate(parts[:-1]) if certain[root] >> position & 1]


def visit_sharing(
    root: Expr,
    visit: Callable[[Expr], Expr],
    known: dict[Expr, Expr],
    chosen: Callable[[Expr], bool],
) -> Expr:
    """`visit(root)`, with the `chosen` parts that are always evaluated visited first.

    Their results are in `known` meanwhile. `visit` must look there before anything else.
    """
    parts = [] if root in known else list(filter(chosen, always_evaluated(root, known)))
    for part in parts:
        known[part] = visit(part)
    result = visit(root)
    for part in parts:
        del known[part]
    return result
