"""Faults that the property test has found, each reduced to its essentials."""

import contextlib

import numpy as np
import pytest

import irlab
from irlab import te
from irlab.backends.cpu.kernel import emit_kernel
from irlab.checking import reference
from irlab.checking.memory import StrayAccess
from tests.agreement import agree, numbers, row_reduction, vectorized
from tests.fuzz.cases import TARGETS
from tests.fuzz.harness import verify
from tests.fuzz.intrinsics import intrinsic
from tests.fuzz.reducers import argmax


@pytest.mark.parametrize("index_type", ["int16", "uint32", "int32", "int64"])
def test_a_gathered_tensor_is_as_long_as_declared_not_as_its_index_type_allows(index_type):
    n = te.var("n")
    A, at = te.placeholder((n,), name="A"), te.placeholder((3,), index_type, name="at")
    doubled = te.compute((n,), lambda i: A[i] * 2, name="doubled")
    out = te.compute((3,), lambda i: doubled[at[i]], name="out")
    x, picks = numbers(8), np.array([7, 0, 2], index_type)
    low = agree(te.create_schedule(out.op), [A, at, out], [x, picks], x[picks] * 2)
    assert not isinstance(low.bounds["doubled"].allocated[0], int)


def test_a_partial_reductions_leftover_loads_no_inner_range():
    A, ends = te.placeholder((9,), name="A"), te.placeholder((4,), "int32", name="ends")
    k = te.reduce_axis((0, 3), name="k")
    r = te.reduce_axis((ends[k], ends[k + 1]), name="r")
    out = te.compute((), lambda: te.sum(A[r], axis=[k, r]), name="out")
    s = te.create_schedule(out.op)
    s.tile_reduction(out, k, tile_size=5, strategy="outer_reduction")
    agree(s, [A, ends, out], [x := numbers(9), np.array([1, 4, 4, 9], "int32")], x[1:].sum())


def test_a_total_is_not_loaded_for_a_row_that_a_tail_skips():
    s, A, out, _ = row_reduction(te.sum, (17, 17), "int32")
    s[out].split(s[out].split(out.op.axis[0], factor=8, tail="peel")[1], nparts=3)
    assert verify(s, [A, out]).startswith("ok")


@pytest.mark.parametrize(("wide", "narrow"), [("int64", "int32"), ("int32", "int8")])
@pytest.mark.parametrize("lanes", [4, 16])
def test_a_narrowing_store_of_one_live_lane_writes_one_element(wide, narrow, lanes):
    A = te.placeholder((lanes + 1,), wide, name="A")
    out = te.compute(A.shape, lambda i: (A[i] >> 1).astype(narrow), name="out")
    agree(vectorized(out, lanes, "mask"), [A, out], [x := numbers(lanes + 1, wide)], x >> 1)


def test_a_padded_row_of_a_triangle_reads_nothing_out_of_range():
    A = te.placeholder((3,), name="A")

    def running_total(i):
        k = te.reduce_axis((0, i + 1), name="k")
        return te.sum(A[k], axis=k)

    totals = te.compute((3,), running_total, name="totals")
    out = te.compute((3,), lambda i: totals[i], name="out")
    s = te.create_schedule(out.op)
    s[totals].split(totals.op.axis[0], factor=4, tail="round_up")
    with pytest.raises(irlab.ScheduleError, match="round_up"):
        irlab.lower(s, [A, out])


