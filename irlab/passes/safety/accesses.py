"""Proving one statement's accesses in range, and making a check for each that cannot be."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from irlab import ir
from irlab.arith import linear
from irlab.ir import Expr, Load, build
from irlab.ir.access import index_pattern
from irlab.ir.canonical import Canonical
from irlab.passes.safety import inside
from irlab.passes.safety.knowledge import Known
from irlab.passes.safety.model import Model, any_lane
from irlab.passes.safety.paths import Need, Place, needs_of_reads
from irlab.passes.safety.walking import evaluated, unsafe, where

_CACHE_LINE = 64
#: A vector this short is checked a lane at a time, which every back end can do.
_FEW_LANES = 4


class Accesses:
    def __init__(self, function: ir.Function) -> None:
        self.function, self.model = function, Model(function)
        self.registers: set[ir.Buffer] = set()
        #: For a buffer that is computed on demand, which of its elements could not be.
        self.failures: dict[ir.Buffer, ir.Buffer] = {}
        self._values: dict[Expr, Expr] = {}
        self._inlined = ir.bottom_up(lambda x: self._values.get(x, x))
        self._canonical = Canonical()

    def define(self, var: ir.Var, value: Expr) -> None:
        """From here on, see through the name `var` if its value cannot change."""
        if not var.type.is_float and self.model.is_steady(value):
            self._values[var] = self._inlined(value)

    def modelled(self, expr: Expr, lane: Expr | None = None) -> Expr:
        return self.model.of(self._inlined(self._canonical(expr)), lane)

    def assuming(self, known: Known, cond: Expr) -> Known:
        for part in build.conjuncts(self._inlined(self._canonical(cond))):
            known = known.assuming(self.model.of(part))
            match part:
                case ir.Unary("~", ir.Horizontal("|", lanes)):
                    known = known.assuming(build.negate(self.model.of(lanes)))
                case ir.Binary("==", ir.Var() as stride, value) if not value.reads:
                    known = replace(known, strides=(*known.strides, (stride, value, None)))
                case ir.Binary(
                    "|", ir.Binary("==", ir.Var() as stride, value), ir.Binary("<=", n, build.ONE)
                ) if not value.reads:
                    known = replace(known, strides=(*known.strides, (stride, value, n)))
        return known

    def proves(self, known: Known, cond: Expr, mask: Expr | None = None) -> bool:
        """Whether `cond` holds in every lane that `mask` leaves on."""

        def holds_in(lane: Expr, known: Known) -> bool:
            live = build.TRUE if mask is None else self.modelled(mask, lane)
            return live is build.FALSE or known.assuming(live).proves(self.modelled(cond, lane))

        count = cond.type.lanes
        if not isinstance(lane := any_lane(count), ir.Var):
            return holds_in(lane, known)
        if holds_in(lane, known.within(lane, build.ZERO, build.const(count))):
            return True
        is_irregular = any(isinstance(x, ir.Spread | ir.Shuffle) for x in ir.subexpressions(cond))
        return is_irregular and all(holds_in(build.const(n), known) for n in range(count))

    def checks(self, stmt: ir.Stmt, known: Known) -> list[ir.Check]:
        """They come in the order of evaluation, so that each one's own loads have been checked."""
        needs = self._needs_of_reads(stmt, known)
        if isinstance(stmt, ir.Store):
            needs += self._needs(Load(stmt.buffer, stmt.indices, stmt.mask), known, "writes")
            needs += self._alignment(stmt, known) if stmt.streaming else ()
        return [
            ir.Check(cond, "bounds", (f"{where(stmt)} {first}", *rest), origin=stmt.origin)
            for cond, (first, *rest) in {self._canonical(x): said for x, said in needs}.items()
            if not self.proves(known, cond)
        ]

    def _needs_of_reads(self, stmt: ir.Stmt, known: Known) -> list[Need]:
        own = ir.expressions(stmt)
        # A message is worked out only if its check fails.
        roots = [(x, () if x in own else (build.negate(own[0]),)) for x in evaluated(stmt)]
        return needs_of_reads(roots, known, self.assuming, partial(self._needs, verb="reads"))

    def _needs(self, place: Place, known: Known, verb: str) -> Iterator[Need]:
        """What is still to be checked of one access."""
        buffer, name = place.buffer, place.buffer.name
        if isinstance(place, ir.Address):
            yield from self._offset_needs(buffer, place.offset, None, known, "points into")
        elif self.function.flat:
            # A register's dead lanes are read and written back.
            mask = None if buffer in self.registers else place.mask
            yield from self._offset_needs(buffer, place.indices[0], mask, known, verb)
        else:
            for axis, (index, extent) in enumerate(zip(place.indices, buffer.extents, strict=True)):
                cond = (
                    inside.in_range(index, extent, buffer.broadcast)
                    if index.type.lanes == 1
                    else build.TRUE
                )
                if not self.proves(known, cond):
                    at = f" of axis {axis}, whose extent is "
                    yield cond, (f"{verb} {name} at index ", index, at, extent, ".")
            if verb == "reads" and buffer in self.failures:
                failed = Load(self.failures[buffer], place.indices)
                message = f"reads an element of {name} that is computed from an index out of range."
                yield build.negate(failed), (message,)

    def _offset_needs(
        self, buffer: ir.Buffer, index: Expr, mask: Expr | None, known: Known, verb: str
    ) -> Iterator[Need]:
        count = index.type.lanes
        if mask is not None and count == 1 < mask.type.lanes:
            mask = None
        layout, premise = self._layout(buffer, known)
        lanes = inside.Lanes(count)
        offset = lanes.scalar(self._inlined(index))
        enough = inside.by_terms(layout, offset)
        if self.proves(known, premise) and any(
            self.proves(known, lanes.vector(x), mask) for x in enough
        ):
            return
        if isinstance(index, ir.Ramp) and mask is None and count <= _FEW_LANES:
            for lane in range(count):
                each = build.add(index.base, build.mul(index.stride, lane))
                yield from self._offset_needs(buffer, each, None, known, verb)
            return
        cond = lanes.vector(build.all_of([premise, inside.at_run_time(layout, offset)]))
        if mask is not None:
            cond = ir.Binary("|", ir.Unary("~", mask), cond)
        if count == 1:
            yield cond, (f"{verb} {buffer.name} at offset ", index, ", where it has no element.")
        else:
            yield ir.Horizontal("&", cond), (f"{verb} {buffer.name} where it has no element.",)

    def _layout(self, buffer: ir.Buffer, known: Known) -> tuple[inside.Layout, Expr]:
        """Where a buffer's elements are, and what must hold for it to have them."""
        if buffer not in self.function.params:
            return inside.scratch_layout(buffer)
        strides = list(buffer.element_strides)
        for symbol, value, unless_short in known.strides:
            for axis, extent in enumerate(buffer.extents):
                applies = unless_short is None or (unless_short is extent and not buffer.broadcast)
                if applies and buffer.element_strides[axis] is symbol:
                    strides[axis] = value
        return inside.layout_of(buffer.extents, strides, buffer.broadcast), build.TRUE

    def _alignment(self, store: ir.Store, known: Known) -> Iterator[Need]:
        """A streaming store faults unless it is aligned."""
        buffer, type, index = store.buffer, store.value.type, store.indices[-1:]
        if not self.function.flat or type.lanes == 1:
            return
        alignment = min(type.nbytes, _CACHE_LINE)
        is_whole = index_pattern(index[0]) == "contiguous" and type.lanes.bit_count() == 1
        if store.mask is not None or not is_whole or buffer.alignment < alignment:
            raise unsafe(
                store,
                "a streaming store needs a ramp of stride 1 with 2, 4, 8, ... lanes, no mask, "
                f"and {buffer.name} declared .aligned({alignment}).",
            )
        start, multiple = index[0].children[0], alignment // buffer.type.nbytes
        form = linear(self._inlined(start))
        if any(number % multiple for number in (form.constant, *form.terms.values())):
            message = f"streams to {buffer.name} at offset ", start, f", no multiple of {multiple}."
            yield build.equal(build.floormod(start, multiple), 0), message
