"""`build`, and the kernels that it returns."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from irlab import supplied
from irlab.backends.cpu import machine
from irlab.backends.cpu.compile import optimized_module
from irlab.backends.cpu.kernel import Source, emit_kernel
from irlab.backends.cpu.loader.executable import Executable
from irlab.definition.display import Displayed
from irlab.errors import TargetError
from irlab.runtime.arguments import Bound, bind
from irlab.runtime.timing import Repeater, Timing, measure
from irlab.targets import Target

if TYPE_CHECKING:
    from irlab.driver.lower import Lowering

__all__ = ["Kernel", "build", "compile_lowering"]


def build(
    s: Any,
    args: Sequence[Any],
    target: str | Target = "host",
    name: str = "main",
    binds: Mapping[Any, Any] | None = None,
    externs: Mapping[str, object] | None = None,
    checked: bool = True,
) -> Kernel:
    """Compile the schedule `s` to machine code that takes `args`.

    `binds` gives tensors a declared layout. `externs` supplies what `call_extern` names, as LLVM
    IR text or as ctypes functions. `checked=False` drops the run-time bounds checks.
    """
    from irlab.driver.lower import lower

    return compile_lowering(
        lower(s, args, name=name, binds=binds, target=target, checked=checked, externs=externs)
    )


def compile_lowering(lowering: Lowering) -> Kernel:
    """The kernel for a lowering that has already been made."""
    if lowering.target.is_gpu:
        from irlab.driver.gpu_kernel import GpuKernel

        return GpuKernel(lowering)
    return Kernel(lowering)


class Kernel(Displayed):
    """A compiled computation.

    Call it with one value for each of `args` to write the outputs in place, or with the inputs
    alone to get the outputs back.
    """

    # With `__call__` in a slot, each kernel has its own, and it can be a native function.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, lowering: Lowering) -> None:
        #: Every stage on the way to this kernel.
        self.lowering = lowering
        self.__call__ = self._compile()

    @property
    def target(self) -> Target:
        """The machine that the code is for."""
        return self.lowering.target

    @cached_property
    def llvm(self) -> str:
        """The optimized LLVM IR."""
        return str(optimized_module(self._source))

    @cached_property
    def asm(self) -> str:
        """The assembly."""
        return machine.assembly(optimized_module(self._source), self.target)

    def benchmark(self, *arrays: object, budget: float = 0.2) -> Timing:
        """Time calls with these arguments, for about `budget` seconds.

        The calls are repeated in native code, so the result leaves out Python's overhead.
        """
        return measure(self._repeater(bind(self.lowering.function, arrays)), budget)

    def export(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write every stage, the code, a C header and a report into `folder`; return the paths."""
        return supplied.export_kernel(self, folder)

    def __repr__(self) -> str:
        function = self.lowering.function
        params = ", ".join(param.name for param in function.params)
        return f"<Kernel {function.name}({params}) for {self.target}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return compile_lowering, (self.lowering,)

    @cached_property
    def _source(self) -> Source:
        return emit_kernel(self.lowering.function, self.target, self.lowering.externs)

    # A kernel for another kind of machine overrides these two, and `llvm` and `asm`.

    def _compile(self) -> Callable[..., Any]:
        """Make the code, and return the function that a call goes to."""
        if not self.target.runs_here:
            if self._source.externs.libraries or self._source.externs.intrinsics:
                optimized_module(self._source)  # so that build, and not .asm, reports their faults
            return partial(_cannot_run, self.target)
        self._executable = Executable(self.lowering.function, self.target, self.lowering.externs)
        return self._executable.call

    def _repeater(self, bound: Bound) -> Repeater:
        """A function that runs the kernel on these arguments a given number of times."""
        if not self.target.runs_here:
            _cannot_run(self.target)
        return self._executable.repeater(bound)


def _cannot_run(target: Target, *_: object) -> NoReturn:
    raise TargetError(
        f"This machine cannot run code for {target}.",
        "Read kernel.asm, or call kernel.export(folder). To run it, build with target='host'.",
    )
