"""The NumPy reference: its values, and that its tolerances are wide enough and no wider."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest
import scipy.sparse

from irlab import ir, te
from irlab.checking import estimates, reference
from irlab.checking.comparison import compare
from irlab.checking.estimates import Estimate
from irlab.errors import BoundsError
from irlab.ir.types import ELEMENT_TYPES
from irlab.ir.values import apply_binary, apply_function, convert

rng = np.random.default_rng(0)


def expect(shape, body, *arrays):
    """The reference for `body(*tensors)(*indices)`."""
    tensors = [
        te.placeholder(x.shape, x.dtype, name) for x, name in zip(arrays, "ABCD", strict=False)
    ]
    made = te.compute(shape, body(*tensors), name="out")
    outputs = made if isinstance(made, tuple) else [made]
    found = reference.evaluate(outputs, dict(zip(tensors, arrays, strict=True)), {})
    return found if isinstance(made, tuple) else found[0]


def accepts(expected, got):
    found = compare("out", np.asarray(got).astype(expected.values.dtype), expected)
    assert not found.undecided
    return not found.mismatch


def edges(type):
    if type.is_float:
        listed = [0.0, -0.0, 1, -1, 0.5, 2.5, -2.5, 3, 255.9, 3e9, -3e9, 2.0**63, 1e-40, 1e300]
        listed += [math.inf, -math.inf, math.nan]
    else:
        low, high = type.limits
        listed = [low, low + 1, high, 0, 1, -1, 2, -3, 7, type.bits - 1, type.bits, 2**53 + 1]
    return np.array([convert(x, type) for x in listed], type.numpy_name)


@pytest.mark.parametrize("type", ELEMENT_TYPES.values(), ids=str)
def test_the_two_statements_of_the_edge_values_agree(type):
    ops = ["min", "max", "==", "!="] + ["&", "|", "^"] * (not type.is_float)
    ops += ["+", "-", "*", "<", "<=", "truncmod"] * (type != ir.BOOL)
    ops += ["/"] * type.is_float + ["//", "%", "truncdiv", "<<", ">>"] * type.is_integer
    x = edges(type)
    with np.errstate(all="ignore"):
        for op in ops:
            got = estimates.binary(op, Estimate(x[:, None]), Estimate(x)).value
            want = [[apply_binary(op, a, b, type) for b in x.tolist()] for a in x.tolist()]
            np.testing.assert_array_equal(got, np.array(want, got.dtype), err_msg=op)
        for target in ELEMENT_TYPES.values():
            got = estimates.cast(Estimate(x), np.dtype(target.numpy_name)).value
            want = np.array([convert(a, target) for a in x.tolist()], target.numpy_name)
            np.testing.assert_array_equal(got, want, err_msg=str(target), strict=True)
        for name in sorted(ir.expr.MATH_FUNCTIONS) if type.is_float else ():
            points = list(itertools.product(x.tolist(), repeat=1 + (name == "power")))
            got = estimates.call(name, [Estimate(side) for side in np.array(points, x.dtype).T])
            want = np.array([apply_function(name, list(p), type) for p in points], got.value.dtype)
            expected = reference.Expected(got.value, np.broadcast_to(got.doubt, want.shape))
            assert not compare(name, want, expected).mismatch


def row_sum(A):
    k = te.reduce_axis((0, A.shape[1]))
    return lambda i: te.sum(A[i, k], axis=k)


def product(A, B):
    k = te.reduce_axis((0, A.shape[1]))
    return lambda i, j: te.sum(A[i, k] * B[k, j], axis=k)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [1, 7, 1000])
def test_a_sum_may_be_regrouped_but_may_not_lose_or_repeat_a_term(dtype, length):
    a = (rng.random((5, length)) + 0.5).astype(dtype) * rng.choice(np.array([-1, 1], dtype), length)
    expected = expect((5,), row_sum, a)
    for ordered in (a, a[:, ::-1], np.sort(a)):
        assert accepts(expected, np.cumsum(ordered, 1)[:, -1])
    assert not accepts(expected, a[:, 1:].sum(1))
    assert not accepts(expected, a.sum(1) + a[:, 0])


def test_sums_of_small_whole_numbers_are_exact_however_long():
    a = rng.integers(-2, 3, (2, 300_000)).astype("float32")
    expected = expect((2,), row_sum, a)
    assert not expected.tolerance.any()
    np.testing.assert_array_equal(expected.values, a.sum(1))


def test_float16_adds_in_float32():
    assert expect((1,), row_sum, np.ones((1, 4096), "float16")).values.tolist() == [4096]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("size", [3, 40])
def test_a_product_of_matrices(dtype, size):
    a, b = (rng.random((2, size, size)) + 0.5).astype(dtype)
    expected = expect((size, size), product, a, b)
    terms = a[:, :, None] * b
    assert accepts(expected, np.cumsum(terms, 1, "float32" if dtype == "float16" else dtype)[:, -1])
    assert accepts(expected, a.astype("float64") @ b.astype("float64"))
    assert not accepts(expected, a[:, 1:] @ b[1:])


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_an_integer_product_wraps(dtype):
    a, b = rng.integers(0, np.iinfo(dtype).max, (2, 30, 30), dtype)
    np.testing.assert_array_equal(expect((30, 30), product, a, b).values, a @ b, strict=True)


def test_a_large_product_never_holds_all_its_terms():
    a, b = rng.standard_normal((2, 512, 512), "float32")
    tracemalloc.start()
    expected = expect((512, 512), product, a, b)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 512**3 / 2
    assert accepts(expected, a @ b)


def test_a_multiply_add_may_be_fused_and_nothing_more():
    a, b, c = rng.standard_normal((3, 500), "float32")
    expected = expect((500,), lambda A, B, C: lambda i: A[i] * B[i] + C[i], a, b, c)
    assert accepts(expected, a * b + c)
    assert accepts(expected, a.astype("float64") * b + c)
    assert not accepts(expected, (a * b + c) * (1 + 2e-6))
    assert not expect((500,), lambda A, B: lambda i: A[i] / B[i] + 1, a, b).tolerance.any()


def test_only_a_comparison_that_rounding_could_tip_is_left_undecided():
    a = np.array([0, 1, np.log(2), 0.7], "float32")
    expected = expect((4,), lambda A: lambda i: te.if_then_else(te.exp(A[i]) < 2, 1, 5), a)
    assert np.isinf(expected.tolerance).tolist() == [False, False, True, False]
    assert expected.values[[0, 1, 3]].tolist() == [1, 5, 5]
    halves = expect((9,), lambda: lambda i: te.floor(i * 0.5).astype("int32"))
    assert accepts(halves, np.arange(9) // 2)


def test_a_read_out_of_range_matters_only_if_an_output_needs_it():
    def shifted(A):
        ahead = te.compute((4,), lambda i: A[i + 1], name="ahead")
        return lambda i: te.if_then_else(i > 0, ahead[i - 1], 0.0)

    a = np.arange(4, dtype="float32")
    assert expect((4,), shifted, a).values.tolist() == [0, 1, 2, 3]
    with pytest.raises(BoundsError, match="ahead reads A at index 4 of axis 0"):
        expect((5,), shifted, a)


def sparse_product(data, columns, ends, X):
    def element(r, j):
        k = te.reduce_axis((ends[r], ends[r + 1]))
        return te.sum(data[k] * X[columns[k], j], axis=k)

    return element


@pytest.mark.parametrize("block", [64, reference.BLOCK])
def test_rows_of_very_different_lengths(monkeypatch, block):
    monkeypatch.setattr(reference, "BLOCK", block)
    dense = rng.integers(1, 9, (90, 50)) * (rng.random((90, 50)) < 0.05)
    dense[7], dense[[0, -1]] = 3, 0
    m, x = scipy.sparse.csr_array(dense.astype("float32")), rng.random((50, 3), "float32")
    x[0] = np.inf  # what a short row's idle places read
    assert accepts(expect((90, 3), sparse_product, m.data, m.indices, m.indptr, x), m @ x)
    m.indptr[-1] = 2**31 - 1
    with pytest.raises(BoundsError):
        expect((90, 3), sparse_product, m.data, m.indices, m.indptr, x)


@pytest.mark.parametrize("block", [4, reference.BLOCK])
@pytest.mark.parametrize("length", [6, 40])
def test_a_reducer_sees_its_terms_in_order(monkeypatch, block, length):
    monkeypatch.setattr(reference, "BLOCK", block)
    horner = te.comm_reducer(lambda x, y: x * 3 + y, lambda t: te.const(0, t))
    a = rng.integers(0, 9, (length, 9), "int32")

    def body(A):
        k, r = te.reduce_axis((0, length)), te.reduce_axis((1, 9))
        return lambda: horner(A[k, r], axis=[k, r], where=r != 4)

    want = 0
    for term in a[:, [1, 2, 3, 5, 6, 7, 8]].ravel().tolist():
        want = (want * 3 + term) % 2**32
    assert expect((), body, a).values.astype("uint32") == want


def test_a_long_tuple_reduction():
    first_best = te.comm_reducer(
        lambda x, y: tuple(te.if_then_else(x[1] >= y[1], p, q) for p, q in zip(x, y, strict=True)),
        lambda *_: (-1, -math.inf),
    )
    a = rng.integers(0, 9999, (2, 50_000)).astype("float32")

    def body(A):
        k = te.reduce_axis((0, 50_000))
        return lambda i: first_best((k, A[i, k]), axis=k)

    positions, values = expect((2,), body, a)
    assert accepts(positions, a.argmax(1)) and accepts(values, a.max(1))


def test_an_empty_reduction_gives_its_identity():
    def body(A):
        k = te.reduce_axis((0, 0))
        return lambda i: te.max(A[i, k], axis=k)

    assert expect((2,), body, np.ones((2, 0), "float32")).values.tolist() == [-math.inf] * 2
    assert expect((2,), body, np.ones((2, 0), "int8")).values.tolist() == [-128] * 2


def test_a_vast_intermediate_is_worked_out_only_where_it_is_read():
    def diagonal():
        vast = te.compute((10**6, 10**6), lambda i, j: i - j, name="vast")
        return lambda i: vast[i, 300_000 * i]

    assert expect((4,), diagonal).values.tolist() == [i - 300_000 * i for i in range(4)]
    with pytest.raises(BoundsError, match="out reads vast at index 1200000"):
        expect((5,), diagonal)


def test_a_contraction_takes_doubt_that_varies_along_fewer_axes_than_its_factor():
    a, b, c = (rng.standard_normal(shape, "float32") for shape in [(16, 32), (32, 16), 32])
    k = te.reduce_axis((0, 32), "k")

    def body(A, B, C):
        return lambda i, j: te.sum(te.max(A[i, k], te.exp(C[k])) * B[k, j], axis=k)

    expected, want = expect((16, 16), body, a, b, c), np.maximum(a, np.exp(c)) @ b
    assert accepts(expected, want) and not accepts(expected, want + 0.01)


def test_an_infinite_factor_is_not_taken_out_of_a_sum():
    a, c = rng.standard_normal((200, 32), "float32"), np.full(200, np.inf, "float32")
    a[1] = 1
    k = te.reduce_axis((0, 32), "k")
    expected = expect((200,), lambda A, C: lambda i: te.sum(A[i, k] * C[i], axis=k), a, c)
    np.testing.assert_array_equal(expected.values[:2], [np.nan, np.inf])


def test_a_product_allows_for_overflow_and_underflow_in_another_order():
    rows = np.array([[1e30, 1e-30] * 2, [1e15, 1e-30] * 2, [2, 3, 0.5, 7]], "float32")
    times = te.comm_reducer(lambda x, y: x * y, lambda dtype: te.const(1, dtype))
    k = te.reduce_axis((0, 4), "k")
    expected = expect((3,), lambda A: lambda i: times(A[i, k], axis=k), rows)
    with np.errstate(all="ignore"):
        in_two_lanes = rows[:, ::2].prod(1) * rows[:, 1::2].prod(1)
    np.testing.assert_array_equal(in_two_lanes, [np.nan, 0, 21])
    found = compare("out", in_two_lanes, expected)
    assert not found.mismatch and found.undecided == 1
    assert expected.tolerance[1] < 1e-13 and expected.tolerance[2] < 1e-4


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_an_own_sum_allows_for_overflow_in_another_order(dtype):
    large = np.finfo(dtype).max * 0.75
    rows = np.array([[large, -large] * 2, [large / 8, -large / 8] * 2, [2, 3, 0.5, 7]], dtype)
    plus = te.comm_reducer(lambda x, y: x + y, lambda dtype: te.const(0, dtype))
    k = te.reduce_axis((0, 4), "k")
    expected = expect((3,), lambda A: lambda i: plus(A[i, k], axis=k), rows)
    with np.errstate(all="ignore"):
        in_two_lanes = (rows[:, 0] + rows[:, 2]) + (rows[:, 1] + rows[:, 3])
    np.testing.assert_array_equal(in_two_lanes, [np.nan, 0, 12.5])
    found = compare("out", in_two_lanes, expected)
    assert not found.mismatch and found.undecided == 1
    assert "out[1] is inf" in compare("out", np.array([0, np.inf, 12.5], dtype), expected).mismatch


def reciprocal_of(shape, body, *arrays):
    """The reference for 1 / body, which shows the sign of a zero."""

    def inverted(*tensors):
        inner = te.compute(shape, body(*tensors), name="inner")
        return lambda i: 1 / inner[i]

    return expect(shape, inverted, *arrays)


def test_a_sum_that_starts_at_minus_zero_may_end_at_either_zero():
    starts, rows = np.float32([-0.0, 0.0, -0.0]), np.float32([[-0.0] * 2, [-0.0] * 2, [1, 3]])
    k = te.reduce_axis((0, 2), "k")
    expected = reciprocal_of(
        (3,), lambda S, A: lambda i: te.sum(A[i, k], axis=k, init=S[i]), starts, rows
    )
    for first in (-np.inf, np.inf):  # in order, and with a partial sum that began at 0.0
        found = compare("out", np.float32([first, np.inf, 0.25]), expected)
        assert not found.mismatch and found.undecided == 1
    assert "out[1] is -inf" in compare("out", np.float32([0, -np.inf, 0.25]), expected).mismatch


@pytest.mark.parametrize("scaled", [lambda x, y: x * (y - y), lambda x, y: x / (y * np.inf)])
def test_doubt_about_a_sign_survives_an_exact_zero(scaled):
    a, b, ones = np.float32([0.0, 2]), np.float32([-0.0, 1]), np.float32([1, 1])
    expected = reciprocal_of(
        (2,), lambda A, B, Y: lambda i: scaled(te.min(A[i], B[i]), Y[i]), a, b, ones
    )
    for first in (-np.inf, np.inf):
        found = compare("out", np.float32([first, np.inf]), expected)
        assert not found.mismatch and found.undecided == 1
    assert "out[1] is -inf" in compare("out", np.float32([0, -np.inf]), expected).mismatch


def test_a_power_of_a_negative_number_is_undecided_if_it_may_be_whole():
    base, y = np.float32([-2, -2, 2]), np.float32([9, 1, 9])
    expected = expect((3,), lambda B, Y: lambda i: B[i] ** (3 * te.tanh(Y[i])), base, y)
    found = compare("out", np.float32([-8, np.nan, 8]), expected)
    assert not found.mismatch and found.undecided == 1
    assert "out[1] is -5.0" in compare("out", np.float32([-8, -5, 8]), expected).mismatch
