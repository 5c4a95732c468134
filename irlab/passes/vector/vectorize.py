"""Vectorization: a loop over lanes becomes straight-line code on vectors.

What is the same in every lane stays scalar. An index that moves steadily becomes a ramp. A
condition that differs between lanes becomes a mask on the loads and stores beneath it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from irlab import ir
from irlab.arith import Facts, Linear, linear, simplify
from irlab.arith.linear import inequalities
from irlab.ir import INDEX, Body, Expr, LoopKind, build
from irlab.ir.predication import emit_shared
from irlab.ir.sharing import visit_sharing
from irlab.ir.visit import (
    expressions,
    is_heavily_shared,
    map_bodies,
    statements,
    subexpressions,
    substitute,
)
from irlab.passes.base import Context, lowering_pass
from irlab.passes.cleanup import map_nested
from irlab.passes.events import Scalarized
from irlab.recursion import recursive


@lowering_pass("vectorize", "A vectorized loop becomes ramps, broadcasts, gathers and masks.")
def vectorize(function: ir.Function, ctx: Context) -> ir.Function:
    return replace(function, body=_body(function.body, ctx.facts, ctx))


def _body(body: Body, facts: Facts, ctx: Context) -> Body:
    result: list[ir.Stmt] = []
    for stmt in body:
        if not (isinstance(stmt, ir.For) and stmt.kind is LoopKind.VECTORIZED):
            result.append(map_nested(stmt, facts, partial(_body, ctx=ctx)))
        elif (obstacle := _obstacle(stmt)) is not None:
            ctx.report(Scalarized(stmt, obstacle))
            result.append(replace(stmt, kind=LoopKind.SERIAL))
        else:
            result += _Vectorizer(stmt, facts).body(stmt.body, _Lanes())
    return tuple(result)


def _obstacle(loop: ir.For) -> ir.Stmt | None:
    """A statement that must run one lane at a time."""
    for stmt in statements(loop.body):
        if isinstance(stmt, ir.Guard) and stmt.tail == "guard" and loop.var in stmt.cond.uses:
            return stmt
        reading = subexpressions(*expressions(stmt), only_reading=True)
        if any(isinstance(expr, ir.Extern) for expr in reading):
            return stmt
    return None


@dataclass(frozen=True)
class _Lanes:
    """Which lanes are running. Between statements at least one is; under a `Select` maybe none."""

    mask: Expr | None = None
    maybe_none: bool = False

    def only(self, cond: Expr, maybe_none: bool = False) -> _Lanes:
        return _Lanes(cond if self.mask is None else ir.Binary("&", self.mask, cond), maybe_none)


class _Vectorizer:
    """Rewrites the body of one loop, whose variable `lane` runs from 0 to `count`."""

    def __init__(self, loop: ir.For, facts: Facts) -> None:
        self.facts = facts
        self.lane = loop.var
        self.count = build.as_int(loop.stop) or 0
        #: The vector that stands for each name whose value differs between lanes.
        self.vectors: dict[ir.Var, ir.Var] = {}
        #: Storage allocated inside the loop gets a slot per lane.
        self.private: dict[ir.Buffer, ir.Buffer] = {}
        self.varying: set[ir.Var | ir.Buffer] = {loop.var}
        self.known: dict[Expr, Expr] = {}
        self.done: dict[tuple[Expr, _Lanes], Expr] = {}

    def varies(self, *exprs: Expr) -> bool:
        return any(not self.varying.isdisjoint(expr.uses) for expr in exprs)

    @recursive
    def body(self, body: Body, lanes: _Lanes) -> Body:
        return tuple([new for stmt in body for new in self.statement(stmt, lanes)])

    def statement(self, stmt: ir.Stmt, lanes: _Lanes) -> Body:
        match stmt:
            case ir.Store(buffer, (index,), value):
                buffer, address = self.address(buffer, index, lanes)
                vector = self.whole(value, lanes)
                return (ir.Store(buffer, (address,), vector, lanes.mask, origin=stmt.origin),)
            case ir.Let(var, value) if self.varies(value):
                value = self.whole(value, lanes)
                self.vectors[var] = ir.Var(var.name, value.type)
                self.varying.add(var)
                self.done.clear()
                return (replace(stmt, var=self.vectors[var], value=value),)
            case ir.Allocate(buffer):
                extents = build.element_count(buffer), build.const(self.count)
                strides = build.compact_strides(extents)
                self.private[buffer] = ir.Buffer(buffer.name, buffer.type, extents, strides)
                self.varying.add(buffer)
                self.done.clear()
                return (replace(stmt, buffer=self.private[buffer]),)
            case ir.Guard(cond, body) if self.varies(cond):
                return self.masked(stmt, cond, body, lanes)
            case ir.If(cond, body, otherwise) if self.varies(cond):
                opposite = self.masked(stmt, build.negate(cond), otherwise, lanes)
                return (*self.masked(stmt, cond, body, lanes), *opposite)
            case ir.For(_, start, stop) if self.varies(start, stop):
                return self.ragged_loop(stmt, lanes)
            case ir.Check():
                return (self.check(stmt, lanes),)
            case ir.Prefetch(_, (index,)):
                first = substitute(index, {self.lane: build.ZERO})
                hinted = not self.varies(first) and stmt.buffer not in self.private
                return (replace(stmt, indices=(first,)),) if hinted else ()
        return (map_bodies(stmt, lambda body: self.body(body, lanes)),)

    def masked(self, stmt: ir.Stmt, cond: Expr, body: Body, lanes: _Lanes) -> Body:
        """`body` for the lanes that meet `cond`; skipped if none do, so scalar loads stay safe."""
        if not body:
            return ()
        inner = lanes.only(self.whole(cond, lanes))
        assert inner.mask is not None
        named: Body = ()
        if inner.mask.reads:
            mask = ir.Var("live", inner.mask.type)
            named, inner = (ir.Let(mask, inner.mask, origin=stmt.origin),), _Lanes(mask)
        vector_body = self.body(body, inner)
        some = self.likeliest_lane(cond) if lanes.mask is None else None
        some = some or ir.Horizontal("|", inner.mask or cond)
        if some is not build.TRUE:
            vector_body = (ir.If(some, vector_body, origin=stmt.origin),)
        return (*named, *vector_body)

    def likeliest_lane(self, cond: Expr) -> Expr | None:
        """`cond` in the lane that meets it if any does: the first or last, if it is monotonic."""
        rows = inequalities(cond)
        if not rows or len(rows) > 1 or cond.reads or self.lane not in rows[0].terms:
            return None
        if rows[0].without(self.lane).mentions(self.varying):
            return None
        end = 0 if rows[0].terms[self.lane] < 0 else self.count - 1
        return simplify(substitute(cond, {self.lane: build.const(end)}), self.facts)

    def ragged_loop(self, loop: ir.For, lanes: _Lanes) -> Body:
        """Each lane has its own range: run the longest, with each lane on only within its own."""
        ends: list[Expr] = []
        for op, end, neutral in (("min", loop.start, 1 << 62), ("max", loop.stop, -(1 << 62))):
            if self.varies(end):
                end = self.whole(end, lanes)
                if lanes.mask is not None:
                    end = ir.Select(lanes.mask, end, build.const(neutral, end.type))
                end = ir.Horizontal(op, end)
            ends.append(end)
        inside = [build.at_most(loop.start, loop.var), build.less(loop.var, loop.stop)]
        cond = build.all_of(test for test in inside if self.varies(test))
        body = self.masked(loop, cond, loop.body, lanes)
        return (replace(loop, start=ends[0], stop=ends[1], body=body),)

    def check(self, check: ir.Check, lanes: _Lanes) -> ir.Stmt:
        """One check that fails if any live lane does, and shows the values of such a lane."""
        shown = [part for part in check.message if isinstance(part, Expr)]
        if not self.varies(check.cond, *shown):
            return check
        failing = lanes.only(ir.Unary("~", self.whole(check.cond, lanes)))
        assert failing.mask is not None

        def in_a_failing_lane(part: str | Expr) -> str | Expr:
            if isinstance(part, str) or not self.varies(part):
                return part
            assert failing.mask is not None
            values = self.whole(part, failing)
            lowest = build.const(INDEX.limits[0], values.type)
            return ir.Horizontal("max", ir.Select(failing.mask, values, lowest))

        passes = ir.Unary("~", ir.Horizontal("|", failing.mask))
        return replace(check, cond=passes, message=tuple(map(in_a_failing_lane, check.message)))

    def address(self, buffer: ir.Buffer, index: Expr, lanes: _Lanes) -> tuple[ir.Buffer, Expr]:
        if buffer in self.private:
            buffer, index = self.private[buffer], build.add(build.mul(index, self.count), self.lane)
        if not self.varies(index):
            return buffer, ir.Ramp(self.scalar(index, lanes), build.ZERO, self.count)
        return buffer, self.vector(index, lanes)

    def scalar(self, expr: Expr, lanes: _Lanes) -> Expr:
        """A value that all lanes share. If it reads memory, some lane must have asked for it."""
        if lanes.maybe_none and lanes.mask is not None and expr.reads:
            return ir.Select(ir.Horizontal("|", lanes.mask), expr, build.const(0, expr.type))
        return expr

    def whole(self, expr: Expr, lanes: _Lanes) -> Expr:
        """`vector` of a statement's expression.

        A value that several choices need is made once, its loads masked by all their conditions.
        """

        def make(part: Expr) -> Expr:
            self.known[part] = self.vector(part, lanes)
            return self.known[part]

        emit_shared([expr] if expr.reads else [], self.known, make)
        vector = self.side(expr, lanes)
        self.known.clear()
        return vector

    def side(self, expr: Expr, lanes: _Lanes) -> Expr:
        """`vector` of one side of a choice, in which other choices may share a value."""
        if not (expr.reads and is_heavily_shared(expr)):
            return self.vector(expr, lanes)
        return visit_sharing(expr, partial(self.vector, lanes=lanes), self.known, self.varies)

    def vector(self, expr: Expr, lanes: _Lanes) -> Expr:
        """`expr` for all lanes at once."""
        if expr in self.known:
            return self.known[expr]
        if not self.varies(expr):
            return ir.Broadcast(self.scalar(expr, lanes), self.count)
        key = expr, lanes if expr.reads else _Lanes()
        if key not in self.done:
            self.done[key] = self.index(expr, lanes) or self.operation(expr, lanes)
        return self.done[key]

    @recursive
    def index(self, expr: Expr, lanes: _Lanes) -> Expr | None:
        """An index as a shared base plus an offset per lane, if it has that form."""
        if expr.type != INDEX:
            return None
        form = linear(expr)
        parts = form.split(self.lane)
        if parts and not any(part.mentions(self.varying) for part in parts):
            stride, base = (self.scalar(part.to_expr(), lanes) for part in parts)
            return ir.Ramp(base, stride, self.count)
        moving = Linear({atom: c for atom, c in form.terms.items() if self.varies(atom)})
        shared, offset = (form - moving).to_expr(), moving.to_expr()
        if offset.uses == {self.lane} and not offset.reads:
            at = [substitute(offset, {self.lane: ir.Const(n)}) for n in range(self.count)]
            offsets = tuple(value for x in at if (value := build.as_int(x)) is not None)
            if len(offsets) == self.count:
                return ir.Spread(self.scalar(shared, lanes), offsets)
        if shared is build.ZERO or offset is build.ZERO:
            return None
        return ir.Binary("+", self.vector(shared, lanes), self.vector(offset, lanes))

    @recursive
    def operation(self, expr: Expr, lanes: _Lanes) -> Expr:
        match expr:
            case ir.Var():
                return self.vectors[expr]
            case ir.Load(buffer, (index,)):
                buffer, address = self.address(buffer, index, lanes)
                return ir.Load(buffer, (address,), lanes.mask)
            case ir.Select(cond, then, otherwise) if self.varies(cond):
                chosen = self.vector(cond, lanes)
                return ir.Select(
                    chosen,
                    self.side(then, lanes.only(chosen, maybe_none=True)),
                    self.side(otherwise, lanes.only(ir.Unary("~", chosen), maybe_none=True)),
                )
            case ir.Select(cond, then, otherwise):
                sides = self.vector(then, lanes), self.vector(otherwise, lanes)
                return ir.Select(self.scalar(cond, lanes), *sides)
        return expr.with_children([self.vector(child, lanes) for child in expr.children])
