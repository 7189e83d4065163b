"""Generators (itemsets with a lower support than every subset), and their exact rules."""

from collections import defaultdict

import numpy as np

from streamrare.mining.search.count_cache import SupportCache
from streamrare.mining.search.depth_first import search_depth_first
from streamrare.mining.search.itemset_batch import (
    ItemsetBatch,
    ItemsetBatches,
    SearchBudget,
    build_rule_batch,
)
from streamrare.mining.search.levelwise import AprioriSearch
from streamrare.mining.search.transactions import TransactionSet


def mine_frequent_generators(
    transactions: TransactionSet, min_count: int, max_size: int | None, limit: int
) -> ItemsetBatches:
    """Yield the generators with a count of at least `min_count`."""
    support_cache = SupportCache(transactions)
    for batch in search_depth_first(
        transactions, min_count, max_size, SearchBudget(limit), generators_only=True
    ):
        support_cache.add(batch)
        subset_counts = [
            support_cache.count_support(batch.members, position)
            for position in range(batch.itemset_size)
        ]
        yield batch.select_rows(np.min(subset_counts, axis=0) > batch.counts)


def mine_minimal_rare(
    transactions: TransactionSet,
    min_count: int,
    max_size: int | None,
    limit: int,
    min_rule_count: int = 0,
) -> ItemsetBatches:
    """Yield the minimal rare itemsets with a count of at least `min_rule_count`.

    Each is a generator, so only frequent generators are extended.
    """
    levels = AprioriSearch(
        transactions, min(min_rule_count, min_count), max_size, SearchBudget(limit)
    )
    for batch in levels:
        is_rare = batch.counts < min_count
        levels.retain(
            ~is_rare & (levels.get_subset_annotations("count").min(axis=1) > batch.counts)
        )
        yield batch.select_rows(is_rare)


def generate_exact_rules(results: ItemsetBatches) -> ItemsetBatches:
    """Yield a rule from each itemset to the rest of its closure, if that is not empty."""
    for batch in results:
        by_size = defaultdict(list)
        for row, closure_items, _ in batch.transactions.bitmaps.iter_cooccurring_items(
            batch.members, batch.counts
        ):
            by_size[len(closure_items)].append((row, *closure_items.tolist()))
        for size in sorted(by_size.keys() - {0}):
            table = np.array(by_size[size], np.int32)
            yield _build_exact_rules(batch.select_rows(table[:, 0]), table[:, 1:])


def _build_exact_rules(batch: ItemsetBatch, consequents: np.ndarray) -> ItemsetBatch:
    then_counts = batch.transactions.bitmaps.count_support(consequents)
    return build_rule_batch(
        batch.transactions, batch.members, consequents, batch.counts, batch.counts, then_counts
    )
