"""A function compiled for this machine, and the ways to call it."""

from __future__ import annotations

import struct
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NoReturn

import numpy as np

from irlab import ir
from irlab.backends.cpu.abi import CallRecord, Status, frame_slots
from irlab.backends.cpu.kernel import Source, emit_kernel
from irlab.backends.cpu.loader import callbacks, jit, native
from irlab.backends.cpu.loader.versions import usual_version
from irlab.backends.cpu.marks import PAGE, Marks
from irlab.ir.build import TRUE
from irlab.ir.values import convert
from irlab.runtime.arguments import Bound, bind, check_error, element_stride, holds
from irlab.runtime.arrays import Array, allocator_like
from irlab.runtime.cancellation import Cancelled
from irlab.runtime.timing import Repeater
from irlab.targets import Target

#: How many kernels stay loaded after their last user is gone, for a toggle that comes back.
_CACHED_KERNELS = 64


class Executable:
    """Loaded machine code for `function`. Unless `whole`, that is at first its usual version."""

    def __init__(
        self,
        function: ir.Function,
        target: Target,
        externs: Mapping[str, object] | None = None,
        whole: bool = False,
        marks: Marks | None = None,
    ) -> None:
        self._function = function
        self._compile_whole = partial(Executable, function, target, externs, True, marks)
        self._whole: Executable | None = None
        compiled, self._can_serve = (function, TRUE) if whole else usual_version(function)
        source = emit_kernel(compiled, target, externs, marks=marks)
        self._failures = source.failures
        #: Whether it runs any of the user's outside code.
        self.calls_out = bool(source.externs.libraries or source.externs.foreign)
        # A mark is a variable of the library, so no two profiles may share one.
        self._library = jit.load(source) if marks else _load(source)
        self._address = self._library.address(source.entry)
        self._empty = jit.emptier(self._library) if source.uses_heap else None
        if self._empty:  # the library may outlive this, in the cache
            weakref.finalize(self, self._empty).atexit = False
        #: The layouts of the last inputs that came alone, and how to make the outputs for them.
        self._last_allocation: tuple[object, list[tuple[int, Callable[[], Array]]]] = (None, [])
        #: Checks its arguments, runs the kernel, and returns the outputs if they were not given.
        self.call = native.fast_function(function, self._address, self._fall_back, self._explain_at)
        self._launch: Callable[..., int] = native.launch
        if callbacks.any_is_python(source.externs.foreign.values()):
            self.call = partial(callbacks.raising_failures, self.call)
            self._launch = partial(callbacks.raising_failures, self._launch)

    @property
    def page_of_marks(self) -> int:
        """Where the code that `repeater` chose stores its marks."""
        return (self._whole or self)._library.address(PAGE)

    def free_memory(self) -> None:
        """Give back what is kept between calls. The next call takes it anew."""
        if self._empty:
            self._empty()
        if self._whole is not None:
            self._whole.free_memory()

    def _fall_back(self, *values: Any) -> Any:
        if self._whole is not None:
            return self._whole.call(*values)
        function = self._function
        if len(values) == len(function.params):
            self.repeater(bind(function, values))(1)
            return None
        layouts = [_layout(value) for value in values]
        last_layouts, makers = self._last_allocation
        if layouts != last_layouts or None in layouts:
            bound = bind(function, values)
            makers = [
                (position, allocator_like(param.name, bound.values[position], param.alignment))
                for position, param in enumerate(function.params)
                if isinstance(param, ir.Buffer) and param in function.outputs
            ]
            self._last_allocation = layouts, makers
            self.repeater(bound)(1)
            return bound.result
        # The outputs' shapes are known from last time, and the call checks everything again.
        everything, outputs = list(values), []
        for position, make in makers:
            outputs.append(make())
            everything.insert(position, outputs[-1])
        self.call(*everything)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def repeater(self, bound: Bound) -> Repeater:
        """A function that runs the kernel on these arguments, so many times, in native code."""
        if not holds(self._can_serve, self._function, bound):
            self._whole = self._whole or self._compile_whole()
            return self._whole.repeater(bound)
        frame = _frame(self._function, bound.values)

        def run(times: int, _keeps_alive: Bound = bound) -> float | None:
            record = CallRecord()
            if status := self._launch(self._address, frame, record, times):
                self._explain(status, record)
            return record.nanoseconds * 1e-9 or None

        return run

    def _explain_at(self, status: int, record_address: int) -> NoReturn:
        self._explain(status, CallRecord.from_address(record_address))

    def _explain(self, status: int, record: CallRecord) -> NoReturn:
        if status == Status.STOPPED:
            raise Cancelled("The kernel was cancelled.")
        assert record.failure, "the prologue refused arguments that `bind` accepts"
        failed = self._failures[record.failure - 1]
        if isinstance(failed, ir.Check):
            raise check_error(failed, list(record.numbers))
        raise MemoryError(
            f"There is not enough memory for {failed.buffer.name}, of shape "
            f"{failed.buffer.extents}. Use compute_at or compute_inline, to hold less at once."
        )


def _layout(value: object) -> object:
    """All that an output's shape can depend on in this argument, or None if that is not plain."""
    if type(value) is np.ndarray:
        return value.shape, value.strides, value.itemsize
    return value if type(value) is int else float if type(value) is float else None


def _frame(function: ir.Function, values: Sequence[Any]) -> bytes:
    given = dict(zip(function.params, values, strict=True))
    slots = []
    for slot in frame_slots(function):
        match slot:
            case ir.Buffer():
                slots.append(struct.pack("Q", given[slot].ctypes.data))
            case ir.ArrayInfo(buffer, "shape", axis):
                slots.append(struct.pack("q", given[buffer].shape[axis]))
            case ir.ArrayInfo(buffer, "strides", axis):
                slots.append(struct.pack("q", element_stride(given[buffer], axis)))
            case ir.Var() if slot.type.is_float:
                slots.append(struct.pack("d", given[slot]))
            case ir.Var():
                slots.append(struct.pack("q", convert(given[slot], ir.INT64)))
    return b"".join(slots)


@dataclass(frozen=True)
class _Cacheable:
    """A source, equal to any other that would give the same machine code."""

    source: Source = field(compare=False)
    identity: object


def _load(source: Source) -> jit.Library:
    externs = source.externs
    # A cached library keeps its ctypes functions alive, so their addresses cannot be reused.
    foreign = tuple((symbol, jit.address_of(code)) for symbol, code in externs.foreign.items())
    identity = source.text, source.target, tuple(externs.libraries), foreign
    return _load_once(_Cacheable(source, identity))


@lru_cache(maxsize=_CACHED_KERNELS)
def _load_once(key: _Cacheable) -> jit.Library:
    return jit.load(key.source)
