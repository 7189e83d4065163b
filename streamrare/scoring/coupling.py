"""Weight items by co-occurrence: an outlying item that occurs with other such items weighs most.

This is the coupled biased random walk (CBRW) of Pang, Cao and Chen (2016). The probability of a
transition is proportional to the co-occurrence of two items and to the outlierness of the target.
"""

import numpy as np

from streamrare.common.arrays import FloatArray, IntArray
from streamrare.common.jit import allocating_kernel

DAMPING = 0.95
WALK_STEPS = 12


def compute_couplings(starts: IntArray, items: IntArray, columns: IntArray) -> FloatArray:
    """Return, per item, its probability under the walk times that of its column.

    Event `i` has the item indices `items[starts[i]:starts[i + 1]]`. `columns` is indexed by item.
    """
    event_count = len(starts) - 1
    counts = np.bincount(items).astype(float)
    column_maxima = np.zeros(columns.max() + 1)
    np.maximum.at(column_maxima, columns, counts)
    mode_counts = column_maxima[columns]
    outlierness = (1 - counts / mode_counts + 1 - np.minimum(mode_counts / event_count, 1)) / 2
    bias = outlierness / counts
    out_weights = _sum_cooccurring(starts, items, bias)
    out_weights[out_weights <= 0] = np.inf
    probabilities = uniform = np.full(len(counts), 1 / len(counts))
    for _ in range(WALK_STEPS):
        inflow = bias * _sum_cooccurring(starts, items, probabilities / out_weights)
        probabilities = (1 - DAMPING) * uniform + DAMPING * inflow
        probabilities /= probabilities.sum()
    probabilities *= np.bincount(columns, probabilities)[columns]
    return probabilities


@allocating_kernel
def _sum_cooccurring(starts: IntArray, items: IntArray, values: FloatArray) -> FloatArray:
    """Return, per item, the sum of the `values` of the other items in each of its events.

    (`starts`, `items`) is CSR by event. It takes time linear in the cells, not in the pairs.
    """
    sums = np.zeros(len(values))
    for row in range(len(starts) - 1):
        event_items = items[starts[row] : starts[row + 1]]
        total = 0.0
        for item in event_items:
            total += values[item]
        for item in event_items:
            sums[item] += total - values[item]
    return sums
