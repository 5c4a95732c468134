"""Reductions for the reference: each folds one block of terms after another.

A block's first dimensions are the output's, and the rest are the reduction axes'.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from irlab import ir
from irlab.checking import estimates
from irlab.checking.estimates import (
    Array,
    Estimate,
    is_float,
    is_minus_zero,
    sign_in_doubt,
    unsure_where,
    wide,
    worst,
)
from irlab.checking.grid import Grid, dtype_of
from irlab.definition.reducers import Fold
from irlab.ir.dtypes import float_info
from irlab.ir.visit import subexpressions

Shape = tuple[int, ...]


def factors_of(term: ir.Expr) -> tuple[ir.Expr, ir.Expr] | None:
    """The two sides of a term that is a product, perhaps widened afterwards."""
    if isinstance(term, ir.Cast) and term.type.is_float and term.value.type.is_half:
        term = term.value
    return (term.a, term.b) if isinstance(term, ir.Binary) and term.op == "*" else None


class Folder:
    """Base of the reductions. `grid.live` says which of a block's terms count."""

    def __init__(self, fold: Fold, terms: tuple[ir.Expr, ...], outer: Grid, shape: Shape) -> None:
        self.fold, self.terms, self.outer, self.shape = fold, terms, outer, shape
        self.dtype = dtype_of(terms[0].type)
        #: What befell the elements as a whole: a range or a `where` that failed or was unsure.
        self.error: Array | None = None
        self.failure: Array | None = None
        #: For each result, where its `init=` failed. Only a term passes that on to the others.
        self.failed_starts: list[Array | None] = [None] * len(terms)

    def add(self, grid: Grid, block: Shape) -> None:
        raise NotImplementedError

    def values(self) -> list[Estimate]:
        raise NotImplementedError

    def start_at(self, starts: list[Estimate]) -> None:
        raise NotImplementedError

    def start_from(self, starts: list[Estimate]) -> None:
        """Take an `init=`, which has a dimension of 1 for each reduction axis, or none at all."""

        def per_element(array: Array) -> Array:
            return np.broadcast_to(
                np.reshape(array, np.shape(array)[: len(self.shape)]), self.shape
            )

        starts = [start.map(per_element) for start in starts]
        self.failed_starts = [start.failure for start in starts]
        self.start_at([Estimate(start.value, start.error) for start in starts])

    def results(self) -> list[Estimate]:
        return [
            Estimate(x.value, worst(x.error, self.error), worst(x.failure, self.failure, start))
            for x, start in zip(self.values(), self.failed_starts, strict=True)
        ]

    def depend_on(self, control: Estimate, live: Array) -> None:
        """Note that `control` decides, at the `live` points, which terms there are."""
        self.error = worst(self.error, self.per_element(control.error, live))
        self.failure = worst(self.failure, self.per_element(control.failure, live))

    def per_element(self, part: Array | None, live: Array) -> Array | None:
        """The greatest error or failure among each element's live terms."""
        if part is None or not (part := np.where(live, part, 0)).any():
            return None
        return part.max(axis=tuple(range(len(self.shape), part.ndim)))

    def reduce(self, ufunc: np.ufunc, terms: Array, live: Array, block: Shape, start: Any) -> Array:
        inner = tuple(range(len(self.shape), len(block)))
        everywhere = True if live is np.True_ else live
        terms = np.broadcast_to(terms, block)
        return ufunc.reduce(terms, inner, terms.dtype, initial=start, where=everywhere)


class Extreme(Folder):
    """`te.max` or `te.min`."""

    best: Estimate | None = None

    def start_at(self, starts: list[Estimate]) -> None:
        (self.best,) = starts

    def values(self) -> list[Estimate]:
        return [self.best or self.outer.evaluate(self.fold.identities[0])]

    def add(self, grid: Grid, block: Shape) -> None:
        term, op = grid.evaluate(self.terms[0]), str(self.fold.op)
        identity = self.outer.evaluate(self.fold.identities[0]).value
        ufunc = np.maximum if op == "max" else np.minimum
        value = self.reduce(ufunc, term.value, grid.live, block, identity)
        error = self.per_element(term.error, grid.live)
        if is_float(value) and is_minus_zero(term.value).any():
            error = worst(error, sign_in_doubt(value == 0))
        self.failure = worst(self.failure, self.per_element(term.failure, grid.live))
        self.best = estimates.binary(op, self.values()[0], Estimate(value, error))


