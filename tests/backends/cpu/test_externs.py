"""Outside code works, and no mistake in it ends the process."""

import ctypes
import sys

import numpy as np
import pytest

from irlab import ir
from irlab.backends.cpu.loader.externs import extern_caller
from irlab.backends.cpu.loader.jit import c_library
from irlab.errors import TargetError
from irlab.ir import build as b
from tests.backends.cpu import handmade as hand

FROM_CLANG = """
target datalayout = "not a layout"
target triple = "mips-unknown-linux-gnu"
declare float @cbrtf(float)
declare float @offset()
define dso_local void @root(ptr noundef %out, <4 x float> %v, i32 signext %lane) #0 {
  %x = extractelement <4 x float> %v, i32 %lane
  %root = call float @cbrtf(float %x)
  %offset = call float @offset()
  %sum = fadd float %root, %offset
  store float %sum, ptr %out
  ret void
}
attributes #0 = { "target-cpu"="mips32" "target-features"="+msa" }
"""
OFFSET = "define float @offset() { ret float 0.5 }"
X = np.float32([1, 8, 27, 64])


def calling(name, externs=None, target="host"):
    x, y = hand.buffer("x", "float32", 4), hand.buffer("y", "float32", 4)

    def body(i):
        args = ir.Address(y, i, "w"), hand.load(x, hand.ramp(0, 4)), i
        yield ir.Evaluate(ir.Extern(name, args, ir.INT32))

    return hand.kernel([x], [y], [hand.loop("i", 4, body)], target, externs)


def applying(name, dtype, lanes, arity=1):
    return hand.mapping([lambda x: ir.Extern(name, (x,) * arity, x.type)], [dtype], lanes)


@pytest.mark.parametrize("offset", [OFFSET, ctypes.CFUNCTYPE(ctypes.c_float)(lambda: 0.5)])
def test_llvm_text_is_inlined_and_can_call_libm_and_other_externs(offset):
    run = calling("root", {"root": FROM_CLANG, "offset": offset})
    np.testing.assert_allclose(run(X), [1.5, 2.5, 3.5, 4.5])
    assert "@root" not in run.llvm


def test_llvm_text_that_assumes_aligned_vectors_takes_any_array():
    text = """define void @copy(ptr %to, ptr %from) {
        %v = load <4 x float>, ptr %from
        store <4 x float> %v, ptr %to, align 16
        ret void }"""
    x, y = hand.buffer("x", "float32", 4), hand.buffer("y", "float32", 4)
    call = ir.Extern(
        "copy", (ir.Address(y, b.ZERO, "w", 4), ir.Address(x, b.ZERO, "r", 4)), ir.INT32
    )
    run = hand.kernel([x], [y], [ir.Evaluate(call)], externs={"copy": text})
    assert "movaps" not in run.asm
    memory = np.arange(9, dtype="float32")
    run(memory[1:5], memory[5:])
    assert memory.tolist() == [0, 1, 2, 3, 4, 1, 2, 3, 4]


@pytest.mark.parametrize("name", ["free", "sqrtf", 'odd "name" é'])
def test_each_ctypes_function_is_the_one_that_is_called(name):
    for factor in (2, -3):
        scale = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int32)(lambda x, f=factor: x * f)
        run = hand.compiled(applying(name, "int8", 1), externs={name: scale})
        del scale
        assert run(np.int8([-4, 5])).tolist() == [-4 * factor, 5 * factor]


@pytest.mark.parametrize("lanes", [1, 3, 8])
def test_intrinsics(lanes):
    run = hand.compiled(applying("llvm.ctpop", "uint8", lanes))
    assert run(np.arange(24, dtype="uint8")).tolist() == [n.bit_count() for n in range(24)]


def test_an_intrinsic_that_is_first_tried_in_another_process():
    run = hand.compiled(applying("llvm.sadd.sat.v4i8", "int8", 4, arity=2))
    assert run(np.int8([1, 100, -100, 0])).tolist() == [2, 127, -128, 0]


def body(instruction):
    return f"define i32 @f(ptr %p, <4 x float> %v, i64 %i) {{\n {instruction}\n ret i32 0 }}"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, r"nothing defines it.*externs=\{'f'"),
        (lambda *args: 0, "CFUNCTYPE"),
        (ctypes.CFUNCTYPE(ctypes.c_int32)(lambda: 0), "no vectors"),
        ("int f() {}", "not valid"),
        (body("%a = add i64 %a, 1"), "not valid"),
        (OFFSET, "defines 'offset'"),
        (
            "define i32 @f(ptr %p) { ret i32 0 }",
            r"is i32\(ptr\), but .* i32\(ptr, <4 x float>, i64\)",
        ),
        ("declare void @nowhere()\n" + body("call void @nowhere()"), "uses 'nowhere'"),
        ("@g = external global i64\n" + body("store i64 %i, ptr @g"), "'g'"),
        (body('call void asm "no such instruction", ""()'), "cannot be compiled"),
        (body("call void @llvm.nvvm.barrier0()"), "cannot be compiled"),
    ],
)
def test_bad_externs(code, message):
    with pytest.raises(TargetError, match=message):
        calling("f", {} if code is None else {"f": code})


