"""Conditions on sizes that a call must meet, and the one that storing an index as int32 needs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from irlab import ir
from irlab.arith import simplify
from irlab.definition.axes import Axis
from irlab.definition.expr import condition_node, node_of, stored_node
from irlab.definition.ranges import AxisVar, facts_about, range_of, variables_behind
from irlab.errors import DefinitionError
from irlab.ir import BOOL, INDEX, INT32, INT64, build
from irlab.ir.expr import Symbol
from irlab.ir.visit import substitute

#: With more axes than this, only the first and the last corner of their box are tried.
_MOST_AXES = 4


class Requirement(NamedTuple):
    """Each call checks `cond`, and is refused with the sentence `problem` if it fails."""

    cond: ir.Expr
    problem: str


def parse_requirements(given: object) -> list[Requirement]:
    """A compute's `requires`."""
    if not isinstance(given, list | tuple) or not all(
        isinstance(pair, tuple) and len(pair) == 2 and isinstance(pair[1], str) for pair in given
    ):
        raise DefinitionError(
            f"requires must be a list of (condition, message), not {given!r}.",
            'Write requires=[(n % 4 == 0, "n must be a multiple of 4.")].',
        )
    requirements = [Requirement(condition_node(cond), problem) for cond, problem in given]
    for cond, problem in requirements:
        if cond.type != BOOL or cond.reads or not all(isinstance(x, Symbol) for x in cond.uses):
            raise DefinitionError(
                f"The requirement `{cond}` depends on more than sizes and scalar arguments.",
                "It is checked once for a call, before anything is read.",
            )
        if cond is build.FALSE:
            raise DefinitionError(problem)
    return [each for each in requirements if each.cond is not build.TRUE]


def element_node(value: object, where: ir.Expr = build.TRUE) -> ir.Expr:
    """`value` as an element. One made of axes alone is int64 if their ranges show that it must."""
    node = node_of(value)
    if node.type == INDEX and not _depends_on_data(node):
        too_wide = INT32.limits[1] < max(map(abs, range_of(node))) < math.inf
        if (too_wide and where is build.TRUE) or _fits_at_corners(node, where) is build.FALSE:
            return build.cast(node, INT64)
    return stored_node(value)


def _depends_on_data(node: ir.Expr) -> bool:
    axes = [x for x in variables_behind(node) if isinstance(x, AxisVar)]
    return node.reads or any(x.start.reads or x.stop.reads for x in axes)


def int32_requirements(
    value: object, element: ir.Expr, axes: Sequence[Axis], where: ir.Expr = build.TRUE
) -> Iterator[Requirement]:
    """What keeps arithmetic on axes and sizes from being cut short when it becomes `element`."""
    node = node_of(value)
    if node.type != INDEX or element.type != INT32:
        return
    for index in _choices(node):
        cond = _fits_at_corners(index, where, axes)
        problem = f'`{index}` does not fit in int32. Convert it with .astype("int64").'
        if cond is build.FALSE:
            raise DefinitionError(problem)
        if cond is not build.TRUE and all(isinstance(x, Symbol) for x in cond.uses):
            yield Requirement(cond, problem)


def _choices(node: ir.Expr) -> Iterator[ir.Expr]:
    """The values that data may choose `node` from, but for those that are data, which wraps."""
    seen = {node}
    for choice in (waiting := [node]):  # grows as it is read
        if not choice.reads:
            yield choice
        elif isinstance(choice, ir.Select):
            waiting += [side for side in choice.children[1:] if side not in seen]
            seen.update(choice.children[1:])


def _fits_at_corners(index: ir.Expr, where: ir.Expr, axes: Sequence[Axis] = ()) -> ir.Expr:
    """Whether `index` fits in int32 with each of its axes at its first or its last value.

    A bound over the whole box could be too wide, and refuse a call that is right.
    """
    low, high = range_of(index)
    if INT32.limits[0] <= low and high <= INT32.limits[1]:
        return build.TRUE
    fits = build.all_of(
        [build.at_most(INT32.limits[0], index), build.at_most(index, INT32.limits[1])]
    )
    fits = simplify(fits, facts_about(index))
    counted = build.all_of(cond for cond in build.conjuncts(where) if not cond.reads)
    inner_first = [x for x in variables_behind(fits, counted)[::-1] if isinstance(x, AxisVar)]
    others = [x.node for x in axes if x.node not in inner_first and isinstance(x.node, AxisVar)]
    exists = [build.less(x.start, x.stop) for x in (*inner_first, *others)]
    exists = [c for c in exists if all(isinstance(x, Symbol) or x in inner_first for x in c.uses)]
    holds = build.any_of([*map(build.negate, [*exists, counted]), fits])
    count = len(inner_first)
    corners = product((0, 1), repeat=count) if count <= _MOST_AXES else [[0] * count, [1] * count]
    conds = []
    for corner in corners:
        cond = holds
        for var, is_last in zip(inner_first, corner, strict=True):
            cond = substitute(cond, {var: build.sub(var.stop, 1) if is_last else var.start})
        conds.append(simplify(cond, facts_about(cond)))
    return build.all_of(dict.fromkeys(conds))
