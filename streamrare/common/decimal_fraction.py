"""Exact arithmetic on thresholds that are written as decimals."""

from fractions import Fraction
from functools import lru_cache


@lru_cache(64, typed=True)
def to_fraction(value: float | Fraction) -> Fraction:
    """Return the fraction that `value` prints as, so that 0.28 × 25 is 7, not 7.000000000000001."""
    return Fraction(str(value))
