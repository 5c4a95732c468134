"""What is known at one place in edited IR."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from irlab import ir
from irlab.arith import Facts, simplify
from irlab.ir import Expr, build

#: Each proof looks through the alternatives again. Forgetting some only leaves more to be checked.
_MOST_ALTERNATIVES, _LARGEST_ALTERNATIVE = 32, 200


@dataclass(frozen=True, eq=False)
class Known:
    """Facts about models, and the conditions of the form `a or b`, which `Facts` has no use for."""

    facts: Facts
    alternatives: tuple[tuple[Expr, Expr], ...] = ()
    #: The conditions that were assumed, to be recognized whatever they are.
    assumed: frozenset[Expr] = frozenset()
    #: Symbols that a branch has found to have a value, perhaps unless some extent is at most 1.
    strides: tuple[tuple[Expr, Expr, Expr | None], ...] = ()

    def assuming(self, cond: Expr) -> Known:
        parts = build.conjuncts(cond)
        small = (part for part in parts if part.size <= _LARGEST_ALTERNATIVE)
        alternatives = (*self.alternatives, *filter(None, map(_sides, small)))
        return replace(
            self,
            facts=self.facts.assuming(cond),
            alternatives=alternatives[-_MOST_ALTERNATIVES:],
            assumed=self.assumed.union(parts),
        )

    def within(self, var: ir.Var, start: Expr, stop: Expr, value: Expr | None = None) -> Known:
        return replace(self, facts=self.facts.within(var, start, stop, value))

    def proves(self, cond: Expr) -> bool:
        return all(self._shows(x) or self._resolved._shows(x) for x in build.conjuncts(cond))

    def _shows(self, cond: Expr) -> bool:
        return (
            cond in self.assumed
            or self.facts.proves(cond)
            or simplify(cond, self.facts) is build.TRUE
        )

    @cached_property
    def _resolved(self) -> Known:
        """With the other side of each alternative that has one side false here.

        A check that was moved out of a loop says "the loop is empty, or both ends are in range".
        """
        known, waiting = replace(self, alternatives=()), list(self.alternatives)
        for a, b in waiting:  # grows as it is read
            for false, true in ((a, b), (b, a)):
                if known._shows(build.negate(false)) or known.facts.refutes(false):
                    known = replace(known, alternatives=()).assuming(true)
                    waiting += known.alternatives
                    break
        return known


def _sides(cond: Expr) -> tuple[Expr, Expr] | None:
    match cond:
        case ir.Binary("|", a, b) | ir.Select(a, ir.Const(True), b):
            return a, b
        case ir.Select(a, b, ir.Const(True)):
            return build.negate(a), b
        case ir.Unary("~", ir.Binary("&", a, b) | ir.Select(a, b, ir.Const(False))):
            return build.negate(a), build.negate(b)
    return None
