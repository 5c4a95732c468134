"""Every pattern of access, with every kind of mask, right up against protected pages."""

import re
from itertools import permutations

import numpy as np
import pytest

from irlab import ir
from irlab.ir import build as b
from tests.backends.cpu import handmade as hand
from tests.fuzz.fenced import fenced


def patterns(lanes, step, table):
    """Vector indices that start at 0, each with the offsets that it stands for."""
    lane = np.arange(lanes)
    yield hand.ramp(0, lanes), lane
    yield hand.ramp(0, lanes, 3), lane * 3
    yield hand.ramp(0, lanes, 9), lane * 9
    yield hand.ramp(lanes - 1, lanes, -1), lane[::-1]
    yield ir.Ramp(b.ZERO, step, lanes), lane * 2
    yield ir.Spread(b.ZERO, tuple((lane // 2).tolist())), lane // 2
    yield ir.Cast(hand.load(table, hand.ramp(0, lanes)), ir.INDEX.with_lanes(lanes)), lane ^ 1


def masks(lanes, count):
    """Masks that are absent, constant, and known only when running; and the lanes they leave on."""
    lane, numbers = np.arange(lanes), hand.ramp(0, lanes)
    yield None, lane >= 0
    yield ir.Binary("<", numbers, b.const(lanes - 1, numbers.type)), lane < lanes - 1
    yield ir.Binary("<", numbers, b.broadcast(count, lanes)), lane < lanes - 1
    yield ir.Binary("<=", b.broadcast(b.sub(lanes, count), lanes), numbers), lane >= 1


@hand.on_every_runnable_target
@pytest.mark.parametrize(
    ("dtype", "lanes"), [("float32", 8), ("float16", 4), ("bool", 16), ("int64", 3), ("uint8", 7)]
)
def test_accesses_touch_only_their_live_lanes(dtype, lanes, target):
    step, count, table = ir.Var("step"), ir.Var("count"), hand.buffer("table", "int32", lanes)
    rng = np.random.default_rng(0)
    for at, offsets in patterns(lanes, step, table):
        inputs, outputs, body, data, expected = [], [], [], [], []
        for mask, live in masks(lanes, count):
            # The arrays reach from the lowest live lane's element to the highest's, and no further.
            low, size = int(offsets[live].min()), int(np.ptp(offsets[live])) + 1
            if isinstance(at, ir.Cast):
                shifted = ir.Binary("-", at, b.const(low, at.type))
            else:
                shifted = at.with_children([b.sub(at.base, low), *at.children[1:]])
            source, scattered = (hand.buffer(name, dtype, size) for name in "xz")
            gathered = hand.buffer("y", dtype, lanes)
            value = hand.load(source, shifted, mask)
            body += [hand.store(gathered, hand.ramp(0, lanes), value)]
            body += [hand.store(scattered, shifted, value, mask)]
            x = rng.integers(1, 100, size).astype(dtype)
            y, z = np.zeros(lanes, dtype), np.zeros(size, dtype)
            y[live] = z[offsets[live] - low] = x[offsets[live] - low]
            inputs, outputs = [*inputs, source], [*outputs, gathered, scattered]
            data, expected = [*data, x], [*expected, y, z]
        run = hand.kernel([step, count, table, *inputs], outputs, body, target)
        for at_end in (False, True):
            results = [fenced(np.zeros_like(each), at_end) for each in expected]
            swaps = np.arange(lanes, dtype="int32") ^ 1
            run(2, lanes - 1, swaps, *[fenced(x, at_end) for x in data], *results)
            for result, wanted in zip(results, expected, strict=True):
                np.testing.assert_array_equal(result, wanted, err_msg=str(at))


@hand.on_every_runnable_target
@pytest.mark.parametrize("lanes", [2, 4, 16, 64])
def test_a_cast_does_not_change_the_width_of_a_masked_access(lanes, target):
    types = ["int64", "int32", "int16", "uint8", "float16", "bool"]
    cases = [(*pair, live) for pair in permutations(types, 2) for live in (1, lanes // 2 + 1)]
    inputs = [hand.buffer("x", source, lanes) for source, _, _ in cases]
    outputs = [hand.buffer("y", goal, lanes + 8) for _, goal, _ in cases]
    at, body = hand.ramp(0, lanes), []
    for x, y, (_, _, live) in zip(inputs, outputs, cases, strict=True):
        count = ir.Var("count")  # only LLVM sees that the mask is constant
        mask = ir.Binary("<", at, b.broadcast(count, lanes))
        value = ir.Cast(hand.load(x, at, mask), y.type.with_lanes(lanes))
        body += [ir.Let(count, ir.Const(live)), hand.store(y, at, value, mask)]
    results = [np.full(lanes + 8, 7, goal) for _, goal, _ in cases]
    hand.kernel(inputs, outputs, body, target)(*[np.zeros(lanes, c[0]) for c in cases], *results)
    for result, case in zip(results, cases, strict=True):
        expected = np.where(np.arange(lanes + 8) < case[2], 0, 7).astype(result.dtype)
        np.testing.assert_array_equal(result, expected, err_msg=str(case))


@pytest.mark.parametrize("lanes", [4, 8, 16, 32])
def test_sve_masks_are_predicates_at_any_width(lanes):
    count, at = ir.Var("count"), hand.ramp(0, lanes)
    x, y = (hand.buffer(name, "float32", lanes) for name in "xy")
    mask = ir.Binary("<", at, b.broadcast(count, lanes))
    body = [hand.store(y, at, hand.load(x, at, mask), mask)]
    assembly = hand.kernel([count, x], [y], body, "arm-sve").asm
    assert assembly.count("ld1w") == assembly.count("st1w") == lanes // 4


def test_only_the_chosen_side_of_a_scalar_select_is_loaded():
    x, y = hand.buffer("x", "float32", 4), hand.buffer("y", "float32", 5)

    def body(i):
        before = hand.load(x, b.sub(i, 1))
        yield hand.store(y, i, ir.Select(b.less(0, i), before, b.const(9, ir.FLOAT32)))

    run = hand.kernel([x], [y], [hand.loop("i", 5, body)])
    assert run(fenced(np.arange(4, dtype="float32"), at_end=False)).tolist() == [9, 0, 1, 2, 3]


@pytest.mark.parametrize("shared_by", ["both sides", "one side and the rest"])
def test_shared_parts_of_selects_are_emitted_once(shared_by):
    x, y = hand.buffer("x", "int32", 1), hand.buffer("y", "int32", 1)
    value, expected = hand.load(x, 0), 3
    for level in range(60):
        cond = ir.Binary("<", hand.load(x, 0), b.const(level, ir.INT32))
        other = ir.Binary("^", value, b.const(level, ir.INT32))
        if shared_by == "both sides":
            value = ir.Select(cond, other, ir.Unary("~", value))
            expected = expected ^ level if level > 3 else ~expected
        else:
            value = ir.Binary("|", ir.Select(cond, other, b.const(0, ir.INT32)), value)
            expected |= expected ^ level if level > 3 else 0
    assert hand.kernel([x], [y], [hand.store(y, 0, value)])(np.int32([3])) == [expected]


def test_a_wide_store_reads_all_of_its_lanes_before_writing_any():
    x, y = hand.buffer("x", "int32", 50), hand.buffer("y", "int32", 50)
    body = [
        hand.store(y, hand.ramp(0, 50), hand.load(x, hand.ramp(0, 50))),
        hand.store(y, hand.ramp(1, 49), hand.load(y, hand.ramp(0, 49))),
    ]
    assert hand.kernel([x], [y], body)(np.arange(50, dtype="int32")).tolist() == [0, *range(49)]


@hand.on_every_runnable_target
@pytest.mark.parametrize(
    ("width", "count", "picks"), [(8, 2, 8), (7, 3, 49), (1, 5, 3), (16, 4, 1)]
)
def test_shuffles(width, count, picks, target):
    chosen = np.random.default_rng(0).integers(0, width * count, picks)
    x, y = hand.buffer("x", "int16", width * count), hand.buffer("y", "int16", picks)
    names = [ir.Var("row", ir.Type("int", 16, width)) for _ in range(count)]
    body = [ir.Let(var, hand.load(x, hand.ramp(n * width, width))) for n, var in enumerate(names)]
    body += [hand.store(y, hand.ramp(0, picks), ir.Shuffle(tuple(names), tuple(chosen.tolist())))]
    result = hand.kernel([x], [y], body, target)(np.arange(width * count, dtype="int16"))
    np.testing.assert_array_equal(result, chosen)


@hand.on_every_runnable_target
def test_streaming_stores_and_prefetches(target):
    x, y = hand.buffer("x", "float32", 4096), hand.buffer("y", "float32", 4096, alignment=64)

    def body(i):
        at = hand.ramp(b.mul(i, 16), 16)
        yield ir.Prefetch(x, (b.mul(i, 1 << 30),))
        yield hand.store(y, at, hand.load(x, at), streaming=True)

    run = hand.kernel([x], [y], [hand.loop("i", 256, body)], target)
    np.testing.assert_array_equal(run(np.arange(4096, dtype="float32")), np.arange(4096))
    if run.target.has_streaming_stores:
        assert all(re.search(word, run.asm) for word in ("movnt", "sfence", "prefetcht0"))
