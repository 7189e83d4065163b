"""Kernels that fit the count trie's structure to its counts, by dropping and adding tables.

Only a frequent generator needs a table. If an itemset is as frequent as one of its subsets, the
same holds for each of its supersets, so none of them can be minimal rare.
"""

from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, CodeArray, IntArray
from streamrare.common.jit import allocating_kernel, kernel
from streamrare.model.itemsets.count_trie import (
    DEPTH,
    DROPPED,
    HEADER_SIZE,
    PARENT_TABLE,
    ROOT_TABLE,
    WIDTH,
    CountTrie,
    TrieScratch,
    get_next_table,
    has_all_slots,
    load_slots,
    record_expandable_cell,
    toggle_event_bits,
    update_subtree_counts,
    write_cell_path,
)
from streamrare.model.itemsets.eclat import (
    MEMBER,
    PARENT,
    SIZE,
    SearchBounds,
    intersect_bitmaps,
    project_events,
    search_itemsets,
    write_set_bit_indices,
)
from streamrare.model.window.rows import (
    AS_OF_NOW,
    WindowRows,
    collect_events_with_items,
    get_cell_bounds,
)


class ItemEventIndex(NamedTuple):
    """The parts of the window that are needed to find the events of a path."""

    rows: WindowRows
    oldest_seq: int
    slot_items: IntArray
    """[slot]: its item code."""
    last_seqs: IntArray
    """[item code]: the seq of its last event."""


@kernel
def has_current_slots(
    trie: CountTrie,
    slot_items: IntArray,
    item_counts: IntArray,
    rows: WindowRows,
    oldest_seq: int,
    recent_items: CodeArray,
    window_size: int,
) -> bool:
    """Return whether no item has to lose or gain a slot. `item_counts` is indexed by item code.

    The threshold must not have decreased since the last update. Then an item can only have
    qualified if it is among `recent_items`, or if all events had it, so that `oldest_seq` has it.
    """
    for item in slot_items:
        if item != NONE and 2 * item_counts[item] < trie.min_frequent_count:
            return False
    start, end = get_cell_bounds(rows, oldest_seq)
    for items in (rows.items[start:end], recent_items):
        for item in items:
            count = item_counts[item]
            needs_slot = (count >= trie.min_frequent_count) & (count < window_size)
            if needs_slot & (trie.slot_of[item] == NONE) & (item != NONE):
                return False
    return True


@kernel
def drop_unused_tables(trie: CountTrie, used_size: int, window_size: int) -> int:
    """Mark unneeded tables and their descendants as DROPPED; return the size of the live ones.

    As hysteresis, a table stays until its owner's count is below half of `min_frequent_count`.
    """
    counts = trie.counts
    live_size = table = get_next_table(trie, ROOT_TABLE)
    while table < used_size:
        parent, width = counts[table + PARENT_TABLE], counts[table + WIDTH]
        if counts[table + DEPTH] != DROPPED:
            is_rare = (
                2 * counts[parent + width] < trie.min_frequent_count
                or not counts[ROOT_TABLE + width]
            )
            is_orphan = counts[parent + DEPTH] == DROPPED
            if is_rare or is_orphan or not _is_generator(trie, parent, width, window_size):
                counts[table + DEPTH] = DROPPED
                trie.child_tables[parent + width] = 0
            else:
                live_size += HEADER_SIZE + width
        table = get_next_table(trie, table)
    return live_size


@kernel
def find_expandable_cells(trie: CountTrie, scan_end: int, cells: IntArray) -> None:
    """Append to `cells` each frequent cell without a table, in the tables before `scan_end`."""
    counts, table = trie.counts, ROOT_TABLE
    while table < scan_end:
        if 0 <= counts[table + DEPTH] < trie.max_size - 1:
            for slot in range(1, counts[table + WIDTH]):  # The table of slot 0 would be empty.
                cell = table + slot
                if counts[cell] >= trie.min_frequent_count and not trie.child_tables[cell]:
                    record_expandable_cell(cells, table, slot)
        table = get_next_table(trie, table)


