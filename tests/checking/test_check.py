"""`irlab.check`: that it passes what is right, and names the first stage of what is not."""

import ctypes
import pickle

import numpy as np
import pytest

import irlab
from irlab import ops, te
from irlab.driver.check import Trial
from tests.agreement import numbers, row_reduction, vectorized


def test_every_stage_of_a_right_schedule_is_run():
    A = te.placeholder((te.var("n"), te.var("m")), name="A")
    out = ops.softmax(A)
    s = vectorized(out, 8)
    result = irlab.check(s, [A, out], sizes={"n": 3})
    assert result.ok and result and result.stage is None
    assert result.checked == (*irlab.lower(s, [A, out]).snapshots, "kernel")
    assert 0 < result.max_error < 1e-6 and not result.skipped and not result.undecided
    assert str(result).startswith("ok: ")


def tensorized(emit):
    x = te.placeholder((4,), name="x")
    y = te.compute((4,), lambda i: x[i] * 2, name="y")
    A = te.placeholder((12,), name="A")
    B = te.compute((12,), lambda i: A[i] * 2, name="B")
    s = te.create_schedule(B.op)
    intrinsic = te.decl_tensor_intrin(y.op, lambda ins, outs: emit(ins[0], outs[0]))
    s[B].tensorize(s[B].split(B.op.axis[0], factor=4)[1], intrinsic)
    return s, [A, B]


@pytest.mark.parametrize(
    ("emit", "message"),
    [
        (
            lambda x, y: y.vstore([0], x.vload([0], "float32x4") * 3),
            "B[0] is 3.0, but should be 2.0",
        ),
        (lambda x, y: y.vstore([0], x.vload([0], "float32x2") * 2), "B[2] is nan"),
        (lambda x, y: y.vstore([0], y.vload([0], "float32x4")), "B is read at offset 0"),
    ],
)
def test_the_first_wrong_stage_is_named(emit, message):
    result = irlab.check(*tensorized(emit), inputs=[np.ones(12, "float32")])
    assert not result.ok and not result
    assert result.stage == "tensorize" and result.max_error >= 1
    assert message in str(result)


DOUBLE = """
define void @double(ptr %to, <4 x float> %v) {
  %twice = fadd <4 x float> %v, %v
  store <4 x float> %twice, ptr %to, align 4
  ret void
}
"""


def test_externs_run_in_the_interpreter_too():
    floats = ctypes.POINTER(ctypes.c_float)

    @ctypes.CFUNCTYPE(None, floats, floats)
    def double(to, source):
        for at in range(4):
            to[at] = 2 * source[at]

    operands = {DOUBLE: lambda x: x.vload([0], "float32x4"), "": lambda x: x.access_ptr("r")}
    for text, operand in operands.items():
        s, args = tensorized(
            lambda x, y, f=operand: te.call_extern("int32", "double", y.access_ptr("w"), f(x))
        )
        result = irlab.check(s, args, externs={"double": text or double})
        assert result.ok and not result.skipped, result


def test_a_definition_may_call_out_and_only_where_it_says():
    seen = set()

    @ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int32)
    def triple(x):
        seen.add(x)
        return 3 * x

    N = te.placeholder((5,), "int32", name="N")
    bits = te.compute((5,), lambda i: te.call_llvm_intrin("int32", "llvm.ctpop", N[i]), name="bits")
    out = te.compute(
        (5,), lambda i: te.if_then_else(i < 2, te.call_extern("int32", "triple", bits[i]), 0)
    )
    inputs = [np.array([1, 7, 15, 31, 63], "int32")]
    assert irlab.check(
        te.create_schedule(out.op), [N, out], inputs=inputs, externs={"triple": triple}
    )
    assert seen == {1, 3}


def test_large_inputs_are_checked_against_the_kernel_alone():
    A, B = te.placeholder((200, 200), name="A"), te.placeholder((200, 200), name="B")
    C = ops.matmul(A, B)
    result = irlab.check(vectorized(C, 8), [A, B, C])
    assert result.ok and result.checked == ("kernel",)
    assert "vectorize" in result.skipped and "Too large to interpret" in str(result)


def test_a_target_that_cannot_run_here_has_its_snapshots_checked():
    s, A, out, _ = row_reduction(te.sum, (3, 5))
    result = irlab.check(s, [A, out], target="wasm-simd")
    assert result.ok and result.skipped == ("kernel",) and "cannot run" in str(result)
    s, A, out, _ = row_reduction(te.sum, (1000, 1000))
    with pytest.raises(irlab.TargetError, match="Nothing could be checked"):
        irlab.check(s, [A, out], target="wasm-simd")


