"""`tvm.build`, and the modules that it and `load_module` return."""

from __future__ import annotations

import os
import statistics
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import irlab
from irlab import ir
from irlab.compat.tvm import _library
from irlab.compat.tvm._lowering import IRModule, Request
from irlab.compat.tvm._scope import unsupported
from irlab.compat.tvm._toolchain import create_shared
from irlab.compat.tvm.nd import NDArray, array
from irlab.compat.tvm.target import Target
from irlab.errors import ArgumentError, Error, TargetError
from irlab.runtime.arguments import bind
from irlab.runtime.timing import Repeater, seconds_for

FilePath = str | os.PathLike[str]
#: How the options of TVM's llvm target begin that are about its own runtime or optimizer.
_IGNORED_OPTIONS = (
    "system-lib",
    "link-params",
    "runtime",
    "executor",
    "fast-math",
    "cl-opt",
    "jit",
)


@dataclass(frozen=True)
class BenchmarkResult:
    """Seconds per call: each of `results` is the mean of one repeat."""

    results: tuple[float, ...]
    mean: float
    median: float
    min: float
    max: float
    std: float

    def __str__(self) -> str:
        names = ("mean", "median", "min", "max", "std")
        return ", ".join(f"{name} {getattr(self, name) * 1e3:.4f} ms" for name in names)


class Module:
    """One compiled function. Call it with every argument, outputs included."""

    entry_name = "__tvm_main__"
    imported_modules = ()

    def __init__(
        self,
        signature: ir.Function,
        call: Callable[..., Any],
        repeater: Callable[..., Repeater],
    ) -> None:
        self._name, self._call, self._repeater = signature.name, call, repeater
        self._is_output = [param in signature.outputs for param in signature.params]

    def _arguments(self, args: tuple[object, ...]) -> list[object]:
        """TVM lets one array be both an input and an output. irlab then reads from a copy."""
        values = [arg._memory if isinstance(arg, NDArray) else arg for arg in args]
        if len(set(map(id, args))) < len(args) == len(self._is_output):
            written = {id(arg) for arg, out in zip(args, self._is_output, strict=True) if out}
            for position, arg in enumerate(args):
                if id(arg) in written and not self._is_output[position]:
                    values[position] = array(arg)._memory
        return values

    def __call__(self, *args: object) -> Any:
        return self._call(*self._arguments(args))

    def get_function(self, name: str, query_imports: bool = False) -> Module:
        """The function of this name, which is the module itself."""
        if name not in (self._name, self.entry_name):
            raise ArgumentError(f"The module's function is {self._name}, not {name!r}.")
        return self

    __getitem__ = get_function

    @property
    def entry_func(self) -> Module:
        """The function."""
        return self

    def time_evaluator(
        self,
        func_name: str,
        dev: object = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        **ignored: object,
    ) -> Callable[..., BenchmarkResult]:
        """A function that times `repeat` runs of at least `number` calls and `min_repeat_ms`."""
        self.get_function(func_name)
        if min(number, repeat) < 1:
            raise ArgumentError("time_evaluator needs number and repeat to be at least 1.")

        def evaluate(*args: object) -> BenchmarkResult:
            run, calls, times = self._repeater(*self._arguments(args)), number, list[float]()
            run(1)
            while len(times) < repeat:
                seconds = seconds_for(run, calls)
                if seconds * 1e3 < min_repeat_ms:
                    calls *= 2
                else:
                    times.append(seconds / calls)
            summaries = (statistics.fmean, statistics.median, min, max, statistics.pstdev)
            return BenchmarkResult(tuple(times), *(summary(times) for summary in summaries))

        return evaluate

    def __repr__(self) -> str:
        return f"Module({self._name!r})"


class BuiltModule(Module):
    """What `tvm.build` returns. `kernel` is the `irlab.Kernel` inside it."""

    type_key = "llvm"

    def __init__(self, kernel: irlab.Kernel) -> None:
        function = kernel.lowering.function
        super().__init__(function, kernel, lambda *x: kernel._loaded.repeater(bind(function, x)))
        self.kernel = kernel

    def get_source(self, fmt: str = "") -> str:
        """The LLVM IR or, for "asm", the assembly."""
        if fmt not in ("", "ll", "asm", "s"):
            raise ArgumentError(f"There is no source of format {fmt!r}.", 'Use "ll" or "asm".')
        return self.kernel.asm if fmt in ("asm", "s") else self.kernel.llvm

    def save(self, file_name: FilePath, fmt: str = "") -> None:
        """Write an object (.o), LLVM IR (.ll) or assembly (.s) that `load_module` can use."""
        path = Path(file_name)
        path.write_bytes(_library.saved(self.kernel.lowering, fmt or path.suffix[1:]))

    def export_library(
        self,
        file_name: FilePath,
        fcompile: Callable[..., object] | None = None,
        workspace_dir: object = None,
        **options: Any,
    ) -> None:
        """Link a shared library with the system's C compiler, or write a .tar of the object."""
        with tempfile.TemporaryDirectory() as scratch:
            self.save(code := Path(scratch, "lib0.o"))
            if fcompile is None and str(file_name).endswith(".tar"):
                with tarfile.open(file_name, "w") as archive:
                    archive.add(code, code.name)
            else:
                (fcompile or create_shared)(os.fspath(file_name), [str(code)], **options)


def load_module(path: FilePath, fmt: str = "") -> Module:
    """Load what `export_library` or `save` wrote, or a library linked from that."""
    if not Path(path).is_file():
        raise Error(f"There is no file {path} to load.")
    function = _library.load(Path(path))
    return Module(function.signature, function, function.repeater)


def build(
    inputs: object,
    args: object = None,
    target: object = None,
    target_host: object = None,
    runtime: object = None,
    name: str = "default_function",
    binds: Mapping[Any, Any] | None = None,
) -> BuiltModule:
    """Compile a schedule, or what `lower` returned, for an "llvm" target."""
    if isinstance(inputs, Mapping) and len(inputs) == 1:
        ((target, inputs),) = inputs.items()
    if isinstance(inputs, list | tuple) and len(inputs) == 1:
        (inputs,) = inputs
    if isinstance(inputs, Mapping | list | tuple):
        raise unsupported("A module of several functions", "Build each on its own.")
    machine = _machine(Target(target or Target.current() or "llvm"))
    if isinstance(inputs, IRModule):
        return BuiltModule(inputs._request.for_running(machine))
    return BuiltModule(Request.of(inputs, args, name, binds).for_running(machine))


def _machine(target: Target) -> irlab.Target:
    if target.kind.name != "llvm":
        raise unsupported(
            f"Building for {target.kind.name!r}",
            'Build for "llvm", where bound axes run as loops. For a GPU, use '
            'irlab.build(s, args, target="spirv").',
        )
    kept = [
        f"-{key}={x}" for key, x in target.attrs.items() if not key.startswith(_IGNORED_OPTIONS)
    ]
    return irlab.get_target(" ".join(["llvm", *kept]))


def enabled(target: object) -> bool:
    """Whether code for this target or device can be built, and run here."""
    try:
        return str(target) == "cpu" or _machine(Target(target)).runs_here
    except TargetError:
        return False
