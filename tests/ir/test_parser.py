"""Listings parse back to the same program, and bad text is refused at its line."""

import ctypes
import math
import pickle
import random
import re

import numpy as np
import pytest

import irlab
from irlab import gallery, ir, te
from irlab.ir import build
from irlab.ir.listing import listing
from irlab.ir.parser.tokens import MAX_CHARACTERS, MAX_LINES
from tests.agreement import numbers
from tests.fuzz.text import round_trip

DOUBLE = """\
def main(A: float32[8], B: float32[8]) -> B after tails:
    assert A.strides[0] == 1
    assert B.strides[0] == 1
    for i in range(8):
        B[i] = A[i] * 2.0"""
EIGHT = np.arange(8, dtype="float32")


def with_line(number, line):
    lines = DOUBLE.split("\n")
    lines[number - 1] = line
    return "\n".join(lines)


def stored(value):
    return with_line(5, f"        B[i] = {value}")


def parsed(lowering, stage):
    return irlab.parse(str(lowering.snapshots[stage]), lowering.externs)


def test_the_listing_is_what_lowering_prints():
    A = te.placeholder((8,), name="A")
    B = te.compute((8,), lambda i: A[i] * 2, name="B")
    assert str(irlab.lower(te.create_schedule(B), [A, B]).snapshots["tails"]) == DOUBLE
    snapshot = irlab.parse(DOUBLE.replace("* 2.0", "* 3.0"))
    assert snapshot.name == "tails"
    for run in (snapshot.run, irlab.build(snapshot), pickle.loads(pickle.dumps(snapshot)).run):
        np.testing.assert_array_equal(run(EIGHT), EIGHT * 3)


@pytest.mark.parametrize("target", ["host", "spirv"])
@pytest.mark.parametrize("name", ["csr_matmul", "matmul", "softmax"])
def test_every_stage_parses_back(name, target):
    example = getattr(gallery, name)()
    round_trip(irlab.lower(example.s, example.args, **{**example.options, "target": target}))


ODD_NAMES = ["for", "min", "range", "float32", "inf", "require", "extern", "likely", "part", "live"]
ODD_NAMES += ["A.shape", "a.0", "ﬁ", "fi", "`", "\\", "'\"", "a\nb", "# c", " ", "\xa0"]
ODD_NAMES += ["after", "allocate", "mask", "prefetch", "x.at", "²", "n_1"]


@pytest.mark.parametrize("name", ODD_NAMES, ids=ascii)
def test_anything_may_have_any_name(name):
    n, x = te.size_var(name), te.var(name, "float32")
    A, picks = te.placeholder((n, 3), name=name), te.placeholder((n,), "int32", name=name)
    k = te.reduce_axis((0, 3), name=name)
    B = te.compute((n,), lambda i: te.sum(A[picks[i], k] * x, axis=k), name=name)
    C = te.compute((n,), lambda i: B[i] + 1, name=name)
    s = te.create_schedule(C)
    s[B].vectorize(k)
    low = irlab.lower(s, [A, picks, C, x], name=name)
    round_trip(low)
    a, order = numbers((4, 3)), np.array([3, 0, 2, 2], "int32")
    np.testing.assert_array_equal(parsed(low, "storage").run(a, order, 2), a[order].sum(1) * 2 + 1)


def test_names_that_only_look_alike_stay_apart():
    A, B = te.placeholder((8,), name="ﬁ"), te.placeholder((8,), name="fi")
    C = te.compute((8,), lambda i: A[i] - B[i])
    low = irlab.lower(te.create_schedule(C), [A, B, C])
    np.testing.assert_array_equal(parsed(low, "storage").run(EIGHT * 3, EIGHT), EIGHT * 2)


def random_expression(rng, type, depth, A):
    """Any legal scalar expression, with no folding. `A` has an input of each type."""

    def grow(of=type):
        return random_expression(rng, of, depth - 1, A)

    kind = rng.choice(["const", "load"] if depth <= 0 else ["const", "cast", "select", *["op"] * 3])
    if kind == "const":
        floats = [0.1, -0.0, math.nan, -math.inf, 1e-45, 7.038531e-26]
        return build.const(rng.choice([0, 1, -3, 1 << 62, *floats * type.is_float]), type)
    if kind == "load":
        return ir.Load(A[type], (build.ZERO,))
    if kind == "cast":
        return ir.Cast(grow(rng.choice(list(A))), type)
    if kind == "select":
        return ir.Select(grow(ir.BOOL), grow(), grow())
    if rng.random() < 0.2:
        return ir.Unary(rng.choice("-" * (type != ir.BOOL) + "~" * (not type.is_float)), grow())
    if type == ir.BOOL and rng.random() < 0.4:
        compared = rng.choice([x for x in A if x != ir.BOOL])
        return ir.Binary(rng.choice(["<", "<=", "==", "!="]), grow(compared), grow(compared))
    ops = ["&", "|", "^", "=="] if type == ir.BOOL else ["+", "-", "*", "min", "truncmod"]
    ops += ["/"] * type.is_float + ["//", "%", "<<", ">>", "&", "|", "^"] * type.is_integer
    return ir.Binary(rng.choice(ops), grow(), grow())


