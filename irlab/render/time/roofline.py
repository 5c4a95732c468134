"""The roofline: each kernel's speed against its arithmetic per byte, under the machine's peaks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from irlab.cost.estimate import Estimate
from irlab.cost.machine import format_bytes
from irlab.render import drawing
from irlab.render.controls import Controls, note, toolbar
from irlab.render.markup import Markup, action, h, join
from irlab.render.prediction import is_comparable
from irlab.render.words import two_digits
from irlab.runtime.timing import format_seconds

_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 560, 16, 196
_GIGA = 1e9


class Tried(NamedTuple):
    """One kernel of the history. `number` is its place there."""

    number: int
    title: str
    estimate: Estimate
    measured: float | None
    is_current: bool

    @property
    def is_measured(self) -> bool:
        return self.measured is not None and is_comparable(self.estimate)

    @property
    def seconds(self) -> float:
        return self.measured if self.measured and self.is_measured else self.estimate.seconds

    def bytes_from(self, level: int) -> float:
        """From that level, or through it from further away."""
        return sum(self.estimate.traffic[level:])


@dataclass(frozen=True)
class _Axis:
    """A logarithmic one, from 10**low at the pixel `start` to 10**high at `end`."""

    low: int
    high: int
    start: float
    end: float

    @staticmethod
    def around(values: Sequence[float], start: float, end: float) -> _Axis:
        powers = [math.log10(value) for value in values if value < math.inf]
        return _Axis(math.floor(min(powers) - 0.2), math.ceil(max(powers) + 0.2), start, end)

    def at(self, value: float) -> float:
        part = (math.log10(value) - self.low) / (self.high - self.low)
        return self.start + min(part, 1) * (self.end - self.start)

    def ticks(self) -> list[tuple[float, str]]:
        powers = range(self.low, self.high + 1, 1 + (self.high - self.low) // 8)
        return [(self.at(10.0**n), f"{10.0**n:g}") for n in powers]


def roofline(kernels: Sequence[Tried], controls: Controls) -> Markup:
    """`kernels` are of one computation on one machine, oldest first."""
    current = next(kernel for kernel in kernels if kernel.is_current)
    machine = current.estimate.machine
    if not all(x.estimate.flops for x in kernels):
        return note("This computation has no floating-point arithmetic, so it has no roofline.")
    # At first it shows the level whose roof is lowest for this kernel.
    waits = {x: current.bytes_from(n) / machine.bandwidths[n] for n, x in enumerate(machine.levels)}
    name, choice = controls.pick(
        "roof", "Bytes from", list(waits), max(waits, key=waits.__getitem__)
    )
    level, peak = machine.levels.index(name), _peak(current.estimate)
    bandwidth = machine.bandwidths[level] / _GIGA
    roofs = {"one core": (peak, bandwidth)}
    if (cores := machine.cores) > 1:
        roofs[f"{cores} cores"] = peak * cores, bandwidth * machine._shares_of(name)

    points = [(_intensity(x, level), x.estimate.flops / x.seconds / _GIGA) for x in kernels]
    ridge = peak / bandwidth
    across = _Axis.around([ridge / 4, ridge * 8, *(x for x, _ in points)], _LEFT, _RIGHT)
    up = _Axis.around([peak / 10, peak * cores, *(y for _, y in points)], _BOTTOM, _TOP)
    placed = [(across.at(x), up.at(y)) for x, y in points]
    shapes = [
        *_grid(across, up, f"operations for each byte from {name} or beyond"),
        *(_roof(title, *roof, across, up, n > 0) for n, (title, roof) in enumerate(roofs.items())),
        *(drawing.line("path", *a, *b) for a, b in pairwise(placed)),
    ]
    dots = sorted(zip(kernels, placed, strict=True), key=lambda pair: pair[0].is_current)
    shapes += [_dot(kernel, level, *at, controls.editable) for kernel, at in dots]
    known = "A filled dot's speed is measured. " * any(x.is_measured for x in kernels)
    reading = note(
        f"The slope is what {name} can deliver: {two_digits(bandwidth)} GB/s to one core. A kernel "
        "that touches it must move right, by reusing data. One far below the roof is held back by "
        f"something else. {known}Bytes are predicted, as is a hollow dot's speed."
    )
    return join(
        toolbar(choice), drawing.svg(_RIGHT + 16, _BOTTOM + 34, "Roofline", shapes), reading
    )


def _peak(found: Estimate) -> float:
    """In GFLOP/s. The machine's is for float32, and a register holds half as many float64."""
    types = [x.type for nest in found._model.plan.nests.values() for x in nest.values]
    is_double = all(type.nbytes == 8 for type in types if type.is_float)
    return found.machine.flops / _GIGA / (2 if is_double and any(x.is_float for x in types) else 1)


def _intensity(kernel: Tried, level: int) -> float:
    moved = kernel.bytes_from(level)
    return kernel.estimate.flops / moved if moved >= 1 else math.inf


def _grid(across: _Axis, up: _Axis, title: str) -> list[Markup]:
    shapes = [
        drawing.text("GFLOP/s", 0, _TOP - 8, "faint", "start"),
        drawing.text(title, (_LEFT + _RIGHT) / 2, _BOTTOM + 30, "faint"),
    ]
    for x, label in across.ticks():
        shapes += [drawing.line("grid", x, _TOP, x, _BOTTOM)]
        shapes += [drawing.text(label, x, _BOTTOM + 14, "faint")]
    for y, label in up.ticks():
        shapes += [drawing.line("grid", _LEFT, y, _RIGHT, y)]
        shapes += [drawing.text(label, _LEFT - 6, y + 4, "faint", "end")]
    return shapes


def _roof(
    title: str, peak: float, bandwidth: float, across: _Axis, up: _Axis, is_upper: bool
) -> Markup:
    foot = max(10.0**across.low, 10.0**up.low / bandwidth)
    corners = [(foot, foot * bandwidth), (peak / bandwidth, peak), (math.inf, peak)]
    points = " ".join(f"{across.at(x):.1f},{up.at(y):.1f}" for x, y in corners)
    label, y = f"{title}: {two_digits(peak)}", up.at(peak) + (-5 if is_upper else 13)
    return join(
        h(f"polyline.roof.{'upper' * is_upper}", points=points),
        drawing.text(label, _RIGHT - 10, y, "faint", "end"),
    )


def _dot(kernel: Tried, level: int, x: float, y: float, is_editable: bool) -> Markup:
    rate, moved = kernel.estimate.flops / kernel.seconds / _GIGA, kernel.bytes_from(level)
    how = "measured" if kernel.is_measured else "predicted"
    hint = (
        f"{kernel.title}: {format_seconds(kernel.seconds)} {how}, {two_digits(rate)} GFLOP/s, "
        f"{format_bytes(moved)} from {kernel.estimate.machine.levels[level]} or beyond"
    )
    dot = h(
        f"circle.kernel.{how}.{'current' * kernel.is_current}",
        h("title", hint),
        cx=x,
        cy=y,
        r=6 if kernel.is_current else 4,
        data_do=is_editable and action("revisit", kernel.number),
    )
    anchor, offset = ("end", -10) if x > (_LEFT + _RIGHT) / 2 else ("start", 10)
    label = "this kernel" + " (no bytes)" * (moved < 1)
    return join(dot, kernel.is_current and drawing.text(label, x + offset, y + 4, "", anchor))
