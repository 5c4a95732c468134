"""Outside code for random computations to call, and what each function means, in Python."""

import ctypes
from ctypes import CFUNCTYPE, c_double, c_int32, c_int64

import numpy as np


class OddArgument(AssertionError):
    pass


def only_even(x):
    """Its calls are guarded, so an odd argument means that a dead lane or side was evaluated."""
    if x % 2:
        raise OddArgument(f"only_even({x})")
    return x // 2


def _difference(a, b):
    return np.float32(a) - np.float32(b)


EXTERNS = {
    "scramble": """define i32 @scramble(i32 %a, i32 %b) {
        %high = ashr i32 %b, 3
        %mixed = xor i32 %a, %high
        ret i32 %mixed }""",
    "difference": """define float @difference(float %a, float %b) {
        %gap = fsub float %a, %b
        ret float %gap }""",
    "widen": """define i64 @widen(i8 %a) {
        %wide = sext i8 %a to i64
        %scaled = mul i64 %wide, 4294967297
        ret i64 %scaled }""",
    "add_row": """define i32 @add_row(ptr %z, ptr %x, ptr %y, i32 %n) {
      entry:
        br label %loop
      loop:
        %i = phi i32 [0, %entry], [%next, %loop]
        %px = getelementptr i32, ptr %x, i32 %i
        %py = getelementptr i32, ptr %y, i32 %i
        %pz = getelementptr i32, ptr %z, i32 %i
        %a = load i32, ptr %px
        %b = load i32, ptr %py
        %sum = add i32 %a, %b
        store i32 %sum, ptr %pz
        %next = add i32 %i, 1
        %more = icmp slt i32 %next, %n
        br i1 %more, label %loop, label %done
      done:
        ret i32 0 }""",
    "negated": CFUNCTYPE(c_double, c_double)(lambda x: -x),
    "only_even": CFUNCTYPE(c_int32, c_int32)(only_even),
    "residue": CFUNCTYPE(c_int64, c_int64, ctypes.c_int16)(lambda a, b: a % 7 + b),
}

#: For each function that an expression may call: its result's type, its arguments', its meaning.
SIGNATURES = {
    "scramble": ("int32", ["int32", "int32"], lambda a, b: a ^ b >> 3),
    "difference": ("float32", ["float32", "float32"], _difference),
    "widen": ("int64", ["int8"], lambda a: a * 4294967297),
    "negated": ("float64", ["float64"], lambda x: -x),
    "only_even": ("int32", ["int32"], only_even),
    "residue": ("int64", ["int64", "int16"], lambda a, b: a % 7 + b),
    "llvm.ctpop": ("uint16", ["uint16"], int.bit_count),
}


def call_in_python(extern, args):
    """What the reference calls, so that it shares no code with the kernel here either."""
    return SIGNATURES[extern.name][2](*args)