def test_any_expression_keeps_its_text_and_its_value():
    types = ir.BOOL, ir.INDEX, ir.Type("uint", 8), ir.INT64, ir.FLOAT16, ir.FLOAT32, ir.FLOAT64
    A = {type: ir.Buffer(f"A_{type}", type, ()) for type in types}
    values = [np.array(5, type.numpy_name) for type in types]
    for rng in map(random.Random, range(250)):
        B = ir.Buffer("B", rng.choice(types), ())
        body = (ir.Store(B, (build.ZERO,), random_expression(rng, B.type, 4, A)),)
        function = ir.Function("f", (*A.values(), B), (B,), (), body, True, stage="storage")
        printed = irlab.Snapshot("storage", function, True)
        again = irlab.parse(str(printed))
        assert str(again) == str(printed)
        assert repr(again.run(*values)) == repr(printed.run(*values)), printed


@pytest.mark.parametrize(("lazy", "text"), [(True, " and "), (False, " & ")])
def test_and_is_lazy_and_the_ampersand_is_not(lazy, text):
    snapshot = irlab.parse(stored(f"float32((i < 7){text}(A[i + 1] > 2.0))"))
    assert text in str(snapshot)
    if lazy:
        assert snapshot.run(EIGHT).tolist() == [0, 0, 1, 1, 1, 1, 1, 0]
    else:
        with pytest.raises(irlab.BoundsError):
            snapshot.run(EIGHT)


@pytest.mark.parametrize("under_a_condition", [False, True])
def test_a_shared_value_is_printed_and_read_once(under_a_condition):
    def lowered(rounds):
        def mixed(i):
            x = A[i - 1] if under_a_condition else A[i]
            for number in range(rounds):
                x = x ^ (x << 13 if number % 2 else x >> 7)
            return te.if_then_else(i > 0, x, 0) if under_a_condition else x

        A = te.placeholder((4,), "uint32", name="A")
        B = te.compute((4,), mixed, name="B")
        return irlab.lower(te.create_schedule(B), [A, B])

    def value(function):
        return next(x.value for x in ir.statements(function.body) if isinstance(x, ir.Store))

    small, large = lowered(20), lowered(200)
    again = parsed(large, "storage")
    assert len(str(large)) < 15 * len(str(small))
    assert len(repr(value(large.function))) < 15 * len(repr(value(small.function)))
    assert len({len(list(ir.subexpressions(value(x.function)))) for x in (large, again)}) == 1
    a = np.arange(4, dtype="uint32")
    np.testing.assert_array_equal(again.run(a), large.snapshots["storage"].run(a))


def test_the_deepest_programs_need_no_more_of_pythons_stack():
    loops = [f"{'    ' * n}for i{n} in range(1):\n" for n in range(1, 200)]
    text = f"def f(B: int32[1]) -> B:\n{''.join(loops)}{'    ' * 200}B[0] = 0{' + 1' * 1200}"
    snapshot = irlab.parse(text)
    assert str(irlab.parse(str(snapshot))) == str(snapshot)
    assert snapshot.run().tolist() == [1200]


