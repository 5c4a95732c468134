"""Running a shader: arguments are copied to the device, and outputs are copied back."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from irlab import ir
from irlab.backends.spirv.interface import (
    CHECK,
    CUT_SHORT,
    FIRST_ARRAY,
    NUMBERS,
    PADDING,
    SCALARS,
    SLOT,
    STATUS,
    STATUS_TYPES,
    TWO,
    slice_length,
)
from irlab.backends.spirv.kernel import Shader
from irlab.backends.spirv.loader.device import cannot_run, device
from irlab.backends.spirv.module import passed, stored
from irlab.errors import TargetError
from irlab.ir import build
from irlab.ir.expr import Number
from irlab.ir.visit import substitution
from irlab.runtime.arguments import Bound, bind, check_error, element_stride
from irlab.runtime.arrays import Array, without_repeats
from irlab.runtime.timing import Repeater
from irlab.runtime.worker import Connection


class LoadedShader:
    """The ways to call a shader. The device is not started until one is used."""

    def __init__(self, shader: Shader) -> None:
        self.shader = shader

    def call(self, *values: object) -> Any:
        bound = bind(self.shader.function, values)
        Launch(self.shader, bound).run()
        return bound.result

    def repeater(self, bound: Bound) -> Repeater:
        launch = Launch(self.shader, bound)
        launch.repeat(0)  # starting the device and copying to it are not the kernel's time

        def run(times: int) -> None:
            if self.shader.entries:
                launch.repeat(times)
            else:  # one request takes no longer for more of nothing, so calibration would not end
                for _ in range(times):
                    launch.repeat(1)

        return run


class _Image:
    """An argument as the device holds it: with the same strides, in an array of its own."""

    def __init__(self, buffer: ir.Buffer, array: Array) -> None:
        self.array, self.dtype = array, np.dtype(stored(buffer.type).numpy_name)
        self.strides = [
            element_stride(array, axis) if array.size else 0 for axis in range(array.ndim)
        ]
        reaches = [(n - 1) * stride for n, stride in zip(array.shape, self.strides, strict=True)]
        self.origin = _padded(-sum(min(reach, 0) for reach in reaches))
        self.length = _padded(self.origin + sum(max(reach, 0) for reach in reaches) + 1)

    def _view(self, flat: Array) -> Array:
        strides = [stride * flat.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(flat[self.origin :], self.array.shape, strides)

    def contents(self) -> bytes:
        flat = np.zeros(self.length, self.dtype)
        distinct = without_repeats(self.strides)
        self._view(flat)[distinct] = self.array[distinct]
        return flat.tobytes()

    def receive(self, data: bytes) -> None:
        self.array[...] = self._view(np.frombuffer(data, self.dtype))


def _padded(count: int) -> int:
    return -(-count // PADDING) * PADDING


class Launch:
    """A shader together with the arguments of one call."""

    def __init__(self, shader: Shader, bound: Bound) -> None:
        self.shader = shader
        given = dict(zip(shader.function.params, bound.values, strict=True))
        self.images = {
            x: _Image(x, value) for x, value in given.items() if isinstance(x, ir.Buffer)
        }
        self.scalars: dict[Any, Number] = {TWO: 2, **bound.symbols}
        self.scalars |= {x: value for x, value in given.items() if isinstance(x, ir.Var)}
        self.scalars |= {var: self.images[x].origin for x, var in shader.interface.origins.items()}
        self._substitute = substitution({x: ir.Const(v, x.type) for x, v in self.scalars.items()})
        self.blocks = {x: tuple(map(self._number, x.blocks)) for x in shader.entries.values()}

        #: The elements of each array in device memory, in the order of their buffer numbers.
        self.lengths = {buffer: image.length for buffer, image in self.images.items()}
        for dispatch, blocks in self.blocks.items():
            threads = math.prod((*blocks, *dispatch.threads))
            for buffer in (x for x in dispatch.widths if x not in self.images):
                copies = threads if buffer in dispatch.per_thread else 1
                # `slice_length` wraps at 64 bits, and a vast buffer must not pass for a small one.
                exact = math.prod(map(self._number, buffer.extents))
                length = copies * max(self._number(slice_length(buffer)), exact)
                self.lengths[buffer] = max(length, self.lengths.get(buffer, PADDING))
        self.numbers = {buffer: n for n, buffer in enumerate(self.lengths, FIRST_ARRAY)}

    def _number(self, size: ir.Expr) -> int:
        known = build.as_int(self._substitute(size))
        assert known is not None, f"{size} depends on more than the call's sizes"
        return known

    def run(self) -> None:
        """Run once. The outputs are written only if nothing failed."""
        outputs = self.shader.function.outputs
        for output, data in zip(outputs, self.repeat(1, outputs), strict=True):
            self.images[output].receive(data)

    def repeat(self, count: int, wanted: Sequence[ir.Buffer] = ()) -> list[bytes]:
        """Run `count` times, copying the inputs only if the device does not have them yet."""
        with device() as gpu:
            if gpu.notes.get("loaded") is not self.scalars:
                self._load(gpu)
            status, *data = gpu.ask("run", count, [STATUS, *(self.numbers[x] for x in wanted)])
        self._raise_any_failure(np.frombuffer(status, "<i8").tolist())
        return list(data)

    def _load(self, gpu: Connection) -> None:
        shader, sizes = self.shader, {x: n * stored(x.type).nbytes for x, n in self.lengths.items()}
        if "facts" not in gpu.notes:
            gpu.notes["facts"] = gpu.ask("describe")
        self._check_limits(gpu.notes["facts"], sizes)
        scalars = [
            np.array(self.scalars[x], passed(x.type).numpy_name) for x in shader.interface.scalars
        ]
        buffers: list[bytes | int] = [
            b"".join(scalar.tobytes().ljust(SLOT, b"\0") for scalar in scalars),
            SLOT * len(STATUS_TYPES),
        ]
        for buffer, size in sizes.items():
            is_input = buffer in self.images and buffer not in shader.function.outputs
            buffers.append(self.images[buffer].contents() if is_input else size)
        dispatches = []
        for name, dispatch in shader.entries.items():
            arrays = [(self.numbers[x], x in dispatch.written) for x in dispatch.widths]
            bindings = [(SCALARS, False), (STATUS, True), *arrays]
            dispatches.append((name, bindings, self.blocks[dispatch]))
        gpu.ask("load", shader.binary, buffers, dispatches)
        # The scalars stand for this launch, without keeping its arrays alive.
        gpu.notes["loaded"] = self.scalars

    def _check_limits(self, facts: dict[str, Any], sizes: dict[ir.Buffer, int]) -> None:
        name, limits = facts["name"], facts["limits"]
        for capability in self.shader.module.capabilities:
            if capability in facts["lacks"]:
                raise cannot_run(f"It needs the capability {capability}, which {name} lacks.")
        for buffer, size in sizes.items():
            if size > (most := limits["max-storage-buffer-binding-size"]):
                per_thread = any(buffer in dispatch.per_thread for dispatch in self.blocks)
                raise cannot_run(
                    f"{buffer.name} takes {size} bytes, but a buffer of {name} holds {most}.",
                    f"Each thread has its own {buffer.name}: compute it at the root, or further in."
                    if per_thread
                    else "Pass less at a time, and a compact array rather than a sparse view.",
                )
        for dispatch in self.blocks:
            most_threads = [limits[f"max-compute-workgroup-size-{axis}"] for axis in "xyz"]
            in_all = limits["max-compute-invocations-per-workgroup"]
            if math.prod(dispatch.threads) > in_all or any(
                map(int.__gt__, dispatch.threads, most_threads)
            ):
                raise cannot_run(
                    f"{dispatch.tensor} has blocks of {dispatch.threads} threads, but {name} "
                    f"allows {tuple(most_threads)}, and {in_all} in all.",
                    "Bind shorter loops to threadIdx.",
                )
            most = limits["max-storage-buffers-per-shader-stage"] - FIRST_ARRAY
            if len(dispatch.widths) > most:
                raise cannot_run(
                    f"{dispatch.tensor} uses {len(dispatch.widths)} arrays, "
                    f"but {name} allows {most}.",
                    "Compute it in several stages.",
                )

    def _raise_any_failure(self, status: list[int]) -> None:
        interface = self.shader.interface
        if status[CUT_SHORT]:
            name = interface.dispatches[status[CUT_SHORT] - 1].tensor
            raise TargetError(
                f"The GPU driver cut the loops of {name} short, so there is no result: lavapipe "
                "allows one thread 65535 iterations in all.",
                f"Give each thread less to do: bind more of the loops of {name} to blocks and "
                "threads, after rfactor if it is a long reduction.",
            )
        if status[CHECK]:
            raise check_error(list(interface.checks)[status[CHECK] - 1], status[NUMBERS:])
