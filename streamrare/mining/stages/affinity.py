"""Searches for itemsets whose items are strongly correlated, at any support."""

import numpy as np

from streamrare.mining.search.depth_first import search_depth_first
from streamrare.mining.search.itemset_batch import ItemsetBatch, ItemsetBatches, SearchBudget
from streamrare.mining.search.levelwise import AprioriSearch
from streamrare.mining.search.measures import add_measures
from streamrare.mining.search.ratios import is_ratio_at_least, multiply_ceil
from streamrare.mining.search.transactions import TransactionSet


def mine_hypercliques(
    transactions: TransactionSet,
    min_affinity: float,
    min_count: int,
    max_size: int | None,
    limit: int,
) -> ItemsetBatches:
    """Yield the itemsets in `min_affinity` of the events of their most frequent item."""
    min_counts = np.maximum(min_count, multiply_ceil(min_affinity, transactions.counts))
    for batch in search_depth_first(
        transactions,
        min_counts,
        max_size,
        SearchBudget(limit),
        transactions.rank_items(-min_counts),
    ):
        if batch.itemset_size > 1:
            yield add_measures(batch, "affinity")


def mine_similar_pairs(
    transactions: TransactionSet, min_bond: float, min_count: int, limit: int
) -> ItemsetBatches:
    """Yield the pairs whose Jaccard index reaches `min_bond`. Bond never exceeds affinity."""
    for batch in mine_hypercliques(transactions, min_bond, min_count, 2, limit):
        union_counts = transactions.counts[batch.members].sum(axis=1) - batch.counts
        pairs = ItemsetBatch(
            transactions, items=batch.members, count=batch.counts, bond=batch.counts / union_counts
        )
        yield pairs.select_rows(is_ratio_at_least(batch.counts, union_counts, min_bond))


def mine_by_bond(
    transactions: TransactionSet, min_bond: float, min_count: int, max_size: int | None, limit: int
) -> ItemsetBatches:
    """Yield the itemsets in at least `min_bond` of the events that have any of their items."""
    for batch in search_depth_first(transactions, min_count, 1, SearchBudget(limit)):
        yield batch.with_columns(bond=1.0)
    # Few items are in a similar pair, and their bitmaps need only cover those items' events.
    has_partner = np.zeros(len(transactions.items), bool)
    for pairs in (
        mine_similar_pairs(transactions, min_bond, min_count, limit) if max_size != 1 else ()
    ):
        has_partner[pairs.members] = True
    partner_events = transactions.flag_events_with_any(has_partner)
    partners = transactions.select_events(partner_events).select_items(has_partner)
    levels = AprioriSearch(partners, min_count, max_size, SearchBudget(limit))
    for level in levels:
        union_counts = partners.bitmaps.count_union(level.members)
        is_bonded = is_ratio_at_least(level.counts, union_counts, min_bond)
        levels.retain(is_bonded)
        if level.itemset_size > 1:
            batch = ItemsetBatch(transactions, **level.columns, bond=level.counts / union_counts)
            yield batch.select_rows(is_bonded)
