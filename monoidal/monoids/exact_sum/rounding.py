"""Correctly rounded conversions from fractions to floats."""

import math
from fractions import Fraction


def round_to_float(exact: Fraction) -> float:
    """Return the nearest float, or an infinity on overflow."""
    try:
        return exact.numerator / exact.denominator
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def round_square_root(exact: Fraction) -> float:
    """Return the float nearest to the square root of `abs(exact)`, with the sign of `exact`."""
    magnitude = abs(exact)
    exponent = magnitude.numerator.bit_length() - magnitude.denominator.bit_length()
    multiplier = Fraction(2) ** (64 - exponent // 2)
    scaled = magnitude * multiplier * multiplier
    root = math.isqrt(math.floor(scaled))  # About 64 bits.
    if root * root != scaled:
        root |= 1  # A sticky bit, so that the truncated root rounds like the exact one.
    return round_to_float(root / (multiplier if exact >= 0 else -multiplier))
