"""A kernel made from edited text stays inside its arrays, which here end at protected pages."""

import numpy as np
import pytest

import irlab
from irlab import gallery, ir, te
from tests.fuzz.fenced import Fence, fenced

HEAD = "def f(A: float32[16], I: int64[4], B: float32[16]) -> B after {}:\n"
VIEWS = """\
def f(A: float32[n, m].strides(a0, a1), B: float32[n, m].strides(b0, b1)) -> B after storage:
    n = A.shape[0]
    m = A.shape[1]
    a0 = A.strides[0]
    a1 = A.strides[1]
    b0 = B.strides[0]
    b1 = B.strides[1]
    for i in range(n):
        for j in range(m):
            B[{}] = A[i*a0 + j*a1]
"""
HUGE = 1 << 62


def text_of(body, stage="storage"):
    """`body` has its lines joined by semicolons, and each `>` in front indents one."""
    lines = (
        line.replace(">", "    ", len(line) - len(line.lstrip(">"))) for line in body.split("; ")
    )
    return HEAD.format(stage) + "\n".join(f"    {line}" for line in lines)


def called(body, stage="storage"):
    a, picks = np.arange(16, dtype="float32"), np.array([3, 16, -1, HUGE], "int64")
    b = fenced(np.zeros(16, "float32"))
    irlab.build(irlab.parse(text_of(body, stage)))(fenced(a), fenced(picks), b)
    return b


@pytest.mark.parametrize("stage", ["flatten", "storage"])
@pytest.mark.parametrize(
    "body",
    [
        "for i in range(17):; >B[i] = 1",
        "for i in range(16):; >B[i] = A[i - 1]",
        "B[I[1]] = 1",
        "B[I[3]*4 + 16] = 1",
        "B[0] = if_then_else(I[0] > 0, A[I[2]], 0)",
        "B[ramp(9, 1, 8)] = 1",
        "B[ramp(0, 1, 4)] = A[I[ramp(0, 1, 4)]]",
        "B[spread(0, [1, 16, 2])] = 1",
        "B[ramp(12, 1, 8), mask=ramp(0, 1, 8) < 5] = 1",
        f"B[ramp(0, {HUGE}, 5)] = 1",
        f"for i in range(1, 4):; >if i*{HUGE} < 16:; >>B[i*{HUGE}] = 1",
        f"if I[3] + {HUGE} < 16 and 0 <= I[3]:; >B[I[3]] = 1",
        f"for i in parallel({-HUGE * 2}, {HUGE}):; >B[i] = 1",
        "T = heap(int64[1]); T[0] = 0; if 0 <= T[0] < 16:; >T[0] = 99; >B[T[0]] = 1",
        "T = register(index[1]); if T[0] == 0:; >for i in range(2):; >>B[T[0]] = 1; >>T[0] = 99",
        "T = stack(float32[4]); T[I[1]] = 1",
        "T = heap(float32[-4, -4]); T[I[0]] = 1",
        "T = heap(float32[4, 0].strides(8, 1)); T[I[0]] = 1",
        "T = register(float32x4[2]); T[I[0], mask=broadcast(False, 4)] = 1",
        "assert I[0] == 0, 'It is ', I[4]",
        "prefetch(A[I[4]])",
    ],
)
def test_an_index_out_of_range_stops_the_kernel_and_names_its_line(body, stage):
    with pytest.raises(irlab.BoundsError, match=r"Line \d+ (reads|writes) [ABIT] "):
        called(body, stage)


