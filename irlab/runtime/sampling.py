"""Sampling: reading a number in memory now and then, while this thread is inside a kernel."""

from __future__ import annotations

import ctypes
import random
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from irlab.threads import OwnThread

#: The mean pause between looks, in seconds. After this many looks, longer pauses will do.
_PAUSE, _PLENTY = 2e-4, 2000
#: A close look takes this many samples, so many seconds apart.
_BURST, _GAP = 16, 3e-6
_LOOKS_PER_SPELL = 4


class Sampler:
    """Counts how often the int32 at `address` is seen to have each value.

    If there is a `switch`, the kernel keeps that value up to date only while the int32 there is 1.
    It is then very slow, so the switch is on only for short spells.
    """

    def __init__(self, address: int, switch: int | None, uses_every_core: bool) -> None:
        self.counts: Counter[int] = Counter()
        self._variable = ctypes.c_int32.from_address(address)
        self._switch = None if switch is None else ctypes.c_int32.from_address(switch)
        self._random = random.Random()
        self._looks = self._last_reading = 0
        self._clock: Callable[[], int] = time.perf_counter_ns
        # A look takes up to some tens of microseconds from any thread that has to make way.
        self._pause = _PAUSE * (1 if switch else 5 if uses_every_core else 2.5)

    @contextmanager
    def running(self, may_block: bool) -> Iterator[None]:
        """Sample meanwhile. Unless the kernel `may_block`, its time off the CPU does not count."""
        is_over = threading.Event()
        self._clock = time.perf_counter_ns if may_block else _cpu_clock()

        def watch() -> None:
            while not is_over.is_set():
                self._look() if self._switch is None else self._spell(self._switch)
                if self._looks > _PLENTY:
                    is_over.wait(_PAUSE * (4 if self._switch is None else 40))

        thread = OwnThread("irlab profiler", watch)
        try:
            thread.start()
            yield
        finally:
            is_over.set()
            if thread.is_alive():
                thread.join()

    def _look(self, samples: int = 1) -> None:
        # A steady beat could fall in step with a loop, and always see the same part of it.
        time.sleep(self._pause * self._random.uniform(0.5, 1.5))
        value, before, self._last_reading = self._variable.value, self._last_reading, self._clock()
        if self._last_reading == before:
            return  # another program has its core, and this place has been counted already
        self._looks += 1
        self.counts[value] += 1
        for _ in range(samples - 1):
            # Reading takes the line from the kernel's cache, so let it recover.
            later = time.perf_counter() + _GAP
            while time.perf_counter() < later:
                pass
            self.counts[self._variable.value] += 1

    def _spell(self, switch: ctypes.c_int32) -> None:
        switch.value = 1
        for _ in range(_LOOKS_PER_SPELL):
            self._look(_BURST)
        switch.value = 0
        time.sleep(_PAUSE * _LOOKS_PER_SPELL)


def _cpu_clock() -> Callable[[], int]:
    """A clock that stands still while this thread is not running; failing that, an ordinary one."""
    if sys.platform == "linux":
        clock = partial(time.clock_gettime_ns, time.pthread_getcpuclockid(threading.get_ident()))
        if len({clock() for _ in range(4)}) == 4:  # in some sandboxes it ticks only now and then
            return clock
    return time.perf_counter_ns
