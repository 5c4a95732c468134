"""Mistakes that tensor compilers are known to make with vectors, values, memory and calls."""

import html
import mmap
import sys
import threading

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import irlab
from irlab import te
from tests.agreement import agree, elementwise, numbers, remark_kinds, row_reduction, vectorized


@pytest.mark.parametrize("lanes", [1, 4, 16])
def test_a_guarded_load_is_not_made(lanes):
    A = te.placeholder((19,), name="A")
    out = te.compute(
        (19,),
        lambda i: te.if_then_else(i > 0, A[i - 1], 0) + te.if_then_else(i < 18, A[i + 1], 0),
        name="out",
    )
    x = numbers(19)
    agree(vectorized(out, lanes), [A, out], [x], np.convolve(x, [1, 0, 1], "same"))


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_no_division_traps(dtype):
    least = np.iinfo(dtype).min
    a, b = np.array([[7, least, -7, 0, 9], [0, -1, 2, 0, -4]], dtype)
    elementwise(lambda x, y: x // y, [a, b], [0, least, -4, 0, -3])
    elementwise(lambda x, y: x % y, [a, b], [0, 0, 1, 0, -3])
    elementwise(te.truncdiv, [a, b], [0, least, -3, 0, -2])
    elementwise(te.truncmod, [a, b], [0, 0, -1, 0, 1])


@pytest.mark.parametrize(
    ("index", "pattern"),
    [
        (lambda i: i // 2, "gather"),
        (lambda i: i % 6, "gather"),
        (lambda i: i // 512, "broadcast"),
        (lambda i: (i + 1) // 512, "gather"),
        (lambda i: i % 8, "contiguous"),
    ],
)
def test_only_a_proved_ramp_is_a_ramp(index, pattern):
    A = te.placeholder((520,), name="A")
    out = te.compute((1040,), lambda i: A[index(i)], name="out")
    x = np.arange(520, dtype="float32")
    low = agree(vectorized(out, 4), [A, out], [x], index(np.arange(1040)))
    assert {access.pattern for access in low.accesses if access.buffer == "A"} == {pattern}


@pytest.mark.parametrize("name", ["max", "min"])
def test_nan_wins_from_every_position(name):
    x = np.where(np.eye(10, 9), np.nan, numbers((10, 9))).astype("float32")
    s, A, out, k = row_reduction(getattr(te, name), x.shape)
    for schedule in (s, vectorized(out, 4, axis=k), vectorized(out, 4)):
        agree(schedule, [A, out], [x], getattr(np, name)(x, 1))
    elementwise(getattr(te, name), [x[0], x[1]], getattr(np, f"{name}imum")(x[0], x[1]))


def test_a_float_times_zero_is_not_folded():
    x = np.array([np.nan, np.inf, 1], "float32")
    elementwise(lambda v: v * 0, [x], [np.nan, np.nan, 0])
    elementwise(lambda v: v - v, [x], [np.nan, np.nan, 0])


def test_a_cast_saturates_and_is_checked_as_an_index():
    x = np.array([3e9, -3e9, np.nan, np.inf, -1.9, 2.9], "float32")
    most = 2**31 - 1
    elementwise(lambda v: v.astype("int32"), [x], [most, -most - 1, 0, most, -1, 2])
    elementwise(lambda v: v.astype("uint8"), [x], [255, 0, 0, 255, 0, 2])
    A = te.placeholder((6,), name="A")
    out = te.compute((6,), lambda i: A[A[i].astype("int32")], name="out")
    for lanes in (1, 4):
        with pytest.raises(irlab.BoundsError, match="A"):
            irlab.build(vectorized(out, lanes), [A, out])(x)


def difference(rank):
    shape = [te.var(name) for name in "nm"[:rank]]
    A, B = te.placeholder(shape, name="A"), te.placeholder(shape, name="B")
    C = te.compute(shape, lambda *i: A[i] - 2 * B[i], name="C")
    return irlab.build(vectorized(C, 8), [A, B, C])


def test_an_output_may_not_overlap_but_inputs_may():
    kernel, a, b = difference(1), numbers(20), numbers(20, seed=1)
    before = a.copy()
    for arrays in ([a, b, a], [a[1:], b[1:], a[:-1]], [b, a[::-1], a]):
        with pytest.raises(irlab.ArgumentError, match="C"):
            kernel(*arrays)
    np.testing.assert_array_equal(a, before)
    np.testing.assert_array_equal(kernel(a[1:], a[:-1]), a[1:] - 2 * a[:-1])


def test_strides_are_signed_elements():
    kernel, a = difference(2), numbers((11, 11))
    for view in (a[::-1], a[:, ::-1], a.T, np.broadcast_to(a[0], a.shape)):
        out = np.empty_like(a).T[::-1]
        kernel(view, a, out)
        np.testing.assert_array_equal(out, view - 2 * a)
    np.testing.assert_array_equal(kernel(as_strided(a, (1, 11), (7, 4)), a[:1]), -a[:1])
    with pytest.raises(irlab.ArgumentError, match="C"):
        kernel(a, a, as_strided(np.empty_like(a), a.shape, (4, 4)))
    with pytest.raises(irlab.ArgumentError, match="A"):
        kernel(as_strided(a, (2, 2), (6, 4)), a[:2, :2])


def test_only_element_alignment_is_assumed():
    kernel, a = difference(1), numbers(80)
    for skip in range(1, 5):
        out = np.empty(80, "float32")[skip:]
        kernel(a[skip:], a[:-skip], out)
        np.testing.assert_array_equal(out, a[skip:] - 2 * a[:-skip])


def test_a_big_intermediate_is_on_the_heap_and_a_small_one_does_not_pile_up():
    at = te.placeholder((1,), "int32", name="at")
    big = te.compute((4096, 4096), lambda i, j: i - j, name="big")
    small = te.compute((200_000, 16), lambda i, j: big[at[0], (i + j) % 4096], name="small")
    out = te.compute((200_000,), lambda i: small[i, i % 16] - small[i, 15], name="out")
    s = te.create_schedule(out.op)
    s[small].compute_at(s[out], out.op.axis[0])
    kernel, results = irlab.build(s, [at, out]), []
    assert "big = heap(" in str(kernel.lowering)
    usual = threading.stack_size(1 << 20)
    thread = threading.Thread(target=lambda: results.append(kernel(np.array([5], "int32"))))
    thread.start()
    threading.stack_size(usual)
    thread.join()
    i = np.arange(200_000)
    np.testing.assert_array_equal(results[0], (i + 15) % 4096 - (i + i % 16) % 4096)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_heap_is_freed_when_a_check_fails():
    at = te.placeholder((1,), "int32", name="at")
    big = te.compute((1 << 22,), lambda i: i, name="big")
    out = te.compute((1,), lambda i: big[at[i]], name="out")
    kernel = irlab.build(te.create_schedule(out.op), [at, out])

    def resident_megabytes():
        with open("/proc/self/statm") as status:
            return int(status.read().split()[1]) * mmap.PAGESIZE >> 20

    before = resident_megabytes()
    for _ in range(20):
        with pytest.raises(irlab.BoundsError):
            kernel(np.array([-1], "int32"))
    assert resident_megabytes() - before < 100  # a leak would be 320


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (0, 0)])
def test_zero_sizes(shape, symbolic):
    s, A, out, _ = row_reduction(te.max, (te.var("n"), te.var("m")) if symbolic else shape)
    x = numbers(shape)
    agree(s, [A, out], [x], np.full(shape[0], -np.inf))
    B = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(s[B].fuse(*B.op.axis), factor=4)[1])
    agree(s, [A, B], [x], x)


def test_rank_zero():
    A = te.placeholder((), name="A")
    B = te.compute((), lambda: A[()] * 2, name="B")
    agree(te.create_schedule(B.op), [A, B], [np.array(4, "float32")], 8)


def test_things_are_known_by_object_and_printed_apart():
    n = te.var("n")
    A = te.placeholder((n,), name="compute")
    first = te.compute((n,), lambda n: A[n] + 1)
    second = te.compute((n,), lambda n: first[A.shape[0] - 1 - n] * A[n])
    x = numbers(7)
    low = agree(te.create_schedule(second.op), [A, second], [x], (x + 1)[::-1] * x)
    assert all(name in str(low) for name in ("compute_1", "compute_2", "n_1"))


@pytest.mark.parametrize(
    "name",
    ["exp", "malloc", "a b", 'say "hi"', "naïve", "%0", "for", "<b>x</b>", "a\nb", "\\", "变量"],
)
def test_any_name_works(name):
    n = te.var(name)
    A, k = te.placeholder((n,), name=name), te.reduce_axis((0, n), name=name)
    exps = te.compute((n,), lambda i: te.exp(A[i]), name=name)
    out = te.compute((), lambda: te.sum(exps[k], axis=k), name=name)
    s = vectorized(out, 4, axis=k)
    s.cache_read(A, name, [exps])
    low = agree(s, [A, out], [np.zeros(7, "float32")], 7, name=name)
    if name.startswith("<"):
        bundle = low._repr_mimebundle_()
        page = (bundle[0] if isinstance(bundle, tuple) else bundle)["text/html"]
        assert name not in page and "<b>x" in html.unescape(page)


def test_a_cached_kernel_is_not_reused_for_another_layout_or_target():
    s, A, out, _ = row_reduction(te.sum, (te.var("n"), te.var("m")))
    x = numbers((4, 4))
    compact = irlab.build(s, [A, out], binds={A: te.decl_buffer(A.shape)})
    np.testing.assert_array_equal(irlab.build(s, [A, out])(x.T), x.sum(0))
    with pytest.raises(irlab.ArgumentError):
        compact(x.T)
    with pytest.raises(irlab.TargetError):
        irlab.build(s, [A, out], target="wasm-simd")(x)


def sum_of_16():
    x, r = te.placeholder((16,), name="x"), te.reduce_axis((0, 16), name="r")
    y = te.compute((1,), lambda i: te.sum(x[r], axis=r), name="y")

    def emit(ins, outs):
        return outs[0].vstore([0], sum(ins[0].vload([at]) for at in range(16)))

    return te.decl_tensor_intrin(y.op, emit, name="sum16")


MISMATCHES = {
    "none": (te.sum, "float32", 1, 16, None),
    "reducer": (te.max, "float32", 1, 16, "max"),
    "type": (te.sum, "float64", 1, 16, "float64"),
    "stride": (te.sum, "float32", 2, 16, r"\*2|stride"),
    "extent": (te.sum, "float32", 1, 20, "20"),
    "outer reduction": (te.sum, "float32", 1, 32, "reset.*update"),
}


@pytest.mark.parametrize("mismatch", MISMATCHES)
def test_an_intrinsic_must_match_its_loops(mismatch):
    reducer, dtype, stride, extent, message = MISMATCHES[mismatch]
    A, k = te.placeholder((40,), dtype, name="A"), te.reduce_axis((0, extent), name="k")
    out = te.compute((1,), lambda i: reducer(A[k * stride], axis=k), name="out")
    s = te.create_schedule(out.op)
    s[out].tensorize(s[out].split(k, factor=16)[1] if extent == 32 else k, sum_of_16())
    if message is None:
        agree(s, [A, out], [x := numbers(40)], [x[:16].sum()])
    else:
        with pytest.raises(irlab.ScheduleError, match=f"(?s)sum16.*({message})"):
            irlab.lower(s, [A, out])


def test_a_scalar_loop_stays_scalar_and_is_timed_with_its_spread():
    A = te.placeholder((4096,), name="A")
    B = te.compute(A.shape, lambda i: A[i] * 2, name="B")
    kernel = irlab.build(te.create_schedule(B.op), [A, B])
    assert " x float>" not in kernel.llvm
    assert "scalarized" not in remark_kinds(kernel.lowering)
    a, b = numbers(4096), np.zeros(4096, "float32")
    timing = kernel.benchmark(a, b, budget=0.01)
    assert 0 < timing.min <= timing.median
    np.testing.assert_array_equal(b, a * 2)


@pytest.mark.parametrize("k", [sys.maxsize, -sys.maxsize, -sys.maxsize - 1, 5])
def test_a_vector_of_indices_compares_with_any_scalar(k):
    limit = te.var("limit")
    B = te.compute(
        (16,), lambda i: te.if_then_else(i > limit, 1, 0) + te.if_then_else(i - 1 < limit, 2, 0)
    )
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], factor=8)[1])
    assert irlab.build(s, [limit, B])(k).tolist() == [(i > k) + 2 * (i - 1 < k) for i in range(16)]


