"""What a list of steps amounts to: for each computed tensor, its loops and where they run."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from irlab.definition.axes import Axis
from irlab.definition.tensor import ComputeOp, Operation, Tensor, producers_first
from irlab.ir import LoopKind
from irlab.schedule.relations import Relation, descendants
from irlab.schedule.step import Step, refusal


class Mark(NamedTuple):
    """How one loop runs, and the step that said so."""

    kind: LoopKind
    step: Step
    thread: str = ""


@dataclass(frozen=True, eq=False)
class StageState:
    """The schedule of one compute.

    Steps that only ask for something are kept as they are, and read when lowering: `placement`
    is the `compute_at` or `compute_inline` in force, and `requests` has the rest.
    """

    op: ComputeOp
    leaves: tuple[Axis, ...]
    relations: tuple[Relation, ...] = ()
    marks: Mapping[Hashable, Mark] = field(default_factory=dict)
    placement: Step | None = None
    requests: tuple[Step, ...] = ()
    #: The step that made this stage, if it is not part of the definition.
    made_by: Step | None = None
    #: The steps that changed the order in which its terms are combined.
    regrouped_by: tuple[Step, ...] = ()
    #: In words, how another order could give NaN, if the law test found a way.
    nan_risk: str = ""
    #: Marks that a later step on the same loop replaced, each with that step.
    overridden: tuple[tuple[Mark, Step], ...] = ()

    @staticmethod
    def unscheduled(op: ComputeOp, made_by: Step | None = None) -> StageState:
        return StageState(op, op.axis + op.reduce_axis, made_by=made_by)

    @property
    def name(self) -> str:
        return self.op.name

    @property
    def key(self) -> Hashable:
        return self.op.outputs[0].key

    @property
    def roots(self) -> tuple[Axis, ...]:
        return self.op.axis + self.op.reduce_axis

    @property
    def is_inlined(self) -> bool:
        return self.placement is not None and self.placement.method == "compute_inline"

    @property
    def vectorized_by(self) -> Step | None:
        """The step that vectorizes one of its loops, if any does."""
        return next((x.step for x in self.marks.values() if x.kind is LoopKind.VECTORIZED), None)

    def asked(self, method: str) -> list[Step]:
        """The requests of one kind, oldest first."""
        return [step for step in self.requests if step.method == method]

    def position(self, axis: object, step: Step) -> int:
        """Where `axis` is among the loops; `step` is refused if it is not one of them."""
        loops = f"The loops of {self.name} are {axis_names(self.leaves) or 'none'}."
        if not isinstance(axis, Axis):
            raise refusal(step, f"{axis!r} is not an axis.", loops)
        for position, leaf in enumerate(self.leaves):
            if leaf.key == axis.key:
                return position
        for relation in self.relations:
            if any(source.key == axis.key for source in relation.sources):
                raise refusal(
                    step,
                    f"{axis.name} is no longer a loop: `{relation.step}` replaced it.",
                    f"Use {axis_names(relation.products, ' or ')}.",
                )
        raise refusal(step, f"this {axis.name} is not an axis of {self.name}.", loops)

    def leaf(self, axis: object, step: Step) -> Axis:
        return self.leaves[self.position(axis, step)]

    def dimension(self, axis: object, step: Step) -> int:
        """Which of the tensor's own axes `axis` is."""
        for dimension, root in enumerate(self.op.axis):
            if isinstance(axis, Axis) and root.key == axis.key:
                return dimension
        raise refusal(
            step,
            f"{axis!r} is not a dimension of {self.name}.",
            f"Use one of s[{self.name}].op.axis: {axis_names(self.op.axis)}.",
        )

    def positions_of(self, axis: Axis) -> list[int]:
        """Where the loops made from `axis` are."""
        keys = descendants(axis, self.relations)
        return [position for position, leaf in enumerate(self.leaves) if leaf.key in keys]


@dataclass(frozen=True, eq=False)
class State:
    """Every stage, producers before consumers."""

    outputs: tuple[Operation, ...]
    inputs: tuple[Tensor, ...]
    stages: Mapping[Hashable, StageState]

    @staticmethod
    def unscheduled(outputs: tuple[Operation, ...]) -> State:
        ops = producers_first(outputs)
        stages = [StageState.unscheduled(op) for op in ops if isinstance(op, ComputeOp)]
        inputs = tuple(op.outputs[0] for op in ops if not isinstance(op, ComputeOp))
        return State(outputs, inputs, {stage.key: stage for stage in stages})

    def producer(self, tensor: Tensor) -> StageState | None:
        """The stage that computes `tensor`, if this schedule has one."""
        return self.stages.get(tensor.op.outputs[0].key)

    def current(self, tensor: Tensor) -> Tensor | None:
        """This replay's version of `tensor`."""
        stage = self.producer(tensor)
        candidates = self.inputs if stage is None else stage.op.outputs
        return next((found for found in candidates if found.key == tensor.key), None)

    def stage(self, tensor: object, step: Step) -> StageState:
        """The stage that computes `tensor`; `step` is refused if there is none."""
        stage = self.producer(tensor) if isinstance(tensor, Tensor) else None
        if stage is None:
            raise refusal(step, *self.why_no_stage(tensor))
        return stage

    def why_no_stage(self, tensor: object) -> tuple[str, str]:
        computed = ", ".join(stage.name for stage in self.stages.values())
        hint = f"This schedule computes {computed}."
        if not isinstance(tensor, Tensor):
            return f"{tensor!r} is not a tensor.", hint
        if tensor in self.inputs:
            return f"{tensor.name} is an input, so it has no loops.", hint
        return f"this {tensor.name} is not part of the schedule.", hint

    def updated(self, *stages: StageState) -> State:
        return replace(self, stages={**self.stages, **{stage.key: stage for stage in stages}})

    def inserted(self, new: StageState, before: Iterable[StageState]) -> State:
        """With `new` placed ahead of the first of `before`."""
        ordered = list(self.stages.values())
        later = {stage.key for stage in before}
        ordered.insert(next(n for n, stage in enumerate(ordered) if stage.key in later), new)
        return replace(self, stages={stage.key: stage for stage in ordered})


#: What a step gives: the new state, and the axes or tensors that it returns.
Applied = tuple[State, tuple[Axis | Tensor, ...]]


def axis_names(axes: Iterable[Axis], between: str = ", ") -> str:
    return between.join(axis.name for axis in axes)


def whole_number(step: Step, name: str, least: int = 1) -> int:
    """The argument `name`, which must be an integer."""
    value = step.arguments[name]
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value < 1 << 31:
        raise refusal(step, f"{name} must be a whole number from {least} to 2**31 - 1.")
    return value
