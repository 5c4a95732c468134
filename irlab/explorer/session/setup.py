"""Everything that a user of the explorer can change, as one immutable value."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral

from irlab.definition.buffers import Buffer
from irlab.definition.tensor import Tensor
from irlab.errors import ScheduleError
from irlab.render.options import value_identity
from irlab.schedule.front import _tensor_of
from irlab.schedule.step import Step
from irlab.targets import Target


@dataclass(frozen=True, eq=False)
class Setup:
    """Steps, the keys of those that are `off`, and what they are built for and run on."""

    steps: tuple[Step, ...]
    target: Target
    binds: Mapping[Tensor, Buffer]
    off: frozenset[Hashable] = frozenset()
    #: Sizes chosen since the explorer opened. While there are none, the user's inputs are used.
    sizes: tuple[tuple[str, int], ...] = ()

    def step(self, position: int) -> Step:
        count = len(self.steps)
        if not isinstance(position, Integral) or not -count <= position < count:
            hint = f"The steps are numbered 0 to {count - 1}." if count else "There are none yet."
            raise ScheduleError(f"There is no step {position!r}.", hint)
        return self.steps[position]

    def switched(self, step: Step, on: bool) -> Setup:
        return replace(self, off=self.off - {step.key} if on else self.off | {step.key})

    def edited(self, step: Step, **changes: object) -> Setup:
        new = step.edited(**{name: _as_argument(name, x) for name, x in changes.items()})
        return replace(self, steps=tuple(new if old is step else old for old in self.steps))

    def added(self, *steps: Step) -> Setup:
        return replace(self, steps=(*self.steps, *steps))

    def without(self, step: Step) -> Setup:
        return replace(self, steps=tuple(other for other in self.steps if other is not step))

    def moved(self, step: Step, position: int) -> Setup:
        rest = self.without(step).steps
        return replace(self, steps=(*rest[:position], step, *rest[position:]))

    def repaired(self, before: Sequence[Step], after: Sequence[Step]) -> Setup:
        """With the steps in force changed from `before` to `after`. Dropped ones are kept, off."""
        new = {step.key: step for step in after}
        dropped = {step.key for step in before} - new.keys()
        kept = [new.pop(step.key, step) for step in self.steps]
        return replace(self, steps=(*kept, *new.values()), off=self.off | dropped)

    @property
    def layouts(self) -> Hashable:
        """Equal for two setups whose arguments are declared alike."""
        return frozenset(
            (tensor.key, buffer.element_strides, buffer.alignment, buffer.broadcast)
            for tensor, buffer in self.binds.items()
        )


def _as_argument(name: str, value: object) -> object:
    """`value` as the schedule's own method would record it."""
    if name not in ("axes", "readers"):
        return _tensor_of(value)
    return tuple(map(_tensor_of, value if isinstance(value, list | tuple) else [value]))


def identity(steps: Sequence[Step]) -> Hashable:
    """Equal for two lists of steps that say the same."""
    return tuple((step.key, *map(value_identity, step.arguments.values())) for step in steps)
