"""Count many events into the count trie at once, by intersecting one bitmap per slot.

A *block* is a [slot, BLOCK_WORDS] bit matrix. It starts at the multiple of 64 at or below its
first seq, and an event's *offset* is its seq minus that start. Counting a block costs the same
for every cell of the trie, whereas `update_subtree_counts` pays for each cell that each event
reaches. Blocks are therefore faster for dense data and long runs of events.
"""

from typing import Any

import numpy as np

from streamrare.common.arrays import NONE, BitArray, IntArray
from streamrare.common.jit import allocating_kernel, kernel, popcount
from streamrare.model.itemsets.count_trie import (
    DEPTH,
    LOW_COUNT_LIMIT,
    MIN_DEFICIT_RATIO,
    PARENT_TABLE,
    ROOT_TABLE,
    WIDTH,
    CountTrie,
    TrieScratch,
    get_next_table,
    record_expandable_cell,
    write_cell_path,
)
from streamrare.model.itemsets.eclat import intersect_bitmaps
from streamrare.model.window.rows import WindowRows, get_cell_bounds

BLOCK_WORDS = 17
"""Enough for the events of one tick at any alignment."""
BLOCK_EVENTS = 64 * BLOCK_WORDS


def split_into_blocks(seqs: IntArray) -> list[IntArray]:
    """Split the ascending `seqs` into non-empty runs that each fit in one block."""
    edges = range((int(seqs[0]) & ~63) + BLOCK_EVENTS, int(seqs[-1]) + 1, BLOCK_EVENTS)
    runs = np.split(seqs, seqs.searchsorted(edges)) if edges else [seqs]
    return [run for run in runs if len(run)]


@allocating_kernel
def build_block_from_rows(
    trie: CountTrie, rows: WindowRows, seqs: IntArray, slot_count: int
) -> BitArray:
    """Return the block of the events `seqs`, which are ascending and fit in one block."""
    # To avoid a branch, an untracked item or NONE gives index -1: an extra, discarded bitmap.
    block = np.zeros((slot_count + 1, BLOCK_WORDS), np.uint64)
    first_word = seqs[0] >> 6
    for seq in seqs:
        start, end = get_cell_bounds(rows, seq)
        word, bit = np.uint64((seq >> 6) - first_word), np.uint64(1) << np.uint64(seq & 63)
        for item in rows.items[start:end]:
            block[trie.slot_of[item] | item >> 31, word] |= bit
    return block[:slot_count]


@allocating_kernel
def build_block_from_bitmaps(bitmaps: BitArray, seqs: IntArray, slot_count: int) -> BitArray:
    """Return the same as `build_block_from_rows`, faster, for events in the trie's `bitmaps`."""
    mask = np.zeros(BLOCK_WORDS, np.uint64)
    first_word = seqs[0] >> 6
    for seq in seqs:
        mask[(seq >> 6) - first_word] |= np.uint64(1) << np.uint64(seq & 63)
    block = np.empty((slot_count, BLOCK_WORDS), np.uint64)
    for slot in range(slot_count):
        for word in range(BLOCK_WORDS):
            ring_word = (first_word + word) & (bitmaps.shape[1] - 1)
            block[slot, word] = bitmaps[slot, ring_word] & mask[word]
    return block


@allocating_kernel
def count_block(
    trie: CountTrie,
    used_size: int,
    block: BitArray,
    first_seq: int,
    sign: int,
    window_size: int,
    scratch: TrieScratch,
) -> int:
    """Add (`sign` 1) or subtract (-1) the events of `block` in all counts and bitmaps.

    `window_size` is the size before the block. Like `update_subtree_counts`, records cells in
    `scratch` when adding, and returns the number of low-count cells.
    """
    bitmaps = trie.bitmaps
    for slot in range(len(block) if bitmaps.size else 0):
        for word in range(BLOCK_WORDS):
            bitmaps[slot, ((first_seq >> 6) + word) & (bitmaps.shape[1] - 1)] ^= block[slot, word]
    owner_bits = np.empty(BLOCK_WORDS, np.uint64)
    hit_buffer = np.empty(len(block), np.int64)
    table, low_cell_count = ROOT_TABLE, 0
    while table < used_size:
        base_count = _intersect_owner_events(
            trie, table, block, scratch.path, window_size, owner_bits
        )
        if base_count != NONE:
            hits = hit_buffer[: trie.counts[table + WIDTH]]
            _add_hits(trie, table, block, owner_bits, sign, hits)
            if sign > 0:
                low_cell_count = _record_cells(
                    trie, table, hits, base_count, scratch, low_cell_count
                )
        table = get_next_table(trie, table)
    return low_cell_count


