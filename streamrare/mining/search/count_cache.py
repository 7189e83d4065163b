"""A cache of the support counts that a search has produced, so subsets are not counted again."""

import numpy as np

from streamrare.common.arrays import NONE, CodeArray, IntArray
from streamrare.common.hash_table import (
    WEIGHT,
    HashTable,
    claim_slot,
    compute_home_slot,
    create_hash_table,
    find_slot,
    prefetch_slots,
    reserve_capacity,
)
from streamrare.common.jit import allocating_kernel, kernel
from streamrare.mining.search.itemset_batch import ItemsetBatch
from streamrare.mining.search.transactions import TransactionSet

MAX_CACHED_ITEMSETS = 1_000_000


class SupportCache:
    """A bounded cache. An itemset that is absent, or too long for a key, is counted in bitmaps."""

    def __init__(self, transactions: TransactionSet) -> None:
        self.transactions = transactions
        self._table = create_hash_table(WEIGHT + 1)
        self._bits_per_item = max(1, len(self.transactions.items).bit_length())
        self._max_itemset_size = 2 * (63 // self._bits_per_item)

    def add(self, batch: ItemsetBatch) -> None:
        """Store the counts of `batch`, up to MAX_CACHED_ITEMSETS in total."""
        added_count = min(len(batch), MAX_CACHED_ITEMSETS - int(self._table.used_count[0]))
        if 1 < batch.itemset_size <= self._max_itemset_size and added_count > 0:
            self._table = reserve_capacity(self._table, min(4 * added_count, MAX_CACHED_ITEMSETS))
            members = np.ascontiguousarray(batch.members[:added_count])
            _store_or_fetch_itemsets(
                self._table, members, NONE, self._bits_per_item, batch.counts[:added_count].copy()
            )

    def count_support(self, members: CodeArray, skipped_position: int = NONE) -> IntArray:
        """Return the support count of each row of `members`, ignoring `skipped_position`."""
        counts = np.zeros(len(members), np.int64)
        is_included = np.arange(members.shape[1]) != skipped_position
        if not 1 < is_included.sum() <= self._max_itemset_size:
            return self.transactions.bitmaps.count_support(members[:, is_included])
        _store_or_fetch_itemsets(
            self._table,
            np.ascontiguousarray(members),
            skipped_position,
            self._bits_per_item,
            counts,
        )
        if len(misses := np.flatnonzero(counts == 0)):
            counts[misses] = self.transactions.bitmaps.count_support(
                members[misses][:, is_included]
            )
        return counts


@allocating_kernel
def _store_or_fetch_itemsets(
    table: HashTable,
    members: CodeArray,
    skipped_position: int,
    bits_per_item: int,
    counts: IntArray,
) -> None:
    """For each row of `members`, store `counts[row]`, or fetch it if it is 0 (0 on a miss)."""
    keys = np.empty((len(members), 2), np.int64)
    home_slots = np.empty(len(members), np.int64)
    for row in range(len(members)):
        keys[row, 0], keys[row, 1] = _pack_key(members[row], skipped_position, bits_per_item)
        home_slots[row] = compute_home_slot(table, keys[row, 0], keys[row, 1])
    _store_or_fetch_keys(table, keys, home_slots, counts)


@kernel
def _store_or_fetch_keys(
    table: HashTable, keys: IntArray, home_slots: IntArray, counts: IntArray
) -> None:
    """Do the same for packed `keys` [row, 2], prefetching the `home_slots` [row]."""
    for row, home_slot in enumerate(home_slots):
        prefetch_slots(table, home_slots, row)
        key, second_key = keys[row, 0], keys[row, 1]
        if counts[row]:
            table.rows[claim_slot(table, key, second_key, home_slot), WEIGHT] = counts[row]
        else:
            counts[row] = table.rows[find_slot(table, key, second_key, home_slot), WEIGHT]


@kernel
def _pack_key(members: CodeArray, skipped_position: int, bits_per_item: int) -> tuple[int, int]:
    """Pack the item ids `members` into two words, which are unique to the itemset."""
    key = second_key = 0
    for position in range(len(members)):
        if position != skipped_position:
            key, second_key = second_key << bits_per_item | members[position] + 1, key
    return key, second_key
