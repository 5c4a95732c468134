"""The explorer outlives its cell, so it copies what the user may go on to change."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from irlab.errors import ArgumentError
from irlab.runtime.arrays import Array, as_array, without_repeats

_PAGE = 4096


def copied(values: Any) -> Any:
    """A list as a tuple, or a new dict. Anything else is left for its user to refuse."""
    if isinstance(values, Mapping):
        return dict(values)
    return tuple(values) if isinstance(values, list) else values


def copied_inputs(inputs: Any) -> Any:
    """An array changed in place would no longer match the reference made from it."""
    return tuple(map(_copied_input, inputs)) if isinstance(inputs, list | tuple) else inputs


def _copied_input(value: object) -> object:
    if isinstance(value, Real | np.generic):
        return value
    try:
        array = as_array("", value)
        return _laid_out_alike(array) if array.size and not array.dtype.hasobject else value
    except (ArgumentError, MemoryError):  # a call refuses the first by name, and can use the second
        return value


def _laid_out_alike(array: Array) -> Array:
    """A copy with the same strides and alignment, which decide the code that runs and its time."""
    reach = [stride * (n - 1) for stride, n in zip(array.strides, array.shape, strict=True)]
    below = -sum(min(x, 0) for x in reach)
    memory = np.empty(sum(map(abs, reach)) + array.itemsize + _PAGE, np.uint8)
    first = below + (array.ctypes.data - below - memory.ctypes.data) % _PAGE
    copy: Array = np.ndarray(array.shape, array.dtype, memory, first, array.strides)
    distinct = without_repeats(array.strides)
    copy[distinct] = array[distinct]
    return copy
