"""IR that a user's pass gets wrong is refused in the pass's name. Text meets the same rules."""

from dataclasses import replace

import pytest

import irlab
from irlab import ir, te
from irlab.ir import build

VECTOR = ir.Ramp(build.ZERO, build.ONE, 4)


def in_store(**changes):
    return lambda loop: replace(loop, body=(replace(loop.body[0], **changes),))


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda loop: replace(loop, stop=5), "must be an ir.Expr, not 5"),
        (lambda loop: loop.body[0], "i is not defined"),
        (lambda loop: replace(loop, body=loop.body[0]), "tuple of statements"),
        (lambda loop: replace(loop, var="i"), "ir.Var"),
        (lambda loop: replace(loop, kind="parallel"), "ir.LoopKind"),
        (lambda loop: replace(loop, kind=ir.LoopKind.VECTORIZED, start=build.ONE), "from 0"),
        (lambda loop: ir.If(build.ONE, (loop,)), "must be bool, not index"),
        (lambda loop: ir.Check(build.TRUE, "bounds", (build.ONE,) * 5), "at most 4"),
        (lambda loop: ir.Stmt(), "not one of the IR's nodes"),
        (lambda loop: ir.Allocate("T"), "ir.Buffer"),
        (in_store(value=build.ONE), "must be float32, not index"),
        (in_store(value=ir.Const("2", ir.FLOAT32)), "cannot hold"),
        (in_store(value=ir.Call("cbrt", (ir.Const(2.0, ir.FLOAT32),))), "no function cbrt"),
        (in_store(value=ir.Binary("%", *[ir.Const(2.0, ir.FLOAT32)] * 2)), "not take float32"),
        (in_store(indices=(VECTOR,)), "must be float32x4"),
        (in_store(indices=build.ZERO), "tuple"),
        (in_store(indices=()), "takes 1 index"),
        (in_store(mask=build.ONE), "mask of B must be bool"),
        (in_store(buffer=ir.Buffer("T", ir.FLOAT32, ())), "T is not defined"),
    ],
)
def test_a_malformed_statement_is_refused(change, complaint):
    A = te.placeholder((8,), name="A")
    B = te.compute((8,), lambda i: A[i] * 2, name="B")
    s = te.create_schedule(B)
    s.add_pass(irlab.Pass("mine", lambda body: (change(body[0]),), after="flatten"))
    with pytest.raises(irlab.ScheduleError, match=f"mine.*{complaint}"):
        irlab.build(s, [A, B])
