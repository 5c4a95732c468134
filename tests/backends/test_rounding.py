"""Rounding to a whole number or to a narrower float, at every magnitude, on every back end."""

import numpy as np
import pytest

import irlab
from irlab import te
from irlab.backends.spirv.loader.device import WORKER
from tests.backends.mlir.runner import Program
from tests.backends.spirv import shaders

FLOATS = ["float16", "float32", "float64"]


def ties_and_their_neighbours(dtype):
    powers = 2.0 ** np.array([*range(-3, 27), 31, 32, 51, 52, 53, 63, 64, 127, 128])[:, None]
    between_integers = powers + np.array([-1.5, -1, -0.5, 0, 0.25, 0.5, 1.5])
    between_floats = powers * (1 + np.outer([2.0**-11, 2.0**-24], [1, 3]).ravel())
    extremes = [65520, 1e300, np.inf, np.nan]
    x = np.concatenate([between_integers.ravel(), between_floats.ravel(), extremes]).astype(dtype)
    x = np.concatenate([x, np.nextafter(x, 0), np.nextafter(x, np.inf)])
    x = np.append(x[~(abs(x) < np.finfo(dtype).tiny)], x.dtype.type(0))  # a GPU may flush these
    return np.concatenate([x, -x])


def on_the_cpu(args, lanes, x):
    s, out = te.create_schedule(args[1].op), args[1]
    s[out].vectorize(s[out].split(out.op.axis[0], factor=lanes)[1])
    return irlab.build(s, args)(x)


def through_mlir(args, lanes, x):
    s, out = te.create_schedule([y.op for y in args[1:]]), args[1]
    s[out].vectorize(s[out].split(out.op.axis[0], factor=lanes, tail="peel")[1])
    blank = [np.zeros(x.shape, y.dtype) for y in args[1:]]
    program = Program(irlab.lower(s, args).to_mlir())
    return program.call(x, *blank, show=range(1, len(args))).run()


def on_the_device(args, lanes, x):
    return shaders.build(shaders.on_grid(args[1], lanes=lanes), args)(x)


def on_a_device_without_avx512(args, lanes, x):
    """lavapipe rounds float64 in another way there. Other drivers ignore the variable."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GALLIUM_OVERRIDE_CPU_CAPS", "sse4.1")
        WORKER.shut_down()
        try:
            return on_the_device(args, lanes, x)
        finally:
            WORKER.shut_down()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("lanes", [1, 2])
@pytest.mark.parametrize("run", [on_the_cpu, through_mlir, on_the_device])
def test_rounding_is_numpys(run, lanes, dtype):
    check(run, lanes, dtype, casts=FLOATS)


def test_float64_rounding_does_not_depend_on_the_cpu_under_the_driver():
    check(on_a_device_without_avx512, 1, "float64", casts=[])  # that device has no float16


def check(run, lanes, dtype, casts):
    names = ["floor", "ceil", "trunc", "round"]
    with np.errstate(all="ignore"):
        x = ties_and_their_neighbours(dtype)
        wanted = {name: getattr(np, name)(x) for name in names} | {to: x.astype(to) for to in casts}
    A = te.placeholder(x.shape, dtype, name="A")
    outs = te.compute(
        x.shape, lambda i: (*(getattr(te, name)(A[i]) for name in names), *map(A[i].astype, casts))
    )
    for (name, want), got in zip(wanted.items(), run([A, *outs], lanes, x), strict=True):
        np.testing.assert_array_equal(got, want, err_msg=name)
        np.testing.assert_array_equal(np.signbit(got[x == x]), np.signbit(want[x == x]), name)
