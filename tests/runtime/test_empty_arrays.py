"""An array with no elements takes no time, however long its other axes are."""

import threading

import numpy as np
import pytest

import irlab
from irlab import ops, te

HUGE = 1 << 43


@pytest.fixture(autouse=True)
def fails_rather_than_hangs():
    token = irlab.Cancellation()
    timer = threading.Timer(60, token.cancel)
    timer.start()
    with token:
        yield
    timer.cancel()


def matrix(shape=None):
    return te.placeholder(shape or (te.size_var("n"), te.size_var("m")), name="A")


@pytest.mark.parametrize("declared", [None, (HUGE, 0)])
@pytest.mark.parametrize("operator", [ops.exp, ops.softmax, ops.transpose])
def test_an_empty_output_needs_no_loop_and_no_intermediate(operator, declared):
    A = matrix(declared)
    B = operator(A)
    result = irlab.build(te.create_schedule(B), [A, B])(np.empty((HUGE, 0), "float32"))
    assert sorted(result.shape) == [0, HUGE]


@pytest.mark.parametrize(
    "steps",
    [
        lambda stage, i, j: None,
        lambda stage, i, j: stage.reorder(j, i),
        lambda stage, i, j: stage.fuse(i, j),
        lambda stage, i, j: stage.split(i, factor=4),
        lambda stage, i, j: stage.split(j, nparts=4),
        lambda stage, i, j: stage.tile(i, j, 4, 8),
        lambda stage, i, j: stage.unroll(stage.split(j, factor=4)[1]),
        lambda stage, i, j: stage.vectorize(stage.split(j, factor=8)[1]),
        lambda stage, i, j: stage.vectorize(stage.split(j, factor=8, tail="peel")[1]),
        lambda stage, i, j: stage.vectorize(stage.split(i, factor=8)[1]),
    ],
)
def test_a_sum_of_nothing_is_zero_at_once(steps):
    A = matrix()
    B = ops.sum(A)
    s = te.create_schedule(B)
    steps(s[B], *B.op.reduce_axis)
    kernel = irlab.build(s, [A, B])
    shapes = [(HUGE, 0), (0, HUGE), (9, 11)]
    assert [kernel(np.ones(shape, "float32")) for shape in shapes] == [0, 0, 99]


def test_an_empty_output_does_not_keep_another_from_being_written():
    A = matrix()
    B, total = ops.exp(A), ops.sum(A)
    s = te.create_schedule([B, total])
    s[B].parallel(B.op.axis[0])
    out = np.ones((), "float32")
    irlab.build(s, [A, B, total])(*np.empty((2, HUGE, 0), "float32"), out)
    assert out == 0


@pytest.mark.parametrize("operator", [ops.exp, ops.softmax, ops.sum])
def test_the_interpreter_and_the_reference_have_nothing_to_do_either(operator):
    A = matrix()
    B = operator(A)
    result = irlab.check(te.create_schedule(B), [A, B], inputs=[np.empty((HUGE, 0), "float32")])
    assert result.ok and not result.skipped
