"""Every operator's kernel, and its reference, against NumPy or SciPy."""

import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.special

import irlab
from irlab import ops, te
from irlab.checking.reference import evaluate

rng = np.random.default_rng(0)


def numbers(*shape, dtype="float32"):
    return (rng.standard_normal(shape) * 20).astype(dtype)


def placeholders(arrays):
    return [te.placeholder(x.shape, x.dtype, name=f"in{at}") for at, x in enumerate(arrays)]


def agrees(operator, arrays, want, atol=1e-3):
    tensors = placeholders(arrays)
    out = operator(*tensors)
    got = irlab.build(te.create_schedule(out.op), [*tensors, out])(*arrays)
    (defined,) = evaluate([out], dict(zip(tensors, arrays, strict=True)), {})
    for values in (got, defined.values):
        assert values.shape == np.shape(want)
        np.testing.assert_allclose(values, want, rtol=2e-5, atol=atol)
    return got


BINARY = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "floor_divide": np.floor_divide,
    "floor_mod": np.mod,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


@pytest.mark.parametrize("name", BINARY)
def test_arithmetic_broadcasts(name):
    a, b = numbers(4, 1, 5), numbers(3, 1)
    agrees(getattr(ops, name), [a, b], BINARY[name](a, b))


def test_tensors_take_pythons_operators_with_tensors_and_scalars():
    a, b, c = numbers(3, 4), numbers(4), numbers()
    formula = lambda x, y, z: (2 - x) * y / 4 + 1 / (x + z) - np.float32(3) * y  # noqa: E731
    agrees(formula, [a, b, c], formula(a, b, c))


def test_other_elementwise_operators():
    a, b = np.abs(numbers(3, 4)) / 9, numbers(4) / 20
    for name in ("exp", "log", "sqrt", "tanh", "negative"):
        agrees(getattr(ops, name), [a], getattr(np, name)(a))
    agrees(ops.sigmoid, [b], scipy.special.expit(b))
    agrees(ops.power, [a, b], a**b)
    agrees(ops.relu, [b], np.maximum(b, 0))
    agrees(lambda x: ops.clip(x, 0.5, 2), [a], a.clip(0.5, 2))
    agrees(ops.where, [a > 1, a, b], np.where(a > 1, a, b))
    agrees(lambda x: ops.broadcast_to(x, (2, 3, 4)), [b], np.broadcast_to(b, (2, 3, 4)))
    assert agrees(lambda x: ops.cast(x, "int8"), [a], a.astype("int8")).dtype == "int8"


def test_unrelated_symbolic_extents_must_turn_out_equal():
    A, B = te.placeholder((te.var("n"),), name="A"), te.placeholder((te.var("m"),), name="B")
    C = A + B
    kernel = irlab.build(te.create_schedule(C.op), [A, B, C])
    a, b = numbers(5), numbers(5)
    np.testing.assert_array_equal(kernel(a, b), a + b)
    for short in ([a[:3], b], [a, b[:3]]):
        with pytest.raises(irlab.BoundsError):
            kernel(*short)


@pytest.mark.parametrize(
    ("name", "shape"), [("broadcast_to", (2, 8)), ("reshape", (2, 4)), ("reshape", (-1, 4))]
)
def test_a_symbolic_tensor_is_never_cut_to_fit_a_shape(name, shape):
    A = te.placeholder((te.var("n"),), name="A")
    B = getattr(ops, name)(A, shape)
    s = te.create_schedule(B.op)
    kernel, a = irlab.build(s, [A, B]), numbers(10)
    np.testing.assert_array_equal(kernel(a[:8]), getattr(np, name)(a[:8], shape))
    for wrong in (a, a[:7]):
        with pytest.raises(irlab.BoundsError, match="reads A"):
            kernel(wrong)
    s[B].vectorize(B.op.axis[1])
    assert "gather" not in {x.pattern for x in irlab.lower(s, [A, B]).accesses}


@pytest.mark.parametrize("name", ["sum", "max", "min", "prod"])
@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (-1, True), ((2, 0), False)])
def test_reductions(name, axis, keepdims):
    a = numbers(3, 2, 5) / 15
    want = getattr(np, name)(a, axis=axis, keepdims=keepdims)
    agrees(lambda x: getattr(ops, name)(x, axis, keepdims), [a], want, atol=1e-5)


def tied_rows(dtype):
    rows = rng.integers(0, 3, (8, 37)).astype(dtype)
    if dtype == "float32":
        rows[0], rows[1], rows[2, [20, 9]], rows[3, -1] = -np.inf, np.inf, np.nan, np.nan
    elif dtype != "bool":
        rows[0], rows[1] = np.iinfo(dtype).min, np.iinfo(dtype).max
    return rows


