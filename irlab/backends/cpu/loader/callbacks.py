"""Exceptions in Python functions that a kernel calls through ctypes.

They cannot unwind through machine code, so ctypes reports them as unraisable and returns garbage.
Here they are collected, and the first is raised once the kernel is over.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from irlab.limits import fork_safe_lock

T = TypeVar("T")

_lock = fork_safe_lock()
#: The first exception of each call in progress. Any thread may raise, so all calls hear of it.
_heard: dict[tuple[int, object], list[BaseException]] = {}
_usual_hook = sys.unraisablehook


def any_is_python(functions: Iterable[Any]) -> bool:
    """Whether any of these ctypes functions may wrap a Python one. A library's own have names."""
    return not all(hasattr(function, "__name__") for function in functions)


def raising_failures(call: Callable[..., T], *args: object) -> T:
    """`call(*args)`, unless a callback raises meanwhile."""
    global _usual_hook
    key = threading.get_ident(), object()
    try:
        with _lock:
            heard = _heard[key] = []
            if sys.unraisablehook is not _hook:
                _usual_hook, sys.unraisablehook = sys.unraisablehook, _hook
        result = call(*args)
    finally:
        with _lock:
            _heard.pop(key, None)
            if not _heard and sys.unraisablehook is _hook:
                sys.unraisablehook = _usual_hook
    if heard:
        raise heard[0]
    return result


def raise_failure() -> None:
    """Raise now what a callback has raised during this thread's innermost call, if any has."""
    thread = threading.get_ident()
    calls = [heard for (caller, _), heard in list(_heard.items()) if caller == thread]
    if calls and calls[-1]:
        raise calls[-1][0]


def _hook(report: sys.UnraisableHookArgs) -> None:
    if report.exc_value is None or "ctypes callback" not in (report.err_msg or ""):
        _usual_hook(report)
        return
    for heard in list(_heard.values()):
        if not heard:
            heard.append(report.exc_value)
