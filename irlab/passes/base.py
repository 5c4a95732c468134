"""What a pass is: a function from IR to IR, with a name and a line of description."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from irlab import ir
from irlab.arith import Facts
from irlab.errors import ScheduleError
from irlab.passes.events import Event
from irlab.refusals import refusal
from irlab.targets import Target


@dataclass(frozen=True)
class Context:
    """All that a pass has besides the function. None of it tells of the schedule."""

    target: Target
    #: What the function's prologue guarantees. All passes share it, for the sake of its memos.
    facts: Facts
    #: Takes a decision that the user may not expect.
    report: Callable[[Event], None]


Rewrite = Callable[[ir.Function, Context], ir.Function]


@dataclass(frozen=True)
class LoweringPass:
    """The stage `name`. The explorer shows `summary` above its listing."""

    name: str
    summary: str
    run: Rewrite


def lowering_pass(name: str, summary: str) -> Callable[[Rewrite], LoweringPass]:
    """Make the function below a pass."""
    return lambda run: LoweringPass(name, summary, run)


def refusal_at(origin: ir.Origin, problem: str, hint: str) -> ScheduleError:
    """The error for a statement that a pass cannot lower. It names the step, or else the line."""
    return refusal(origin.step, f"Line {origin.line}: {problem}" if origin.line else problem, hint)
