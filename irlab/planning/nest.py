"""The plan of one stage's loop nest: its loops and bindings in order, and what they enclose."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial

from irlab import ir, limits
from irlab.arith import simplify
from irlab.definition.axes import Axis
from irlab.definition.tensor import Limit
from irlab.ir import Expr, LoopKind, Origin, build
from irlab.ir.visit import substitute
from irlab.planning.axes import Axes
from irlab.planning.context import Context
from irlab.planning.reads import Padding, Reader, ReadLog
from irlab.planning.regions import Window
from irlab.planning.scope import Header, Scope
from irlab.remarks import explain
from irlab.schedule.state import StageState
from irlab.schedule.step import Step, refusal

#: Two loaded ends are clamped to this, so that their difference cannot overflow.
_FARTHEST_END = 1 << 61


@dataclass(eq=False)
class Level:
    """The top of one loop's body, where other stages can be computed."""

    axis: Axis
    loop: ir.For
    scope: Scope
    producers: list[Nest] = field(default_factory=list)


class ReductionStart:
    """The place, just outside the first reduction loop, where totals are reset."""


@dataclass(eq=False)
class TensorizeStart:
    """The place just outside the loop that an intrinsic replaces."""

    step: Step


Item = Header | ir.Check | Level | ReductionStart | TensorizeStart


@dataclass(eq=False)
class Nest:
    """Each item encloses those after it. In the middle, `values` are stored where `where` holds."""

    stage: StageState
    name: str
    #: Where the nest runs, what consumers read of it there, and what it computes.
    at: Scope
    required: list[Window]
    computed: list[Window]
    items: list[Item] = field(default_factory=list)
    #: The variables that belong to the result's axes, not to the reduction's.
    spatial: set[ir.Var] = field(default_factory=set)
    #: The axis that each `Within` recovers.
    recovered: dict[ir.Var, Axis] = field(default_factory=dict)
    element: tuple[Expr, ...] = ()
    where: Expr = build.TRUE
    values: list[Expr] = field(default_factory=list)
    checks: list[ir.Check] = field(default_factory=list)

    @property
    def levels(self) -> dict[Hashable, Level]:
        return {item.axis.key: item for item in self.items if isinstance(item, Level)}