@pytest.mark.parametrize("name", ["argmax", "argmin"])
@pytest.mark.parametrize("dtype", ["float32", "uint8", "bool"])
def test_positions_are_numpys(name, dtype):
    a, operator, oracle = tied_rows(dtype), getattr(ops, name), getattr(np, name)
    agrees(lambda x: operator(x, axis=1), [a], oracle(a, axis=1))
    agrees(lambda x: operator(x, keepdims=True), [a], oracle(a, keepdims=True))
    agrees(lambda x: operator(x, 1, select_last_index=True), [a], 36 - oracle(a[:, ::-1], axis=1))


ARGMAX_SCHEDULES = {
    "reorder": lambda s, T, k: s[T].reorder(*s[T].split(k, factor=5)[::-1]),
    "vectorize": lambda s, T, k: s[T].vectorize(s[T].split(k, factor=8)[1]),
    "rfactor": lambda s, T, k: s.rfactor(T, s[T].split(k, factor=4)[1]),
    "threads": lambda s, T, k: s.tile_reduction(T, k, num_threads=9, strategy="outer_parallel"),
}


@pytest.mark.parametrize("how", ARGMAX_SCHEDULES)
def test_argmax_gives_the_first_of_equals_under_every_schedule(how):
    a = tied_rows("float32")
    (A,) = placeholders([a])
    out = ops.argmax(A, axis=1)
    s, (pairs,) = te.create_schedule(out.op), out.op.input_tensors
    ARGMAX_SCHEDULES[how](s, pairs, pairs.op.reduce_axis[0])
    np.testing.assert_array_equal(irlab.build(s, [A, out])(a), a.argmax(1))


def test_products_of_matrices():
    a, b, bias = numbers(5, 7), numbers(7, 3), numbers(3)
    agrees(ops.matmul, [a, b], a @ b)
    agrees(lambda x, y: ops.matmul(x, y, True, True), [a.T.copy(), b.T.copy()], a @ b)
    agrees(ops.nn.dense, [a, b.T.copy(), bias], a @ b + bias)
    x, w = numbers(5, 7, dtype="int8"), numbers(3, 7, dtype="int8")
    agrees(lambda *t: ops.dense(*t, out_dtype="int32"), [x, w], x.astype("int32") @ w.T)


def test_sparse_products():
    m = scipy.sparse.csr_array(numbers(6, 9) * (rng.random((6, 9)) < 0.2))
    parts, x, bias = [m.data, m.indices, m.indptr], numbers(9, 4), numbers(6)
    agrees(lambda *t: ops.csrmm(t[:3], *t[3:]), [*parts, x, bias], m @ x + bias[:, None])
    agrees(ops.nn.sparse_dense, [x.T.copy(), *parts], (m @ x).T)
    agrees(lambda *t: ops.sparse_dense(*t, sparse_lhs=True), [x.T.copy(), *parts], m @ x)
    A, X = ops.sparse.placeholder((6, 9)), te.placeholder((9, 4))
    out = ops.sparse.csrmm(A, X)
    kernel = irlab.build(te.create_schedule(out.op), [A.data, A.indices, A.indptr, X, out])
    np.testing.assert_allclose(kernel(*parts, x), m @ x, atol=1e-3)


def correlate(image, taps, stride, sides, dilation):
    spread = np.zeros([(n - 1) * d + 1 for n, d in zip(taps.shape, dilation, strict=True)])
    spread[:: dilation[0], :: dilation[1]] = taps
    padded = np.pad(image, [sides[::2], sides[1::2]])
    return scipy.signal.correlate2d(padded, spread, "valid")[:: stride[0], :: stride[1]]


@pytest.mark.parametrize(
    ("stride", "padding", "sides", "dilation"),
    [
        ((1, 1), "VALID", (0, 0, 0, 0), (1, 1)),
        ((1, 1), "SAME", (1, 1, 1, 0), (1, 1)),
        ((2, 1), (1, 2), (1, 2, 1, 2), (1, 2)),
        ((2, 3), (0, 1, 2, 3), (0, 1, 2, 3), (2, 1)),
    ],
)
def test_convolutions(stride, padding, sides, dilation):
    x, w = numbers(2, 3, 7, 9) / 9, numbers(3, 3, 3, 2) / 9
    options, last = (stride, padding, dilation), lambda a, *order: a.transpose(order).copy()

    def one(image, taps):
        return correlate(image, taps, stride, sides, dilation)

    want = np.array([[sum(map(one, image, filters)) for filters in w] for image in x])
    agrees(lambda *t: ops.nn.conv2d(*t, *options), [x, w], want)
    arrays = [last(x, 0, 2, 3, 1), last(w, 2, 3, 1, 0)]
    agrees(lambda *t: ops.conv2d_nhwc(*t, *options), arrays, last(want, 0, 2, 3, 1))

    want = np.array([[one(image[c], taps) for c in range(3) for taps in w[c]] for image in x])
    agrees(lambda *t: ops.depthwise_conv2d_nchw(*t, *options), [x, w], want)
    arrays = [last(x, 0, 2, 3, 1), last(w, 2, 3, 0, 1)]
    agrees(lambda *t: ops.depthwise_conv2d_nhwc(*t, *options), arrays, last(want, 0, 2, 3, 1))


