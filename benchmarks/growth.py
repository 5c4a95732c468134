"""How irlab's own cost grows: the CPU time of each job on a program and one ten times larger."""

import argparse
import gc
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator

import irlab
from irlab import ops, te

Program = tuple[te.Schedule, list[te.Tensor]]


def residual_net(layers: int) -> Program:
    x = image = te.placeholder((1, 4, 16, 16), name="image")
    weights = [te.placeholder((4, 4, 3, 3), name=f"W{layer}") for layer in range(layers)]
    for w in weights:
        x = ops.nn.relu(ops.nn.conv2d(x, w, 1, 1, 1)) + x
    return te.create_schedule(x), [image, *weights, x]


def chain(stages: int, inlined: bool = False) -> Program:
    tensors = [te.placeholder((20,), "int32", name="A")]
    for number in range(stages):
        tensors.append(te.compute((20,), lambda i: tensors[-1][i] + 1, name=f"T{number}"))
    s = te.create_schedule(tensors[-1])
    for tensor in tensors[1:-1] if inlined else ():
        s[tensor].compute_inline()
    return s, [tensors[0], tensors[-1]]


def scheduled_chain(steps: int) -> Program:
    s, args = chain(steps // 2)
    for stage in s.stages:
        stage.vectorize(stage.split(stage.op.axis[0], factor=8)[1])
    return s, args


def nested_splits(splits: int) -> Program:
    A = te.placeholder((te.size_var("n"),), name="A")
    B = te.compute(A.shape, lambda i: A[i] * 2, name="B")
    s, axis = te.create_schedule(B), B.op.axis[0]
    for _ in range(splits):
        axis = s[B].split(axis, factor=2)[0]
    return s, [A, B]


def clamped_stencil(lanes: int) -> Program:
    n = te.size_var("n")
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[te.max(i - 1, 0)] + A[te.min(i + 1, n - 1)], name="B")
    s = te.create_schedule(B)
    s[B].vectorize(s[B].split(B.op.axis[0], factor=lanes)[1])
    return s, [A, B]


def hash_rounds(rounds: int) -> Program:
    def mixed(x: te.Expr) -> te.Expr:
        for number in range(rounds):
            x = x ^ (x << 13 if number % 2 else x >> 7)
        return x

    A = te.placeholder((20,), "uint32", name="A")
    B = te.compute((20,), lambda i: mixed(A[i]), name="B")
    s = te.create_schedule(B)
    s[B].vectorize(s[B].split(B.op.axis[0], factor=8)[1])
    return s, [A, B]


#: What grows, the program, and its smaller size.
PROGRAMS: list[tuple[str, Callable[[int], Program], int]] = [
    ("Stages: layers of a residual net", residual_net, 5),
    ("Stages: an inlined chain", lambda stages: chain(stages, inlined=True), 80),
    ("Steps: on a chain of stages", scheduled_chain, 40),
    ("Steps: nested splits of one axis", nested_splits, 2),
    ("Lanes: a clamped stencil", clamped_stencil, 64),
    ("Sharing: rounds of a hash", hash_rounds, 40),
]
JOBS = ("lower", "build", "print", "check", "export", "pickle")


def costs(make: Callable[[int], Program], size: int) -> dict[str, float]:
    """The CPU seconds of each job. "lower" includes defining and scheduling."""
    seconds: dict[str, float] = {}

    def timed(job: str, work: Callable[[], object]) -> object:
        gc.collect()
        start = time.process_time()
        result = work()
        seconds[job] = time.process_time() - start
        return result

    lowering = timed("lower", lambda: irlab.lower(*make(size)))
    timed("print", lambda: [str(snapshot) for snapshot in lowering.snapshots.values()])
    s, args = make(size)
    # A new name defeats the cache of compiled kernels.
    kernel = timed("build", lambda: irlab.build(s, args, name=f"kernel{time.time_ns()}"))
    verdict = timed("check", lambda: irlab.check(s, args))
    assert verdict.ok, verdict
    with tempfile.TemporaryDirectory() as folder:
        timed("export", lambda: kernel.export(folder))
    timed("pickle", lambda: pickle.loads(pickle.dumps((s, args))))
    return seconds


def table(repeats: int = 2, only: str = "") -> Iterator[str]:
    """The lines of a Markdown table."""
    yield f"| CPU time, ms | Sizes | {' | '.join(JOBS)} |"
    yield "| --- " + "| ---: " * (1 + len(JOBS)) + "|"
    costs(chain, 2)  # so that no row pays for imports
    for label, make, size in PROGRAMS:
        if only.lower() in label.lower():
            runs = [[costs(make, x) for _ in range(repeats)] for x in (size, 10 * size)]
            least = [[min(run[job] for run in same) * 1e3 for same in runs] for job in JOBS]
            cells = [f"{a:.0f} → {b:.0f} ({b / max(a, 1e-3):.1f}x)" for a, b in least]
            yield f"| {label} | {size} → {10 * size} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--only", default="", help="the rows whose label has this in it")
    for line in table(**vars(parser.parse_args())):
        print(line, flush=True)
