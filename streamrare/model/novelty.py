"""Estimate the probability that a known determinant value x occurs with a new dependent value y.

Each x is modelled as a Chinese restaurant process: after n visits, it takes a new y with
probability α / (n + α). All x of a dependency share one α. If the dependency is never violated,
three visits are therefore strong evidence; if it is noisy, three hundred are not.

A *visit* is a burst of occurrences, such as the lines of one invoice, and counts as one trial. A
`novelty` array holds the two sufficient statistics for α, at NEW_VALUE_COUNT and EXPOSURE.
"""

from streamrare.common.arrays import FloatArray, IntArray
from streamrare.common.jit import kernel

NEW_VALUE_COUNT, EXPOSURE = range(2)
MAX_FINDING_PROBABILITY = 0.01
MIN_PRIOR_EVENTS = 3
"""A new value is a finding only at or below that probability, and after this many events."""
BURST_GAP_EVENTS = 32
BURST_SCALE = 10_000


@kernel
def update_novelty(novelty: FloatArray, visit_count: int, is_new_value: bool) -> None:
    """Record one trial of an x with `visit_count` prior visits, assuming that α is much smaller."""
    novelty[EXPOSURE] += 1 / visit_count
    novelty[NEW_VALUE_COUNT] += is_new_value


@kernel
def estimate_new_value_probability(
    novelty: FloatArray, exception_count: int, visit_count: int
) -> float:
    """Return (`exception_count` + α) / (`visit_count` + α), at most 1.

    `exception_count` is the x's own past exceptions, which make another more likely (Good-Turing).
    """
    alpha = _estimate_alpha(novelty)
    return min(1.0, (exception_count + alpha) / (visit_count + alpha))


@kernel
def is_new_visit(gap: int, count: int) -> bool:
    """Return whether an occurrence `gap` events after the previous one starts a new visit.

    A value with a high `count` has short gaps without being bursty, so its threshold is lower.
    """
    return (gap > BURST_GAP_EVENTS) | (gap * count > BURST_SCALE)


@kernel
def count_visits(seqs: IntArray) -> int:
    """Return the number of visits in `seqs`, which are descending and not empty."""
    visit_count = 1
    for index in range(1, len(seqs)):
        visit_count += is_new_visit(seqs[index - 1] - seqs[index], len(seqs))
    return visit_count


@kernel
def _estimate_alpha(novelty: FloatArray) -> float:
    """Return the posterior mean of α under a Gamma(1, 1) prior."""
    return float((novelty[NEW_VALUE_COUNT] + 1) / (novelty[EXPOSURE] + 1))
