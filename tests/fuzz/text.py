"""Properties of the IR as text: every listing parses back, and no edit of one does harm."""

import re
import threading

import numpy as np
import pytest

import irlab
from irlab import ir
from irlab.backends.cpu.loader.externs import extern_caller
from irlab.checking.interpreter import TooMuchWork, interpret
from irlab.checking.memory import Fault, StrayAccess
from irlab.driver.kernel import compile_lowering
from irlab.driver.stages import stage_names
from irlab.ir.verify import verify
from irlab.runtime.arguments import bind
from tests.fuzz.externs import OddArgument

BUDGET = 50_000
TOKEN = re.compile(r"`[^`]*`|'[^']*'|[^\W\d][\w.]*|\d[\d.e]*|[-+*/%<>=!:]+|\S")
NUMBERS = [0, 1, 2, 3, -1, 7, 8, 16, 64, 1025, 1 << 31, 1 << 32, 1 << 62, (1 << 63) - 1, -(1 << 63)]
ALIKE = [
    ["+", "-", "*", "//", "%", "<<", ">>", "&"],
    ["<", "<=", ">", ">=", "==", "!="],
    ["and", "or"],
    ["min", "max"],
    ["=", ":="],
    ["range", "parallel", "vectorized", "unrolled"],
    ["allocate", "stack", "heap", "register"],
    ["float32", "float64", "float16", "int32", "int64", "uint8", "bool", "index", "float32x4"],
    ["any_lanes", "all_lanes"],
    ["True", "False"],
    ["assert", "require"],
    stage_names("cpu"),
]


def changed_snapshots(lowering):
    return [x for x in lowering.snapshots.values() if x.changed or x.function is lowering.function]


def round_trip(lowering):
    """Each snapshot must be legal, and its listing must parse to a program with that listing."""
    for snapshot in changed_snapshots(lowering):
        stages = stage_names(snapshot.function.backend)
        verify(snapshot.function, stages[: stages.index(snapshot.function.stage) + 1])
        text = str(snapshot)
        assert str(irlab.parse(text)) == text, f"{snapshot.name} is printed differently:\n{text}"


def rebuilt(lowering, rng):
    """The kernel made from the listing of some stage. It must be as right as the original."""
    text = str(rng.choice(changed_snapshots(lowering)))
    return irlab.build(irlab.parse(text), target=lowering.target, externs=lowering.externs)


def mutated(text, rng):
    """`text` with a slip of the kind that people make, or now and then with plain damage."""
    lines = text.split("\n")
    at = rng.randrange(len(lines))
    line, choice = lines[at], rng.random()
    if choice < 0.1:
        del lines[at]
    elif choice < 0.14:
        lines.insert(rng.randrange(len(lines)), line)
    elif choice < 0.18:
        lines[at] = rng.choice([line[4:], "    " + line, line[: rng.randrange(len(line))]])
    elif choice < 0.22:
        lines[at] = re.sub(r"\] = ", ", streaming=True] = ", re.sub(r", mask=\w+", "", line))
    else:
        tokens = list(TOKEN.finditer(line))
        token = rng.choice([x for x in tokens if x[0] not in "()[],:" or choice < 0.26] or tokens)
        lines[at] = line[: token.start()] + _other(token[0], text, rng) + line[token.end() :]
    return "\n".join(lines)


def _other(token, text, rng):
    if token.isdigit():
        return str(
            rng.choice([int(token) + 1, int(token) - 1, int(token) * 2, rng.choice(NUMBERS)])
        )
    for group in ALIKE:
        if token in group:
            return rng.choice(group)
    names = [x for x in TOKEN.findall(text) if x[0].isalpha()]
    loops = re.findall(r"for (\S+) in", text) or names
    number = rng.choice(NUMBERS)
    others = [f"({token} + {number})", f"({token}*{number})", f"({token} + 1)", f"({token} - 1)"]
    return rng.choice([*others, rng.choice(names), rng.choice(loops), rng.choice(loops), ""])


def survives_an_edit(lowering, run, rng):
    """Edit some stage, and run the result on the fenced arrays of `run`. Returns how far it got."""
    text = str(rng.choice(changed_snapshots(lowering)))
    for _ in range(rng.choice([1, 1, 2])):
        text = mutated(text, rng) or text
    try:
        return _outcome(text, lowering, run)
    except Exception as error:
        error.add_note(text)
        raise


def _outcome(text, lowering, run):
    try:
        snapshot = irlab.parse(text)
    except irlab.ParseError as error:
        assert text.split("\n")[error.line - 1].strip()[:100] in str(error)
        return "not parsed"
    assert str(irlab.parse(str(snapshot))) == str(snapshot)
    try:
        edited = irlab.lower(snapshot, target=lowering.target, externs=lowering.externs)
        kernel = compile_lowering(edited)
        values = bind(edited.function, run.values).values
    except irlab.Error:
        return "refused"
    if any(isinstance(x, ir.Address) for x in _nodes(edited.function)):
        return "built"  # how far outside code goes from its pointers is not irlab's to know
    outputs = [run.fences[tensor].array for tensor in run.outputs]
    expected = _result(lambda: _interpret(edited, values), outputs)
    assert expected is not StrayAccess, "An access was neither proved nor checked."
    with irlab.Cancellation() as cancellation:
        timer = threading.Timer(
            0.2 if expected in (TooMuchWork, Fault, OddArgument) else 60, cancellation.cancel
        )
        timer.start()
        found = _result(lambda: kernel(*values), outputs)
        timer.cancel()
    run.require_only_outputs_written()
    if found is irlab.TargetError:  # the version for unusual layouts is compiled at its first call
        with pytest.raises(irlab.TargetError):
            _ = kernel.llvm
        return "refused"
    unjudged = expected in (TooMuchWork, Fault, OddArgument) or found is MemoryError
    if unjudged or not _is_exact(edited.function):
        return "ran"
    assert found == expected, f"The interpreter gives {expected}, but the kernel {found}."
    return "stopped" if isinstance(found, type) else "agreed"


def _interpret(lowering, values):
    interpret(lowering.function, values, extern_caller(lowering.externs), budget=BUDGET)


def _result(call, outputs):
    """The outputs as text, in which all NaNs are alike; or the kind of error."""
    for array in outputs:
        array[...] = 1
    try:
        call()
    except (irlab.Error, TooMuchWork, MemoryError, OddArgument) as error:  # an edit may unguard it
        return type(error)
    with np.errstate(invalid="ignore"):
        return repr([(array + 0).tolist() for array in outputs])


def _is_exact(function):
    """Whether it has nothing that a kernel may round otherwise than the interpreter does."""
    return not any(
        isinstance(x, ir.Call | ir.Horizontal) or getattr(x, "op", "") in ("*", "/")
        for x in _nodes(function)
        if x.type.is_float
    )


def _nodes(function):
    roots = [root for stmt in ir.statements(function.body) for root in ir.expressions(stmt)]
    return ir.subexpressions(*roots)
