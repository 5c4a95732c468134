"""`tvm.contrib`'s helpers for the system's compilers, and for temporary files."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path

from irlab import lazy
from irlab.errors import TargetError

llvm = lazy.module("llvmlite.binding")

FilePath = str | os.PathLike[str]


class TempDirectory:
    """A new folder. It is deleted when this object is."""

    def __init__(self, custom_path: FilePath | None = None) -> None:
        self.temp_dir = os.fspath(custom_path or tempfile.mkdtemp())
        self.path = Path(self.temp_dir)
        if custom_path:
            self.path.mkdir()
        #: Delete the folder now.
        self.remove = weakref.finalize(self, shutil.rmtree, self.temp_dir, ignore_errors=True)

    def relpath(self, name: str) -> str:
        """The path of a file in it."""
        return str(self.path / name)

    def listdir(self) -> list[str]:
        """The names of the files in it."""
        return sorted(os.listdir(self.path))

    def __truediv__(self, name: str) -> Path:
        return self.path / name


def _run(command: Sequence[FilePath], stdin: str = "") -> str:
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    except OSError as error:
        raise TargetError(f"{command[0]} cannot be run: {error.strerror}.") from None
    if done.returncode:
        raise TargetError(f"{command[0]} failed:\n{done.stderr.strip()}")
    return done.stdout


def _listed(given: FilePath | Sequence[FilePath] | None) -> list[FilePath]:
    return [given] if isinstance(given, str | os.PathLike) else list(given or ())


def get_cc() -> str | None:
    """The system's C compiler, if it has one."""
    names = (os.environ.get("CC"), "cc", "gcc", "clang")
    return next(filter(None, map(shutil.which, filter(None, names))), None)


def create_shared(
    output: FilePath,
    objects: FilePath | Sequence[FilePath],
    options: Sequence[str] | None = None,
    cc: str | None = None,
) -> None:
    """Link object or source files into a shared library."""
    compiler = cc or get_cc()
    if compiler is None:
        raise TargetError("Linking a library needs a C compiler.", "Install gcc or clang.")
    files = [Path(name).absolute() for name in (output, *_listed(objects))]
    _run([compiler, "-shared", "-fPIC", "-o", *files, *_listed(options), "-pthread", "-lm"])


def find_clang(required: bool = True) -> list[str]:
    """The installed clangs whose IR this LLVM can read: its own version first, then older ones."""
    names = [f"clang-{major}" for major in range(llvm.llvm_version_info[0], 5, -1)]
    found = list(filter(None, map(shutil.which, [*names, "clang"])))
    if required and not found:
        raise TargetError(
            "create_llvm needs clang, which is not installed.",
            "Install it, or give import_llvm the LLVM IR as text.",
        )
    return found


def create_llvm(
    inputs: FilePath | Sequence[FilePath],
    output: FilePath | None = None,
    options: Sequence[str] | None = None,
    cc: str | None = None,
) -> str:
    """The LLVM IR of C++ source, given as text or as a file. It is also written to `output`."""
    command = [cc or find_clang()[0], "-S", "-emit-llvm", "-O2", "-o", "-", *_listed(options)]
    given = _listed(inputs)
    if len(given) == 1 and os.path.isfile(given[0]):
        text = _run([*command, Path(given[0]).absolute()])
    else:
        parts = [f'#include "{Path(x).absolute()}"' if os.path.isfile(x) else str(x) for x in given]
        text = _run([*command, "-x", "c++", "-"], "\n".join(parts))
    if output is not None:
        Path(output).write_text(text, "utf-8")
    return text
