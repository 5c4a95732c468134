"""From no schedule, always take the first fix; then time the result beside NumPy, on one core."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import statistics
import timeit
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from computations import SUITE
from numpy.lib.stride_tricks import sliding_window_view as windows
from predictions import bare

import irlab
from irlab import te

MOST_CLICKS = 12


def softmax(x: np.ndarray) -> np.ndarray:
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def shifted(x: np.ndarray, axes: tuple[int, int] = (0, 1)) -> list[np.ndarray]:
    """The nine views that a 3 x 3 window sees."""
    view = windows(x, (3, 3), axes)
    return [view[..., n // 3, n % 3] for n in range(9)]


def convolved(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    patches = np.stack(shifted(np.pad(x, ((0,), (1,), (1,))), (1, 2)), 1)
    return np.tensordot(w.reshape(*w.shape[:2], 9), patches).clip(0)


def corners(g: np.ndarray) -> np.ndarray:
    dx, dy = (g[1:-1, 2:] - g[1:-1, :-2]) / 2, (g[2:, 1:-1] - g[:-2, 1:-1]) / 2
    xx, yy, xy = (sum(shifted(a * b)) for a, b in ((dx, dx), (dy, dy), (dx, dy)))
    return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2


def relaxed(u: np.ndarray) -> np.ndarray:
    inner, ends = slice(1, -1), (slice(-2), slice(2, None))
    return sum(u[(inner,) * n + (x,) + (inner,) * (2 - n)] for n in range(3) for x in ends) / 6


def normalized(x: np.ndarray, gain: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gain + bias


IN_NUMPY: dict[str, Callable[..., np.ndarray]] = {
    "dense_relu": lambda x, w, b: (x @ w + b).clip(0),
    "batch_matmul": np.matmul,
    "matvec_transposed": lambda a, x: x @ a,
    "conv_nchw": convolved,
    "depthwise": lambda x, w: sum(
        map(np.multiply, shifted(np.pad(x, ((1,), (1,), (0,)))), w.reshape(9, -1))
    ),
    "max_pool": lambda x: reduce(np.maximum, (v[:, ::2, ::2] for v in shifted(x, (1, 2)))),
    "row_softmax": softmax,
    "layer_norm": normalized,
    "attention": lambda q, k, v: softmax(q @ k.mT / 8) @ v,
    "harris": corners,
    "jacobi_3d": relaxed,
    "potential": lambda p, m: (sum(np.subtract.outer(x, x) ** 2 for x in p) + 0.1) ** -0.5 @ m,
}


def clicked(args: list[te.Tensor]) -> tuple[te.Schedule, int]:
    s = te.create_schedule(args[-1])
    for clicks in range(MOST_CLICKS):
        fix = next((fix for each in irlab.lower(s, args).advice for fix in each.fixes), None)
        if fix is None:
            return s, clicks
        s = fix.apply()
    return s, MOST_CLICKS


def least_times(calls: list[Callable[[], object]]) -> list[float]:
    rounds = [[min(timeit.repeat(call, number=1, repeat=3)) for call in calls] for _ in range(3)]
    return [min(times) for times in zip(*rounds, strict=True)]


def main() -> None:
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print("| Time against NumPy's | No schedule | Clicks | After them |\n|---|---:|---:|---:|")
    ratios = []
    for name, args, inputs, _ in bare(SUITE):
        s, clicks = clicked(args)
        expected = IN_NUMPY[name](*inputs)
        out, kernels = np.empty_like(expected), (te.create_schedule(args[-1]), s)
        calls = [partial(irlab.build(x, args), *inputs, out) for x in kernels]
        before, after, peer = least_times([*calls, partial(IN_NUMPY[name], *inputs)])
        np.testing.assert_allclose(out, expected, atol=1e-4 * np.abs(expected).max())
        ratios.append((before / peer, after / peer))
        print(f"| {name} | {before / peer:.3g}x | {clicks} | {after / peer:.2g}x |", flush=True)
    before, after = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"| Geometric mean | {before:.3g}x | | {after:.2g}x |")


if __name__ == "__main__":
    main()
