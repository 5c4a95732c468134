"""The GPU, as seen from here: a worker process that runs vulkan_worker.py."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from irlab.errors import TargetError
from irlab.runtime.cancellation import raise_if_cancelled
from irlab.runtime.worker import Connection, Worker, WorkerError

WORKER = Worker(Path(__file__).with_name("vulkan_worker.py"), poll=raise_if_cancelled)


def cannot_run(problem: str, hint: str = "") -> TargetError:
    return TargetError(f"This SPIR-V kernel cannot run here. {problem}", hint)


@contextmanager
def device() -> Iterator[Connection]:
    """The device, for one thread at a time."""
    try:
        with WORKER.turn() as gpu:
            try:
                yield gpu
            except WorkerError:
                gpu.close()  # a driver that has failed once is not to be trusted
                raise
    except WorkerError as error:
        raise _explained(error) from None


def _explained(error: WorkerError) -> TargetError:
    match error.kind:
        case "ImportError" | "ModuleNotFoundError":
            return cannot_run("It needs the package wgpu.", "Install irlab[vulkan].")
        case "NoDevice":
            hint = "Install a Vulkan driver; Mesa's lavapipe needs no GPU."
            return cannot_run(f"wgpu finds no device ({error}).", hint)
        case "ended":
            return cannot_run(f"The GPU driver's process ended. {str(error)[-500:]}".strip())
        case "unstarted":
            return cannot_run(str(error))
    return cannot_run(f"The driver refused it: {error}")
