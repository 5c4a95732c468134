"""What the passes share besides the IR: the request, and what earlier passes worked out."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from irlab import ir
from irlab.arith import Facts
from irlab.definition.buffers import Buffer
from irlab.definition.tensor import Tensor
from irlab.remarks.remark import Remarks
from irlab.schedule.labels import Labels
from irlab.schedule.state import StageState, State
from irlab.targets import Target

if TYPE_CHECKING:
    from irlab.planning.nest import Nest


@dataclass(eq=False)
class Context:
    """One lowering in progress."""

    state: State
    args: Sequence[Tensor | ir.Var]
    binds: Mapping[Tensor, Buffer]
    target: Target
    checked: bool
    remarks: Remarks
    #: Each tensor's name in the IR, which is unique even if the user's is not.
    names: Mapping[Tensor, str]
    #: Set by stride inference: what the prologue guarantees, and which axis each stride is of.
    facts: Facts = field(default_factory=Facts)
    stride_symbols: dict[ir.Var, tuple[ir.Buffer, int]] = field(default_factory=dict)
    #: Where each tensor is stored: arguments from stride inference on, the rest from bounds on.
    buffers: dict[Tensor, ir.Buffer] = field(default_factory=dict)
    #: Set by bound inference: the loop nest of each stage that has one, by the stage's key.
    nests: dict[Hashable, Nest] = field(default_factory=dict)

    @cached_property
    def labels(self) -> Labels:
        """What errors call tensors."""
        return Labels(self.args, self.names)

    def name(self, stage: StageState) -> str:
        """What remarks and origins call a stage."""
        return self.names[stage.op.outputs[0]]

    def nest_named(self, name: str) -> Nest | None:
        return next((nest for nest in self.nests.values() if nest.name == name), None)

    def is_argument(self, tensor: Tensor) -> bool:
        return any(tensor is arg for arg in self.args)
