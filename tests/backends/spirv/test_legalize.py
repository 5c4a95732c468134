"""Legalization: what each kind of access becomes, what is said of it, and that it still runs."""

import numpy as np
import pytest

import irlab
from irlab import gallery, te
from tests.agreement import numbers
from tests.backends.spirv.shaders import build, on_grid, spread


def check(s, args, inputs, want):
    kernel = build(s, args)
    np.testing.assert_array_equal(kernel(*inputs), want)
    np.testing.assert_array_equal(kernel.lowering.snapshots["legalize"].run(*inputs), want)
    return kernel


def said(kernel, buffer):
    remarks = kernel.lowering.remarks
    return " ".join(x.message for x in remarks if (x.snapshot, x.buffer) == ("legalize", buffer))


def lanes(kernel, buffer):
    return [x.lanes for x in kernel.lowering.accesses if x.buffer == buffer]


READS = {
    "aligned": (lambda i: i + 4, 4, [4], ""),
    "aligned pairs": (lambda i: i + 2, 4, [2, 2], "2 vector loads"),
    "two lanes": (lambda i: i, 2, [2], ""),
    "wide": (lambda i: i, 16, [4] * 4, "4 vector loads"),
    "six lanes": (lambda i: i, 6, [2] * 3, "3 vector loads"),
    "three lanes": (lambda i: i, 3, [1] * 3, "aligned"),
    "unaligned": (lambda i: i + 1, 4, [1] * 4, "aligned"),
    "strided": (lambda i: 2 * i, 4, [1] * 4, "strided load"),
    "reversed": (lambda i: 400 - i, 2, [1] * 2, "strided load"),
    "gather": (lambda i: i * i % 97, 4, [1] * 4, "gather"),
    "broadcast": (lambda i: i // 4, 4, [4], "one scalar load"),
}


@pytest.mark.parametrize("name", READS)
def test_each_kind_of_read(name):
    index, width, loads, words = READS[name]
    A, a = te.placeholder((801,), name="A"), numbers(801)
    B = te.compute((384,), lambda i: A[index(i)] * 2, name="B")
    kernel = check(on_grid(B, lanes=width), [A, B], [a], a[index(np.arange(384))] * 2)
    assert lanes(kernel, "A") == loads
    assert words in said(kernel, "A")
    assert bool(words) == bool(said(kernel, "A"))


@pytest.mark.parametrize("tail", ["auto", "mask", "peel", "guard"])
@pytest.mark.parametrize("width", [2, 4, 8])
def test_tails(tail, width):
    A, a = te.placeholder((49,), "float16", name="A"), numbers(49, "float16")
    B = te.compute((49,), lambda i: A[i] * 2, name="B")
    kernel = check(on_grid(B, lanes=width, tail=tail), [A, B], [a], a * 2)
    assert not any(access.masked for access in kernel.lowering.accesses)
    if tail in ("auto", "mask"):
        assert "mask" in said(kernel, "B")
    if tail == "auto":
        assert max(lanes(kernel, "B")) == min(width, 4)


def test_a_scatter_and_a_guarded_read():
    A, a = te.placeholder((8, 5), name="A"), numbers((8, 5))
    B = te.compute((8, 5), lambda i, j: te.if_then_else(i > 0, A[i - 1, j], -1.0), name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[0])
    s[B].bind(B.op.axis[1], te.thread_axis("threadIdx.x"))
    kernel = check(s, [A, B], [a], np.vstack([np.full(5, -1), a[:-1]]))
    assert "strided store" in said(kernel, "B")


@pytest.mark.parametrize("width", [4, 7, 16])
def test_a_vector_accumulator(width):
    A, k = te.placeholder((20, 52), "float16", name="A"), te.reduce_axis((0, 52), name="k")
    B = te.compute((20,), lambda i: te.sum(A[i, k], axis=k), name="B")
    s, a = te.create_schedule(B.op), numbers((20, 52), "float16")
    spread(s[B])
    s[B].vectorize(s[B].split(k, factor=width)[1])
    check(s, [A, B], [a], a.sum(1))


def test_the_resize_stores_vectors_and_its_remark_names_the_step():
    s, args = gallery.gathered_resize(gpu=True)
    kernel = irlab.build(s, args, target="spirv")
    (remark,) = [x for x in kernel.lowering.remarks if x.kind == "gather"]
    assert (remark.snapshot, remark.buffer, remark.step.method) == ("legalize", "X", "vectorize")
    assert lanes(kernel, "Y") == [4]
    assert "OpTypeRuntimeArray %float16x4" in kernel.asm


def test_a_function_of_lanes_that_are_known_to_be_off():
    A, a = te.placeholder((7,), name="A"), numbers(7)
    B = te.compute((7,), lambda i: te.if_then_else(i < 1, te.abs(A[i]) + A[i], 5.0), name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], factor=8, tail="mask")[1])
    check(s, [A, B], [a], [abs(a[0]) + a[0], *[5] * 6])
