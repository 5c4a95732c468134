"""Away from its borders, a clamped, wrapped, mirrored or padded stencil makes plain loads."""

import itertools
from collections import Counter

import numpy as np
import pytest

import irlab
from irlab import ir, te
from irlab.analysis.accesses import list_accesses
from irlab.ir.evaluate import evaluate
from irlab.runtime.arguments import bind

LANES = 8


def mirrored_by_remainder(i, n):
    return te.min(i % (2 * n), 2 * n - 1 - i % (2 * n))


#: NumPy's name for each kind of border, and a way to write its index.
BORDERS = {
    "clamp": ("edge", lambda i, n: te.min(te.max(i, 0), n - 1)),
    "choices": (
        "edge",
        lambda i, n: te.if_then_else(i < 0, 0, te.if_then_else(i >= n, n - 1, i)),
    ),
    "wrap": ("wrap", lambda i, n: i % n),
    "wrap as in C": ("wrap", lambda i, n: te.truncmod(i + n, n)),
    "abs": ("reflect", lambda i, n: n - 1 - te.abs(n - 1 - te.abs(i))),
    "min and max": ("reflect", lambda i, n: te.min(te.max(i, -i), 2 * n - 2 - i)),
    "remainder": ("symmetric", mirrored_by_remainder),
    "zeros": ("constant", None),
}


def stencil(border, shape, radius, reduces):
    """Sums of 3 rows by `2*radius + 1` columns, with the padding as an inlined stage."""
    (h, w), at = shape, BORDERS[border][1]
    A = te.placeholder(shape, "int32", name="A")

    def padded(y, x):
        y, x = y - 1, x - radius
        if at is None:
            return te.if_then_else(te.all(y >= 0, y < h, x >= 0, x < w), A[y, x], 0)
        return A[at(y, h), at(x, w)]

    P = te.compute((h + 2, w + 2 * radius), padded, name="P")
    r, k = te.reduce_axis((0, 3), "r"), te.reduce_axis((0, 2 * radius + 1), "k")
    taps = [(0, 0), (1, radius), (1, 1), (2, 2 * radius)]

    def total(y, x):
        if reduces:
            return te.sum(P[y + r, x + k], axis=[r, k])
        return sum(P[y + dy, x + dx] for dy, dx in taps)

    def want(a):
        p = np.pad(a, [(1, 1), (radius, radius)], BORDERS[border][0])
        every = itertools.product(range(3), range(2 * radius + 1)) if reduces else taps
        return sum(p[dy : dy + len(a), dx : dx + a.shape[1]] for dy, dx in every)

    B = te.compute(shape, total, name="B")
    s = te.create_schedule(B.op)
    s[P].compute_inline()
    return s, A, P, B, want


def in_vectors(s, B):
    outer, lane = s[B].split(B.op.axis[1], factor=LANES)
    s[B].reorder(outer, *B.op.reduce_axis, lane)
    s[B].vectorize(lane)
    return outer, lane


def rows(s, P, B):
    in_vectors(s, B)


def sum_inside_the_lanes(s, P, B):
    s[B].vectorize(s[B].split(B.op.axis[1], factor=LANES)[1])


def sum_outside(s, P, B):
    outer, lane = s[B].split(B.op.axis[1], factor=LANES)
    s[B].reorder(*B.op.reduce_axis, outer, lane)
    s[B].vectorize(lane)


def parallel_vectors(s, P, B):
    s[B].parallel(in_vectors(s, B)[0])


def parallel_and_fused(s, P, B):
    s[B].parallel(s[B].fuse(B.op.axis[0], in_vectors(s, B)[0]))


def unrolled(s, P, B):
    s[B].unroll(s[B].split(in_vectors(s, B)[0], factor=2)[1])


def padded_in_wide_tiles(s, P, B):
    tile, _ = s[B].split(in_vectors(s, B)[0], factor=25)
    s[P].compute_at(s[B], tile)
    s[P].vectorize(s[P].split(P.op.axis[1], factor=LANES)[1])


SCHEDULES = [rows, sum_inside_the_lanes, sum_outside, parallel_vectors, parallel_and_fused]
SCHEDULES += [unrolled, padded_in_wide_tiles]


def plain_share(lowering, *inputs):
    """Of the vector loads from A that a call makes, the share that are one unmasked run."""
    function, counts = lowering.function, Counter()
    by_statement = {}
    for access in list_accesses(function):
        if access.buffer == "A" and access.lanes > 1:
            is_plain = (access.pattern == "contiguous" or access.shuffled) and not access.masked
            by_statement.setdefault(access.statement, []).append(is_plain)

    def run(body, values):
        for stmt in body:
            counts.update(by_statement.get(stmt, ()))
            if isinstance(stmt, ir.For):
                for n in range(evaluate(stmt.start, values), evaluate(stmt.stop, values)):
                    run(stmt.body, values | {stmt.var: n})
            elif isinstance(stmt, ir.If | ir.Guard):
                holds = evaluate(stmt.cond, values)
                run(stmt.body if holds else getattr(stmt, "otherwise", ()), values)

    bound = bind(function, inputs)
    run(function.body, dict(zip(function.params, bound.values, strict=True)) | bound.symbols)
    return counts[True] / counts.total()


def image(height, width):
    return np.random.default_rng(width).integers(0, 1000, (height, width), "int32")


def cases():
    """Each border under each schedule; the other choices take turns."""
    pairs = itertools.product(BORDERS, SCHEDULES)
    for n, (border, schedule) in enumerate(pairs):
        reduces = "sum" in schedule.__name__ or n % 2 == 0
        yield border, schedule, (1, 3, 7)[n % 3], reduces, n % 5 in (0, 3)


