"""Stages that assign weights to items and events, and the searches that use them."""

import math
from collections.abc import Mapping

import numpy as np

from streamrare.common.arrays import NONE, FloatArray, IntArray
from streamrare.mining.search.bitmaps import SupportWeights
from streamrare.mining.search.depth_first import search_depth_first
from streamrare.mining.search.itemset_batch import ItemsetBatches, SearchBudget
from streamrare.mining.search.levelwise import AprioriSearch
from streamrare.mining.search.ratios import THRESHOLD_TOLERANCE_FACTOR, UNREACHABLE_COUNT
from streamrare.mining.search.significance import is_significant
from streamrare.mining.search.transactions import TransactionSet

MAX_PCA_ITEMS = 500
"""The principal components are computed over this many of the most frequent items."""
CONVERGENCE_TOLERANCE = 1e-13


def assign_item_weights(
    transactions: TransactionSet, weights: Mapping[str, float]
) -> TransactionSet:
    """Set each item's weight from `weights`, which is keyed by selector. The default is 1."""
    return _set_weights(transactions, np.array(transactions.resolve_selectors(weights, 1.0), float))


def assign_event_weights(
    transactions: TransactionSet, weights: Mapping[str, float]
) -> TransactionSet:
    """Set each event's weight to the mean of its items' `weights`."""
    sums = transactions.sum_item_weights(
        np.array(transactions.resolve_selectors(weights, 1.0), float)
    )
    means = sums / np.maximum(1, transactions.sum_item_weights(np.ones(len(transactions.items))))
    return _set_weights(transactions, np.ones(len(transactions.items)), means)


def assign_valency_weights(transactions: TransactionSet, beta: float, limit: int) -> TransactionSet:
    """Set each item's weight to `beta × purity + (1 − beta) × connectivity`.

    Purity is high for an item with few neighbors, and connectivity for one with strong edges to
    pure items.
    """
    sources, neighbors, counts = _count_cooccurrences(transactions, limit)
    purity = _compute_purity(transactions, sources)
    connectivity = np.bincount(
        sources, counts / transactions.counts[sources] * purity[neighbors], len(purity)
    )
    return _set_weights(transactions, beta * purity + (1 - beta) * connectivity)


def assign_extended_valency_weights(
    transactions: TransactionSet, beta: float, max_p_value: float | None, limit: int
) -> TransactionSet:
    """Set each item's weight to a blend, by `beta`, of its purity and its neighbors' mean weight.

    With `max_p_value`, only significant edges count towards purity.
    """
    sources, neighbors, counts = _count_cooccurrences(transactions, limit)
    degree_sources = sources
    if max_p_value is not None:
        item_counts = transactions.counts[sources], transactions.counts[neighbors]
        degree_sources = sources[
            is_significant(counts, *item_counts, len(transactions), max_p_value)
        ]
    weights = purity = _compute_purity(transactions, degree_sources)
    edge_fractions = counts / np.bincount(sources, counts)[sources]
    # Each step shrinks the error by 1 − beta. The steps are capped for a beta near 0.
    for _ in range(math.ceil(-math.log(CONVERGENCE_TOLERANCE) / max(beta, 0.01))):
        neighbor_means = np.bincount(sources, edge_fractions * weights[neighbors], len(purity))
        weights = beta * purity + (1 - beta) * neighbor_means
    return _set_weights(transactions, weights)


def mine_by_weighted_support(
    transactions: TransactionSet, min_support: float, max_size: int | None, limit: int
) -> ItemsetBatches:
    """Yield the itemsets whose weighted support reaches `min_support`."""
    assert transactions.weights is not None
    max_supports = np.cumsum(np.sort(transactions.weights.by_event)[::-1])
    min_count = int(np.searchsorted(max_supports, min_support * THRESHOLD_TOLERANCE_FACTOR)) + 1
    levels = AprioriSearch(transactions, min_count, max_size, SearchBudget(limit))
    for batch in levels:
        supports = transactions.bitmaps.compute_weighted_support(
            batch.members, transactions.weights
        )
        passed = supports >= min_support * THRESHOLD_TOLERANCE_FACTOR
        if batch.itemset_size == 2:
            # Two fuzzy labels of one field only say that its number lies between their peaks.
            fields = transactions.field_by_item[batch.members]
            membership_rows = transactions.weights.membership_row_by_item[batch.members]
            passed &= (fields[:, 0] != fields[:, 1]) | (membership_rows[:, 0] == NONE)
        levels.retain(passed)
        yield batch.with_columns(weighted_support=supports).select_rows(passed)


