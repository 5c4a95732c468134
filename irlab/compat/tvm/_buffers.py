"""`decl_buffer`, which both `tvm.te` and `tvm.tir` need."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from irlab import te as _native
from irlab.compat.tvm import _scope
from irlab.compat.tvm._objects import classic
from irlab.definition.elements import python_number


def decl_buffer(
    shape: object,
    dtype: object = None,
    name: str = "buffer",
    data: object = None,
    strides: Sequence[object] | None = None,
    elem_offset: object = None,
    scope: str = "",
    data_alignment: int = -1,
    offset_factor: int = 0,
    buffer_type: str = "",
) -> Any:
    """Declare a layout, for `binds`. `scope` is ignored: a CPU has one kind of memory."""
    if data is not None or not (elem_offset is None or python_number(elem_offset) == 0):
        raise _scope.unsupported("A buffer with its own data= or elem_offset=")
    buffer = _native.decl_buffer(
        shape,
        dtype,
        name or "buffer",
        strides=strides or None,
        offset_factor=offset_factor,
        data_alignment=data_alignment,
        buffer_type=buffer_type,
    )
    return classic(buffer)
