"""Reducers that people really write may be regrouped, also where a lane or a chunk gets no term."""

import operator

import numpy as np
import pytest

import irlab
from irlab import te
from tests.agreement import row_reduction


def merge_moments(x, y):
    count, gap = x[0] + y[0], y[1] - x[1]
    return count, x[1] + gap * y[0] / count, x[2] + y[2] + gap * gap * x[0] * y[0] / count


def merge_softmax(x, y):
    top = te.max(x[0], y[0])
    return top, x[1] * te.exp(x[0] - top) + y[1] * te.exp(y[0] - top)


def add_logs(x, y):
    return te.max(x, y) + te.log(1 + te.exp(-abs(x - y)))


#: The combiner, its identity, the term for an element, and the results for a row that has some.
REDUCERS = {
    "welford": (
        merge_moments,
        (0, 0, 0),
        lambda x: (1.0, x, 0.0),
        lambda row: (len(row), row.mean(), row.var() * len(row)),
    ),
    "softmax": (
        merge_softmax,
        (-np.inf, 0),
        lambda x: (x, 1.0),
        lambda row: (row.max(), np.exp(row - row.max()).sum()),
    ),
    "logsumexp": (add_logs, (-np.inf,), lambda x: x, lambda row: (np.log(np.exp(row).sum()),)),
    "any": (te.any, (False,), lambda x: x > 2, lambda row: ((row > 2).any(),)),
    "all": (te.all, (True,), lambda x: x > 1, lambda row: ((row > 1).all(),)),
}


def in_lanes(s, out, k):
    s[out].vectorize(s[out].split(k, factor=4)[1])


def in_chunks(s, out, k):
    s.tile_reduction(out, k, num_threads=5)


def in_chunks_merged_in_lanes(s, out, k):
    in_chunks(s, out, k)
    in_lanes(s, out, s[out].op.reduce_axis[0])


@pytest.mark.parametrize("regroup", [in_lanes, in_chunks, in_chunks_merged_in_lanes])
@pytest.mark.parametrize("name", REDUCERS)
def test_a_partial_result_without_terms_does_no_harm(name, regroup):
    combine, identity, term, expected = REDUCERS[name]
    A, k = te.placeholder((4, 11), name="A"), te.reduce_axis((0, 11), name="k")
    reducer = te.comm_reducer(combine, lambda *_: identity)
    made = te.compute((4,), lambda i: reducer(term(A[i, k]), axis=k, where=A[i, k] > 0))
    outs = made if isinstance(made, tuple) else (made,)
    s = te.create_schedule(outs[0].op)
    regroup(s, outs[0], k)

    a = np.random.default_rng(0).uniform(0.5, 3, (4, 11)).astype("float32")
    a[1], a[2, :10], a[3, ::4] = -1, -1, -1
    want = [expected(row[row > 0]) if (row > 0).any() else identity for row in a.astype("float64")]
    got = np.array(irlab.build(s, [A, *outs])(a), "float64").reshape(len(outs), 4)
    np.testing.assert_allclose(got.T, np.array(want, "float64"), rtol=1e-5, atol=1e-6)


def test_a_vector_cannot_be_the_condition_of_a_reduction():
    k = te.reduce_axis((0, 4), name="k")
    with pytest.raises(irlab.DefinitionError, match="where= needs one truth value"):
        te.compute((), lambda: te.sum(k, axis=k, where=k.astype("int32x4") > 0))


@pytest.mark.parametrize(
    ("dtype", "ceiling"),
    [("float16", 100), ("float32", 5000), ("int32", 1 << 30), ("int64", 1 << 40)],
)
def test_a_saturating_sum_is_refused_wherever_it_saturates(dtype, ceiling):
    saturating = te.comm_reducer(lambda x, y: te.min(x + y, ceiling), lambda _: 0)
    s, _, out, k = row_reduction(saturating, (3, 8), dtype)
    with pytest.raises(irlab.ScheduleError, match=r"not associative: f\(f\("):
        s[out].vectorize(k)


def reduced(combine, identity, term, shape=(1, 8)):
    A, k = te.placeholder(shape, name="A"), te.reduce_axis((0, shape[1]), name="k")
    reducer = te.comm_reducer(combine, lambda *_: identity)
    made = te.compute(shape[:1], lambda i: reducer(term(A[i, k]), axis=k))
    outs = made if isinstance(made, tuple) else (made,)
    return te.create_schedule(outs[0].op), A, outs, k


def warnings_of_nan(lowering):
    return [remark for remark in lowering.remarks if remark.kind == "nan"]


def factored(s, out, k):
    s.rfactor(out, s[out].split(k, factor=4)[1])


def factored_then_cached(s, out, k):
    factored(s, out, k)
    s.cache_write([out.op.output(n) for n in range(out.op.num_outputs)], "local")


def reordered(s, out, k):
    s[out].reorder(*s[out].split(k, factor=4)[::-1])


@pytest.mark.parametrize(
    "regroup", [in_lanes, in_chunks, factored, factored_then_cached, reordered]
)
@pytest.mark.parametrize("name", REDUCERS)
def test_only_a_reducer_that_infinities_can_break_gets_a_warning(name, regroup):
    s, A, outs, k = reduced(*REDUCERS[name][:3])
    assert not warnings_of_nan(irlab.lower(s, [A, *outs]))
    regroup(s, outs[0], k)
    found = warnings_of_nan(irlab.lower(s, [A, *outs]))
    assert len(found) == (name not in ("any", "all"))
    assert all("may be NaN" in remark.message and "nan" in remark.chain[1] for remark in found)


def test_the_warning_of_nan_comes_true_and_its_fix_works():
    s, A, outs, k = reduced(*REDUCERS["softmax"][:3])
    in_lanes(s, outs[0], k)
    kernel, causal = irlab.build(s, [A, *outs]), np.float32([[1, 1, *[-np.inf] * 6]])
    assert np.isnan(kernel(causal)[1]).all()
    (remark,) = warnings_of_nan(kernel.lowering)
    assert irlab.build(remark.fixes[0].apply(), [A, *outs])(causal)[1].tolist() == [2]


def test_a_weight_of_zero_is_like_the_identity():
    def weighted_mean(x, y):
        weight = x[0] + y[0]
        return weight, (x[0] * x[1] + y[0] * y[1]) / weight

    s, A, outs, k = reduced(weighted_mean, (0, 0), lambda x: (abs(x), x))
    in_lanes(s, outs[0], k)
    assert warnings_of_nan(irlab.lower(s, [A, *outs]))


@pytest.mark.parametrize(
    ("combine", "identity"),
    [(operator.add, 0), (operator.mul, 1), (te.max, -np.inf), (te.min, 3e38)],
)
def test_an_infinity_that_does_the_same_in_any_order_gets_no_warning(combine, identity):
    s, A, outs, k = reduced(combine, identity, lambda x: x)
    in_lanes(s, outs[0], k)
    assert not warnings_of_nan(irlab.lower(s, [A, *outs]))


def test_a_law_that_fails_only_at_a_finite_identity_is_refused():
    def after_a_gap(x, y):
        return te.if_then_else(x == 12345, y, te.if_then_else(y == 12345, x, x + y)) + te.all(
            x == 12345, y == 12345
        ).astype("float32")

    s, _, outs, k = reduced(after_a_gap, 12345, lambda x: x)
    with pytest.raises(irlab.ScheduleError, match=r"depends on the order.*12345"):
        in_lanes(s, outs[0], k)
