"""Looking for a point at which rows all hold. One point settles what elimination never could.

Most questions to the prover have the answer "no", and elimination gives up on those only when its
budget is spent. A search that finds nothing proves nothing, so it changes no answer, only the time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from random import Random

from irlab.arith.linear import Linear
from irlab.arith.ranges import Range
from irlab.ir import Expr, Type, Var
from irlab.ir.evaluate import evaluate

_ATTEMPTS = 16
_DEEPEST_ATOM = 64
#: Values are small, so that no product of a few of them overflows.
_MOST_BITS = 14


def has_witness(rows: Sequence[Linear], range_of: Callable[[Expr], Range]) -> bool:
    """Whether values were found for the variables that make every row at least 0."""
    #: Outer variables are chosen first, so a row is decided by its innermost one.
    deciding: dict[Var, list[Linear]] = {}
    for row in rows:
        used = {name for atom in row.terms for name in atom.uses}
        names = [name for name in used if isinstance(name, Var) and _is_whole(name.type)]
        if len(names) < len(used) or not names or any(map(_is_opaque, row.terms)):
            return False
        deciding |= {name: [] for name in names if name not in deciding}
        deciding[max(names, key=_age)].append(row)
    choices = [(var, range_of(var), deciding[var]) for var in sorted(deciding, key=_age)]
    rng = Random(0)
    return any(_attempt(choices, rows[0], rng) for _ in range(_ATTEMPTS))


def _is_whole(type: Type) -> bool:
    return type.is_integer and type.lanes == 1


def _is_opaque(atom: Expr) -> bool:
    return atom.reads or atom.depth > _DEEPEST_ATOM


def _age(var: Var) -> tuple[int, int]:
    return var.order


def _attempt(choices: list[tuple[Var, Range, list[Linear]]], goal: Linear, rng: Random) -> bool:
    """Choose each variable in turn, mostly at the end of its range that helps `goal`."""
    values: dict[Expr, int] = {}
    for var, (low, high), rows in choices:
        curved = [row for row in rows if any(var in x.uses and x is not var for x in row.terms)]
        for row in rows:
            if row not in curved:
                slope, rest = row.terms[var], _value(row, values, leaving_out=var)
                if slope > 0:
                    low = max(low, -(rest // slope))
                else:
                    high = min(high, rest // -slope)
        if low > high:
            return False
        reach = 1 << rng.randint(1, _MOST_BITS)
        low = int(min(high, 0) - reach // 4 if low == -inf else low)
        high = int(min(high, max(low, 0) + reach))
        if (slope := goal.terms.get(var, 0)) and not curved and rng.random() < 0.9:
            values[var] = high if slope > 0 else low
        else:
            values[var] = rng.choice((low, high, rng.randint(low, high), rng.randint(low, high)))
        if any(_value(row, values) < 0 for row in curved):
            return False
    return True


def _value(row: Linear, values: dict[Expr, int], leaving_out: Var | None = None) -> int:
    total = row.constant
    for atom, coefficient in row.terms.items():
        if atom is not leaving_out:
            if atom not in values:
                values[atom] = evaluate(atom, values)
            total += coefficient * values[atom]
    return total
