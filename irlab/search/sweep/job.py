"""One point's work, which may be done here or sent to another process."""

from __future__ import annotations

import hashlib
import io
import pickle
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cloudpickle  # type: ignore[import-untyped]
import numpy as np

from irlab.driver.check import Trial
from irlab.driver.kernel import build
from irlab.driver.lower import Lowering
from irlab.errors import ArgumentError, Error
from irlab.runtime.arrays import Array, allocate
from irlab.runtime.cancellation import Cancelled
from irlab.runtime.timing import Timing
from irlab.schedule.front import Schedule
from irlab.search.sweep.host import cpu_name, turn_to_measure

_CACHE_LINE = 64


@dataclass(frozen=True, eq=False)
class Job:
    """What `make` returned for a point, and what to build and run it with."""

    s: Schedule
    args: Sequence[Any]
    options: Mapping[str, Any]
    sizes: Mapping[Any, Any] | None
    inputs: Sequence[object] | None
    budget: float


class Outcome(NamedTuple):
    """A timing or an error, or both if it is undecided, and the machine that it came from."""

    timing: Timing | None = None
    error: str | None = None
    cpu: str | None = None
    host: str | None = None
    undecided: int = 0


def failure(error: BaseException) -> Outcome:
    """irlab's errors speak for themselves; others need their type."""
    text = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    return Outcome(error=text.removesuffix(": "))


class Bench:
    """Runs jobs. It remembers the last definition's result, which the next job usually shares."""

    def __init__(self) -> None:
        self._last: tuple[bytes, Trial] | None = None

    def run(self, job: Job) -> Outcome:
        try:
            outcome = self._measure(job)
        except Cancelled:
            raise
        except Exception as error:
            outcome = failure(error)
        return outcome._replace(cpu=cpu_name(), host=platform.node())

    def _measure(self, job: Job) -> Outcome:
        kernel = build(job.s, job.args, **job.options)
        trial = self._trial(job, kernel.lowering)
        # The checking run is inside too, since a parallel kernel would take every core.
        with turn_to_measure():
            if (verdict := trial.run(kernel)).stage is not None:
                return Outcome(error=f"The result is wrong: {verdict.message}")
            timing = kernel.benchmark(*trial.arguments(), budget=job.budget)
        error = None if verdict.ok else f"The result is undecided: {verdict.message}"
        return Outcome(timing, error, undecided=verdict.undecided)

    def _trial(self, job: Job, lowering: Lowering) -> Trial:
        # `make` may define its tensors anew for each point, so they are compared by content.
        try:
            key = hashlib.sha256(_dumps((job.args, job.options, job.sizes, job.inputs))).digest()
        except ArgumentError:
            return Trial(lowering, job.inputs, job.sizes)
        last = self._last
        if last is None or last[0] != key:
            last = self._last = key, Trial(lowering, job.inputs, job.sizes)
        return last[1]


_workers_bench = Bench()


def pack(job: Job) -> bytes:
    """`job` for another process, which needs irlab but none of the user's code."""
    return _dumps(job)


def run_packed(packed: bytes) -> Outcome:
    """What a worker is asked to call."""
    return _workers_bench.run(pickle.loads(packed))


def _dumps(value: object) -> bytes:
    file = io.BytesIO()
    try:
        _Pickler(file).dump(value)
    except Exception as error:
        raise ArgumentError(
            f"This point cannot be sent to a worker: {error}.",
            "Give externs as LLVM IR text rather than ctypes functions, or use no executor.",
        ) from error
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Keeps an array's strides and alignment: a kernel's speed depends on them."""

    def reducer_override(self, value: object) -> Any:
        if type(value) is np.ndarray and value.dtype.kind in "biuf" and value.dtype.isnative:
            strides, rests = np.divmod(np.array(value.strides, int), value.itemsize)
            if value.flags.aligned and not rests.any():
                address = value.ctypes.data | _CACHE_LINE
                layout = value.shape, strides.tolist(), value.dtype.name, address & -address
                return _lay_out, (value.tobytes(), *layout)
        return super().reducer_override(value)


def _lay_out(
    content: bytes, shape: tuple[int, ...], strides: list[int], dtype: str, alignment: int
) -> Array:
    array = allocate("an input", shape, strides, dtype, alignment)
    array[...] = np.frombuffer(content, dtype).reshape(shape)
    return array
