"""Python numbers and integers keep their precision. Python's own arithmetic is the oracle."""

import itertools
import math
import operator

import numpy as np
import pytest

import irlab
from irlab import ir, ops, te
from tests.export.test_script import unscheduled

n = te.size_var("n")
RELATIONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


def kernel_of(body, *dtypes):
    inputs = [te.placeholder((n,), dtype, name=f"in{at}") for at, dtype in enumerate(dtypes)]
    out = te.compute((n,), lambda i: body(i, *(tensor[i] for tensor in inputs)), name="out")
    outputs = out if isinstance(out, tuple) else (out,)
    return irlab.build(te.create_schedule(outputs[0].op), [*inputs, *outputs])


def run(body, *arrays):
    return kernel_of(body, *(array.dtype for array in arrays))(*arrays)


class Python:
    """`te`'s functions, for Python numbers."""

    sqrt, exp, floor, power, max, const = math.sqrt, math.exp, math.floor, pow, max, float

    def if_then_else(cond, a, b):
        return a if cond else b


#: Each is given `te` or `Python`, an axis, a size, and a condition on data.
WITHOUT_DATA = [
    lambda m, i, n, c: m.if_then_else(c, 0.7, 0.1),
    lambda m, i, n, c: m.if_then_else(c, 16777217, m.if_then_else(i < 2, 0.3, 1)),
    lambda m, i, n, c: m.sqrt(2.0) + m.sqrt(3) / m.sqrt(n),
    lambda m, i, n, c: m.exp(100.0) / m.exp(99.0),
    lambda m, i, n, c: 1.0 / n + 0.1 * i,
    lambda m, i, n, c: -abs(0.1 - i) * np.float64(0.3),
    lambda m, i, n, c: m.max(i * 0.1, 0.15),
    lambda m, i, n, c: m.power(0.9, i) + 10**-i + (i + 1) ** -2,
    lambda m, i, n, c: (i + 0.7) % 0.3 + (i + 0.7) // 0.1,
    lambda m, i, n, c: m.floor((i + 97) * 0.29),
    lambda m, i, n, c: c * 0.1 + m.const(0.1),
    lambda m, i, n, c: (i + 1) * 1e-50 * 1e50,
]


@pytest.mark.parametrize(
    ("use", "dtype", "rtol"),
    [
        (lambda value, x: value * x, "float64", 1e-15),
        (lambda value, x: te.if_then_else(x < 0, x, value), "float64", 1e-15),
        (lambda value, x: value.astype("float64"), "float64", 1e-15),
        (lambda value, x: value * x.astype("float16"), "float32", 1e-6),
        (lambda value, x: value, "float32", 1e-6),
    ],
)
def test_a_python_float_keeps_its_precision_until_it_meets_data(use, dtype, rtol):
    def body(i, x, flag):
        return tuple(use(formula(te, i, n, flag > 0) * 1.0, x) for formula in WITHOUT_DATA)

    flags = np.int8([1, 0, 0, 1, 0, 0, 1])
    for formula, got in zip(WITHOUT_DATA, run(body, np.ones(7), flags), strict=True):
        assert got.dtype == dtype
        want = [formula(Python, i, 7, bool(flag)) for i, flag in enumerate(flags)]
        np.testing.assert_allclose(got, want, rtol=rtol)


def test_float32_code_stays_float32():
    kernel = kernel_of(lambda i, x: x * te.sin(0.1 * i + te.sqrt(2.0) / n), "float32")
    assert "float64" not in str(kernel.lowering)


def test_python_floats_convert_and_compare_as_in_python():
    def body(i, _):
        return (i * 0.29).astype("int32"), (i + 0.5 + 2**40).astype("int64"), i * 0.1 <= 0.3

    got = np.array(run(body, np.zeros(120))).T.tolist()
    assert got == [[int(i * 0.29), 2**40 + i, i * 0.1 <= 0.3] for i in range(120)]


def test_identities_and_operators_keep_float64():
    A, k = te.placeholder((2,), "float64", name="A"), te.reduce_axis((0, 2))
    at_least = te.comm_reducer(te.max, lambda dtype: te.sqrt(0.02))
    outs = [
        te.compute((), lambda: at_least(A[k], axis=k)),
        ops.pad(A, [1], [0], te.const(0.1)),
        ops.clip(A, 0.1, te.sqrt(2.0)),
        ops.where(A > 0, A, 0.1),
    ]
    got = irlab.build(te.create_schedule(outs), [A, *outs])(np.zeros(2))
    assert [x.tolist() for x in got] == [math.sqrt(0.02), [0.1, 0, 0], [0.1, 0.1], [0.1, 0.1]]