@pytest.mark.parametrize("kind", ["max", "avg", "avg without padding"])
@pytest.mark.parametrize(("ceil_mode", "dilation"), [(False, 1), (True, 1), (True, 2)])
def test_pooling(kind, ceil_mode, dilation):
    x = numbers(1, 2, 8, 9) - 99
    padded = np.pad(
        x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=0 if kind == "avg" else np.nan
    )
    padded = np.pad(
        padded, [(0, 0), (0, 0), (0, ceil_mode), (0, ceil_mode)], constant_values=np.nan
    )
    span = 2 * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, (span, span), (2, 3))
    windows = windows[:, :, ::2, ::2, ::dilation, ::dilation]
    want = (np.nanmax if kind == "max" else np.nanmean)(windows, axis=(4, 5))
    options = 3, 2, dilation, 1, kind[:3], ceil_mode, "NCHW", kind == "avg"
    agrees(lambda data: ops.pool2d(data, *options), [x], want)


def test_pooling_narrow_integers_and_whole_channels():
    x = rng.integers(100, 256, (1, 4, 6, 3), "uint8")
    want = x.reshape(1, 2, 2, 3, 2, 3).mean((2, 4)).astype("uint8")
    agrees(lambda data: ops.pool2d(data, 2, 2, pool_type="avg", layout="NHWC"), [x], want)
    agrees(lambda data: ops.global_pool(data, "max", "NHWC"), [x], x.max((1, 2), keepdims=True))
    y = numbers(2, 3, 4, 5)
    agrees(lambda data: ops.global_pool(data, "avg"), [y], y.mean((2, 3), keepdims=True))


@pytest.mark.parametrize("axis", [0, -1])
def test_softmax_survives_large_values(axis):
    x = numbers(4, 7) / 5 + 500
    x[1, 2] = -np.inf
    agrees(lambda t: ops.softmax(t, axis), [x], scipy.special.softmax(x, axis), atol=1e-7)
    agrees(lambda t: ops.log_softmax(t, axis), [x], scipy.special.log_softmax(x, axis), atol=1e-5)


@pytest.mark.parametrize(
    "x",
    [
        np.array([0, 1, 2], "uint8"),
        np.array([-100, 100], "int8"),
        np.array([2**30, 2**30 + 1], "int32"),
    ],
)
def test_softmax_of_integers_does_not_wrap(x):
    agrees(ops.softmax, [x], scipy.special.softmax(x.astype(float)), atol=1e-6)
    agrees(ops.log_softmax, [x], scipy.special.log_softmax(x.astype(float)), atol=1e-6)


def test_softmax_of_a_long_float16_row_does_not_overflow():
    x = np.zeros(1 << 17, "float16")
    assert agrees(ops.softmax, [x], x + 2.0**-17, atol=0).dtype == "float16"
    agrees(ops.log_softmax, [x], x - np.float16(17 * np.log(2)), atol=0)


def test_wide_sums_and_wide_integers_keep_their_values():
    photo = np.full((1, 1, 3000, 4000), 200, "uint8")
    agrees(lambda t: ops.global_pool(t, "avg"), [photo], photo[..., :1, :1])
    x = np.full((1, 1, 2, 2), 2**24 + 1, "int32")
    assert (agrees(lambda t: ops.resize2d(t, None, (2, 2)), [x], x) == x).all()
    flags = np.array([[True, True], [True, False]])
    agrees(lambda t: ops.prod(t, 1), [flags], flags.prod(1))


def test_options_may_be_numpy_values():
    x = numbers(2, 2)
    agrees(lambda t: ops.reshape(t, np.array([-1, 1])), [x], x.reshape(-1, 1))
    agrees(lambda t: ops.matmul(t, t, np.True_), [x], x.T @ x)
    X = te.placeholder((1, 1, te.var("h"), 2), name="X")
    Y = ops.upsampling(X, 2.0, 1.5)
    assert irlab.build(te.create_schedule(Y.op), [X, Y])(x[None, None]).shape == (1, 1, 4, 3)


def test_moving_elements():
    x = numbers(2, 3, 4, dtype="int16")
    agrees(ops.transpose, [x], x.T)
    agrees(lambda t: ops.transpose(t, (1, -1, 0)), [x], x.transpose(1, 2, 0))
    agrees(lambda t: ops.reshape(t, (4, -1)), [x], x.reshape(4, -1))
    want = np.pad(x, [(0, 1), (2, 0), (1, 3)], constant_values=-7)
    agrees(lambda t: ops.nn.pad(t, (0, 2, 1), (1, 0, 3), -7), [x], want)


