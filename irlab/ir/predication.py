"""Emitting a value once, even though the sides of several `Select`s need it.

A scalar `Select` branches, and what one side computes is gone after the branch. In a chain of
stages that each use the last under two conditions, the code would double with every stage. Such an
expression is predicated instead: all its arithmetic is done, which is harmless because none can
trap, and each load or call is made only under the conditions that lead to it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple

from irlab import ir
from irlab.errors import TargetError
from irlab.ir import Expr, build
from irlab.ir.visit import bottom_up, node_count, substitute
from irlab.limits import MAX_EXPRESSION_NODES
from irlab.recursion import recursive

#: Branches are kept unless they make the code this many times longer, and longer than `_SHORT`.
_MOST_COPIES, _SHORT = 4, 200

_Graph = dict[Expr, Sequence[Expr]]


def emit_shared(roots: Sequence[Expr], known: dict[Any, Any], emit: Callable[[Expr], Any]) -> None:
    """If branching would repeat much of `roots`, emit them now and note their values in `known`."""
    if (as_trees := sum(root.size for root in roots)) <= _SHORT:
        return
    allowed = max(_MOST_COPIES * node_count(*roots), _SHORT)
    if as_trees <= allowed or not _branching_exceeds(allowed, roots, known):
        return
    try:
        steps = _predicated(roots, known)
    except CycleError:  # a load decides whether it is itself needed again, so it must be repeated
        if _branching_exceeds(max(allowed, 2 * MAX_EXPRESSION_NODES), roots, known):
            raise TargetError(
                "An expression's conditions share so many loads that its code would be too long.",
                "Compute part of it as a tensor of its own, and do not inline that.",
            ) from None
        return
    for step, equals in steps:
        if not isinstance(step, ir.Ramp | ir.Spread):  # an access needs only their parts
            value = emit(step)
            if equals is not None and equals not in known:
                known[equals] = value


def branches(expr: Expr) -> bool:
    return isinstance(expr, ir.Select) and expr.cond.type.lanes == 1


def _branching_exceeds(most: int, roots: Iterable[Expr], known: Container[Expr]) -> bool:
    """Whether more than `most` operations would be written, counting each copy."""
    in_scope: dict[Expr, None] = {}
    written = 0

    @recursive
    def write(expr: Expr) -> None:
        nonlocal written
        if written > most or expr in in_scope or expr in known:
            return
        written += 1
        for position, child in enumerate(expr.children):
            before = len(in_scope)
            write(child)
            while position and branches(expr) and len(in_scope) > before:
                in_scope.popitem()
        in_scope[expr] = None

    for root in roots:
        write(root)
    return written > most


def _predicated(roots: Sequence[Expr], known: Container[Expr]) -> list[tuple[Expr, Expr | None]]:
    """What to emit, operands first. With each comes the part of `roots` that it always equals."""
    operands = _graph(roots, lambda x: () if x in known else x.children)
    needed, flags = _when_needed(roots, operands)
    accesses = {x for x in operands if isinstance(x, ir.Load | ir.Extern) and x not in known}
    waits_for = {expr: list(inputs) for expr, inputs in operands.items()}
    for access in accesses:
        used = sorted(flags.keys() & needed[access].uses, key=lambda flag: flag.order)
        waits_for[access] += [flags[flag].cond for flag in used]

    new: dict[Expr, Expr] = {}

    @bottom_up
    def without_flags(expr: Expr) -> Expr:
        if expr not in flags:
            return expr
        cond = new[flags[expr].cond]
        return cond if flags[expr].holds else ir.Unary("~", cond)

    for expr in TopologicalSorter(waits_for).static_order():
        step = expr.with_children([new[x] for x in operands[expr]]) if operands[expr] else expr
        if expr in accesses:
            step = build.select(without_flags(needed[expr]), step, build.const(0, step.type))
        new[expr] = step
    return [(step, expr if needed[expr] is build.TRUE else None) for expr, step in new.items()]


class _Side(NamedTuple):
    """One side of a `Select`: where its condition `holds`, or where it does not."""

    cond: Expr
    holds: bool


def _when_needed(
    roots: Sequence[Expr], operands: _Graph
) -> tuple[dict[Expr, Expr], dict[Expr, _Side]]:
    """When each node that reads is evaluated, in terms of a flag for each side of a `Select`."""
    needed: dict[Expr, Expr] = dict.fromkeys(operands, build.FALSE)
    needed.update(dict.fromkeys(roots, build.TRUE))
    flags: dict[Expr, _Side] = {}
    #: For each node, the flags whose conditions always evaluate it.
    decides: dict[Expr, list[ir.Var]] = defaultdict(list)

    def certain_reads(expr: Expr) -> list[Expr]:
        return [x for x in operands[expr][: 1 if branches(expr) else None] if x.reads]

    for expr in reversed(list(TopologicalSorter(operands).static_order())):
        # Where such a flag is set the node was needed anyway, to work the flag out.
        needed[expr] = substitute(needed[expr], dict.fromkeys(decides[expr], build.FALSE))
        for position, operand in enumerate(operands[expr]):
            if not operand.reads:
                continue
            here = needed[expr]
            if position and branches(expr):
                flag, cond = ir.Var("taken", ir.BOOL), expr.children[0]
                flags[flag], here = _Side(cond, position == 1), build.all_of([here, flag])
                for part in _graph([cond], certain_reads):
                    decides[part].append(flag)
            needed[operand] = build.any_of([needed[operand], here])
    return needed, flags


def _graph(roots: Iterable[Expr], operands_of: Callable[[Expr], Sequence[Expr]]) -> _Graph:
    graph: _Graph = {}
    for expr in (todo := list(roots)):  # grows as it is read
        if expr not in graph:
            graph[expr] = operands_of(expr)
            todo += graph[expr]
    return graph
