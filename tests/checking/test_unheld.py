"""Intermediates of which little is read cost the reference little."""

import tracemalloc

import numpy as np
import pytest

import irlab
from irlab import te
from irlab.checking import reference
from tests.agreement import numbers

N = 16_000
A, a = te.placeholder((N, 8), name="A"), numbers((N, 8))


def gram():
    k = te.reduce_axis((0, 8), name="k")
    return te.compute((N, N), lambda i, j: te.sum(A[i, k] * A[j, k], axis=k), name="gram")


def evaluated(out):
    """Its values, given that they take few blocks and little memory."""
    blocks = []
    token = reference.before_block.set(lambda: blocks.append(None))
    tracemalloc.start()
    try:
        (expected,) = reference.evaluate([out], {A: a}, {})
        assert tracemalloc.get_traced_memory()[1] < 30e6 and len(blocks) < 1000
    finally:
        tracemalloc.stop()
        reference.before_block.reset(token)
    return expected.values


def test_the_diagonals_of_a_vast_reduction():
    G = gram()
    out = te.compute((N,), lambda i: G[i, i] + G[i, N - 1 - i])
    np.testing.assert_array_equal(evaluated(out), (a * a + a * a[::-1]).sum(1))


def test_a_corner_of_a_stack_of_stencils():
    x, want = gram(), a[9000:9040] @ a[:40].T
    for size in range(N - 1, N - 13, -1):
        x = te.compute((size, size), lambda i, j, x=x: x[i, j] - x[i + 1, j] + x[i, j + 1])
        want = want[:-1, :-1] - want[1:, :-1] + want[:-1, 1:]
    out = te.compute(want.shape, lambda i, j: x[9000 + i, j])
    np.testing.assert_allclose(evaluated(out), want, rtol=1e-6)


def test_a_chain_that_reads_each_tensor_twice():
    x = gram()
    for _ in range(25):
        half = te.compute((N, N), lambda i, j, x=x: x[i, j] / 2)
        x = te.compute((N, N), lambda i, j, x=x, half=half: x[i, j] / 2 + half[i, j])
    np.testing.assert_array_equal(evaluated(te.compute((N,), lambda i: x[i, i])), (a * a).sum(1))


@pytest.mark.parametrize("n", [4000, N])
def test_a_sweep_holds_no_more_than_the_kernel_does(n):
    P = te.compute((n, n), lambda i, j: A[i, 0] * A[j, 1], name="P")
    out = te.compute((n,), lambda i: P[i, i] + P[i, n - 1 - i], name="out")
    s = te.create_schedule(out.op)
    s[P].compute_inline()
    assert irlab.sweep(lambda: (s, [A, out]), {}, budget=0, progress=False).best  # imports
    tracemalloc.start()
    try:
        assert irlab.sweep(lambda: (s, [A, out]), {}, budget=0, progress=False).best
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
