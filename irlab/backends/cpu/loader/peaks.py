"""Small loops that each press on one part of a core, and so show its peak.

They are written in LLVM IR, because no schedule should be able to change what they measure.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from itertools import cycle
from time import perf_counter
from typing import NamedTuple

import numpy as np

from irlab.backends.cpu.loader.jit import load_runtime
from irlab.targets import Target

_LINE, _PAGE = 64, 4096
#: Each loop has about this many instructions, so that its branch does not count.
_LENGTH = 96
_READS, _VISITS = 8, 5000


class Probe(NamedTuple):
    """`run` does `amount` of something: instructions, bytes or loads."""

    run: Callable[[], object]
    amount: float
    #: How often it runs in a row. Caches take a few runs to fill, and vector units to wake.
    runs: int
    prepare: Callable[[], object] = lambda: None


class Probes:
    """The loops, compiled for `target`, and `size` bytes for them to read."""

    def __init__(self, target: Target, size: int) -> None:
        lanes = target.lanes()
        vector, suffix = f"<{lanes} x float>", f"v{lanes}f32"
        many = 12 if target.vector_registers < 32 else 24
        # One chain of dependent instructions shows a latency, and many chains a throughput.
        chains = {
            "clock": ("i64", 1, ("add T X, Y", "xor T X, Z")),
            "issue": ("i64", 8, ("add T X, Y", "xor T X, Z")),
            "add": (vector, 1, ("fadd T X, Y",)),
            "fma": (vector, 1, (f"call T @llvm.fmuladd.{suffix}(T X, T Y, T Z)",)),
            "fmas": (vector, many, (f"call T @llvm.fmuladd.{suffix}(T X, T Y, T Z)",)),
            "scalar_fmas": ("float", many, ("call T @llvm.fmuladd.f32(T X, T Y, T Z)",)),
            "divides": (vector, 8, ("fdiv T X, Y",)),
            "scalar_divides": ("float", 8, ("fdiv T X, Y",)),
        }
        texts = [_chains(name, *how) for name, how in chains.items()]
        texts += [_reader("stream", vector, target.vector_bytes), _CHASE]
        texts += [_reader("hop", "i32", _PAGE + _LINE)]
        self._library = load_runtime("\n".join(texts), [*chains, "stream", "chase", "hop"], {})
        memory = np.ones((size + _LINE) // 8, "int64")
        self._memory = memory[-memory.ctypes.data % _LINE // 8 :]
        self._free_slots = list(range(_LINE // 8))
        self._operands = np.ones(lanes * 32, "float32")
        self._vector_bytes = target.vector_bytes
        self.arithmetic = {name: self._arithmetic(name) for name in chains}

    def _function(self, name: str) -> Callable[..., object]:
        kind = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
        return kind(self._library.address(name))

    def _arithmetic(self, name: str) -> Probe:
        function, rounds = self._function(name), 2000

        def run() -> None:
            self._operands.fill(1)
            function(self._operands.ctypes.data, rounds, 0)

        return Probe(run, rounds * _LENGTH, runs=12)

    def streaming(self, size: int, parts: int = 1) -> Probe:
        """Read `size` bytes in order. Each run reads the next of its `parts`, and so is brief."""
        step, function = _READS * self._vector_bytes, self._function("stream")
        steps, passes = size // parts // step, max((4 << 20) // size, 1)
        starts = cycle(self._memory.ctypes.data + n * steps * step for n in range(parts))
        return Probe(lambda: function(next(starts), steps, passes), steps * step * passes, runs=8)

    def hopping(self, size: int) -> Probe:
        """Read one line in each page of `size` bytes. The lines are few, but the pages are many."""
        steps = size // (_READS * (_PAGE + _LINE))
        run = partial(self._function("hop"), self._memory.ctypes.data, steps, 4)
        return Probe(run, steps * _READS * 4, runs=3)

    def chasing(self, size: int, prepare: Callable[[], object]) -> Probe:
        """Visit lines of `size` bytes at random. Each holds the next one's address, and so waits.

        They are wherever `prepare` leaves them.
        """
        lines, start = size // _LINE, self._memory.ctypes.data
        order = np.random.default_rng(0).choice(lines, min(lines, _VISITS), replace=False)
        words = order * (_LINE // 8) + self._free_slots.pop()
        self._memory[words] = start + 8 * np.roll(words, 1)
        run = partial(self._function("chase"), start + 8 * int(words[0]), _VISITS, 0)
        return Probe(run, _VISITS, runs=1, prepare=prepare)


def best_rates(probes: Mapping[Hashable, Probe], seconds: float) -> dict[Hashable, float]:
    """Each probe's greatest amount a second. They take turns, so a busy moment spoils none."""
    least = dict.fromkeys(probes, math.inf)
    deadline, rounds = perf_counter() + seconds, 0
    while rounds < 2 or perf_counter() < deadline:
        rounds += 1
        for key, probe in probes.items():
            for _ in range(probe.runs):
                probe.prepare()
                start = perf_counter()
                probe.run()
                least[key] = min(least[key], perf_counter() - start)
    return {key: probe.amount / least[key] for key, probe in probes.items()}


