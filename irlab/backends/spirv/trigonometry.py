"""`sin` and `cos` of a float32. Vulkan's own promise 11 bits, and only between -pi and pi.

The angle is reduced in integers, which a driver cannot spoil by rearranging them.
"""

from __future__ import annotations

import math

from irlab.backends.pi import PI_BITS, scaled_pi
from irlab.backends.spirv.formulas import Bitcast, op, polynomial
from irlab.ir import Call, Cast, Expr, Select, Type, Unary, build

_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(5)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(6)]


def sin(x: Expr) -> Expr:
    return _sine(x, 0)


def cos(x: Expr) -> Expr:
    return _sine(x, 1)


def _sine(x: Expr, quarter_turns_ahead: int) -> Expr:
    size = Call("abs", (x,))
    is_small, turn = op("<", size, 0.5), _fraction_of_a_turn(size)
    turn = Select(op("<", x, 0), op("-", 0, turn), turn)
    turn = Select(is_small, build.const(0, turn.type), turn)
    quarters = op("+", op(">>", op("+", turn, 1 << 61), 62), quarter_turns_ahead)
    # Without its top two bits, and read as signed, it counts from the nearest quarter turn.
    rest = Cast(Cast(op("<<", turn, 2), Type("int", 64, x.type.lanes)), x.type)
    angle = Select(is_small, x, op("*", rest, math.ldexp(math.pi, -65)))

    square = op("*", angle, angle)
    sine, cosine = op("*", angle, polynomial(square, _SINE)), polynomial(square, _COSINE)
    result = Select(op("==", op("&", quarters, 1), 0), sine, cosine)
    result = Select(op("==", op("&", quarters, 2), 0), result, Unary("-", result))
    return Select(op("<", size, math.inf), result, build.const(math.nan, x.type))


def _fraction_of_a_turn(size: Expr) -> Expr:
    """The first 64 bits after the point of `size / (2 pi)`, for a size of 0.5 or more.

    Such a size is `digits * 2^(doublings - 24)`. Of the bits of `1 / (2 pi)`, the early ones make
    only whole turns and the late ones too little to matter, which leaves a window of 64.
    """
    wide = Type("uint", 64, size.type.lanes)
    bits = Cast(Bitcast(size, wide._replace(bits=32)), wide)
    digits = op("|", op("&", bits, (1 << 23) - 1), 1 << 23)
    doublings = op("-", op(">>", bits, 23), 126)
    words = [
        build.const((1 << PI_BITS + 40 + 64 * n) // (2 * scaled_pi()) % 2**64, wide)
        for n in range(4)
    ]
    in_first, in_second = op("<", doublings, 64), op("<", doublings, 128)
    high, low = (Select(in_first, a, Select(in_second, b, c)) for a, b, c in (words[:3], words[1:]))
    shift = op("&", doublings, 63)
    window = op("|", op("<<", high, shift), op(">>", low, op("-", 64, shift)))
    return op("*", digits, window)
