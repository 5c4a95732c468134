"""Operations that SPIR-V lacks, or defines too loosely, in terms of ones that it has.

A function whose name starts with a capital is GLSL.std.450's own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

from irlab import ir
from irlab.backends.edges import widened
from irlab.backends.spirv.formulas import Bitcast, op, polynomial
from irlab.backends.spirv.interface import TWO
from irlab.backends.spirv.trigonometry import cos, sin
from irlab.ir import FLOAT16, FLOAT32, FLOAT64, Binary, Call, Expr, Select, build

#: The functions that GLSL.std.450, or the expansions here, have for float32 only.
FLOAT32_ONLY = frozenset({"exp", "log", "sin", "cos", "tanh", "erf", "power"})
_NATIVE = {"exp": "Exp", "sqrt": "Sqrt", "abs": "FAbs"}
_NATIVE |= {"floor": "Floor", "ceil": "Ceil", "trunc": "Trunc", "round": "RoundEven"}

_TANH_SERIES = (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835, -1382 / 155925)
_ERF_SERIES = [
    2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(7)
]
#: Abramowitz and Stegun, formula 7.1.26.
_ERFC_FIT = (0, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
_ERFC_SCALE = 0.3275911


def expanded(expr: Expr) -> Expr | None:
    """`expr` in simpler operations, or None if it is one instruction."""
    match expr:
        case Binary("min" | "max" as name, a, b):
            a_wins: Expr = Binary("<", a, b) if name == "min" else Binary("<", b, a)
            if a.type.is_float:
                a_wins = Binary("|", a_wins, Call("isnan", (a,)))
            return Select(a_wins, a, b)
        case Binary("!=", a, b) if a.type.is_float:  # wgpu would make it false for NaN
            return ir.Unary("~", Binary("==", a, b))
        case ir.Const(0 as zero, type) if type.is_float:
            # A zero that the driver can see makes it drop NaN, infinity and the sign of zero.
            return _hidden(type) if math.copysign(1, zero) > 0 else ir.Unary("-", _hidden(type))
        case ir.Cast(x, type) if x.type.is_integer and type.is_float and TWO not in x.uses:
            # It would see the first value of a loop that it unrolls, too.
            return ir.Cast(Binary("|", x, _hidden(x.type)), type)
        case Binary("rem", a, b):  # Vulkan leaves OpSRem undefined for negative operands
            return Binary("-", a, Binary("*", Binary("div", a, b), b))
        case Binary("&" | "|" as name, a, b) if a.type.kind == "bool" and a.type.lanes > 1:
            # wgpu refuses OpLogicalAnd and OpLogicalOr on vectors.
            return Select(a, b, a) if name == "&" else Select(a, a, b)
        case ir.Cast(value, type) if value.type.kind == "bool":
            return Select(value, build.const(1, type), build.const(0, type))
        case ir.Cast(value, type) if _sign_extends(value.type, type):
            # Mesa 22 miscompiles a comparison between a constant and the result of OpSConvert.
            unsigned = ir.Cast(value, ir.Type("uint", 32, type.lanes))
            return op("-", ir.Cast(op("^", unsigned, 1 << 31), type), 1 << 31)
        case ir.Cast(value, type) if (value.type.element, type.element) == (FLOAT64, FLOAT16):
            return ir.Cast(_rounded_to_odd(value), type)
        case ir.Horizontal(name, vector):
            lanes: list[Expr] = [ir.Shuffle((vector,), (n,)) for n in range(vector.type.lanes)]
            return reduce(lambda a, b: Binary(name, a, b), lanes)
        case ir.Ramp(base, stride, count):
            indices = tuple(build.add(base, build.mul(stride, n)) for n in range(count))
            return ir.Shuffle(indices, tuple(range(count)))
        case Call(name, args) if name != "isnan" and name.islower():
            return _function(name, args)
    return None


def _hidden(type: ir.Type) -> Expr:
    """A zero that is known only when the shader runs."""
    return build.broadcast(build.cast(build.sub(TWO, 2), type.element), type.lanes)


def _sign_extends(source: ir.Type, target: ir.Type) -> bool:
    return source.is_signed and target.is_integer and source.bits < target.bits == 64


def _rounded_to_odd(x: Expr) -> Expr:
    """A float64 as a float32 that has the same nearest float16.

    A driver may narrow in two steps, and the first can make a tie of a value that was near one.
    Here the last bit is set if any bit after it was, so that it stays on its side of the tie.
    """
    bits, dropped = Bitcast(x, ir.Type("uint", 64, x.type.lanes)), (1 << 29) - 1
    marked = op("|", bits, op("+", op("&", bits, dropped), dropped))
    exact = Bitcast(op("&", marked, (1 << 64) - 1 - dropped), x.type)
    return ir.Cast(exact, FLOAT32.with_lanes(x.type.lanes))


def _function(name: str, args: tuple[Expr, ...]) -> Expr:
    x = args[0]
    if widened(x) is not x:
        return ir.Cast(Call(name, (widened(x),)), x.type)
    if name in ("trunc", "round") and x.type.bits == 64:
        # Without AVX-512, lavapipe's own keep the fraction past 2**24, and round 1.5 to 1.
        goes_up = op("<", x, 0) if name == "trunc" else _rounds_up(x)
        return Select(goes_up, Call("ceil", args), Call("floor", args))
    if name in _NATIVE:
        return Call(_NATIVE[name], args)
    if name == "rsqrt":
        return op("/", 1, Call("sqrt", args))
    if name == "power":
        return _power(x, args[1])
    return {"log": _log, "tanh": _tanh, "erf": _erf, "sin": sin, "cos": cos}[name](x)


def _rounds_up(x: Expr) -> Expr:
    """Where the midpoint is inexact, `x` is whole, and either answer will do."""
    below = Call("floor", (x,))
    midpoint, half = op("+", below, 0.5), op("*", below, 0.5)
    is_odd = op("<", Call("floor", (half,)), half)
    return op("|", op("<", midpoint, x), op("&", op("==", midpoint, x), is_odd))


def _odd(x: Expr, series: Sequence[float], radius: float, beyond: Expr) -> Expr:
    """An odd function: a series near 0, where `beyond`, its value at |x|, would lose digits."""
    near = op("*", x, polynomial(op("*", x, x), series))
    far = Select(op("<", x, 0), ir.Unary("-", beyond), beyond)
    return Select(op("|", op("<", Call("abs", (x,)), radius), Call("isnan", (x,))), near, far)


def _tanh(x: Expr) -> Expr:
    small = Call("exp", (op("*", Call("abs", (x,)), -2),))
    return _odd(x, _TANH_SERIES, 0.4, op("/", op("-", 1, small), op("+", 1, small)))


def _erf(x: Expr) -> Expr:
    t = op("/", 1, op("+", 1, op("*", Call("abs", (x,)), _ERFC_SCALE)))
    tail = op("*", polynomial(t, _ERFC_FIT), Call("exp", (ir.Unary("-", op("*", x, x)),)))
    return _odd(x, _ERF_SERIES, 0.6, op("-", 1, tail))


def _log(x: Expr) -> Expr:
    outside = Select(op("==", x, 0), build.const(-math.inf, x.type), build.const(math.nan, x.type))
    return Select(op("<", 0, x), Select(op("==", x, math.inf), x, Call("Log", (x,))), outside)


def _power(x: Expr, y: Expr) -> Expr:
    """GLSL's `Pow` is undefined for x <= 0."""
    size, one, half = Call("abs", (x,)), build.const(1, x.type), op("*", y, 0.5)
    result: Expr = Call("exp", (op("*", y, Call("log", (size,))),))
    result = Select(op("&", op("==", size, 1), ir.Unary("~", Call("isnan", (y,)))), one, result)
    is_even, is_whole = (op("==", Call("floor", (value,)), value) for value in (half, y))
    is_extreme = op("|", op("==", size, 0), op("==", size, math.inf))
    fractional = Select(is_extreme, result, build.const(math.nan, x.type))
    negative = Select(is_whole, Select(is_even, result, ir.Unary("-", result)), fractional)
    has_sign = op("|", op("<", x, 0), op("<", op("/", 1, x), 0))  # -0.0 has one
    result = Select(has_sign, negative, result)
    return Select(op("|", op("==", y, 0), op("==", x, 1)), one, result)
