"""Which of LLVM's intrinsics edited IR may call: those that only compute a value."""

from __future__ import annotations

import re

from irlab import ir
from irlab.passes.safety.walking import evaluated, unsafe

_PORTABLE = (
    r"abs|[su](max|min|cmp)|ctpop|ctlz|cttz|bswap|bitreverse|fsh[lr]|[su](add|sub|shl)\.sat"
    "|fabs|sqrt|fma|fmuladd|copysign|(max|min)(num|imum|imumnum)|canonicalize|ldexp|powi?"
    "|a?(sin|cos|tan)h?|atan2|(exp|log)(2|10)?|floor|ceil|trunc|rint|nearbyint|round|roundeven"
    r"|fpto[su]i\.sat|is\.fpclass|expect|vector\.(reduce|reverse|partial\.reduce)"
)
#: Their instructions reach memory only through a pointer.
_FAMILIES = (
    r"x86\.(sse|sse2|ssse3|sse41|sse42|avx|avx2|avx10|avx512\w*|fma|bmi|pclmulqdq|vcvt\w+)"
    r"|aarch64\.(neon|crc32\w+)|arm\.neon|wasm\.(relaxed|dot)"
)
_PURE = re.compile(rf"llvm\.({_PORTABLE}|{_FAMILIES})(\.[\w.]+)?")


def refuse_unsafe_calls(function: ir.Function) -> None:
    """Nothing can be proved of outside code. The user vouches for `externs`, but not for text."""
    bodies = [function.body, *(intrinsic.code for intrinsic in function.intrinsics)]
    for stmt in ir.statements(tuple(stmt for body in bodies for stmt in body)):
        for call in ir.subexpressions(*evaluated(stmt), only_reading=True):
            if isinstance(call, ir.Extern) and call.name.startswith("llvm."):
                has_pointer = any(x.type == ir.POINTER for x in (call, *call.args))
                if has_pointer or not _PURE.fullmatch(call.name):
                    raise unsafe(
                        stmt,
                        f"{call.name} might touch memory or stop the process, so IR from text "
                        "cannot call it.",
                        "Wrap it in a function of your own, and pass that in externs.",
                    )
