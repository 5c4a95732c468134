"""What the operating system says about this machine's cores and caches."""

from __future__ import annotations

import ctypes
import os
import sys
from pathlib import Path


def usable_cores() -> int:
    """The processors that this process may use, which is how many threads a kernel starts."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cache_sizes() -> tuple[int, ...]:
    """The bytes in each level of data cache, nearest first. Empty if the system does not tell."""
    if sys.platform == "win32":
        by_level = _on_windows()
    elif sys.platform == "darwin":
        by_level = _on_macos()
    else:
        by_level = _on_linux()
    return tuple(size for _, size in sorted(by_level.items()) if size)


def _on_linux() -> dict[int, int]:
    sizes = {}
    for file in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        kind, level, size = (file.with_name(x).read_text() for x in ("type", "level", "size"))
        if kind.strip() != "Instruction":
            sizes[int(level)] = int(size.strip().removesuffix("K")) << 10
    return sizes


def _on_macos() -> dict[int, int]:
    def read(name: str) -> int:
        value, length = ctypes.c_int64(), ctypes.c_size_t(8)
        arguments = ctypes.byref(value), ctypes.byref(length), None, ctypes.c_size_t(0)
        return 0 if ctypes.CDLL(None).sysctlbyname(name.encode(), *arguments) else value.value

    # On Apple's own chips, the plain names describe the slow cores.
    names = enumerate(("l1dcachesize", "l2cachesize", "l3cachesize"), 1)
    return {level: read(f"hw.perflevel0.{x}") or read(f"hw.{x}") for level, x in names}


class _Processors(ctypes.Structure):
    """Windows' SYSTEM_LOGICAL_PROCESSOR_INFORMATION, as it is for a cache."""

    _fields_ = (
        ("mask", ctypes.c_uint64),
        ("relationship", ctypes.c_int32),
        ("padding", ctypes.c_int32),
        ("level", ctypes.c_uint8),
        ("associativity", ctypes.c_uint8),
        ("line_size", ctypes.c_uint16),
        ("size", ctypes.c_uint32),
        ("type", ctypes.c_int32),
    )


def _on_windows() -> dict[int, int]:
    is_cache, of_instructions = 2, 1
    ask, length = ctypes.CDLL("kernel32").GetLogicalProcessorInformation, ctypes.c_uint32()
    ask(None, ctypes.byref(length))
    rows = (_Processors * (length.value // ctypes.sizeof(_Processors)))()
    ask(rows, ctypes.byref(length))
    caches = (x for x in rows if x.relationship == is_cache and x.type != of_instructions)
    return {cache.level: cache.size for cache in caches if cache.mask & 1}