@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("B[0] = if_then_else(I[1] < 16, A[I[1]], A[I[0]])", 3),
        ("v = I[ramp(0, 1, 4)]; B[0] = sum_lanes(A[v, mask=0 <= v < 16])", 3),
        (f"B[0] = A[I[3]*4 + 5]; prefetch(A[{HUGE}])", 5),
        ("T = stack(float32[50000000]); T[I[0]] = 7; B[0] = T[3]", 7),
        ("T = stack(int32[4]); B[T[1]] = 2", 2),
        ("B[0] = extern(float32, llvm.fabs(-A[4]))", 4),
    ],
)
def test_what_is_in_range_when_it_runs_is_allowed(body, wanted):
    assert called(body)[0] == wanted


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ("B[ramp(1, 1, 4), streaming=True] = 1", r"aligned\(16\)"),
        ("T = heap(float32[8]); T[ramp(1, 1, 4), streaming=True] = 1", "no multiple of 4"),
        ("T = heap(float32[8]); T[ramp(0, 2, 4), streaming=True] = 1", "stride 1"),
        (f"T = heap(float32[4, 1].strides({HUGE}, 1)); T[3] = 1", "too much"),
        ("T = register(float32[16000]); T[I[0]] = 1", "too large"),
        ("T = register(float32[1000000000])", "constant size"),
        ("extern(int32, llvm.trap())", "llvm.trap"),
        ("extern(int32, llvm.memset(address(B[0], 'w'), int8(0), 9999, False))", "llvm.memset"),
        ("extern(int32, abort())", "nothing defines it"),
    ],
)
def test_what_would_end_the_process_is_refused(body, complaint):
    with pytest.raises(irlab.Error, match=complaint):
        called(body)


def test_the_interpreter_does_not_call_what_a_kernel_may_not():
    snapshot = irlab.parse(text_of("extern(int32, llvm.trap())"))
    with pytest.raises(irlab.Error, match=r"Line 2: llvm\.trap"):
        snapshot.run(np.zeros(16, "float32"), np.zeros(4, "int64"))


def test_a_pointer_for_outside_code_is_checked():
    touch = "define i32 @touch(ptr %p) {\n store float 1.0, ptr %p\n ret i32 0\n}"
    text = text_of("extern(int32, touch(address(B[I[0]], 'w')))")
    kernel, a = irlab.build(irlab.parse(text), externs={"touch": touch}), np.zeros(16, "float32")
    assert kernel(a, np.full(4, 15))[15] == 1
    with pytest.raises(irlab.BoundsError, match="Line 2 points into B"):
        kernel(a, np.full(4, 16))


def test_loops_that_an_intrinsic_replaces_are_checked_first():
    text = text_of("with tensorized(fill.body):; >for i in range(4):; >>B[i + 13] = 1", "checks")
    text += """
intrinsic fill.body(b: float32[4]) -> b:
    meaning:
        for i in range(4):
            b[i] = 1
    code:
        extern(int32, fill(address(b[0], 'w')))"""
    fill = "define i32 @fill(ptr %p) {\n store <4 x float> zeroinitializer, ptr %p\n ret i32 0\n}"
    kernel = irlab.build(irlab.parse(text), externs={"fill": fill})
    with pytest.raises(irlab.BoundsError, match="Line 4 writes B at offset 16"):
        kernel(np.zeros(16, "float32"), np.zeros(4, "int64"), fenced(np.zeros(16, "float32")))


@pytest.mark.parametrize("strides", [(4, 1), (9, 2), (1, 3), (-9, 2), (2, -7)])
@pytest.mark.parametrize(
    "offset", ["i*b0 + j*b1", "i*b0 + j", "i*b0 + j*b1 + 1", "(i + 1)*b0 + j*b1", "i*m + j"]
)
def test_the_gaps_in_a_view_are_not_its_own(offset, strides):
    fence, (b0, b1) = Fence(), strides
    a, b = np.ones((3, 4), "float32"), fence.place((3, 4), "float32", strides)
    own = {i * b0 + j * b1 for i, j in np.ndindex(3, 4)}
    written = {
        eval(offset, {"i": i, "j": j, "m": 4, "b0": b0, "b1": b1}) for i, j in np.ndindex(3, 4)
    }
    kernel = irlab.build(irlab.parse(VIEWS.format(offset)))
    if written <= own:
        kernel(a, b)
        assert (b == 1).sum() == len(written)
    else:
        with pytest.raises(irlab.BoundsError):
            kernel(a, b)
    assert fence.untouched_outside()


@pytest.mark.parametrize(
    ("old", "new"),
    [("n = A.shape[0]", "n = A.shape[0] + 1"), ("b1 = B.strides[1]", "b1 = 64"), ("", "")],
)
def test_the_signature_is_enforced_whatever_the_prologue_says(old, new):
    kernel = irlab.build(irlab.parse(VIEWS.format("i*b0 + j*b1").replace(old, new)))
    a, b = np.ones((3, 4), "float32"), np.ones((3, 4) if old else (2, 4), "float32")
    with pytest.raises(irlab.ArgumentError):
        kernel(a, b)


