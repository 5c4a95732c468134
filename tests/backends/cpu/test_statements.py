"""Storage, checks and loops, and the quality of the code for a register tile."""

import numpy as np
import pytest

from irlab import ir
from irlab.backends.cpu.inspection import Inspection
from irlab.errors import BoundsError
from irlab.ir import build as b
from irlab.ir.listing import listing
from irlab.targets import get_target
from tests.backends.cpu import handmade as hand


def tile(rows, columns, lanes, vector_typed=False):
    """A rows x (columns * lanes) matrix product, accumulated in registers over a symbolic depth."""
    depth, width = ir.Var("depth"), columns * lanes
    x, w = hand.buffer("x", "float32", depth, rows), hand.buffer("w", "float32", depth, width)
    y = hand.buffer("y", "float32", rows, width)
    if vector_typed:
        acc = hand.buffer("acc", "float32", rows * columns, lanes=lanes)
    else:
        acc = hand.buffer("acc", "float32", rows * width)
    cells = [
        (r, c, r * columns + c if vector_typed else hand.ramp(r * width + c * lanes, lanes))
        for r in range(rows)
        for c in range(columns)
    ]

    def update(k):
        for r, c, at in cells:
            left = b.broadcast(hand.load(x, b.add(b.mul(k, rows), r)), lanes)
            right = hand.load(w, hand.ramp(b.add(b.mul(k, width), c * lanes), lanes))
            yield hand.store(
                acc, at, ir.Binary("+", hand.load(acc, at), ir.Binary("*", left, right))
            )

    body = [ir.Allocate(acc, "register"), hand.loop("k", depth, update)]
    for r, c, at in cells:
        body.append(hand.store(y, hand.ramp(r * width + c * lanes, lanes), hand.load(acc, at)))
    return hand.function([x, w], [y], body)


@pytest.mark.parametrize("vector_typed", [False, True])
@pytest.mark.parametrize(("rows", "columns", "lanes"), [(6, 2, 8), (2, 1, 49), (1, 1, 1024)])
def test_registers_start_at_zero_and_never_reach_memory(rows, columns, lanes, vector_typed):
    run = hand.compiled(tile(rows, columns, lanes, vector_typed))
    rng = np.random.default_rng(0)
    x, w = (rng.integers(0, 9, (7, n)).astype("float32") for n in (rows, columns * lanes))
    np.testing.assert_array_equal(run(x, w), x.T @ w)
    assert "alloca" not in run.llvm


@pytest.mark.parametrize(
    ("target", "rows", "columns", "register"),
    [
        ("x86-avx2", 6, 2, "ymm"),
        ("x86-avx512", 6, 4, "zmm"),
        ("llvm -mcpu=skylake-avx512", 14, 2, "zmm"),
        ("arm-neon", 8, 2, "v"),
    ],
)
def test_a_tile_that_fits_has_full_vectors_and_no_spills(target, rows, columns, register):
    target = get_target(target)
    view = Inspection(tile(rows, columns, target.lanes()), target)
    hot = view.hot_loop
    assert (hot.widest_register, hot.spills) == (register, 0)
    instructions = [view.assembly[n].text for n in hot.positions]
    assert sum("fmadd" in text or "fmla" in text for text in instructions) == rows * columns
    assert hot.vector_instructions <= rows * columns + rows + columns
    if target.architecture == "x86_64":
        assert hot.scalar_instructions <= 5


def test_a_tile_that_does_not_fit_shows_its_spills():
    assert Inspection(tile(8, 3, 8), get_target("x86-avx2")).hot_loop.spills > 0


def test_49_lanes_stay_in_four_registers():
    hot = Inspection(tile(1, 1, 49), get_target("x86-avx512")).hot_loop
    assert hot.spills == 0
    assert hot.vector_instructions + hot.scalar_instructions <= 11


@pytest.mark.parametrize("target", hand.CPU_TARGETS)
def test_instructions_know_their_line_of_the_listing(target):
    function = tile(2, 1, 4)
    lines, view = listing(function), Inspection(function, get_target(target))
    for code, words in (
        (view.llvm, ["fadd"]),
        (view.assembly, ["addps", "fmadd", "fmla", "fmacc", "f32x4.add"]),
    ):
        adds = [
            line
            for line in code
            if any(word in line.text for word in words) and "double" not in line.text
        ]
        adds = [line for line in adds if line.ir_line]
        assert len({line.ir_line for line in adds}) == 2
        assert all(lines[line.ir_line - 1].text.startswith("acc[") for line in adds)
        assert not any("!dbg" in line.text or ".debug" in line.text for line in code)
    assert view.hot_loop.is_loop
    assert view.hot_loop.vector_instructions >= 2


