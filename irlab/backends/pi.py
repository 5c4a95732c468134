"""The digits of pi that `sin` and `cos` need to take whole turns out of a large angle."""

from functools import cache

#: Enough for the largest float64, with a window's worth to spare.
PI_BITS = 1216


@cache
def scaled_pi() -> int:
    """pi * 2^PI_BITS, by Machin's formula."""
    one = 1 << PI_BITS + 32

    def arctan_of_inverse(n: int) -> int:
        return sum(
            (-1) ** k * (one // (2 * k + 1) // n ** (2 * k + 1)) for k in range(PI_BITS // 4)
        )

    return 16 * arctan_of_inverse(5) - 4 * arctan_of_inverse(239) >> 32
