"""Borders: away from the ends of a row, a clamp, a wrap or a test for padding has only one case.

    for i in vectorized(8):                      if 1 <= o*8:
        B[o*8 + i] = A[max(o*8 + i - 1, 0)]  ->      for i in vectorized(8):
                                                         B[o*8 + i] = A[o*8 + i - 1]

The gather has become a plain load. This file finds that interior, and `tails` cuts loops at it.
Which case is the usual one is a guess, from typical sizes. A wrong guess only loses the gain.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf
from typing import NamedTuple

from irlab import ir
from irlab.arith import Facts, Linear, linear
from irlab.arith.interval import LOW, Interval, Relaxation, half_open
from irlab.ir import INDEX, Body, Expr, build
from irlab.ir.expr import Symbol
from irlab.ir.visit import (
    bottom_up,
    expressions,
    map_bodies,
    map_expressions,
    statements,
    subexpressions,
)
from irlab.passes.cleanup import cleaned
from irlab.recursion import recursive

_TYPICAL_SIZE = 4096
_CLAMPS = ("min", "max")
#: A test is a border if it fails for at most this many vectors, or for a third of the way.
_WIDEST_BORDER = 2
#: An index with a larger part than this, or an interior with more sides, is no stencil's.
_LARGEST_ATOM, _MOST_SIDES = 24, 12


class Interior(NamedTuple):
    """`loop` does what the vector loop it comes from does, wherever each of `rows` is `>= 0`."""

    loop: ir.For
    rows: tuple[Linear, ...]


class Borders:
    """Finds the interiors of one function's vector loops. `facts` hold all through it."""

    def __init__(self, function: ir.Function, facts: Facts) -> None:
        self._facts = facts
        arrays = [param for param in function.params if isinstance(param, ir.Buffer)]
        self._sizes = [x for array in arrays for x in subexpressions(*array.extents)]
        self._irregular: dict[ir.For, int] = {}
        self._found: dict[ir.For, Interior | None] = {}

    def may_be_in(self, loop: ir.For) -> bool:
        """A quick test, which most vector loops fail."""
        if loop not in self._irregular:
            self._irregular[loop] = _count_irregular(loop)
        return self._irregular[loop] > 0

    def interior(self, loop: ir.For, around: Sequence[ir.For], room: int = 1) -> Interior | None:
        """The interior of `loop`, if the loops `around` it go on there for `room` more vectors."""
        if not self.may_be_in(loop):
            return None
        typical = self._typical(around)
        if loop not in self._found:
            self._found[loop] = self._search(loop, typical)
        found, lanes = self._found[loop], build.as_int(loop.stop) or 0
        ranges = map(typical.range, found.rows if found else ())
        return found if all(low >= 0 or high >= room * lanes for low, high in ranges) else None

    def _typical(self, loops: Sequence[ir.For]) -> Facts:
        facts = Facts()
        for size in self._sizes:
            if isinstance(size, ir.Var) and size.type == INDEX:
                facts = facts.within(size, ir.Const(_TYPICAL_SIZE), ir.Const(_TYPICAL_SIZE + 1))
        for loop in loops:
            facts = facts.within(loop.var, loop.start, loop.stop)
        return facts

    def _search(self, loop: ir.For, typical: Facts) -> Interior | None:
        search = _Search(loop, self._facts)
        body = search.body(loop.body, *_inside(loop, {}, typical))
        if not 0 < len(search.rows) <= _MOST_SIDES:
            return None
        plain = replace(loop, body=cleaned(body, self._facts, loop.var))
        gains = _count_irregular(plain) < self._irregular[loop]
        return Interior(plain, tuple(search.rows.values())) if gains else None


def _count_irregular(loop: ir.For) -> int:
    """How many indices are no ramps, and how many choices differ by lane, in a vector loop."""
    indices: list[Expr] = []
    choices: list[Expr] = []
    for stmt in statements(loop.body):
        if isinstance(stmt, ir.Store):
            indices += stmt.indices
        elif isinstance(stmt, ir.If | ir.For):
            choices += expressions(stmt)
        for expr in subexpressions(*expressions(stmt), only_reading=True):
            if isinstance(expr, ir.Load):
                indices += expr.indices
            elif isinstance(expr, ir.Select):
                choices.append(expr.cond)
    moving = (x for x in indices if loop.var in x.uses and x.type == INDEX)
    gathers = [index for index in moving if linear(index).split(loop.var) is None]
    # Without its clamp, `max(x // 2 - 1, 0)` is still no ramp, but it is one load and a shuffle.
    parts = subexpressions(*(index for index in gathers if not index.reads))
    choices += [x for x in parts if isinstance(x, ir.Select) or getattr(x, "op", "") in _CLAMPS]
    return len(gathers) + sum(loop.var in choice.uses for choice in choices)


#: The range of the lane, and of each variable that is bound inside the vector loop.
_Inner = dict[ir.Var, Interval]


def _inside(loop: ir.For, inner: _Inner, typical: Facts) -> tuple[_Inner, Facts]:
    ranges = {**inner, loop.var: half_open(loop.start, loop.stop)}
    return ranges, typical.within(loop.var, loop.start, loop.stop)


