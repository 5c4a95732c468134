"""What `prefetch` can ask for."""

import numpy as np

import irlab
from irlab import te
from tests.agreement import agree, numbers


def test_a_row_whose_ends_are_loaded_can_be_prefetched():
    ends, data = te.placeholder((4,), "int32", name="ends"), te.placeholder((9,), name="data")

    def row(i):
        k = te.reduce_axis((ends[i], ends[i + 1]), name="k")
        return te.sum(data[k], axis=k)

    B = te.compute((3,), row, name="B")
    s = te.create_schedule(B.op)
    s[B].prefetch(data, B.op.reduce_axis[0], 16)
    x = numbers(9)
    want = np.array([x[:4].sum(), 0, x[4:].sum()])
    lowering = agree(s, [ends, data, B], [np.array([0, 4, 4, 9], "int32"), x], want)
    assert "prefetch(data[k.start + k + 16])" in str(lowering)


def test_a_large_box_is_prefetched_by_loops():
    A = te.placeholder((2, 16, 16, 16, 64), name="A")
    B = te.compute(A.shape, lambda *at: A[at] * 2, name="B")
    s = te.create_schedule(B.op)
    s[B].prefetch(A, B.op.axis[0], 1)
    assert str(irlab.lower(s, [A, B])).count("prefetch(") == 4  # the lines of one row
