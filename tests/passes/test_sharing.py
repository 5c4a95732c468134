"""A value that both sides of a choice use is lowered once, however long the chain of choices."""

import numpy as np
import pytest

import irlab
from irlab import ir, te
from irlab.ir.visit import node_count

ROUNDS = 40
CHOICES = {
    "in the condition": lambda where, x, y, n: where(x % 2 == 0, x // 2, x * 3 + 1),
    "on both sides": lambda where, x, y, n: where(y > n, x + y, x * 3),
    "on every side": lambda where, x, y, n: where(y > n, where(y < 2 * n, x + 1, x - y), x * 3),
    "after the choice": lambda where, x, y, n: where(y > n, x * 2, y) + x,
}


def in_one_formula(choice, table, Y):
    def formula(i):
        x = table(i)
        for n in range(ROUNDS):
            x = choice(te.if_then_else, x, Y[i], n)
        return x

    return te.create_schedule(te.compute((21,), formula, name="out"))


def in_inlined_stages(choice, table, Y):
    stages = [te.compute((21,), table, name="x")]
    for n in range(ROUNDS):
        formula = lambda i, n=n: choice(te.if_then_else, stages[-1][i], Y[i], n)  # noqa: E731
        stages.append(te.compute((21,), formula, name=f"x{n}"))
    s = te.create_schedule(stages[-1])
    for stage in stages[:-1]:
        s[stage].compute_inline()
    return s


@pytest.mark.parametrize("written", [in_one_formula, in_inlined_stages])
@pytest.mark.parametrize("name", CHOICES)
def test_a_chain_of_choices_stays_small_and_right(name, written):
    Table, Y = te.placeholder((60,), "int32", name="Table"), te.placeholder((21,), "int32", "Y")
    s = written(CHOICES[name], lambda i: Table[Y[i]], Y)
    out = s.outputs[0].output(0)
    s[out].vectorize(s[out].split(out.op.axis[0], factor=8)[1])
    kernel = irlab.build(s, [Table, Y, out])

    table, y = np.arange(60, dtype="int32") * 7, np.arange(21, dtype="int32") * 2
    want = table[y]
    for n in range(ROUNDS):
        want = CHOICES[name](np.where, want, y, n)
    np.testing.assert_array_equal(kernel(table, y), want)
    for stmt in ir.statements(kernel.lowering.function.body):
        assert node_count(*ir.expressions(stmt)) < 40 * ROUNDS
    with pytest.raises(irlab.BoundsError, match="Table"):
        kernel(table, y + 30)


def vectorized(out, args, inlined=()):
    s = te.create_schedule(out)
    for stage in inlined:
        s[stage].compute_inline()
    s[out].vectorize(s[out].split(out.op.axis[0], factor=8)[1])
    return irlab.build(s, [*args, out])


def test_a_value_that_no_single_condition_decides():
    def rounds(where, x, i):
        for n in range(ROUNDS):
            x = where(i > n % 5, x + 1, 2) * where(i < 17, x - n, 3)
        return x

    A = te.placeholder((20,), "int32", name="A")
    out = te.compute(
        (21,), lambda i: te.if_then_else(i > 0, rounds(te.if_then_else, A[i - 1], i), 0)
    )
    a = np.arange(20, dtype="int32")
    np.testing.assert_array_equal(vectorized(out, [A])(a), [0, *rounds(np.where, a, a + 1)])


def test_a_chain_of_inlined_padded_stencils():
    def blurred(x):
        left = lambda i: te.if_then_else(i > 0, x[i - 1], 0)  # noqa: E731
        return te.compute((21,), lambda i: left(i) + x[i] + te.if_then_else(i < 20, x[i + 1], 0))

    stages = [te.placeholder((21,), "int32", name="A")]
    a = want = np.arange(21, dtype="int32")
    for _ in range(10):
        stages.append(blurred(stages[-1]))
        want = np.convolve(want, np.ones(3, "int32"), "same")
    np.testing.assert_array_equal(vectorized(stages[-1], stages[:1], stages[1:-1])(a), want)
