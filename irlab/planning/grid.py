"""What a GPU asks of the loops that are bound to its blocks and threads."""

from __future__ import annotations

from collections.abc import Iterable

from irlab.errors import TargetError
from irlab.planning.plan import Nest


def check_grid(nests: Iterable[Nest]) -> None:
    for nest in nests:
        for level in nest.levels.values():
            loop, name = level.loop, level.axis.name
            if loop.thread not in ("", "vthread") and level.axis.is_reduction:
                raise TargetError(
                    f"`{loop.origin.step}`: {name} is a reduction axis, so on a GPU its threads "
                    f"would overwrite each other's totals of {nest.name}.",
                    f"Give each a partial result: s.rfactor({nest.name}, {name}), and bind the new "
                    "tensor's axis.",
                    loop.origin.step,
                )
