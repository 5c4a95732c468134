"""What lights up together.

An element of the page says what it is (`data-is`) and what it is part of (`data-of`), in short
tokens: `s…` for a step, `t…` for a tensor, `L…` for a line. Selecting one lights those that are
the same thing, are part of it, or that it is part of.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from irlab import ir
from irlab.definition.tensor import Tensor
from irlab.driver.lower import Lowering
from irlab.schedule.step import Step


class Links:
    def __init__(self, lowering: Lowering, step_numbers: Mapping[Hashable, int]) -> None:
        self._step_numbers = step_numbers
        self._names = {tensor.key: name for tensor, name in lowering._context.names.items()}
        self._steps: dict[str, list[Step]] = {}
        for step in lowering.schedule.steps:
            made = [result for result in step.results if isinstance(result, Tensor)]
            for tensor in made[:1] or [step.tensor]:
                self._steps.setdefault(self._names.get(tensor.key, ""), []).append(step)

    def step(self, step: object) -> str:
        return f"s{self._step_numbers[step.key]}" if isinstance(step, Step) else ""

    def tensor(self, tensor: Tensor | str) -> str:
        """Names are the user's, so the token spells one in hexadecimal."""
        name = tensor if isinstance(tensor, str) else self._names.get(tensor.key, "")
        return f"t{name.encode(errors='replace').hex()}"

    def causes(self, stmt: ir.Stmt) -> str:
        """The tensor that `stmt` helps compute, and the steps that made it what it is."""
        own = self._steps.get(stmt.origin.tensor, [])
        steps = [*stmt.origin.steps, *(step for step in own if _shapes(step, stmt))]
        return " ".join([self.tensor(stmt.origin.tensor), *dict.fromkeys(map(self.step, steps))])


def line_token(stage: str, number: int) -> str:
    return f"L{number}:{stage.encode(errors='replace').hex()}"


def _shapes(step: Step, stmt: ir.Stmt) -> bool:
    """Whether `step` had a hand in `stmt`, a statement of its tensor that does not name it."""
    match step.method:
        case "vectorize":
            return any(expr.type.lanes > 1 for expr in ir.expressions(stmt))
        case "reorder":
            names = {axis.name for axis in step.arguments["axes"]}
            return isinstance(stmt, ir.For) and stmt.var.name in names
        case "keep_shape" | "storage_align":
            return isinstance(stmt, ir.Allocate)
        case "unroll" | "stream":
            return isinstance(stmt, ir.Store)
        case "compute_at" | "compute_root":
            return True
    return any(isinstance(result, Tensor) for result in step.results)