@pytest.mark.parametrize("step", [2**62, (2**64 + 4) // 4 + 1, -(2**62)])
def test_an_index_that_wraps_around_between_its_ends_is_caught(step):
    A, stride = te.placeholder((9,), "int8", name="A"), te.var("stride", "int64")
    out = te.compute((5,), lambda i: A[i * stride], name="out")
    kernel = irlab.build(te.create_schedule(out.op), [A, stride, out])
    for run in (kernel.lowering.snapshots["storage"].run, kernel):
        with pytest.raises(irlab.BoundsError, match="out reads A") as caught:
            run(numbers(9, "int8"), step)
        assert not isinstance(caught.value, StrayAccess)


@pytest.mark.parametrize(
    ("ends", "total"),
    [
        *((ends, None) for ends in [(-(2**63), 2**63 - 1), (-(2**63), 5), (0, 2**63 - 1)]),
        *((ends, 0) for ends in [(1, -(2**63)), (2**63 - 1, -(2**63)), (2**63 - 1, 2)]),
    ],
)
def test_row_pointers_whose_difference_overflows(ends, total):
    A, ptr = te.placeholder((9,), name="A"), te.placeholder((2,), "int64", name="ptr")
    k = te.reduce_axis((ptr[0], ptr[1]), name="k")
    out = te.compute((), lambda: te.sum(A[k], axis=k), name="out")
    kernel = irlab.build(te.create_schedule(out.op), [A, ptr, out])
    with pytest.raises(irlab.BoundsError) if total is None else contextlib.nullcontext():
        assert kernel(numbers(9), np.array(ends)) == total


def test_a_cache_of_a_stretched_input_stretches_too():
    A, X = te.placeholder((te.var("m"),), name="A"), te.placeholder((te.var("n"),), name="X")
    out = te.compute(X.shape, lambda i: A[i] + X[i], name="out")
    binds = {A: te.decl_buffer(A.shape, buffer_type="auto_broadcast")}
    s = vectorized(out, 4)
    s.cache_read(A, "local", [out])
    kernel, x = irlab.build(s, [A, X, out], binds=binds), numbers(7)
    for a in (numbers(1), numbers(7)):
        np.testing.assert_array_equal(kernel(a, x), a + x)


def test_a_producer_stops_at_its_shape_however_many_other_bounds_it_has():
    n = te.var("n")
    A = te.placeholder((n * 2 + 2, n), name="A")
    mid = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="mid")
    out = te.compute(
        A.shape, lambda i, j: te.if_then_else(i + i < n * 2 + 2, mid[i + i, j], 0.0), name="out"
    )
    s = te.create_schedule(out.op)
    s[out].split(s[out].fuse(*s[out].split(out.op.axis[0], nparts=5)), factor=16)
    x = numbers((8, 3))
    agree(s, [A, out], [x], np.pad(x[::2] + 1, [(0, 4), (0, 0)]))


def test_rounding_up_the_inner_half_of_a_shifted_split():
    A = te.placeholder((2,), name="A")
    mid = te.compute((2,), lambda i: A[i] + 1, name="mid")
    out = te.compute((2,), lambda i: mid[i], name="out")
    s = te.create_schedule(out.op)
    s[mid].split(s[mid].split(mid.op.axis[0], nparts=8, tail="shift")[1], 7, tail="round_up")
    assert verify(s, [A, out]).startswith("ok")


def test_the_partial_result_of_a_backward_range_is_empty():
    A = te.placeholder((te.var("n"),), name="A")
    k = te.reduce_axis((2, A.shape[0]), name="k")
    out = te.compute((), lambda: te.sum(A[k], axis=k), name="out")
    s = te.create_schedule(out.op)
    agree(s, [A, s.rfactor(out, k), out], [numbers(1)], [], 0)


def test_an_extent_stretches_to_what_is_declared_and_no_further():
    A, at = te.placeholder((4,), name="A"), te.placeholder((2,), "int32", name="at")
    out = te.compute((2,), lambda i: A[at[i]], name="out")
    s, binds = te.create_schedule(out), {A: te.decl_buffer((4,), buffer_type="auto_broadcast")}
    assert irlab.check(s, [A, at, out], inputs=[numbers(1), np.int32([3, 0])], binds=binds).ok
    inputs = [numbers(1), np.int32([4, 0])]
    with pytest.raises(irlab.BoundsError, match="A at index 4"):
        irlab.check(s, [A, at, out], inputs=inputs, binds=binds)
    for snapshot in irlab.lower(s, [A, at, out], binds=binds).snapshots.values():
        with pytest.raises(irlab.BoundsError):
            snapshot.run(*inputs)


def test_minus_infinity_to_the_power_of_a_half_is_infinite_as_in_c():
    A = te.placeholder((9,), name="A")
    out = te.compute((9,), lambda i: te.power(A[i], te.const(0.5, "float32")), name="out")
    a = np.float32([-np.inf, 4, -1] * 3)
    agree(te.create_schedule(out), [A, out], [a], np.float32([np.inf, 2, np.nan] * 3))
    assert irlab.check(te.create_schedule(out), [A, out], inputs=[a]).ok


def test_an_index_with_too_many_bounds_to_list_needs_the_whole_tensor():
    def scattered(q):
        for _ in range(9):
            q = q + q // 2 - 1
        return q

    n = te.var("n")
    A = te.placeholder((n,), name="A")
    doubled = te.compute((n,), lambda i: A[i] * 2, name="doubled")

    def total(i):
        at = scattered(k := te.reduce_axis((i, n), name="k"))
        return te.sum(te.if_then_else(te.all(at >= 0, at < n), doubled[at], 1.0), axis=k)

    out = te.compute((n,), total, name="out")
    s = te.create_schedule(out)
    s[out].split(out.op.reduce_axis[0], factor=4)
    a = numbers(60)
    terms = [a[at] * 2 if 0 <= (at := scattered(k)) < 60 else 1 for k in range(60)]
    np.testing.assert_array_equal(irlab.build(s, [A, out])(a), np.cumsum(terms[::-1])[::-1])


def chain_of_choices(rounds, inner):
    """Each round uses the last under two conditions, so no condition makes it certain."""
    x, at = te.placeholder((8,), name="x"), te.placeholder((8,), "int32", name="at")

    def body(i):
        value = inner(x, at, i)
        for n in range(rounds):
            left = te.if_then_else(x[i] > n - 40, value, 1.0)
            value = te.max(left, te.if_then_else(x[7 - i] > n - 30, value + 1.0, 2.0))
        return value

    out = te.compute((8,), body, name="out")
    return irlab.build(te.create_schedule(out), [x, at, out])


@pytest.mark.parametrize(("reads", "rounds"), [(1, 16), (2, 8)])
def test_an_index_under_a_long_chain_of_choices_is_checked_only_where_it_is_read(reads, rounds):
    kernel = chain_of_choices(rounds, lambda x, at, i: x[at[i]] if reads == 1 else x[at[at[i]]])
    x, at = np.float32([1, -50, 3, 4, 5, 6, -50, 8]), np.int32([7, 99, 0, 2, 3, 4, -1, 5])
    live = [0, 2, 3, 4, 5, 7]
    expected = np.full(8, 2, np.float32)
    expected[live] = x[at[live] if reads == 1 else at[at[live]]] + rounds
    np.testing.assert_array_equal(kernel(x, at), expected)
    with pytest.raises(irlab.BoundsError, match=r"out reads .*x"):
        kernel(np.abs(x), at)


def test_an_edit_cannot_put_an_intrinsic_in_a_vectorized_loop():
    A, B = te.placeholder((2, 1), "int8", "A"), te.placeholder((1, 4), "int8", "B")
    k = te.reduce_axis((0, 1), "k")
    T = te.compute((2, 4), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), "T")
    s = te.create_schedule(T)
    s[T].tensorize(
        s[T].tile(*T.op.axis, 1, 2)[2], intrinsic("int8", 1, 2, 1, True, True, True, False)
    )
    text = str(irlab.lower(s, [A, B, T]).snapshots["bounds"])
    with pytest.raises(irlab.ParseError, match="intrinsic cannot run in a vectorized loop"):
        irlab.parse(text.replace("j.outer in range", "j.outer in vectorized"))


