"""Threads that behave alike on every system, whatever the program has set."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from functools import partial, wraps
from typing import ParamSpec, TypeVar

from irlab.limits import fork_safe_lock

P = ParamSpec("P")
T = TypeVar("T")

_STACK_BYTES = 16 << 20
_SLICE_SECONDS = 0.05
_stack_size_lock = fork_safe_lock()


class OwnThread(threading.Thread):
    """A thread of irlab's. Its stack is large enough for LLVM, which others' need not be."""

    def __init__(self, name: str, job: Callable[[], None]) -> None:
        super().__init__(target=job, name=name, daemon=True)

    def start(self) -> None:
        with _stack_size_lock:  # Python has one setting for the whole process
            usual = threading.stack_size(_STACK_BYTES)
            try:
                super().start()
            finally:
                threading.stack_size(usual)


def in_own_thread(work: Callable[[], T]) -> T:
    """What `work` returns or raises, having run on a new `OwnThread` in the caller's context."""
    results: list[T] = []
    errors: list[BaseException] = []
    done = threading.Event()

    def job() -> None:
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        done.set()

    OwnThread("irlab compiler", partial(copy_context().run, job)).start()
    wait(done)
    if errors:
        raise errors.pop()
    return results[0]


def on_large_stack(function: Callable[P, T]) -> Callable[P, T]:
    """Called on a thread that the user made, `function` runs on one of ours instead."""

    @wraps(function)
    def call(*args: P.args, **options: P.kwargs) -> T:
        caller = threading.current_thread()
        if caller is threading.main_thread() or isinstance(caller, OwnThread):
            return function(*args, **options)
        return in_own_thread(partial(function, *args, **options))

    return call


def once(make: Callable[[], T]) -> Callable[[], T]:
    """Like `cache`, but threads that come at the same time all get one and the same result."""
    made: dict[None, T] = {}

    @wraps(make)
    def get() -> T:
        return made[None] if made else made.setdefault(None, make())

    return get


def wait(event: threading.Event, seconds: float | None = None) -> bool:
    """`event.wait(seconds)`, in slices: on Windows, the stop button wakes no waiting thread."""
    deadline = time.monotonic() + (math.inf if seconds is None else seconds)
    while not event.is_set() and (left := deadline - time.monotonic()) > 0:
        event.wait(min(left, _SLICE_SECONDS))
    return event.is_set()
