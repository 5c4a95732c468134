"""An error about one of several tensors that share a name says which one it means."""

import re
from pathlib import Path

import numpy as np
import pytest

import irlab
from irlab import te

left = te.placeholder((4,))
right = te.placeholder((4,), "int32")
k = te.reduce_axis((0, 4), name="k")
doubled = te.compute((4,), lambda i: left[i] * 2)
total = te.compute((), lambda: te.sum(doubled[k], axis=k))
picked = te.compute((4,), lambda i: doubled[right[i]] + total[()])
stray = te.compute((4,), lambda i: left[i] - 5)
ARGS = [left, right, picked]


def defined(variable):
    lines = Path(__file__).read_text(encoding="utf-8").splitlines()
    number = next(at for at, line in enumerate(lines, 1) if line.startswith(f"{variable} = "))
    return f"defined in test_unnamed.py, line {number}."


def lowered(args, step=lambda s: None, **options):
    s = te.create_schedule(picked.op)
    step(s)
    return irlab.lower(s, args, **options)


@pytest.mark.parametrize(
    ("mistake", "start", "meant"),
    [
        (lambda: lowered([*ARGS, stray]), "compute_1 is in args", "stray"),
        (lambda: lowered([left, picked]), "The computation reads the input placeholder_1", "right"),
        (lambda: lowered([left, right, total]), "The output compute_2", "picked"),
        (lambda: lowered(ARGS, binds={right: te.decl_buffer((4,))}), "placeholder_1", "right"),
        (lambda: lowered(ARGS, binds={total: te.decl_buffer(())}), "binds has compute_2", "total"),
        (lambda: lowered(ARGS, lambda s: s[total].compute_inline()), "s[compute", "total"),
        (
            lambda: lowered(ARGS, lambda s: s[stray]),
            "There is no such stage: this compute",
            "stray",
        ),
        (
            lambda: lowered([*ARGS, doubled], lambda s: s[doubled].compute_inline()),
            "s[compute_1",
            "doubled",
        ),
    ],
)
def test_a_definition_or_a_step(mistake, start, meant):
    with pytest.raises(irlab.Error) as caught:
        mistake()
    message, name = str(caught.value), re.search(r"\b(compute|placeholder)(_\d)?\b", start)[0]
    assert message.startswith(start)
    assert re.search(rf"Here {name} is (?:(?!Here).)*{re.escape(defined(meant))}", message), message


def test_a_tensor_that_is_listed_twice():
    with pytest.raises(irlab.DefinitionError, match=r"as args\[1\] and as args\[3\]"):
        lowered([*ARGS, right])


def test_a_call():
    kernel = irlab.build(te.create_schedule(picked.op), ARGS)
    a, at = np.ones(4, "float32"), np.int32([0, 1, 2, 9])
    for arrays, message in [
        ((a, a), "placeholder_1 (args[1]) must be int32"),
        ((a[:3], at), "placeholder (args[0]) has extent 3"),
        ((a, at, a), "The output compute (args[2]) overlaps placeholder (args[0])"),
        ((a, at), "compute (args[2]) reads compute_1 (`placeholder[i] * 2.0`) at index 9"),
    ]:
        with pytest.raises(irlab.Error, match=re.escape(message)):
            kernel(*arrays)


def test_a_name_that_is_not_shared_needs_no_explaining():
    with pytest.raises(irlab.DefinitionError, match=r"input placeholder, which .* Add it\.$"):
        irlab.lower(te.create_schedule(stray.op), [stray])


def test_a_wrong_result():
    s = te.create_schedule([doubled.op, stray.op])
    s.add_pass(irlab.Pass("drop_last", lambda body: body[:-1]))
    assert "compute_1 (args[2])" in irlab.check(s, [left, doubled, stray]).message
