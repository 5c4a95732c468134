"""The prover, the simplifier and the intervals, against every point of small random domains."""

import operator
import random

import pytest

from irlab import ir
from irlab.arith import Facts, Linear, linear, simplify
from irlab.arith.interval import Relaxation, half_open
from irlab.ir import build

OPERATIONS = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": lambda a, b: a // b if b else 0,
    "%": lambda a, b: a % b if b else 0,
    "truncdiv": lambda a, b: int(a / b) if b else 0,
    "truncmod": lambda a, b: a - b * int(a / b) if b else 0,
    "min": min,
    "max": max,
    "<<": lambda a, b: a << b,
    ">>": lambda a, b: a >> b,
    "&": operator.and_,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}


def value(expr, point):
    """Python's own integers are the oracle."""
    match expr:
        case ir.Const(number):
            return number
        case ir.Var():
            return point[expr]
        case ir.Binary(op, a, b):
            return OPERATIONS[op](value(a, point), value(b, point))
        case ir.Select(cond, then, otherwise):
            return value(then if value(cond, point) else otherwise, point)
    raise AssertionError(expr)


def random_condition(rng, variables, depth):
    sides = [random_index(rng, variables, depth) for _ in range(2)]
    return ir.Binary(rng.choice(["<", "<", "<=", "==", "!="]), *sides)


def random_index(rng, variables, depth, linear_only=False):
    if depth == 0 or rng.random() < 0.1:
        return rng.choice(variables) if rng.random() < 0.8 else ir.Const(rng.randint(-4, 9))
    operand = lambda: random_index(rng, variables, depth - 1, linear_only)  # noqa: E731
    form = rng.random() * (0.85 if linear_only else 1)
    if form < 0.4:
        return ir.Binary(rng.choice("++-"), operand(), operand())
    if form < 0.75:
        divisor = rng.choice([1, 2, 2, 3, 4, 4, 6, 8] + [-2, -3, 0] * (not linear_only))
        return ir.Binary(rng.choice(["*", "//", "%"]), operand(), ir.Const(divisor))
    if form < 0.85:
        return ir.Binary(rng.choice(["min", "max"]), operand(), operand())
    if form < 0.88:
        return ir.Select(random_condition(rng, variables, depth - 1), operand(), operand())
    if form < 0.92:
        op = rng.choice(["<<", ">>", "&", "truncdiv", "truncmod"])
        return ir.Binary(op, operand(), ir.Const(rng.randint(0, 5)))
    return ir.Binary(rng.choice(["*", "*", "//", "%"]), operand(), rng.choice(variables))


class Domain:
    """Three nested loops, whose ranges may be negative or depend on the outer ones and on `n`."""

    def __init__(self, rng, symbolic):
        self.variables, self.loops, self.facts, self.points = [], {}, Facts(), [{}]
        if symbolic:
            n = ir.Var("n")
            self.variables, self.points = [n], [{n: size} for size in range(21)]
            self.facts = self.facts.assuming(build.at_most(0, n))
        self.sizes = self.facts
        for name in "ij" if symbolic else "ijk":
            var, start = ir.Var(name), ir.Const(rng.choice([0, 0, 0, -3, 2]))
            stop = build.add(start, rng.randint(1, 6))
            if self.variables and rng.random() < (0.6 if symbolic else 0.3):
                outer = rng.choice(self.variables)
                stop = build.floordiv(build.add(outer, rng.randint(0, 3)), rng.choice([1, 2, 4]))
            self.points = [
                {**point, var: at}
                for point in self.points
                for at in range(value(start, point), value(stop, point))
            ]
            self.variables.append(var)
            self.loops[var] = half_open(start, stop)
            self.facts = self.facts.within(var, start, stop)
        if rng.random() < 0.3:
            guard = random_condition(rng, self.variables, 1)
            self.facts = self.facts.assuming(guard)
            self.points = [point for point in self.points if value(guard, point)]


