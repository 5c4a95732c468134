"""Whether fixes keep their promise: each of a random schedule's is measured. Prints Markdown."""

import argparse
import math
import statistics
from collections.abc import Iterator

from computations import OTHERS, SUITE
from predictions import Computation, bare, measured
from random_schedules import random_schedule

import irlab
from irlab import te

#: The other remarks' fixes have another purpose.
ABOUT_SPEED = {"recomputed", "guard", "scalarized", "serialized", "strided", "gather"}


def trials(computation: Computation, s: te.Schedule) -> Iterator[tuple[str, float, float]]:
    """For the fixes of the first advice and of the first remarks: the title, and both gains."""
    kernel = irlab.build(s, computation.args)
    if (before := measured(kernel, computation)) is None:
        return
    about_speed = [x for x in kernel.lowering.remarks if x.kind in ABOUT_SPEED]
    for remark in [*kernel.lowering.advice[:1], *about_speed[:1]]:
        for fix in remark.fixes:
            fixed = irlab.build(fix.apply(), computation.args)
            after = measured(fixed, computation) or math.inf
            # Other work on the machine only ever adds time, so a loss gets two more turns.
            for _ in range(2 * (after > before)):
                before = min(before, measured(kernel, computation) or math.inf)
                after = min(after, measured(fixed, computation) or math.inf)
            yield fix.title, fix.gain, before / after


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--schedules", type=int, default=4, help="for each computation")
    parser.add_argument("--first", type=int, default=100, help="the first seed")
    options = parser.parse_args()
    found = []
    for computation in bare((*SUITE, *OTHERS)):
        for seed in range(options.first, options.first + options.schedules):
            for title, predicted, real in trials(
                computation, random_schedule(computation.args, seed)
            ):
                found.append((predicted, real))
                if real < 1 / 1.25:
                    print(
                        f"- {computation.name} {seed}, {title}: {predicted:.2f}x, but {real:.2f}x"
                    )
    slower = statistics.fmean(real < 1 / 1.25 for _, real in found)
    means = [
        statistics.geometric_mean(max(x, 0.01) for x in each) for each in zip(*found, strict=True)
    ]
    print("\n| Fixes | Over 1.25x slower | Predicted gain | Measured gain |\n|---:|---:|---:|---:|")
    print(f"| {len(found)} | {slower:.1%} | {means[0]:.2f}x | {means[1]:.2f}x |")


if __name__ == "__main__":
    main()