@kernel
def _record_cells(
    trie: CountTrie,
    table: int,
    hits: IntArray,
    base_count: int,
    scratch: TrieScratch,
    low_cell_count: int,
) -> int:
    """Record the expandable and low-count cells of `table`, which has just gained `hits[slot]`.

    `base_count` is the result of `_intersect_owner_events`. Returns the new `low_cell_count`.
    """
    counts = trie.counts
    depth, parent = counts[table + DEPTH], counts[table + PARENT_TABLE]
    cells = counts[table : table + len(hits)]
    for slot in range(1, len(hits) if depth + 1 < trie.max_size else 0):
        is_leaf = trie.child_tables[table + slot] == 0
        if is_leaf & (hits[slot] != 0) & (cells[slot] >= trie.min_frequent_count):
            record_expandable_cell(scratch.expandable_cells, table, slot)
    for slot in range(len(hits) if depth else 0):
        if (hits[slot] != 0) & (cells[slot] - hits[slot] < LOW_COUNT_LIMIT):
            owner_count = counts[parent + counts[table + WIDTH]]
            sibling_count = counts[parent + slot]
            if (
                min(owner_count, sibling_count) > trie.min_frequent_count
                and owner_count * sibling_count >= MIN_DEFICIT_RATIO * base_count
            ):
                scratch.low_count_cells[low_cell_count, 0] = table
                scratch.low_count_cells[low_cell_count, 1] = slot
                low_cell_count += 1
    return low_cell_count


@kernel
def _intersect_owner_events(
    trie: CountTrie, table: int, block: BitArray, path: IntArray, window_size: int, out: BitArray
) -> int:
    """Write to `out` the bitmap of the block's events that contain the owner of `table`.

    Returns NONE if the table has nothing to count. Otherwise returns the count that its parent's
    owner had before the block was added, which requires that its ancestors are already updated.
    """
    counts, base_count = trie.counts, window_size
    if not 0 <= counts[table + DEPTH] < trie.max_size:
        return NONE
    for word in range(BLOCK_WORDS):
        out[word] = ~np.uint64(0)
    if table == ROOT_TABLE:
        return base_count
    size = write_cell_path(trie, counts[table + PARENT_TABLE], counts[table + WIDTH], path)
    ancestor = ROOT_TABLE
    for index in range(size - 1, -1, -1):
        hit_count = intersect_bitmaps(out, block[path[index]], out)
        if not hit_count:
            return NONE
        if index:
            cell = ancestor + path[index]
            base_count = counts[cell] - hit_count
            ancestor = trie.child_tables[cell]
    return max(base_count, 0)


@kernel
def _add_hits(
    trie: CountTrie, table: int, block: BitArray, owner_bits: BitArray, sign: int, hits: IntArray
) -> None:
    """Set `hits[slot]` to the block's count for each cell of `table`, and add it with `sign`."""
    cells = trie.counts[table:]
    for slot in range(len(hits)):
        hit_count = 0
        for word in range(BLOCK_WORDS):
            hit_count += popcount(owner_bits[word] & block[slot, word])
        hits[slot] = hit_count
        cells[slot] += sign * hit_count


@kernel
def find_next_occurrence(block: BitArray, offset: int, path: IntArray) -> int:
    """Return the first offset at or after `offset` whose event contains `path`, or NONE."""
    for word in range(offset >> 6, BLOCK_WORDS):
        bits = _intersect_word_from(block, offset, word, path, NONE, NONE)
        if bits:
            return 64 * word + popcount((bits - np.uint64(1)) & ~bits)  # Count trailing zeros.
    return NONE


@kernel
def count_later_occurrences(
    block: BitArray, offset: int, path: IntArray, omitted: int, also_omitted: int
) -> int:
    """Count the events after `offset` that contain `path` without the items at two indices."""
    count = 0
    for word in range((offset + 1) >> 6, block.shape[1]):
        count += popcount(
            _intersect_word_from(block, offset + 1, word, path, omitted, also_omitted)
        )
    return count


@kernel
def _intersect_word_from(
    block: BitArray, offset: int, word: int, path: IntArray, omitted: int, also_omitted: int
) -> Any:
    """Return one `word` of a subset's bitmap, with the bits before `offset` cleared."""
    bits = ~np.uint64(0) << np.uint64(max(0, offset - 64 * word))
    for index in range(len(path)):
        bits &= block[path[index], word] if index != omitted and index != also_omitted else bits
    return bits
