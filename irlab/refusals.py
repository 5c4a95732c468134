"""Saying that a schedule step cannot be taken."""

from __future__ import annotations

from typing import Protocol, runtime_checkable

from irlab.errors import ScheduleError


@runtime_checkable
class _Quotable(Protocol):
    def call(self) -> str: ...


def refusal(step: object, problem: str, hint: str = "") -> ScheduleError:
    """The error that quotes `step`, and says why it is refused. Edited IR has no step to quote."""
    quote = f"{step.call()}: " if isinstance(step, _Quotable) else ""
    return ScheduleError(quote + problem, hint, step)
