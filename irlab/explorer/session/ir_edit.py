"""A stage's IR as the user rewrote it, and what such a text must keep."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import zip_longest

from irlab import ir
from irlab.driver.edited import parse
from irlab.driver.lowering import Lowering
from irlab.errors import ArgumentError, ParseError
from irlab.ir.listing import function_text, listing


@dataclass(frozen=True)
class IREdit:
    """Two are equal if they are the same program, whatever their comments and spacing."""

    stage: str
    listing: str
    typed: str = field(compare=False)
    function: ir.Function = field(compare=False)


def read_edit(lowering: Lowering, stage: str, text: str) -> IREdit:
    """`text` as a replacement for `stage`. It must take the same arguments, to be checked."""
    if stage not in list(lowering.snapshots):
        known = ", ".join(lowering.snapshots)
        raise ArgumentError(f"There is no stage {stage!r}.", f"The stages are {known}.")
    old, new = lowering.snapshots[stage].function, parse(text).function
    for wanted, given in zip_longest(_header(old), _header(new), fillvalue=""):
        if wanted != given:
            problem, hint = _mismatch(old, new, stage)
            raise _at_line(text, given, problem, f"{hint}\n" + "\n".join(_header(old)))
    printed = function_text(new)
    # A check that fails names its line, and by then the page shows the listing, not the typing.
    return IREdit(
        stage, printed, text, new if printed == text.rstrip() else parse(printed).function
    )


def _mismatch(old: ir.Function, new: ir.Function, stage: str) -> tuple[str, str]:
    if new.backend != old.backend:
        problem = f"This text is for the back end {new.backend}, but the target's is {old.backend}."
        return problem, "Choose another target, or begin it with:"
    if new.stage != old.stage:
        problem = f"This text is the IR after {new.stage}, but the stage being edited is {stage}."
        return problem, f"Edit {new.stage} instead, or begin it with:"
    problem = "An edit must keep the signature, or it could not be checked against the definition."
    return problem, "Begin it with:"


def _header(function: ir.Function) -> list[str]:
    """The lines from `def` to its colon."""
    lines = listing(function)
    last = next(n for n, line in enumerate(lines) if not line.depth and line.text.endswith(":"))
    return list(map(str, lines[: last + 1]))


def _at_line(text: str, printed: str, problem: str, hint: str) -> ParseError:
    """The error at the line that prints as `printed` or, if that is spelt otherwise, at `def`."""
    lines = [line.strip() for line in text.split("\n")]
    found = [n for n, line in enumerate(lines) if line and line == printed.strip()]
    found += [n for n, line in enumerate(lines) if line.startswith("def")]
    at = next(iter(found), 0)
    return ParseError(f"Line {at + 1}: {problem}\n    {lines[at]}\n", hint, at + 1)
