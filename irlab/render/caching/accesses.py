"""Every load and store that a plan makes, in order, found by running its loops without the data."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from irlab import ir
from irlab.errors import Error
from irlab.ir.evaluate import Unknown, evaluate
from irlab.planning.emit import emit
from irlab.planning.plan import LoopPlan
from irlab.recursion import recursive
from irlab.render.walking import Point
from irlab.runtime.cancellation import raise_if_cancelled

#: A schedule that recomputes can make any number, and the picture stops after this many.
MOST_ACCESSES = 30_000


class Access(NamedTuple):
    array: str
    indices: tuple[int, ...]
    is_store: bool


def accesses(plan: LoopPlan, origin: Point) -> list[Access]:
    """Lanes and threads take turns. A statement reads an element once, however often it says so.

    Where a condition depends on data that is not given, both of its sides are taken.
    """
    known: dict[Any, Any] = dict(origin.values)
    for tensor, storage in plan.storage.items():
        if (array := origin.arrays.get(tensor)) is not None:
            # `evaluate` takes a single index to be an offset in memory.
            known[storage.buffer] = np.ascontiguousarray(array) if array.ndim == 1 else array
    made: list[Access] = []
    try:
        _run(emit(plan).body, known, made)
    except Unknown:
        raise Error(
            "Which elements this kernel reads depends on values that are computed or not given.",
            "The picture can follow only indices that are read straight from inputs=.",
        ) from None
    return made[:MOST_ACCESSES]


@recursive
def _run(body: ir.Body, known: dict[Any, Any], made: list[Access]) -> None:
    for stmt in body:
        if not isinstance(stmt, ir.Prefetch | ir.Check):
            made += _reads(ir.expressions(stmt), known)
        match stmt:
            case ir.Store(buffer, indices):
                made += _elements(buffer, indices, known, is_store=True)
            case ir.For(var, start, stop, inner):
                raise_if_cancelled()
                for count in range(evaluate(start, known), evaluate(stop, known)):
                    if len(made) >= MOST_ACCESSES:
                        return
                    known[var] = count
                    _run(inner, known, made)
            case ir.Within(var, value, start, stop, inner):
                known[var] = evaluate(value, known)
                if evaluate(start, known) <= known[var] < evaluate(stop, known):
                    _run(inner, known, made)
            case ir.Let(var, value):
                known.pop(var, None)
                with suppress(Unknown):
                    known[var] = evaluate(value, known)
            case ir.If(cond, then, otherwise):
                for side in _taken(cond, then, otherwise, known):
                    _run(side, known, made)


def _taken(cond: ir.Expr, then: Any, otherwise: Any, known: Mapping[Any, Any]) -> list[Any]:
    try:
        return [then if evaluate(cond, known) else otherwise]
    except Unknown:
        return [then, otherwise]


def _reads(roots: tuple[ir.Expr, ...], known: Mapping[Any, Any]) -> list[Access]:
    """From left to right, and the loads in an index before the load that it is for."""
    found: dict[Access, None] = {}
    seen: set[ir.Expr] = set()
    stack = [(root, False) for root in reversed(roots) if root.reads]
    while stack:
        expr, has_operands = stack.pop()
        if has_operands and isinstance(expr, ir.Load):
            found |= dict.fromkeys(_elements(expr.buffer, expr.indices, known, is_store=False))
        elif expr not in seen:
            seen.add(expr)
            operands = list(expr.children)
            if isinstance(expr, ir.Select):
                operands[1:] = _taken(expr.cond, expr.then, expr.otherwise, known)
            stack += [(expr, True)] * isinstance(expr, ir.Load)
            stack += [(operand, False) for operand in reversed(operands) if operand.reads]
    return list(found)


def _elements(
    buffer: ir.Buffer, indices: tuple[ir.Expr, ...], known: Mapping[Any, Any], is_store: bool
) -> list[Access]:
    """One for each lane. Before the `vectorize` stage only a last index can be a vector."""
    values = [evaluate(index, known) for index in indices]
    if indices and indices[-1].type.lanes > 1:
        return [Access(buffer.name, (*values[:-1], lane), is_store) for lane in values[-1]]
    return [Access(buffer.name, tuple(values), is_store)]
