"""An index from each key to the group that has its row, for routing updates and deletes."""

from collections.abc import Mapping

import numpy as np

from streamrare.common.arrays import NONE, IntArray
from streamrare.common.hash_table import (
    KEY,
    WEIGHT,
    HashTable,
    claim_slot,
    create_hash_table,
    delete_slot,
    filter_entries,
    find_slot,
    reserve_capacity,
)
from streamrare.common.jit import kernel
from streamrare.common.serialization import Stateful

MIN_PRUNE_INTERVAL = 65_536


class KeyIndex(Stateful):
    """Maps every live key of every group to its group id.

    It is pruned at fixed positions in the input, so its stale keys do not depend on batch sizes.
    """

    field: str | None
    """The key field that is indexed."""
    table: HashTable
    """By key hash: one more than the id of its group, as WEIGHT."""
    events_until_prune: int
    updated_groups: set[int]
    """The ids of the groups that have received a key since the last pruning."""

    def __init__(self, field: str | None = None) -> None:
        self.field, self.table = field, create_hash_table(WEIGHT + 1)
        self.events_until_prune, self.updated_groups = MIN_PRUNE_INTERVAL, set()

    @property
    def memory_bytes(self) -> int:
        return self.table.rows.nbytes if self.table.used_count[0] else 0

    def reassign_keys(self, key_hashes: IntArray, group_ids: IntArray) -> IntArray:
        """Assign each of `key_hashes` in turn to its one of `group_ids`, or remove it for NONE.

        Returns the group that each had before, or NONE. A hash of NONE is skipped.
        """
        self.table = reserve_capacity(self.table, len(key_hashes))
        previous_ids = np.full(len(key_hashes), NONE)
        _reassign_keys(self.table, key_hashes, group_ids, previous_ids)
        return previous_ids

    def prune(self, live_keys: Mapping[int, IntArray]) -> None:
        """Remove the keys of each group in `live_keys` that are not among its hashes there."""
        rows, hashes = self.table.rows, np.concatenate([np.zeros(0, np.int64), *live_keys.values()])
        is_kept = ~np.isin(rows[:, WEIGHT] - 1, list(live_keys)) | np.isin(rows[:, KEY], hashes)
        self.table = filter_entries(self.table, is_kept)
        self.events_until_prune = max(MIN_PRUNE_INTERVAL, int(self.table.used_count[0]))
        self.updated_groups = set()


@kernel
def _reassign_keys(
    table: HashTable, key_hashes: IntArray, group_ids: IntArray, previous_ids: IntArray
) -> None:
    """The arrays run parallel, by event. `table` must have capacity for every key."""
    for index, key_hash in enumerate(key_hashes):
        if key_hash == NONE:
            continue
        is_removal = group_ids[index] == NONE
        slot = find_slot(table, key_hash, 0) if is_removal else claim_slot(table, key_hash, 0)
        previous_ids[index] = table.rows[slot, WEIGHT] - 1
        if not is_removal:
            table.rows[slot, WEIGHT] = group_ids[index] + 1
        elif previous_ids[index] != NONE:
            delete_slot(table, slot)
