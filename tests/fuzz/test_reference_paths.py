"""The reference's methods for large inputs, tried on the random computations' small ones."""

from unittest import mock

import numpy as np

from irlab.checking import folds, reference
from irlab.checking.comparison import compare
from tests.fuzz.cases import Case
from tests.fuzz.harness import Run


def first_run(seed):
    def instead_of_verify(s, args, seed, runs=({},), binds=None, positions=None, **_):
        return Run(args, binds or {}, positions or {}, runs[0], seed)

    return Case(seed).run(instead_of_verify)


def test_blocks_contractions_and_trees_change_no_value_and_most_values_are_decided(cases=200):
    undecided = []
    for seed in range(cases):
        run = first_run(seed)
        with (
            mock.patch.multiple(reference, BLOCK=[24, 1000][seed % 2], _FEW_PRODUCTS=0),
            mock.patch.object(reference, "_MOST_HELD", 0 if seed % 3 == 0 else 1 << 26),
            mock.patch.object(folds, "_LONG_RUN", 0),
        ):
            other = run.evaluate(run.outputs)
        assert (other is None) == (run.expected is None), seed
        for plain, large in zip(run.expected or (), other or (), strict=True):
            either = reference.Expected(large.values, np.maximum(large.tolerance, plain.tolerance))
            assert not compare(f"seed {seed}", plain.values, either).mismatch
            undecided += [np.isinf(plain.tolerance).mean()] if plain.values.size else []
    assert np.mean(undecided) < 0.03, np.mean(undecided)
