"""Strided stores that fill a run become one store, and planes are accessed a run at a time."""

import re

import numpy as np
import pytest

import irlab
from irlab import te


def planes(channels, width, dtype="uint8"):
    values = np.random.default_rng(width).integers(0, 100, (channels, width))
    return (values % 2 if dtype == "bool" else values).astype(dtype)


def packed(channels, width, dtype="uint8", at=lambda x: x):
    X = te.placeholder((channels, width), dtype, name="X")
    return X, te.compute((width, channels), lambda x, c: X[c, at(x)], name="O")


def by_pixels(O, lanes, tail="auto", inside=()):  # noqa: E741
    s, (x, c) = te.create_schedule(O.op), O.op.axis
    outer, lane = s[O].split(x, factor=lanes, tail=tail)
    s[O].reorder(outer, *(inside or [c]), lane)
    s[O].unroll(c)
    s[O].vectorize(lane)
    return s


def patterns(lowering, buffer, is_store):
    """Of the accesses in the version for the usual layout."""
    first = lowering.function.body[0]
    usual = first.body if first.origin.role == "layout test" else lowering.function.body
    inside = set(irlab.ir.statements(usual))
    accesses = [x for x in lowering.accesses if x.statement in inside]
    return {x.pattern for x in accesses if x.buffer == buffer and x.is_store == is_store}


@pytest.mark.parametrize(
    ("channels", "dtype", "lanes", "width", "tail"),
    [
        (2, "float32", 8, 64, "auto"),
        (3, "uint8", 32, 100, "auto"),
        (3, "float16", 12, 50, "mask"),
        (4, "int16", 16, 33, "shift"),
        (4, "bool", 16, 48, "auto"),
        (5, "float64", 4, 9, "auto"),
        (6, "int32", 8, 17, "mask"),
        (16, "int8", 8, 16, "auto"),
    ],
)
def test_unrolled_channels_are_stored_whole(channels, dtype, lanes, width, tail):
    X, out = packed(channels, width, dtype)
    kernel, x = irlab.build(by_pixels(out, lanes, tail), [X, out]), planes(channels, width, dtype)
    assert patterns(kernel.lowering, "O", is_store=True) == {"contiguous"}
    for run in (kernel, irlab.parse(str(kernel.lowering)).run):
        np.testing.assert_array_equal(run(x), x.T)


@pytest.mark.parametrize("target", ["x86-avx2", "x86-avx512", "arm-neon"])
def test_no_byte_is_stored_alone(target):
    X, out = packed(3, 1024)
    asm = irlab.build(by_pixels(out, 32), [X, out], target=target).asm
    assert not re.findall(r"pextrb|\bmovb\b|\bstu?rb\b|st1\s+\{ v\d+\.b \}", asm)


def test_symbolic_widths_in_any_layout():
    X, out = packed(3, te.size_var("n"))
    kernel = irlab.build(by_pixels(out, 16), [X, out])
    assert patterns(kernel.lowering, "O", is_store=True) == {"contiguous"}
    for width in range(35):
        x, room = planes(3, width), np.full((width + 1, 4), 255, "uint8")
        np.testing.assert_array_equal(kernel(x), x.T)
        for view in (room[:width, :3], np.empty_like(x).T):
            kernel(x, view)
            np.testing.assert_array_equal(view, x.T)
        assert (room[width] == 255).all() and (room[:, 3] == 255).all()


@pytest.mark.parametrize("order", ["kc", "ck"])
@pytest.mark.parametrize("unrolls_the_sum", [False, True])
@pytest.mark.parametrize("width", [32, 37])
def test_sums_are_interleaved_once_they_are_complete(order, unrolls_the_sum, width):
    X, M = te.placeholder((5, width), "int32", name="X"), te.placeholder((3, 5), "int32", name="M")
    k = te.reduce_axis((0, 5), name="k")
    out = te.compute((width, 3), lambda x, c: te.sum(M[c, k] * X[k, x], axis=k), name="O")
    s = by_pixels(out, 8, inside=[{"k": k, "c": out.op.axis[1]}[name] for name in order])
    if unrolls_the_sum:
        s[out].unroll(k)
    kernel, x, m = irlab.build(s, [X, M, out]), planes(5, width, "int32"), planes(3, 5, "int32")
    assert patterns(kernel.lowering, "O", is_store=True) == {"contiguous"}
    np.testing.assert_array_equal(kernel(x, m), (m @ x).T)


