"""The usual checks of a call's arguments. A listing leaves their messages out."""

from __future__ import annotations

from collections.abc import Iterator

from irlab.ir import build
from irlab.ir.expr import ArrayInfo, Binary, Buffer, Expr, Var
from irlab.ir.stmt import Check, Function, Origin

_PASS_COMPACT = (
    " (in elements). Pass a compact array (np.ascontiguousarray), or declare symbolic strides in "
    "binds."
)


def size_check(size: Var) -> Check:
    message = f"The size {size.name} must not be negative, but it is ", size, "."
    return Check(build.at_most(0, size), "argument", message, origin=Origin(size.name))


def extent_check(array: Buffer, axis: int, may_stretch: bool) -> Check:
    """That the array passed has the declared extent or, if it `may_stretch`, an extent of 1."""
    actual, extent = ArrayInfo(array, "shape", axis), array.extents[axis]
    called = f"{extent} = " if extent.uses else ""
    has, must = f"{array.label} has extent ", f" on axis {axis}, but it must be "
    must += "1 or " * may_stretch
    message = has, actual, must, called, extent, f": its shape is {array.extents}."
    fits = build.equal(actual, extent)
    if may_stretch:
        fits = build.any_of(
            [fits, build.all_of([build.equal(actual, 1), build.at_most(0, extent)])]
        )
    return Check(fits, "argument", message, origin=Origin(array.name))


def stride_check(array: Buffer, axis: int) -> Check:
    actual, stride = ArrayInfo(array, "strides", axis), array.element_strides[axis]
    has = f"{array.label}'s stride on axis {axis} is "
    message = has, actual, ", but this kernel needs ", stride, _PASS_COMPACT
    cond = build.any_of([build.equal(actual, stride), stride_is_irrelevant(array, axis)])
    return Check(cond, "argument", message, origin=Origin(array.name))


def stride_is_irrelevant(array: Buffer, axis: int) -> Expr:
    """Whether no address depends on this stride: the axis has one element, or the array none."""
    return build.any_of(
        build.at_most(extent, 1) if other == axis else build.equal(extent, 0)
        for other, extent in enumerate(array.extents)
    )


def usual_check(function: Function, info: ArrayInfo) -> Check:
    """The check of one extent or stride."""
    array = info.buffer
    if info.field == "strides":
        return stride_check(array, info.axis)
    return extent_check(array, info.axis, array.broadcast and array not in function.outputs)


def implied_checks(function: Function) -> Iterator[Check]:
    """The checks of constant shapes, which a listing shows only in its signature."""
    for array in function.params:
        if isinstance(array, Buffer) and not any(extent.uses for extent in array.extents):
            for axis in range(len(array.extents)):
                yield usual_check(function, ArrayInfo(array, "shape", axis))


def plain_message(cond: Expr) -> tuple[str | Expr, ...]:
    """What a check says if it was given no message."""
    return (f"The check `{cond}` failed.",)


def usual_message(function: Function, cond: Expr) -> tuple[str | Expr, ...]:
    """What a check of the prologue says if it was given no message."""
    first = cond
    while first.children:
        first = first.children[0]
    if isinstance(first, ArrayInfo) and (usual := usual_check(function, first)).cond is cond:
        return usual.message
    match cond:
        case Binary("<=", build.ZERO, Var() as size):
            return size_check(size).message
    return plain_message(cond)
