"""The simplifier. It rearranges indices and conditions; on data it only folds constants."""

from __future__ import annotations

from math import gcd, inf

from irlab.arith.facts import Facts
from irlab.arith.linear import Linear, combined, factors, linear, monomial
from irlab.ir import (
    BOOL,
    INDEX,
    Binary,
    Broadcast,
    Cast,
    Const,
    Expr,
    Load,
    Ramp,
    Select,
    Var,
    build,
)
from irlab.ir.expr import COMPARISONS
from irlab.ir.visit import is_heavily_shared, map_children
from irlab.recursion import recursive


def simplify(expr: Expr, facts: Facts | None = None) -> Expr:
    """An expression that equals `expr` wherever `facts` hold."""
    if isinstance(expr, Const):
        return expr
    facts = facts or Facts()
    result = facts.simplified.get(expr)
    if result is None:
        if expr.type == INDEX:
            result = simplified_form(expr, facts).to_expr()
        else:
            result = _simplify_operation(expr, facts)
        facts.simplified[expr] = facts.simplified[result] = result
    return result


def simplified_form(expr: Expr, facts: Facts) -> Linear:
    """The normal form of a scalar index, with its atoms simplified."""
    form = facts.forms.get(expr)
    if form is None:
        form = facts.forms[expr] = _rejoin_quotients(_form(expr, facts), facts)
    return form


def _form(expr: Expr, facts: Facts) -> Linear:
    if isinstance(expr, Const):
        return Linear({}, int(expr.value))
    form = facts.partial_forms.get(expr)
    if form is None:
        form = facts.partial_forms[expr] = _new_form(expr, facts)
    return form


@recursive
def _new_form(expr: Expr, facts: Facts) -> Linear:
    match expr:
        case Var():
            low, high = facts.range_of(expr)
            return Linear({}, int(low)) if low == high else Linear({expr: 1})
        case Binary("+" | "-" | "*" as op, a, b):
            return combined(op, _form(a, facts), _form(b, facts))
        case Binary("//" | "%" as op, a, b):
            both = divide(simplified_form(a, facts), simplified_form(b, facts), facts)
            return both[op == "%"]
        case Binary("truncdiv" | "truncmod" as op, a, b) if (
            min(facts.range_of(a)[0], facts.range_of(b)[0]) >= 0
        ):
            return _form(Binary("//" if op == "truncdiv" else "%", a, b), facts)
        case Binary("<<" | ">>" as op, a, Const(count)) if 0 <= count < 32:
            return _form(Binary("*" if op == "<<" else "//", a, Const(1 << int(count))), facts)
        case Binary("min" | "max" as op, a, b):
            left, right = simplified_form(a, facts), simplified_form(b, facts)
            if facts.nonnegative(right - left):
                return left if op == "min" else right
            if facts.nonnegative(left - right):
                return right if op == "min" else left
            return Linear({Binary(op, left.to_expr(), right.to_expr()): 1})
        case Cast(Cast(value, narrow)) if value.type == INDEX and narrow.is_integer:
            low, high = facts.range_of(value)
            if narrow.limits[0] <= low and high <= narrow.limits[1]:
                return _form(value, facts)
    return linear(_simplify_operation(expr, facts))


@recursive
def _simplify_operation(expr: Expr, facts: Facts) -> Expr:
    if isinstance(expr, Select):
        cond = simplify(expr.cond, facts)
        if isinstance(cond, Const | Broadcast) and (known := _uniform_value(cond)) is not None:
            return simplify(expr.then if known else expr.otherwise, facts)
        if is_heavily_shared(expr):
            return build.select(cond, simplify(expr.then, facts), simplify(expr.otherwise, facts))
        then = simplify(expr.then, facts.assuming(cond))
        otherwise = simplify(expr.otherwise, facts.assuming(build.negate(cond)))
        return build.select(cond, then, otherwise)
    expr = map_children(expr, lambda child: simplify(child, facts))
    match expr:
        case Binary(op, a) if op in COMPARISONS and a.type.is_integer and expr.type == BOOL:
            if facts.proves(expr):
                return build.TRUE
            return build.FALSE if facts.refutes(expr) else _without_shared_terms(expr)
        case Binary("<" | "<=" as op, Ramp() | Broadcast() as a, Ramp() | Broadcast() as b):
            # Both sides are linear in the lane, so the two end lanes decide for all.
            ends = [Binary(op, _lane(a, n), _lane(b, n)) for n in (0, a.lanes - 1)]
            if all(map(facts.proves, ends)):
                return Broadcast(build.TRUE, a.lanes)
        case Binary("&", a, b) if a.type.kind == "bool":
            if _uniform_value(a):
                return b
            return a if _uniform_value(b) else expr
        case Load(buffer, indices, mask) if mask is not None and _uniform_value(mask):
            return Load(buffer, indices)
    return expr


