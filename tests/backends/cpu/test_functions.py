"""The math functions: the accuracy that docs/running.md states, edge values, and no libm."""

import itertools
import math
import re

import numpy as np
import pytest

from irlab import ir
from irlab.ir.expr import MATH_FUNCTIONS
from irlab.ir.types import ELEMENT_TYPES
from irlab.ir.values import apply_function
from tests.backends.cpu import handmade as hand

FLOATS = ["float16", "float32", "float64"]
#: The greatest error allowed, in units in the last place, for float32 and for float64.
ULPS = {
    "exp": (3, 1),
    "log": (1.5, 1.5),
    "sqrt": (0.5, 0.5),
    "rsqrt": (1.5, 1.5),
    "tanh": (3, 3),
    "sigmoid": (4, 3),
    "erf": (2, 2),
    "sin": (2, 3),
    "cos": (2, 3),
    "power": (0.51, 1),
    **dict.fromkeys(["floor", "ceil", "round", "trunc", "abs"], (0, 0)),
}
EXACT = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "erf": lambda x: np.array([math.erf(each) for each in x.astype(float)]),
    "round": np.rint,
}
UNARY = sorted(MATH_FUNCTIONS - {"power", "isnan"})
# Where long double is no wider than double, the reference has an error of its own.
SLACK = 0.002 if np.finfo(np.longdouble).nmant > 52 else 1


def call(name):
    return lambda *args: ir.Call(name, args)


def samples(dtype, count=20_000):
    """Every float16; or random bits, ordinary values, and the neighbours of awkward points."""
    if dtype == "float16":
        return np.arange(1 << 16, dtype="uint16").view(dtype)
    rng = np.random.default_rng(0)
    anything = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
    ordinary = [rng.uniform(-size, size, count) for size in (0.1, 2, 7, 110, 750, 3e6)]
    turns = rng.integers(0, 1 << 21, count) * (np.pi / 2)
    awkward = [turns, np.arange(-40, 40) / 2, 1 + rng.normal(0, 1e-4, count)]
    hardest_to_reduce = [6381956970095103 * 2.0**797] if dtype == "float64" else [7.729179e28]
    parts = [anything, *ordinary, *awkward, hardest_to_reduce]
    return np.concatenate([np.asarray(part, dtype) for part in parts])


def worst_error(name, result, *args):
    """In units in the last place. Infinity counts as the step after the largest float."""
    info = np.finfo(result.dtype)
    with np.errstate(all="ignore"):
        exact = (EXACT.get(name) or getattr(np, name))(*[x.astype(np.longdouble) for x in args])
        rounded = exact.astype(result.dtype)
        np.testing.assert_array_equal(np.isnan(result), np.isnan(exact), err_msg=name)
        below_largest = np.nextafter(info.max, info.dtype.type(0))
        unit = np.spacing(np.minimum(abs(rounded), below_largest)).astype(np.longdouble)
        overflow = np.longdouble(info.max) + unit
        error = abs(np.clip(result, -overflow, overflow) - np.clip(exact, -overflow, overflow))
        return float(np.nanmax(np.where(np.isinf(rounded) & (result == rounded), 0, error / unit)))


def allowed(name, dtype):
    if dtype == "float16":
        return min(ULPS[name][0], 0.501)
    return ULPS[name][dtype == "float64"] + (SLACK if ULPS[name][0] else 0)


@hand.on_every_runnable_target
@pytest.mark.parametrize("dtype", FLOATS)
def test_accuracy(dtype, target):
    x = samples(dtype)
    results = hand.mapped([call(name) for name in UNARY], [x], 16, target)
    errors = {name: worst_error(name, y, x) for name, y in zip(UNARY, results, strict=True)}
    assert {name: error for name, error in errors.items() if error > allowed(name, dtype)} == {}