def test_a_zero_of_either_sign_is_still_one_after_rounding():
    A = te.placeholder((9,), name="A")
    out = te.compute((9,), lambda i: te.trunc(te.min(A[i], -A[i])) ** -7.0, name="out")
    result = irlab.check(te.create_schedule(out), [A, out], inputs=[np.float32([0, -0.0, 2] * 3)])
    assert result.undecided == 6 and result.stage is None


def test_a_definition_that_needs_its_schedule_still_has_a_floor():
    A, ends = te.placeholder((1,), name="A"), te.placeholder((1,), "int32", name="ends")
    P, k = te.compute((2,), lambda i: A[i] * 2, name="P"), te.reduce_axis((0, ends[0]), name="k")
    out = te.compute((1,), lambda i: te.sum(P[k], axis=k), name="out")
    s = te.create_schedule(out)
    with pytest.raises(irlab.BoundsError):
        irlab.lower(s, [A, ends, out])
    s[P].compute_inline()
    assert irlab.lower(s, [A, ends, out]).estimate().floor > 0


def test_the_last_lane_of_a_check_on_an_odd_vector_writes_a_shared_value_once():
    at, x, c = (te.placeholder(shape, "int32") for shape in ((15,), (15, 2), ()))
    binds = {x: te.decl_buffer(x.shape, "int32", strides=(te.var("p"), te.var("q")))}

    def length(rounds):
        def body(i):
            value = x[at[i], 1] << 100
            for _ in range(2):
                value = te.if_then_else(value < 3, value - 7, value + value)
            for _ in range(rounds):
                first = te.if_then_else((i - 3) % 4 < i, value, c[()])
                value = first - te.if_then_else(i * 3 + i == i, c[()], value)
            return value

        out = te.compute((15,), body, name="out")
        s = te.create_schedule(out)
        s[out].vectorize(out.op.axis[0])
        s[s.cache_write(out, "local")].compute_at(s[out], out.op.axis[0])
        low = irlab.lower(s, [at, x, c, out], target="x86-sse2", binds=binds)
        return len(emit_kernel(low.function, low.target).text)

    assert length(14) < 8 * length(8)  # doubling with each round would make it 64 times


