"""Stopping a kernel from another thread."""

from __future__ import annotations

import ctypes
import threading
from typing import Any, Self

from irlab.errors import Error
from irlab.threads import once

_current = threading.local()


class Cancelled(Error):
    """A kernel was stopped through a `Cancellation`. Its outputs are partly written."""


class Cancellation:
    """Lets any thread stop the kernels that one thread runs inside `with cancellation:`.

    Once cancelled it stays so, and `cancel` may come before the kernel starts. A kernel that
    takes only a few milliseconds runs to its end regardless.
    """

    def __init__(self) -> None:
        self._cancelled = False
        #: What native code looks at: a flag for each `with` block of this, or inside one.
        self._flags: list[ctypes.c_int32] = []

    def cancel(self) -> None:
        """Make the call or the benchmark in progress, and any later one, raise `Cancelled`."""
        self._cancelled = True
        for flag in list(self._flags):
            flag.value |= 1

    @property
    def cancelled(self) -> bool:
        """Whether `cancel` has been called."""
        return self._cancelled

    def __enter__(self) -> Self:
        flag = ctypes.c_int32(0)
        _current.stack = (*getattr(_current, "stack", ()), (self, flag))
        for cancellation, _ in _current.stack:
            cancellation._flags.append(flag)
            if cancellation.cancelled:
                flag.value = 1
        _publish()
        return self

    def __exit__(self, *exception: object) -> None:
        stack, _current.stack = _current.stack, _current.stack[:-1]
        _publish()
        for cancellation, _ in stack:
            cancellation._flags.remove(stack[-1][1])


def raise_if_cancelled() -> None:
    """Raise `Cancelled` if this thread is inside a `Cancellation` that has been cancelled."""
    if any(cancellation.cancelled for cancellation, _ in getattr(_current, "stack", ())):
        raise Cancelled("The kernel was cancelled.")


@once
def thread_key() -> int:
    """The thread-local key under which native code finds the flag."""
    key = _python("PyThread_tss_alloc", ctypes.c_void_p)()
    _python("PyThread_tss_create", ctypes.c_int, ctypes.c_void_p)(key)
    return int(key)


def _publish() -> None:
    flag = ctypes.addressof(_current.stack[-1][1]) if _current.stack else None
    _python("PyThread_tss_set", ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(thread_key(), flag)


def _python(name: str, *types: Any) -> Any:
    return ctypes.PYFUNCTYPE(*types)((name, ctypes.pythonapi))