def problems(count, symbolic, linear_only=False):
    for seed in range(count // 4 if symbolic else count):  # those have many more points
        rng = random.Random(seed)
        domain = Domain(rng, symbolic)
        if domain.points:
            yield domain, random_index(rng, domain.variables, 3, linear_only)


def false_claims(count, symbolic):
    """Bounds that the prover accepts although some point breaks them."""
    for domain, expr in problems(count, symbolic):
        values = [value(expr, point) for point in domain.points]
        low, high, facts = min(values), max(values), domain.facts
        for claim in (build.at_most(expr, high - 1), build.at_most(low + 1, expr)):
            if facts.proves(claim):
                yield claim
        if facts.refutes(build.equal(expr, values[0])):
            yield expr
        if (greatest := facts.greatest(linear(expr))) is not None and greatest < high:
            yield expr


@pytest.mark.parametrize("symbolic", [False, True])
def test_nothing_false_is_proved(symbolic):
    assert list(false_claims(1200, symbolic)) == []


def test_a_broken_lemma_is_noticed(monkeypatch):
    sound = Facts._lemmas_of

    def remainder_one_too_small(self, atom):
        rows = sound(self, atom)
        match atom:
            case ir.Binary("//", a, ir.Const(c)) if c > 1:
                rows.append(Linear({atom: c}) - linear(a) + (c - 2))
        return rows

    monkeypatch.setattr(Facts, "_lemmas_of", remainder_one_too_small)
    assert next(false_claims(1200, False), None) is not None


def test_most_true_maxima_are_proved():
    proved = [
        domain.facts.proves(build.at_most(expr, max(value(expr, p) for p in domain.points)))
        for domain, expr in problems(600, symbolic=False, linear_only=True)
    ]
    assert sum(proved) > 0.8 * len(proved)


@pytest.mark.parametrize("symbolic", [False, True])
def test_simplifying_keeps_every_value(symbolic):
    shrunk = 0
    for seed, (domain, index) in enumerate(problems(1000, symbolic)):
        for expr in (index, random_condition(random.Random(seed), domain.variables, 2)):
            simple = simplify(expr, domain.facts)
            shrunk += simple.size < expr.size
            for point in domain.points:
                assert value(simple, point) == value(expr, point), (expr, simple, point)
    assert shrunk > 150


@pytest.mark.parametrize("symbolic", [False, True])
def test_a_region_holds_every_index(symbolic):
    bounded = 0
    for seed, (domain, expr) in enumerate(problems(1000, symbolic)):
        moving = dict(list(domain.loops.items())[seed % 2 :])
        region = Relaxation(moving, domain.facts).interval(linear(expr))
        bounded += bool(region.lows and region.highs)
        lows, highs = ([bound.to_expr() for bound in side] for side in region)
        assert all(bound.uses.isdisjoint(moving) for bound in lows + highs)
        for point in domain.points:
            index = value(expr, point)
            assert all(value(low, point) <= index for low in lows), (expr, lows, point)
            assert all(index <= value(high, point) for high in highs), (expr, highs, point)
    assert bounded > 150


n, m, i, j = (ir.Var(name) for name in "nmij")
SIZES = Facts().assuming(build.all_of([build.at_most(0, n), build.at_most(0, m)]))


def loops(*pairs, facts=SIZES):
    for var, stop in pairs:
        facts = facts.within(var, build.ZERO, ir.Const(stop) if isinstance(stop, int) else stop)
    return facts


def test_the_digits_of_a_fused_loop_are_in_range():
    facts = loops((i, build.mul(n, m)))
    assert facts.proves(build.less(build.floordiv(i, m), n))
    assert facts.proves(build.less(build.floormod(i, m), m))


def test_a_row_major_offset_is_in_range():
    offset = build.add(build.mul(i, m), j)
    assert loops((i, n), (j, m)).proves(build.less(offset, build.mul(n, m)))
    assert not loops((i, n), (j, m)).proves(build.less(build.add(offset, 1), build.mul(n, m)))


def test_a_split_needs_no_guard_only_if_it_is_even():
    in_range = build.less(build.add(build.mul(i, 8), j), n)
    even = SIZES.assuming(build.equal(build.floormod(n, 8), 0))
    assert loops((i, build.floordiv(n, 8)), (j, 8)).proves(in_range)
    assert loops((i, build.ceildiv(n, 8)), (j, 8), facts=even).proves(in_range)
    assert not loops((i, build.ceildiv(n, 8)), (j, 8)).proves(in_range)


def test_the_last_chunk_of_nparts_may_be_empty():
    last_start = build.mul(build.ceildiv(m, 5), 4)
    for least in (1, 11, 16):
        assert not SIZES.assuming(build.at_most(least, m)).proves(build.less(last_start, m))
    assert SIZES.assuming(build.at_most(17, m)).proves(build.less(last_start, m))


def test_data_wraps_so_it_is_not_rearranged():
    x, one = ir.Var("x", ir.INT32), ir.Const(1, ir.INT32)
    assert not Facts().proves(ir.Binary("<", x, ir.Binary("+", x, one)))
    halved = ir.Binary("//", ir.Binary("*", x, ir.Const(2, ir.INT32)), ir.Const(2, ir.INT32))
    assert simplify(halved) is halved
