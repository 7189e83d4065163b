"""Quantile bins for numeric fields, with separate bins for negatives, zero and outliers."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from streamrare.common.arrays import FloatArray, IntArray

ZERO_BIN_UPPER_EDGE = math.ulp(0.0)
"""The exclusive upper edge of the bin that contains only zero."""

POSITIVE_QUANTILES = (0.25, 0.5, 0.75, 0.99)
NEGATIVE_QUANTILES = (0.01,)
# The outermost edge is this multiple of the outermost quantile.
OUTER_EDGE_FACTOR = 10
# Edges are recomputed if that would shrink the largest bin by this fraction of the sample.
MAX_BIN_FRACTION_SHIFT = 0.2


def compute_bin_edges(numbers: FloatArray) -> tuple[float, ...]:
    """Return rounded edges for the sample `numbers`. A bin includes only its lower edge."""
    edges = {0.0, ZERO_BIN_UPPER_EDGE}
    for same_sign_numbers, quantiles, outermost in (
        (numbers[numbers > 0], POSITIVE_QUANTILES, -1),
        (numbers[numbers < 0], NEGATIVE_QUANTILES, 0),
    ):
        if len(same_sign_numbers):
            cuts = np.quantile(same_sign_numbers, quantiles, method="lower").tolist()
            digits = _count_distinguishing_digits(cuts)
            edges.update(_round_to_digits(cut, digits) for cut in cuts)
            edges.add(_round_to_digits(cuts[outermost] * OUTER_EDGE_FACTOR, 1))
    return tuple(sorted(filter(math.isfinite, edges)))


def are_edges_stale(edges: Sequence[float], numbers: FloatArray) -> bool:
    """Return whether `edges` divide `numbers` much less evenly than recomputed edges would."""

    def compute_max_bin_fraction(edges: Sequence[float]) -> float:
        return float(np.bincount(find_bin_indices(edges, numbers)).max() / len(numbers))

    recomputed_fraction = compute_max_bin_fraction(compute_bin_edges(numbers))
    return compute_max_bin_fraction(edges) > recomputed_fraction + MAX_BIN_FRACTION_SHIFT


def find_bin_indices(edges: Sequence[float], numbers: FloatArray) -> IntArray:
    """Return the bin of each of `numbers`, from 0 to `len(edges)`."""
    return np.searchsorted(edges, numbers, side="right")


def format_bin_labels(edges: Sequence[float]) -> list[str]:
    """Return one label per bin: `<0`, `[0, 0]`, `(0, 5)`, `[5, 20)`, `>=20`."""
    last = ">0" if edges[-1] == ZERO_BIN_UPPER_EDGE else f">={edges[-1]:.12g}"
    return [
        f"<{edges[0]:.12g}",
        *(_format_interval(low, high) for low, high in pairwise(edges)),
        last,
    ]


def _format_interval(low: float, high: float) -> str:
    if high == ZERO_BIN_UPPER_EDGE:
        return "[0, 0]"
    return f"(0, {high:.12g})" if low == ZERO_BIN_UPPER_EDGE else f"[{low:.12g}, {high:.12g})"


def _round_to_digits(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")


def _count_distinguishing_digits(cuts: list[float]) -> int:
    """Return the significant digits that keep `cuts` distinct: 2 for prices, more for latitudes."""
    for digits in range(2, 12):
        if len({_round_to_digits(cut, digits) for cut in cuts}) == len(set(cuts)):
            return digits
    return 12
