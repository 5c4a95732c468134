"""Tensor intrinsics: what they may replace, and how their operands reach them."""

import ctypes

import numpy as np
import pytest

import irlab
from irlab import te
from tests.agreement import agree

FLOATS = ctypes.POINTER(ctypes.c_float)


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)


def matrix_vector(rows, depth, parts=("body", "reset", "update"), extern=False):
    """`c[i] = sum(a[k] * b[i, k])`, with `b` a tile of some wider matrix."""
    a, b = te.placeholder((depth,), name="a"), te.placeholder((rows, depth), name="b")
    k = te.reduce_axis((0, depth), name="k")
    c = te.compute((rows,), lambda i: te.sum(b[i, k] * a[k], axis=k), name="c")

    def code(ins, outs):
        (bb, aa), (cc,) = ins, outs

        def part(name):
            ib = te.ir_builder.create()
            with ib.for_range(0, rows, name="row") as row:
                if name != "update":
                    ib.emit(cc.vstore([row], 0))
                if name != "reset" and not extern:
                    with ib.for_range(0, depth, name="term") as term:
                        product = aa.vload([term]) * bb.vload([row, term])
                        ib.emit(cc.vstore([row], cc.vload([row]) + product))
            if name != "reset" and extern:
                pointers = cc.access_ptr("rw"), aa.access_ptr("r"), bb.access_ptr("r")
                ib.emit(te.call_extern("int32", "gemv", *pointers, rows, depth, bb.strides[0]))
            return ib.get()

        return [part(name) if name in parts else None for name in ("body", "reset", "update")]

    binds = {b: te.decl_buffer(b.shape, name="b", strides=[te.var("row_stride"), 1])}
    return te.decl_tensor_intrin(c.op, code, name="gemv", binds=binds)


def product(intrinsic, width=4, depth=None, columns=8, reducer=te.sum, dtype="float32", step=1):
    A = te.placeholder((3, 12 * step), dtype, name="A")
    B = te.placeholder((columns, 12), dtype, name="B")
    k = te.reduce_axis((0, 12), name="k")
    C = te.compute((3, columns), lambda i, j: reducer(A[i, k * step] * B[j, k], axis=k), name="C")
    s = te.create_schedule(C.op)
    _, inner = s[C].split(C.op.axis[1], factor=width)
    if depth:
        k_outer, k_inner = s[C].split(k, factor=depth)
        s[C].reorder(k_outer, inner, k_inner)
    s[C].tensorize(inner, intrinsic)
    return s, [A, B, C]


@pytest.mark.parametrize(
    ("depth", "parts"),
    [
        (None, ("body",)),
        (None, ("reset", "update")),
        (6, ("body", "reset", "update")),
        (6, ("body", "update")),
    ],
)
def test_the_parts_cover_whole_and_partial_reductions(depth, parts):
    s, args = product(matrix_vector(4, depth or 12, parts), depth=depth)
    a, b = numbers(3, 12), numbers(8, 12)
    kernel = irlab.build(s, args)
    for run in (kernel, *(snapshot.run for snapshot in kernel.lowering.snapshots.values())):
        np.testing.assert_array_equal(run(a, b), a @ b.T)
    assert "for term in" in str(kernel.lowering)


def test_outside_code_gets_pointers_sizes_and_the_matrixs_stride():
    strides = set()

    @ctypes.CFUNCTYPE(ctypes.c_int32, FLOATS, FLOATS, FLOATS, *[ctypes.c_int32] * 3)
    def gemv(c, a, b, rows, depth, stride):
        strides.add(stride)
        for i, k in np.ndindex(rows, depth):
            c[i] += a[k] * b[i * stride + k]
        return 0

    s, args = product(matrix_vector(4, 6, extern=True), depth=6)
    a, b = numbers(3, 12), numbers(8, 12)
    np.testing.assert_array_equal(irlab.build(s, args, externs={"gemv": gemv})(a, b), a @ b.T)
    assert strides == {12}
    assert irlab.check(s, args, externs={"gemv": gemv}).ok


def test_an_intrinsic_of_symbolic_size_takes_the_loops():
    s, args = product(matrix_vector(te.var("rows"), te.var("depth")), width=2, depth=3)
    a, b = numbers(3, 12), numbers(8, 12)
    np.testing.assert_array_equal(irlab.build(s, args)(a, b), a @ b.T)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"reducer": te.max}, "different things"),
        ({"dtype": "int32"}, "int32"),
        ({"step": 2}, "not laid out"),
        ({"width": 8}, "extent 8"),
        ({"columns": 10}, "not whole"),
    ],
)
def test_a_mismatch_shows_both_sides(change, words):
    with pytest.raises(irlab.ScheduleError, match=words) as refusal:
        irlab.lower(*product(matrix_vector(4, 12), **change))
    loops, meaning = str(refusal.value).split("The intrinsic's body")
    assert "C[" in loops
    assert "c[i] = c[i] + b[" in meaning