@pytest.mark.parametrize(("border", "schedule", "radius", "reduces", "symbolic"), list(cases()))
def test_the_interior_is_plain_loads(border, schedule, radius, reduces, symbolic):
    shape = (te.size_var("h"), te.size_var("w")) if symbolic else (2, 395)
    s, A, P, B, want = stencil(border, shape, radius, reduces)
    schedule(s, P, B)
    kernel = irlab.build(s, [A, B])
    assert plain_share(kernel.lowering, image(2, 395)) > 0.85
    for width in [*range(radius + 1, 42), 395] if symbolic else [395]:
        np.testing.assert_array_equal(kernel(image(2, width)), want(image(2, width)))


def vectorized(B):
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[-1], factor=LANES)[1])
    return s


@pytest.mark.parametrize("shift", [-1000, -3, 0, 5, 200, 399, 777])
def test_a_roll_by_any_amount_gathers_only_where_it_wraps(shift):
    n, by = te.size_var("n"), te.var("by")
    A = te.placeholder((n,), "int32", name="A")
    B = te.compute((n,), lambda i: A[(i - by) % n], name="B")
    kernel, (a,) = irlab.build(vectorized(B), [A, by, B]), image(1, 400)
    assert plain_share(kernel.lowering, a, shift) > 0.95
    for size in (400, 17, 8, 3):
        np.testing.assert_array_equal(kernel(a[:size], shift), np.roll(a[:size], shift))


@pytest.mark.parametrize(
    ("index", "share"),
    [
        (lambda i: (i - 1) & 255, 0.95),
        (lambda i: (i + 128) % 255, 0.9),
        (lambda i: i % 100, 0.9),
    ],
)
def test_other_wraps(index, share):
    A = te.placeholder((256,), "int32", name="A")
    B = te.compute((256,), lambda i: A[index(i)], name="B")
    kernel, (a,) = irlab.build(vectorized(B), [A, B]), image(1, 256)
    assert plain_share(kernel.lowering, a) > share
    np.testing.assert_array_equal(kernel(a), a[index(np.arange(256))])


@pytest.mark.parametrize("way", ["where", "range", "equal"])
def test_borders_that_are_left_out_of_the_sum(way):
    n = 400
    A = te.placeholder((n,), "int32", name="A")

    def total(i):
        if way == "equal":
            left = te.if_then_else(i == 0, 0, A[te.max(i - 1, 0)])
            return left + A[i] + te.if_then_else(i != n - 1, A[te.min(i + 1, n - 1)], 0)
        k = te.reduce_axis((0, 3) if way == "where" else (te.max(1 - i, 0), te.min(n + 1 - i, 3)))
        where = te.all(i + k >= 1, i + k <= n) if way == "where" else None
        return te.sum(A[i + k - 1], axis=k, where=where)

    B = te.compute((n,), total, name="B")
    kernel, (a,) = irlab.build(vectorized(B), [A, B]), image(1, n)
    (steady,) = [x for x in kernel.lowering.function.body if getattr(x, "stop", 0) is ir.Const(49)]
    inside = [x for x in kernel.lowering.accesses if x.statement in ir.statements(steady.body)]
    assert {(x.pattern, x.masked) for x in inside} == {("contiguous", False)}
    np.testing.assert_array_equal(kernel(a), np.convolve(a, [1, 1, 1])[1:-1])


def test_a_clamped_upsampling_loads_runs():
    A = te.placeholder((200,), "int32", name="A")
    B = te.compute((400,), lambda i: A[te.max(i // 2 - 1, 0)] + A[te.min(i // 2 + 1, 199)])
    kernel, (a,) = irlab.build(vectorized(B), [A, B]), image(1, 200)
    assert plain_share(kernel.lowering, a) > 0.9
    p = np.pad(a, 1, "edge")
    np.testing.assert_array_equal(kernel(a), (p[:-2] + p[2:]).repeat(2))


def test_fused_channels_of_an_image_of_any_size():
    h, w = te.size_var("h"), te.size_var("w")
    A = te.placeholder((h, w, 3), "int32", name="A")
    B = te.compute(A.shape, lambda y, x, c: A[y, te.max(x - 1, 0), c] * 2, name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(s[B].fuse(*B.op.axis[1:]), factor=LANES)[1])
    kernel, a = irlab.build(s, [A, B]), image(2, 300).reshape(2, 100, 3)
    assert plain_share(kernel.lowering, a) > 0.9
    np.testing.assert_array_equal(kernel(a), np.concatenate([a[:, :1], a[:, :-1]], 1) * 2)


def test_a_cropped_view_still_has_a_plain_interior():
    s, A, P, B, want = stencil("clamp", (te.size_var("h"), te.size_var("w")), 1, False)
    rows(s, P, B)
    kernel, view = irlab.build(s, [A, B]), image(4, 500)[::2, 7:402]
    assert plain_share(kernel.lowering, view) > 0.9
    np.testing.assert_array_equal(kernel(view), want(view))


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("shape", [(64, 395), (te.size_var("h"), te.size_var("w"))])
def test_a_statement_is_copied_only_for_the_two_borders(border, shape):
    s, A, P, B, _ = stencil(border, shape, 7, reduces=True)
    rows(s, P, B)
    body = irlab.lower(s, [A, B]).snapshots["tails"].function.body
    assert sum(x.origin.role == "update" for x in ir.statements(body)) <= 3


def test_totals_stay_in_registers_where_the_form_is_chosen_each_time():
    s, A, P, B, _ = stencil("clamp", (2, 400), 3, reduces=True)
    parallel_and_fused(s, P, B)
    assert not [x for x in irlab.lower(s, [A, B]).accesses if x.buffer == "B" and not x.is_store]
