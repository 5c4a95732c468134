"""From a setup to its lowering: which steps hold, and a cache of what was built before."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from threading import Lock
from typing import Any, Literal

from cachetools import LRUCache

from irlab.definition.tensor import Tensor
from irlab.driver.kernel import Kernel, compile_lowering
from irlab.driver.lower import Lowering, lower
from irlab.errors import Error
from irlab.explorer.session.setup import Setup, identity
from irlab.render.subject import Subject
from irlab.schedule.call import Made
from irlab.schedule.front import Schedule
from irlab.schedule.replay import replay
from irlab.schedule.state import State
from irlab.schedule.step import Step

_VERSIONS_KEPT = 48


@dataclass(frozen=True, eq=False, repr=False)
class StepStatus:
    """One step of an explorer. `str()` of it is its line of Python."""

    step: Step
    #: "blocked" means that it needs a step that is off; "rejected", that it is illegal here.
    status: Literal["on", "off", "blocked", "rejected"]
    #: Why it is blocked or rejected; otherwise empty.
    reason: str
    _before: State

    def __str__(self) -> str:
        return str(self.step)

    def __repr__(self) -> str:
        return f"[{self.status}] {self.step}" + (f"  # {self.reason}" if self.reason else "")


@dataclass(eq=False)
class Version:
    """One kernel. Setups that differ only in steps that do not apply share it."""

    key: Hashable
    setup: Setup
    subject: Subject

    @property
    def lowering(self) -> Lowering:
        return self.subject.lowering

    @cached_property
    def kernel(self) -> Kernel:
        return compile_lowering(self.lowering)


@dataclass(frozen=True, eq=False)
class Resolved:
    """A setup, what became of each of its steps, and the kernel that they amount to."""

    setup: Setup
    steps: list[StepStatus]
    version: Version


@dataclass(eq=False)
class Versions:
    """Lowers setups for one computation."""

    schedule: Schedule
    args: Sequence[Any]
    inputs: Sequence[object] | None
    sizes: Mapping[Any, Any] | None
    externs: Mapping[str, object] | None
    #: A number for each step's key, by which the page refers to it.
    step_numbers: dict[Hashable, int] = field(default_factory=dict)
    _kept: LRUCache[Hashable, Version] = field(default_factory=lambda: LRUCache(_VERSIONS_KEPT))
    _lock: Lock = field(default_factory=Lock)

    def resolve(self, setup: Setup) -> Resolved:
        """A step that only lowering refuses is left out, like one that its replay refuses."""
        for step in setup.steps:
            self.step_numbers.setdefault(step.key, len(self.step_numbers))
        refused: dict[Hashable, str] = {}
        while True:
            state, outcomes = replay(
                self.schedule._state.outputs, setup.steps, {*setup.off, *refused}
            )
            applied = [outcome.step for outcome in outcomes if outcome.status == "on"]
            try:
                version = self._version(setup, Schedule(state, applied))
                break
            except Error as error:
                culprit = getattr(error.step, "key", None)
                if all(step.key != culprit for step in applied):
                    raise
                refused[culprit] = str(error)
        steps = [
            StepStatus(x.step, "rejected", refused[x.step.key], x.before)
            if x.step.key in refused
            else StepStatus(x.step, x.status, _blaming(x.reason, refused, setup), x.before)
            for x in outcomes
        ]
        return Resolved(setup, steps, version)

    def lower(self, setup: Setup, s: Schedule) -> Lowering:
        """An argument that a step makes exists only while that step applies, in its shape."""

        def current(arg: Any) -> Any:
            return s._state.current(arg) if is_made(arg) else arg

        args = self.args
        if isinstance(args, tuple):  # anything else is for `lower` to refuse
            args = [current(arg) for arg in args if current(arg) is not None]
        binds = {x: buffer for x, buffer in setup.binds.items() if current(x) is not None}
        return lower(s, args, binds=binds, target=setup.target, externs=self.externs)

    def clear(self) -> None:
        with self._lock:
            self._kept.clear()

    def _version(self, setup: Setup, s: Schedule) -> Version:
        key = identity(s.steps), setup.target, setup.layouts, setup.sizes
        with self._lock:
            if key in self._kept:
                return self._kept[key]
        inputs, sizes = (None, dict(setup.sizes)) if setup.sizes else (self.inputs, self.sizes)
        subject = Subject(self.lower(setup, s), inputs, sizes, self.step_numbers)
        _ = subject.origin  # inputs that do not fit are refused before anything has changed
        with self._lock:
            return self._kept.setdefault(key, Version(key, setup, subject))


def _blaming(reason: str, refused: Collection[Hashable], setup: Setup) -> str:
    """The replay was told that refused steps are off, but the user did not switch them off."""
    for step in setup.steps:
        if step.key in refused:
            reason = reason.replace(f"`{step}`, which is off", f"`{step}`, which is rejected")
    return reason


def is_made(arg: object) -> bool:
    """Whether `arg` is a tensor that a step makes, such as a partial result."""
    return isinstance(arg, Tensor) and isinstance(arg.key, Made)