def _without_shared_terms(comparison: Binary) -> Expr:
    if comparison.a.type != INDEX:
        return comparison
    a, b = linear(comparison.a), linear(comparison.b)
    shared = Linear({atom: c for atom, c in a.terms.items() if b.terms.get(atom) == c})
    if not shared.terms:
        return comparison
    return build.binary(comparison.op, (a - shared).to_expr(), (b - shared).to_expr())


def _uniform_value(cond: Expr) -> bool | None:
    scalar = cond.value if isinstance(cond, Broadcast) else cond
    return bool(scalar.value) if isinstance(scalar, Const) else None


def _lane(vector: Ramp | Broadcast, lane: int) -> Expr:
    if isinstance(vector, Broadcast):
        return vector.value
    return build.add(vector.base, build.mul(vector.stride, lane))


def divide(form: Linear, divisor: Linear, facts: Facts) -> tuple[Linear, Linear]:
    """`form // divisor` and `form % divisor`."""
    if not divisor.terms and divisor.constant > 0:
        return _divide_by_constant(form, divisor.constant, facts)
    by = divisor.to_expr()
    if by in divisor.terms and facts.nonnegative(divisor - 1):
        # (a*d + r) // d is a, if 0 <= r < d.
        multiples = {atom: c for atom, c in form.terms.items() if by in factors(atom)}
        rest = form - Linear(multiples)
        if facts.nonnegative(rest) and facts.nonnegative(divisor - 1 - rest):
            quotient = Linear({})
            for atom, coefficient in multiples.items():
                others = factors(atom)
                others.remove(by)
                quotient += linear(monomial(others)) * coefficient
            return quotient, rest
    value = form.to_expr()
    return linear(build.floordiv(value, by)), linear(build.floormod(value, by))


def _pull_out(form: Linear, divisor: int) -> tuple[Linear, Linear]:
    """`(whole, rest)` with `form == whole*divisor + rest`."""
    whole = {atom: c // divisor for atom, c in form.terms.items() if c % divisor == 0}
    rest = {atom: c for atom, c in form.terms.items() if c % divisor}
    return Linear(whole, form.constant // divisor), Linear(rest, form.constant % divisor)


@recursive
def _divide_by_constant(form: Linear, divisor: int, facts: Facts) -> tuple[Linear, Linear]:
    whole, rest = _pull_out(form, divisor)
    # With 0 <= r < g:  (a*g + r) // (c*g) is a // c.  This is what undoes a split: all lanes of
    # (outer*4 + lane) // 2048 agree, whatever `outer` is.
    for group in sorted({divisor, *(gcd(divisor, c) for c in rest.terms.values())} - {1})[::-1]:
        groups, inside = _pull_out(rest, group)
        low, high = facts.range(inside)
        if -inf < low <= high < inf and low // group == high // group:
            carry = int(low // group)
            quotient, remainder = _divide_by_constant(groups + carry, divisor // group, facts)
            return whole + quotient, remainder * group + inside - carry * group
    value = rest.to_expr()
    quotient_expr, remainder_expr = build.floordiv(value, divisor), build.floormod(value, divisor)
    match list(rest.terms.items()):
        case [(Binary("//", inner, Const(int(first))), 1)] if first > 0:
            # (x // a + k) // c is (x + k*a) // (a*c), so splits of splits stay one division deep.
            merged = linear(inner) + rest.constant * first
            quotient_expr = _divide_by_constant(merged, first * divisor, facts)[0].to_expr()
        case [(Binary("%", inner, Const(int(first))), 1)] if first > 0 and first % divisor == 0:
            remainder_expr = build.floormod(build.add(inner, rest.constant), divisor)
    return whole + linear(quotient_expr), linear(remainder_expr)


@recursive
def _rejoin_quotients(form: Linear, facts: Facts) -> Linear:
    """Turn `(x // d)*d + x % d` back into `x`. Flattening a fused loop's index leaves many."""
    for atom, coefficient in form.terms.items():
        if not isinstance(atom, Binary):
            continue
        others = factors(atom)
        remainder = next((f for f in others if isinstance(f, Binary) and f.op == "%"), None)
        if remainder is None or len(form.terms) == 1:
            continue
        value, divisor = linear(remainder.a), linear(remainder.b)
        others.remove(remainder)
        scale = linear(monomial(others)) * coefficient
        partner = divide(value, divisor, facts)[0] * divisor * scale
        present = partner.terms and all(form.terms.get(a) == c for a, c in partner.terms.items())
        if present and facts.nonnegative(divisor - 1):
            return _rejoin_quotients(form.without(atom) - partner + value * scale, facts)
    return form
