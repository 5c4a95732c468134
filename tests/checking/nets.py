"""Deep nets, with legal schedules for them and weights as people initialize them."""

import numpy as np

from irlab import ops, te
from irlab.definition.tensor import ComputeOp, producers_first

BATCH, IMAGE = 3, 5


def each(function, x):
    return te.compute(x.shape, lambda *at: function(x[at]), name="each")


def row_mean(function, x):
    k = te.reduce_axis((0, x.shape[1]), name="k")
    total = te.compute(x.shape[:1], lambda i: te.sum(function(i, x[i, k]), axis=k), name="total")
    return each(lambda value: value / x.shape[1], total)


def normalized(x):
    mean = row_mean(lambda _, value: value, x)
    variance = row_mean(lambda i, value: (value - mean[i]) * (value - mean[i]), x)
    return te.compute(x.shape, lambda i, j: (x[i, j] - mean[i]) * te.rsqrt(variance[i] + 1e-5))


def leaky(value):
    return te.if_then_else(value > 0, value, value * 0.125)


def attention(x, w):
    return x + ops.matmul(ops.softmax(ops.dense(ops.dense(normalized(x), w), normalized(x))), x / 8)


#: A layer, and the gain of its weights.
LAYERS = {
    "linear": (ops.dense, 1),
    "relu": (lambda x, w: ops.relu(ops.dense(x, w)), 2**0.5),
    "leaky": (lambda x, w: each(leaky, ops.dense(x, w)), 2**0.5),
    "tanh": (lambda x, w: ops.tanh(ops.dense(x, w)), 1),
    "residual": (lambda x, w: x + ops.dense(ops.relu(x), w), 0.5),
    "norm": (lambda x, w: x + ops.relu(ops.dense(normalized(x), w)), 1),
    "attention": (attention, 0.125),
    "conv": (lambda x, w: ops.relu(ops.conv2d_nchw(x, w, 1, 1, 1)), 2**0.5),
}


class Net:
    """`depth` layers of one kind. `inputs` has normal data, and weights of the kind's gain."""

    def __init__(self, kind, depth, width, dtype="float32", seed=0):
        (layer, gain), rng = LAYERS[kind], np.random.default_rng(seed)
        data = (1, width, IMAGE, IMAGE) if kind == "conv" else (BATCH, width)
        weight = (width, width, 3, 3) if kind == "conv" else (width, width)
        self.out = te.placeholder(data, dtype, "X")
        self.args, self.inputs = [self.out], [rng.standard_normal(data).astype(dtype)]
        scale = gain / np.prod(weight[1:]) ** 0.5
        for number in range(depth):
            self.args.append(te.placeholder(weight, dtype, f"W{number}"))
            self.inputs.append((rng.standard_normal(weight) * scale).astype(dtype))
            self.out = layer(self.out, self.args[-1])
        self.args.append(self.out)


def regrouped(out, rng):
    """A schedule in which each sum is taken in order, in lanes, or in partial sums."""
    s = te.create_schedule(out.op)
    for op in producers_first([out.op]):
        if isinstance(op, ComputeOp) and op.fold is not None:
            tensor, axis, way = op.output(0), op.reduce_axis[0], rng.integers(3)
            if way == 1:
                s[tensor].vectorize(s[tensor].split(axis, factor=8)[1])
            elif way == 2:
                s.rfactor(tensor, s[tensor].split(axis, nparts=3)[0])
    return s
