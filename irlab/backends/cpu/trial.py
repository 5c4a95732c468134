"""Trying users' LLVM IR in another process, because LLVM answers some mistakes by aborting."""

from __future__ import annotations

import pickle
import re
import subprocess
import sys
from collections.abc import Iterable
from functools import lru_cache

from irlab.backends.cpu import machine
from irlab.errors import TargetError
from irlab.targets import Target

# Intrinsics that every target can compile, at every type that passes verification.
_HARMLESS = (
    "abs|smax|smin|umax|umin|ctpop|ctlz|cttz|bswap|fabs|sqrt|fma|fmuladd|copysign|maxnum|minnum"
    r"|memset|memcpy|lifetime\.(start|end)|vector\.reduce\.(f?add|f?mul|[fsu]max|[fsu]min|and|or)"
)
_RISKY = re.compile(
    rf'@"?llvm\.(?!({_HARMLESS})(\.(v\d+)?[fip]\d+)*"?\()'
    r"|(?<![%@.\w])(asm|vscale|addrspace|target|gc|section|comdat|ifunc|thread_local)\b"
    r"|(?<![%@.\w])(\w*cc|\w*fp\d+|x86_\w+|amdgpu_\w+|ptx_\w+|spir_\w+)\b"
)
_SECONDS = 60


def is_risky(text: str) -> bool:
    """Whether `text` has anything beyond plain instructions and harmless intrinsics."""
    return _RISKY.search(text) is not None


def try_compiling(what: str, text: str, target: Target, libraries: Iterable[str] = ()) -> None:
    """Raise TargetError, about `what`, if compiling `text` fails or would end the process."""
    if reason := _failure(text, target, tuple(libraries)):
        raise TargetError(
            f"{what} cannot be compiled for {target}: {reason}",
            "Check each intrinsic's name and types, and that the target has its instruction.",
        )


@lru_cache(maxsize=64)
def _failure(text: str, target: Target, libraries: tuple[str, ...]) -> str:
    child = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as trial; trial._compile()"
    job = pickle.dumps((text, target, libraries))
    try:
        done = subprocess.run(
            [sys.executable, "-c", child], input=job, capture_output=True, timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"LLVM did not finish in {_SECONDS} seconds."
    complaint = "\n".join(done.stderr.decode(errors="replace").strip().splitlines()[:4])
    return (complaint[:600] or "LLVM crashed.") if done.returncode else ""


def _compile() -> None:
    text, target, libraries = pickle.load(sys.stdin.buffer)
    try:
        module = machine.optimize(machine.parse(text, target, libraries), target, thoroughly=True)
    except RuntimeError as error:
        sys.exit(str(error))
    intrinsics = [f.name for f in module.functions if f.name.startswith("llvm.")]
    code = machine.object_code(module, target)
    for name in intrinsics:
        if name.encode() in code:  # it was left for the linker to find
            sys.exit(f"LLVM has no intrinsic {name}.")
