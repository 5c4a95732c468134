"""The one way to put off loading a slow module until it is first used.

For another library, write `llvm = lazy.module("llvmlite.binding")` below the imports. For a module
of irlab's, state the import too, so that mypy and the import linter see it like any other:

    if TYPE_CHECKING:
        from irlab.checking import interpreter
    else:
        interpreter = lazy.module("irlab.checking.interpreter")
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any


class _Module:
    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self.__name__), attribute)


def module(name: str) -> Any:
    """A stand-in for the module `name`. Reading an attribute imports it, or raises ImportError."""
    return _Module(name)


def attributes(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """A `__getattr__` for `package`. `homes` gives the module that has each name, or is it."""

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        home = import_module(homes[name])
        return home if homes[name] == f"{package}.{name}" else getattr(home, name)

    return get
