"""Find the deficits of new events: minimal rare itemsets that their subsets predict to be common.

Counting an event records the cells that may have a deficit, by a cheap bound. The kernels here
test those cells exactly, against the counts just before the event.
"""

from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, BitArray, FloatArray, IntArray
from streamrare.common.jit import kernel
from streamrare.model.itemsets.block_counting import count_later_occurrences, find_next_occurrence
from streamrare.model.itemsets.count_trie import (
    LOW_COUNT_LIMIT,
    MIN_DEFICIT_RATIO,
    CountTrie,
    TrieScratch,
    count_event_itemsets,
    get_subset_count,
    write_cell_path,
)
from streamrare.model.window.rows import WindowRows
from streamrare.model.window.updates import AppendResult

MAX_DEFICITS_PER_EVENT = 4
PAST_BLOCK_END = 1 << 62
"""An offset beyond any block, for an event that was counted on its own."""


class ItemsetDeficits(NamedTuple):
    """Each new event's deficits, ranked by `expected_count / (prior_count + 1)`, descending."""

    expected_counts: FloatArray
    """[event, rank]; 0 where the event has no more deficits."""
    prior_counts: IntArray
    """[event, rank]: the itemset's count before the event."""
    slots: IntArray
    """[event, rank, index]: the itemset's path, padded with NONE."""


class ArrivalContext(NamedTuple):
    """What is needed to reconstruct the counts just before a new event."""

    event_index: int
    window_size: int
    """The number of other events in the window."""
    block: BitArray
    block_offset: int
    """The event's offset in `block`. Later events of the block are already in the counts."""


def allocate_deficits(event_count: int, max_size: int) -> ItemsetDeficits:
    """Return empty deficits for `event_count` events and itemsets of up to `max_size` items."""
    shape = (event_count, MAX_DEFICITS_PER_EVENT)
    return ItemsetDeficits(
        np.zeros(shape), np.zeros(shape, np.int64), np.empty((*shape, max_size), int)
    )


@kernel
def count_and_find_deficits(
    trie: CountTrie,
    rows: WindowRows,
    appended: AppendResult,
    scratch: TrieScratch,
    out: ItemsetDeficits,
) -> None:
    """Count `appended.signed_seqs` in order, and write each new event's deficits to `out`."""
    cells, path_buffer, no_block = scratch.low_count_cells, scratch.path, trie.bitmaps[:0]
    for seq in appended.signed_seqs:
        if seq < 0:
            count_event_itemsets(trie, rows, ~seq, -1, 0, scratch)
            continue
        event = seq - appended.first_seq
        window_size = appended.window_sizes[event]
        for index in range(count_event_itemsets(trie, rows, seq, 1, window_size, scratch)):
            size = write_cell_path(trie, cells[index, 0], cells[index, 1], path_buffer)
            arrival = ArrivalContext(event, window_size, no_block, PAST_BLOCK_END)
            _evaluate_itemset(trie, path_buffer[:size], arrival, out)


@kernel
def find_block_deficits(
    trie: CountTrie,
    block: BitArray,
    low_cell_count: int,
    appended: AppendResult,
    scratch: TrieScratch,
    out: ItemsetDeficits,
) -> None:
    """Write to `out` the deficits of new events that `count_block` has just counted as `block`.

    `low_cell_count` is its result. Only an itemset's first LOW_COUNT_LIMIT occurrences in the
    block can have a deficit.
    """
    cells, path_buffer = scratch.low_count_cells, scratch.path
    for index in range(low_cell_count):
        path = path_buffer[: write_cell_path(trie, cells[index, 0], cells[index, 1], path_buffer)]
        offset = NONE
        for _ in range(LOW_COUNT_LIMIT):
            offset = find_next_occurrence(block, offset + 1, path)
            if offset == NONE:
                break
            event = offset - (appended.first_seq & 63)
            arrival = ArrivalContext(event, appended.window_sizes[event], block, offset)
            _evaluate_itemset(trie, path, arrival, out)


@kernel
def _evaluate_itemset(
    trie: CountTrie, path: IntArray, arrival: ArrivalContext, out: ItemsetDeficits
) -> None:
    """Insert `path` into `out` if, before the event, it was minimal rare and had a deficit."""
    for index in range(len(path)):
        if _get_prior_count(trie, path, index, NONE, arrival) < trie.min_frequent_count:
            return
    count = _get_prior_count(trie, path, NONE, NONE, arrival)
    expected = _estimate_expected_count(trie, path, arrival)
    is_rare = count < min(LOW_COUNT_LIMIT, trie.min_frequent_count)
    if is_rare and expected >= MIN_DEFICIT_RATIO * (count + 1):
        _insert_top_deficit(out, arrival.event_index, path, count, expected)


@kernel
def _get_prior_count(
    trie: CountTrie, path: IntArray, omitted: int, also_omitted: int, arrival: ArrivalContext
) -> int:
    """Return what `get_subset_count` was just before the event, which contains `path`."""
    later_count = count_later_occurrences(
        arrival.block, arrival.block_offset, path, omitted, also_omitted
    )
    return get_subset_count(trie, path, omitted, also_omitted) - later_count - 1


@kernel
def _estimate_expected_count(trie: CountTrie, path: IntArray, arrival: ArrivalContext) -> float:
    """Return the minimum of n(S − a) × n(S − b) / n(S − a − b) over the items a, b of S = `path`.

    Each term is the expected count of S if a and b are independent given its other items.
    """
    expected = np.inf
    for a in range(len(path)):
        for b in range(a):
            without_both = (
                _get_prior_count(trie, path, a, b, arrival)
                if len(path) > 2
                else arrival.window_size
            )
            without_a = _get_prior_count(trie, path, a, NONE, arrival)
            without_b = _get_prior_count(trie, path, b, NONE, arrival)
            expected = min(expected, without_a * without_b / without_both)
    return expected


@kernel
def _insert_top_deficit(
    out: ItemsetDeficits, event: int, path: IntArray, count: int, expected: float
) -> None:
    """Insert a deficit by rank, dropping the weakest. The order of insertion does not matter."""
    slots = out.slots[event]
    rank = MAX_DEFICITS_PER_EVENT
    while rank and _is_stronger(expected / (count + 1), path, out, event, rank - 1):
        rank -= 1
    for shifted in range(MAX_DEFICITS_PER_EVENT - 1, rank, -1):
        out.expected_counts[event, shifted] = out.expected_counts[event, shifted - 1]
        out.prior_counts[event, shifted] = out.prior_counts[event, shifted - 1]
        for index in range(slots.shape[1]):
            slots[shifted, index] = slots[shifted - 1, index]
    if rank < MAX_DEFICITS_PER_EVENT:
        out.expected_counts[event, rank] = expected
        out.prior_counts[event, rank] = count
        for index in range(slots.shape[1]):
            slots[rank, index] = path[index] if index < len(path) else NONE


@kernel
def _is_stronger(ratio: float, path: IntArray, out: ItemsetDeficits, event: int, rank: int) -> bool:
    """Compare a deficit with the one at `rank`. Ties go to the shorter path, then lower slots."""
    ranked_ratio = out.expected_counts[event, rank] / (out.prior_counts[event, rank] + 1)
    ranked_path = out.slots[event, rank]
    if ratio != ranked_ratio:
        return bool(ratio > ranked_ratio)
    for index in range(len(ranked_path) - 1, -1, -1):
        slot = path[index] if index < len(path) else NONE
        if slot != ranked_path[index]:
            return bool(slot < ranked_path[index])
    return False
