"""Scales the made-up inputs of a deep net, so that its values neither overflow nor die out.

As when a net is initialized from data, the layers are evaluated in order, and the weights of each
are scaled until its sums have a chosen size. That suits any activation, and any skip connection.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from irlab import ir
from irlab.checking.folds import factors_of
from irlab.checking.reference import BLOCK, Evaluation
from irlab.definition.tensor import ComputeOp, Tensor
from irlab.driver.samples import computes
from irlab.ir.visit import loads, subexpressions
from irlab.runtime.arrays import Array

_FEWEST_LAYERS = 3
#: The root mean square of a layer's sums. Much more would make a net of `tanh` chaotic.
_LAYER_SIZE = 0.5
#: Large biases would drown out what the earlier layers computed, and their mistakes with it.
_BIAS_SCALE = 1 / 16

Evaluator = Callable[[Sequence[Tensor], Mapping[Tensor, Array]], Evaluation]


def is_deep(outputs: Sequence[Tensor]) -> bool:
    return len(_layers(outputs)) >= _FEWEST_LAYERS


def balance(outputs: Sequence[Tensor], arrays: Mapping[Tensor, Array], start: Evaluator) -> None:
    """Scale the input `arrays` in place. `start` evaluates some tensors, given others."""
    biases = _biases(outputs)
    for tensor, array in arrays.items():
        if tensor.type.is_float:
            array *= _BIAS_SCALE if tensor in biases else _LAYER_SIZE
    known, unused = dict(arrays), {tensor for tensor in arrays if tensor.type.is_float}
    held = start(outputs, arrays).held
    for op, factors in _layers(outputs).items():
        if op not in held or held[op].size > 4 * BLOCK:
            continue
        sources = [_sources(factor, known) for factor in factors]
        sums = start(op.outputs, known).run()[0].values
        # Weights are a factor that comes straight from inputs which no earlier layer has used.
        if weights := [found[0] for found in sources if found and unused.issuperset(found)]:
            size = float(
                np.hypot.reduce(sums.ravel(), dtype=float, initial=0) / max(sums.size, 1) ** 0.5
            )
            if 0 < size < np.inf:
                arrays[weights[-1]][...] *= _LAYER_SIZE / size
                sums = start(op.outputs, known).run()[0].values
        known[op.outputs[0]] = sums
        unused.difference_update(*sources)


def _layers(outputs: Sequence[Tensor]) -> dict[ComputeOp, tuple[ir.Expr, ir.Expr]]:
    """Each sum of products of floats, with its two factors."""
    sums = [op for op in computes(outputs) if op.fold is not None and op.fold.op == "+"]
    floats = [op for op in sums if op.values[0].type.is_float]
    return {op: factors for op in floats if (factors := factors_of(op.values[0]))}


def _sources(factor: ir.Expr, known: Collection[Tensor]) -> list[Tensor]:
    """The `known` tensors from which `factor` is computed."""
    read = [load.buffer for load in loads(factor) if isinstance(load.buffer, Tensor)]
    for tensor in read:  # which grows on the way
        if tensor not in known:
            read += [earlier for earlier in tensor.op.input_tensors if earlier not in read]
    return [tensor for tensor in read if tensor in known]


def _biases(outputs: Sequence[Tensor]) -> set[ir.Buffer]:
    """The tensors that are only ever added to something."""
    added, otherwise_used = set[ir.Buffer](), set[ir.Buffer]()
    for op in computes(outputs):
        for expr in subexpressions(*op.values):
            is_sum = isinstance(expr, ir.Binary) and expr.op in ("+", "-")
            operands = [x.buffer for x in expr.children if isinstance(x, ir.Load)]
            (added if is_sum else otherwise_used).update(operands)
    return added - otherwise_used
