"""Operators at the edges of their definitions, against plain loops and NumPy."""

import itertools

import numpy as np
import pytest
import scipy.special

import irlab
from irlab import ops, te
from tests.ops.test_ops import agrees, numbers


def built(inputs, out):
    return irlab.build(te.create_schedule(out.op), [*inputs, out])


def pooled_row(row, size, stride, padding, kind):
    """With ceil_mode: windows go on until one reaches the end, but none starts past the row."""
    padded, results = [None] * padding + list(row) + [None] * padding, []
    for start in range(0, padding + len(row), stride):
        window = padded[start : start + size]
        real = [x for x in window if x is not None]
        results.append(max(real) if kind == "max" else sum(real) / len(window))
        if start + size >= len(padded):
            break
    return results


@pytest.mark.parametrize("kind", ["max", "avg"])
@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(2, 2, 1), (1, 3, 0), (3, 2, 0), (3, 3, 1)]
)
def test_ceil_mode_adds_no_window_that_starts_past_the_image(kind, size, stride, padding):
    def pool(data):
        return ops.pool2d(data, (1, size), (1, stride), 1, (0, padding), kind, ceil_mode=True)

    X = te.placeholder((1, 1, 1, te.var("w")), name="X")
    kernel = built([X], pool(X))
    for width in range(2, 9):
        x = numbers(1, 1, 1, width)
        want = np.reshape(pooled_row(x.ravel(), size, stride, padding, kind), (1, 1, 1, -1))
        np.testing.assert_allclose(kernel(x), want, atol=1e-4)
        assert pool(te.placeholder(x.shape)).shape == want.shape


@pytest.mark.parametrize("operator", [lambda x, w: ops.pool2d(x, 3), ops.conv2d])
def test_a_window_must_fit_in_a_symbolic_image(operator):
    X, W = te.placeholder((1, 1, te.var("h"), 4), name="X"), te.placeholder((1, 1, 3, 3))
    kernel, w = built([X, W], operator(X, W)), numbers(1, 1, 3, 3)
    assert kernel(numbers(1, 1, 3, 4), w).shape == (1, 1, 1, 2)
    with pytest.raises(irlab.BoundsError, match=r"3 by 3 does not fit in X.*h is 2"):
        kernel(numbers(1, 1, 2, 4), w)


@pytest.mark.parametrize("mode", ["half_pixel", "align_corners", "asymmetric"])
def test_resizing_to_the_same_size_keeps_infinities_and_their_neighbours(mode):
    x = np.float32([[[[1, np.inf, 2], [-np.inf, 3, np.nan]]]])
    agrees(lambda t: ops.resize2d(t, None, (2, 3), "NCHW", "linear", mode), [x], x)


def test_an_infinity_spreads_only_where_it_has_weight():
    x, want = np.float32([[[[1, np.inf, 2, 4]]]]), [[[[1, np.inf, np.inf, np.inf, 2, 3, 4]]]]
    agrees(lambda t: ops.resize2d(t, None, (1, 7), "NCHW", "linear", "align_corners"), [x], want)


def test_resizing_to_float64_works_in_float64():
    X = te.placeholder((1, 1, 1, 2), "uint8")
    Y = ops.resize2d(X, None, (1, 4), "NCHW", "linear", "align_corners", out_dtype="float64")
    np.testing.assert_allclose(
        built([X], Y)(np.uint8([[[[0, 1]]]])).ravel(), np.arange(4) / 3, 1e-15
    )


@pytest.mark.parametrize("name", ["reshape", "broadcast_to"])
def test_a_symbolic_shape_is_refused_wherever_numpy_refuses_it(name):
    n, m = te.var("n"), te.var("m")
    A = te.placeholder((n,), name="A")
    shapes = [(m,), (2, m), (0,), *[(-1, 4), (m, -1), ()] * (name == "reshape")]
    for shape in shapes:
        kernel = built([A, m], getattr(ops, name)(A, shape))
        for have, want in itertools.product((0, 2, 3, 4, 8), (1, 2, 4)):
            a, plain = numbers(have), [want if x is m else x for x in shape]
            try:
                expected = getattr(np, name)(a, plain)
            except ValueError:
                with pytest.raises(irlab.BoundsError, match="reads A"):
                    kernel(a, want)
            else:
                np.testing.assert_array_equal(kernel(a, want), expected, strict=True)


def test_a_wrong_reshape_is_refused_however_little_of_it_is_computed():
    A = te.placeholder((te.var("n"),), name="A")
    rows = ops.reshape(A, (-1, 4))
    total = ops.sum(rows)
    s = te.create_schedule(total.op)
    s[s.cache_write(rows, "local")].compute_inline()
    kernel = irlab.build(s, [A, total])
    assert kernel(np.ones(8, "float32")) == 8
    with pytest.raises(irlab.BoundsError, match="n is 3"):
        kernel(np.ones(3, "float32"))


def test_a_sparse_matrix_must_match_a_symbolic_dense_one():
    A, B = ops.sparse.placeholder((1, 3)), te.placeholder((te.var("n"), 2), name="B")
    kernel = built([A.data, A.indices, A.indptr, B], ops.csrmm(A, B))
    parts = np.float32([2]), np.int32([1]), np.int32([0, 1])
    assert kernel(*parts, np.ones((3, 2), "float32")).tolist() == [[2, 2]]
    with pytest.raises(irlab.BoundsError, match="3 columns, so B"):
        kernel(*parts, np.ones((4, 2), "float32"))


def test_softmax_tells_apart_integers_that_no_float_does():
    x = np.int64([2**62, 2**62 + 1, -(2**63)])
    agrees(ops.softmax, [x], scipy.special.softmax([0, 1, -np.inf]), atol=1e-6)