@pytest.mark.parametrize("sizes", [((1 << 62) + 1, 4), (1 << 32, 1 << 32)])
def test_an_extent_that_would_wrap_round_is_refused(sizes):
    n, m = te.var("n"), te.var("m")
    A, k = te.placeholder((n * m,), name="A"), te.reduce_axis((0, n), name="k")
    total = te.compute((), lambda: te.sum(A[k * m], axis=k), name="total")
    kernel = irlab.build(te.create_schedule(total.op), [n, m, A, total])
    assert kernel(3, 2, np.arange(6, dtype="float32")) == 6
    wrapped = np.ones(sizes[0] * sizes[1] % (1 << 64), "float32")
    with pytest.raises(irlab.ArgumentError, match=r"shape of A, m\*n is too large"):
        kernel(*sizes, wrapped, np.empty((), "float32"))


def test_masked_elements_and_keyword_arguments_are_refused():
    A = te.placeholder((2,), name="A")
    B = te.compute((2,), lambda i: A[i] + 1, name="B")
    kernel = irlab.build(te.create_schedule(B.op), [A, B])
    assert kernel(np.ma.array(np.float32([1, 2]))).tolist() == [2, 3]
    with pytest.raises(irlab.ArgumentError, match="A has masked elements"):
        kernel(np.ma.array(np.float32([1, 2]), mask=[0, 1]))
    with pytest.raises(TypeError, match=r"^Kernel.__call__\(\) takes no keyword"):
        kernel(A=np.float32([1, 2]))


