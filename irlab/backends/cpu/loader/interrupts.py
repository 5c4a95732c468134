"""Hearing Ctrl-C, or Jupyter's stop button, while the main thread is inside a kernel.

Python only notes an interrupt, and acts on it when the main thread next runs Python. A signal
handler of our own would not do, since on Windows the stop button calls `_thread.interrupt_main()`,
which sends no signal. But Python writes every interrupt's number to its "wakeup" socket. So
launch.ll makes that our socket for the length of a kernel, and a thread waits at the other end.
"""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from irlab import lazy
from irlab.backends.cpu.loader import callbacks

socket = lazy.module("socket")

_NO_SOCKET = -1


class Listener:
    """Python's half of the listening. `stop_kernel` sets the flag of the kernel in progress."""

    stop_kernel: Callable[[], None]

    def __init__(self) -> None:
        #: Only this thread is told of interrupts. In a child of fork, it is the one that forked.
        self._main_thread = ctypes.c_ulong()
        #: The wakeup socket that ours stands in for, such as asyncio's.
        self._displaced = ctypes.c_int64(_NO_SOCKET)
        self._socket = cache(self._start)
        self._begin_in_this_process()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._begin_in_this_process)

    def symbols(self) -> dict[str, int]:
        """The addresses of what launch.ll uses. That of a Python object is its `id`."""
        return {
            "main_thread": ctypes.addressof(self._main_thread),
            "displaced_socket": ctypes.addressof(self._displaced),
            "wakeup_socket": id(self._socket),
            "set_wakeup_fd": id(signal.set_wakeup_fd),
            "raise_callback_failure": id(callbacks.raise_failure),
        }

    def _begin_in_this_process(self) -> None:
        self._main_thread.value = threading.main_thread().ident or 0
        self._socket.cache_clear()

    def _start(self) -> int:
        """Start the thread, and return the socket for Python to write to."""
        try:
            reader, writer = socket.socketpair()
            writer.setblocking(False)
            # Not a `threading.Thread`: this one is no part of the user's program.
            _thread.start_new_thread(partial(self._watch, reader, writer), ())
        except (OSError, RuntimeError):  # as Python exits, say. Kernels then run to their end.
            return _NO_SOCKET
        return int(writer.fileno())

    def _watch(self, reader: Any, writer: Any) -> None:
        with contextlib.suppress(OSError):
            while numbers := reader.recv(64):
                if signal.SIGINT in numbers:
                    self.stop_kernel()
                if self._displaced.value != writer.fileno():
                    _pass_on(numbers, self._displaced.value)


def _pass_on(numbers: bytes, descriptor: int) -> None:
    """asyncio learns of signals only from its socket. On Windows it handles none that way."""
    if descriptor != _NO_SOCKET and sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.write(descriptor, numbers)