@kernel
def count_next_level_cells(trie: CountTrie, used_size: int, window_size: int) -> int:
    """Return the size, with headers, of the tables that `max_size + 1` would add."""
    counts, table = trie.counts, ROOT_TABLE
    added_size = 0
    while table < used_size:
        if counts[table + DEPTH] == trie.max_size - 1:
            for slot in range(1, counts[table + WIDTH]):
                is_frequent = counts[table + slot] >= trie.min_frequent_count
                if is_frequent and _is_generator(trie, table, slot, window_size):
                    added_size += HEADER_SIZE + slot
        table = get_next_table(trie, table)
    return added_size


@allocating_kernel
def select_generator_cells(
    trie: CountTrie, cells: IntArray, window_size: int, scratch: TrieScratch
) -> IntArray:
    """Return a (table, slot) row for each of the packed, sorted `cells` that needs a table.

    A frequent cell that is not a generator yet is put back in `scratch.expandable_cells`.
    """
    selected = np.empty((len(cells), 2), np.int64)
    selected_count = 0
    for index, cell in enumerate(cells):
        if index and cell == cells[index - 1]:
            continue
        table, slot = cell >> 32, cell & 0xFFFFFFFF
        path = scratch.path[: write_cell_path(trie, table, slot, scratch.path)]
        is_frequent = trie.counts[table + slot] >= trie.min_frequent_count
        if is_frequent and not trie.child_tables[table + slot] and has_all_slots(trie, path):
            if _is_generator(trie, table, slot, window_size):
                selected[selected_count, 0], selected[selected_count, 1] = table, slot
                selected_count += 1
            else:
                record_expandable_cell(scratch.expandable_cells, table, slot)
    return selected[:selected_count]


@kernel
def _is_generator(trie: CountTrie, table: int, slot: int, window_size: int) -> bool:
    """Return whether a cell's count is below those of its table's owner and of its sibling.

    Other subsets are not compared, so False is certain, and True may cost an unneeded table.
    """
    counts = trie.counts
    if table == ROOT_TABLE:
        return bool(counts[table + slot] < window_size)
    parent = counts[table + PARENT_TABLE]
    owner_count, sibling_count = counts[parent + counts[table + WIDTH]], counts[parent + slot]
    return bool(counts[table + slot] < min(owner_count, sibling_count))


@allocating_kernel
def expand_cells(
    trie: CountTrie,
    used_size: int,
    cells: IntArray,
    event_index: ItemEventIndex,
    max_results: int,
    scratch: TrieScratch,
) -> tuple[int, int, int]:
    """Add and fill tables for the (table, slot) rows of `cells` and their frequent extensions.

    Stops at the first cell whose subtree does not fit in `trie.counts`. Returns the number of
    cells expanded, the new `used_size`, and the length that `trie.counts` needs to continue, which
    is NONE if the cell has more than `max_results` extensions.
    """
    rows, min_count = event_index.rows, trie.min_frequent_count
    for index in range(len(cells)):
        parent, slot = cells[index, 0], cells[index, 1]
        path = scratch.path[: write_cell_path(trie, parent, slot, scratch.path)]
        seqs = _find_itemset_events(trie, event_index, path, trie.counts[parent + slot])
        max_added = trie.max_size - len(path) - 1
        projection = project_events(rows, seqs, trie.slot_of, slot if max_added else 0, min_count)
        bounds = SearchBounds(min_count, max_added, True, max_results)
        extensions = search_itemsets(projection, len(projection.ranks), bounds)
        required_size = used_size + HEADER_SIZE + slot
        for member in extensions[:, MEMBER]:
            width = projection.ranks[member]
            required_size += HEADER_SIZE + width if width else 0
        if len(extensions) > max_results or required_size > len(trie.counts):
            return index, used_size, NONE if len(extensions) > max_results else required_size
        table = _add_subtree(trie, used_size, parent, slot, extensions, projection.ranks)
        used_size = required_size
        for seq in seqs:
            slot_count = load_slots(trie, rows, seq, slot, scratch.slots)
            update_subtree_counts(trie, table, slot_count, 1, 0, scratch)
    return len(cells), used_size, used_size


