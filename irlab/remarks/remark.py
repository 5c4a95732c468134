"""Remarks: the decisions of the passes, each with its causes and the edits that would undo it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from irlab.definition.display import Displayed
from irlab.errors import Error
from irlab.schedule.front import Schedule
from irlab.schedule.step import Step

#: Lowers the same arguments under other steps, and gives that schedule and its remarks.
Relower = Callable[[Sequence[Step]], tuple[Schedule, list["Remark"]]]


class Repair(NamedTuple):
    """An edit worth trying: put `new` in place of `old`. Either may be None."""

    title: str
    old: Step | None
    new: Step | None

    def edit(self, steps: Sequence[Step]) -> list[Step]:
        edited = [self.new if step is self.old else step for step in steps]
        if self.old is None:
            edited.append(self.new)
        return [step for step in edited if step is not None]


@dataclass(frozen=True, eq=False)
class Fix:
    """An edit that has been replayed, and seen to remove its remark."""

    title: str
    _schedule: Schedule = field(repr=False)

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
    _repairs: tuple[Repair, ...]
    _steps: tuple[Step, ...]
    _relower: Relower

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
        """The edits that remove this remark. Each is tried, so the first look takes a moment."""
        fixes = []
        for repair in self._repairs:
            try:
                schedule, remarks = self._relower(repair.edit(self._steps))
            except Error:
                continue
            if all(remark._identity != self._identity for remark in remarks):
                fixes.append(Fix(repair.title, schedule))
        return fixes

    def __repr__(self) -> str:
        return f"[{self.kind}] {self.message}"


class Remarks:
    """Collects the remarks of one lowering. A pass that copies code may say a thing twice."""

    def __init__(self, steps: Sequence[Step], relower: Relower) -> None:
        self._steps = tuple(steps)
        self._relower = relower
        self._found: dict[Hashable, Remark] = {}
        self._postponed: list[tuple[str, Callable[[], None]]] = []
        #: The stage of lowering that is running.
        self.snapshot = ""

    def add(
        self,
        kind: str,
        stage: str,
        chain: Iterable[str],
        step: object = None,
        repairs: Iterable[Repair] = (),
        subject: Hashable = None,
        buffer: str | None = None,
    ) -> None:
        cause = step if isinstance(step, Step) else None
        details = subject, tuple(repairs), self._steps, self._relower
        remark = Remark(kind, stage, cause, tuple(chain), self.snapshot, buffer, *details)
        self._found.setdefault(remark._identity, remark)

    def later(self, explain: Callable[[], None]) -> None:
        """Put off wording and analysis that compiling does not need, until someone looks."""
        self._postponed.append((self.snapshot, explain))

    def find(self, kind: str, stage: str) -> list[Remark]:
        """The remarks of one kind that have been added for a tensor."""
        return [r for r in self._found.values() if (r.kind, r.stage) == (kind, stage)]

    def all(self) -> list[Remark]:
        while self._postponed:
            self.snapshot, explain = self._postponed.pop(0)
            explain()
        return list(self._found.values())
