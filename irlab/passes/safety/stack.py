"""Keeping edited IR from overflowing the stack, and from deciding anything by unwritten memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from irlab import ir
from irlab.analysis.dependence import memory_uses
from irlab.ir import Body, Expr, build
from irlab.ir.typecheck import constant_bytes
from irlab.passes.memory.storage import STACK_BUDGET
from irlab.passes.safety.walking import evaluated, filled, unsafe

_CACHE_LINE = 64
_Name = ir.Var | ir.Buffer


def with_safe_stack(function: ir.Function) -> ir.Function:
    """Move what does not fit to the heap, and clear what may decide a branch or an address.

    LLVM takes unwritten stack memory to hold whatever suits it, and not the same each time.
    """
    deciding, indexed = _deciding(function.body), _indexed_by_variables(function.body)
    cleared = {
        first.buffer
        for first, second in pairwise(ir.statements(function.body))
        if isinstance(first, ir.Allocate) and _clears(second, first.buffer)
    }
    left = {"stack": STACK_BUDGET, "register": 2 * STACK_BUDGET}

    def placed(stmt: ir.Stmt) -> Body:
        if not isinstance(stmt, ir.Allocate) or stmt.space not in left:
            return (stmt,)
        buffer, size = stmt.buffer, constant_bytes(stmt.buffer)
        if size is not None and buffer.alignment > _CACHE_LINE:
            size += buffer.alignment
        if stmt.space == "register" and buffer not in indexed and buffer.alignment <= _CACHE_LINE:
            return (stmt,)
        if size is None or size > left[stmt.space]:
            if stmt.space == "register":
                problem = f"{buffer.name} is too large for a register that a variable indexes."
                raise unsafe(stmt, problem, "Use heap(...).")
            return (replace(stmt, space="heap"),)
        left[stmt.space] -= size
        if stmt.space == "stack" and buffer in deciding - cleared:
            return stmt, filled(buffer, stmt.origin, flat=True)
        return (stmt,)

    return replace(function, body=ir.rewrite(function.body, placed))


def _clears(stmt: ir.Stmt, buffer: ir.Buffer) -> bool:
    match stmt:
        case ir.For(var, build.ZERO, stop, (ir.Store(stored, (index,), ir.Const(), None),)):
            return (stored, index, stop) == (buffer, var, build.element_count(buffer))
    return False


def _indexed_by_variables(body: Body) -> set[ir.Buffer]:
    """As registers, these could not be taken apart, and would stay on the stack."""
    return {
        place.buffer
        for place, _ in memory_uses(body)
        if isinstance(place, ir.Address) or place.indices[0].uses
    }


def _deciding(body: Body) -> set[_Name]:
    """All whose value may reach a condition, an index, a divisor or a function."""
    sources: defaultdict[_Name, set[_Name]] = defaultdict(set)
    found: set[_Name] = set()
    for stmt in ir.statements(body):
        if isinstance(stmt, ir.Store | ir.Let):
            sources[stmt.buffer if isinstance(stmt, ir.Store) else stmt.var] |= stmt.value.uses
        found.update(*(expr.uses for expr in _decisive_parts(stmt)))
    for name in (waiting := list(found)):  # grows as it is read
        waiting += sources[name] - found
        found |= sources[name]
    return found


def _decisive_parts(stmt: ir.Stmt) -> Iterator[Expr]:
    roots = evaluated(stmt)
    yield from roots[1:] if isinstance(stmt, ir.Store | ir.Let) else roots
    for expr in ir.subexpressions(*roots):
        match expr:
            case ir.Select(cond):
                yield cond
            case ir.Binary("//" | "%" | "truncdiv" | "truncmod", _, divisor):
                yield divisor
            case ir.Load() | ir.Call() | ir.Extern():
                yield from expr.children