def test_the_last_lane_of_an_odd_vector_costs_no_more_than_the_others():
    A, B = (te.placeholder((4,), name=name) for name in "AB")
    at = te.placeholder((4,), "int32", name="at")

    def body(i):
        value = A[at[i]]
        for _ in range(9):
            value = te.if_then_else(A[i] < 0, value, 1.0) + te.if_then_else(B[i] < 0, 2.0, value)
        return value

    def length(lanes):
        out = te.compute((lanes,), body, name="out")
        s = te.create_schedule(out)
        s[out].vectorize(out.op.axis[0])
        low = irlab.lower(s, [A, B, at, out], target="x86-sse2")
        return len(emit_kernel(low.function, low.target).text)

    assert length(3) < 2.5 * length(2)


def test_a_long_loop_that_stores_nothing_still_has_its_reads_checked():
    A, end = te.placeholder((5,), name="A"), te.placeholder((1,), "int32", name="end")
    k = te.reduce_axis((0, end[0]), name="k")
    out = te.compute((2,), lambda j: te.sum(1.0, k, where=te.all(A[k] > 0, j > 7)), name="out")
    s, inputs = te.create_schedule(out.op), (numbers(5), np.array([3000], "int32"))
    kernel = irlab.build(s, [A, end, out])
    for run in kernel, kernel.lowering.snapshots["strides"].run:
        with pytest.raises(irlab.BoundsError):
            run(*inputs)


@pytest.mark.parametrize("steps", [1, 9])
def test_a_stage_outside_a_scans_step_cannot_read_one_inside_it(steps):
    X, past = te.placeholder((steps, 4), name="X"), te.placeholder((steps, 4), name="past")
    first = te.compute((1, 4), lambda t, i: X[0, i], name="first")
    total = te.compute(X.shape, lambda t, i: past[t - 1, i] + X[t, i], name="total")
    half = te.compute(X.shape, lambda t, i: total[t, i] / 2, name="half")
    Y = te.scan(first, te.compute(X.shape, lambda t, i: half[t, i] + 1), past, name="Y")
    s = te.create_schedule(Y.op)
    s[half].compute_at(s[Y], s[Y].split(Y.op.scan_axis, factor=2)[0])
    with pytest.raises(irlab.ScheduleError, match=r"s\[half\].compute_at.*total exists only"):
        irlab.lower(s, [X, Y])


