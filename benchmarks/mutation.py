"""How strong is `irlab.check`? Break many kernels in small ways, and count what it catches.

Run it from the repository's root: `python -m benchmarks.mutation`.
"""

import argparse
import random
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import irlab
from irlab import gallery, ir, te
from irlab.driver.check import Trial
from irlab.ir import build
from tests.checking.nets import LAYERS, Net, regrouped

OUTCOMES = ("wrong", "undecided", "missed", "same bits")
OTHER_OPERATOR = {"+": "-", "-": "+", "*": "+", "/": "*", "max": "min", "min": "max"}


class Subject(NamedTuple):
    """A correct kernel. Without `inputs`, they are made up."""

    s: te.Schedule
    args: list[Any]
    inputs: list[Any] | None
    options: dict[str, Any]


class Mutant(NamedTuple):
    """`change` is how far its output is from the correct kernel's, as a share of the largest."""

    mistake: str
    outcome: str
    change: float


def wrong_values(expr: ir.Expr) -> Iterator[tuple[str, ir.Expr]]:
    if not expr.type.is_float:
        return
    if isinstance(expr, ir.Binary | ir.Call | ir.Load):
        yield "1% too large", ir.Binary("*", expr, build.const(1.01, expr.type))
        half = ir.FLOAT16.with_lanes(expr.type.lanes)
        yield "rounded to float16", ir.Cast(ir.Cast(expr, half), expr.type)
    if isinstance(expr, ir.Binary) and expr.op in OTHER_OPERATOR:
        yield "another operator", ir.Binary(OTHER_OPERATOR[expr.op], expr.a, expr.b)
    if isinstance(expr, ir.Const):
        yield "a constant off by 0.01", build.const(expr.value + 0.01, expr.type)


def mistakes(stmt: ir.Stmt) -> Iterator[tuple[str, ir.Stmt]]:
    """Small mistakes in one statement. None makes the kernel leave its arrays."""
    if isinstance(stmt, ir.For) and stmt.kind is ir.LoopKind.SERIAL:
        yield "a loop stops early", replace(stmt, stop=build.sub(stmt.stop, 1))
    if isinstance(stmt, ir.Store):
        for old in ir.subexpressions(stmt.value):
            for name, new in wrong_values(old):
                swap = ir.bottom_up(lambda x, old=old, new=new: new if x is old else x)
                yield name, replace(stmt, value=swap(stmt.value))


def mutated(s: te.Schedule, seed: int) -> tuple[te.Schedule, list[str]]:
    """`s` with one mistake, of a random kind and at a random place. Lowering lists its name."""
    made: list[str] = []

    def mutate(body: ir.Body) -> ir.Body:
        # Numbering the statements in the order that `rewrite` meets them finds one again.
        rng, seen = random.Random(seed), []
        ir.rewrite(body, lambda stmt: seen.append(stmt) or (stmt,))
        places = [(name, at, x) for at, stmt in enumerate(seen) for name, x in mistakes(stmt)]
        made.append(kind := rng.choice(sorted({name for name, _, _ in places})))
        _, position, new = rng.choice([place for place in places if place[0] == kind])
        numbers = iter(range(len(seen)))
        return ir.rewrite(body, lambda stmt: (new if next(numbers) == position else stmt,))

    s = s.copy()
    s.add_pass(irlab.Pass("mutant", mutate))
    return s, made


def mutants(subject: Subject, count: int, seed: int = 0) -> Iterator[Mutant]:
    correct = irlab.build(subject.s, subject.args, **subject.options)
    trial = Trial(correct.lowering, subject.inputs)
    correct(*(right := trial.arguments()))
    verdict = trial.compare(right)
    assert verdict.ok and not verdict.undecided, f"A false alarm: {verdict}"
    for number in range(count):
        s, made = mutated(subject.s, seed * count + number)
        irlab.build(s, subject.args, **subject.options)(*(got := trial.arguments()))
        verdict = trial.compare(got)
        if verdict.stage is not None:
            outcome = "wrong"
        elif np.array_equal(got[-1], right[-1]):
            outcome = "same bits"
        else:
            outcome = "undecided" if verdict.undecided else "missed"
        change = np.abs(got[-1].astype(float) - right[-1]).max() / np.abs(right[-1]).max()
        yield Mutant(made[0], outcome, float(change))


def example(make: Callable[[], gallery.Example]) -> Subject:
    made = make()
    return Subject(made.s, made.args, made.inputs, dict(made.options))


def net(kind: str, depth: int, width: int, made_up: bool, dtype: str = "float32") -> Subject:
    made = Net(kind, depth, width, dtype)
    s = regrouped(made.out, np.random.default_rng(0))
    return Subject(s, made.args, None if made_up else made.inputs, {})


def families() -> dict[str, list[Callable[[], Subject]]]:
    def nets(depth: int, width: int, dtype: str = "float32") -> list[Callable[[], Subject]]:
        return [
            partial(net, kind, depth, width // 8 if kind == "conv" else width, made_up, dtype)
            for kind in LAYERS
            if depth < 50 or kind not in ("norm", "attention")  # too slow to build so often
            for made_up in (False, True)
        ]

    moves_only = gallery.transpose, gallery.upsample
    return {
        "Gallery": [partial(example, x) for x in gallery.KERNELS if x not in moves_only],
        "8 layers, 64 wide": nets(8, 64),
        "50 layers, 32 wide": nets(50, 32),
        "50 layers, 512 wide": [
            partial(net, x, 50, 512, False) for x in ("relu", "tanh", "residual")
        ],
        "8 layers, 64 wide, float16": nets(8, 64, "float16"),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mutants", type=int, default=6, help="for each kernel")
    count = parser.parse_args().mutants
    print("Kernels", "mutants", *OUTCOMES, "largest change missed", sep=" | ")
    for family, subjects in families().items():
        found = [x for seed, make in enumerate(subjects) for x in mutants(make(), count, seed)]
        tally = Counter(x.outcome for x in found)
        missed = [x for x in found if x.outcome == "missed"]
        largest = max((x.change for x in missed), default=0)
        print(family, len(found), *map(tally.__getitem__, OUTCOMES), f"{largest:.1g}", sep=" | ")
        print("  missed:", dict(Counter(x.mistake for x in missed)), flush=True)


if __name__ == "__main__":
    main()
