"""What an emitter has computed already, and for how long it may use that again."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from irlab import ir
from irlab.recursion import recursive

#: A `Select` with a side larger than this branches, whatever the side holds.
_LARGEST_EAGER = 200


class Computed(dict[Hashable, str]):
    """The name of each value in the generated code. It is good until its region ends."""

    def __init__(self) -> None:
        super().__init__()
        #: For each open region, what it set, and the binding that that hid.
        self._regions: list[list[tuple[Hashable, str | None]]] = [[]]
        self._from_memory: list[Hashable] = []

    def __setitem__(self, key: Hashable, name: str) -> None:
        hidden = self.get(key)
        if hidden is not None and isinstance(key, ir.Var):  # copied code binds a name again
            for stale in [x for x in self if isinstance(x, ir.Expr) and key in x.uses]:
                del self[stale]
        if isinstance(key, ir.Expr) and key.reads:
            self._from_memory.append(key)
        self._regions[-1].append((key, hidden))
        super().__setitem__(key, name)

    @property
    def depth(self) -> int:
        """How many regions are open."""
        return len(self._regions) - 1

    @contextmanager
    def region(self) -> Iterator[None]:
        self._regions.append([])
        yield
        for key, hidden in reversed(self._regions.pop()):
            if hidden is None:
                self.pop(key, None)
            else:
                super().__setitem__(key, hidden)

    def memory_changed(self) -> None:
        while self._from_memory:
            self.pop(self._from_memory.pop(), None)

    @recursive
    def is_harmless(self, expr: ir.Expr) -> bool:
        """Whether evaluating `expr` now would touch no memory, so that it needs no branch."""
        if not expr.reads or expr in self:
            return True
        if isinstance(expr, ir.Load | ir.Extern) or expr.size > _LARGEST_EAGER:
            return False
        return all(map(self.is_harmless, expr.children))