def test_a_partial_reduction_needs_an_update():
    with pytest.raises(irlab.ScheduleError, match="body, reset, update"):
        irlab.lower(*product(matrix_vector(4, 6, parts=("body",)), depth=6))


def elementwise(code, declared=8):
    x = te.placeholder((declared,), name="x")
    y = te.compute((8,), lambda i: te.abs(x[i]), name="y")
    A = te.placeholder((24,), name="A")
    B = te.compute((24,), lambda i: te.abs(A[i]), name="B")
    s = te.create_schedule(B.op)
    s[B].tensorize(s[B].split(B.op.axis[0], factor=8)[1], te.decl_tensor_intrin(y.op, code))
    return s, [A, B]


def test_an_llvm_intrinsic_works_on_vectors():
    def code(ins, outs):
        lanes = te.call_llvm_intrin("float32x8", "llvm.fabs", ins[0].vload([0], "float32x8"))
        return outs[0].vstore([0], lanes)

    a = numbers(24)
    np.testing.assert_array_equal(irlab.build(*elementwise(code))(a), abs(a))


def test_an_intrinsic_may_not_leave_its_operands():
    with pytest.raises(irlab.BoundsError, match="indexes x"):
        elementwise(lambda ins, outs: outs[0].vstore([0], ins[0].vload([1], "float32x8")))
    with pytest.raises(irlab.DefinitionError, match="writes x"):
        elementwise(lambda ins, outs: ins[0].vstore([0], 1.0))


def test_an_operand_may_not_hang_over_the_end_of_its_tensor():
    def code(ins, outs):
        return outs[0].vstore([0], te.abs(ins[0].vload([8], "float32x8")))

    with pytest.raises(irlab.ScheduleError, match=r"x .*past the end of A"):
        irlab.lower(*elementwise(code, declared=16))


def scaling(size, factor, formula=lambda x, i: x[i] * 2):
    """An intrinsic declared as `formula`, whose code multiplies by `factor`."""
    x = te.placeholder((size,), name="x")
    y = te.compute((size,), lambda i: formula(x, i), name="y")

    def code(ins, outs):
        ib = te.ir_builder.create()
        with ib.for_range(0, size) as i:
            ib.emit(outs[0].vstore([i], ins[0].vload([i]) * factor))
        return ib.get()

    return te.decl_tensor_intrin(y.op, code)


def doubled(shape, intrinsic):
    A = te.placeholder(shape, name="A")
    B = te.compute(shape, lambda i, j: A[i, j] * 2, name="B")
    s = te.create_schedule(B.op)
    s[B].tensorize(s[B].split(B.op.axis[1], factor=4)[1], intrinsic)
    return s, [A, B]


def test_the_kernel_and_the_intrinsic_may_use_one_symbol_for_different_sizes():
    n = te.var("n")
    s, args = doubled((3, n * 4), scaling(n, 2))
    a = numbers(3, 8)
    agree(s, args, [a], a * 2, binds={tensor: te.decl_buffer(tensor.shape) for tensor in args})


@pytest.mark.parametrize("stray", [te.var("z", "float32"), te.reduce_axis((0, 4), name="z")])
def test_code_may_not_use_a_name_that_nothing_gives_a_value(stray):
    with pytest.raises(irlab.ScheduleError, match=r"what z is|uses z"):
        irlab.lower(*doubled((3, 8), scaling(4, stray)))


def test_an_operand_that_is_read_only_in_part_must_still_exist_in_full():
    def first_two(x, i):
        return te.if_then_else(i < 2, x[i] * 2, 0)

    A = te.placeholder((2,), name="A")
    B = te.compute((4,), lambda i: first_two(A, i), name="B")
    s = te.create_schedule(B.op)
    s[B].tensorize(B.op.axis[0], scaling(4, 2, first_two))
    with pytest.raises(irlab.ScheduleError, match="past the end of A"):
        irlab.lower(s, [A, B])


def test_an_input_may_not_stand_for_the_running_total():
    x, y = te.placeholder((4,), name="x"), te.placeholder((4,), name="y")
    z = te.compute((4,), lambda i: x[i] + y[i], name="z")

    def code(ins, outs):
        ib = te.ir_builder.create()
        ib.emit(outs[0].vstore([0], ins[1].vload([0], "float32x4")))
        ib.emit(
            outs[0].vstore([0], outs[0].vload([0], "float32x4") + ins[0].vload([0], "float32x4"))
        )
        return ib.get(), None, ib.get()

    A, k = te.placeholder((3, 4), name="A"), te.reduce_axis((0, 3), name="k")
    B = te.compute((4,), lambda i: te.sum(A[k, i], axis=k), name="B")
    s = te.create_schedule(B.op)
    s[B].reorder(k, B.op.axis[0])
    s[B].tensorize(B.op.axis[0], te.decl_tensor_intrin(z.op, code))
    with pytest.raises(irlab.ScheduleError, match="input x would be the very tensor"):
        irlab.lower(s, [A, B])