def test_messages_layouts_and_labels_survive():
    n = te.size_var("n")
    A, picks = te.placeholder((n, 4), name="A"), te.placeholder((2,), "int32", name="A")
    B = te.compute((2, 4), lambda i, j: A[picks[i], j], name="B")
    binds = {
        A: te.decl_buffer(A.shape, buffer_type="auto_broadcast"),
        B: te.decl_buffer(B.shape, data_alignment=64),
    }
    low = irlab.lower(te.create_schedule(B), [A, picks, B], binds=binds)
    a, good = numbers((3, 4)), np.array([2, 0], "int32")
    room = np.zeros(9, "float32")
    skewed = room[room.ctypes.data % 64 == 0 :][:8].reshape(2, 4)
    again = parsed(low, "storage")
    for values in [
        (a[:, :3], good),
        (a, good[:1]),
        (a, good + 1),
        (a, good, skewed),
        (a, good[::-1]),
    ]:
        with pytest.raises(irlab.Error) as original:
            low.snapshots["storage"].run(*values)
        with pytest.raises(original.type, match=re.escape(str(original.value))):
            again.run(*values)
    np.testing.assert_array_equal(again.run(a[:, :1], good), a[good][:, [0] * 4])
    assert str(irlab.parse(str(low).replace(" ", "\xa0"))) == str(low)
    (folded,) = [line for line in listing(low.function) if line.folded]
    assert folded.text.endswith(folded.folded) and "check the arrays" in folded.folded


def test_an_intrinsic_and_its_externs_are_part_of_the_text():
    a = te.placeholder((2, 4), name="in")
    b = te.compute((2, 4), lambda i, j: a[i, j] * 2, name="code")
    strided = {
        x: te.decl_buffer(x.shape, strides=[te.var("s"), 1], offset_factor=4) for x in (a, b)
    }

    def code(ins, outs):
        pointers = ins[0].access_ptr("r"), outs[0].access_ptr("w")
        return te.call_extern("int32", "min", *pointers, ins[0].strides[0], outs[0].strides[0])

    @ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.POINTER(ctypes.c_float)] * 2, *[ctypes.c_int64] * 2)
    def double(source, target, source_stride, target_stride):
        for i, j in np.ndindex(2, 4):
            target[i * target_stride + j] = source[i * source_stride + j] * 2
        return 0

    A = te.placeholder((4, 12), name="A")
    B = te.compute((4, 8), lambda i, j: A[i, j] * 2, name="B")
    s = te.create_schedule(B)
    s[B].tensorize(s[B].tile(*B.op.axis, 2, 4)[2], te.decl_tensor_intrin(b, code, "a b", strided))
    low, x = irlab.lower(s, [A, B], externs={"min": double}), numbers((4, 12))
    round_trip(low)
    for stage in ("bounds", "storage"):
        kernel = irlab.build(parsed(low, stage))
        assert "extern(int32, min(" in str(kernel.lowering)
        np.testing.assert_array_equal(kernel(x), x[:, :8] * 2)


PASTED = {
    "crlf": lambda text: text.replace("\n", "\r\n") + "\r\n",
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "trailing spaces": lambda text: text.replace("\n", " \t\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n  \n"),
    "comments": lambda text: "# (it's\n" + text.replace("\n", "  # ]`\n# x\n"),
    "tabs": lambda text: text.replace("    ", "\t"),
    "a tab among spaces": lambda text: text.replace("        ", "\t\t"),
    "two spaces": lambda text: text.replace("    ", "  "),
    "indented": lambda text: "   " + text.replace("\n", "\n   "),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "wrapped": lambda text: text.replace("A[i] * 2.0", "(A[i]\n* 2.0\n)"),
    "no checks": lambda text: text.replace("    assert", "    # assert"),
}


@pytest.mark.parametrize("how", PASTED)
def test_pasted_text_is_the_same_program(how):
    assert str(irlab.parse(PASTED[how](DOUBLE))) == DOUBLE


