"""Conditions under which a flat offset is that of one of an array's elements.

A view may have gaps, which are not its own, so being between its ends is not enough. The offset is
taken apart into an index per axis. Sums and products agree whether or not they wrap round, so if
those indices are in range, so is the offset.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from irlab import ir
from irlab.arith import Linear, linear
from irlab.arith.linear import factors, monomial
from irlab.ir import INDEX, Expr, build
from irlab.ir.visit import subexpressions
from irlab.recursion import recursive


class Axis(NamedTuple):
    extent: Expr
    stride: Expr


class Layout(NamedTuple):
    """`axes` go from the longest stride to the shortest. If it `stretches`, some may be 0."""

    axes: tuple[Axis, ...]
    stretches: bool = False

    def is_dense_from(self, first: int) -> bool:
        """Whether the elements along these last axes lie side by side."""
        wanted = Linear({}, 1)
        for extent, stride in reversed(self.axes[first:]):
            if self.stretches or linear(stride).key() != wanted.key():
                return False
            wanted *= linear(extent)
        return True


def layout_of(extents: Sequence[Expr], strides: Sequence[Expr], stretches: bool) -> Layout:
    axes = [x for x in map(Axis, extents, strides) if stretches or x.extent is not build.ONE]
    axes.sort(key=lambda axis: _weight(linear(axis.stride)), reverse=True)
    return Layout(tuple(axes), stretches)


def is_padded(buffer: ir.Buffer) -> bool:
    """Whether its allocation may have another size than the product of its extents."""
    return linear(build.element_count(buffer)).key() != linear(build.product(buffer.extents)).key()


def scratch_layout(buffer: ir.Buffer) -> tuple[Layout, Expr]:
    """All that was allocated, padding included; and the condition under which anything was."""
    extents, strides = buffer.extents, buffer.element_strides
    if not is_padded(buffer):
        layout = layout_of(extents, build.compact_strides(extents), False)
        return layout, build.all_of(build.at_most(0, n) for n in extents)
    rows = Axis(extents[0], strides[0]), Axis(strides[0], build.ONE)
    return Layout(rows), build.all_of(build.less(0, n) for n in extents)


def in_range(index: Expr, extent: Expr, stretches: bool = False) -> Expr:
    inside = build.all_of([build.at_most(0, index), build.less(index, extent)])
    return build.any_of([build.equal(extent, 1), inside]) if stretches else inside


def by_terms(layout: Layout, offset: Expr) -> Iterator[Expr]:
    """Conditions that are each enough, found by dividing the offset's terms by the strides."""
    for rounding in (0, 1):
        rest, conds = linear(offset), list[Expr]()
        for position in range(len(layout.axes) + 1):
            axes = layout.axes[position:]
            if layout.is_dense_from(position) and (position or not rounding):
                count = build.product(axis.extent for axis in axes)
                yield build.all_of([*conds, in_range(rest.to_expr(), count)])
            if axes:
                index = _quotient(rest, stride := linear(axes[0].stride), rounding)
                conds.append(in_range(index.to_expr(), axes[0].extent, layout.stretches))
                rest -= index * stride


def at_run_time(layout: Layout, offset: Expr) -> Expr:
    """The condition to check, if none can be proved."""
    strides = [axis.stride for axis in layout.axes]
    usual = next(by_terms(layout, offset), build.FALSE)
    # Where each term has one of the strides as a factor, it is plain which indices were meant.
    form, symbols = linear(offset), {x for x in strides if isinstance(x, ir.Var)}
    is_plain = not form.constant and all(symbols.intersection(factors(x)) for x in form.terms)
    if layout.is_dense_from(0) or (is_plain and len(symbols) == len(strides)):
        return usual
    return build.any_of([usual, _by_division(layout, offset)])


def _by_division(layout: Layout, offset: Expr) -> Expr:
    """For any offset at all: go as far as it allows along each axis in turn, and arrive."""
    lowest = [build.minimum(build.mul(build.sub(n, 1), stride), 0) for n, stride in layout.axes]
    is_ordered = not any(axis.stride.uses for axis in layout.axes)
    arrives = []
    for axes in (layout.axes,) if is_ordered else (layout.axes, layout.axes[::-1]):
        rest = reduce(build.sub, lowest, offset)
        for extent, stride in axes:
            step = build.maximum(stride, build.sub(0, stride))
            steps = build.maximum(
                build.minimum(build.floordiv(rest, step), build.sub(extent, 1)), 0
            )
            rest = build.sub(rest, build.mul(steps, step))
        arrives.append(build.equal(rest, 0))
    return build.all_of([*(build.less(0, n) for n, _ in layout.axes), build.any_of(arrives)])


def _weight(form: Linear) -> tuple[int, int]:
    terms = [(len(factors(atom)), abs(c)) for atom, c in form.terms.items()]
    return max(terms, default=(0, abs(form.constant)))


def _quotient(form: Linear, stride: Linear, rounding: int) -> Linear:
    """The terms of `form` that the greatest term of `stride` divides, divided by it."""
    lead = max(stride.terms, key=lambda atom: len(factors(atom)), default=None)
    scale = stride.constant if lead is None else stride.terms[lead]
    if not scale:
        return Linear({})
    wanted = Counter([] if lead is None else factors(lead))
    # A constant is ambiguous: with a stride of 16, 15 may be a row less one.
    quotient = Linear({}, 0 if wanted else (form.constant + rounding * (scale // 2)) // scale)
    for atom, coefficient in form.terms.items():
        if wanted <= (present := Counter(factors(atom))) and coefficient % scale == 0:
            quotient += linear(monomial(list((present - wanted).elements()))) * (
                coefficient // scale
            )
    return quotient


class Lanes:
    """Lets a vector index be treated as a scalar, with a variable for each part that varies."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._scalars: dict[Expr, Expr] = {}
        self._vectors: dict[Expr, Expr] = {}

    @recursive
    def scalar(self, index: Expr) -> Expr:
        if index not in self._scalars:
            self._scalars[index] = self._scalar(index) if index.type.lanes > 1 else index
        return self._scalars[index]

    def _scalar(self, index: Expr) -> Expr:
        match index:
            case ir.Broadcast(value):
                return value
            case ir.Binary("+" | "-" | "*" as op, a, b):
                return ir.Binary(op, self.scalar(a), self.scalar(b))
            case ir.Ramp(base, stride) if (base, stride) != (build.ZERO, build.ONE):
                lane = self.scalar(ir.Ramp(build.ZERO, build.ONE, self.count))
                return build.add(base, build.mul(lane, stride))
            case ir.Spread(base, offsets) if base is not build.ZERO:
                return build.add(base, self.scalar(ir.Spread(build.ZERO, offsets)))
        self._vectors[stand_in := ir.Var("lane")] = index
        return stand_in

    def vector(self, expr: Expr) -> Expr:
        """An expression over the results of `scalar`, for all lanes at once."""
        done = dict(self._vectors)
        for node in subexpressions(expr):
            children = [done[child] for child in node.children]
            if isinstance(node, ir.Const) and node.type == INDEX:
                done[node] = build.const(node.value)  # a normal form's numbers do not wrap
            elif any(
                new.type != old.type for new, old in zip(children, node.children, strict=True)
            ):
                done[node] = node.with_children([build.broadcast(x, self.count) for x in children])
            elif node not in done:
                done[node] = node.with_children(children)
        return build.broadcast(done[expr], self.count)
