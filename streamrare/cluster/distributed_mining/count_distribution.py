"""Level-wise itemset search over all shards (Count Distribution; Agrawal & Shafer 1996).

An itemset is a row of descending ranks, so it starts with its rarest item, the anchor. Rows that
differ only in their last item are siblings, and two siblings are joined into a candidate.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamrare.cluster.distributed_mining.shards import Shard, ShardSet, sum_counts_by_key
from streamrare.common.arrays import NONE, BoolArray, IntArray
from streamrare.common.errors import LimitError
from streamrare.common.jit import allocating_kernel, ensure_capacity
from streamrare.common.records import Item, Pattern
from streamrare.model.itemsets.eclat import (
    Projection,
    intersect_bitmaps,
    intersect_members,
    project_events,
)

MAX_CANDIDATES_PER_CHUNK = 2_000_000
MAX_ITEMSETS = 20_000_000


class ItemsetLevel(NamedTuple):
    """Itemsets of one size: `rows` (itemsets × size) in lexicographic order, and their `counts`."""

    rows: IntArray
    counts: IntArray

    def select(self, mask: BoolArray) -> ItemsetLevel:
        return ItemsetLevel(self.rows[mask], self.counts[mask])


def count_frequent_items(shards: ShardSet, min_count: int) -> dict[Item, int]:
    """Return the total count of each item that has at least `min_count`.

    Such an item has at least `min_count` / the shard count in some shard, which prunes the rest.
    """
    min_local_count = -(-min_count // max(1, len(shards.map_shards(_get_window_size))))
    local_counts = shards.map_shards(_count_local_frequent_items, min_local_count)
    if min_local_count > 1:
        local_counts = shards.map_shards(_count_local_items, list(set().union(*local_counts)))
    total = Counter[Item]()
    for counts in local_counts:
        total.update(counts)
    return {item: count for item, count in total.items() if count >= min_count}


class CountDistributionSearch:
    """The levels of a search so far. The first level has the items of `counts`."""

    def __init__(self, shards: ShardSet, counts: dict[Item, int]) -> None:
        self._shards = shards
        self.items = sorted(counts, key=lambda item: (-counts[item], item))
        ranks = np.arange(len(counts))
        self.levels = [
            ItemsetLevel(ranks[:, None], np.array([counts[i] for i in self.items], np.int64))
        ]
        self._keys = [ranks]
        """By level, for each row: the index of its parent × the item count + its last rank."""
        shards.map_shards(_set_item_ranks, self.items)

    def can_grow(self, max_size: int | None) -> bool:
        """Return whether there may be another level, of at most `max_size` items."""
        return len(self.levels[-1].rows) > 1 and len(self.levels) != max_size

    def count_candidates(self, include_absent: bool = False) -> Iterator[ItemsetLevel]:
        """Yield in chunks the joins of the last level that occur, or all if `include_absent`."""
        rows, item_count = self.levels[-1].rows, len(self.items)
        parents = self._keys[-1] // item_count
        first_siblings = np.searchsorted(parents, parents)
        for start, end in _split_into_chunks(rows[:, 0], np.arange(len(rows)) - first_siblings):
            local_counts = self._shards.map_shards(
                _count_joins, rows[start:end], first_siblings[start:end] - start
            )
            if include_absent:
                joins = _list_all_joins(rows[:, -1], first_siblings, start, end, item_count)
                local_counts.append((joins, np.zeros(len(joins), np.int64)))
            keys, counts = sum_counts_by_key(*zip(*local_counts, strict=True))
            yield ItemsetLevel(
                np.column_stack((rows[start + keys // item_count], keys % item_count)), counts
            )

    def add_level(self, parts: Iterable[ItemsetLevel]) -> ItemsetLevel:
        """Make `parts` the next level. Raise LimitError as soon as they exceed MAX_ITEMSETS."""
        collected = []
        itemset_count = sum(len(level.rows) for level in self.levels)
        for part in parts:
            collected.append(part)
            itemset_count += len(part.rows)
            if itemset_count > MAX_ITEMSETS:
                raise LimitError(
                    f"more than {MAX_ITEMSETS:,} itemsets would have to be summed; raise the"
                    " minimum count, or lower max_size"
                )
        level = ItemsetLevel(*map(np.concatenate, zip(*collected, strict=True)))
        self._keys.append(
            self.find_indices(level.rows[:, :-1]) * len(self.items) + level.rows[:, -1]
        )
        self.levels.append(level)
        return level

    def build_levels(self, min_count: int, max_size: int | None) -> list[ItemsetLevel]:
        """Return the items, and then each level of the itemsets with at least `min_count`.

        All levels are built first, so that a LimitError comes before any result.
        """
        while self.can_grow(max_size):
            self.add_level(
                part.select(part.counts >= min_count) for part in self.count_candidates()
            )
        return self.levels

    def select_with_rare_item(self, itemsets: ItemsetLevel, count: int) -> ItemsetLevel:
        """Return the `itemsets` whose rarest item has a count below `count`."""
        return itemsets.select(self.levels[0].counts[itemsets.rows[:, 0]] < count)

    def find_indices(self, rows: IntArray) -> IntArray:
        """Return the index of each of `rows` in its level, or NONE."""
        indices = np.zeros(len(rows), np.int64)
        for keys, ranks in zip(self._keys, rows.T, strict=False):
            query_keys = indices * len(self.items) + ranks
            indices = np.searchsorted(keys, query_keys).clip(max=len(keys) - 1)
            indices[keys[indices] != query_keys] = NONE
        return indices

    def get_counts(self, rows: IntArray) -> IntArray:
        """Return the count of each of `rows`, or 0 if it is not in its level."""
        indices = self.find_indices(rows)
        return np.where(indices == NONE, 0, self.levels[rows.shape[1] - 1].counts[indices])

    def decode_items(self, row: Sequence[int]) -> tuple[Item, ...]:
        return tuple(sorted(self.items[rank] for rank in row))

    def to_patterns(self, itemsets: ItemsetLevel) -> Iterator[Pattern]:
        for row, count in zip(itemsets.rows, itemsets.counts, strict=True):
            yield Pattern(self.decode_items(row.tolist()), int(count))


def iter_subsets(rows: IntArray) -> Iterator[IntArray]:
    """Yield `rows` without their first item, without their second, and so on."""
    return (np.delete(rows, column, axis=1) for column in range(rows.shape[1]))


def _find_anchor_offsets(anchors: IntArray) -> list[int]:
    """Return the index of each anchor's first row, followed by the row count."""
    return [*np.flatnonzero(np.diff(anchors, prepend=NONE)).tolist(), len(anchors)]


