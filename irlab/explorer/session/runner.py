"""Work that must not hold up the page: jobs run one after another, on another thread."""

from __future__ import annotations

import atexit
import contextlib
import threading
import weakref
from collections.abc import Callable

from irlab import threads
from irlab.runtime.cancellation import Cancellation, Cancelled, raise_if_cancelled

_runners: weakref.WeakSet[Runner] = weakref.WeakSet()


class Runner:
    """Keeps no thread while it has nothing to do."""

    def __init__(self) -> None:
        self._cancellation = Cancellation()
        self._idle = threading.Event()
        self._idle.set()
        _runners.add(self)

    def submit(self, job: Callable[[], None]) -> None:
        cancellation, earlier, done = self._cancellation, self._idle, threading.Event()

        def run() -> None:
            earlier.wait()
            try:
                with cancellation, contextlib.suppress(Cancelled):
                    raise_if_cancelled()
                    job()
            finally:
                done.set()

        self._idle = done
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
    for runner in list(_runners):
        runner.cancel()
        runner.wait(5)
