"""Making sure that the arrays passed are as the signature says, whatever its prologue does."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from irlab import ir
from irlab.arith import linear
from irlab.ir import ArrayInfo, Expr, build
from irlab.ir.canonical import Canonical
from irlab.ir.prologue import usual_check
from irlab.ir.visit import substitute


def with_argument_checks(function: ir.Function) -> ir.Function:
    """`function`, with a check of each extent and stride that it neither reads nor checks."""
    canonical, values = Canonical(), dict[ir.Var, Expr]()
    present = {
        build.TRUE,
        *(canonical(x.cond) for x in function.prologue if isinstance(x, ir.Check)),
    }
    for stmt in function.prologue:
        if isinstance(stmt, ir.Let):
            values[stmt.var] = substitute(stmt.value, values)
    missing = [
        check
        for declared, actual, check in _promises(function)
        if canonical(check.cond) not in present
        and linear(substitute(declared, values)).key() != linear(actual).key()
    ]
    return replace(function, prologue=(*function.prologue, *missing)) if missing else function


def _promises(function: ir.Function) -> Iterator[tuple[Expr, Expr, ir.Check]]:
    """Each declared extent and stride, what it must equal, and the check that it does."""
    for array in (param for param in function.params if isinstance(param, ir.Buffer)):
        for axis, stride in enumerate(array.element_strides):
            shape, strides = ArrayInfo(array, "shape", axis), ArrayInfo(array, "strides", axis)
            yield array.extents[axis], shape, usual_check(function, shape)
            if not array.broadcast:
                yield stride, strides, usual_check(function, strides)
                continue
            actual = build.select(build.equal(shape, 1), build.ZERO, strides)
            message = f"{array.label}'s stride on axis {axis} must be ", actual, "."
            yield stride, actual, ir.Check(build.equal(stride, actual), "argument", message)
