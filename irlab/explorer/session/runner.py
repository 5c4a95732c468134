"""Work that must not hold up the page: jobs run one after another, on another thread."""

from __future__ import annotations

import atexit
import contextlib
import threading
import time
from collections.abc import Callable

from irlab import threads
from irlab.runtime.cancellation import Cancellation, Cancelled, raise_if_cancelled

#: How long Python's exit waits for a job that does not stop, such as one stuck in outside code.
_EXIT_SECONDS = 5
#: For each job that has not ended, the event that it will set, and what stops it.
_unfinished: dict[threading.Event, Cancellation] = {}


class Runner:
    """Keeps no thread while it has nothing to do.

    A `ThreadPoolExecutor` would not do: Python's exit waits for its job before any `atexit` hook
    could stop the kernel, and its thread's stack may be too small for LLVM.
    """

    def __init__(self) -> None:
        self._cancellation = Cancellation()
        self._idle = threading.Event()
        self._idle.set()

    def submit(self, job: Callable[[], None]) -> None:
        cancellation, earlier, done = self._cancellation, self._idle, threading.Event()

        def run() -> None:
            earlier.wait()
            try:
                with cancellation, contextlib.suppress(Cancelled):
                    raise_if_cancelled()
                    job()
            finally:
                del _unfinished[done]
                done.set()

        self._idle, _unfinished[done] = done, cancellation
        threads.OwnThread("irlab explorer", run).start()

    def cancel(self) -> None:
        """Stop the job that is running, and drop those that wait."""
        self._cancellation.cancel()
        self._cancellation = Cancellation()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the jobs submitted so far ended within `seconds`."""
        return threads.wait(self._idle, seconds)


@atexit.register
def _stop_all() -> None:
    """A kernel must not be running when Python frees its code."""
    jobs, deadline = dict(_unfinished), time.monotonic() + _EXIT_SECONDS
    for cancellation in jobs.values():
        cancellation.cancel()
    for done in jobs:
        done.wait(deadline - time.monotonic())
