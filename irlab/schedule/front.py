"""The mutable, TVM-style face of a schedule. Each method records one step, and nothing else."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from irlab.definition.axes import Axis, ThreadAxis
from irlab.definition.display import Displayed
from irlab.definition.intrinsics import TensorIntrin
from irlab.definition.tensor import ComputeOp, Operation, Tensor
from irlab.errors import ScheduleError
from irlab.schedule.labels import explained
from irlab.schedule.passes import Pass
from irlab.schedule.replay import apply_step, replay
from irlab.schedule.source import schedule_source
from irlab.schedule.state import StageState, State
from irlab.schedule.step import Step


def create_schedule(ops: Operation | Tensor | Sequence[Operation | Tensor]) -> Schedule:
    """A schedule, with no steps yet, for one output or a list of them."""
    given = list(ops) if isinstance(ops, list | tuple) else [ops]
    outputs = [x.op for x in map(_tensor_of, given) if isinstance(x, Tensor)]
    if not given or sum(isinstance(op, ComputeOp) for op in outputs) < len(given):
        raise ScheduleError(
            f"create_schedule needs what te.compute made, not {ops!r}.",
            "Write te.create_schedule(B.op).",
        )
    return Schedule(State.unscheduled(tuple(dict.fromkeys(outputs))))


class Schedule(Displayed):
    """A list of steps for one computation. `s[T]` is the stage that computes `T`."""

    def __init__(self, state: State, steps: Iterable[Step] = ()) -> None:
        self._state = state
        self._steps = list(steps)

    @property
    def steps(self) -> list[Step]:
        """The steps so far, in order."""
        return list(self._steps)

    @property
    def outputs(self) -> list[Operation]:
        """The operations that it was created for."""
        return list(self._state.outputs)

    @property
    def stages(self) -> list[Stage]:
        """Every stage, producers before consumers."""
        return [Stage(self, stage.op.outputs[0]) for stage in self._state.stages.values()]

    def __getitem__(self, tensor: Tensor | Operation) -> Stage:
        found = _tensor_of(tensor)
        if not isinstance(found, Tensor) or self._state.producer(found) is None:
            problem, hint = self._state.why_no_stage(found)
            error = ScheduleError(f"There is no such stage: {problem}", hint)
            raise explained(error, self._state, found)
        return Stage(self, found)

    def copy(self) -> Schedule:
        """A schedule with the same steps, which can then go its own way."""
        return Schedule(self._state, self._steps)

    __copy__ = copy

    def __deepcopy__(self, _memo: object) -> Schedule:
        return self.copy()  # tensors and steps never change, and `args` must still name them

    def _with_steps(self, steps: Sequence[Step]) -> Schedule:
        """A schedule of the same computation with other steps, all of which must apply."""
        state, outcomes = replay(self._state.outputs, steps)
        for outcome in outcomes:
            if outcome.status != "on":
                raise ScheduleError(outcome.reason, step=outcome.step)
        return Schedule(state, steps)

    def _record(self, method: str, tensor: object, **arguments: object) -> Any:
        """Apply a step and keep it. A refused step leaves the schedule as it was."""
        subject = _tensor_of(tensor)
        if not isinstance(subject, Tensor):
            raise ScheduleError(f"{method} needs a tensor, not {tensor!r}.")
        step = Step(method, subject, arguments)
        try:
            self._state, results = apply_step(self._state, step)
        except ScheduleError as error:
            raise explained(error, self._state, *step.handles()) from None
        object.__setattr__(step, "results", results)  # known only now that it has run
        self._steps.append(step)
        return results[0] if len(results) == 1 else results

    def cache_read(self, tensor: Tensor, scope: str, readers: object) -> Any:
        """Copy `tensor` into a new one, named after `scope`, which `readers` then read."""
        listed = readers if isinstance(readers, list | tuple) else [readers]
        return self._record(
            "cache_read", tensor, scope=scope, readers=list(map(_tensor_of, listed))
        )

    def cache_write(self, tensor: Tensor | Sequence[Tensor], scope: str) -> Any:
        """Compute into a new tensor, named after `scope`, and copy that into `tensor`."""
        return self._record_on_all("cache_write", tensor, scope=scope)

    def rfactor(self, tensor: Tensor | Sequence[Tensor], axis: Axis, factor_axis: int = 0) -> Any:
        """Keep a partial result for each value of the reduction loop `axis`, then merge them.

        Returns the partial tensor; `factor_axis` is where its new dimension goes.
        """
        return self._record_on_all("rfactor", tensor, axis=axis, factor_axis=factor_axis)

    def tile_reduction(
        self,
        tensor: Tensor | Sequence[Tensor],
        axis: Axis,
        tile_size: int | None = None,
        num_threads: int | None = None,
        strategy: str | None = None,
    ) -> Any:
        """MLIR's partial reduction. Returns the partial tensor, whose last dimension is new.

        "outer_reduction" (with `tile_size`) has a slot for each position in a tile.
        "outer_parallel" (with either size) has one for each chunk, and runs chunks in parallel.
        """
        options = {"tile_size": tile_size, "num_threads": num_threads, "strategy": strategy}
        return self._record_on_all("tile_reduction", tensor, axis=axis, **options)

    def add_pass(self, lowering_pass: Pass) -> None:
        """Run a pass of your own during lowering. It shows as a stage, and toggles as a step."""
        if not isinstance(lowering_pass, Pass):
            raise ScheduleError(
                f"add_pass needs a pass, not {lowering_pass!r}.",
                'Wrap the function: irlab.Pass("name", function, after="flatten").',
            )
        self._record("add_pass", self._state.outputs[0], lowering_pass=lowering_pass)

    def _record_on_all(self, method: str, tensors: object, **arguments: object) -> Any:
        """For steps that take all the tensors of a tuple compute, and return as many."""
        listed = isinstance(tensors, list | tuple)
        given: list[Any] = list(tensors) if isinstance(tensors, list | tuple) else [tensors]
        if len({getattr(tensor, "op", None) for tensor in given}) != 1:
            raise ScheduleError(f"{method} takes one tensor, or those of one tuple compute.")
        made = self._record(method, given[0], **arguments)
        return list(made) if isinstance(made, tuple) else [made] if listed else made

    def __repr__(self) -> str:
        return "\n".join(schedule_source(self._state.outputs, self._steps))


class Stage:
    """The loops of one computed tensor, as `s[T]`."""

    def __init__(self, schedule: Schedule, tensor: Tensor) -> None:
        self._schedule = schedule
        self._tensor = tensor

    @property
    def _current(self) -> StageState:
        stage = self._schedule._state.producer(self._tensor)
        assert stage is not None
        return stage

    @property
    def op(self) -> ComputeOp:
        """The current operation: `cache_write` and `rfactor` replace it."""
        return self._current.op

    @property
    def leaf_iter_vars(self) -> list[Axis]:
        """The loops, outermost first."""
        return list(self._current.leaves)

    def _record(self, method: str, **arguments: object) -> Any:
        return self._schedule._record(method, self._tensor, **arguments)

    def split(
        self, axis: Axis, factor: int | None = None, nparts: int | None = None, tail: str = "auto"
    ) -> tuple[Axis, Axis]:
        """Make two loops of one: `factor` is the inner extent, or `nparts` the outer.

        `tail` is how a leftover is run: "auto", "guard", "mask", "peel", "round_up" or "shift".
        """
        outer, inner = self._record("split", axis=axis, factor=factor, nparts=nparts, tail=tail)
        return outer, inner

    def tile(
        self, x: Axis, y: Axis, x_factor: int, y_factor: int, tail: str = "auto"
    ) -> tuple[Axis, Axis, Axis, Axis]:
        """Split two loops; returns them in their new order: x.outer, y.outer, x.inner, y.inner."""
        a, b, c, d = self._record("tile", x=x, y=y, x_factor=x_factor, y_factor=y_factor, tail=tail)
        return a, b, c, d

    def fuse(self, *axes: Axis) -> Axis:
        """Make one loop of several that are next to each other."""
        fused: Axis = self._record("fuse", axes=axes)
        return fused

    def reorder(self, *axes: Axis) -> None:
        """Put these loops in this order, outermost first. The others stay where they are."""
        self._record("reorder", axes=axes)

    def vectorize(self, axis: Axis) -> None:
        """Run a loop of constant extent as one vector operation. It may be a reduction axis."""
        self._record("vectorize", axis=axis)

    def unroll(self, axis: Axis) -> None:
        """Write a loop of constant extent out in full."""
        self._record("unroll", axis=axis)

    def parallel(self, axis: Axis) -> None:
        """Share a loop's iterations among threads."""
        self._record("parallel", axis=axis)

    def bind(self, axis: Axis, thread_axis: ThreadAxis) -> None:
        """Map a loop to a GPU's blocks or threads. On a CPU it stays a loop."""
        self._record("bind", axis=axis, thread=thread_axis)

    def prefetch(self, tensor: Tensor, axis: Axis, offset: int) -> None:
        """In each iteration of `axis`, fetch the part of `tensor` needed `offset` iterations on."""
        self._record("prefetch", source=tensor, axis=axis, offset=offset)

    def tensorize(self, axis: Axis, intrin: TensorIntrin) -> None:
        """Replace the loop `axis`, and those inside it, by an intrinsic that computes the same."""
        self._record("tensorize", axis=axis, intrin=intrin)

    def compute_at(self, parent: Stage, axis: Axis) -> None:
        """Compute, inside the loop `axis` of `parent`, just what each iteration needs."""
        self._record("compute_at", parent=_tensor_of(parent), axis=axis)

    def compute_inline(self) -> None:
        """Store nothing: compute each element where it is read."""
        self._record("compute_inline")

    def compute_root(self) -> None:
        """Compute the tensor before its consumers start. This is the default."""
        self._record("compute_root")

    def keep_shape(self, *axes: Axis) -> None:
        """Compute and allocate these axes (all, if none is named) at their declared extent."""
        self._record("keep_shape", axes=axes)

    def storage_align(self, axis: Axis, factor: int, offset: int) -> None:
        """Pad storage so that the stride of `axis`, modulo `factor`, is `offset`."""
        self._record("storage_align", axis=axis, factor=factor, offset=offset)

    def stream(self) -> None:
        """Store whole, aligned vectors past the cache: for a result too large to stay in it."""
        self._record("stream")

    def __repr__(self) -> str:
        return f"s[{self.op.name}]: loops {', '.join(axis.name for axis in self.leaf_iter_vars)}"


def _tensor_of(thing: object) -> object:
    """A stage or an operation stands for its first tensor."""
    if isinstance(thing, Stage):
        return thing._tensor
    return thing.outputs[0] if isinstance(thing, Operation) else thing
