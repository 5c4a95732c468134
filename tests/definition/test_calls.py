"""What a definition asks of each call: `requires`, and the extents of `auto_broadcast`."""

import itertools

import numpy as np
import pytest

import irlab
from irlab import te
from tests.agreement import agree, numbers, vectorized

n, m = te.var("n"), te.var("m")


def test_a_requirement_is_checked_before_anything_is_written():
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[i], name="B", requires=[(n % 2 == 0, "n must be even.")])
    kernel, out = irlab.build(te.create_schedule(B.op), [A, B]), np.zeros(3, "float32")
    assert kernel(np.ones(2, "float32")).all()
    with pytest.raises(irlab.BoundsError, match=r"In B: n must be even\. In this call, n is 3\."):
        kernel(np.ones(3, "float32"), out)
    assert not out.any()


@pytest.mark.parametrize(
    ("requires", "message"),
    [
        ([n > 0], r"list of \(condition, message\)"),
        ([(te.placeholder((1,), name="A")[0] > 0, "")], r"A\[0\].* more than sizes"),
        ([(3 % 2 == 0, "It must be even.")], "In B: It must be even."),
    ],
)
def test_a_bad_requirement(requires, message):
    with pytest.raises(irlab.DefinitionError, match=message):
        te.compute((n,), lambda i: 0, name="B", requires=requires)


def stretching_sum(shape, *stretching):
    A, B = (te.placeholder(shape, name=name) for name in "AB")
    C = te.compute(shape, lambda i, j: A[i, j] + B[i, j], name="C")
    chosen = [x for x in (A, B, C) if x.name in stretching]
    binds = {x: te.decl_buffer(shape, buffer_type="auto_broadcast") for x in chosen}
    return vectorized(C, 4), [A, B, C], binds


@pytest.mark.parametrize("shape", [(3, 6), (n, m), (n, n + 3)], ids=str)
@pytest.mark.parametrize("stretching", ["A", "AB"])
def test_an_extent_of_one_stretches_to_what_is_declared(shape, stretching):
    s, args, binds = stretching_sum(shape, *stretching)
    kernel = irlab.build(s, args, binds=binds)
    shapes = [(3, 6), (1, 6), (3, 1), (1, 1)]
    for first, second in itertools.product(shapes, shapes if "B" in stretching else shapes[:1]):
        a, b, out = numbers(first), numbers(second, seed=1), np.zeros((3, 6), "float32")
        kernel(a, b, out)
        np.testing.assert_array_equal(out, np.broadcast_to(a + b, (3, 6)))
    a, b = numbers((1, 6)), numbers((3, 6), seed=1)
    agree(s, args, [a, b], a + b, binds=binds)
    assert irlab.check(s, args, inputs=[a, b], binds=binds).ok
    with pytest.raises(irlab.ArgumentError, match=r"has extent . on axis ., but it must be 1 or"):
        kernel(numbers((2, 6)), b)


def test_a_size_that_every_input_has_as_one_is_one():
    s, args, binds = stretching_sum((n, m), "A", "B")
    kernel = irlab.build(s, args, binds=binds)
    for first, second in [((1, 1), (1, 1)), ((1, 1), (1, 5)), ((2, 1), (1, 0))]:
        a, b = numbers(first), numbers(second, seed=1)
        np.testing.assert_array_equal(kernel(a, b), a + b, strict=True)


def test_an_output_never_stretches():
    s, args, binds = stretching_sum((3, 6), "C")
    with pytest.raises(irlab.ArgumentError, match="C has extent 1 on axis 0, but it must be 3"):
        irlab.build(s, args, binds=binds)(numbers((3, 6)), numbers((3, 6)), numbers((1, 6)))
