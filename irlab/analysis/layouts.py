"""Which of a function's strides may be anything at all."""

from __future__ import annotations

from collections import Counter

from irlab import ir

#: For each such symbol, the array and the axis that it is the stride of.
FreeStrides = dict[ir.Var, tuple[ir.Buffer, int]]


def free_strides(function: ir.Function) -> FreeStrides:
    """The symbols that are read from one axis's stride, and are no size or scalar besides."""
    arrays = [param for param in function.params if isinstance(param, ir.Buffer)]
    counts = Counter(stride for array in arrays for stride in array.element_strides)
    taken = {
        *function.params,
        *(x for array in arrays for each in array.extents for x in each.uses),
    }
    return {
        stride: (array, axis)
        for array in arrays
        for axis, stride in enumerate(array.element_strides)
        if isinstance(stride, ir.Var) and counts[stride] == 1 and stride not in taken
    }
