"""Upper bounds on how much work code does, in units of roughly one instruction.

They decide which loops listen for Ctrl-C, whether a call is worth releasing the GIL for, and
whether a parallel loop is worth waking threads for. No result depends on them.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from functools import reduce

from irlab import ir
from irlab.arith import Facts, linear
from irlab.arith.ranges import ANYTHING, Range, range_from_operands
from irlab.ir.build import binary, cast, const
from irlab.ir.visit import bodies, expressions, subexpressions

#: For each variable bound inside the code, a bound on its absolute value, if there is one.
_Sizes = dict[ir.Var, ir.Expr | None]

_MATH_COST, _FMOD_COST, _EXTERN_COST = 32, 256, 1024


class Work:
    """The work in one function. Calls to the `unbounded` externs may take any time at all.

    `known` has the work of those externs whose code tells it. The others' is a guess.
    """

    def __init__(
        self,
        function: ir.Function,
        unbounded: Collection[str],
        known: Mapping[str, int] | None = None,
    ) -> None:
        self._externs = {**(known or {}), **dict.fromkeys(unbounded, math.inf)}
        self._own: dict[ir.Stmt, float] = {}
        #: For each loop, constant bounds on its iterations and on the work in one. Often infinite.
        self.trips: dict[ir.For, float] = {}
        self.per_iteration: dict[ir.For, float] = {}
        self._measure(function.body, {})

    def of_loop(self, loop: ir.For) -> float:
        return self.trips[loop] and self.trips[loop] * self.per_iteration[loop]

    def at_run_time(self, body: ir.Body) -> ir.Expr:
        """A bound on the work in `body`, as a float64 of the variables that are set before it."""
        total = self._total(body, {})
        return _float(math.inf) if total is None else total

    def _measure(self, body: ir.Body, ranges: dict[ir.Expr, Range]) -> float:
        total, ranges = 0.0, dict(ranges)
        for stmt in body:
            self._own[stmt] = sum(map(self._cost, subexpressions(*expressions(stmt))))
            total += self._own[stmt]
            if isinstance(stmt, ir.For):
                inside = _range(stmt.start, ranges)[0], _range(stmt.stop, ranges)[1] - 1
                trips = min(inside[1] + 1 - inside[0], _length(stmt.start, stmt.stop))
                self.trips[stmt] = max(trips, 0)
                self.per_iteration[stmt] = 1 + self._measure(
                    stmt.body, {**ranges, stmt.var: inside}
                )
                total += self.of_loop(stmt)
            elif isinstance(stmt, ir.Let):
                ranges[stmt.var] = _range(stmt.value, ranges)
            else:
                total += max([self._measure(side, ranges) for side in bodies(stmt)], default=0)
        return total

    def _cost(self, expr: ir.Expr) -> float:
        if isinstance(expr, ir.Extern) and not expr.name.startswith("llvm."):
            return self._externs.get(expr.name, _EXTERN_COST)
        if isinstance(expr, ir.Binary) and expr.op == "truncmod" and expr.type.is_float:
            return expr.type.lanes * _FMOD_COST  # the C library's, which may go a bit at a time
        registers = (expr.type.lanes + 15) // 16 if expr.children else 0
        return registers * _MATH_COST if isinstance(expr, ir.Call) else registers

    def _total(self, body: ir.Body, sizes: _Sizes) -> ir.Expr | None:
        sizes = dict(sizes)
        terms: list[ir.Expr | None] = [_float(sum(self._own[stmt] for stmt in body))]
        for stmt in body:
            if isinstance(stmt, ir.For):
                terms.append(self._loop_total(stmt, sizes))
            elif isinstance(stmt, ir.Let):
                sizes[stmt.var] = _size(stmt.value, sizes)
            else:
                terms += [self._total(side, sizes) for side in bodies(stmt)]
        return _combine("+", *terms)

    def _loop_total(self, loop: ir.For, sizes: _Sizes) -> ir.Expr | None:
        if math.isfinite(self.of_loop(loop)):
            return _float(self.of_loop(loop))
        reach = _combine("+", _size(loop.start, sizes), _size(loop.stop, sizes))
        trips = _float(self.trips[loop]) if math.isfinite(self.trips[loop]) else reach
        iteration = _combine("+", _float(1), self._total(loop.body, {**sizes, loop.var: reach}))
        return _combine("*", trips, iteration)


def _length(start: ir.Expr, stop: ir.Expr) -> float:
    """A bound on `stop - start`. A tile or a leftover has one, wherever it lies."""
    most = Facts().greatest(linear(stop) - linear(start))
    # A type's own range is no use: the value at run time says far more.
    return math.inf if most is None or most >= ir.INT32.limits[1] else most


def _range(expr: ir.Expr, ranges: dict[ir.Expr, Range]) -> Range:
    """Constant bounds on an index."""
    if expr.type != ir.INDEX or expr.size > 100:
        return ANYTHING
    return ranges.get(expr) or range_from_operands(expr, lambda operand: _range(operand, ranges))


def _size(expr: ir.Expr, sizes: _Sizes) -> ir.Expr | None:
    """A bound on the absolute value of an index."""
    if expr.reads or expr.type.lanes > 1 or not expr.type.is_integer or expr.size > 100:
        return None
    if sizes.keys().isdisjoint(expr.uses):
        value = cast(expr, ir.FLOAT64)
        return _float(abs(value.value)) if isinstance(value, ir.Const) else ir.Call("abs", (value,))
    match expr:
        case ir.Var():
            return sizes[expr]
        case ir.Binary("//" | "truncdiv", a, ir.Const(divisor)) if divisor:
            return _combine("+", _combine("/", _size(a, sizes), _float(abs(divisor))), _float(1))
        case ir.Binary("+" | "-" | "min" | "max" | "//" | "truncdiv" | "%" | "truncmod", a, b):
            return _combine("+", _size(a, sizes), _size(b, sizes))
        case ir.Binary("*", a, b):
            return _combine("*", _size(a, sizes), _size(b, sizes))
    return None


def _float(number: float) -> ir.Expr:
    return const(number, ir.FLOAT64)


def _combine(op: str, *terms: ir.Expr | None) -> ir.Expr | None:
    known = [term for term in terms if term is not None]
    if len(known) < len(terms):
        return None
    if op == "+":  # this runs in every call, so the constants are added up here
        constant = sum(term.value for term in known if isinstance(term, ir.Const))
        known = [term for term in known if not isinstance(term, ir.Const)]
        known += [_float(constant)] if constant or not known else []
    return reduce(lambda a, b: binary(op, a, b), known)
