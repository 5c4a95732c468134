"""Recursion past Python's limit, and traversals of deep and shared expressions."""

import signal
import sys
import threading

import numpy as np
import pytest

from irlab import ir
from irlab.ir import build, visit
from irlab.recursion import recursive


@recursive
def descend(levels, at_bottom):
    return at_bottom() if levels == 0 else next(map(descend, [levels - 1], [at_bottom]))


def test_any_depth_leaves_the_limit_alone():
    limit = sys.getrecursionlimit()
    assert descend(5 * limit, sys.getrecursionlimit) == limit


def test_endless_recursion_is_still_an_error():
    with pytest.raises(RecursionError):
        descend(-1, int)


def test_shallow_calls_stay_in_their_thread():
    assert descend(20, threading.get_ident) == threading.get_ident()


def test_errors_and_context_cross_stacks():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        descend(3000, lambda: np.float32(1) / np.float32(0))


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_an_interrupt_stops_the_deep_part_too():
    workers = []

    def forever():
        workers.append(threading.current_thread())
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        while True:
            descend(30, int)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            descend(1000, forever)
    finally:
        signal.signal(signal.SIGINT, previous)
    workers[0].join(60)
    assert not workers[0].is_alive()


def test_a_shared_node_is_visited_and_counted_once():
    x = expr = ir.Var("x")
    for _ in range(3000):
        expr = build.add(expr, expr)
    visited = []
    assert ir.bottom_up(lambda node: visited.append(node) or node)(expr) is expr
    assert len(visited) == visit.node_count(expr) == 3001
    assert visit.is_larger(expr, 3000) and not visit.is_larger(expr, 3001)
    assert visit.substitute(expr, {x: build.ZERO}) is build.ZERO
