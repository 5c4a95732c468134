"""Advice, and the gains of fixes. Every fix is checked against the definition."""

import numpy as np
import pytest

import irlab
from irlab import gallery, te
from tests.cost import kernels
from tests.cost.kernels import TARGET, lowered, vectorize


def clicked(s, args, kinds=None, most=12):
    """The titles of the first fixes, taken one after another, and where they lead."""
    titles = []
    for _ in range(most):
        advice = [x for x in lowered(s, args).advice if kinds is None or x.kind in kinds]
        if (fix := next((fix for each in advice for fix in each.fixes), None)) is None:
            break
        s, titles = fix.apply(), [*titles, fix.title]
    return titles, s


def is_right(s, args):
    return irlab.check(s, args).ok


@pytest.mark.parametrize(
    ("make", "kind", "words", "title"),
    [
        (kernels.polynomial, "scalar", "15 of 16 lanes idle", "Vectorize B (16 lanes of i)"),
        (kernels.total, "latency", "there is one accumulator", "Split k by 64 instead of 16"),
        (lambda: kernels.blocked(16), "spills", "needs 64 registers", "Split i by 4 instead of 16"),
        (lambda: kernels.blocked(unroll=False), "loads", "kept in memory", "Unroll i.inner"),
        (kernels.transposed, "loads", "one lane at a time", "16 of i x 16 lanes of j"),
        (lambda: kernels.by_columns(512), "cache", "push each other out", "Move j inside i"),
        (kernels.window, "recomputed", "about 8 times", "Store E"),
        (lambda: kernels.window(False), "recomputed", "about 8 times", "Compute E once"),
    ],
)
def test_the_first_advice_names_the_cause_and_its_fixes_pay(make, kind, words, title):
    s, args = make()
    steps, low = s.steps, lowered(s, args)
    advice = low.advice[0]
    assert advice.kind == kind and words in advice.message
    assert any(title in fix.title for fix in advice.fixes)
    gains = [fix.gain for fix in advice.fixes]
    assert gains == sorted(gains, reverse=True) and gains[-1] > 1.1
    best = advice.fixes[0]
    assert low.estimate().seconds / lowered(best.apply(), args).estimate().seconds == best.gain
    assert is_right(best.apply(), args) and s.steps == steps


def test_advice_comes_costliest_first_and_leaves_the_remarks_alone():
    low = lowered(*kernels.attention())
    costs = [x.seconds for x in low.advice]
    assert len(costs) > 3 and costs == sorted(costs, reverse=True)
    assert {x.stage for x in low.advice[:2]} <= {"S", "M"} and low.remarks == []


def test_clicks_take_attention_from_no_schedule_to_near_its_floor():
    s, args = kernels.attention()
    titles, s = clicked(s, args)
    found = lowered(s, args).estimate()
    assert len(titles) < 12 and found.seconds < 3 * found.floor * found.machine.cores
    assert is_right(s, args)


def test_an_expert_is_told_only_of_idle_cores():
    low = lowered(*gallery.conv2d(target=TARGET))
    assert low.advice[0].kind == "compute"
    assert [x.kind for x in low.advice if x.fixes] == ["one_thread"]


def test_a_large_product_is_blocked_packed_and_shared_among_cores():
    s, args = kernels.product(1000, 1000, 1000)
    titles, s = clicked(s, args)
    assert "for registers" in titles[0] and "pack B" in titles[0]
    assert "among the 4 cores" in titles[-1]


def test_a_pipeline_that_waits_for_memory_is_computed_in_strips():
    X, k = te.placeholder((4096, 2048), name="X"), te.reduce_axis((0, 2048), name="k")
    S = te.compute((4096,), lambda i: te.sum(X[i, k], axis=k), name="S")
    Y = te.compute(X.shape, lambda i, j: X[i, j] - S[i], name="Y")
    titles, _ = clicked(te.create_schedule(Y), [X, Y], {"scalar", "memory"})
    assert any("Compute S in strips of Y" in title for title in titles)


def test_three_channels_are_fused_with_the_columns():
    X = te.placeholder((40, 200, 3), name="X")
    Y = te.compute(X.shape, lambda y, x, c: te.exp(X[y, x, c]), name="Y")
    (title,), s = clicked(te.create_schedule(Y), [X, Y], most=1)
    assert title.startswith("Fuse x and c") and is_right(s, [X, Y])


def test_fixes_for_symbolic_sizes_hold_for_all_sizes():
    s, args = kernels.product(*map(te.var, "nkm"))
    fix = lowered(s, args).advise({"n": 200, "k": 200, "m": 200})[0].fixes[0]
    kernel, rng = irlab.build(fix.apply(), args), np.random.default_rng(0)
    for n, k, m in ((1, 1, 1), (7, 0, 3), (13, 300, 70)):
        a, b = (rng.integers(-4, 5, shape).astype("float32") for shape in ((n, k), (k, m)))
        np.testing.assert_array_equal(kernel(a, b), a @ b)


def test_no_fix_reorders_a_reducer_that_needs_its_order():
    horner = te.comm_reducer(lambda a, b: a * 0.5 + b, lambda dtype: te.const(0, dtype))
    A, k = te.placeholder((40, 300), name="A"), te.reduce_axis((0, 300), name="k")
    B = te.compute((40,), lambda i: horner(A[i, k], axis=k), name="B")
    titles, s = clicked(te.create_schedule(B), [A, B])
    assert titles and not any("lanes of k" in title for title in titles) and is_right(s, [A, B])


def test_a_fix_that_is_cancelled_is_worked_out_again():
    advice, cancellation = lowered(*kernels.product()).advice[0], irlab.Cancellation()
    cancellation.cancel()
    with cancellation, pytest.raises(irlab.Cancelled):
        _ = advice.fixes
    assert advice.fixes


def test_a_remark_about_speed_offers_no_fix_that_slows_the_kernel():
    A, at = te.placeholder((64, 4096), name="A"), te.placeholder((512,), "int32", name="at")
    B = te.compute((64, 512), lambda y, x: A[y, at[x]] + A[y, x], name="B")
    s = te.create_schedule(B)
    vectorize(s[B], B.op.axis[1])
    (gather,) = [x for x in lowered(s, [A, at, B]).remarks if x.kind == "gather"]
    assert gather.fixes == []


def test_a_fix_for_exact_bits_stays_and_shows_its_cost():
    (remark,) = [x for x in lowered(*kernels.total()).remarks if x.kind == "reassociated"]
    (fix,) = remark.fixes
    assert fix.gain == pytest.approx(1 / 16, rel=0.2)


def test_a_fix_on_a_gpu_has_no_gain():
    s, args = kernels.polynomial(n=49)
    s[args[1]].split(args[1].op.axis[0], factor=8)
    (guard,) = [x for x in irlab.lower(s, args, target="spirv").remarks if x.kind == "guard"]
    assert guard.fixes and all(fix.gain is None for fix in guard.fixes)
