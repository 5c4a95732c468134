"""Remarks: the decisions of lowering, each with its causes and the edits that would undo it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from irlab.definition.display import Displayed
from irlab.remarks.repairs import Repair
from irlab.schedule.front import Schedule
from irlab.schedule.step import Step


class Finding(NamedTuple):
    """A remark in words, with the edits worth trying. `subject` tells apart two of one kind."""

    kind: str
    tensor: str
    chain: Sequence[str]
    step: object = None
    repairs: Sequence[Repair] = ()
    subject: Hashable = None
    buffer: str | None = None


@dataclass(frozen=True, eq=False)
class Fix(Displayed):
    """An edit that has been replayed. `gain` is its predicted speed-up: 2.0 is twice as fast.

    For a GPU there is no prediction, and `gain` is None.
    """

    title: str
    _schedule: Schedule = field(repr=False)
    gain: float | None = None
    #: The schedule that it is an edit of.
    _before: Schedule | None = field(default=None, repr=False)

    def apply(self) -> Schedule:
        """A new schedule, for the same `args`, with the edit made."""
        return self._schedule.copy()


@dataclass(frozen=True, eq=False, repr=False)
class Remark(Displayed):
    """Something that lowering did to the tensor `stage`, and why.

    `chain` runs from the first cause to the effect. `snapshot` is the stage of lowering that
    decided it, and `buffer` the tensor accessed, if it is about an access.
    """

    kind: str
    stage: str
    step: Step | None
    chain: tuple[str, ...]
    snapshot: str
    buffer: str | None
    _subject: Hashable
    #: Tries the repairs, and gives those that work. None if there is nothing to try.
    _repairs: Callable[[], list[Fix]] | None

    @property
    def message(self) -> str:
        """The whole chain, as one paragraph."""
        return " ".join(self.chain)

    @property
    def _identity(self) -> Hashable:
        """What stays the same about a remark that survives an edit."""
        return self.kind, self.stage, self.buffer, self._subject

    @cached_property
    def fixes(self) -> list[Fix]:
        """Edits that put it right, best first. Each is tried, so the first look takes a moment."""
        return self._repairs() if self._repairs else []

    def __repr__(self) -> str:
        return f"[{self.kind}] {self.message}"