@hand.on_every_runnable_target
@pytest.mark.parametrize("dtype", FLOATS)
def test_accuracy_of_power(dtype, target):
    rng = np.random.default_rng(1)
    x = samples(dtype, 5000)
    with np.errstate(all="ignore"):
        # Exponents that spread the results over the whole range of the type.
        reach = np.log(np.finfo(dtype).max.item()) * 1.1 / np.log(abs(x).astype(float))
        y = reach * rng.uniform(-1, 1, len(x))
        y = np.where(x < 0, np.rint(y), y).astype(dtype)
    (result,) = hand.mapped([call("power")], [x, y], 8, target)
    assert worst_error("power", result, x, y) <= allowed("power", dtype)


@hand.on_every_runnable_target
@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_whole_powers_are_exact(dtype, target):
    cases = [(x, y) for x in range(-60, 60) for y in range(54) if abs(x) ** y < 2**24]
    x, y = np.array(cases, dtype).T.copy()
    (result,) = hand.mapped([call("power")], [x, y], 4, target)
    assert result.tolist() == [x**y for x, y in cases]


@hand.on_every_runnable_target
@pytest.mark.parametrize("dtype", FLOATS)
def test_edge_values(dtype, target):
    type = ELEMENT_TYPES[dtype]
    sizes = [0.0, 0.5, 1.0, 2.0, 3.0, float(np.finfo(dtype).max), math.inf]
    values = [math.nan, *sizes, *(-size for size in sizes)]
    pairs = list(itertools.product(values, repeat=2))
    names = [*UNARY, "isnan", "power"]
    formulas = [lambda x, y, f=f: ir.Call(f, (x, y) if f == "power" else (x,)) for f in names]
    results = hand.mapped(formulas, list(np.array(pairs, dtype).T.copy()), 4, target)
    for name, result in zip(names, results, strict=True):
        arity = 2 if name == "power" else 1
        expected = np.array([apply_function(name, p[:arity], type) for p in pairs], result.dtype)
        tolerance = 4 * float(np.finfo(dtype).eps)
        np.testing.assert_allclose(result, expected, rtol=tolerance, err_msg=name)
        signs = [np.signbit(side[expected == 0]) for side in (result, expected)]
        np.testing.assert_array_equal(*signs, err_msg=name)


@hand.on_every_runnable_target
@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_a_result_does_not_depend_on_the_lane_count(dtype, target):
    x = samples(dtype, 500)
    formulas = [call(name) for name in ("exp", "log", "tanh", "sigmoid", "erf", "sin", "rsqrt")]
    formulas.append(lambda x: ir.Call("power", (x, x)))
    scalar, vector = (hand.mapped(formulas, [x], lanes, target) for lanes in (1, 16))
    np.testing.assert_array_equal(scalar, vector)


@hand.on_every_runnable_target
@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_exp_is_the_same_whichever_way_its_neighbours_send_it(dtype, target):
    info = np.finfo(dtype)
    edges = np.log([info.smallest_subnormal, info.smallest_normal, info.max])
    x = np.concatenate(
        [sign * edge + np.linspace(-3, 3, 960) for edge in edges for sign in (1, -1)]
    )
    x = x.astype(dtype)
    mixed = x.copy()
    mixed[5::8] = np.resize([np.nan, -np.inf, np.inf, -info.max], len(x) // 8)
    for lanes in (1, 8, 32):
        (alone,), (beside,) = (hand.mapped([call("exp")], [y], lanes, target) for y in (x, mixed))
        assert worst_error("exp", alone, x) <= allowed("exp", dtype)
        assert worst_error("exp", beside, mixed) <= allowed("exp", dtype)
        np.testing.assert_array_equal(alone[x == mixed], beside[x == mixed])


@pytest.mark.parametrize("target", hand.CPU_TARGETS)
def test_no_function_calls_the_c_library(target):
    formulas = [*map(call, UNARY), lambda x: ir.Call("power", (x, x))]
    for dtype in FLOATS:
        assembly = hand.compiled(hand.mapping(formulas, [dtype], 4), target).asm
        called = set(re.findall(r"^\t(?:callq?|bl|tail)\s+([\w.]+)", assembly, re.MULTILINE))
        # WebAssembly's own compiler runtime multiplies wide integers.
        assert {name for name in called if "." not in name} <= {"__multi3"}
        assert "main.body" in assembly
