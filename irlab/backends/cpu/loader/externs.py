"""Making one `Extern` call for real, on behalf of the interpreter."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from irlab import ir
from irlab.backends.cpu.loader.executable import Executable
from irlab.ir.build import ONE, ZERO
from irlab.targets import get_target


def extern_caller(externs: Mapping[str, object] | None) -> Callable[[ir.Extern, list[Any]], Any]:
    """A function that calls what an `Extern` names, with the given values for its arguments.

    Scalars are Python numbers, vectors are NumPy arrays, and pointers are addresses.
    """
    thunks: dict[tuple[object, ...], Callable[..., Any]] = {}

    def call(extern: ir.Extern, args: list[Any]) -> Any:
        # Constants are compiled in, because some intrinsics take nothing else.
        shape = [arg if isinstance(arg, ir.Const) else arg.type for arg in extern.args]
        key = (extern.name, extern.type, *shape)
        if key not in thunks:
            thunks[key] = Executable(_thunk(extern), get_target("host"), externs).call
        arrays = [_cell(arg.type) for arg in (*extern.args, extern)]
        for array, value in zip(arrays, args, strict=False):
            array[:] = value
        thunks[key](*arrays)
        return arrays[-1] if extern.type.lanes > 1 else arrays[-1].item()

    return call


def _cell(type: ir.Type) -> Any:
    return np.zeros(type.lanes, type.numpy_name)


def _thunk(extern: ir.Extern) -> ir.Function:
    """A kernel that loads each argument from an array, calls, and stores the result in another."""

    def place(name: str, type: ir.Type) -> ir.Load:
        buffer = ir.Buffer(name, type.element, (ir.Const(type.lanes),), (ONE,))
        return ir.Load(buffer, (ZERO if type.lanes == 1 else ir.Ramp(ZERO, ONE, type.lanes),))

    cells = [place(f"argument{n}", arg.type) for n, arg in enumerate(extern.args)]
    result = place("result", extern.type)
    args = [
        a if isinstance(a, ir.Const) else cell for a, cell in zip(extern.args, cells, strict=True)
    ]
    body = (ir.Store(result.buffer, result.indices, extern.with_children(args)),)
    params = tuple(cell.buffer for cell in (*cells, result))
    return ir.Function("thunk", params, (result.buffer,), (), body, flat=True)
