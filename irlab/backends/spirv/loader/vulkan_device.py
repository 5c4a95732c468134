"""The GPU, as seen from here: a worker process that is started when first needed."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from irlab.errors import TargetError
from irlab.runtime.cancellation import raise_if_cancelled

_POLL_SECONDS = 0.05


def cannot_run(problem: str, hint: str = "") -> TargetError:
    return TargetError(f"This SPIR-V kernel cannot run here. {problem}", hint)


class Device:
    def __init__(self) -> None:
        self.owner = os.getpid()
        #: Whose buffers the worker holds.
        self.loaded: object = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._replies: queue.SimpleQueue[tuple[bool, Any] | None] = queue.SimpleQueue()
        command = [sys.executable, "-P", str(Path(__file__).with_name("vulkan_worker.py"))]
        try:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                start_new_session=True,  # an interrupt is for this process to act on
            )
        except OSError as error:
            raise cannot_run(f"Its worker process did not start: {error}.") from None
        threading.Thread(target=self._listen, name="irlab-vulkan", daemon=True).start()
        self._facts: dict[str, Any] = {}

    def facts(self) -> dict[str, Any]:
        """The device's `name`, its `limits`, and the capabilities that it `lacks`."""
        self._facts = self._facts or self.ask("describe")
        return self._facts

    def ask(self, method: str, *arguments: object) -> Any:
        """Call a method of the worker. If that fails or is interrupted, the worker is ended."""
        try:
            assert self.process.stdin
            with contextlib.suppress(OSError):  # a worker that has ended gives no reply
                pickle.dump((method, arguments), self.process.stdin)
                self.process.stdin.flush()
            reply = self._reply()
            if reply is None:
                self._log.seek(0)
                said = self._log.read()[-500:].decode(errors="replace").strip()
                raise cannot_run(f"The GPU driver's process ended. {said}".strip())
            succeeded, value = reply
            if not succeeded:
                raise cannot_run(*value)
        except BaseException:
            self.close()
            raise
        return value

    def _reply(self) -> tuple[bool, Any] | None:
        while True:
            raise_if_cancelled()
            with contextlib.suppress(queue.Empty):
                return self._replies.get(timeout=_POLL_SECONDS)

    def _listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout as pipe, contextlib.suppress(Exception):
            while True:
                self._replies.put(pickle.load(pipe))
        self._replies.put(None)

    def close(self) -> None:
        if self.owner == os.getpid():
            self.process.kill()
            self.process.wait()
            self._log.close()
            with contextlib.suppress(OSError):
                assert self.process.stdin
                self.process.stdin.close()


_lock = threading.Lock()
_current: Device | None = None


@contextlib.contextmanager
def device() -> Iterator[Device]:
    """The device, for one thread at a time."""
    global _current
    with _lock:
        if _current is None or _current.process.poll() is not None:
            shut_down()
            _current = Device()
        yield _current


@atexit.register
def shut_down() -> None:
    """End the worker. The next call starts another."""
    global _current
    if _current is not None:
        _current.close()
    _current = None


def _forget_the_parents_worker() -> None:
    global _current, _lock
    _current, _lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_the_parents_worker)
