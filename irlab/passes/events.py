"""The decisions that passes report. `remarks/` finds their causes, and words them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from irlab import ir


class Guarded(NamedTuple):
    """The range of `within` needs the test `cond`."""

    within: ir.Within
    cond: ir.Expr


class Scalarized(NamedTuple):
    """A vectorized loop stays scalar, because `obstacle` must run one lane at a time."""

    loop: ir.For
    obstacle: ir.Stmt


class PeeledAway(NamedTuple):
    """A vectorized loop has no whole tile, so peeling at `guard` leaves only scalars."""

    loop: ir.For
    guard: ir.Guard


class NotStreamed(NamedTuple):
    """The buffer of `store` asks for streaming stores, but none of its stores can be one."""

    store: ir.Store


class Note(NamedTuple):
    """A decision that its pass can word alone, and that no edit of the schedule repairs.

    Notes of one `kind` about the same tensor, `buffer` and `subject` make one remark.
    """

    kind: str
    origin: ir.Origin
    chain: tuple[str, ...]
    buffer: str | None = None
    subject: Hashable = None


class LaterNotes(NamedTuple):
    """Notes that take some analysis, which is put off until someone looks."""

    notes: Callable[[], Iterable[Note]]


Event = Guarded | Scalarized | PeeledAway | NotStreamed | Note | LaterNotes