@pytest.mark.parametrize(
    ("value", "wanted"),
    [
        ("A[i] * 3", EIGHT * 3),
        ("1/4 * A[i]", EIGHT / 4),
        ("A[i] + sqrt(4)", EIGHT + 2),
        ("if_then_else(A[i] > 3, 1, -.5)", np.where(EIGHT > 3, 1, -0.5)),
        ("float32(2 <= i < 5)", (EIGHT >= 2) & (EIGHT < 5)),
        ("A[int32(A[i]) // 2 + i % 2]", EIGHT // 2 + EIGHT % 2),
        ("sum_lanes(A[ramp(0, 1, 4)] * A[i] + 1)", EIGHT * 6 + 4),
        ("1\n        B[i] += A[i]", EIGHT + 1),
    ],
)
def test_what_a_person_plainly_means_is_understood(value, wanted):
    np.testing.assert_array_equal(irlab.parse(stored(value)).run(EIGHT), wanted)


@pytest.mark.parametrize(
    ("line", "text", "complaint"),
    [
        (5, "        B[i] = Aa[i]", "Aa is not defined.*\n.*\nDid you mean A?"),
        (5, "        B[i] = A[i] * i", "float32 and index"),
        (5, "        B[i] = A[1.5]", "index cannot hold 1.5"),
        (5, "        B[i] = A[i, 0]", "takes 1 index"),
        (5, "        B[i] = A", "needs an index"),
        (5, "        B[i] = 1e39", "float32 cannot hold"),
        (5, "        B[i] = A[9223372036854775808]", "index cannot hold"),
        (5, "        B[i] = A[i] ** 2", "Expected a value"),
        (5, "        B[i] = A[i] $", "no meaning"),
        (5, "        B[i] = A[ramp(0, 1, 2000)]", "1 to 1024 lanes"),
        (5, "        B[i] = __import__('os').abort()", "no function __import__"),
        (5, r"        `\ud800` = 1", "not valid Unicode"),
        (5, "        A[i] = 1", "A is an input"),
        (5, "        A[i] + 1", "not used"),
        (5, "        A = 1", "cannot be changed"),
        (5, "        T = allocate(float32[i])", "only on the arguments' sizes"),
        (5, "        B[i] = float32(A.shape[0])", "Only the prologue"),
        (4, "    for i in range(8:", "never closed"),
        (4, "    for i in range(8)", "Expected `:`"),
        (4, "    for i in range(0, 8, 2):", "no step"),
        (4, "    for i in vectorized(1, 8):", "from 0 to a constant"),
        (4, "    for i in bound(8, 'warp'):", "threadIdx.x"),
        (4, "    with within(0, range(8)) as i:", "ends at the guards stage"),
        (4, "    with tensorized(f.body):\n        i = 0", "no intrinsic f.body"),
        (4, "    if A[0]:", "must be bool"),
        (3, "      assert B.strides[0] == 1", "indentation"),
        (3, "    assert B.shape[1] == 1", r"no shape\[1\]"),
        (3, "    assert B.strides == (2,)", "signature says"),
        (1, "def main(A: float32[n], B: float32[8]) -> B:", "n is not defined"),
        (1, "def main(A: float32[8], A: float32[8]):", "A is defined twice"),
        (1, "def main(A: float33[8], B: float32[8]):", "Expected a type"),
        (1, "def main(A: float32[-8], B: float32[8]):", "No array"),
        (1, "def main(A: float32[8].aligned(3), B: float32[8]):", "power of two"),
        (1, "def main(A: float32[8], B: float32[8]) after lunch:", "no stage lunch"),
        (1, "def main(A: float32[8], B: float32[8]) for abacus:", "no back end"),
    ],
)
def test_a_mistake_is_shown_at_its_line(line, text, complaint):
    with pytest.raises(irlab.ParseError, match=complaint) as caught:
        irlab.parse("\r\n# Blank lines and comments count.\r\n" + with_line(line, text))
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.line == line + 2
    assert f"Line {line + 2}:" in str(error) and text.split("\n")[0].strip() in str(error)


@pytest.mark.parametrize("text", ["", "\n# nothing\n", "def f():", "\0", b"def f():\n pass", None])
def test_what_is_no_listing_at_all_is_refused(text):
    with pytest.raises(irlab.ParseError) as caught:
        irlab.parse(text)
    assert caught.value.line >= 1


def nested(head, depth):
    blocks = "".join(f"{' ' * n}{head}:\n" for n in range(1, depth))
    return f"def f():\n{blocks}{' ' * depth}pass"


@pytest.mark.parametrize(
    "make",
    [
        lambda: DOUBLE + " " * MAX_CHARACTERS,
        lambda: DOUBLE + "\n" * MAX_LINES,
        lambda: stored("(" * 1_000_000),
        lambda: stored("-" * 5000 + "A[i]"),
        lambda: stored("A[i]" + " + 1" * 5000),
        lambda: stored("A[i]" + " + 1" * 1_000_000),
        lambda: stored("1" * 5000),
        lambda: nested("for i in range(2)", 250),
        lambda: nested("if True", 700),
    ],
)
def test_text_past_a_limit_is_refused(make):
    with pytest.raises(irlab.ParseError, match="limit") as caught:
        irlab.parse(make())
    assert len(str(caught.value)) < 1000


def test_parsed_statements_know_their_line_and_tensor():
    low = irlab.lower(*gallery.softmax())
    function = parsed(low, "bounds").function
    body = set(ir.statements(function.body))
    lines = {x.stmt: n for n, x in enumerate(listing(function), 1) if x.stmt in body}
    assert all(stmt.origin.line == number for stmt, number in lines.items())
    assert {stmt.origin.tensor for stmt in body} <= low.bounds.keys()
