"""What generated code needs to know about the operating system it will run on."""

from __future__ import annotations

import re
import zlib
from importlib import resources

from irlab.backends.cpu.abi import PARALLEL_FOR
from irlab.ir.types import Type
from irlab.targets import Target

#: The number by which `sysconf` is asked how many processors are online.
_PROCESSORS_ONLINE = {"android": 97, "linux": 84, "darwin": 58, "macos": 58, "freebsd": 58}

# What `atexit` is given from a shared library also runs when that library is unloaded.
_AT_UNLOAD = """
declare i32 @atexit(ptr)
define internal void @at_unload(ptr %function) nounwind {
  call i32 @atexit(ptr %function)
  ret void
}
"""
_NEVER_UNLOADED = "define internal void @at_unload(ptr %function) nounwind { ret void }"


def size_type(target: Target) -> Type:
    """C's `size_t`."""
    return Type("uint", 32 if target.architecture == "wasm32" else 64)


def is_windows(target: Target) -> bool:
    return "windows" in target.triple


def has_threads(target: Target) -> bool:
    """Whether there is a system to start threads. Without one, parallel loops run on one."""
    return is_windows(target) or any(system in target.triple for system in _PROCESSORS_ONLINE)


def pool_source(target: Target) -> str:
    """The thread pool of JIT kernels, as LLVM IR."""
    return _pool(target, _NEVER_UNLOADED)


def exported_pool(target: Target) -> tuple[str, str]:
    """The thread pool of an exported kernel: the name of its one public function, and its text.

    Every object has a copy. The function is weak, so the linker picks one copy for all the kernels
    that it links. Copies that differ, in their code or in the CPU that they need, differ in name.
    """
    text = _pool(target, _AT_UNLOAD)
    version = zlib.crc32(f"{text} {target.cpu} {target.features}".encode())
    name = f"{PARALLEL_FOR}.{version:08x}"
    usual = re.search(rf"define i32 @{PARALLEL_FOR}(.*) {{", text)
    assert usual
    if is_windows(target):  # its linkers merge only what is marked as a "comdat"
        weak = f"${name} = comdat any\ndefine weak i32 @{name}{usual[1]} comdat {{"
    else:
        weak = f"define weak hidden i32 @{name}{usual[1]} {{"
    return name, text.replace(usual[0], weak)


def _pool(target: Target, at_unload: str) -> str:
    if is_windows(target):
        return _read("pool.ll") + _read("pool_windows.ll")
    query = next(n for system, n in _PROCESSORS_ONLINE.items() if system in target.triple)
    constant = f"@processors_online = private constant i32 {query}\n"
    return _read("pool.ll") + _read("pool_posix.ll") + constant + at_unload


def _read(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8") + "\n"


def assembler_preamble(target: Target) -> str:
    """What an assembler must be told before it accepts the target's instructions."""
    extensions = {"sve": "sve", "sve2": "sve2", "fullfp16": "fp16", "dotprod": "dotprod"}
    extensions |= {"i8mm": "i8mm", "bf16": "bf16", "lse": "lse", "rcpc": "rcpc"}
    used = "".join(f"+{name}" for feature, name in extensions.items() if target.has(feature))
    return f"\t.arch\tarmv8.2-a{used}\n" if used and target.architecture == "aarch64" else ""