def source_coordinates(old, new, mode):
    at = np.arange(new)
    if mode == "half_pixel":
        return ((2 * at + 1) * old - new) / (2 * new)
    return at * (old - 1) / max(new - 1, 1) if mode == "align_corners" else at * old / new


@pytest.mark.parametrize("mode", ["half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("size", [(13, 4), (1, 21)])
def test_resizing(mode, size):
    x = numbers(1, 1, 5, 7)
    ys, xs = (source_coordinates(old, new, mode) for old, new in zip((5, 7), size, strict=True))
    points = np.meshgrid(ys, xs, indexing="ij")
    want = scipy.ndimage.map_coordinates(x[0, 0], points, order=1, mode="nearest")[None, None]
    agrees(lambda t: ops.image.resize2d(t, None, size, "NCHW", "linear", mode), [x], want)
    nudge = 0.5 * (mode == "align_corners")
    rows, columns = (np.floor(at + nudge).astype(int).clip(0) for at in (ys, xs))
    want = x[:, :, rows][..., columns]
    agrees(lambda t: ops.resize2d(t, None, size, "NCHW", "nearest_neighbor", mode), [x], want)


def test_upsampling():
    x = rng.integers(0, 256, (1, 3, 4, 2), "uint8")
    agrees(lambda t: ops.upsampling(t, 2, 3, "NHWC"), [x], x.repeat(2, 1).repeat(3, 2))
    flat = np.full((1, 1, 3, 3), 255, "uint8")
    agrees(
        lambda t: ops.upsampling(t, 7, 7, method="bilinear"), [flat], np.full((1, 1, 21, 21), 255)
    )


M, V, IMAGE = (
    te.placeholder(s, name=n) for s, n in [((3, 4), "M"), ((5,), "V"), ((1, 2, 3, 3), "X")]
)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: M + V, r"axis 1 of M \(3, 4\) and axis 0 of V \(5,\)"),
        (lambda: M * np.ones(4), "needs a tensor, not a ndarray"),
        (lambda: ops.matmul(M, M), "axis 1 of M .* and axis 0 of M"),
        (lambda: ops.dense(M, V), "V to have 2 axes"),
        (lambda: ops.sum(M, axis=2), "M has shape .* no axis 2"),
        (lambda: ops.max(M, axis=(1, -1)), "axis of M twice"),
        (lambda: ops.argmax(te.placeholder((0,), name="E")), "nothing to choose from: E"),
        (lambda: ops.transpose(M, [0]), "all 2 axes of M"),
        (lambda: ops.reshape(M, (5, -1)), "M of shape .* cannot be reshaped"),
        (lambda: ops.reshape(te.placeholder((0, 4), name="E"), (-1, 0)), "E .* could be anything"),
        (lambda: ops.broadcast_to(M, (3, 8)), "M of shape .* cannot be broadcast"),
        (lambda: ops.pad(M, [1]), "each of the 2 axes of M"),
        (lambda: ops.pad(V, [np.int64(-1)]), "amounts for V must be integers, each at least 0"),
        (lambda: ops.pad(V, ["1"]), "amounts for V"),
        (lambda: ops.reshape(M, (-2, -6)), "shape for M"),
        (lambda: ops.broadcast_to(V, [np.int64(2)]), "V of shape .* cannot be broadcast"),
        (lambda: ops.add([1], [2]), "add needs a tensor, not a list"),
        (lambda: ops.upsampling(IMAGE, "2", 2), "positive scale for X"),
        (lambda: ops.resize2d(IMAGE, None, (2.5, 2)), "size for X"),
        (lambda: ops.sparse.placeholder((-1, 4), name="S"), "shape of S"),
        (lambda: ops.csrmm(ops.sparse.placeholder((2, 4)), M), r"4 columns, so M \(3, 4\)"),
        (lambda: ops.pool2d(IMAGE, 5), "5 by 5 does not fit in X"),
        (lambda: ops.pool2d(IMAGE, 2, 0), "stride must be .* at least 1"),
        (lambda: ops.pool2d(IMAGE, 2, pool_type="mean"), '"max", "avg"'),
        (lambda: ops.conv2d(IMAGE, IMAGE, data_layout="CHWN"), '"NCHW", "NHWC"'),
        (lambda: ops.resize2d(IMAGE, (6, 6)), r"size=\(rows, columns\)"),
        (lambda: ops.csrmm((V, V, V), M), "V holds a CSR matrix's positions"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(irlab.DefinitionError, match=message):
        mistake()
