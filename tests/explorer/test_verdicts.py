"""What the explorer and sweeps say of a result they cannot judge, or a kernel too large to run."""

import numpy as np
import pytest

import irlab
from irlab import te
from irlab.explorer.session import versions
from tests.explorer.user import User


def tipping(factor=4):
    """Rounding can tip its comparison wherever the input is 0."""
    A = te.placeholder((8,), name="A")
    B = te.compute((8,), lambda i: te.exp(A[i]) < 1, name="B")
    s = te.create_schedule(B.op)
    s[B].split(B.op.axis[0], factor=factor)
    return s, [A, B]


@pytest.mark.parametrize(
    ("zeros", "verdict"), [(0, "correct"), (3, "partly undecided"), (8, "undecided")]
)
def test_undecided_is_told_from_correct(zeros, verdict):
    inputs = [np.float32(np.arange(8) >= zeros)]
    w = irlab.explore(*tipping(), inputs=inputs)
    assert w.result.verdict == verdict and repr(w.result).startswith(f"Result({verdict},")
    assert User(w).text(".verdict .value").endswith(verdict.capitalize())

    found = irlab.sweep(tipping, {"factor": [2, 4]}, inputs=inputs, budget=0, progress=False)
    for row in found.rows:
        assert row.seconds and row.undecided == zeros and row.ok == (zeros < 8)
        assert ("undecided" in repr(row)) == (zeros > 0)
    assert repr(found).startswith(f"2 points, 2 {verdict}." if zeros else "2 points. Best")
    assert (found.best is None) == (">?<" in found.svg()) == (zeros == 8)


@pytest.mark.parametrize("n", [16_000, 200_000])
def test_a_kernel_with_a_vast_intermediate_is_not_run_unasked(monkeypatch, n):
    compiled, compile_lowering = [], versions.compile_lowering
    monkeypatch.setattr(
        versions, "compile_lowering", lambda low: compiled.append(low) or compile_lowering(low)
    )
    A = te.placeholder((n,), "int32", name="A")
    P = te.compute((n, n), lambda i, j: A[i] * A[j], name="P")
    C = te.compute((n,), lambda i: P[i, i] + P[i, n - 1 - i], name="C")
    s = te.create_schedule(C.op)
    s[P].compute_inline()
    user = User(w := irlab.explore(s, [A, C]))
    w.pin()  # which waits for the baseline too
    assert w.result.ok and user.text(".speed-up .value") == "—" != user.text(".rate .value")
    if n > 100_000:
        w.toggle(0)
        assert w.result.verdict == "not checked" and "take 160.0 GB" in w.result.message
    assert len(compiled) == 1
