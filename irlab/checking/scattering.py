"""A scatter, evaluated with NumPy's own unbuffered updates.

An update may go anywhere along the addressed axes. So a failure, or doubt about an index, befalls
its whole row: the elements that agree with it along the other axes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from irlab import ir
from irlab.checking import estimates, folds
from irlab.checking.estimates import Array, Estimate, is_float, worst
from irlab.checking.grid import Grid, World, dtype_of
from irlab.checking.unheld import Box
from irlab.definition.axes import Axis
from irlab.definition.scatters import ScatterOp

_UFUNCS: dict[str | None, np.ufunc] = {"+": np.add, "max": np.maximum, "min": np.minimum}


class Scattering:
    """It takes `block` points of the domain at a time, and calls `before_block` first."""

    def __init__(
        self, world: World, op: ScatterOp, block: int, before_block: Callable[[], None]
    ) -> None:
        assert op.fold is not None
        self._world, self._op, self._fold = world, op, op.fold
        self._block, self._before_block = block, before_block
        self._sizes = Grid(world, op.name, {})
        self.shape = self._lengths(op.axis)
        self.size = math.prod(self.shape)
        self.terms: float = max(math.prod(self._lengths(op.reduce_axis)), 1)
        self._addressed = tuple(n for n, x in enumerate(op.axis) if x.node in dict(op.places))
        self._rows = tuple(1 if n in self._addressed else x for n, x in enumerate(self.shape))

    def _lengths(self, axes: Sequence[Axis]) -> tuple[int, ...]:
        return tuple(max(int(self._sizes.evaluate(axis.stop).value), 0) for axis in axes)

    def within(self, box: Box) -> list[Estimate]:
        place: Any = (*(slice(part.start, part.stop) for part in box), ...)
        return [self._whole().map(lambda array: np.broadcast_to(array, self.shape)[place])]

    def _whole(self) -> Estimate:
        start, op = self._start(), self._op
        failures, doubts = np.zeros(self._rows, np.int64), np.zeros(self._rows)
        if start.failure is not None:
            failures[...] = start.failure.max(self._addressed, keepdims=True, initial=0)
        start = Estimate(start.value, start.error).map(np.ravel)
        totals: folds.Sum | _Totals = _Totals(start, self._fold.op)
        if self._fold.op == "+" and is_float(start.value):
            totals = folds.Sum(self._fold, op.values, self._sizes, (self.size,))
            totals.start_at([start])
        for grid, count in self._blocks():
            term, *indices = (_each(grid.evaluate(x), count) for x in (*op.values, *op.element))
            at = [index.value for index in indices]
            failure = worst(term.failure, *(x.failure for x in indices), *self._strays(at))
            row = _offsets(at, self._rows, count)
            for found, part in (failures, failure), (doubts, worst(*(x.error for x in indices))):
                if part is not None:
                    np.maximum.at(found.reshape(-1), row, part)
            good = np.arange(count) if failure is None else np.flatnonzero(failure == 0)
            totals.add_at(_offsets(at, self.shape, count)[good], _taken(term, good))
        result = totals.values()[0].map(lambda array: np.reshape(array, self.shape))
        error = worst(result.error, estimates.unsure_where(doubts > 0))
        whole = Estimate(result.value, error, failures if failures.any() else None)
        return estimates.cast(whole, dtype_of(op.outputs[0].type))

    def _start(self) -> Estimate:
        """A private copy starts from the identity."""
        indices = map(Estimate, np.indices(self.shape, np.int64, sparse=True))
        axes = dict(zip((axis.node for axis in self._op.axis), indices, strict=True))
        (start,) = self._op.starts or self._fold.identities
        found = Grid(self._world, self._op.name, axes).evaluate(start)
        return found.map(lambda array: np.broadcast_to(array, self.shape))

    def _blocks(self) -> Iterator[tuple[Grid, int]]:
        """The points of the domain in row-major order, with how many there are in each block."""
        axes, domain = [axis.node for axis in self._op.loops], self._lengths(self._op.loops)
        for first in range(0, total := math.prod(domain), self._block):
            self._before_block()
            numbers = np.arange(first, min(first + self._block, total))
            points = np.unravel_index(numbers, domain) if domain else ()
            variables = {
                x: Estimate(at.astype(np.int64)) for x, at in zip(axes, points, strict=True)
            }
            grid, live = Grid(self._world, self._op.name, variables), np.ones(numbers.size, bool)
            for limit in self._op.limits:
                live &= grid.evaluate(ir.Binary("<", limit.value, limit.extent)).value
            if live.any():
                variables = {x: _taken(at, live) for x, at in variables.items()}
                yield Grid(self._world, self._op.name, variables), int(live.sum())

    def _strays(self, indices: Sequence[Array]) -> Iterator[Array]:
        name = self._op.name
        for axis in self._addressed:
            if (outside := (indices[axis] < 0) | (indices[axis] >= self.shape[axis])).any():
                code = self._world.failure_code(name, "", axis, self.shape, indices[axis])
                yield np.where(outside, code, 0)


class _Totals:
    """Updates that do not round. Doubt about a term is doubt about its element."""

    def __init__(self, start: Estimate, op: str | None) -> None:
        self._value, self._op = start.value.copy(), op
        self._error: Array = np.zeros(start.value.shape) + start.doubt

    def add_at(self, places: Array, terms: Estimate) -> None:
        doubt = np.zeros(places.shape) + terms.doubt
        if self._op == "set":
            _, from_the_end = np.unique(places[::-1], return_index=True)
            last = places.size - 1 - from_the_end
            self._value[places[last]], self._error[places[last]] = terms.value[last], doubt[last]
            return
        met = np.concatenate([self._value[places], terms.value])
        _UFUNCS[self._op].at(self._value, places, terms.value)
        np.maximum.at(self._error, places, doubt)
        if is_float(met) and estimates.is_minus_zero(met).any():  # either zero may be kept
            self._error = worst(self._error, estimates.sign_in_doubt(self._value == 0))

    def values(self) -> list[Estimate]:
        return [Estimate(self._value, self._error if self._error.any() else None)]


def _each(found: Estimate, count: int) -> Estimate:
    return found.map(lambda array: np.broadcast_to(array, (count,)))


def _taken(found: Estimate, which: Array) -> Estimate:
    return found.map(lambda array: array[which])


def _offsets(indices: Sequence[Array], shape: Sequence[int], count: int) -> Array:
    """In row-major order. An index past an end is moved to that end."""
    offsets = np.zeros(count, np.int64)
    for index, extent in zip(indices, shape, strict=True):
        offsets = offsets * extent + np.clip(index, 0, extent - 1)
    return offsets
