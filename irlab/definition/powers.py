"""Integers to integer powers, as products of repeated squares."""

from __future__ import annotations

from typing import NamedTuple

from irlab import ir
from irlab.definition.elements import converted, in_range
from irlab.definition.operands import Operand, known_number, number_node, unify, unrounded
from irlab.definition.ranges import never_negative, range_of
from irlab.ir import FLOAT32, INDEX, INT64, build

#: Any integer but 0, 1 and -1 has overflowed by the power 64, and each bit doubles the formula.
_EXPONENT_BITS = 7


class Power(NamedTuple):
    """A power as an integer and as a float. `problem` says why the integer cannot be used."""

    whole: Operand
    real: Operand
    problem: str = ""


def integer_power(x: object, y: object) -> Power | Operand:
    """`x ** y`. It is only a float if `y` is a negative number, or a float is sure to be exact."""
    floats = unrounded(x)._node, unrounded(y)._node
    real = Operand(build.rebuild(ir.Call("power", floats), floats), FLOAT32)
    count = build.as_int(number_node(y))
    if count is not None and count < 0:
        return real
    if isinstance(real._node, ir.Const) and not in_range(real._node.value, INT64):
        return real
    left, right = unify(x, y)
    base, exponent = number_node(left), number_node(right)
    if count is not None:
        real = Operand(_constant_power(floats[0], count), FLOAT32)
        return Power(Operand(_constant_power(base, count), left._stored_as), real)
    if base.type.element == INDEX:  # it overflows so soon that it must be data, which wraps
        base, exponent = converted(base, INT64), converted(exponent, INT64)
    whole = Operand(_variable_power(base, exponent))
    if never_negative(number_node(y)):
        return Power(whole, real)
    if abs(int(known_number(x) or 0)).bit_count() == 1:
        return real  # a float holds every power of 2
    return Power(whole, real, f"`{x}` to the power `{y}` is no integer if `{y}` is negative.")


def _constant_power(base: ir.Expr, exponent: int) -> ir.Expr:
    if exponent == 0:  # data stays in it, so that what it reads is still an input
        zero, one = build.const(0, base.type), build.const(1, base.type)
        return build.binary("+", build.binary("*", base, zero), one)
    result = base
    for bit in bin(exponent)[3:]:
        result = build.binary("*", result, result)
        if bit == "1":
            result = build.binary("*", result, base)
    return result


def _variable_power(base: ir.Expr, exponent: ir.Expr) -> ir.Expr:
    """The product of `base ** 2**n`, over the bits `n` that are set in `exponent`."""

    def number(value: int) -> ir.Expr:
        return build.const(value, base.type)

    greatest = int(min(range_of(exponent)[1], exponent.type.limits[1]))
    result, square = number(1), base
    for n in range(min(max(greatest, 1).bit_length(), _EXPONENT_BITS)):
        # The last square also stands for all higher bits.
        mask = 1 << n if n < _EXPONENT_BITS - 1 else -1 << n
        is_set = build.binary("!=", build.binary("&", exponent, number(mask)), number(0))
        factor = build.select(is_set, square, number(1))
        result = build.binary("*", result, factor) if n else factor
        square = build.binary("*", square, square)
    return result
