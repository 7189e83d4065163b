"""A reusable buffer for one event: its items grouped by column, and its item pairs."""

from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import MULTIPLE, NONE, FloatArray, IntArray
from streamrare.common.jit import kernel
from streamrare.scoring.terms import HASH_BITS, ITEM, VALUE

MAX_EVENT_PAIRS = 1024
MAX_PAIRED_ITEMS = 16
"""Per column. In a longer array, the items with the lowest hashes are paired."""
MISFIT, COUPLING, BREACH = COMPONENTS = range(3)
COUNT, FREQUENCY, SURPRISAL, PROBABILITY, PAIR_COUNT = ITEM_STATISTICS = range(5)


class EventBuffer(NamedTuple):
    """Scratch arrays, so that the kernels allocate nothing."""

    items: IntArray
    """The event's distinct item terms, sorted, in `items[:bounds[-1]]`."""
    bounds: IntArray
    """Column `c` has `items[bounds[c]:bounds[c + 1]]`."""
    values: IntArray
    """Per column: the term of its exact value, NONE or MULTIPLE."""
    pairs: IntArray
    """Shape (capacity, 2): indices into `items`, in `pairs[:pair_count[0]]`."""
    pair_count: IntArray
    """Shape (1,)."""
    item_statistics: FloatArray
    """Shape (len(items), len(ITEM_STATISTICS))."""
    components: FloatArray
    """Shape (len(COMPONENTS), columns)."""


def create_event_buffer(column_count: int, max_cells: int) -> EventBuffer:
    """Allocate a buffer for events of up to `max_cells` cells."""
    return EventBuffer(
        items=np.zeros(max_cells, np.int64),
        bounds=np.zeros(column_count + 1, np.int64),
        values=np.zeros(column_count, np.int64),
        pairs=np.zeros((min(MAX_EVENT_PAIRS, max_cells**2 // 2), 2), np.int64),
        pair_count=np.zeros(1, np.int64),
        item_statistics=np.zeros((max_cells, len(ITEM_STATISTICS))),
        components=np.zeros((len(COMPONENTS), column_count)),
    )


@kernel
def fill_event_buffer(buffer: EventBuffer, cells: IntArray, column_pairs: IntArray) -> None:
    """Write the event `cells`, of shape (n, 2), to `buffer`, which must hold n items.

    The result depends only on the set of terms, so removing an event undoes adding it.
    """
    items, bounds, values = buffer.items, buffer.bounds, buffer.values
    for column in range(len(values)):
        values[column] = NONE
        bounds[column + 1] = 0
    item_count = distinct_count = 0
    for cell in cells:
        if cell[ITEM] != NONE:
            column = cell[ITEM] >> HASH_BITS
            is_single = values[column] == NONE or values[column] == cell[VALUE]
            values[column] = cell[VALUE] if is_single else MULTIPLE
            items[item_count] = cell[ITEM]
            item_count += 1
    _sort_items(items[:item_count])
    for item in items[:item_count]:
        if not distinct_count or item != items[distinct_count - 1]:
            items[distinct_count] = item
            distinct_count += 1
            bounds[(item >> HASH_BITS) + 1] += 1
    for column in range(len(values)):
        bounds[column + 1] += bounds[column]
    buffer.pair_count[0] = _build_item_pairs(bounds, column_pairs, buffer.pairs)


@kernel
def _build_item_pairs(bounds: IntArray, column_pairs: IntArray, pairs: IntArray) -> int:
    """Fill `pairs`, until full, with item indices i < j from `column_pairs`. Return their count."""
    pair_count = 0
    for index in range(len(column_pairs)):
        left, right = column_pairs[index, 0], column_pairs[index, 1]
        left_end = min(bounds[left + 1], bounds[left] + MAX_PAIRED_ITEMS)
        right_end = min(bounds[right + 1], bounds[right] + MAX_PAIRED_ITEMS)
        for first in range(bounds[left], left_end):
            for second in range(max(bounds[right], first + 1), right_end):
                if pair_count == len(pairs):
                    return pair_count
                pairs[pair_count, 0], pairs[pair_count, 1] = first, second
                pair_count += 1
    return pair_count


@kernel
def _sort_items(items: IntArray) -> None:
    """Shellsort `items` in place, without allocating. Up to 16 items, it is an insertion sort."""
    gap = len(items)
    while gap > 1:
        gap = gap // 3 if gap > 16 else 1
        for end in range(gap, len(items)):
            item = items[end]
            index = end
            while index >= gap and items[index - gap] > item:
                items[index] = items[index - gap]
                index -= gap
            items[index] = item
