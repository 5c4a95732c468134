"""Figures that compare irlab with itself or with the hardware. Each is a ratio from one run."""

import ctypes
import gc
import math
import os
import statistics
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import llvmlite.binding as llvm
from workloads import aligned, make_case

import irlab
from irlab import gallery

Row = tuple[str, str]
Call = Callable[[], object]
#: A busy neighbour can slow a shared machine for many seconds on end.
RACE_SECONDS = 60
PROFILES = 5


class Race(NamedTuple):
    """Two calls to compare, and how to word their times."""

    label: str
    calls: Sequence[Call]
    word: Callable[[float, float], str]


def run_races(races: Sequence[Race]) -> Iterator[Row]:
    """Every call takes turns with all the others, and is judged by its least time."""
    timers = {call: timeit.Timer(call) for race in races for call in race.calls}
    numbers = {call: max(1, int(2e-3 / min(timer.repeat(3, 1)))) for call, timer in timers.items()}
    best, end = dict.fromkeys(timers, math.inf), time.perf_counter() + RACE_SECONDS
    while time.perf_counter() < end:
        for call, timer in timers.items():
            best[call] = min(best[call], min(timer.repeat(3, numbers[call])) / numbers[call])
    for race in races:
        yield race.label, race.word(*(best[call] for call in race.calls))


def checked_call(example: gallery.Example, workload: str) -> Call:
    case = make_case(workload)
    call = partial(example.build(), *case.inputs, case.out)
    call()
    case.check()
    return call


def peak_loop(iterations: int) -> tuple[Call, int]:
    """A loop of nothing but independent multiply-adds, written without irlab; and its flops."""
    target, chains = irlab.get_target(), 12
    lanes = target.lanes()
    vector = f"<{lanes} x float>"
    starts = [f"%s{n} = load volatile {vector}, ptr %p, align 4" for n in range(chains + 1)]
    phis = [f"%a{n} = phi {vector} [%s{n}, %entry], [%b{n}, %loop]" for n in range(chains)]
    steps = [
        f"%b{n} = call {vector} @llvm.fmuladd.v{lanes}f32"
        f"({vector} %s{chains}, {vector} %s{chains}, {vector} %a{n})"
        for n in range(chains)
    ]
    ends = [f"store volatile {vector} %b{n}, ptr %p, align 4" for n in range(chains)]
    lines = [
        *("define void @peak(ptr %p) {", "entry:", *starts, "br label %loop", "loop:"),
        *("%i = phi i64 [0, %entry], [%j, %loop]", *phis, *steps, "%j = add i64 %i, 1"),
        *(f"%more = icmp ult i64 %j, {iterations}", "br i1 %more, label %loop, label %done"),
        *("done:", *ends, "ret void", "}"),
    ]
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten()
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(lines)), machine)
    function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("peak"))
    zeros = aligned((lanes,))
    return lambda keep=engine: function(zeros.ctypes.data), 2 * chains * lanes * iterations


def fraction_of_peak() -> Iterator[Race]:
    flops = 2 * 1024**3
    peak, peak_flops = peak_loop(flops // (24 * irlab.get_target().lanes()))

    def word(ours: float, ideal: float) -> str:
        rate, top = flops / ours / 1e9, peak_flops / ideal / 1e9
        return f"{rate / top:.0%} ({rate:.0f} of {top:.0f} GFLOP/s)"

    ours = checked_call(gallery.matmul(), "matmul_1024")
    yield Race("matmul 1024, of the FMA peak", (ours, peak), word)


def parallel_speedups() -> Iterator[Race]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    for workload, make in (("matmul_1024", gallery.matmul), ("conv2d", gallery.conv2d)):
        calls = [checked_call(make(parallel=x), workload) for x in (False, True)]
        label = f"`parallel` on {cores} cores, {workload}"
        yield Race(label, calls, lambda one, many: f"{one / many:.2f}x faster")
    serial, threaded = gallery.add_one(64), gallery.add_one(64)
    threaded.s[threaded.args[1]].parallel(threaded.args[1].op.axis[0])
    arrays = aligned((64,)), aligned((64,))
    calls = [partial(x.build(), *arrays) for x in (serial, threaded)]
    label = "`parallel` on a tiny kernel"
    yield Race(label, calls, lambda one, many: f"{(many - one) * 1e6:+.2f} µs")


def symbolic_costs() -> Iterator[Race]:
    makers = {"rowsum": gallery.row_sum, "saxpy_1003": gallery.saxpy, "matmul_1024": gallery.matmul}
    for workload, make in makers.items():
        case = make_case(workload)
        calls = [partial(make(symbolic=x).build(), *case.inputs, case.out) for x in (False, True)]
        calls[1]()
        case.check()
        label = f"Symbolic against constant shapes, {workload}"
        yield Race(label, calls, lambda constant, symbolic: f"{symbolic / constant:.2f}x")


def profile_disturbance() -> Iterator[Row]:
    """How much sampling slows each kernel of several tensors: the median of some profiles."""
    examples = {
        name: getattr(gallery, name)()
        for name in ("matmul", "blur", "softmax", "transpose", "csr_matmul")
    } | {"parallel matmul": gallery.matmul(parallel=True)}
    kernels = {name: example.build() for name, example in examples.items()}
    found: dict[str, list[float]] = {name: [] for name in examples}
    for _ in range(PROFILES):
        for name, example in examples.items():
            found[name].append(kernels[name].profile(*example.inputs).disturbance or 0)
    typical = {name: statistics.median(each) for name, each in found.items()}
    worst = max(typical, key=typical.__getitem__)
    mean = statistics.mean(typical.values())
    yield (
        "Slowdown while `profile` samples",
        f"{mean:+.1%}, at most {typical[worst]:+.1%} ({worst})",
    )


def memory_growth() -> Iterator[Row]:
    def resident() -> int:
        gc.collect()
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    if not os.path.exists("/proc/self/statm"):
        return
    gallery.saxpy().build()
    before, start = resident(), time.perf_counter()
    for number in range(2000):
        example = gallery.saxpy(2000 + number)
        example.build()(*example.inputs)
    growth, seconds = (resident() - before) / 1e6, time.perf_counter() - start
    yield "Memory after 2,000 kernels are dropped", f"{growth:+.0f} MB (built in {seconds:.0f} s)"


def all_rows() -> Iterator[Row]:
    memory = list(memory_growth())  # first, or what the others free could hide the growth
    yield from run_races([*fraction_of_peak(), *parallel_speedups(), *symbolic_costs()])
    yield from profile_disturbance()
    yield from memory


if __name__ == "__main__":
    for row in all_rows():
        print(*row, sep="\t", flush=True)