LISTING = """
def main(A: int32[4], B: int32[12]) -> B after transpose:
    assert A.strides[0] == 1
    assert B.strides[0] == 1
    B[ramp(0, 1, 12)] = broadcast(int32(7), 12)
    B[ramp({first}, {stride}, 4)] = A[ramp(0, 1, 4)]
    {between}
    B[ramp({first} + 1, {stride}, 4)] = -A[ramp(0, 1, 4)]
"""


@pytest.mark.parametrize(("first", "stride"), [(0, 2), (6, -2)])
@pytest.mark.parametrize(
    ("between", "waits"),
    [
        ("B[ramp(8, 1, 4)] = B[ramp({first}, {stride}, 4)]", True),
        ("B[ramp(8, 1, 4)] = B[ramp({first} + 1, {stride}, 4)]", True),
        ("B[ramp(8, 1, 4)] = B[ramp(2, 1, 4)]", False),
        ("B[2] = A[3]", False),
        ("for i in range(4):\n        B[i + 8] = B[i]", False),
    ],
)
def test_a_store_waits_only_if_nothing_could_tell(first, stride, between, waits):
    ramp = {"first": first, "stride": stride}
    snapshot = irlab.parse(LISTING.format(between=between.format(**ramp), **ramp))
    kernel, a = irlab.build(snapshot), np.int32([1, 2, 3, 4])
    np.testing.assert_array_equal(kernel(a), snapshot.run(a))
    assert ("strided" not in patterns(kernel.lowering, "B", is_store=True)) == waits


@pytest.mark.parametrize(("channels", "lanes"), [(2, 16), (3, 48), (3, 16), (4, 64), (5, 32)])
@pytest.mark.parametrize("symbolic", [False, True])
def test_a_fused_loop_reads_each_plane_whole(channels, lanes, symbolic):
    X, out = packed(channels, te.size_var("n") if symbolic else 96)
    s = te.create_schedule(out.op)
    s[out].vectorize(s[out].split(s[out].fuse(*out.op.axis), factor=lanes, tail="peel")[1])
    kernel, x = irlab.build(s, [X, out]), planes(channels, 101 if symbolic else 96)
    assert patterns(kernel.lowering, "X", is_store=False) <= {"contiguous", "scalar"}
    np.testing.assert_array_equal(kernel(x), x.T)


@pytest.mark.parametrize("lanes", [16, 48])
def test_a_fused_loop_writes_each_plane_whole(lanes):
    X = te.placeholder((32, 3), "uint8", name="X")
    out = te.compute((3, 32), lambda c, x: X[x, c], name="O")
    s = te.create_schedule(out.op)
    s[out].reorder(*out.op.axis[::-1])
    s[out].vectorize(s[out].split(s[out].fuse(*out.op.axis[::-1]), factor=lanes)[1])
    kernel, x = irlab.build(s, [X, out]), planes(32, 3)
    assert patterns(kernel.lowering, "O", is_store=True) == {"contiguous"}
    np.testing.assert_array_equal(kernel(x), x.T)


def test_a_shuffled_mask_never_goes_through_a_general_register():
    """LLVM 22 gets that move wrong once the mask's vector is in one of the upper 16 registers."""
    X, out = packed(6, 17, "int32")
    text = str(irlab.lower(by_pixels(out, 8, "mask"), [X, out]).snapshots["transpose"])
    text = text.replace("< broadcast(17, 8)", "- broadcast(17, 8) < broadcast(0, 8)")
    snapshot, x = irlab.parse(text), planes(6, 17, "int32")
    assert "movmsk" not in irlab.build(snapshot, target="llvm -mcpu=icelake-server").asm
    np.testing.assert_array_equal(irlab.build(snapshot)(x), x.T)
