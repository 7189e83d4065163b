"""The count trie: itemset counts in a prefix tree of dense tables, and its update kernels.

Each tracked item has a *slot*, a small integer. An itemset can own a *table*, which has one *cell*
for every slot below the owner's lowest; the cell counts the owner with that item added. The root
table belongs to the empty set, and so counts single items. With slots 0 to 3:

    root            [ {0}      {1}      {2}    {3} ]
    table of {3}    [ {0,3}    {1,3}    {2,3} ]
    table of {2,3}  [ {0,2,3}  {1,2,3} ]

An itemset's *path* is its slots in ascending order; a lookup follows it backward from the root.
The *sibling* of a cell is the cell for the same slot in the parent table: {1,3} for {1,2,3}.

Tables are contiguous in `counts`, parents before children, each after a header:

    ... | PARENT_TABLE  WIDTH  DEPTH | cell 0  cell 1 ... cell WIDTH-1 | next header ...

A table is identified by the offset of its cell 0, so `counts[table + slot]` is a cell and
`counts[table + WIDTH]` a header field. The owner's own cell is `counts[parent + width]`.

Since a table has only lower slots, a new item takes the next slot and no table changes shape. An
item that loses its slot leaves a 0 in the root table, and stale cells elsewhere. Dropped tables
are only marked; `Border` reclaims their space by rebuilding the trie.

Invariant: each cell of a live table whose items all have slots equals its itemset's support.
"""

from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, BitArray, CodeArray, IntArray
from streamrare.common.jit import allocating_kernel, ensure_capacity, kernel
from streamrare.model.window.rows import WindowRows, get_cell_bounds

PARENT_TABLE, WIDTH, DEPTH = -3, -2, -1
"""Header offsets: the parent table; the number of cells, which is also the owner's lowest slot;
and the number of items in the owner, or DROPPED."""
HEADER_SIZE = ROOT_TABLE = 3
DROPPED = -1

QUEUE_COLUMN_COUNT = 5
TABLE, SLOT_COUNT, PARENT, OWNER_COUNT, BASE_COUNT = range(QUEUE_COLUMN_COUNT)
"""Columns of `TrieScratch.queue`: a table, how many of the event's slots it has cells for, its
parent table, the count of its owner, and the count of its parent's owner."""

MAX_INSERTION_SORT_CELLS = 32
LOW_COUNT_LIMIT = 3
MIN_DEFICIT_RATIO = 10
"""An itemset of a new event has a deficit if its prior count is below LOW_COUNT_LIMIT, and its
subsets predict at least MIN_DEFICIT_RATIO times its new count."""


class CountTrie(NamedTuple):
    """The trie's arrays and parameters, as kernels receive them from `Border`."""

    counts: CodeArray
    """Headers and cells. Kernels that scan them take `used_size`, the length that is in use."""
    child_tables: CodeArray
    """Parallel to `counts`: the table that the cell's itemset owns, or 0."""
    slot_of: CodeArray
    """[item code]: its slot, or NONE."""
    max_size: int
    """The maximum number of items in a counted itemset."""
    min_frequent_count: int
    bitmaps: BitArray
    """[slot, word]: a ring buffer whose bit `seq % (64 * words)` is set while event `seq` is
    counted and has the item. The word count is a power of two, or 0 if there are no bitmaps."""


class TrieScratch(NamedTuple):
    """Preallocated buffers, so that the update kernels allocate nothing."""

    slots: IntArray
    """One event's slots, ascending."""
    path: IntArray
    """One itemset's slots, ascending."""
    queue: CodeArray
    """[entry, column]: the queue of a breadth-first walk, with capacity for every table."""
    low_count_cells: CodeArray
    """[entry]: (table, slot) of a cell that may have a deficit, with capacity for every cell."""
    expandable_cells: IntArray
    """Frequent cells without a table, as `table << 32 | slot`, from index 1. Element 0 is their
    number, which keeps growing past the capacity so that an overflow can be detected."""


@kernel
def load_slots(
    trie: CountTrie, rows: WindowRows, seq: int, slot_limit: int, slots: IntArray
) -> int:
    """Write the slots below `slot_limit` of event `seq` to `slots`, ascending; return how many."""
    slot_count = 0
    start, end = get_cell_bounds(rows, seq)
    if end - start > MAX_INSERTION_SORT_CELLS and (end - start) ** 2 > 4 * slot_limit:
        return _load_slots_by_marking(trie, rows.items[start:end], slots[:slot_limit])
    for item in rows.items[start:end]:
        if item != NONE and 0 <= trie.slot_of[item] < slot_limit:
            slot = trie.slot_of[item]
            index = slot_count
            while index and slots[index - 1] > slot:
                slots[index] = slots[index - 1]
                index -= 1
            slots[index] = slot
            slot_count += 1
    return slot_count


