"""Loads and stores: each pattern of addresses, masked or not, in the way the target does best."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import compress, groupby
from math import gcd

from irlab import ir
from irlab.arith import linear
from irlab.backends.llvm.casts import cast
from irlab.backends.llvm.code import NONTEMPORAL, Code, Value, spell, stored_type, suffix
from irlab.backends.llvm.pieces import Cutter, spans
from irlab.backends.llvm.vectors import Lane, all_lanes, assemble, concatenate, extract, splat
from irlab.ir.access import index_pattern, lane_offsets, live_lanes, loads_as_run
from irlab.ir.build import as_int, broadcast
from irlab.ir.types import Type
from irlab.ir.visit import loads
from irlab.targets import Target

#: An index of up to this many nodes is worked out again for each lane, in scalar registers.
_SMALL_INDEX = 12


class Access:
    """One load or store, of one piece."""

    def __init__(
        self,
        code: Code,
        evaluate: Callable[[ir.Expr], Value],
        cutter: Cutter,
        pointer: Value,
        place: ir.Load,
        in_registers: bool,
    ) -> None:
        self.code, self.evaluate, self.cutter, self.pointer = code, evaluate, cutter, pointer
        self.in_registers = in_registers
        (self.index,) = place.indices
        self.lanes = place.type.lanes
        self.type = stored_type(place.type)
        self.is_contiguous = index_pattern(self.index) in ("scalar", "contiguous")
        self.mask = None if place.mask is None else broadcast(place.mask, self.lanes)
        self.live = live_lanes(place)
        self.place = place

    def load(self) -> Value:
        return cast(self._load(), self.place.type)

    def prepare_store(self, value: Value, streaming: bool) -> Callable[[], object]:
        """Work out the addresses and the mask now, and return what does the writing."""
        code, value = self.code, cast(value, self.type)
        if self.live is not None and self._is_done_in_runs(is_store=True):
            runs = self._runs()
            if streaming and len(runs) == 1 and runs[0][2] == self.lanes:
                aligned = f"align {min(self.type.nbytes, 64)}, {NONTEMPORAL}"
                return lambda: code.do(f"store {value}, {runs[0][0]}, {aligned}")

            def store_runs() -> None:
                for address, first, count in runs:
                    code.store(extract(value, first, count), address)

            return store_runs
        address, mask = self._addresses_and_mask()
        if self.in_registers and self.is_contiguous:
            return lambda: code.store(mask.choose(value, code.load(address, self.type)), address)
        can_be_narrowed = self.lanes > 1 and self.type.element not in (ir.FLOAT32, ir.FLOAT64)
        if can_be_narrowed and code.target.has("avx512f"):
            # LLVM 22 fuses a narrowing cast into the store. If it then finds that the mask has
            # one live lane, it writes that lane at its old width, over the memory beyond.
            mask = _opaque(mask)
        return lambda: self._masked(
            mask,
            lambda: code.store(value, address),
            lambda: self._masked_store(value, address, mask),
        )

    def _load(self) -> Value:
        if self.is_contiguous and self.mask is None:
            return self.code.load(self._addresses(), self.type)
        code, zero = self.code, self.code.constant(0, self.type)
        if loads_as_run(self.place) and not self.in_registers:
            return self._load_run()
        if self.live is not None and self._is_done_in_runs(is_store=False):
            lanes: list[Lane] = [(zero, lane) for lane in range(self.lanes)]
            for address, first, count in self._runs():
                run = code.load(address, self.type.with_lanes(count))
                lanes[first : first + count] = [(run, lane) for lane in range(count)]
            return assemble(lanes)
        address, mask = self._addresses_and_mask()
        if self.in_registers and self.is_contiguous:
            return mask.choose(code.load(address, self.type), zero)
        return self._masked(
            mask,
            lambda: code.load(address, self.type),
            lambda: self._masked_load(address, mask),
            nothing=zero,
        )

    def _load_run(self) -> Value:
        """Load from the lowest live lane's element to the highest's, and shuffle."""
        assert self.live is not None
        base, offsets = lane_offsets(self.index) or (self.index, ())
        low, high = self._in_whole_groups(base, list(compress(offsets, self.live)))
        width = min(self.lanes, 1 << (high - low + 1).bit_length() - 1)
        origin, element = self._address(base), self.type.element
        zeros = self.code.constant(0, element.with_lanes(width))
        blocks: dict[int, Value] = {}
        lanes: list[Lane] = []
        for offset, is_live in zip(offsets, self.live, strict=True):
            if not is_live:
                lanes.append((zeros, 0))
                continue
            # The last block moves back, so as to end at the highest element.
            start = min(offset - (offset - low) % width, high + 1 - width)
            if start not in blocks:
                address = self.code.advance(origin, start, element)
                blocks[start] = self.code.load(address, element.with_lanes(width))
            lanes.append((blocks[start], offset - start))
        return assemble(lanes)

    def _in_whole_groups(self, base: ir.Expr, offsets: list[int]) -> tuple[int, int]:
        """The ends of a run. `A[2*i]` and `A[2*i + 1]` share their loads if both take whole pairs.

        That stays inside a buffer whose rows are made of whole pairs.
        """
        low, high, buffer = min(offsets), max(offsets), self.place.buffer
        form, row = linear(base), as_int(buffer.extents[-1])
        strides = [as_int(stride) for stride in buffer.element_strides[:-1]]
        if not row or None in strides or buffer.broadcast:
            return low, high
        group = gcd(row, *filter(None, strides), *form.terms.values(), *(x - low for x in offsets))
        before = (form.constant + low) % group
        return low - before, high - before + group - 1

    def _is_done_in_runs(self, is_store: bool) -> bool:
        """Whether plain accesses to the live lanes beat one masked or gathering instruction."""
        assert self.live is not None
        target = self.code.target
        if not any(self.live):
            return True
        if not self.is_contiguous:
            # x86's gathers are slower than a load per lane, on AMD and on patched Intel CPUs.
            return self.in_registers or not target.has("v")
        if all(self.live):
            return True
        return not self.in_registers and not self._has_quick_masks(is_store)

    def _has_quick_masks(self, is_store: bool) -> bool:
        """Before AVX-512, a masked store takes AMD's CPUs many times as long as a plain one."""
        return self._has_masks() and not (is_store and _masks_by_sign(self.code.target))

    def _has_masks(self) -> bool:
        target = self.code.target
        if target.has("sve"):
            return self.type.nbytes >= target.vector_bytes
        return target.has_masks and (self.type.bits >= 32 or target.has("avx512bw", "v"))

    def _runs(self) -> list[tuple[Value, int, int]]:
        """The address, first lane and length of each run of live lanes that lie side by side."""
        assert self.live is not None
        if not self.is_contiguous:
            return [(self._lane_address(n), n, 1) for n, live in enumerate(self.live) if live]
        start, runs, position = self._addresses(), [], 0
        for live, group in groupby(self.live):
            length = len(list(group))
            for first, count in spans(length, self.lanes, position) if live else ():
                runs.append((self.code.advance(start, first, self.type.element), first, count))
            position += length
        return runs

    def _lane_address(self, lane: int) -> Value:
        index = self.index
        is_cheap = index.size <= _SMALL_INDEX and all(x.mask is None for x in loads(index))
        if is_cheap or isinstance(index, ir.Ramp | ir.Spread):
            return self._address(self.cutter.lanes(index, lane, 1))
        offset = extract(self.evaluate(index), lane)
        return self.code.advance(self.pointer, offset, self.type.element)

    def _addresses(self) -> Value:
        """Where a contiguous access starts, or else a vector of pointers."""
        index = self.index
        return self._address(
            index.base if self.is_contiguous and isinstance(index, ir.Ramp) else index
        )

    def _address(self, index: ir.Expr) -> Value:
        return self.code.advance(self.pointer, self.evaluate(index), self.type.element)

    def _addresses_and_mask(self) -> tuple[Value, Value]:
        address, mask, target = self._addresses(), self._mask(), self.code.target
        has_gathers = target.has("v") or (target.has("avx512f") and self.type.bits >= 32)
        if self.is_contiguous or has_gathers:
            return address, mask
        # Rather than branch on each lane, send the dead ones to a spare zero.
        spare = self.code.alloca("spare", spell(self.type.element), start="zeroinitializer")
        return mask.choose(address, splat(spare, self.lanes)), mask.like(True)

    def _mask(self) -> Value:
        if self.live is not None:
            return self.code.constants(self.live, ir.BOOL)
        assert self.mask is not None
        return self.evaluate(self.mask)

    def _masked_load(self, address: Value, mask: Value) -> Value:
        name, parts = "load" if self.is_contiguous else "gather", []
        # Without AVX-512, LLVM 22 may find that a register's lanes are all dead, take them for
        # live, and read past the array. It does not if the mask is constant from the start.
        hides_mask = self.is_contiguous and self.live is None and self._has_masks()
        hides_mask = hides_mask and _masks_by_sign(self.code.target)
        for _, type, at, live in self._instructions(address, mask, by_register=hides_mask):
            live = _opaque_signs(live, type.bits) if hides_mask else live
            operands = [at, f"i32 {type.element.nbytes}", live, self.code.constant(0, type)]
            intrinsic = f"llvm.masked.{name}.{suffix(type)}.{suffix(at.type)}"
            parts.append(self.code.call(type, intrinsic, operands))
        return concatenate(parts)

    def _masked_store(self, value: Value, address: Value, mask: Value) -> None:
        name = "store" if self.is_contiguous else "scatter"
        for first, type, at, live in self._instructions(address, mask):
            operands = (
                f"{extract(value, first, type.lanes)}, {at}, i32 {type.element.nbytes}, {live}"
            )
            intrinsic = f"llvm.masked.{name}.{suffix(type)}.{suffix(at.type)}"
            self.code.do(f"call void @{intrinsic}({operands})")

    def _instructions(
        self, address: Value, mask: Value, by_register: bool = False
    ) -> Iterator[tuple[int, Type, Value, Value]]:
        """The first lane, the type, the address and the mask of each masked instruction."""
        target, element, count = self.code.target, self.type.element, self.lanes
        # LLVM uses SVE's predicates for a vector of exactly one register, and for no other.
        if by_register or (target.has("sve") and self.is_contiguous):
            count = min(count, target.vector_bytes // element.nbytes)
        for first in range(0, self.lanes, count):
            at = self.code.advance(address, first, element)
            yield first, element.with_lanes(count), at, extract(mask, first, count)

    def _masked(
        self,
        mask: Value,
        plain: Callable[[], Value | None],
        masked: Callable[[], Value | None],
        nothing: Value | None = None,
    ) -> Value:
        if self.lanes == 1:
            return self.code.either(mask, plain, lambda: nothing)
        if self.is_contiguous and not self._has_quick_masks(is_store=nothing is None):
            # The mask is slow, or LLVM will branch on each lane. So first try for the usual case.
            return self.code.either(all_lanes(mask), plain, masked, likely=True)
        return masked() or mask


def _masks_by_sign(target: Target) -> bool:
    """AVX has no mask registers: a lane is live if its sign is set in an ordinary vector."""
    return target.has("avx") and not target.has("avx512f")


def _opaque(mask: Value) -> Value:
    """`mask`, passed through an empty piece of assembly so that LLVM knows nothing about it."""
    code, lanes = mask.code, mask.type.lanes
    # It stays in a mask register: on the way to any other, LLVM 22 may read the wrong vector.
    widest = 64 if code.target.has("avx512bw") else 16
    if lanes > widest:
        return concatenate([_opaque(extract(mask, n, widest)) for n in range(0, lanes, widest)])
    whole = mask if lanes >= 8 else concatenate([mask, *[mask.like(False)] * (8 // lanes - 1)])
    call = f'call {spell(whole.type)} asm "", "=k,0"({whole}) nounwind willreturn memory(none)'
    return extract(code.emit(whole.type, call), 0, lanes)


def _opaque_signs(mask: Value, bits: int) -> Value:
    """`_opaque` for AVX, and for one register's lanes of this many bits."""
    code, lanes = mask.code, mask.type.lanes
    whole = mask if lanes * bits >= 128 else concatenate([mask, mask])
    type = (ir.INT32 if bits == 32 else ir.INT64).with_lanes(whole.type.lanes)
    signs = code.emit(type, f"sext {whole} to {spell(type)}")
    call = f'call {spell(type)} asm "", "=x,0"({signs}) nounwind willreturn memory(none)'
    hidden = code.emit(type, call)
    return extract(code.emit(whole.type, f"icmp slt {hidden}, zeroinitializer"), 0, lanes)