def _chains(name: str, type: str, count: int, instructions: tuple[str, ...]) -> str:
    """A loop in which each of `count` values is updated again and again: X, from X, Y and Z."""
    depth, chains = _LENGTH // count, range(count)
    steps = [
        f"%x{c}.{n + 1} = {instructions[n % len(instructions)]}".replace("X", f"%x{c}.{n}")
        for n in range(depth)
        for c in chains
    ]
    lines = [
        f"define void @{name}(ptr %p, i64 %rounds, i64 %unused) {{\nentry:",
        *(
            f"%{x} = load volatile T, ptr %p, align 4"
            for x in ("y", "z", *(f"s{c}" for c in chains))
        ),
        "br label %loop\nloop:\n%i = phi i64 [0, %entry], [%next, %loop]",
        *(f"%x{c}.0 = phi T [%s{c}, %entry], [%x{c}.{depth}, %loop]" for c in chains),
        *steps,
        "%next = add i64 %i, 1\n%more = icmp ult i64 %next, %rounds",
        "br i1 %more, label %loop, label %done\ndone:",
        *(f"store volatile T %x{c}.{depth}, ptr %p, align 4" for c in chains),
        "ret void\n}",
    ]
    return "\n".join(lines).replace("T", type).replace("Y", "%y").replace("Z", "%z")


def _reader(name: str, type: str, stride: int) -> str:
    """A loop of loads that are `stride` bytes apart, which starts again for each of `passes`."""
    reads = "\n".join(
        f"  %at{n} = getelementptr i8, ptr %at, i64 {n * stride}\n"
        f"  load volatile {type}, ptr %at{n}, align 4"
        for n in range(_READS)
    )
    return f"""
define void @{name}(ptr %first, i64 %steps, i64 %passes) {{
entry:
  br label %pass
pass:
  %n = phi i64 [0, %entry], [%n.next, %passed]
  br label %loop
loop:
  %i = phi i64 [0, %pass], [%i.next, %loop]
  %at = phi ptr [%first, %pass], [%at.next, %loop]
{reads}
  %at.next = getelementptr i8, ptr %at, i64 {_READS * stride}
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, %steps
  br i1 %more, label %loop, label %passed
passed:
  %n.next = add i64 %n, 1
  %again = icmp ult i64 %n.next, %passes
  br i1 %again, label %pass, label %done
done:
  ret void
}}"""


_CHASE = """
define void @chase(ptr %first, i64 %steps, i64 %unused) {
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%i.next, %loop]
  %at = phi ptr [%first, %entry], [%at.next, %loop]
  %at.next = load volatile ptr, ptr %at
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, %steps
  br i1 %more, label %loop, label %done
done:
  ret void
}"""
