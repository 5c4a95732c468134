"""Bounds on work must never be too low, or a kernel could ignore Ctrl-C."""

import math
import random

from irlab import ir
from irlab.analysis.work import Work
from irlab.ir import build as b
from irlab.ir.values import apply_binary
from irlab.ir.visit import substitute
from tests.backends.cpu import handmade as hand


def random_nest(draw, names, depth):
    def index(size=2):
        if not size:
            return draw.choice([*names, ir.Const(draw.randint(-3, 9))])
        op = draw.choice(["+", "-", "*", "//", "%", "min", "max"])
        return b.binary(op, index(draw.randrange(size)), index(draw.randrange(size)))

    start = draw.choice([b.ZERO, index()])
    stop = draw.choice([index(), b.add(start, 4), b.minimum(index(), 5)])
    inside = lambda var: [random_nest(draw, [*names, var], depth - 1)] if depth else []  # noqa: E731
    return hand.loop("i", stop, inside, start)


def iterations(loop, values):
    def value(expr):
        if isinstance(expr, ir.Binary):
            return apply_binary(expr.op, value(expr.a), value(expr.b), ir.INDEX)
        return expr.value if isinstance(expr, ir.Const) else values[expr]

    return sum(
        1 + sum(iterations(inner, values | {loop.var: i}) for inner in loop.body)
        for i in range(value(loop.start), value(loop.stop))
    )


def test_bounds_cover_every_iteration():
    draw, n, constant_bounds = random.Random(0), ir.Var("n"), 0
    for _ in range(300):
        loop = random_nest(draw, [n], depth=1)
        work = Work(hand.function([n], [], [loop]), unbounded=())
        constant_bounds += math.isfinite(work.of_loop(loop))
        for size in (-7, 0, 13):
            count = iterations(loop, {n: size})
            bound = substitute(work.at_run_time((loop,)), {n: ir.Const(size)})
            assert count <= min(work.of_loop(loop), bound.value) < math.inf
    assert constant_bounds > 30


def test_a_loop_whose_length_is_data_has_no_bound():
    x = hand.buffer("x", "int32", 1)
    loop = hand.loop("i", ir.Cast(hand.load(x, 0), ir.INDEX), lambda i: [])
    work = Work(hand.function([x], [], [loop]), unbounded=())
    assert work.of_loop(loop) == work.at_run_time((loop,)).value == math.inf
