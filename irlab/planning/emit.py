"""Writing planned nests out as statements: allocations, loops, resets, updates and merges."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from irlab import ir
from irlab.arith import simplify
from irlab.definition.tensor import Tensor
from irlab.ir import Body, Expr, Load, LoopKind, Origin, build
from irlab.ir.stmt import IntrinsicPart
from irlab.ir.visit import bottom_up, map_expressions
from irlab.planning.context import Context
from irlab.planning.nest import Item, Level, Nest, ReductionStart, TensorizeStart
from irlab.planning.prefetch import prefetches
from irlab.planning.reads import ReadLog
from irlab.planning.updates import assignments, updates
from irlab.schedule.step import refusal


class LoopWriter:
    """Writes nests. `stored` turns reads of tensors into loads from their buffers."""

    def __init__(self, ctx: Context, log: ReadLog) -> None:
        self.ctx, self.log = ctx, log
        self.stored = bottom_up(self._from_storage)

    def _from_storage(self, expr: Expr) -> Expr:
        """A tensor's buffer holds only its computed box, so indices count from the box's corner."""
        if not (isinstance(expr, Load) and isinstance(tensor := expr.buffer, Tensor)):
            return expr
        indices = expr.indices
        if stage := self.ctx.state.producer(tensor):
            indices = tuple(
                index if window.start is build.ZERO else simplify(build.sub(index, window.start))
                for index, window in zip(indices, self.ctx.nests[stage.key].computed, strict=True)
            )
        return Load(self.ctx.buffers[tensor], indices)

    def place(self, tensor: Tensor, indices: tuple[Expr, ...]) -> Load:
        """Where an element of `tensor` is stored."""
        place = self.stored(Load(tensor, indices))
        assert isinstance(place, Load)
        return place

    def nests(self, nests: Sequence[Nest]) -> Body:
        return tuple(stmt for nest in nests for stmt in _NestWriter(nest, self).write())


class _NestWriter:
    def __init__(self, nest: Nest, writer: LoopWriter) -> None:
        self.nest, self.writer, self.ctx = nest, writer, writer.ctx
        stage = nest.stage
        self.op = stage.op
        placed = [step for step in (stage.placement, stage.made_by) if step]
        self.origin = Origin(nest.name, tuple(filter(None, [stage.vectorized_by, *placed])))
        self.storage_origin = Origin(nest.name, (*placed, *stage.requests))
        self.results = [writer.place(tensor, nest.element) for tensor in self.op.outputs]
        #: Where a reduction accumulates: in the results, unless it needs lanes or a wider type.
        self.totals = self.results

    def write(self) -> Body:
        scratch = [t for t in self.op.outputs if not self.ctx.is_argument(t)]
        allocations = [
            ir.Allocate(self.ctx.buffers[t], origin=self.storage_origin) for t in scratch
        ]
        return (*allocations, *self._from(0))

    def _from(self, position: int, reducing: bool = False) -> Body:
        """The items from `position` on, each around the rest."""
        items = self.nest.items
        if position == len(items):
            return self._innermost()
        item = items[position]
        if isinstance(item, ReductionStart):
            return self._reduction(position + 1)
        rest = self._from(position + 1, reducing)
        if isinstance(item, Level):
            ahead = prefetches(self.nest, item, self.writer)
            return (*ahead, *self.writer.nests(item.producers), *rest)
        if isinstance(item, TensorizeStart):
            return self._tensorized(item, "update" if reducing else "body", rest)
        if isinstance(item, ir.Let | ir.Check):
            return (map_expressions(item, self.writer.stored), *rest)
        return (replace(item, body=rest),)

    def _innermost(self) -> Body:
        nest, stored = self.nest, self.writer.stored
        checks = [map_expressions(check, stored) for check in nest.checks]
        values = [stored(value) for value in nest.values]
        if self.op.fold is None:
            return (*checks, *assignments(self.results, values, self.origin))
        body = (*checks, *updates(self.op.fold, self.totals, values, self.origin))
        if nest.where is build.TRUE:
            return body
        return (ir.If(stored(nest.where), body, origin=self.origin),)

    def _reduction(self, position: int) -> Body:
        """Reset the totals, run the rest of the nest, and move the totals into the results."""
        fold, inner = self.op.fold, self.nest.items[position:]
        assert fold is not None
        loops = [item for item in inner if isinstance(item, ir.For)]
        spatial = [loop for loop in loops if loop.var in self.nest.spatial]
        lanes = [x for x in loops if x.kind is LoopKind.VECTORIZED and x not in spatial]
        allocations: Body = ()
        if lanes or self.op.values[0].type != self.results[0].type:
            self.totals = [self._accumulator(n, spatial + lanes) for n in range(len(self.results))]
            allocations = tuple(ir.Allocate(x.buffer, origin=self.origin) for x in self.totals)
        reset = assignments(self.totals, fold.identities, self.origin)
        if lanes:
            reset = (replace(lanes[0], body=reset),)
        merge = self._around(inner, self._merge(lanes), resets=False) if allocations else ()
        update = self._from(position, reducing=True)
        return (*allocations, *self._around(inner, reset, resets=True), *update, *merge)

    def _accumulator(self, position: int, loops: list[ir.For]) -> Load:
        extents = [simplify(build.maximum(loop.stop, 0), self.ctx.facts) for loop in loops]
        name, type = f"{self.results[position].buffer.name}.acc", self.op.values[position].type
        buffer = ir.Buffer(name, type, extents, build.compact_strides(extents))
        return Load(buffer, tuple(loop.var for loop in loops))

    def _merge(self, lanes: list[ir.For]) -> Body:
        """From one element's totals to its result. `lanes` has the vector loop, if it reduces."""
        fold, results, totals = self.op.fold, self.results, self.totals
        assert fold is not None
        if not lanes:
            return assignments(results, totals, self.origin)
        if fold.op is None:
            merge = updates(fold, results, totals, self.origin)
            if (worth := fold.worth_merging(totals)) is not build.TRUE:
                merge = (ir.If(worth, merge, origin=self.origin),)
            one_by_one = replace(lanes[0], body=merge, kind=LoopKind.SERIAL)
            return (*assignments(results, fold.identities, self.origin), one_by_one)
        every_lane = ir.Ramp(build.ZERO, build.ONE, build.as_int(lanes[0].stop) or 0)
        vector = Load(totals[0].buffer, (*totals[0].indices[:-1], every_lane))
        return assignments(results, [ir.Horizontal(fold.op, vector)], self.origin)

    def _around(self, items: list[Item], body: Body, resets: bool) -> Body:
        """`body` once for each element that `items` cover: under their spatial loops and guards."""
        for item in reversed(items):
            if isinstance(item, ir.For | ir.Within) and item.var in self.nest.spatial:
                body = (replace(item, body=body),)
            elif isinstance(item, TensorizeStart) and resets:
                body = self._tensorized(item, "reset", body)
        return body

    def _tensorized(self, start: TensorizeStart, part: IntrinsicPart, body: Body) -> Body:
        step = start.step
        intrinsic = step.arguments["intrin"]
        if part == "reset" and part not in intrinsic.parts:
            return body
        if part == "update" and part not in intrinsic.parts:
            raise refusal(
                step,
                f"a reduction loop of {self.nest.name} is outside the intrinsic, so it must add to "
                f"earlier results, but {intrinsic.name} can only overwrite them.",
                "Have its function return (body, reset, update).",
            )
        origin = Origin(self.nest.name, (step,))
        return (ir.Tensorized(intrinsic.name, part, body, origin=origin),)
