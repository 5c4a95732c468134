"""Deep and ill-conditioned computations: small errors are caught, and legal orders never are."""

import numpy as np
import pytest

import irlab
from benchmarks import mutation
from irlab import ir, ops, te
from irlab.checking import shaking
from irlab.driver.check import Trial
from tests.agreement import row_reduction
from tests.checking.nets import LAYERS, Net, each, regrouped


def trial_of(net, inputs):
    return Trial(irlab.lower(te.create_schedule(net.out.op), net.args), inputs)


def writing(values):
    def kernel(*arrays):
        arrays[-1][...] = values

    return kernel


def in_numpy(activation, x, *weights):
    for w in weights:
        x = activation(x @ w.T)
    return x


@pytest.mark.parametrize(
    ("kind", "width", "made_up"),
    [("relu", 16, False), ("relu", 64, True), ("tanh", 32, True), ("leaky", 256, False)],
)
def test_one_percent_is_caught_after_fifty_layers(kind, width, made_up):
    net = Net(kind, 50, width)
    trial = trial_of(net, None if made_up else net.inputs)
    slope = {"relu": 0, "leaky": 0.125}.get(kind)
    right = in_numpy(
        np.tanh if slope is None else lambda x: np.maximum(x, x * slope), *trial.inputs
    )
    assert 0.01 < np.abs(right).max() < 100
    assert str(trial.run(writing(right))).startswith("ok: ")
    one_element = np.where(np.abs(right) == np.abs(right).max(), right * 1.01, right)
    for wrong in (right * 1.01, one_element, 0, np.nan):
        assert str(trial.run(writing(wrong))).startswith("WRONG")


@pytest.mark.parametrize("kind", LAYERS)
def test_regrouped_layers_of_each_kind_are_right_and_one_percent_is_not(kind):
    net = Net(kind, 6, 8 if kind == "conv" else 48)
    kernel = irlab.build(regrouped(net.out, np.random.default_rng(0)), net.args)
    trial = Trial(kernel.lowering)
    right = kernel(*trial.inputs)
    assert str(trial.run(writing(right))).startswith("ok: ")
    assert trial.run(writing(right * 1.01)).stage == "kernel"


def test_the_pass_that_zeroes_a_deep_net_is_named():
    def zeroed(stmt):
        is_last = isinstance(stmt, ir.Store) and stmt.buffer.name == "each"
        return (ir.map_expressions(stmt, to_zero) if is_last else stmt,)

    def to_zero(expr):
        return ir.Binary("-", expr, expr) if expr.type.is_float else expr

    net = Net("relu", 8, 32)
    out = each(lambda x: x * 3, net.out)
    s = te.create_schedule(out.op)
    s.add_pass(irlab.Pass("bug", lambda body: ir.rewrite(body, zeroed)))
    assert irlab.check(s, [*net.args[:-1], out]).stage == "bug"


def test_a_chaotic_net_is_undecided_whatever_the_kernel_writes():
    net = Net("tanh", 40, 32)
    inputs = [x * 8 for x in net.inputs]
    trial = trial_of(net, inputs)
    for values in (in_numpy(np.tanh, *inputs), 0):
        result = trial.run(writing(values))
        assert not result.ok and result.stage is None and result.undecided > 32
        assert str(result).startswith("UNDECIDED") and "far from the definition" in str(result)


def test_a_result_that_compared_nothing_is_not_ok_unless_it_is_empty():
    A = te.placeholder((te.var("n"),), name="A")
    B = each(lambda x: te.exp(x) < 1, A)

    def checked(*values):
        return irlab.check(te.create_schedule(B.op), [A, B], inputs=[np.float32(values)])

    assert not checked(0, 0) and str(checked(0, 0)).startswith("UNDECIDED: 2 of 2")
    assert checked(0, 1) and str(checked(0, 1)).startswith("partly undecided: 1 of 2")
    assert checked() and str(checked()).startswith("ok: ")


@pytest.mark.parametrize("n", [16_000, 200_000])
def test_within_the_wide_allowance_of_a_long_sum_only_a_close_result_is_right(n):
    s, A, out, _ = row_reduction(te.sum, (1, n))
    a = np.random.default_rng(0).standard_normal((1, n), "float32")
    trial = Trial(irlab.lower(s, [A, out]), [a])
    assert str(trial.run(writing(np.cumsum(a)[-1]))).startswith("ok: ")
    assert str(trial.run(writing(a.sum() * 1.01))).startswith("UNDECIDED")
    assert not trial.run(writing(0))


