"""Work that must not hold up the page: jobs run one after another, on another thread."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from irlab import threads
from irlab.runtime.cancellation import Cancellation, Cancelled, raise_if_cancelled

#: How long Python's exit waits for a job that does not stop, such as one stuck in outside code.
_EXIT_SECONDS = 5
_runners: weakref.WeakSet[Runner] = weakref.WeakSet()


class Runner:
    def __init__(self) -> None:
        self._queue = ThreadPoolExecutor(1, "irlab queue")
        self._cancellation = Cancellation()
        #: Set when the running job ends, and when the last one submitted does.
        self._ended = self._idle = threading.Event()
        self._idle.set()
        _runners.add(self)

    def submit(self, job: Callable[[], None]) -> None:
        done = threading.Event()
        self._queue.submit(self._run, job, self._cancellation, done)
        self._idle = done

    def cancel(self) -> None:
        """Stop the job that is running, and drop those that wait."""
        self._cancellation.cancel()
        self._cancellation = Cancellation()

    def wait(self, seconds: float | None = None) -> bool:
        """Whether the jobs submitted so far ended within `seconds`."""
        return threads.wait(self._idle, seconds)

    def _run(self, job: Callable[[], None], stop: Cancellation, done: threading.Event) -> None:
        """The executor's own thread may have a small stack, and cannot be left behind at exit."""

        def cancellable() -> None:
            try:
                with stop, contextlib.suppress(Cancelled):
                    raise_if_cancelled()
                    job()
            finally:
                done.set()

        self._ended = done
        threads.OwnThread("irlab explorer", cancellable).start()
        done.wait()


def _stop_all() -> None:
    """A kernel must not be running when Python frees its code."""
    for runner in list(_runners):
        runner.cancel()
        if not runner.wait(_EXIT_SECONDS):
            runner._queue.shutdown(wait=False, cancel_futures=True)
            runner._ended.set()


# Python waits for every executor before it calls what `atexit` has. This hook comes sooner.
threading._register_atexit(_stop_all)  # type: ignore[attr-defined]
