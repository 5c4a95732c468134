"""How well `estimate` predicts the measured time of random schedules. Prints Markdown."""

import argparse
import itertools
import statistics
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from computations import HELD_OUT, OTHERS, SUITE
from matplotlib.figure import Figure
from random_schedules import random_schedule
from workloads import aligned

import irlab
from irlab import gallery, te

#: A schedule whose first call takes longer is left out.
MOST_SECONDS = 1.5


class Computation(NamedTuple):
    name: str
    args: list[te.Tensor]
    inputs: list[np.ndarray]
    options: dict[str, object]


class Point(NamedTuple):
    name: str
    seed: int
    predicted: float
    measured: float
    estimate_ms: float


def bare(makers: tuple) -> Iterator[Computation]:
    rng = np.random.default_rng(0)
    for make in makers:
        args = make()
        inputs = [(rng.standard_normal(x.shape) * 3).astype(x.dtype) for x in args[:-1]]
        yield Computation(make.__name__, args, inputs, {})


def of_the_gallery() -> Iterator[Computation]:
    for make in gallery.KERNELS:
        example = make(384, 384, 384) if make is gallery.matmul else make()
        if sum(x.size for x in example.inputs) > 100:  # less shows only the cost of a call
            yield Computation(make.__name__, example.args, example.inputs, dict(example.options))


def measured(kernel: irlab.Kernel, computation: Computation) -> float | None:
    output = computation.args[-1]
    arrays = [aligned(x.shape, x.dtype) for x in (*computation.inputs, output)]
    for array, values in zip(arrays, computation.inputs, strict=False):
        array[...] = values
    cancellation = irlab.Cancellation()
    timer = threading.Timer(MOST_SECONDS, cancellation.cancel)
    timer.start()
    try:
        with cancellation:
            start = time.perf_counter()
            kernel(*arrays)
            first = time.perf_counter() - start
    except irlab.Cancelled:
        return None
    finally:
        timer.cancel()
    return first if first > 0.1 else kernel.benchmark(*arrays, budget=max(4 * first, 0.03)).min


def predicted(lowering: irlab.Lowering, computation: Computation) -> tuple[float, float]:
    symbols = lowering.strides(*computation.inputs)
    sizes = {name: value for name, value in symbols.items() if "stride" not in name}
    start = time.process_time()
    return lowering.estimate(sizes).seconds, (time.process_time() - start) * 1e3


def points(computation: Computation, seeds: range) -> Iterator[Point]:
    name, args, _, options = computation
    for seed in seeds:
        kernel = irlab.build(random_schedule(args, seed, **options), args, **options)
        if (seconds := measured(kernel, computation)) is not None:
            prediction, cost = predicted(kernel.lowering, computation)
            yield Point(name, seed, prediction, seconds, cost)


def scores(found: list[Point]) -> tuple[float, float]:
    """The share of pairs in the right order, of those over 1.3x apart; and the share within 2x."""
    pairs = [
        a.predicted > b.predicted
        for a, b in itertools.permutations(found, 2)
        if a.name == b.name and a.measured > 1.3 * b.measured
    ]
    close = [0.5 <= x.predicted / x.measured <= 2 for x in found]
    return statistics.fmean(pairs or [1]), statistics.fmean(close)


def scatter_plot(groups: dict[str, list[Point]], file: Path) -> None:
    figure = Figure(figsize=(5.5, 5), layout="constrained")
    axes = figure.subplots()
    ends = np.array([f(x.measured for found in groups.values() for x in found) for f in (min, max)])
    axes.fill_between(ends, ends / 2, ends * 2, color="0.9", label="Within 2x")
    for (label, found), marker in zip(groups.items(), "o^sD", strict=False):
        times = [x.measured for x in found], [x.predicted for x in found]
        axes.loglog(*times, marker, markersize=3, alpha=0.6, markeredgewidth=0, label=label)
    axes.set(xlabel="Measured, seconds", ylabel="Predicted, seconds")
    axes.legend(frameon=False)
    figure.savefig(file, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=20, help="for each computation")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the scatter plot here")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.schedules)
    irlab.machine()
    sets = {"Suite": bare(SUITE), "Gallery": of_the_gallery(), "Others": bare(OTHERS)}
    sets["Held out"] = bare(HELD_OUT)
    groups = {label: [x for c in each for x in points(c, seeds)] for label, each in sets.items()}
    print("| Computations | Schedules | Pairs in the right order | Within 2x | One estimate |")
    print("|---|---:|---:|---:|---:|")
    for label, found in groups.items():
        (ordered, close), cost = scores(found), statistics.median(x.estimate_ms for x in found)
        print(f"| {label} | {len(found)} | {ordered:.0%} | {close:.0%} | {cost:.1f} ms |")
    if options.plot:
        scatter_plot(groups, options.plot)


if __name__ == "__main__":
    main()