def test_a_bad_start_of_one_result_spoils_the_other_only_through_a_term():
    A, at = te.placeholder((4,), name="A"), te.placeholder((2,), "int32", name="at")
    k = te.reduce_axis((0, at[0]), name="k")
    picked = te.compute((1,), lambda j: A[at[1]].astype("int32"), name="picked")
    best, _ = te.compute((1,), lambda j: argmax((A[k], k), axis=[k], init=(-1.0, picked[j])))
    listing = irlab.lower(te.create_schedule(best.op), [A, at, best]).snapshots["strides"]

    def by_definition(x, places):
        return reference.evaluate([best], {A: x, at: places}, {})[0].values

    for run in by_definition, listing.run:
        assert run(numbers(4), np.array([0, 99], "int32")) == [-1]
        with pytest.raises(irlab.BoundsError):
            run(numbers(4), np.array([2, 99], "int32"))


def test_the_reference_calls_out_once_and_only_where_a_long_chain_of_choices_leads():
    A, B = te.placeholder((64,), "int32", name="A"), te.placeholder((64, 40), "int32", name="B")

    def body(i):
        value = te.call_extern("int32", "half", A[i])
        value = te.if_then_else(value < 20, te.call_extern("int32", "half", value), value)
        for n in range(40):
            low, high = B[i, n] < 99, B[i, n] > 0
            value = te.if_then_else(low, value, 1) + te.if_then_else(high, value, n) // 3
        return te.if_then_else(A[i] % 4 == 0, value, -1)

    a, b = (
        np.arange(64, dtype="int32"),
        np.random.default_rng(0).integers(0, 100, (64, 40), "int32"),
    )
    seen = []

    def half(_, arguments):
        seen.append(arguments[0])
        return arguments[0] // 2

    (found,) = reference.evaluate([te.compute((64,), body)], {A: a, B: b}, {}, call_extern=half)
    value = np.where(a < 40, a // 4, a // 2)
    for n, column in enumerate(b.T):
        value = np.where(column < 99, value, 1) + np.where(column > 0, value, n) // 3
    np.testing.assert_array_equal(found.values, np.where(a % 4 == 0, value, -1))
    assert seen == [*range(0, 64, 4), *range(0, 20, 2)]


@pytest.mark.parametrize("shift", [0, 1, 2, 5])
@pytest.mark.parametrize("factor", [2, 4])
def test_a_rounded_up_window_that_starts_past_the_end_stays_in_kept_storage(shift, factor):
    A = te.placeholder((5, 6), "int32", name="A")
    twice = te.compute(A.shape, lambda y, x: A[y, te.min(x, 5)] * 2, name="twice")

    def body(y, x):
        return te.if_then_else(x + shift < 6, twice[y, x + shift] + twice[y + 1, x + shift], 0)

    out = te.compute((4, 6), body, name="out")
    s = te.create_schedule(out.op)
    s[twice].split(twice.op.axis[1], factor, tail="round_up")
    s[twice].compute_at(s[out], out.op.axis[1])
    s[twice].store_root()
    a = numbers((5, 6), "int32")
    agree(s, [A, out], [a], np.pad((a[:-1] * 2 + a[1:] * 2)[:, shift:], ((0, 0), (0, shift))))


@pytest.mark.parametrize("index_type", ["int32", "int64"])
def test_a_masked_load_reads_nothing_for_a_register_whose_lanes_are_all_dead(index_type):
    """It went wrong on AVX2, which is the last of the targets wherever it runs."""
    n = te.var("n")
    at, A = te.placeholder((23,), index_type, name="at"), te.placeholder((n,), "bfloat16", name="A")
    limit = te.placeholder((), "bfloat16", name="limit")
    level = te.compute((23,), lambda i: limit[()] * 2, name="level")
    out = te.compute(
        (23,), lambda i: te.if_then_else(limit[()] >= level[i], level[i], A[at[i]]), name="out"
    )
    s = te.create_schedule(out.op)
    s[out].vectorize(s[out].split(out.op.axis[0], factor=16)[1])
    options = {"runs": [{n: 17}] * 8, "positions": {at: ("index", n)}, "target": TARGETS[-1]}
    assert verify(s, [at, A, limit, out], **options).startswith("ok")