@kernel
def _load_slots_by_marking(trie: CountTrie, items: CodeArray, slots: IntArray) -> int:
    """Do `load_slots` for a wide event by a counting sort, in O(len(slots)) time."""
    for slot in range(len(slots)):
        slots[slot] = 0
    for item in items:
        if item != NONE and 0 <= trie.slot_of[item] < len(slots):
            slots[trie.slot_of[item]] = 1
    slot_count = 0
    for slot in range(len(slots)):
        is_marked = slots[slot]
        slots[slot_count] = slot
        slot_count += is_marked
    return slot_count


@kernel
def update_subtree_counts(
    trie: CountTrie, table: int, slot_count: int, sign: int, owner_count: int, scratch: TrieScratch
) -> int:
    """Add `sign` to each cell in or under `table` whose added items are all in one event.

    The event's slots are `scratch.slots[:slot_count]`, and `owner_count` is the count of the
    table's owner. A positive `sign` also records `scratch.expandable_cells` and
    `scratch.low_count_cells`. Returns the number of low-count cells.
    """
    counts, slots, queue = trie.counts, scratch.slots, scratch.queue
    low_count_cells = scratch.low_count_cells
    queue[0, TABLE], queue[0, SLOT_COUNT], queue[0, PARENT] = table, slot_count, table
    queue[0, OWNER_COUNT], queue[0, BASE_COUNT] = 0, 1  # No cell of this table has a deficit.
    level_end, queue_end = 0, 1
    low_cell_count = 0
    # Breadth first and without unpredictable branches, so that cache misses overlap. Unsigned
    # indices spare numba's check for negative ones.
    for size in range(counts[table + DEPTH] + 1, trie.max_size + 1):
        level_start, level_end = level_end, queue_end
        if level_start == level_end:
            break
        for head in range(level_start, level_end):
            table, parent = queue[head, TABLE], queue[head, PARENT]
            table_count, base_count = queue[head, OWNER_COUNT], queue[head, BASE_COUNT]
            for index in range(queue[head, SLOT_COUNT]):
                slot = slots[np.uint64(index)]
                cell = np.uint64(table + slot)
                counts[cell] += sign
                count = counts[cell]
                if size < trie.max_size:
                    child = trie.child_tables[cell]
                    entry = queue[np.uint64(queue_end)]
                    entry[TABLE], entry[SLOT_COUNT], entry[PARENT] = child, index, table
                    entry[OWNER_COUNT] = count
                    entry[BASE_COUNT] = table_count if head else owner_count
                    queue_end += (child != 0) & (index != 0)  # Otherwise it is overwritten.
                    is_frequent = count >= trie.min_frequent_count
                    if (sign > 0) & is_frequent & (child == 0) & (slot != 0):
                        record_expandable_cell(scratch.expandable_cells, table, slot)
                # owner × sibling / base is an upper bound on the count that the subsets predict.
                if sign > 0 and (count <= LOW_COUNT_LIMIT) & (
                    table_count * counts[np.uint64(parent + slot)] >= MIN_DEFICIT_RATIO * base_count
                ):
                    low_count_cells[low_cell_count, 0] = table
                    low_count_cells[low_cell_count, 1] = slot
                    low_cell_count += 1
    return low_cell_count


@kernel
def record_expandable_cell(cells: IntArray, table: int, slot: int) -> None:
    """Append a cell to `cells`, which has the format of `TrieScratch.expandable_cells`."""
    cells[0] += 1
    if cells[0] < len(cells):
        cells[cells[0]] = np.int64(table) << 32 | slot


@kernel
def count_event_itemsets(
    trie: CountTrie, rows: WindowRows, seq: int, sign: int, window_size: int, scratch: TrieScratch
) -> int:
    """Add (`sign` 1) or subtract (-1) event `seq` in all counts and bitmaps.

    Returns the number of entries written to `scratch.low_count_cells`.
    """
    slot_count = load_slots(trie, rows, seq, trie.counts[ROOT_TABLE + WIDTH], scratch.slots)
    toggle_event_bits(trie, seq, scratch.slots[:slot_count])
    return update_subtree_counts(trie, ROOT_TABLE, slot_count, sign, window_size, scratch)


@kernel
def toggle_event_bits(trie: CountTrie, seq: int, slots: IntArray) -> None:
    """Flip the bit of event `seq` in the bitmaps of `slots`, if the trie has bitmaps."""
    word_count = trie.bitmaps.shape[1]
    for slot in slots[: len(slots) if word_count else 0]:
        trie.bitmaps[slot, (seq >> 6) & (word_count - 1)] ^= np.uint64(1) << np.uint64(seq & 63)