def test_a_name_that_cannot_be_written_to_a_file_is_refused():
    with pytest.raises(irlab.DefinitionError, match=r"'a\\ud800' is not valid Unicode"):
        te.placeholder((2,), name="a\ud800")


def test_a_size_that_an_empty_product_hides_is_read_from_the_output():
    n, m = te.var("n"), te.size_var("m")
    flat, row = te.placeholder((n * m,), name="flat"), te.placeholder((m,), name="row")
    k = te.reduce_axis((0, m), name="k")
    out = te.compute((n,), lambda i: te.sum(flat[i * m + k] * row[k], axis=k), name="out")
    s = te.create_schedule(out.op)
    kernel, a, x = irlab.build(s, [flat, row, out]), numbers((3, 2)), numbers(2)
    np.testing.assert_array_equal(kernel(a.ravel(), x), a @ x)
    nothing, result = np.empty(0, "float32"), np.ones(5, "float32")
    kernel(nothing, nothing, result)
    assert not result.any()
    with pytest.raises(irlab.ArgumentError, match="depends on n, which no input gives"):
        kernel(nothing, nothing)
    assert irlab.check(s, [flat, row, out], sizes={"n": 5, "m": 0})


@pytest.mark.parametrize("function", [te.erf, te.tanh])
def test_a_float16_that_came_from_a_float64_needs_no_library(function):
    x = np.float64([-0.7, 0.0, 2.5])
    A = te.placeholder(x.shape, "float64", name="A")
    B = te.compute(x.shape, lambda i: function(A[i].astype("float32").astype("float16")) // 7)
    assert irlab.build(te.create_schedule(B.op), [A, B])(x).tolist() == [-1, 0, 0]


def test_dead_lanes_that_overflow_do_not_change_a_comparison():
    k = te.var("k")
    B = te.compute((3,), lambda i: te.if_then_else(i + k < 5, 1, 0))
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], factor=8, tail="mask")[1])
    kernel = irlab.build(s, [k, B])
    assert [kernel(x).tolist() for x in (sys.maxsize - 2, 3)] == [[0, 0, 0], [1, 1, 0]]
