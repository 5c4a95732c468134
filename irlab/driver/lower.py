"""`irlab.lower`, and the `Lowering` that it returns: every stage, as data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from irlab import ir
from irlab.analysis.accesses import Access, list_accesses
from irlab.arith import simplify
from irlab.backends.cpu.loader.externs import extern_caller
from irlab.definition.axes import checked_name
from irlab.definition.buffers import Buffer
from irlab.definition.display import Displayed
from irlab.definition.expr import user_value
from irlab.definition.tensor import Tensor
from irlab.driver.request import check_args, check_binds, resolve_args, resolve_binds
from irlab.errors import Error, ScheduleError
from irlab.ir import build
from irlab.ir.listing import function_text
from irlab.ir.names import Names
from irlab.limits import deep_recursion
from irlab.passes.pipeline import run_passes
from irlab.planning.context import Context
from irlab.planning.regions import tightest_extent
from irlab.remarks.remark import Remark, Remarks
from irlab.runtime.arguments import bind
from irlab.schedule.front import Schedule
from irlab.schedule.labels import unique_names
from irlab.schedule.step import Step
from irlab.targets import Target, get_target


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot(Displayed):
    """The IR after the stage `name`. `changed` says whether that stage did anything."""

    name: str
    function: ir.Function
    changed: bool
    _externs: Mapping[str, object] | None

    def run(self, *arrays: object) -> Any:
        """Run it in the checking interpreter. Arguments and result are as for a kernel."""
        from irlab.checking.interpreter import interpret

        bound = bind(self.function, arrays)
        interpret(self.function, bound.values, extern_caller(self._externs))
        return bound.result

    def __repr__(self) -> str:
        return function_text(self.function)


@dataclass(frozen=True)
class Bounds:
    """A computed tensor's extents, each an `int` where constant.

    All but `declared` are per iteration of the loop that it is computed at: what consumers read,
    what is computed, and what is stored. An inlined tensor is computed one element at a time, and
    stored nowhere.
    """

    declared: tuple[Any, ...]
    required: tuple[Any, ...]
    computed: tuple[Any, ...]
    allocated: tuple[Any, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Lowering(Displayed):
    """A schedule, lowered. `str(lowering)` is the final IR; the other fields are the request."""

    schedule: Schedule
    args: tuple[Any, ...]
    binds: Mapping[Tensor, Buffer]
    target: Target
    checked: bool
    externs: Mapping[str, object] | None
    #: The IR after each stage, in order.
    snapshots: Mapping[str, Snapshot]
    _context: Context = field(repr=False)

    @property
    def function(self) -> ir.Function:
        """The final IR."""
        return next(reversed(list(self.snapshots.values()))).function

    @property
    def name(self) -> str:
        """The kernel's name."""
        return self.function.name

    @cached_property
    def bounds(self) -> dict[str, Bounds]:
        """The regions of each computed tensor, by name."""
        ctx = self._context
        stages = ctx.state.stages.values()
        return {ctx.names[t]: _bounds_of(t, ctx) for stage in stages for t in stage.op.outputs}

    @cached_property
    def accesses(self) -> list[Access]:
        """Each load and store of the final IR, in order."""
        with deep_recursion():
            return list_accesses(self.function)

    @cached_property
    def remarks(self) -> list[Remark]:
        """What lowering decided, and why."""
        with deep_recursion():
            return self._context.remarks.all()

    def strides(self, *arrays: object) -> dict[str, int]:
        """The value that a call with these arrays gives each size and stride symbol."""
        names, symbols = Names(), bind(self.function, arrays).symbols
        return {names.of(symbol, symbol.name): value for symbol, value in symbols.items()}

    def to_mlir(self) -> str:
        """The final IR as MLIR text."""
        from irlab.backends.mlir import function_to_mlir

        text: str = function_to_mlir(self.function)
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        """It pickles as its request, and lowers again."""
        options = self.binds, self.target, self.checked, self.externs
        return lower, (self.schedule, self.args, self.name, *options)

    def __repr__(self) -> str:
        return function_text(self.function)


def _bounds_of(tensor: Tensor, ctx: Context) -> Bounds:
    stage = ctx.state.producer(tensor)
    assert stage is not None
    nest = ctx.nests.get(stage.key)
    if nest is None:
        each = (int(stage.is_inlined),) * tensor.ndim
        return Bounds(tensor.shape, each, each, (0,) * tensor.ndim)
    required = [tightest_extent(window, ctx.facts) for window in nest.required]
    computed = [window.extent for window in nest.computed]
    allocated = list(computed)
    if stage.asked("storage_align"):  # padding shows as a longer axis just inside the aligned one
        strides = ctx.buffers[tensor].element_strides
        allocated[1:] = map(simplify, map(build.ceildiv, strides, strides[1:]))
    return Bounds(
        tensor.shape, *(tuple(map(user_value, x)) for x in (required, computed, allocated))
    )


def lower(
    s: Schedule,
    args: Sequence[object],
    name: str = "main",
    binds: Mapping[Tensor, Buffer] | None = None,
    target: str | Target = "host",
    checked: bool = True,
    externs: Mapping[str, object] | None = None,
) -> Lowering:
    """Take the schedule `s` through every stage, for a kernel with the parameters `args`.

    `binds` declares layouts. `checked=False` leaves out run-time bounds checks. `externs` is needed
    only to run snapshots that call outside code.
    """
    if not isinstance(s, Schedule):
        raise ScheduleError(f"{s!r} is not a schedule.", "Make one with te.create_schedule(B.op).")
    s, state, machine = s.copy(), s._state, get_target(target)
    params = resolve_args(state, args)
    layouts = resolve_binds(state, binds)
    given, declared = tuple(args), dict(binds or {})

    def relower(steps: Sequence[Step]) -> tuple[Schedule, list[Remark]]:
        edited = s._with_steps(steps)
        return edited, lower(edited, given, name, declared, machine, checked).remarks

    names = unique_names(state, params, layouts)
    ctx = Context(state, params, layouts, machine, checked, Remarks(s.steps, relower), names)
    try:
        check_args(state, params, names)
        check_binds(layouts, params, names)
        functions = run_passes(checked_name(name), ctx)
    except Error as error:
        ctx.labels.explain(error)
        raise
    snapshots = {}
    previous = None
    for stage, function in functions.items():
        snapshots[stage] = Snapshot(stage, function, function.body != previous, externs)
        previous = function.body
    return Lowering(s, given, declared, machine, checked, externs, snapshots, ctx)
