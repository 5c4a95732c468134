"""The evaluator, on what neither the interpreter's tests nor the pictures' reach."""

import numpy as np
import pytest

from irlab import ir
from irlab.ir import build
from irlab.ir.evaluate import Unknown, evaluate

i, missing = ir.Var("i"), ir.Var("missing")
A = ir.Buffer("A", ir.INT32, [ir.Const(2), ir.Const(3)])
a = np.arange(10, 16, dtype="int32").reshape(2, 3)


def test_only_the_chosen_side_needs_to_be_known():
    choice = ir.Select(build.less(i, 3), build.add(i, 1), missing)
    assert evaluate(choice, {i: 2}) == 3
    with pytest.raises(Unknown):
        evaluate(choice, {i: 3})


def test_lanes_that_are_masked_or_outside_read_as_zero():
    lanes = ir.Ramp(i, build.ONE, 4)
    mask = ir.Binary("!=", lanes, build.const(1, lanes.type))
    assert evaluate(ir.Load(A, (build.ONE, lanes), mask), {i: 0, A: a}) == [13, 0, 15, 0]
    assert evaluate(ir.Load(A, (lanes,)), {i: -2, A: a[::-1]}) == [11, 12, 13, 14]
    assert evaluate(ir.ArrayInfo(A, "strides", 0), {A: a[::-1]}) == -3


def test_shared_values_are_not_kept_from_one_evaluation_to_the_next():
    value = i
    for _ in range(3000):
        value = build.floormod(build.add(value, value), 1009)
    assert [evaluate(value, {i: n}) for n in (1, 2)] == [pow(2, 3000 + n, 1009) for n in (0, 1)]


def test_indices_wrap_in_every_lane():
    assert evaluate(ir.Ramp(i, build.ONE, 2), {i: (1 << 63) - 1}) == [(1 << 63) - 1, -(1 << 63)]


def test_every_nan_is_one_constant():
    assert ir.Const(float("nan"), ir.FLOAT32) is ir.Const(float("-nan"), ir.FLOAT32)