class _Search:
    """Replaces each choice that depends on the lane by its usual case, noting what that assumes."""

    def __init__(self, loop: ir.For, facts: Facts) -> None:
        self.lane, self.lanes, self.facts = loop.var, build.as_int(loop.stop) or 0, facts
        #: Of rows that differ only by a constant, the strictest.
        self.rows: dict[object, Linear] = {}

    @recursive
    def body(self, body: Body, inner: _Inner, typical: Facts) -> Body:
        result = []
        for stmt in body:
            if not isinstance(stmt, ir.Guard | ir.Tensorized):
                rule = partial(self.usual, Relaxation(inner, self.facts), typical, stmt)
                stmt = map_expressions(stmt, bottom_up(rule))
            if isinstance(stmt, ir.Let):
                inner = {**inner, stmt.var: Interval((), ())}
            elif not isinstance(stmt, ir.Tensorized):
                ranges, guess = (
                    _inside(stmt, inner, typical) if isinstance(stmt, ir.For) else (inner, typical)
                )
                stmt = map_bodies(stmt, partial(self.body, inner=ranges, typical=guess))
            result.append(stmt)
        return tuple(result)

    def usual(self, inner: Relaxation, typical: Facts, stmt: ir.Stmt, expr: Expr) -> Expr:
        """The usual case of one operation of `stmt`, or else `expr` itself."""
        if not (isinstance(expr, ir.Binary) and expr.a.type == INDEX and self.lane in expr.uses):
            return expr
        if expr.reads or expr.op in ("+", "-", "*"):
            return expr
        op, a, b = expr.op, linear(expr.a), linear(expr.b)
        if any(atom.size > _LARGEST_ATOM for atom in (*a.terms, *b.terms)):
            return expr
        if op in ("%", "truncmod"):
            return self.unwrapped(a, b, inner, typical, signed=op == "%") or expr
        if op == "&" and not b.terms and b.constant > 0 and (b.constant + 1).bit_count() == 1:
            return self.unwrapped(a, b + 1, inner, typical, signed=True) or expr
        cases = _cases(expr, b - a)
        usual = [case for case in cases if self.is_usual(case[0], typical)]
        moving = [case for case in cases if self.lane in case[1].uses]
        is_a_guess = any(isinstance(name, Symbol) for name in expr.uses)
        if len(moving) == 1 and (not usual or (is_a_guess and not isinstance(stmt, ir.For))):
            usual = moving  # a clamped index is meant to move, however wide its border
        return next((value for row, value in usual if self.assume([row], inner)), expr)

    def unwrapped(
        self, value: Linear, period: Linear, inner: Relaxation, typical: Facts, signed: bool
    ) -> Expr | None:
        """`value % period` without the `%`, for vectors in which it does not wrap round."""
        (low, high), (size, most) = typical.range(value), typical.range(period)
        if period.mentions((self.lane,)) or most < 2 * self.lanes:
            return None
        candidates = []
        if -inf < low <= high < inf and 0 < size == most:
            # A stencil's index stays in one period, except at the ends.
            rest = value - period * int((low + high) // (2 * size))
            if self.is_usual(rest, typical) and self.is_usual(period - rest - 1, typical):
                candidates.append((rest, [rest]))
        for least in inner.bounds(value, LOW)[:1]:
            # Otherwise one scalar `%` finds where the vector starts.
            start = linear(build.floormod(least.to_expr(), period.to_expr()))
            candidates.append((start + value - least, []))
        for rest, rows in candidates:
            if self.assume([*rows, period - rest - 1, *([] if signed else [value])], inner):
                return rest.to_expr()
        return None

    def is_usual(self, row: Linear, typical: Facts) -> bool:
        """Whether `row >= 0` fails only at a border."""
        low, high = typical.range(row)
        border = _WIDEST_BORDER * self.lanes * abs(row.terms.get(self.lane, 1))
        return high < inf and -low <= min(max(border, high / 2), high)

    def assume(self, rows: list[Linear], inner: Relaxation) -> bool:
        """Require `rows` of every lane and inner iteration, if that can be tested beforehand."""
        worst = [inner.bounds(row, LOW) for row in rows]
        if not all(worst):
            return False
        for row, *_ in worst:
            known = self.rows.setdefault(terms := row.key()[0], row)
            self.rows[terms] = min(known, row, key=lambda x: x.constant)
        return True


def _cases(expr: ir.Binary, gap: Linear) -> list[tuple[Linear, Expr]]:
    """The values that `expr` may have, each with a row that makes it so. `gap` is `b - a`."""
    match expr.op:
        case "min":
            return [(gap, expr.a), (-gap, expr.b)]
        case "max":
            return [(gap, expr.b), (-gap, expr.a)]
        case "<":
            return [(gap - 1, build.TRUE), (-gap, build.FALSE)]
        case "<=":
            return [(gap, build.TRUE), (-gap - 1, build.FALSE)]
        case "==" | "!=":
            apart = build.TRUE if expr.op == "!=" else build.FALSE
            return [(gap - 1, apart), (-gap - 1, apart)]
    return []