class Sum(Folder):
    """`te.sum`. Floats add in float64, and `n` terms are off by at most `n * u * sum(|x|)`.

    Whole numbers whose sum stays small are exact in any order, and get no allowance.
    """

    def __init__(self, fold: Fold, terms: tuple[ir.Expr, ...], outer: Grid, shape: Shape) -> None:
        super().__init__(fold, terms, outer, shape)
        self.floats = self.dtype.kind == "f"
        self.total: Array = np.zeros(shape, np.float64 if self.floats else self.dtype)
        self.magnitude: Array = np.zeros(shape if self.floats else ())
        self.carried: Array = np.zeros_like(self.magnitude)
        self.count: Array = 0
        self.whole = True
        self.starts_at_minus_zero: Array = np.False_

    def start_at(self, starts: list[Estimate]) -> None:
        (start,) = starts
        if not self.floats:
            self.total, self.error = start.value, start.error
            return
        self.total, self.count = wide(start.value), 1
        self.magnitude += _finite_size(self.total)
        self.carried += start.doubt
        self.starts_at_minus_zero = is_minus_zero(self.total)
        self.whole = bool((self.total == np.rint(self.total)).all())

    def add(self, grid: Grid, block: Shape) -> None:
        term, live = grid.evaluate(self.terms[0]), grid.live
        self.failure = worst(self.failure, self.per_element(term.failure, live))
        if not self.floats:
            self.total = np.add(self.total, self.reduce(np.add, term.value, live, block, 0))
            self.error = worst(self.error, self.per_element(term.error, live))
            return
        x = wide(term.value)
        self.total = self.total + self.reduce(np.add, x, live, block, 0.0)
        self.magnitude += self.reduce(np.add, _finite_size(x), live, block, 0.0)
        if term.error is not None:
            self.carried += self.reduce(np.add, term.error, live, block, 0.0)
        self.tally(live, block, x)

    def add_at(self, places: Array, terms: Estimate) -> None:
        """Add each float term to one element of a flat result, as a scatter does."""
        x, size = wide(terms.value), self.shape[0]
        self.total = self.total + np.bincount(places, x, size)
        self.magnitude += np.bincount(places, _finite_size(x), size)
        if terms.error is not None:
            self.carried += np.bincount(places, terms.error, size)
        self.count = self.count + np.bincount(places, minlength=size)
        self.whole = self.whole and bool((x == np.rint(x)).all())

    def tally(self, live: Array, block: Shape, *numbers: Array) -> None:
        inner = block[len(self.shape) :]
        if live is np.True_:
            self.count += math.prod(inner)
        else:
            counted = np.broadcast_to(live, np.broadcast_shapes(live.shape, inner))
            self.count = self.count + counted.sum(axis=tuple(range(-len(inner), 0)))
        self.whole = self.whole and all((x == np.rint(x)).all() for x in numbers)

    def values(self) -> list[Estimate]:
        if not self.floats:
            return [Estimate(self.total)]
        info = float_info(self.dtype)
        unit, reach = float(info.eps) / 2, self.magnitude + self.carried
        # A float64 sum is no better here than in the kernel.
        share = self.count * unit * (2 if self.dtype == np.float64 else 1)
        # No partial sum exceeds the terms of one sign, with the errors made so far.
        one_sign = (self.magnitude + np.abs(self.total)) / 2 + self.carried
        reordering = share * np.fmin(reach, one_sign + share * reach)
        exact = self.whole & (self.carried == 0) & (reach * unit < 1)
        error = np.where(exact, 0.0, self.carried + reordering)
        error = _unsure_if_overflowing(error, reach, self.dtype)
        # A start of -0.0 stays so, unless a schedule adds a partial sum that began at 0.0.
        sign = sign_in_doubt(self.starts_at_minus_zero & (reach == 0))
        doubt = worst(error if error.any() else None, sign)
        return [estimates.rounded(self.total, self.dtype, doubt)]