def test_a_number_past_a_float_types_range_is_not_made_infinite():
    def body(i, half, single):
        return half / n, half / 70000, 1e-9 * half, half - 65600.0, single * 1e-50, single / 10**40

    got = run(body, np.full(70000, 60000, "float16"), np.full(70000, 1e30, "float32"))
    assert [str(x.dtype) for x in got] == ["float16"] * 4 + ["float32"] * 2
    np.testing.assert_allclose([x[0] for x in got], [6 / 7, 6 / 7, 6e-5, -5600, 1e-20, 1e-10], 1e-3)


def edge_values(dtype):
    near = [2**bits + step for bits in (0, 7, 11, 24, 31, 53, 63, 64) for step in (-1, 0, 1)]
    near += [-x for x in near]
    if np.dtype(dtype).kind == "f":
        with np.errstate(over="ignore"):
            return np.array([*map(float, near), 0.5, -2.5, np.inf, -np.inf, np.nan]).astype(dtype)
    return np.array([x for x in near if np.iinfo(dtype).min <= x <= np.iinfo(dtype).max], dtype)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "uint64", "float16", "float32"])
def test_a_comparison_with_a_number_is_exact(dtype):
    numbers = [-1, 2049, 2**24 + 1, 2**64, -(10**400), 0.5, 1e300, 1e-300, -math.inf, math.nan]
    numbers += [] if "float" in dtype else [16777216.5, 2.0**53, 2.0**63, np.float32(2**24)]
    cases, values = list(itertools.product(RELATIONS, numbers)), edge_values(dtype)
    A = te.placeholder(values.shape, dtype)

    def packed(i):  # one bit for each relation keeps the kernel small
        return tuple(sum(f(A[i], x) << at for at, f in enumerate(RELATIONS)) for x in numbers)

    outs = te.compute(values.shape, packed)
    got = irlab.build(te.create_schedule(outs[0].op), [A, *outs])(values)
    for relation, number in cases:
        found = got[[x is number for x in numbers].index(True)] >> RELATIONS.index(relation) & 1
        want = [relation(x, np.asarray(number).item()) for x in values.tolist()]
        assert found.tolist() == want, (relation, number)


@pytest.mark.parametrize(
    ("left", "right"),
    [("int16", "float16"), ("int32", "float32"), ("int64", "float64"), ("uint64", "float32")],
)
def test_a_comparison_of_an_integer_with_a_float_is_exact(left, right):
    a, b = (x.ravel() for x in np.meshgrid(edge_values(left), edge_values(right)))
    got = run(lambda i, x, y: tuple(f(x, y) for f in RELATIONS), a, b)
    for relation, found in zip(RELATIONS, got, strict=True):
        assert found.tolist() == list(map(relation, a.tolist(), b.tolist())), relation


@pytest.mark.parametrize(("dtype", "offset"), [("uint64", -3), ("float32", 2**24 - 2)])
def test_a_comparison_with_an_axis_is_exact(dtype, offset):
    values = np.array([2**64 - 3, 0, 2**24, 2**24, 1, 5], dtype)
    got = run(lambda i, x: tuple(f(x, i + offset) for f in RELATIONS), values)
    for relation, found in zip(RELATIONS, got, strict=True):
        assert found.tolist() == [relation(x, i + offset) for i, x in enumerate(values.tolist())]


def test_a_negative_index_is_less_than_any_uint64():
    assert run(lambda i, x: te.max(x, i - 1), np.uint64([0, 7, 0])).tolist() == [0, 7, 1]


def test_a_python_float_beside_float32_data_is_a_float32_as_in_numpy():
    assert run(lambda i, x: x == 0.1, np.float32([0.1])).all()


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_an_integer_power_is_numpys(dtype):
    a = np.array([0, 1, -1, 2, 3, -7, 301, -1001, 2**20 + 1]).astype(dtype)
    exponents = [0, 1, np.int16(2), 3, 7, 39]
    for exponent, got in zip(
        exponents, run(lambda i, x: tuple(x**e for e in exponents), a), strict=True
    ):
        np.testing.assert_array_equal(got, a ** int(exponent), strict=True)
    a, e = (x.ravel() for x in np.meshgrid(a, np.uint8([0, 1, 2, 3, 13, 64, 127])))
    np.testing.assert_array_equal(run(lambda i, x, y: x**y, a, e), a**e, strict=True)


def test_powers_of_axes_are_exact():
    got = run(lambda i, _: (3**i, i**5, 3 ** (n - 1 - i), (-1) ** (i * 1001)), np.zeros(39))
    want = [[3**i, i**5, 3 ** (38 - i), (-1) ** i] for i in range(39)]
    assert np.array(got).T.tolist() == want


