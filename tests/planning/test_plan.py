"""The plan says where everything is computed and stored, or which step is at fault, with no IR."""

import dataclasses

import pytest

import irlab
from irlab import te
from irlab.analysis.operations import float_operations
from irlab.definition.expr import node_of
from irlab.driver.request import checked_request
from irlab.planning.plan import Refusal
from irlab.planning.planner import plan


def blur(rows=50):
    X = te.placeholder((rows + 2, 72), name="X")
    bx = te.compute((rows + 2, 70), lambda y, x: X[y, x] + X[y, x + 1] + X[y, x + 2], name="bx")
    Y = te.compute((rows, 70), lambda y, x: bx[y, x] + bx[y + 1, x] + bx[y + 2, x], name="Y")
    return te.create_schedule(Y.op), X, bx, Y


def planned(s, args, target="x86-avx2"):
    return plan(checked_request(s._state, args, None, irlab.get_target(target), True, "main"))


def test_it_is_a_tree_of_loops_with_a_region_for_each_tensor():
    s, X, bx, Y = blur()
    strips, _ = s[Y].split(Y.op.axis[0], factor=10)
    s[bx].compute_at(s[Y], strips)
    found = planned(s, [X, Y])

    (root,) = found.nests_at(None)
    outer, *inner = root.levels.values()
    assert [(x.axis.name, x.loop.stop.value) for x in (outer, *inner)] == [
        ("y.outer", 5),
        ("y.inner", 10),
        ("x", 70),
    ]
    assert [nest.name for nest in found.nests_at(outer)] == ["bx"]
    assert not any(map(found.nests_at, inner))
    assert found.storage[bx].level is outer
    assert [(str(x.start), str(x.extent)) for x in found.storage[bx].region] == [
        ("y.outer*10", "12"),
        ("0", "70"),
    ]
    with pytest.raises(dataclasses.FrozenInstanceError):
        root.where = None


def test_operations_count_what_is_computed_again():
    n = te.size_var("n")
    s, X, bx, Y = blur(n)
    assert float_operations(planned(s, [X, Y]), {node_of(n): 50}) == 2 * 70 * (52 + 50)
    s[bx].compute_at(s[Y], Y.op.axis[0])
    assert float_operations(planned(s, [X, Y]), {node_of(n): 50}) == 2 * 70 * (3 * 50 + 50)


def symbolic_vector(s, X, bx, Y):
    s[Y].vectorize(Y.op.axis[0])


def rounded_output(s, X, bx, Y):
    s[Y].split(Y.op.axis[1], factor=8, tail="round_up")


def needless_prefetch(s, X, bx, Y):
    s[Y].prefetch(X, Y.op.axis[0], 1)


def padded_output(s, X, bx, Y):
    s[Y].storage_align(Y.op.axis[0], 8, 1)


@pytest.mark.parametrize(
    "take", [symbolic_vector, rounded_output, needless_prefetch, padded_output]
)
def test_a_refusal_has_the_step_and_the_error_that_lower_raises(take):
    s, X, bx, Y = blur(te.size_var("n"))
    take(s, X, bx, Y)
    refusal = planned(s, [X, Y])
    assert isinstance(refusal, Refusal)
    assert refusal.step is s.steps[-1]
    with pytest.raises(irlab.ScheduleError) as raised:
        irlab.lower(s, [X, Y])
    assert str(raised.value) == str(refusal.error)
