"""Mines frequent and rare itemsets over all shards.

Itemsets have at most `max_size` items, and are frequent with a count of at least `min_count`.
"""

from collections.abc import Iterator

import numpy as np

from streamrare.cluster.distributed_mining.count_distribution import (
    CountDistributionSearch,
    count_frequent_items,
    iter_subsets,
)
from streamrare.cluster.distributed_mining.global_schema import ShardedWindow
from streamrare.common.records import Pattern


def mine_frequent(window: ShardedWindow, max_size: int | None, min_count: int) -> Iterator[Pattern]:
    """Yield the frequent itemsets."""
    search = CountDistributionSearch(window.shards, count_frequent_items(window.shards, min_count))
    for level in search.build_levels(min_count, max_size):
        yield from search.to_patterns(level)


def mine_rare(
    window: ShardedWindow, max_size: int | None, min_count: int, rare_below: int
) -> Iterator[Pattern]:
    """Yield the itemsets with a count from `min_count` to below `rare_below`."""
    patterns = mine_frequent(window, max_size, min_count)
    return (pattern for pattern in patterns if pattern.count < rare_below)


def mine_perfectly_rare(
    window: ShardedWindow, max_size: int | None, min_count: int, rare_below: int
) -> Iterator[Pattern]:
    """Yield the frequent itemsets whose items all have a count below `rare_below`."""
    counts = count_frequent_items(window.shards, min_count)
    search = CountDistributionSearch(
        window.shards, {item: count for item, count in counts.items() if count < rare_below}
    )
    for level in search.build_levels(min_count, max_size):
        yield from search.to_patterns(level)


def mine_with_rare_item(
    window: ShardedWindow, max_size: int | None, min_count: int, rare_below: int
) -> Iterator[Pattern]:
    """Yield the frequent itemsets that have an item with a count below `rare_below`."""
    search = CountDistributionSearch(window.shards, count_frequent_items(window.shards, min_count))
    for level in search.build_levels(min_count, max_size):
        yield from search.to_patterns(search.select_with_rare_item(level, rare_below))


def mine_maximal_frequent(
    window: ShardedWindow, max_size: int | None, min_count: int
) -> Iterator[Pattern]:
    """Yield the frequent itemsets that have no frequent superset."""
    search = CountDistributionSearch(window.shards, count_frequent_items(window.shards, min_count))
    levels = search.build_levels(min_count, max_size and max_size + 1)
    for size, level in enumerate(levels[:max_size], 1):
        is_maximal = np.ones(len(level.rows), bool)
        for larger in levels[size : size + 1]:
            for rows in iter_subsets(larger.rows):
                is_maximal[search.find_indices(rows)] = False
        yield from search.to_patterns(level.select(is_maximal))


def mine_minimal_rare(
    window: ShardedWindow, max_size: int | None, min_count: int, include_absent: bool
) -> Iterator[Pattern]:
    """Yield the rare itemsets whose subsets are all frequent; of count 0 only if `include_absent`.

    Each such subset is a generator (rarer than its own subsets), so only generators are extended.
    """
    counts = count_frequent_items(window.shards, 1)
    yield from (Pattern((item,), count) for item, count in counts.items() if count < min_count)
    generators = {item: n for item, n in counts.items() if min_count <= n < window.window_size}
    search = CountDistributionSearch(window.shards, generators)
    while search.can_grow(max_size):
        next_level = []
        for candidates in search.count_candidates(include_absent):
            subset_counts = [search.get_counts(rows) for rows in iter_subsets(candidates.rows)]
            min_subset_counts = np.min(subset_counts, axis=0)
            is_rare = candidates.counts < min_count
            yield from search.to_patterns(candidates.select(is_rare & (min_subset_counts > 0)))
            next_level.append(candidates.select(~is_rare & (candidates.counts < min_subset_counts)))
        search.add_level(next_level)