def test_scalar_code_is_not_vectorized_behind_the_schedules_back():
    function = hand.mapping([lambda x: ir.Binary("*", x, x)], ["float32"], lanes=1)
    for target in hand.CPU_TARGETS:
        hot = Inspection(function, get_target(target)).hot_loop
        assert (hot.vector_instructions, hot.widest_register) == (0, "")
        assert hot.scalar_instructions >= 4


def test_masked_accesses_to_registers():
    count = ir.Var("count")
    x, y, acc = (
        hand.buffer(name, "float32", size) for name, size in (("x", 8), ("y", 8), ("a", 5))
    )
    at = hand.ramp(0, 8)
    mask = ir.Binary("<", at, b.broadcast(count, 8))
    body = [
        ir.Allocate(acc, "register"),
        hand.store(acc, at, hand.load(x, at), mask),
        hand.store(y, at, hand.load(acc, at, ir.Binary("<", at, b.const(5, at.type)))),
    ]
    run = hand.kernel([count, x], [y], body)
    assert run(3, np.ones(8, "float32")).tolist() == [1, 1, 1, 0, 0, 0, 0, 0]
    assert "alloca" not in run.llvm


def test_the_nearest_binding_of_a_name_holds():
    y, v = hand.buffer("y", "int64", 3), ir.Var("v")

    def put(at):
        return hand.store(y, at, ir.Cast(b.add(v, 10), ir.INT64))

    inner = ir.If(b.less(0, v), (ir.Let(v, b.add(v, 1)), put(0)))
    body = [ir.Let(v, b.ONE), inner, put(1), ir.Let(v, b.mul(v, 5)), put(2)]
    assert hand.kernel([], [y], body)().tolist() == [12, 11, 15]


def scratch_kernel(loop):
    """Each iteration fills part of an n x m scratch array, and one of them may fail a check."""
    n, m, bad = ir.Var("n"), ir.Var("m"), ir.Var("bad")
    scratch, y = hand.buffer("scratch", "int64", n, m), hand.buffer("y", "int64", 8)

    def body(i):
        yield ir.Allocate(scratch, "heap")
        yield hand.loop("j", m, lambda j: [hand.store(scratch, j, ir.Cast(b.add(i, j), ir.INT64))])
        yield ir.Check(ir.Binary("!=", i, bad), "bounds", ("row ", i, " of ", b.add(n, 0)))
        yield hand.store(y, i, hand.load(scratch, b.floordiv(m, 2)))

    return hand.kernel([n, m, bad], [y], [loop("i", 8, body)])


@pytest.mark.parametrize("loop", [hand.loop, hand.parallel])
def test_heap_storage_and_failed_checks(loop):
    run = scratch_kernel(loop)
    assert run(2, 100_000, -1).tolist() == list(range(50_000, 50_008))
    with pytest.raises(BoundsError, match=r"^row 7 of 2$"):
        run(2, 100_000, 7, np.empty(8, "int64"))
    # The second product wraps round to 0 in 64 bits.
    for n, m in ((1 << 42, 8), (1 << 62, 4)):
        with pytest.raises(MemoryError, match="scratch"):
            run(n, m, -1)


@pytest.mark.parametrize("loop", [hand.loop, hand.parallel])
def test_heap_storage_is_freed_when_a_check_fails(loop):
    resource = pytest.importorskip("resource")
    run, y = scratch_kernel(loop), np.empty(8, "int64")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    for _ in range(150):
        with pytest.raises(BoundsError):
            run(1, 1 << 19, 0, y)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < before * 1.5


@pytest.mark.parametrize("stop", [-5, 3, 4, 5, 3_000_001])
def test_a_loop_cut_into_strips_runs_each_iteration_once(stop):
    n, y = ir.Var("n"), hand.buffer("y", "int64", 1)

    def add(i):
        mixed = ir.Binary("^", ir.Cast(i, ir.INT64), b.const(5, ir.INT64))
        yield hand.store(y, 0, ir.Binary("+", hand.load(y, 0), mixed))

    body = [hand.store(y, 0, b.const(0, ir.INT64)), hand.loop("i", n, add, start=3)]
    assert hand.kernel([n], [y], body)(stop)[0] == (np.arange(3, stop) ^ 5).sum()


@pytest.mark.parametrize(
    "name", ["exp", "malloc", "llvm", "llvm.x", 'a "b"\n', "é", "", "0", "entry"]
)
def test_any_name_works(name):
    n = ir.Var(name)
    x, y = (hand.buffer(name, "float32", n) for _ in range(2))
    body = [hand.parallel(name, n, lambda i: [hand.store(y, i, hand.load(x, i))])]
    function = hand.function([x], [y], body, name)
    assert hand.compiled(function)(np.float32([1, 2])).tolist() == [1, 2]
    assert Inspection(function, get_target()).loops