def test_sizes_that_would_overflow_a_proof_are_refused():
    head = "def f(B: float32[16], n: index) -> B after storage:\n"
    kernel = irlab.build(irlab.parse(head + "  if 0 <= n and n*4 < 16:\n    B[n] = 1"))
    assert kernel(3)[3] == 1 and "Line" not in str(kernel.lowering)
    with pytest.raises(irlab.ArgumentError, match="overflow"):
        kernel(HUGE)


def test_an_axis_is_checked_although_the_offset_is_in_range():
    text = "def f(B: float32[4, 4]) -> B after bounds:\n  for j in range(4):\n    B[0, j + 1] = 1"
    with pytest.raises(irlab.BoundsError, match="index 4 of axis 1"):
        irlab.build(irlab.parse(text))()


def test_a_range_that_is_not_exact_after_all_gets_its_guard():
    body = "for o in range(20):; >with within(o, range(16), exact=True) as i:; >>B[i] = A[i]"
    np.testing.assert_array_equal(called(body, "bounds"), np.arange(16))


def test_threads_cannot_change_an_index_after_its_check():
    def kinds(body):
        function = irlab.lower(irlab.parse(text_of(body))).function
        return [x.kind.value for x in ir.statements(function.body) if isinstance(x, ir.For)]

    assert kinds("T = heap(int64[1]); for i in parallel(9):; >T[0] = int64(i); >B[T[0]] = 1") == [
        "range"
    ]
    assert kinds("for i in parallel(9):; >T = heap(int64[1]); >T[0] = int64(i); >B[T[0]] = 1") == [
        "parallel"
    ]


def test_an_element_computed_on_demand_fails_only_if_it_is_read():
    A = te.placeholder((4,), name="A")
    k = te.reduce_axis((0, 2), name="k")
    P = te.compute((6,), lambda i: te.sum(A[i + k], axis=k), name="P")
    Q = te.compute((6,), lambda i: P[i] * 2, name="Q")
    B = te.compute((3,), lambda i: Q[i], name="B")
    text = str(irlab.lower(te.create_schedule(B), [A, B]).snapshots["strides"])
    a = np.arange(4, dtype="float32")
    assert irlab.build(irlab.parse(text))(a).tolist() == [2, 6, 10]
    shifted = irlab.parse(text.replace("= Q[i]", "= Q[i + 1]"))
    for run in (shifted.run, irlab.build(shifted)):
        with pytest.raises(irlab.BoundsError):
            run(a)


@pytest.mark.parametrize("name", ["blur", "conv2d", "csr_matmul", "matmul", "saxpy", "softmax"])
def test_text_that_was_not_changed_gets_no_checks(name):
    example = getattr(gallery, name)()
    low = irlab.lower(example.s, example.args, **example.options)
    for stage in ("bounds", "storage"):
        again = irlab.lower(irlab.parse(str(low.snapshots[stage])))
        counts = [
            sum(isinstance(x, ir.Check) for x in ir.statements(y.function.body))
            for y in (low, again)
        ]
        assert counts[0] == counts[1]


def test_a_load_that_many_conditions_share_gets_one_check():
    step = "x := if_then_else(i > {0} % 5, x + 1, 2) * if_then_else(i < 6, x - {0}, 3) / 99"
    rounds = "; >".join(map(step.format, range(40)))
    body = "for i in range({}):; >x := A[i + 5]; >" + rounds + "; >B[i] = x"
    a, picks = np.arange(16, dtype="float32"), np.zeros(4, "int64")
    right = body.replace("A[i + 5]", "if_then_else(i < 11, A[i + 5], 0)").format(16)
    wanted = irlab.parse(text_of(right)).run(a, picks)
    np.testing.assert_allclose(called(right), wanted, rtol=1e-4)
    np.testing.assert_allclose(called(body.format(11))[:11], wanted[:11], rtol=1e-4)
    with pytest.raises(irlab.BoundsError, match="reads an array"):
        called(body.format(12))


def test_making_safe_text_safe_changes_nothing():
    body = "T = stack(int32[4]); B[ramp(T[0], 1, 8)] = if_then_else(A[0] > 0, A[I[0]], 1)"
    once = str(irlab.lower(irlab.parse(text_of(body))))
    assert "Line 3" in once and str(irlab.lower(irlab.parse(once))) == once
