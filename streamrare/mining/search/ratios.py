"""Exact comparisons of ratios in integer arithmetic. A float is read as its decimal text."""

from fractions import Fraction
from typing import Any

import numpy as np

from streamrare.common.arrays import BoolArray, IntArray
from streamrare.common.decimal_fraction import to_fraction

UNREACHABLE_COUNT = 1 << 62
"""A minimum count that no itemset reaches."""
THRESHOLD_TOLERANCE_FACTOR = 1 - 1e-9
"""A floating-point sum of weights meets a threshold if it reaches this fraction of it."""


def multiply_exact(left: Any, right: Any) -> Any:
    """Multiply integer arrays, as Python integers if the product could overflow 64 bits."""
    left = np.asarray(left)
    right = np.asarray(right)
    magnitudes = [int(np.abs(factor).max(initial=1)) for factor in (left, right)]
    if magnitudes[0] * magnitudes[1] < UNREACHABLE_COUNT:
        return left * right
    return left.astype(object) * right.astype(object)


def compute_ratio_margin(numerator: Any, denominator: Any, ratio: float | Fraction) -> Any:
    """Return integers with the sign of `numerator − ratio × denominator`."""
    exact = to_fraction(ratio)
    return multiply_exact(numerator, exact.denominator) - multiply_exact(
        denominator, exact.numerator
    )


def is_ratio_at_least(numerator: Any, denominator: Any, ratio: float | Fraction) -> BoolArray:
    """Return whether `numerator / denominator >= ratio`, elementwise and exactly."""
    return np.asarray(compute_ratio_margin(numerator, denominator, ratio) >= 0, bool)


def multiply_floor(ratio: float | Fraction, counts: Any) -> IntArray:
    """Return `ratio × counts`, rounded down exactly."""
    numerator, denominator = to_fraction(ratio).as_integer_ratio()
    return np.asarray(multiply_exact(counts, numerator) // denominator, np.int64)


def multiply_ceil(ratio: float | Fraction, counts: Any) -> IntArray:
    """Return `ratio × counts`, rounded up exactly."""
    return -multiply_floor(-to_fraction(ratio), counts)
