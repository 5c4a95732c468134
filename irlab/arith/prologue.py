"""What a function's body may take for granted, since its prologue has checked it."""

from __future__ import annotations

from functools import reduce

from irlab import ir
from irlab.arith.facts import Facts
from irlab.ir import build


def prologue_facts(function: ir.Function) -> Facts:
    """No extent of an array is negative, and the checks of scalar arguments have passed."""
    arrays = [param for param in function.params if isinstance(param, ir.Buffer)]
    extents = dict.fromkeys(extent for array in arrays for extent in array.extents if extent.uses)
    known = [build.at_most(0, extent) for extent in sorted(extents, key=lambda x: x.depth)]
    for stmt in function.prologue:
        if isinstance(stmt, ir.Check) and stmt.error == "argument":
            known += [stmt.cond] if all(isinstance(x, ir.Var) for x in stmt.cond.uses) else []
    return reduce(Facts.assuming, known, Facts())
