"""Operators that move elements without changing them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from irlab import te
from irlab.definition.expr import as_expr
from irlab.definition.operands import known_number
from irlab.errors import DefinitionError
from irlab.ops._shapes import (
    Extent,
    axis_numbers,
    extents,
    is_constant,
    require_tensor,
    single,
)


def flat_position(indices: Sequence[te.Expr], shape: Sequence[Extent]) -> te.Expr:
    """Where an element comes in row-major order."""
    position = as_expr(0)
    for index, extent in zip(indices, shape, strict=True):
        position = position * extent + index
    return position


def transpose(a: te.Tensor, axes: Sequence[int] | None = None) -> te.Tensor:
    """`a` with its axes in the order `axes`; reversed, by default."""
    require_tensor("transpose", a)
    order = list(range(a.ndim))[::-1] if axes is None else axis_numbers("transpose", a, axes)
    if len(order) != a.ndim:
        raise DefinitionError(f"transpose needs all {a.ndim} axes of {a.name}, not {axes}.")

    def element(*indices: te.Expr) -> te.Expr:
        return a[tuple(indices[order.index(axis)] for axis in range(a.ndim))]

    return single([a.shape[axis] for axis in order], element, "T_transpose")


def reshape(a: te.Tensor, newshape: Sequence[Extent]) -> te.Tensor:
    """The same elements, in row-major order, in another shape. One extent may be -1."""
    require_tensor("reshape", a)
    shape = extents("reshape", f"the shape for {a.name}", newshape, least=-1)
    size: Any = math.prod(a.shape)
    if free := [axis for axis, extent in enumerate(shape) if is_constant(extent, -1)]:
        rest: Any = math.prod(shape[: free[0]] + shape[free[0] + 1 :])
        if is_constant(rest, 0):
            raise DefinitionError(
                f"{a.name} cannot be reshaped to {newshape}: beside a 0, the -1 could be anything.",
                "Give every extent.",
            )
        shape[free[0]] = size // rest
    new_size: Any = math.prod(shape)
    if len(free) > 1 or (isinstance(size, int) and isinstance(new_size, int) and size != new_size):
        raise DefinitionError(
            f"{a.name} of shape {a.shape} cannot be reshaped to {newshape}.",
            "Keep the number of elements, and use -1 at most once.",
        )

    def element(*indices: te.Expr) -> te.Expr:
        position, inner = flat_position(indices, shape), []
        for extent in reversed(a.shape[1:]):
            inner.append(position % extent)
            position //= extent
        return a[position, *reversed(inner)] if a.ndim else a[()]

    problem = f"It reads {a.name} of shape {a.shape} as {newshape}, which needs as many elements."
    return single(shape, element, "T_reshape", [(size == new_size, problem)])


def _pad_value(data: te.Tensor, value: object) -> te.Expr:
    number = known_number(value)
    if number is None and isinstance(value, te.Expr):
        return value.astype(data.dtype)
    try:
        return te.const(value if number is None else number, data.dtype)
    except DefinitionError:
        raise DefinitionError(
            f"{data.name} is {data.dtype}, so it cannot be padded with {value!r}.",
            "Give a number that it can hold, or convert it with ops.cast.",
        ) from None


def pad(
    data: te.Tensor,
    pad_before: Sequence[Extent],
    pad_after: Sequence[Extent] | None = None,
    pad_value: object = 0.0,
    name: str = "PadInput",
) -> te.Tensor:
    """`data` with `pad_value` around it: so many elements before and after, for each axis."""
    require_tensor("pad", data)
    before, after = (
        extents("pad", f"the amounts for {data.name}", amounts)
        for amounts in (pad_before, pad_before if pad_after is None else pad_after)
    )
    for amounts in (before, after):
        if len(amounts) != data.ndim:
            raise DefinitionError(
                f"pad needs an amount, 0 or more, for each of the {data.ndim} axes of {data.name}, "
                f"not {amounts!r}."
            )
    fill = _pad_value(data, pad_value)

    def element(*indices: te.Expr) -> te.Expr:
        at = [index - amount for index, amount in zip(indices, before, strict=True)]
        inside = [
            i >= 0 for i, amount in zip(at, before, strict=True) if not is_constant(amount, 0)
        ]
        ends = zip(at, data.shape, after, strict=True)
        inside += [i < extent for i, extent, amount in ends if not is_constant(amount, 0)]
        return te.if_then_else(te.all(*inside), data[tuple(at)], fill)

    return single([sum(x) for x in zip(before, data.shape, after, strict=True)], element, name)
