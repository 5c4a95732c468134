"""Small things that all of this folder needs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from irlab import ir
from irlab.errors import IRError
from irlab.ir import Body, Expr, build
from irlab.ir.visit import map_bodies, substitution


def evaluated(stmt: ir.Stmt) -> tuple[Expr, ...]:
    """The expressions of `stmt`, with those in its message."""
    message = stmt.message if isinstance(stmt, ir.Check) else ()
    return (*ir.expressions(stmt), *(part for part in message if isinstance(part, Expr)))


def where(stmt: ir.Stmt) -> str:
    return f"Line {stmt.origin.line}" if stmt.origin.line else "The kernel"


def unsafe(stmt: ir.Stmt, problem: str, hint: str = "") -> IRError:
    return IRError(f"{where(stmt)}: {problem}", hint, stmt)


def bound_once(body: Body) -> Body:
    """`body`, with a new variable wherever one is bound again. So no fact about one goes stale."""
    seen: set[ir.Var] = set()

    def renamed(body: Body, names: dict[ir.Var, Expr]) -> Body:
        result, names = [], dict(names)
        for stmt in body:
            stmt, inner = ir.map_expressions(stmt, substitution(names)) if names else stmt, names
            if isinstance(stmt, ir.Let | ir.For | ir.Within):
                if stmt.var in seen:
                    inner = names if isinstance(stmt, ir.Let) else dict(names)
                    inner[stmt.var] = fresh = ir.Var(stmt.var.name, stmt.var.type)
                    stmt = replace(stmt, var=fresh)
                seen.add(stmt.var)
            result.append(map_bodies(stmt, partial(renamed, names=inner)))
        return tuple(result)

    return renamed(body, {})


def filled(buffer: ir.Buffer, origin: ir.Origin, flat: bool) -> ir.Stmt:
    """The loops that set every element of `buffer` to zero."""
    extents = (build.element_count(buffer),) if flat else buffer.extents
    axes = tuple(ir.Var("clear") for _ in extents)
    stmt: ir.Stmt = ir.Store(buffer, axes, build.const(0, buffer.type), origin=origin)
    for axis, extent in zip(axes[::-1], extents[::-1], strict=True):
        stmt = ir.For(axis, build.ZERO, extent, (stmt,), origin=origin)
    return stmt
