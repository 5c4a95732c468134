"""Simplifying statements with what their loops and conditions make known. Several passes end so."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

from irlab import ir
from irlab.arith import Facts, simplify
from irlab.ir import Body, Expr, LoopKind, build
from irlab.ir.visit import bodies, map_bodies, map_expressions, rewrite_expressions, substitution
from irlab.recursion import recursive


def substituted(body: Body, values: Mapping[ir.Var, Expr]) -> Body:
    return rewrite_expressions(body, substitution(values))


def facts_inside(stmt: ir.Stmt, facts: Facts, lane: ir.Var | None = None) -> Facts:
    """What is known in the first body of `stmt`.

    A condition on the vector loop's variable `lane` teaches nothing: dead lanes still run.
    """
    if isinstance(stmt, ir.For):
        return facts.within(stmt.var, stmt.start, stmt.stop)
    if isinstance(stmt, ir.Guard | ir.If) and lane not in stmt.cond.uses:
        return facts.assuming(stmt.cond)
    return facts


def map_nested(stmt: ir.Stmt, facts: Facts, rule: Callable[[Body, Facts], Body]) -> ir.Stmt:
    """Apply `rule` to the bodies in `stmt`, with what the loops around them make known."""
    inner = facts_inside(stmt, facts) if isinstance(stmt, ir.For) else facts
    return map_bodies(stmt, lambda body: rule(body, inner))


def lane_inside(stmt: ir.Stmt, lane: ir.Var | None) -> ir.Var | None:
    """The variable of the vector loop that the body of `stmt` is in, if any."""
    return stmt.var if isinstance(stmt, ir.For) and stmt.kind is LoopKind.VECTORIZED else lane


@recursive
def cleaned(
    body: Body,
    facts: Facts,
    lane: ir.Var | None = None,
    values: Mapping[ir.Var, Expr] | None = None,
) -> Body:
    """`body` with indices simplified, decided branches taken, and loops of 0 or 1 trips gone.

    `values` has the variables of the loops that went, so that all are replaced in one walk.
    """
    rule = substitution(values) if values else lambda expr: expr
    simplified = (map_expressions(x, lambda expr: simplify(rule(expr), facts)) for x in body)
    return tuple([new for stmt in simplified for new in _cleaned(stmt, facts, lane, values or {})])


def _cleaned(
    stmt: ir.Stmt, facts: Facts, lane: ir.Var | None, values: Mapping[ir.Var, Expr]
) -> Body:
    match stmt:
        case ir.For(var, start, stop, body, kind):
            trips = build.as_int(simplify(build.sub(stop, start), facts))
            if trips is not None and trips <= 0:
                return ()
            if trips == 1 and kind is not LoopKind.BOUND:
                return cleaned(body, facts, lane, {**values, var: start})
        case ir.Guard(ir.Const(holds), body):
            return cleaned(body, facts, lane, values) if holds else ()
        case ir.If(ir.Const(holds), body, otherwise):
            return cleaned(body if holds else otherwise, facts, lane, values)
        case ir.If(cond, body, otherwise):
            body = cleaned(body, facts_inside(stmt, facts, lane), lane, values)
            if otherwise:
                opposite = facts if lane in cond.uses else facts.assuming(build.negate(cond))
                otherwise = cleaned(otherwise, opposite, lane, values)
            return (replace(stmt, body=body, otherwise=otherwise),) if body or otherwise else ()
        case ir.Check(ir.Const(True)):
            return ()
        case ir.Store(mask=ir.Broadcast(ir.Const(True))):
            return (replace(stmt, mask=None),)
    if not isinstance(stmt, ir.For | ir.Guard | ir.Tensorized | ir.Within):
        return (stmt,)
    inner, inner_lane = facts_inside(stmt, facts, lane), lane_inside(stmt, lane)
    stmt = map_bodies(stmt, lambda body: cleaned(body, inner, inner_lane, values))
    return (stmt,) if any(bodies(stmt)) else ()
