"""Fisher's exact test for the overlap of two sets of events."""

import numpy as np

from streamrare.common.arrays import BoolArray, FloatArray, IntArray
from streamrare.common.jit import allocating_kernel
from streamrare.mining.search.ratios import THRESHOLD_TOLERANCE_FACTOR
from streamrare.model.rules.search import compute_log_fisher_p


def compute_p_values(
    joint_counts: IntArray, left_counts: IntArray, right_counts: IntArray, event_count: int
) -> FloatArray:
    """Return the probability of an overlap of at least `joint_counts` (Fisher's exact test)."""
    return np.exp(
        _compute_log_p_values(
            np.array([joint_counts, left_counts, right_counts], np.int64), event_count
        )
    )


def is_significant(
    joint_counts: IntArray,
    left_counts: IntArray,
    right_counts: IntArray,
    event_count: int,
    max_p_value: float,
) -> BoolArray:
    """Return whether `joint_counts` exceed minabssup, the largest insignificant overlap."""
    return (
        compute_p_values(joint_counts, left_counts, right_counts, event_count)
        < max_p_value * THRESHOLD_TOLERANCE_FACTOR
    )


@allocating_kernel
def _compute_log_p_values(counts: IntArray, event_count: int) -> FloatArray:
    """Return the log p-value of each column of `counts`, whose rows are (joint, left, right)."""
    log_p_values = np.empty(counts.shape[1])
    for index in range(len(log_p_values)):
        log_p_values[index] = compute_log_fisher_p(
            counts[0, index], counts[1, index], counts[2, index], event_count
        )
    return log_p_values
