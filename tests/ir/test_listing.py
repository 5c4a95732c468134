"""The IR as people read it."""

import pickle

import numpy as np
import pytest

import irlab
from irlab import gallery, ir, te
from irlab.ir import build
from irlab.ir.listing import listing
from irlab.ir.printer import show

a, b, c = (ir.Var(name) for name in "abc")


def op(name, x, y):
    return ir.Binary(name, *(ir.Const(v) if isinstance(v, int) else v for v in (x, y)))


@pytest.mark.parametrize(
    ("expr", "text"),
    [
        (op("+", op("*", a, 8), b), "a*8 + b"),
        (op("*", op("+", a, b), c), "(a + b)*c"),
        (op("-", a, op("-", b, c)), "a - (b - c)"),
        (op("-", op("-", a, b), c), "a - b - c"),
        (op("*", op("//", a, 8), 8), "(a // 8)*8"),
        (op("//", a, op("*", b, c)), "a // (b*c)"),
        (op("&", op("<=", 0, a), op("<", a, b)), "a >= 0 and a < b"),
        (ir.Select(op("<", a, b), op("<", b, c), build.TRUE), "b <= a or b < c"),
        (ir.Ramp(a, build.ONE, 8), "ramp(a, 1, 8)"),
        (build.const(0.1, ir.FLOAT32.with_lanes(4)), "broadcast(0.1, 4)"),
    ],
)
def test_expressions_have_few_parentheses(expr, text):
    assert show(expr) == text


def test_python_reads_printed_indices_as_the_ir_means_them():
    rng = np.random.default_rng(0)

    def grow(depth):
        if depth == 0:
            return [a, b, c, ir.Const(-3), ir.Const(5)][rng.integers(5)]
        name = rng.choice(["+", "-", "*", "//", "%", "&", "|", "^", "min"])
        return op(str(name), grow(depth - 1), ir.Const(7) if name in "//%" else grow(depth - 1))

    values = {a: 11, b: -4, c: 6}
    for _ in range(300):
        expr = grow(3)
        folded = ir.bottom_up(lambda x: ir.Const(values[x]) if x in values else x)(expr)
        if isinstance(folded, ir.Const):
            assert eval(show(expr), {v.name: n for v, n in values.items()}) == folded.value


def test_equal_expressions_are_one_object_even_after_pickling():
    assert op("+", a, 1) is op("+", a, 1)
    assert ir.Const(0.0, ir.FLOAT32) is not ir.Const(-0.0, ir.FLOAT32)
    first, second = pickle.loads(pickle.dumps((op("+", a, 1), op("*", op("+", a, 1), 2))))
    assert second.a is first
    with pytest.raises(AttributeError):
        first.op = "-"


def test_long_indices_are_broken_into_named_parts():
    lines = listing(irlab.lower(*gallery.gathered_resize()).function)
    assert max(len(line.text) for line in lines) <= 100
    assert any(line.text.startswith("X.at := ") for line in lines)
    assert lines[-1].text.endswith("= X[X.at]")


def test_a_conditional_load_is_not_named_above_its_condition():
    A = te.placeholder((50,), name="a_tensor_with_a_long_name")
    B = te.compute(
        (50,),
        lambda i: te.if_then_else(i > 2, A[i - 1] + A[i - 2] + A[i - 3], A[i + 1] * A[i + 2]),
        name="B",
    )
    lines = listing(irlab.lower(te.create_schedule(B.op), [A, B]).function)
    reading = [line.text for line in lines if f"{A.name}[" in line.text]
    assert len(reading) == 1
    assert "if_then_else(i > 2" in reading[0]


def test_names_that_clash_or_are_odd_stay_apart():
    n = te.var("n")
    A = te.placeholder((n,), name='x "y"\n')
    B = te.compute((n,), lambda n: A[n] + 1)
    C = te.compute((n,), lambda n: B[n] * 2)
    low = irlab.lower(te.create_schedule(C.op), [A, C])
    assert set(low.bounds) == {"compute", "compute_1"}
    assert "for n_1 in range(n):" in str(low)
    assert '`x "y"\\n`[' in str(low)


def test_names_longer_than_a_back_end_keeps_stay_apart():
    A = te.placeholder((4,), name="x" * 300)
    B = te.compute((4,), lambda i: A[i] + 1, name="x" * 300)
    kernel = irlab.build(te.create_schedule(B.op), [A, B])
    np.testing.assert_array_equal(kernel(np.arange(4, dtype="float32")), [1, 2, 3, 4])