def mine_by_score(
    transactions: TransactionSet, min_score: float, max_size: int | None, limit: int
) -> ItemsetBatches:
    """Yield the itemsets whose total item weight times support reaches `min_score`."""
    assert transactions.weights is not None
    weights = transactions.weights.by_item
    threshold = min_score * THRESHOLD_TOLERANCE_FACTOR
    # An itemset's weight is bounded by the heaviest event of its anchor, and by the heaviest items.
    events, items = transactions.to_pairs()
    bound = np.zeros(len(weights))
    np.maximum.at(bound, items, transactions.sum_item_weights(weights)[events])
    bound = np.minimum(
        bound, weights + np.sort(weights)[::-1][: (max_size or UNREACHABLE_COUNT) - 1].sum()
    )
    required_counts = (
        threshold * THRESHOLD_TOLERANCE_FACTOR * len(transactions) / np.maximum(bound, 1e-30)
    )
    min_counts = np.ceil(np.minimum(required_counts, UNREACHABLE_COUNT)).astype(np.int64)
    for batch in search_depth_first(transactions, min_counts, max_size, SearchBudget(limit)):
        weight = weights[batch.members].sum(axis=1)
        score = weight * batch.counts / len(transactions)
        yield batch.with_columns(weight=weight, score=score).select_rows(score >= threshold)


def add_pca_scores(results: ItemsetBatches, components: int) -> ItemsetBatches:
    """Add "pca": the variance of the items that the first principal `components` explain."""
    explained_variance = None
    for batch in results:
        if explained_variance is None:
            explained_variance = _compute_explained_variance(batch.transactions, components)
        yield batch.with_columns(pca=explained_variance[batch.members].sum(axis=1))


def _compute_explained_variance(transactions: TransactionSet, components: int) -> FloatArray:
    """Return for each item the fraction of the total variance that it has in those components."""
    items = transactions.rank_items()[:MAX_PCA_ITEMS]
    supports = transactions.counts / len(transactions)
    pairs = np.stack(np.meshgrid(items, items, indexing="ij"), axis=-1).reshape(-1, 2)
    pair_counts = transactions.bitmaps.count_support(pairs.astype(np.int32))
    pair_supports = pair_counts.reshape(len(items), -1) / len(transactions)
    values, vectors = np.linalg.eigh(pair_supports - np.outer(supports[items], supports[items]))
    variances = np.zeros(len(supports))
    variances[items] = vectors[:, -components:] ** 2 @ values[-components:]
    # Rounding makes equivalent items tie, whatever the last digits from LAPACK are.
    return np.asarray(np.round(variances / ((supports * (1 - supports)).sum() or 1), 12), float)


def _set_weights(
    transactions: TransactionSet, by_item: FloatArray, by_event: FloatArray | None = None
) -> TransactionSet:
    by_event = np.ones(len(transactions)) if by_event is None else by_event
    crisp = np.full(len(by_item), NONE), np.zeros((0, 0))
    transactions.weights = SupportWeights(by_event / (by_event.sum() or 1), by_item, *crisp)
    return transactions


def _count_cooccurrences(
    transactions: TransactionSet, limit: int
) -> tuple[IntArray, IntArray, IntArray]:
    """Return (sources, neighbors, counts): each pair of co-occurring items, in both directions."""
    pair_batches = [
        pairs
        for pairs in search_depth_first(transactions, 1, 2, SearchBudget(limit))
        if pairs.itemset_size == 2
    ]
    edges = np.concatenate([np.zeros((0, 2), np.int64), *(pairs.members for pairs in pair_batches)])
    counts = np.concatenate([np.zeros(0, np.int64), *(pairs.counts for pairs in pair_batches)])
    return edges.T.ravel(), edges.T[::-1].ravel(), np.tile(counts, 2)


def _compute_purity(transactions: TransactionSet, sources: IntArray) -> FloatArray:
    """Return each item's purity. `sources` lists an item once for each of its edges."""
    log_degrees = np.log2(np.maximum(1, np.bincount(sources, minlength=len(transactions.items))))
    max_log_degree = math.log2(max(2, len(transactions.rank_items())))
    return np.asarray(1 - log_degrees / max_log_degree + log_degrees**2 / max_log_degree**3)
