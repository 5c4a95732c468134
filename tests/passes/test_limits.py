"""Input up to a stated limit compiles, and input past it is refused in the user's terms."""

import numpy as np
import pytest

import irlab
from irlab import limits, te


def mapped(n, formula):
    A = te.placeholder((n,), "int32", name="A")
    B = te.compute((n,), lambda i: formula(A[i]), name="B")
    return te.create_schedule(B.op), [A, B]


@pytest.mark.parametrize(
    ("step", "limit"), [("unroll", limits.MAX_UNROLLED_STATEMENTS), ("vectorize", limits.MAX_LANES)]
)
def test_a_million_copies_are_refused(step, limit):
    s, args = mapped(10**6, lambda x: x + 1)
    getattr(s[args[1]], step)(args[1].op.axis[0])
    with pytest.raises(irlab.ScheduleError, match=rf"{step}\(i\).*limit of {limit}"):
        irlab.lower(s, args)


def nested(depth):
    def formula(x):
        total = x
        for n in range(depth):
            total = total * 3 if n % 2 else total + x
        return total

    return formula


def test_the_deepest_expression_compiles_prints_and_runs():
    formula = nested(limits.MAX_EXPRESSION_DEPTH - 2)
    s, args = mapped(8, formula)
    s[args[1]].vectorize(args[1].op.axis[0])
    kernel, a = irlab.build(s, args), np.arange(8, dtype="int32")
    np.testing.assert_array_equal(kernel(a), formula(a))
    assert max(map(len, str(kernel.lowering).splitlines())) < 120
    assert irlab.check(s, args).ok


def test_a_deeper_expression_is_refused():
    with pytest.raises(irlab.DefinitionError, match=r"In B.*limit of 1000 levels"):
        mapped(8, nested(limits.MAX_EXPRESSION_DEPTH))


def stencil_chain(stages):
    tensors = [te.placeholder((stages + 4,), "int32", name="A")]
    for n in range(stages):
        last = tensors[-1]
        step = te.compute((last.shape[0] - 1,), lambda i, x=last: x[i] + x[i + 1], name=f"T{n}")
        tensors.append(step)
    return te.create_schedule(tensors[-1].op), tensors


def inlined(tensors):
    s = te.create_schedule(tensors[-1].op)
    for tensor in tensors[1:-1]:
        s[tensor].compute_inline()
    return s, [tensors[0], tensors[-1]]


def test_an_inlined_element_that_is_read_again_and_again_is_one_value():
    a = want = np.arange(44, dtype="int32")
    for _ in range(40):
        want = want[:-1] + want[1:]
    np.testing.assert_array_equal(irlab.build(*inlined(stencil_chain(40)[1]))(a), want)


def test_inlining_that_explodes_is_refused():
    tensors = [te.placeholder((64,), name="A")]
    for n in range(30):
        x = tensors[-1]
        blur = te.compute((64,), lambda i, x=x: x[te.max(i - 1, 0)] + x[te.min(i + 1, 63)], f"T{n}")
        tensors.append(blur)
    with pytest.raises(irlab.ScheduleError, match=r"compute_inline.*limit"):
        irlab.lower(*inlined(tensors))


def additions(count):
    tensors = [te.placeholder((4,), name="A")]
    for n in range(count):
        tensors.append(te.compute((4,), lambda i: tensors[-1][i] + 1, name=f"T{n}"))
    return inlined(tensors)


def test_an_inlined_stage_adds_only_its_own_depth():
    count = limits.MAX_EXPRESSION_DEPTH - 2
    assert irlab.build(*additions(count))(np.zeros(4, "float32")).tolist() == [count] * 4
    with pytest.raises(irlab.ScheduleError, match=r"compute_inline.*limit of 1000 levels"):
        irlab.lower(*additions(count + 1))


def test_a_long_chain_of_stages_compiles():
    s, tensors = stencil_chain(200)
    a = want = np.arange(204, dtype="int32")
    for _ in range(200):
        want = want[:-1] + want[1:]
    np.testing.assert_array_equal(irlab.build(s, [tensors[0], tensors[-1]])(a), want)


def inlined_shuffles(stages):
    tensors = [te.placeholder((24,), "int32", name="A")]
    for n in range(stages):
        tensors.append(te.compute((24,), lambda i: tensors[-1][i % 4 * 6 + i // 4], name=f"T{n}"))
    return inlined(tensors)


@pytest.mark.parametrize("stages", [10, 60])
def test_an_index_that_each_inlined_stage_uses_twice_is_one_value(stages):
    a = want = np.arange(24, dtype="int32")
    for _ in range(stages):
        want = want.reshape(4, 6).T.ravel()
    np.testing.assert_array_equal(irlab.build(*inlined_shuffles(stages))(a), want)