def _split_into_chunks(anchors: IntArray, join_counts: IntArray) -> Iterator[tuple[int, int]]:
    """Return row ranges of about MAX_CANDIDATES_PER_CHUNK joins, which split no anchor."""
    starts = np.array(_find_anchor_offsets(anchors)[:-1])
    chunk_indices = (np.cumsum(join_counts) - join_counts)[starts] // MAX_CANDIDATES_PER_CHUNK
    return pairwise([*starts[_find_anchor_offsets(chunk_indices)[:-1]].tolist(), len(anchors)])


def _list_all_joins(
    last_ranks: IntArray, first_siblings: IntArray, start: int, end: int, item_count: int
) -> IntArray:
    """Return the key, as in `_count_joins`, of every join of the rows from `start` to `end`."""
    keys = [
        (row - start) * item_count + last_ranks[first_siblings[row] : row]
        for row in range(start, end)
    ]
    return np.concatenate(keys)


def _get_window_size(shard: Shard) -> int:
    return shard.stream.window.size


def _count_local_frequent_items(shard: Shard, min_count: int) -> dict[Item, int]:
    stream = shard.stream
    codes = stream.rank_items(min_count)
    items = map(stream.dictionary.decode_item, codes.tolist())
    return dict(zip(items, stream.window.counts[codes].tolist(), strict=True))


def _count_local_items(shard: Shard, items: Sequence[Item]) -> dict[Item, int]:
    find_code, counts = shard.stream.dictionary.find_code, shard.stream.window.counts
    return {item: int(counts[code]) for item in items if (code := find_code(item)) != NONE}


def _set_item_ranks(shard: Shard, items: Sequence[Item]) -> None:
    shard.codes_by_rank = np.array(list(map(shard.stream.dictionary.find_code, items)), np.int64)


def _count_joins(
    shard: Shard, rows: IntArray, first_siblings: IntArray
) -> tuple[IntArray, IntArray]:
    """Return the keys and counts of the joins of `rows` that occur in `shard`.

    A key is a row's index × the item count + the added rank. `first_siblings` gives, for each
    row, the index of its first sibling.
    """
    window, codes = shard.stream.window, shard.codes_by_rank
    item_count = len(codes)
    ranks_by_code = np.full(len(window.counts), NONE, np.int32)
    ranks_by_code[codes[codes != NONE]] = np.flatnonzero(codes != NONE)
    keys, counts = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for start, end in pairwise(_find_anchor_offsets(rows[:, 0])):
        anchor = int(rows[start, 0])
        if codes[anchor] == NONE or not window.counts[codes[anchor]]:
            continue
        projection = project_events(
            window.rows, window.find_events_with_items([codes[anchor]]), ranks_by_code, anchor, 1
        )
        if rows.shape[1] == 1:
            keys.append(start * item_count + projection.ranks)
            counts.append(projection.counts)
        else:
            members_by_rank = np.full(anchor, NONE)
            members_by_rank[projection.ranks] = np.arange(len(projection.ranks))
            joins = _join_siblings(
                projection, members_by_rank[rows[start:end, 1:]], first_siblings[start:end] - start
            )
            keys.append((start + joins[:, 0]) * item_count + projection.ranks[joins[:, 1]])
            counts.append(joins[:, 2])
    return np.concatenate(keys), np.concatenate(counts)


@allocating_kernel
def _join_siblings(projection: Projection, members: IntArray, first_siblings: IntArray) -> IntArray:
    """Count each row of `members` joined with the last item of each of its earlier siblings.

    `members` is (rows × items after the anchor), with indices into `projection`, or NONE for an
    absent item. The siblings of row r before it are rows `first_siblings[r]` to r - 1. Return a
    (joins × 3) array of (row, added member, count), in which every count is positive.
    """
    joins = np.empty((len(members), 3), np.int64)
    join_count = 0
    bits = np.empty((2, projection.bitmaps.shape[1]), np.uint64)
    for row in range(len(members)):
        if members[row].min() == NONE:
            continue
        intersect_members(projection, members[row], -1, bits[0])
        for member in members[first_siblings[row] : row, -1]:
            if member == NONE:
                continue
            count = intersect_bitmaps(bits[0], projection.bitmaps[member], bits[1])
            if count:
                if join_count == len(joins):
                    joins = ensure_capacity(joins, join_count + 1)
                joins[join_count, 0] = row
                joins[join_count, 1] = member
                joins[join_count, 2] = count
                join_count += 1
    return joins[:join_count]