class Planner:
    """Fills in a `Nest`, from its outermost loop inward, recording what it reads on the way."""

    def __init__(self, nest: Nest, ctx: Context, log: ReadLog) -> None:
        self.nest, self.ctx, self.stage = nest, ctx, nest.stage
        self.scope = nest.at
        self.origin = Origin(nest.name)
        op = self.stage.op
        #: Names for the ends of reduction ranges that are read from memory, and their values.
        self.loaded: dict[Hashable, list[tuple[ir.Var, Expr]]] = {x.key: [] for x in op.reduce_axis}
        starts = {x.key: self._named(x, x.start, "start") for x in op.reduce_axis}
        extents = {x.key: self._named(x, self._length(x), "extent") for x in op.reduce_axis}
        extents |= {x.key: window.extent for x, window in zip(op.axis, nest.computed, strict=True)}
        self.axes = Axes.walk(self.stage, nest.name, extents, ctx.facts)
        for split in self.axes.overlapping:
            ctx.remarks.later(partial(explain.shifted, ctx, nest.name, split))
        self.waiting = list(self.axes.recoveries)
        self.reader = Reader(ctx, self.stage, log, {}, [])
        for dimension, axis in enumerate(op.axis):
            self._place_in_window(axis, dimension)
        for axis in op.reduce_axis:
            self._offset(axis, Window(starts[axis.key], extents[axis.key]))
        self.limits = list(op.limits)

    def plan(self) -> None:
        nest, op = self.nest, self.stage.op
        tensorized = {
            self.stage.position(x.arguments["axis"], x): x for x in self.stage.asked("tensorize")
        }
        reducing = False
        for position, leaf in enumerate(self.stage.leaves):
            if position in tensorized:
                if vector := self.scope.outermost(LoopKind.VECTORIZED):
                    problem = f"an intrinsic cannot run in the vectorized loop {vector.var.name}."
                    raise refusal(tensorized[position], problem, "Unroll that loop instead.")
                nest.items.append(TensorizeStart(tensorized[position]))
            if leaf.is_reduction and not reducing:
                self._start_reduction()
                reducing = True
            loop = self._loop(leaf)
            self._recover_axes()
            if reducing:
                self._apply_limits()
            nest.items.append(Level(leaf, loop, self.scope))
        if op.fold is not None and not reducing:
            self._start_reduction()

        nest.element = tuple(self.reader.roots[axis.node] for axis in op.axis)
        (nest.where,), checks = self.reader.read([op.where], self.scope)
        nest.items += checks
        conds = () if nest.where is build.TRUE else (nest.where,)
        nest.values, nest.checks = self.reader.read(op.values, self.scope, conds)

    def _length(self, axis: Axis) -> Expr:
        length, facts = axis.length, self.ctx.facts
        if not length.reads or max(map(abs, facts.range_of(length))) <= limits.MAX_TRIPS:
            return length
        start, stop = (
            build.maximum(build.minimum(end, _FARTHEST_END), -_FARTHEST_END)
            for end in (axis.start, axis.stop)
        )
        return simplify(build.minimum(build.sub(stop, start), limits.MAX_TRIPS), facts)

    def _named(self, axis: Axis, value: Expr, role: str) -> Expr:
        """A variable for `value` if it must be loaded, so that no bound or guard reads memory."""
        if not value.reads:
            return value
        var = ir.Var(f"{axis.name}.{role}")
        self.loaded[axis.key].append((var, value))
        return var

    def _place_in_window(self, axis: Axis, dimension: int) -> None:
        """Give the axis its variable, lengthening its window if a split rounds it up."""
        window = self.nest.computed[dimension]
        if axis.key not in self.axes.padded:
            self._offset(axis, window)
            return
        extent, step = self.axes.padded[axis.key]
        if any(map(self.ctx.is_argument, self.stage.op.outputs)):
            raise refusal(
                step,
                f"rounding {axis.name} up from {window.extent} to {extent} would write past the "
                f"end of the output {self.nest.name}.",
                f'Use tail="auto", or cache_write {self.nest.name} and round the cache up.',
            )
        padded = self.nest.computed[dimension] = Window(window.start, extent, window.floor)
        var = self._offset(axis, padded)
        ends = [window.stop] if window.ceiling is None else [window.stop, window.ceiling]
        real = build.all_of(build.less(var, end) for end in ends)
        self.reader.padding.append(Padding(var, real, step))

    def _offset(self, axis: Axis, window: Window) -> ir.Var:
        """Loops count from 0; the axis itself starts where its window does."""
        var = count = self.axes.variables[axis.key]
        if window.start is not build.ZERO or window.is_clipped:
            var, value = ir.Var(axis.name), build.add(window.start, count)
            start, stop = window.floor or window.start, window.ceiling or window.stop
            causes = [self.stage.placement] if window.is_clipped else []
            origin = Origin(self.nest.name, tuple(filter(None, causes)))
            exact = not window.is_clipped
            self.waiting.append(
                (axis, ir.Within(var, value, start, stop, (), "auto", exact, origin=origin))
            )
        self.reader.roots[axis.node] = var
        return var

    def _enter(self, header: Header) -> None:
        self.nest.items.append(header)
        self.scope = self.scope.enter(header)

    def _resolved(self, expr: Expr) -> Expr:
        """An extent or a start, with the definition's axes replaced by this nest's variables."""
        return substitute(expr, self.reader.roots)

    def _loop(self, leaf: Axis) -> ir.For:
        for root in self.stage.op.reduce_axis:
            if self.stage.leaves[min(self.stage.positions_of(root))] is leaf:
                for var, value in self.loaded[root.key]:
                    self._let(var, value)
        extent = self._resolved(self.axes.extents[leaf.key])
        mark = self.stage.marks.get(leaf.key)
        makers = [r.step for r in self.stage.relations if any(x is leaf for x in r.products)]
        origin = Origin(self.nest.name, (*([mark.step] if mark else []), *makers))
        loop = ir.For(self.axes.variables[leaf.key], build.ZERO, extent, (), origin=origin)
        if mark is not None:
            loop = self._marked(replace(loop, kind=mark.kind, thread=mark.thread))
        if not leaf.is_reduction:
            self.nest.spatial.add(loop.var)
        self._enter(loop)
        return loop

    def _marked(self, loop: ir.For) -> ir.For:
        """`loop`, if it can run as marked; a serial loop and a remark if it cannot here."""
        name, step, kind = loop.var.name, loop.origin.step, loop.kind
        if kind in (LoopKind.VECTORIZED, LoopKind.UNROLLED):
            loop = replace(loop, stop=simplify(loop.stop, self.scope.facts))
            count = build.as_int(loop.stop)
            if count is None:
                raise refusal(
                    step,
                    f"{name} has extent {loop.stop}, which is not a constant.",
                    f"Split {name} with factor=, and use the inner loop.",
                )
            if kind is LoopKind.VECTORIZED and count > limits.MAX_LANES:
                problem = f"{count} lanes is past the limit of {limits.MAX_LANES}."
                raise refusal(step, problem, f"Split {name}, and vectorize the inner loop.")
        around = self.scope.outermost(LoopKind.VECTORIZED)
        if kind is LoopKind.PARALLEL:
            around = around or self.scope.outermost(LoopKind.PARALLEL)
        too_short = kind is LoopKind.VECTORIZED and (build.as_int(loop.stop) or 0) < 2
        if kind is not LoopKind.UNROLLED and (around or too_short):
            self.ctx.remarks.later(partial(explain.runs_serially, self.ctx, loop, around))
            return replace(loop, kind=LoopKind.SERIAL, thread="")
        return loop

    def _let(self, var: ir.Var, value: Expr) -> None:
        (value,), checks = self.reader.read([value], self.scope)
        self.nest.items += checks
        self._enter(ir.Let(var, value, origin=self.origin))

    def _is_ready(self, *exprs: Expr) -> bool:
        """Whether the loops entered so far determine `exprs`."""
        unbound = {*self.axes.variables.values(), *(within.var for _, within in self.waiting)}
        unbound -= {header.var for header in self.scope.headers}
        return all(self._resolved(expr).uses.isdisjoint(unbound) for expr in exprs)

    def _recover_axes(self) -> None:
        """Bind each axis as early as it can be, so that its guard is tested as seldom as it can."""
        for axis, within in list(self.waiting):
            inputs = self._sources(axis, within)
            if self._is_ready(*inputs):
                self.waiting = [pair for pair in self.waiting if pair[1] is not within]
                value, start, stop = map(self._resolved, (within.value, within.start, within.stop))
                self._enter(replace(within, value=value, start=start, stop=stop))
                self.nest.recovered[within.var] = axis
                if not axis.is_reduction:
                    self.nest.spatial.add(within.var)

    def _sources(self, axis: Axis, within: ir.Within) -> list[Expr]:
        """What `within` waits for: its loops, even any that an extent of 1 folded away."""
        loops = [self.stage.leaves[position] for position in self.stage.positions_of(axis)]
        return [within.value, *(self.axes.variables[leaf.key] for leaf in loops)]

    def _start_reduction(self) -> None:
        self.nest.items.append(ReductionStart())
        self._apply_limits()

    def _apply_limits(self) -> None:
        for limit in list(self.limits):
            if self._is_ready(limit.value, limit.extent):
                self.limits.remove(limit)
                self._apply_limit(limit)

    def _apply_limit(self, limit: Limit) -> None:
        parts = []
        for role, part in (("at", limit.value), ("extent", limit.extent)):
            if part.reads:
                self._let(var := ir.Var(f"{limit.name}.{role}"), part)
                part = var
            parts.append(self._resolved(part))
        tail = "auto" if limit.tail == "round_up" else limit.tail
        if limit.tail == "round_up" and not self.scope.facts.proves(build.less(*parts)):
            problem = f"rounding {limit.name} up would add terms to {self.nest.name}."
            raise refusal(limit.step, problem, 'Use tail="auto", "mask" or "peel".')
        origin = Origin(self.nest.name, (limit.step,))
        var = ir.Var(limit.name)
        self._enter(ir.Within(var, parts[0], build.ZERO, parts[1], (), tail, origin=origin))
