"""Searches that differ in the minimum support that an itemset needs.

Most reduce to a minimum count per item, and an item order in which the item whose minimum applies
is the anchor (see `search_depth_first`).
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import combinations

import numpy as np

from streamrare.common.arrays import BoolArray, CodeArray, IntArray
from streamrare.common.decimal_fraction import to_fraction
from streamrare.mining.search.depth_first import search_depth_first
from streamrare.mining.search.itemset_batch import ItemsetBatches, SearchBudget
from streamrare.mining.search.levelwise import AprioriSearch
from streamrare.mining.search.measures import add_measures
from streamrare.mining.search.ratios import UNREACHABLE_COUNT, multiply_ceil, multiply_floor
from streamrare.mining.search.transactions import TransactionSet


def mine_frequent(
    transactions: TransactionSet, min_count: int, max_size: int | None, limit: int
) -> ItemsetBatches:
    """Yield the itemsets with a count of at least `min_count`."""
    return search_depth_first(transactions, min_count, max_size, SearchBudget(limit))


def mine_with_rare_item(
    transactions: TransactionSet, min_count: int, rare_below: int, max_size: int | None, limit: int
) -> ItemsetBatches:
    """Yield the frequent itemsets that have an item with a count below `rare_below`."""
    min_counts = np.where(transactions.counts < rare_below, min_count, UNREACHABLE_COUNT)
    return search_depth_first(transactions, min_counts, max_size, SearchBudget(limit))


def mine_by_relative_support(
    transactions: TransactionSet,
    min_count: int,
    rare_below: int,
    min_relative_support: float,
    max_size: int | None,
    limit: int,
) -> ItemsetBatches:
    """Yield the itemsets in `min_relative_support` of the events of their rarest item, if rare.

    An itemset without a rare item needs a count of `rare_below`.
    """
    relative_min_counts = np.maximum(
        min_count, multiply_ceil(min_relative_support, transactions.counts)
    )
    min_counts = np.where(transactions.counts < rare_below, relative_min_counts, rare_below)
    for batch in search_depth_first(transactions, min_counts, max_size, SearchBudget(limit)):
        yield add_measures(batch, "relative_support")


def mine_by_item_support(
    transactions: TransactionSet,
    min_count: int,
    combine: str,
    max_size: int | None,
    limit: int,
    beta: float | None = None,
    difference: int | None = None,
    alpha: float | None = None,
    typical: str = "mean",
    item_counts: Mapping[str, int] = {},
) -> ItemsetBatches:
    """Yield the itemsets that reach the "min" or "max" (`combine`) of their items' minimum counts.

    An item's minimum is its entry in `item_counts`. Otherwise it is `beta × count` or `count −
    difference`, and at least `min_count`. `alpha` sets `difference` to `1 − alpha` times the
    `typical` item count.
    """
    counts = transactions.counts
    if alpha is not None and counts.any():
        # Counts are integers, so truncating the difference does not change the results.
        difference = int(
            _compute_typical_count(counts[counts > 0], typical) * (1 - to_fraction(alpha))
        )
    derived = multiply_floor(beta or 0, counts) if difference is None else counts - difference
    explicit = np.array(transactions.resolve_selectors(item_counts, 0), np.int64)
    min_counts = np.where(explicit > 0, explicit, np.maximum(derived, min_count))
    order = transactions.rank_items(min_counts if combine == "min" else -min_counts)
    return search_depth_first(transactions, min_counts, max_size, SearchBudget(limit), order)


def _compute_typical_count(counts: IntArray, kind: str) -> Fraction:
    if kind == "mean":
        return Fraction(int(counts.sum()), len(counts))
    return Fraction(float(np.median(counts) if kind == "median" else counts.max()))


def mine_by_support_constraints(
    transactions: TransactionSet,
    constraints: Mapping[str, float],
    item_bins: Mapping[str, Sequence[str]],
    min_count: int,
    max_size: int | None,
    limit: int,
) -> ItemsetBatches:
    """Yield the itemsets that reach the lowest support among the `constraints` that they match.

    A constraint's key is a comma-separated list of selectors or names of `item_bins`. An itemset
    that matches none needs `min_count`.
    """
    parsed_constraints = [
        (
            [
                transactions.flag_matching_items(item_bins.get(name, [name]))
                for name in map(str.strip, key.split(","))
            ],
            int(multiply_ceil(support, len(transactions))),
        )
        for key, support in constraints.items()
    ]
    min_count_by_item = np.full(len(transactions.items), min_count)
    for bins, threshold in parsed_constraints:
        np.minimum(min_count_by_item, threshold, out=min_count_by_item, where=np.any(bins, axis=0))
    for batch in search_depth_first(
        transactions,
        min_count_by_item,
        max_size,
        SearchBudget(limit),
        transactions.rank_items(min_count_by_item),
    ):
        min_counts = np.full(len(batch), UNREACHABLE_COUNT)
        for bins, threshold in parsed_constraints:
            np.minimum(
                min_counts,
                threshold,
                out=min_counts,
                where=_flag_constraint_matches(batch.members, bins),
            )
        yield batch.select_rows(
            batch.counts >= np.where(min_counts == UNREACHABLE_COUNT, min_count, min_counts)
        )


def _flag_constraint_matches(members: CodeArray, bins: list[BoolArray]) -> BoolArray:
    """Return whether each bin can match a distinct member: any n bins need n (Hall's theorem)."""
    is_match = np.ones(len(members), bool)
    for size in range(1, len(bins) + 1):
        for subset in combinations(bins, size):
            is_match &= np.any(subset, axis=0)[members].sum(axis=1) >= size
    return is_match


def mine_by_length_support(
    transactions: TransactionSet, counts_by_size: Sequence[int], max_size: int | None, limit: int
) -> ItemsetBatches:
    """Yield the itemsets that reach `counts_by_size[size - 1]`, or its last entry if larger."""

    def get_min_count(size: int) -> int:
        return counts_by_size[min(size, len(counts_by_size)) - 1]

    min_count = get_min_count(min(max_size or UNREACHABLE_COUNT, transactions.max_length))
    for batch in search_depth_first(transactions, min_count, max_size, SearchBudget(limit)):
        yield batch.select_rows(batch.counts >= get_min_count(batch.itemset_size))


def mine_by_percentile(
    transactions: TransactionSet,
    percentile: float,
    min_count: int,
    max_size: int | None,
    limit: int,
) -> ItemsetBatches:
    """Yield the itemsets that reach the nearest-rank `percentile` of their level's counts."""
    levels = AprioriSearch(transactions, 1, max_size, SearchBudget(limit))
    for batch in levels:
        rank = int(multiply_ceil(to_fraction(percentile) / 100, len(batch))) - 1
        passed = batch.counts >= max(min_count, np.partition(batch.counts, rank)[rank])
        levels.retain(passed)
        yield batch.select_rows(passed)


def mine_reliable(
    transactions: TransactionSet,
    max_error: float,
    credibility: float,
    max_size: int | None,
    limit: int,
) -> ItemsetBatches:
    """Yield the itemsets whose credible interval is at most `max_error` times their support."""
    from scipy.special import betaincinv

    event_count = len(transactions)
    quantiles = [(1 - credibility) / 2, (1 + credibility) / 2]

    def is_reliable(count: int) -> bool:
        low, high = betaincinv(count + 1, event_count - count + 1, quantiles)
        return bool((high - low) * event_count <= max_error * count)

    min_count = bisect_left(range(event_count + 1), True, key=is_reliable)
    return search_depth_first(transactions, min_count, max_size, SearchBudget(limit))
