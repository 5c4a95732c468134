"""Putting a stage's formula where it is read, and refusing at once if that would not fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

from irlab import ir
from irlab.arith import linear
from irlab.definition.tensor import Tensor
from irlab.errors import DefinitionError
from irlab.ir import Expr
from irlab.ir.visit import loads, node_count, substitute
from irlab.limits import MAX_EXPRESSION_DEPTH, MAX_EXPRESSION_NODES
from irlab.refusals import refusal
from irlab.schedule.state import StageState, State


def formula_at(stage: StageState, tensor: Tensor, indices: Sequence[Expr]) -> Expr:
    """The value of `tensor[indices]`, by the formula of its `stage`."""
    at = {axis.node: index for axis, index in zip(stage.op.axis, indices, strict=True)}
    return substitute(stage.op.values[stage.op.outputs.index(tensor)], at)


def check_inlining(exprs: Sequence[Expr], reader: StageState, state: State) -> None:
    """Count what inlining would add to `exprs`. Counting is far quicker than proving each read.

    A stencil that reads its neighbours meets the same elements again and again, and they count
    once. One whose indices are clamped meets new ones, twice as many with each stage.
    """
    seen: set[tuple[Tensor, tuple[Expr, ...]]] = set()
    waiting, nodes = loads(*exprs), 0
    while waiting:
        load = waiting.pop()
        tensor = load.buffer
        assert isinstance(tensor, Tensor)
        stage = state.producer(tensor)
        if stage is None or not stage.is_inlined:
            continue
        indices = tuple(linear(index).to_expr() for index in load.indices)
        if (tensor, indices) in seen:
            continue
        seen.add((tensor, indices))
        nodes += node_count(stage.op.values[stage.op.outputs.index(tensor)])
        if nodes > MAX_EXPRESSION_NODES or any(x.depth > MAX_EXPRESSION_DEPTH for x in indices):
            refuse_large(reader, state)
        inside: set[ir.Load] = set(loads(*indices))
        waiting += [x for x in loads(formula_at(stage, tensor, indices)) if x not in inside]


def refuse_large(reader: StageState, state: State) -> NoReturn:
    """Blame the middle one of the inlined stages, if there are any: storing it helps most."""
    if inlined := [stage for stage in state.stages.values() if stage.is_inlined]:
        raise refusal(
            inlined[len(inlined) // 2].placement,
            f"inlining makes {reader.name}'s formula pass the limit of {MAX_EXPRESSION_DEPTH} "
            f"levels or {MAX_EXPRESSION_NODES} nodes.",
            "Store some of the stages, with compute_at or compute_root.",
        )
    raise DefinitionError(
        f"{reader.name}'s formula passes the limit of {MAX_EXPRESSION_DEPTH} levels or "
        f"{MAX_EXPRESSION_NODES} nodes, counting a read once for each condition that it is under.",
        "Break it into several computes.",
    )
