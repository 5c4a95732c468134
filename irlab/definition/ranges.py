"""What is known of an integer's range while a body is still being written."""

from __future__ import annotations

from typing import Any, Self

from irlab import ir
from irlab.arith import Facts
from irlab.arith.ranges import Range
from irlab.ir import build


class Natural(ir.Var):
    """A variable that is never negative."""

    __slots__ = ()


class AxisVar(ir.Var):
    """The variable of a user's axis. It knows its range, which expressions of it do not."""

    __slots__ = ("start", "stop")
    start: ir.Expr
    stop: ir.Expr

    def __new__(cls, name: str, start: ir.Expr, stop: ir.Expr) -> Self:
        var = super().__new__(cls, name)
        object.__setattr__(var, "start", start)
        object.__setattr__(var, "stop", stop)
        return var

    def __reduce__(self) -> tuple[Any, ...]:
        return AxisVar, (self.name, self.start, self.stop)


def variables_behind(*nodes: ir.Expr) -> list[ir.Var]:
    """The variables in `nodes` and in the ranges of their axes; outer axes before inner ones."""
    found: set[ir.Var] = set()
    for node in (waiting := list(nodes)):  # grows as it is read
        new = {x for x in node.uses if isinstance(x, ir.Var)} - found
        found |= new
        waiting += [end for x in new if isinstance(x, AxisVar) for end in (x.start, x.stop)]
    return sorted(found, key=lambda var: var.order)


def facts_about(*nodes: ir.Expr) -> Facts:
    """What holds of the axes and sizes in `nodes` wherever they are evaluated."""
    facts = Facts()
    for var in variables_behind(*nodes):
        if isinstance(var, AxisVar):
            facts = facts.within(var, var.start, var.stop)
        elif isinstance(var, Natural):
            facts = facts.assuming(build.at_most(0, var))
    return facts


def range_of(node: ir.Expr) -> Range:
    """Constant bounds on an integer; for a vector, those of its type."""
    return facts_about(node).range_of(node) if node.type.lanes == 1 else node.type.limits


def never_negative(node: ir.Expr) -> bool:
    if isinstance(node, ir.Call) and node.name == "abs":
        return True  # but for the least integer, which overflows
    if range_of(node)[0] >= 0:
        return True
    return node.type == ir.INDEX and facts_about(node).proves(build.at_most(0, node))
