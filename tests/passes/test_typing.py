"""Where an expression could mean two things, the kernel does what NumPy would."""

import numpy as np
import pytest

import irlab
from irlab import te
from tests.agreement import agree, vectorized


def run(out, *inputs):
    return irlab.build(te.create_schedule(out.op), [*out.op.input_tensors, out])(*inputs)


def test_an_index_too_large_for_int32_is_stored_as_int64():
    assert te.compute((3,), lambda i: i * 50000).dtype == "int32"
    out = te.compute((3,), fn=lambda i: i * 50000 * 50000)
    np.testing.assert_array_equal(run(out), np.arange(3) * 50000**2)


def test_a_comparison_takes_a_number_outside_the_type():
    A, a = te.placeholder((3,), "uint8"), np.array([0, 44, 255], "uint8")
    assert run(te.compute((3,), lambda i: te.all(A[i] < 256, A[i] > -1, A[i] != 300)), a).all()


def test_min_with_a_reduction_axis_reduces_only_as_the_whole_body():
    A, k = te.placeholder((5,)), te.reduce_axis((0, 5))
    a = np.array([3, 1, 4, 1, 5], "float32")
    assert run(te.compute((), lambda: te.min(A[k], k)), a) == 1
    compared = te.compute((5,), lambda i: te.sum(A[te.min(i, k)], axis=k))
    np.testing.assert_array_equal(run(compared, a), a[np.minimum(*np.ogrid[:5, :5])].sum(1))


def polynomial_hash(i):
    total = i
    for digit in range(250):
        total = total * 31 + (i + digit) % 7
    return total % 1000


@pytest.mark.parametrize(
    "formula",
    [
        lambda i: (i * 6364136223846793005 + 1) % 1000,
        lambda i: (i * 2654435761 * 2654435761 > 0) * 5,
        lambda i: (i << 31 << 31) // 3 % 1000,
        polynomial_hash,
    ],
)
def test_a_hash_of_an_axis_wraps_at_64_bits(formula):
    out = te.compute((11,), formula)
    agree(vectorized(out, 4), [out], [], formula(np.arange(11, dtype="int64")))