def test_an_integer_power_that_may_be_a_fraction_is_a_float_or_refused():
    def body(i, x, e):
        return x**-1, 2**e, 0.5 * x**e, 1 / x**20, te.sqrt(x**20)

    a, e = np.int32([4, 5, 10]), np.int32([-2, 0, 3])
    got = run(body, a, e)
    assert {x.dtype for x in got} == {np.dtype("float32")}
    np.testing.assert_allclose(got, [1 / a, 2.0**e, 0.5 * (a * 1.0) ** e, a**-20.0, a**10.0], 1e-6)
    with pytest.raises(irlab.DefinitionError, match=r"no integer if `in1\[i\]` is negative"):
        run(lambda i, x, y: x**y, a, e)


def test_an_index_past_int32_is_widened_where_the_shape_shows_it():
    k = te.reduce_axis((0, 4), name="k")
    outs = [te.compute((40,), lambda i: 1 << i), te.compute((), lambda: te.max(k << 30, axis=k))]
    shifts, greatest = irlab.build(te.create_schedule(outs), outs)()
    assert (shifts.tolist(), greatest) == ([1 << i for i in range(40)], 3 << 30)
    assert te.compute((), lambda: te.max(k << 30, axis=k, where=k < 2)).dtype == "int32"


def test_an_index_past_int32_is_refused_where_only_the_call_shows_it():
    def summed(i, _):
        k = te.reduce_axis((0, i + 1), name="k")
        return te.max(k * 2**20, axis=k)

    for body in (lambda i, _: i * 2**20, lambda i, x: te.if_then_else(x, i * 2**20, 0), summed):
        kernel = kernel_of(body, "bool")
        assert kernel(np.ones(2048, bool))[-1] == 2047 * 2**20
        assert kernel(np.ones(0, bool)).size == 0
        with pytest.raises(irlab.BoundsError, match=r"In out: .* int32.*n is 2049\."):
            kernel(np.ones(2049, bool))


@pytest.mark.parametrize(
    ("body", "last"),
    [
        (lambda i, _: (i * 2**20).astype("int32"), -(2**31)),
        (lambda i, _: te.if_then_else(i < 9, i * 2**20, 7), 7),
        (lambda i, _: i * 2**20 % 1000, 2**31 % 1000),
    ],
)
def test_a_wide_index_is_not_refused_if_it_is_converted_or_never_stored(body, last):
    assert run(body, np.ones(2049, bool))[-1] == last


def test_argmax_refuses_more_positions_than_int32_holds():
    A = te.placeholder((n,), "uint8", name="A")
    out = ops.argmax(A)
    kernel = irlab.build(te.create_schedule(out.op), [A, out])
    assert kernel(np.uint8([1, 9, 3])) == 1
    with pytest.raises(irlab.BoundsError, match="A is too long for int32"):
        kernel(np.broadcast_to(np.uint8(0), 2**31 + 1))


def test_a_fraction_is_not_cut_to_an_integer():
    with pytest.raises(irlab.DefinitionError, match=r"0\.5 is no whole number"):
        te.const(0.5, "int32")
    with pytest.raises(irlab.DefinitionError, match=r"N is int32, so it cannot be padded with 0.5"):
        ops.pad(te.placeholder((2,), "int32", name="N"), [1], pad_value=0.5)


def test_all_of_these_are_exported_exactly():
    F, D, H, N, U = tensors = [
        te.placeholder((n,), dtype, name=dtype)
        for dtype in ("float32", "float64", "float16", "int32", "uint64")
    ]

    def body(i):
        floats = [x * formula(te, i, n, F[i] > 0) for formula in WITHOUT_DATA for x in (F[i], D[i])]
        compared = U[i] < F[i], U[i] != i - 1, N[i] == 0.5, H[i] < 70000, F[i] < i
        return *floats, *compared, H[i] / n, N[i] ** 3, N[i] ** 0, 3**i, i * n

    outs = te.compute((n,), body, name="out")
    again = unscheduled(tensors, outs)[1].schedule.outputs[0]
    assert [x.dtype for x in again.outputs] == [x.dtype for x in outs]
    assert [str(x) for x in again.requires] == [str(x) for x in outs[0].op.requires] != []
    assert any(x.type == ir.FLOAT64 for x in ir.subexpressions(*again.values[:2]))


def test_an_axis_whose_range_is_data_is_still_stored_as_int32():
    ends = te.placeholder((2,), "uint32", name="ends")
    r = te.reduce_axis((ends[0], ends[1]), name="r")
    assert te.compute((), lambda: te.max(r + 64, axis=r)).dtype == "int32"