@allocating_kernel
def _find_itemset_events(
    trie: CountTrie, event_index: ItemEventIndex, path: IntArray, count: int
) -> IntArray:
    """Return the `count` seqs of `path`, from the bitmaps or along its highest (rarest) slot."""
    if len(path) > 1 and trie.bitmaps.size:
        return find_events_in_bitmaps(trie, event_index.oldest_seq, path)
    seqs, items = np.empty(count, np.int64), np.empty(len(path), np.int64)
    for index, slot in enumerate(path):
        items[len(path) - 1 - index] = event_index.slot_items[slot]
    last_seq = event_index.last_seqs[items[0]]
    collect_events_with_items(event_index.rows, items, last_seq, AS_OF_NOW, seqs)
    return seqs


@allocating_kernel
def find_events_in_bitmaps(trie: CountTrie, oldest_seq: int, slots: IntArray) -> IntArray:
    """Return the seqs that have all `slots`, ascending, reading the rings from `oldest_seq`."""
    word_count = trie.bitmaps.shape[1]
    intersection = np.empty(word_count, np.uint64)
    count = 0
    for index, slot in enumerate(slots):
        count = intersect_bitmaps(
            trie.bitmaps[slot], intersection if index else trie.bitmaps[slot], intersection
        )
    seqs = np.empty(count, np.int64)
    first_word = (oldest_seq >> 6) & (word_count - 1)
    wrap_index = write_set_bit_indices(intersection[first_word:], seqs)
    write_set_bit_indices(intersection[:first_word], seqs[wrap_index:])
    wrap_offset = 64 * (word_count - first_word)
    for index in range(count):
        seqs[index] += (oldest_seq & ~63) + (wrap_offset if index >= wrap_index else 0)
    return seqs


@kernel
def set_event_bits(trie: CountTrie, seqs: IntArray, slots: IntArray) -> None:
    """Set the bits of `seqs`, which must be clear, in the bitmaps of `slots`."""
    for seq in seqs:
        toggle_event_bits(trie, seq, slots)


@kernel
def _add_table(trie: CountTrie, used_size: int, parent: int, slot: int) -> int:
    """Append a table for the cell (`parent`, `slot`) and return it. Unused space is already 0."""
    table = used_size + HEADER_SIZE
    trie.counts[table + PARENT_TABLE] = parent
    trie.counts[table + WIDTH] = slot
    trie.counts[table + DEPTH] = trie.counts[parent + DEPTH] + 1
    trie.child_tables[parent + slot] = table
    return table


@kernel
def _add_subtree(
    trie: CountTrie,
    used_size: int,
    parent: int,
    slot: int,
    extensions: IntArray,
    member_slots: IntArray,
) -> int:
    """Append empty tables for the cell (`parent`, `slot`) and its `extensions`; return the first.

    `extensions` is a result of `search_itemsets`, whose SIZE column is overwritten with each
    row's table. `member_slots` maps its MEMBER column to slots.
    """
    subtree_root = _add_table(trie, used_size, parent, slot)
    used_size = subtree_root + slot
    for row in range(len(extensions)):
        parent_row = extensions[row, PARENT]
        parent = subtree_root if parent_row == NONE else extensions[parent_row, SIZE]
        width = member_slots[extensions[row, MEMBER]]
        if width:
            extensions[row, SIZE] = _add_table(trie, used_size, parent, width)
            used_size += HEADER_SIZE + width
    return subtree_root
