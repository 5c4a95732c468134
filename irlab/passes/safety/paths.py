"""A load under if_then_else need be in range only when the conditions lead to it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce

from irlab import ir
from irlab.ir import Expr, build
from irlab.ir.canonical import connective
from irlab.passes.safety.knowledge import Known

#: A condition, and the end of a sentence on what is wrong if it fails.
Need = tuple[Expr, tuple[str | Expr, ...]]
Place = ir.Load | ir.Address
#: An expression, and the conditions under which it is evaluated.
_Visit = tuple[Expr, tuple[Expr, ...]]

_VISITS_PER_NODE = 8


def needs_of_reads(
    roots: Sequence[_Visit],
    known: Known,
    assuming: Callable[[Known, Expr], Known],
    needs: Callable[[Place, Known], Iterable[Need]],
) -> list[Need]:
    """What is to be checked, in the order of evaluation. So each check's own loads are safe."""
    #: Each node with an access in it that `known` alone does not prove, and what that one needs.
    doubtful: dict[Expr, list[Need]] = {}
    for expr in ir.subexpressions(*(root for root, _ in roots), only_reading=True):
        own = list(needs(expr, known)) if isinstance(expr, Place) else []
        if own or any(child in doubtful for child in expr.children):
            doubtful[expr] = own
    roots = [visit for visit in roots if visit[0] in doubtful]
    stack = [(*visit, reduce(assuming, visit[1], known), False) for visit in reversed(roots)]
    found: list[Need] = []
    seen: set[_Visit] = set()
    while stack:
        expr, conds, there, operands_done = stack.pop()
        if operands_done and isinstance(expr, Place):
            found += [(_if_all(conds, cond), message) for cond, message in needs(expr, there)]
        if any((expr, conds[:n]) in seen for n in range(len(conds) + 1)):
            continue
        seen.add((expr, conds))
        if len(seen) > _VISITS_PER_NODE * len(doubtful):  # sharing can double the paths each time
            fine = _all_in_range(doubtful)
            message = ("reads an array where it has no element.",)
            return [(_if_all(conds, fine[root]), message) for root, conds in roots]
        stack.append((expr, conds, there, True))
        tests = (None, expr.children[0], build.negate(expr.children[0])) if _is_lazy(expr) else ()
        for position, child in reversed(list(enumerate(expr.children))):
            if child in doubtful and tests and (test := tests[position]):
                stack.append((child, (*conds, test), assuming(there, test), False))
            elif child in doubtful:
                stack.append((child, conds, there, False))
    return found


def _all_in_range(doubtful: dict[Expr, list[Need]]) -> dict[Expr, Expr]:
    """For each node, one condition of the same shape: that evaluating it stays in range."""
    fine: dict[Expr, Expr] = {}
    for expr, own in doubtful.items():
        parts = [fine.get(child, build.TRUE) for child in expr.children]
        if _is_lazy(expr):
            parts[1:] = [build.select(expr.children[0], *parts[1:])]
        parts += [cond for cond, _ in own]
        different = [part for part in dict.fromkeys(parts) if part is not build.TRUE]
        fine[expr] = reduce(partial(connective, "and"), different or [build.TRUE])
    return fine


def _is_lazy(expr: Expr) -> bool:
    return isinstance(expr, ir.Select) and expr.cond.type.lanes == 1


def _if_all(conds: Sequence[Expr], then: Expr) -> Expr:
    return reduce(lambda rest, cond: build.select(cond, rest, build.TRUE), reversed(conds), then)