def test_a_short_sum_that_cancels_may_be_far_off():
    s, A, out, _ = row_reduction(te.sum, (1, 3))
    result = irlab.check(s, [A, out], inputs=[np.float32([[1e5, 0.3, -1e5]])])
    assert result.ok and not result.undecided and result.max_error > 0.003


def test_a_long_sum_that_really_drifts_is_right():
    s, A, out, _ = row_reduction(te.sum, (1, 1_000_000))
    result = irlab.check(s, [A, out], inputs=[np.full((1, 1_000_000), 0.1, "float32")])
    assert result.ok and not result.undecided and result.max_error > 500


N = 8192
#: Rows whose rounding errors all lean one way.
LEANING = {
    "equal": np.full(N, 0.1),
    "cancelling": np.repeat([0.1, -0.3], [N * 3 // 4, N // 4]),
    "swallowed": np.array([1, *[5.9e-8] * (N - 1)]),
    "swallowed, then cancelled": np.array([1, *[5.9e-8] * (N - 2), -1]),
}


@pytest.mark.parametrize("name", LEANING)
def test_errors_that_lean_one_way_stay_inside_the_measured_allowance(name):
    signs = np.random.default_rng(0).choice(np.float32([-1, 1]), 64)
    _, A, rows, _ = row_reduction(te.sum, (64, N))
    S = te.placeholder((64,), name="S")
    out = ops.sum(rows * S)
    kernel = irlab.build(te.create_schedule(out.op), [A, S, out])
    inputs = [np.outer(signs, LEANING[name]).astype("float32"), signs]
    trial = Trial(kernel.lowering, inputs)
    (measured,) = trial._tightened
    assert measured.tolerance / 1000 < abs(kernel(*inputs) - measured.values) <= measured.tolerance


def test_a_jump_that_shaking_steps_over_is_still_allowed_for():
    _, A, rows, _ = row_reduction(te.sum, (1, 1000))
    a = np.full((1, 1000), 0.1, "float32")
    out = each(lambda x: te.if_then_else(x == float(np.cumsum(a)[-1]), 5.0, 7.0), rows)
    result = irlab.check(te.create_schedule(out.op), [A, out], inputs=[a])
    assert result.max_error == 2 and result.stage is None and result.undecided == 1


def test_a_correct_small_kernel_is_not_shaken(monkeypatch):
    monkeypatch.setattr(shaking, "tightened", lambda *_: pytest.fail("it was shaken"))
    net = Net("relu", 2, 64)
    out = ops.softmax(net.out)
    s = regrouped(out, np.random.default_rng(0))
    assert irlab.check(s, [*net.args[:-1], out], inputs=net.inputs).max_error > 0


def test_made_up_weights_keep_a_float16_net_with_biases_alive():
    x = X = te.placeholder((4, 64), "float16")
    weights = [te.placeholder((64, 64), "float16") for _ in range(30)]
    biases = [te.placeholder((64,), "float16") for _ in weights]
    for w, b in zip(weights, biases, strict=True):
        x = ops.relu(ops.dense(x, ops.transpose(w), b))
    values = (
        Trial(irlab.lower(te.create_schedule(x.op), [X, *weights, *biases, x])).expected[0].values
    )
    assert 0.1 < values.max() < 10
    assert np.abs(values[0] - values[1]).max() > 0.01, "the biases have drowned out the data"


def test_made_up_weights_keep_a_narrow_net_alive():
    trial = trial_of(Net("relu", 30, 2), None)
    assert trial.run(writing(0)).stage == "kernel"


def test_made_up_weights_that_all_layers_share_neither_overflow_nor_die_out():
    x = X = te.placeholder((8, 64), "float16")
    W = te.placeholder((64, 64), "float16")
    for _ in range(40):
        x = ops.relu(ops.dense(x, W))
    assert (
        0.01
        < Trial(irlab.lower(te.create_schedule(x.op), [X, W, x])).expected[0].values.max()
        < 100
    )


@pytest.mark.parametrize(("kind", "depth"), [("relu", 16), ("norm", 3)])
def test_mutants_that_change_the_result_are_caught(kind, depth):
    found = list(mutation.mutants(mutation.net(kind, depth, 24, made_up=True), count=10))
    changed = [mutant for mutant in found if not mutant.change < 5e-4]
    assert len(changed) >= 3 and {mutant.outcome for mutant in changed} == {"wrong"}, found