@pytest.mark.parametrize(
    ("name", "dtype", "lanes", "target"),
    [
        ("llvm.invented", "float32", 4, "host"),
        ("llvm.sqrt", "int32", 4, "host"),
        ("llvm.fma", "float32", 4, "host"),
        ("llvm.aarch64.neon.frecpe.v4f32", "float32", 4, "x86-sse2"),
        ("llvm.x86.avx.rcp.ps.256", "float32", 8, "x86-sse2"),
        ("llvm.x86.sse.rcp.ps", "float32", 4, "arm-neon"),
    ],
)
def test_bad_intrinsics(name, dtype, lanes, target):
    with pytest.raises(TargetError, match=name):
        hand.compiled(applying(name, dtype, lanes), target)


def test_the_interpreters_calls_are_real():
    call = extern_caller({"root": FROM_CLANG, "offset": OFFSET})
    out = np.zeros(2, "float32")
    args = ir.Var("p", ir.POINTER), ir.Var("v", ir.FLOAT32.with_lanes(4)), ir.Var("lane")
    for lane in (0, 1):
        assert call(ir.Extern("root", args, ir.INT32), [out[lane:].ctypes.data, X, lane + 2]) == 0
    np.testing.assert_allclose(out, [3.5, 4.5])

    halves = ir.Var("h", ir.FLOAT16.with_lanes(2))
    result = call(ir.Extern("llvm.fabs", (halves,), halves.type), [np.float16([-1.5, 2])])
    assert result.tolist() == [1.5, 2]
    leading_zeros = ir.Extern("llvm.ctlz", (ir.Var("x", ir.INT32), b.FALSE), ir.INT32)
    assert call(leading_zeros, [1, False]) == 31


def run_f(externs, values, result=None):
    """Call the extern `f` on each of `values`, and take what it returns as `result`."""
    formula = lambda x: ir.Extern("f", (x,), result or x.type)  # noqa: E731
    function = hand.mapping([formula], [values.dtype.name], 1)
    return hand.compiled(function, externs=externs)(values).tolist()


CALLS_G = """
declare float @g(float)
define float @f(float %x) {
  %r = call float @g(float %x)
  ret float %r
}
"""


@pytest.mark.parametrize(
    "g",
    [
        lambda x: x,
        b"define float @g(float %x) { ret float %x }",
        "define double @g(double %x) { ret double %x }",
        ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(abs),
    ],
)
def test_an_extern_that_only_another_calls_is_checked_too(g):
    with pytest.raises(TargetError, match="extern 'g' is"):
        run_f({"f": CALLS_G, "g": g}, X)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (ctypes.CFUNCTYPE(ctypes.c_uint8, ctypes.c_uint8)(lambda x: x), 200),
        (ctypes.CFUNCTYPE(ctypes.c_int8, ctypes.c_int8)(lambda x: x), -56),
        (ctypes.CFUNCTYPE(ctypes.c_uint32, ctypes.c_int32)(lambda x: x * 20_000_000), 4 * 10**9),
        ("define zeroext i8 @f(i8 zeroext %x) { ret i8 %x }", 200),
        ("define i8 @f(i8 zeroext %x) { ret i8 %x }", -56),
    ],
)
def test_a_result_keeps_its_declared_sign(f, expected):
    assert run_f({"f": f}, np.int64([200])) == [expected]


def test_a_declared_result_counts_even_without_argtypes():
    cos = c_library()["cos"]
    cos.restype = ctypes.c_double
    assert run_f({"f": cos}, np.float64([0])) == [1]
    with pytest.raises(TargetError, match="returns double"):
        run_f({"f": cos}, X)


def test_an_exception_in_a_python_extern_comes_out_of_the_call():
    hook = sys.unraisablehook
    f = ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_float)(lambda x: 7 / (x - 8))
    kernel = hand.compiled(applying("f", "float32", 1), externs={"f": f})
    for call in (kernel, kernel.benchmark):
        with pytest.raises(ZeroDivisionError):
            call(X)
    assert kernel(X[:1]).tolist() == [-1]
    assert sys.unraisablehook is hook


def test_a_refusal_may_be_left_to_the_garbage_collector():
    script = """if True:
        import gc
        from tests.backends.cpu.test_externs import *

        def attempt():
            try:
                run_f({"f": "define float @f(float %x) { %a = fneg float %a\\nret float %a }"}, X)
            except TargetError as error:
                kept = error  # a cycle, through this frame
                return "refused"

        print({attempt() for _ in range(5) if gc.collect() >= 0})
    """
    done = hand.run_python(script)
    assert done.stdout.strip() == "{'refused'}", done.stderr
