"""Recursion as deep as the program, without touching Python's recursion limit.

A visitor is clearest when it calls itself, but an expression may be 1,000 levels deep, and Python
allows 1,000 frames. That limit is per thread. So, as Clang does, a visitor that is about to run out
of stack goes on in a new thread, while the old one waits for the answer.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from typing import ParamSpec, TypeVar

from irlab.threads import in_own_thread

_Args = ParamSpec("_Args")
_Result = TypeVar("_Result")

#: Python also counts calls through C, such as `map`, so a stack is left well short of the limit.
_FRAMES_PER_STACK = 400
#: Far more than any legal program needs. Endless recursion must not take all the memory.
_MOST_STACKS = 250
#: Ordinary programs nest less than this, and never pay for a look at the stack.
_SHALLOW = 24
#: Calls in progress, in all threads together. So it is never less than any one thread's.
_nesting = 0
#: For each thread that waits on this one, whether it has stopped waiting.
_abandoned: ContextVar[tuple[threading.Event, ...]] = ContextVar("abandoned", default=())


def recursive(function: Callable[_Args, _Result]) -> Callable[_Args, _Result]:
    """Let `function` call itself to any depth, whether directly or through others.

    One function of each cycle needs it. It may not be a generator, nor take a lock that its caller
    holds.
    """

    @wraps(function)
    def call(*args: _Args.args, **kwargs: _Args.kwargs) -> _Result:
        global _nesting
        _nesting += 1
        try:
            if _nesting > _SHALLOW and _stack_is_full():
                return _on_new_stack(partial(function, *args, **kwargs))
            return function(*args, **kwargs)
        finally:
            _nesting -= 1

    return call


def _stack_is_full() -> bool:
    if any(map(threading.Event.is_set, _abandoned.get())):
        raise KeyboardInterrupt
    try:
        sys._getframe(_FRAMES_PER_STACK)
    except ValueError:
        return False
    return True


def _on_new_stack(work: Callable[[], _Result]) -> _Result:
    if len(_abandoned.get()) >= _MOST_STACKS:
        raise RecursionError("maximum recursion depth exceeded")
    abandoned = threading.Event()
    token = _abandoned.set((*_abandoned.get(), abandoned))
    try:
        return in_own_thread(work)
    finally:
        abandoned.set()  # Ctrl-C reaches only the waiting thread
        _abandoned.reset(token)
