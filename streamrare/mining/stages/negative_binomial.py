"""NB-frequent itemsets (Hahsler 2006): too frequent for independent items with gamma rates."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from streamrare.common.arrays import CodeArray, IntArray
from streamrare.common.errors import LimitError
from streamrare.mining.search.itemset_batch import ItemsetBatch, ItemsetBatches, SearchBudget
from streamrare.mining.search.ratios import multiply_ceil
from streamrare.mining.search.transactions import TransactionSet

TRIM_ONE_IN = 100
"""The most frequent items, one in this many, are trimmed before the fit."""
MAX_FIT_ITERATIONS, CONVERGENCE_TOLERANCE = 1000, 1e-4


class NegativeBinomialModel(NamedTuple):
    """The negative binomial distribution of item counts, whose mean is `shape × scale`."""

    shape: float
    scale: float
    item_count: float
    """The number of items, including the unobserved ones."""

    def estimate_precision(self, counts: IntArray, observed_counts: IntArray) -> np.ndarray:
        """Return the non-random fraction of the `observed_counts` items that reach each of
        `counts`.
        """
        tail_probability = betainc(counts, self.shape, self.scale / (1 + self.scale))
        return np.asarray(1 - self.item_count * tail_probability / observed_counts)


def fit_negative_binomial(counts: IntArray) -> NegativeBinomialModel:
    """Fit by the method of moments, alternating with an estimate of the number of unseen items.

    Raises LimitError unless the variance of `counts` exceeds their mean.
    """
    trimmed = np.sort(counts)[: len(counts) - len(counts) // TRIM_ONE_IN].astype(float)
    total = trimmed.sum()
    sum_of_squares = (trimmed**2).sum()
    unseen = float((trimmed == 1).sum())
    shape = 0.0
    for _ in range(MAX_FIT_ITERATIONS):
        item_count = len(trimmed) + unseen
        mean = total / item_count
        variance = (sum_of_squares - total * mean) / max(item_count - 1, 1)
        if variance <= mean:
            raise LimitError(
                "the negative-binomial model needs items whose counts vary more than their mean,"
                f" but the variance is {variance:.3g} and the mean {mean:.3g}; try `frequent`"
            )
        previous_shape = shape
        shape = mean**2 / (variance - mean)
        unseen = item_count * (1 + mean / shape) ** -shape
        if abs(shape - previous_shape) < CONVERGENCE_TOLERANCE:
            break
    return NegativeBinomialModel(shape, mean / shape, len(counts) + unseen)


def mine_nb_frequent(
    transactions: TransactionSet,
    min_precision: float,
    min_agreement: float,
    max_size: int | None,
    limit: int,
) -> ItemsetBatches:
    """Yield the itemsets that `min_agreement` of their subsets propose as an extension.

    A subset proposes the items whose co-occurrence count has a precision of `min_precision`.
    """
    members: CodeArray = np.flatnonzero(transactions.counts).astype(np.int32)[:, None]
    if not len(members):
        return
    model = fit_negative_binomial(transactions.counts[members[:, 0]])
    budget = SearchBudget(limit)
    cell_count = transactions.counts.sum()
    while len(members) and (size := members.shape[1]) != max_size:
        votes: Counter[tuple[int, ...]] = Counter()
        for itemset, cooccurring, counts in transactions.bitmaps.iter_cooccurring_items(
            members, np.ones(len(members), int)
        ):
            budget.consume(len(cooccurring))
            local_model = NegativeBinomialModel(
                model.shape, model.scale * counts.sum() / cell_count, model.item_count - size
            )
            proposed = cooccurring[
                counts >= _find_count_threshold(local_model, counts, min_precision)
            ].tolist()
            votes.update(tuple(sorted([*members[itemset].tolist(), item])) for item in proposed)
        min_votes = multiply_ceil(min_agreement, size + 1)
        accepted = sorted(itemset for itemset, count in votes.items() if count >= min_votes)
        members = np.array(accepted, np.int32).reshape(-1, size + 1)
        yield ItemsetBatch(
            transactions, items=members, count=transactions.bitmaps.count_support(members)
        )


def _find_count_threshold(
    model: NegativeBinomialModel, counts: IntArray, min_precision: float
) -> int:
    """Return the lowest count such that every threshold from it upwards reaches `min_precision`."""
    if (max_count := int(counts.max(initial=0))) < 2:
        return 2
    # Between two counts that occur, precision is lowest just above the lower.
    thresholds = np.union1d(counts, counts + 1)[:-1]
    observed_counts = len(counts) - np.searchsorted(np.sort(counts), thresholds)
    failed = thresholds[model.estimate_precision(thresholds, observed_counts) < min_precision]
    return min(max_count, int(failed.max(initial=0))) + 1