class SumOfProducts(Sum):
    """A sum of `a * b` as a contraction, so that the products are never all in memory."""

    def add(self, grid: Grid, block: Shape) -> None:
        factors = factors_of(self.terms[0])
        assert factors is not None
        a, b, live = grid.evaluate(factors[0]), grid.evaluate(factors[1]), grid.live
        for factor in (a, b):
            self.failure = worst(self.failure, self.per_element(factor.failure, live))

        def contract(x: Array, y: Array) -> Array:
            if live is not np.True_:
                x, y = (np.where(live, side, side.dtype.type(0)) for side in (x, y))
            return _contract(x, y, block, len(self.shape))

        x, y = wide(a.value), wide(b.value)
        if not self.floats:
            self.error = worst(self.error, *(self.per_element(f.error, live) for f in (a, b)))
            if np.abs(x).max() * np.abs(y).max() * math.prod(block[len(self.shape) :]) < 2**53:
                partial = contract(x, y).astype(np.int64)  # exact, and NumPy is far faster at it
            else:
                partial = contract(a.value, b.value)
            self.total = np.add(self.total, partial.astype(self.dtype))
            return
        if not (np.isfinite(x).all() and np.isfinite(y).all()):
            # A factor that is constant along the sum would be taken out, but inf - inf is NaN.
            inner = (1,) * len(self.shape) + block[len(self.shape) :]
            x, y = (np.broadcast_to(v, np.broadcast_shapes(v.shape, inner)) for v in (x, y))
        self.total = self.total + contract(x, y)
        self.tally(live, block, x, y)
        x, y = _finite_size(x), _finite_size(y)
        magnitude, info = contract(x, y), float_info(a.value.dtype)
        self.magnitude += magnitude
        if a.error is not None:
            self.carried += contract(a.error, y + b.doubt)
        if b.error is not None:
            self.carried += contract(x, b.error)
        largest = x.max() * y.max()
        if not (self.whole and largest * float(info.eps) < 2):
            underflow = math.prod(block[len(self.shape) :]) * float(info.smallest_subnormal)
            self.carried += magnitude * float(info.eps) / 2 + underflow
        if largest >= float(info.max):
            self.error = worst(self.error, unsure_where(magnitude >= float(info.max)))


def _finite_size(x: Array) -> Array:
    size = np.abs(x)
    return size if np.isfinite(np.max(size, initial=0)) else np.where(np.isfinite(size), size, 0.0)


def _unsure_if_overflowing(error: Array, reach: Array, dtype: np.dtype[Any]) -> Array:
    """In another order a part of a sum may grow to `reach` and overflow, though the whole fits."""
    return np.where(reach + error >= float(float_info(dtype).max), np.inf, error)


def _contract(x: Array, y: Array, block: Shape, kept: int) -> Array:
    """The sum of `x * y` over all but the first `kept` dimensions of `block`."""
    operands, present = [], set()
    for side in (x, y):
        dimensions = [d for d, extent in enumerate(side.shape) if extent != 1]
        operands += [np.squeeze(side), dimensions]
        present.update(dimensions)
    result = np.einsum(*operands, [d for d in range(kept) if d in present], optimize=True)
    repeats = math.prod(block[d] for d in range(kept, len(block)) if d not in present)
    result = np.multiply(result, np.int64(repeats).astype(result.dtype))
    return result.reshape([block[d] if d in present else 1 for d in range(kept)])


#: A run of terms this long is worth trying to fold as a tree.
_LONG_RUN = 256