def test_a_partial_reduction_may_be_an_argument():
    s, A, out, k = row_reduction(te.sum, (te.var("n"), te.var("m")))
    partial = s.tile_reduction(out, k, num_threads=5, strategy="outer_parallel")
    assert irlab.check(s, [A, partial, out], sizes={"m": 11})


def test_made_up_inputs_repeat_and_follow_the_declared_layout():
    n = te.var("n")
    A, x = te.placeholder((n, 4), "float16", name="A"), te.var("x", "float16")
    out = te.compute((n, te.var("m")), lambda i, j: A[i, j % 4] * x, name="out")
    binds = {A: te.decl_buffer(A.shape, A.dtype, strides=[9, 2], data_alignment=256)}
    lowering = irlab.lower(te.create_schedule(out.op), [A, x, out], binds=binds)
    trial = Trial(lowering, sizes={n: 500, "x": 0.5})
    (a, scale), again = trial.inputs, Trial(lowering, sizes={"n": 500}).inputs[0]
    assert (a.strides, a.ctypes.data % 256, scale) == ((18, 4), 0, 0.5)
    assert (a == again).all() and a.min() < 0 < np.finfo("float16").tiny < np.abs(a).min()
    assert trial.arguments()[2].shape == (500, trial.sizes["m"])


def test_sizes_that_have_to_be_equal_are_made_equal():
    A, B = te.placeholder((te.var("n"),), name="A"), te.placeholder((te.var("m"),), name="B")
    C = A + B
    assert irlab.check(te.create_schedule(C.op), [A, B, C], sizes={"n": 6})
    with pytest.raises(irlab.BoundsError, match="reads B at index 5"):
        irlab.check(te.create_schedule(C.op), [A, B, C], sizes={"n": 6, "m": 5})


def test_one_lost_term_of_a_long_sum_is_seen():
    s, A, out, _ = row_reduction(te.sum, (1, 100_000))
    trial = Trial(irlab.lower(s, [A, out]))
    assert trial.run(lambda a, b: a.sum(1, out=b)).ok
    assert not trial.run(lambda a, b: a[:, 1:].sum(1, out=b)).ok


def test_inputs_used_as_indices_are_asked_for():
    A, at = te.placeholder((9,), name="A"), te.placeholder((3,), "int32", name="at")
    moved = te.compute((3,), lambda i: at[i] + 1, name="moved")
    out = te.compute((3,), lambda i: A[moved[i]], name="out")
    s = te.create_schedule(out.op)
    with pytest.raises(irlab.ArgumentError, match=r"values of at are used as indices.*inputs="):
        irlab.check(s, [A, at, out])
    assert irlab.check(s, [A, at, out], inputs=[numbers(9), np.array([7, -1, 0], "int32")])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": {"q": 3}}, "'q'.*The symbols are n, m"),
        ({"sizes": {"n": -1}}, "n the value -1"),
        ({"sizes": {"n": 2.5}}, "n the value 2.5"),
        ({"sizes": [3, 4]}, "must be a dict"),
        ({"inputs": []}, r"each of \[A\]"),
        ({"inputs": numbers((1, 4))}, "must be a list"),
        ({"inputs": [np.ones((2, 2))]}, "A must be float32"),
        ({"inputs": [numbers((2, 2))], "sizes": {"n": 3}}, "n is 3, but the inputs make it 2"),
    ],
)
def test_bad_sizes_and_inputs(options, message):
    s, A, out, _ = row_reduction(te.sum, (te.var("n"), te.var("m")))
    with pytest.raises(irlab.ArgumentError, match=message):
        irlab.check(s, [A, out], **options)


def test_a_trial_can_be_sent_to_another_process():
    s, A, out, _ = row_reduction(te.sum, (te.var("n"), 4))
    trial = pickle.loads(pickle.dumps(Trial(irlab.lower(s, [A, out]))))
    assert trial.run(irlab.build(s, [A, out])).ok


def test_made_up_inputs_leave_something_to_compare():
    A, k = te.placeholder((6, 40), name="A"), te.reduce_axis((0, 40), name="k")
    out = te.compute((6,), lambda i: te.sum(te.log(A[i, k]) + te.sqrt(1 - A[i, k]), axis=k))
    kernel = irlab.build(te.create_schedule(out.op), [A, out])
    trial = Trial(kernel.lowering)
    assert np.isfinite(trial.expected[0].values).all()
    assert trial.run(kernel)
    assert not trial.run(lambda a, result: kernel(a[::-1].copy(), result))
