"""The passes for SPIR-V, in order: most of a CPU's, and three of its own."""

from __future__ import annotations

from irlab.backends.spirv.legalize import legalize
from irlab.backends.spirv.threads import map_threads, place_storage
from irlab.passes.loops.checks import hoist_checks
from irlab.passes.loops.guards import insert_guards
from irlab.passes.loops.tails import shape_tails
from irlab.passes.loops.tensorize import tensorize
from irlab.passes.loops.unroll import unroll
from irlab.passes.memory.flatten import flatten
from irlab.passes.memory.registers import promote_to_registers
from irlab.passes.memory.streaming import stream_stores
from irlab.passes.vector.vectorize import vectorize

SPIRV_PASSES = (
    insert_guards,
    flatten,
    # Before the tails, which treat a loop that stays bound differently.
    map_threads,
    shape_tails,
    hoist_checks,
    tensorize,
    vectorize,
    stream_stores,
    unroll,
    # Before the registers, so that they hold vectors of a legal width.
    legalize,
    promote_to_registers,
    place_storage,
)
