"""The architecture's claim: a new step or pass is one definition, and one line in a list."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

import irlab
from irlab import ir, te
from irlab.backends.cpu import backend
from irlab.definition.axes import Axis
from irlab.passes.base import lowering_pass
from irlab.passes.events import Note
from irlab.schedule import front
from irlab.schedule.methods import stage_method
from irlab.schedule.step import Step
from irlab.schedule.steps.loops.reorder import reordered
from irlab.search import moves


class Sink(Step):
    """Make a loop the innermost."""

    method = "sink"

    axis: Axis

    def rule(self, state, stage):
        leaf = stage.leaf(self.axis, self)
        order = [*(x for x in stage.leaves if x is not leaf), leaf]
        return state.updated(reordered(stage, self, order)), ()

    @classmethod
    def candidates(cls, state, stage, target):
        return (cls(stage.tensor, axis) for axis in stage.loops[:-1])


@pytest.fixture
def doubling():
    A = te.placeholder((4, 6), name="A")
    B = te.compute((4, 6), lambda i, j: A[i, j] * 2, name="B")
    return te.create_schedule(B.op), [A, B]


def test_a_new_step_prints_replays_is_offered_and_can_be_edited(monkeypatch, doubling):
    monkeypatch.setattr(front.Stage, "sink", stage_method(Sink), raising=False)
    s, (A, B) = doubling
    offered = moves.next_steps(s._state, s._state.producer(B), irlab.get_target("host"))
    assert "s[B].sink(i)" in map(str, offered)

    i, j = B.op.axis
    s[B].sink(i)
    assert repr(s).splitlines()[-1] == "s[B].sink(i)"
    assert irlab.check(*pickle.loads(pickle.dumps((s, [A, B])))).ok
    w = irlab.explore(s, [A, B])
    try:
        assert [x.name for x in w.schedule[B].leaf_iter_vars] == ["j", "i"]
        w.edit(0, axis=j)
        assert [x.name for x in w.schedule[B].leaf_iter_vars] == ["i", "j"]
    finally:
        w.close()


@lowering_pass("additions", "Doubling becomes an addition.")
def additions(function, ctx):
    @ir.bottom_up
    def rule(expr):
        match expr:
            case ir.Binary("*", x, ir.Const(2.0)) if x.type.is_float:
                ctx.report(Note("added", ir.Origin("B"), (f"{x} is added to itself.",)))
                return ir.Binary("+", x, x)
        return expr

    return replace(function, body=ir.rewrite_expressions(function.body, rule))


def test_a_new_pass_is_a_stage_with_a_summary_remarks_and_a_file(monkeypatch, doubling, tmp_path):
    first, *rest = backend.BACKEND.passes
    extended = replace(backend.BACKEND, passes=(first, additions, *rest))
    monkeypatch.setattr(backend, "BACKEND", extended)
    kernel = irlab.build(*doubling)

    assert "A[i, j] + A[i, j]" in str(kernel.lowering.snapshots["additions"])
    assert [(x.kind, x.snapshot) for x in kernel.lowering.remarks] == [("added", "additions")]
    assert "additions" in irlab.check(*doubling).checked
    np.testing.assert_array_equal(kernel(np.ones((4, 6), "float32")), np.full((4, 6), 2))
    files = {path.name: path for path in kernel.export(tmp_path)}
    assert any("additions" in name for name in files)
    assert "Doubling becomes an addition." in files["report.html"].read_text("utf-8")
