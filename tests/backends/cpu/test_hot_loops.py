"""What stays out of an innermost loop: the test for Ctrl-C, and math that does not change."""

import re

import numpy as np
import pytest

import irlab
from irlab import te


def innermost_loops(asm):
    """The text of each loop from its label to its last jump back, if it holds no other loop."""
    loops = []
    for head in re.finditer(r"^(\.?LBB\w+):.*\n(?:\s+#.*\n)*", asm, re.MULTILINE):
        jumps = list(re.finditer(rf"\sj\w+\s+{re.escape(head[1])}\b", asm[head.end() :]))
        if jumps and "Inner Loop Header" in head[0]:
            loops.append(asm[head.end() : head.end() + jumps[-1].end()])
    return loops


UPDATE = """
define i32 @update(ptr %c, ptr %a, ptr %b) {{
entry:
  %x = load i32, ptr %a
  %first = insertelement <8 x i32> poison, i32 %x, i32 0
  %all = shufflevector <8 x i32> %first, <8 x i32> poison, <8 x i32> zeroinitializer
  %y = load <8 x i32>, ptr %b
  %product = mul <8 x i32> %all, %y
  {jump}
  %old = load <8 x i32>, ptr %c
  %new = add <8 x i32> %old, %product
  store <8 x i32> %new, ptr %c
  ret i32 0
}}"""
#: The same code. With a jump in it, irlab cannot tell that it is short.
EXTERNS = {"plain": UPDATE.format(jump=""), "jumps": UPDATE.format(jump="br label %add\nadd:")}


def tensorized_matmul(depth, extern, inner_steps=1, **options):
    a, b = te.placeholder((1,), "int32"), te.placeholder((1, 8), "int32")
    r, k = te.reduce_axis((0, 1)), te.reduce_axis((0, depth), name="k")
    row = te.compute((8,), lambda j: te.sum(a[r] * b[r, j], axis=r))

    def code(ins, outs):
        pointers = outs[0].access_ptr("rw"), ins[0].access_ptr("r"), ins[1].access_ptr("r")
        reset = outs[0].vstore([0], te.const(0, "int32x8"))
        return None, reset, te.call_extern("int32", "update", *pointers)

    A, B = te.placeholder((4, depth), "int32", "A"), te.placeholder((depth, 16), "int32", "B")
    C = te.compute((4, 16), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s, (i, j) = te.create_schedule(C.op), C.op.axis
    (jo, ji), (ko, ki) = s[C].split(j, factor=8), s[C].split(k, factor=1)
    s[C].reorder(*s[C].split(ko, factor=inner_steps), i, jo, ji, ki)
    s[C].unroll(i)
    s[C].unroll(jo)
    rows = {b: te.decl_buffer(b.shape, "int32", strides=[te.var("stride"), 1])}
    s[C].tensorize(ji, te.decl_tensor_intrin(row.op, code, binds=rows))
    compact = {x: te.decl_buffer(x.shape, "int32", x.name) for x in (A, B)}
    externs = {"update": EXTERNS[extern]}
    return irlab.build(s, [A, B, C], binds=compact, externs=externs, **options)


@pytest.mark.parametrize("extern", EXTERNS)
@pytest.mark.parametrize("depth", [1024, 1 << 20, te.size_var("depth")])
def test_totals_stay_in_registers_around_a_tensorized_extern(extern, depth):
    asm = tensorized_matmul(depth, extern, target="x86-avx2").asm
    (loop,) = [x for x in innermost_loops(asm) if "vpmulld" in x]
    assert not re.search(r"vmov\w+\s+%ymm\d+, .*\(", loop)
    assert len(re.findall(r"\sj\w+\s", loop)) == 1


@pytest.mark.parametrize("extern", EXTERNS)
def test_a_loop_in_strips_is_right_and_can_be_stopped(extern):
    kernel, rng = tensorized_matmul(te.size_var("depth"), extern, 2), np.random.default_rng(0)
    a, b = rng.integers(9, size=(4, 100_003), dtype="int32"), np.ones((100_003, 16), "int32")
    np.testing.assert_array_equal(kernel(a, b), a @ b)
    with irlab.Cancellation() as token, pytest.raises(irlab.Cancelled):
        token.cancel()
        kernel(a, b)


FUNCTIONS = {
    "exp": (te.exp, np.exp),
    "sigmoid": (te.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    "sin": (te.sin, np.sin),
    "power": (lambda x: te.power(x, x), lambda x: x**x),
    "exp of cos": (lambda x: te.exp(te.cos(x)), lambda x: np.exp(np.cos(x))),
}


def scaled_rows(function, lanes, **options):
    A, W = te.placeholder((8, 96), name="A"), te.placeholder((96,), name="W")
    B = te.compute(A.shape, lambda i, j: A[i, j] / function(W[j]), name="B")
    s = te.create_schedule(B.op)
    outer, lane = s[B].split(B.op.axis[1], factor=lanes)
    s[B].reorder(outer, B.op.axis[0], lane)
    s[B].vectorize(lane)
    if options.pop("unrolled", False):
        s[B].unroll(B.op.axis[0])
    return irlab.build(s, [A, W, B], **options)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("lanes", [8, 48])
def test_math_that_a_loop_does_not_change_is_done_before_it(name, lanes):
    function, in_numpy = FUNCTIONS[name]
    asm = scaled_rows(function, lanes, target="x86-avx2").asm
    (loop,) = [x for x in innermost_loops(asm) if "vdivps" in x]
    assert not re.search(r"vfn?m|call", loop)
    assert not re.search(r"call\w*\s+irlab", asm)
    a, w = np.ones((8, 96), "float32"), np.linspace(0.1, 3, 96, dtype="float32")
    np.testing.assert_allclose(scaled_rows(function, lanes)(a, w), a / in_numpy(w), rtol=1e-5)


def test_unrolled_copies_share_one_call():
    rolled, unrolled = (
        scaled_rows(te.exp, 8, unrolled=x, target="x86-avx2").asm for x in (False, True)
    )
    assert unrolled.count("vfmadd") == rolled.count("vfmadd") > 0