class Custom(Folder):
    """A user's reducer, applied to the terms in order.

    A schedule may regroup it, so each of its float operations is allowed an ulp, and a result
    that involves adding is allowed as much as a sum of its terms would be.
    """

    def __init__(self, fold: Fold, terms: tuple[ir.Expr, ...], outer: Grid, shape: Shape) -> None:
        super().__init__(fold, terms, outer, shape)
        self.state = [outer.evaluate(identity) for identity in fold.identities]
        self.magnitudes: list[Array] = [0.0] * len(terms)
        self.count = 0
        #: For a plain product, the logarithms of the greatest and least that a part of it can be.
        self.reach: list[Array] = [0.0, 0.0]

    def start_at(self, starts: list[Estimate]) -> None:
        self.state, self.count = starts, 1
        self.magnitudes = [_finite_size(wide(x.value)) for x in starts]
        if self._is_product:
            logs = np.log(np.abs(wide(starts[0].value)))
            self.reach = [np.fmax(logs, 0.0), np.fmin(logs, 0.0)]

    def values(self) -> list[Estimate]:
        values = []
        for x, result, size in zip(self.state, self.fold.results, self.magnitudes, strict=True):
            if result.type.is_float and any(map(_adds_floats, subexpressions(result))):
                regrouping = self.count * float(float_info(x.value.dtype).eps) * size
                error = _unsure_if_overflowing(x.doubt + regrouping, size, x.value.dtype)
                x = x._replace(error=error)
            values.append(x)
        return [self._regrouped(values[0])] if self._is_product else values

    @property
    def _is_product(self) -> bool:
        result = self.fold.results[0]
        return (
            len(self.terms) == 1
            and isinstance(result, ir.Binary)
            and result.op == "*"
            and result.type.is_float
            and set(result.children) == {*self.fold.accumulated, *self.fold.incoming}
        )

    def _regrouped(self, product: Estimate) -> Estimate:
        """In another order a part may overflow or underflow, though the whole does not."""
        info, (high, low) = float_info(self.dtype), map(np.exp, self.reach)
        lost = np.where(low < info.smallest_normal, high * float(info.smallest_subnormal), 0.0)
        error = np.where((high >= info.max) & (low < 1), np.inf, lost * self.count)
        return product._replace(error=product.doubt + error)

    def add(self, grid: Grid, block: Shape) -> None:
        def in_a_row(array: Array) -> Array:
            return np.broadcast_to(array, block).reshape(*self.shape, -1)

        terms = []
        for position, term in enumerate(map(grid.evaluate, self.terms)):
            self.failure = worst(self.failure, self.per_element(term.failure, grid.live))
            terms.append(Estimate(term.value, term.error).map(in_a_row))
            if is_float(term.value):
                size = _finite_size(wide(term.value))
                self.magnitudes[position] += self.reduce(np.add, size, grid.live, block, 0.0)
            if self._is_product:
                logs = np.log(np.abs(wide(term.value)))
                for side, part in enumerate((np.fmax(logs, 0.0), np.fmin(logs, 0.0))):
                    self.reach[side] += self.reduce(np.add, part, grid.live, block, 0.0)
        live = in_a_row(grid.live)
        if (failed := worst(*self.failed_starts)) is not None:
            self.failure = worst(self.failure, np.where(live.any(axis=-1), failed, 0))
        self.count += (length := live.shape[-1])
        if length > max(_LONG_RUN, math.prod(self.shape)) and self._fold_as_tree(terms, live):
            return
        for step in range(length):
            self.state = self._step(self.state, _taken(terms, step), live[..., step])

    def _step(self, left: list[Estimate], right: list[Estimate], live: Array) -> list[Estimate]:
        operands = dict(zip(self.fold.accumulated + self.fold.incoming, left + right, strict=True))
        grid = Grid(self.outer.world, self.outer.reader, operands, ulps=1)
        results = [grid.evaluate(result) for result in self.fold.results]
        if live.all():
            return results
        return [estimates.select(Estimate(live), *pair) for pair in zip(results, left, strict=True)]

    def _fold_as_tree(self, terms: list[Estimate], live: Array) -> bool:
        """Guess every running result as if the reducer were associative, then verify each step."""

        def joined(heads: list[Estimate], tails: list[Estimate], count: int) -> list[Estimate]:
            return [_joined(h, t, (*self.shape, count)) for h, t in zip(heads, tails, strict=True)]

        identities = map(self.outer.evaluate, self.fold.identities)
        padded = [
            estimates.select(Estimate(live), *pair) for pair in zip(terms, identities, strict=True)
        ]
        running = joined([x.map(lambda a: np.expand_dims(a, -1)) for x in self.state], padded, 1)
        distance = 1
        while distance <= live.shape[-1]:
            earlier, later = _taken(running, np.s_[:-distance]), _taken(running, np.s_[distance:])
            merged = self._step(earlier, later, np.True_)
            running = joined(_taken(running, np.s_[:distance]), merged, distance)
            distance *= 2
        stepped = self._step(_taken(running, np.s_[:-1]), terms, live)
        for x, y in zip(stepped, _taken(running, np.s_[1:]), strict=True):
            same = (x.value == y.value) | ((x.value != x.value) & (y.value != y.value))
            if not (same | (np.abs(wide(x.value) - wide(y.value)) < x.doubt + y.doubt)).all():
                return False
        self.state = _taken(running, -1)
        return True


def _adds_floats(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Binary) and expr.op in ("+", "-") and expr.type.is_float


def _taken(rows: list[Estimate], part: int | slice) -> list[Estimate]:
    return [row.map(lambda array: array[..., part]) for row in rows]


def _joined(head: Estimate, tail: Estimate, head_shape: Shape) -> Estimate:
    tail_shape = np.broadcast_shapes((*head_shape[:-1], 1), np.shape(tail.value))

    def join(first: Array, rest: Array) -> Array:
        parts = np.broadcast_to(first, head_shape), np.broadcast_to(rest, tail_shape)
        return np.concatenate(parts, axis=-1)

    exact = head.error is None and tail.error is None
    return Estimate(join(head.value, tail.value), None if exact else join(head.doubt, tail.doubt))