@kernel
def subtract_events(
    trie: CountTrie, rows: WindowRows, seqs: IntArray, scratch: TrieScratch
) -> None:
    """Subtract the events `seqs`, which must have been counted, one at a time."""
    for seq in seqs:
        count_event_itemsets(trie, rows, seq, -1, 0, scratch)


@kernel
def write_cell_path(trie: CountTrie, table: int, slot: int, out: IntArray) -> int:
    """Write the path of the cell (`table`, `slot`) to `out`, and return its length."""
    out[0] = slot
    size = 1
    while table != ROOT_TABLE:
        out[size] = trie.counts[table + WIDTH]
        table = trie.counts[table + PARENT_TABLE]
        size += 1
    return size


@kernel
def get_subset_count(trie: CountTrie, path: IntArray, omitted: int, also_omitted: int) -> int:
    """Return the count of `path` without the items at two indices, or NONE if it has no cell.

    Pass NONE for an index to omit fewer items.
    """
    table, count = ROOT_TABLE, NONE
    for index in range(len(path) - 1, -1, -1):
        if index != omitted and index != also_omitted:
            if not table:
                return NONE
            cell = table + path[index]
            count, table = trie.counts[cell], trie.child_tables[cell]
    return count


@kernel
def has_frequent_subsets(trie: CountTrie, path: IntArray, min_count: int) -> bool:
    """Return whether each subset one item smaller than `path` has a cell of `min_count` or more."""
    for index in range(len(path)):  # noqa: SIM110
        if get_subset_count(trie, path, index, NONE) < min_count:
            return False
    return True


@kernel
def has_all_slots(trie: CountTrie, path: IntArray) -> bool:
    """Return whether every slot of `path` is still assigned, so that its cell is not stale."""
    for slot in path:  # noqa: SIM110
        if not trie.counts[ROOT_TABLE + slot]:
            return False
    return True


@kernel
def get_next_table(trie: CountTrie, table: int) -> int:
    """Return the table, live or dropped, that is stored after `table`."""
    return int(table + trie.counts[table + WIDTH] + HEADER_SIZE)


@kernel
def sum_counts(trie: CountTrie, used_size: int) -> int:
    """Return the sum of the cells of all live tables."""
    counts = trie.counts
    table, total = ROOT_TABLE, 0
    while table < used_size:
        for slot in range(counts[table + WIDTH] if counts[table + DEPTH] != DROPPED else 0):
            total += counts[table + slot]
        table = get_next_table(trie, table)
    return total


@allocating_kernel
def collect_minimal_rare(
    trie: CountTrie, used_size: int, min_frequent_count: int, min_count: int, max_rows: int
) -> IntArray:
    """Return the minimal rare itemsets of two or more items that have `min_count` events or more.

    Each row is a count, then a path padded with NONE. The scan stops once it exceeds `max_rows`.
    """
    counts = trie.counts
    table, max_size = ROOT_TABLE, 0
    while table < used_size:
        max_size = max(max_size, counts[table + DEPTH] + 1)
        table = get_next_table(trie, table)
    path_buffer = np.empty(max_size, np.int64)
    results = np.empty((64, 1 + max_size), np.int64)
    result_count = 0
    table = get_next_table(trie, ROOT_TABLE)
    while table < used_size and result_count <= max_rows:
        parent, width = counts[table + PARENT_TABLE], counts[table + WIDTH]
        if counts[table + DEPTH] != DROPPED and counts[parent + width] >= min_frequent_count:
            results = ensure_capacity(results, result_count + width)
            for slot in range(width):
                if (
                    counts[parent + slot] >= min_frequent_count
                    and min_count <= counts[table + slot] < min_frequent_count
                ):
                    result_count += _write_if_minimal(
                        trie, table, slot, min_frequent_count, path_buffer, results[result_count]
                    )
        table = get_next_table(trie, table)
    return results[:result_count]


@kernel
def _write_if_minimal(
    trie: CountTrie, table: int, slot: int, min_count: int, path_buffer: IntArray, out: IntArray
) -> bool:
    """Write a cell's count and padded path to `out`; return whether its subsets are frequent."""
    path = path_buffer[: write_cell_path(trie, table, slot, path_buffer)]
    out[0] = trie.counts[table + slot]
    for index in range(len(path_buffer)):
        out[1 + index] = path[index] if index < len(path) else NONE
    return has_all_slots(trie, path) and has_frequent_subsets(trie, path, min_count)
