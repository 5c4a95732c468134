"""Keeping lines short, by naming parts of a statement on the lines above it: `A.at := i*8 + j`.

No line is then long, so a listing grows with the number of distinct nodes, however they are shared.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial

from irlab.ir.expr import Expr, Load, Select
from irlab.ir.names import unquoted
from irlab.ir.printer import ExprPrinter
from irlab.ir.visit import subexpressions

WIDTH = 84
#: A load named above its if_then_else would look certain, so it stays unless the line is this long.
_WIDTH_WITH_CONDITIONS = 240
_SHORTEST_PART = 18
_MOST_NODES_TO_MEASURE = 200


def named_parts(
    printer: ExprPrinter, roots: Sequence[Expr], line: Callable[[], str], stored: Load | None
) -> list[str]:
    """Name the masks and longest indices in `roots`, then other parts, until `line` is short.

    Returns the lines that define the new names. `stored` is the place that the statement writes.
    """
    nodes = {node: place for place, node in enumerate(subexpressions(*roots))}
    aliases = printer.aliases
    printer.forget([part for part in aliases if part not in nodes])
    conditional = _conditional_reads(nodes)
    roles: dict[Expr, str] = {}
    for access in (stored, *nodes):
        if isinstance(access, Load):
            for part, role in _roles(access, unquoted(printer.name(access.buffer))).items():
                roles.setdefault(part, role)
    fresh: list[Expr] = []

    def fit(text: Callable[[], str], candidates: Iterable[Expr]) -> None:
        if (length := len(text())) <= WIDTH:
            return
        for part in sorted(candidates, key=lambda part: -len(printer.operand(part))):
            too_long = length > (_WIDTH_WITH_CONDITIONS if part in conditional else WIDTH)
            is_nameable = part.children and part not in aliases
            if too_long and is_nameable and len(printer.operand(part)) >= _SHORTEST_PART:
                aliases[part] = printer.names.of((part, "part"), roles.get(part, "part"))
                fresh.append(part)
                length = len(text())

    def spelled_out(part: Expr) -> str:
        return printer.spelled_out(part)[0]

    if sum(root.size for root in roots) <= _MOST_NODES_TO_MEASURE:
        fit(line, roles)
    for node in nodes:  # operands first, so no text measured here is much longer than a line
        if node.depth > 2:
            fit(partial(spelled_out, node), node.children)
    return [
        f"{aliases[part]} := {spelled_out(part)}" for part in sorted(fresh, key=nodes.__getitem__)
    ]


def _conditional_reads(nodes: Collection[Expr]) -> set[Expr]:
    lazy = [x for x in nodes if isinstance(x, Select) and x.cond.type.lanes == 1]
    return set(subexpressions(*(side for x in lazy for side in x.children[1:]), only_reading=True))


def _roles(access: Load, name: str) -> dict[Expr, str]:
    """What to call the indices and the mask of an access."""
    indices = access.indices
    roles = {x: f"{name}.at{n if len(indices) > 1 else ''}" for n, x in enumerate(indices)}
    return roles if access.mask is None else {**roles, access.mask: "live"}
