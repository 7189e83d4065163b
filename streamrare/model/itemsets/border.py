"""The rare-itemset border: the rare itemsets all of whose subsets are frequent.

`Border` owns the arrays of a count trie (see `count_trie`) and decides when each kernel runs.
"""

import copy
from collections.abc import Sequence

import numpy as np

from streamrare.common.arrays import NONE, BitArray, CodeArray, IntArray, grow_array, pad_array
from streamrare.common.errors import LimitError
from streamrare.common.serialization import Stateful
from streamrare.model.itemsets import block_counting, count_trie, trie_growth
from streamrare.model.itemsets.count_trie import (
    HEADER_SIZE,
    QUEUE_COLUMN_COUNT,
    ROOT_TABLE,
    WIDTH,
    CountTrie,
    TrieScratch,
)
from streamrare.model.itemsets.deficits import (
    ItemsetDeficits,
    allocate_deficits,
    count_and_find_deficits,
    find_block_deficits,
)
from streamrare.model.window.updates import AppendResult, find_oldest_seq
from streamrare.model.windowed_stream import WindowedStream

MAX_TRIE_DEPTH = 64
"""Every subset of a generator is a generator, so no window can contain one of this size."""
MAX_ITEMSETS_WITH_ABSENT = 5_000_000
MAX_TRIE_CELLS = 1 << 27
SPARE_SLOTS = 256
PRUNE_INTERVAL_TICKS = 16
MAX_BITMAP_BYTES = 256 << 20
"""Bitmaps only speed up the search for an itemset's events, so larger ones are not built."""
BLOCK_CELLS_PER_WALK_STEP = 1.5
"""The cells that block counting updates in the time that a per-event walk takes to reach one."""
NO_BITMAPS: BitArray = np.zeros((0, 0), np.uint64)


class Border(Stateful):
    """A count trie whose counts change with every event, and whose tables change at ticks.

    After `restructure`, every frequent generator smaller than `max_size` has a table, so every
    minimal rare itemset of up to `max_size` items has a cell. See `CountTrie` for the arrays.
    """

    max_size: int
    min_frequent_count: int
    counts: CodeArray
    child_tables: CodeArray
    used_cell_count: int
    """The length of `counts` that is in use, including headers and dropped tables."""
    restructure_count: int
    mean_event_width: float
    """The mean number of tracked items in an event."""
    slot_of: CodeArray
    slot_items: IntArray
    """[slot]: its item code, or NONE once the item has become rare."""

    def __init__(
        self, stream: WindowedStream, max_size: int | None, max_cells: int = MAX_TRIE_CELLS
    ) -> None:
        self._stream = stream
        self._max_cells = max_cells
        self._max_bitmap_bytes = min(MAX_BITMAP_BYTES, stream.budget.total_bytes // 16)
        self._slots = np.empty(0, np.int64)
        self._path = np.zeros(MAX_TRIE_DEPTH, np.int64)
        self._queue = np.empty((0, QUEUE_COLUMN_COUNT), np.int32)
        self._low_count_cells = np.empty((0, 2), np.int32)
        self.min_frequent_count = 1
        self.restructure_count = 0
        self.mean_event_width = 0.0
        self.clear(max_size)

    def clear(self, max_size: int | None) -> None:
        """Discard all slots and tables. The next `restructure` rebuilds them up to `max_size`."""
        self.max_size = min(max_size or MAX_TRIE_DEPTH, MAX_TRIE_DEPTH)
        self.slot_of = np.zeros(0, np.int32)
        self.slot_items = np.zeros(0, np.int64)
        self._bitmaps = NO_BITMAPS
        self._expandable_cells = _create_overflowed_cell_list()
        self._slots_updated_seq: int | None = None
        """The window's `end_seq` at the last slot update; None if any item may need a slot."""
        self._mean_cells_per_event = 0.0
        self._allocate_root(0)

    def copy(self, max_cells: int = MAX_TRIE_CELLS) -> Border:
        """Return a border on the same stream, with its own counts and slots and no bitmaps."""
        clone = copy.copy(self)
        clone._max_cells = max_cells
        clone._bitmaps = NO_BITMAPS
        clone._expandable_cells = _create_overflowed_cell_list()
        clone.counts = self.counts[: self.used_cell_count].copy()
        clone.child_tables = self.child_tables[: self.used_cell_count].copy()
        clone.slot_of = self.slot_of.copy()
        clone.slot_items = self.slot_items.copy()
        return clone

    @property
    def trie(self) -> CountTrie:
        """The current arrays, with `slot_of` extended to cover every item code."""
        self.slot_of = pad_array(self.slot_of, len(self._stream.schema.item_by_code), NONE)
        return CountTrie(
            self.counts,
            self.child_tables,
            self.slot_of,
            self.max_size,
            self.min_frequent_count,
            self._bitmaps,
        )

    @property
    def scratch(self) -> TrieScratch:
        """The kernels' buffers, enlarged if the trie has grown."""
        slot_count, cell_count = len(self.slot_items), len(self.counts)
        if len(self._slots) < slot_count or len(self._low_count_cells) < cell_count:
            self._slots = np.zeros(2 * slot_count, np.int64)
            self._low_count_cells = np.zeros((cell_count, 2), np.int32)
            self._queue = np.zeros((cell_count // HEADER_SIZE + 2, QUEUE_COLUMN_COUNT), np.int32)
        return TrieScratch(
            self._slots, self._path, self._queue, self._low_count_cells, self._expandable_cells
        )

    def add_events(self, appended: AppendResult) -> ItemsetDeficits:
        """Count the insertions and removals in `appended`, and return the new events' deficits."""
        window, seqs, scratch = self._stream.window, appended.signed_seqs, self.scratch
        if window.end_seq - window.oldest_seq + 64 > 64 * self._bitmaps.shape[1]:
            self._bitmaps = NO_BITMAPS  # The window has outgrown the ring buffers.
        trie, event_count = self.trie, len(appended.window_sizes)
        deficits = allocate_deficits(event_count, self.max_size)
        fits_block = 0 < len(seqs) == event_count <= block_counting.BLOCK_EVENTS - 64
        if fits_block and self._should_count_blocks(seqs) and seqs.min() >= 0:
            block = block_counting.build_block_from_rows(
                trie, window.rows, seqs, len(self.slot_items)
            )
            low_cell_count = block_counting.count_block(
                trie, self.used_cell_count, block, seqs[0], 1, appended.window_sizes[0], scratch
            )
            find_block_deficits(trie, block, low_cell_count, appended, scratch, deficits)
        else:
            count_and_find_deficits(trie, window.rows, appended, scratch, deficits)
        return deficits

    def remove_events(self, seqs: IntArray) -> None:
        """Subtract the expired events `seqs`, which are ascending and not empty."""
        self._subtract_events(self.trie, seqs)

    def find_events_with_items(self, items: Sequence[int], end_seq: int) -> IntArray:
        """Return the window's seqs below `end_seq` that have all the tracked `items`, ascending."""
        window, slots = self._stream.window, self.slot_of[items].astype(np.int64)
        if self._bitmaps.size:
            seqs = trie_growth.find_events_in_bitmaps(self.trie, window.oldest_seq, slots)
        else:
            seqs = window.find_events_with_items(items)[::-1]
        return seqs[: seqs.searchsorted(end_seq)]

    def restructure(self, min_frequent_count: int) -> None:
        """Fit the slots and tables to the counts. Raises LimitError if `max_cells` is too few."""
        window_size = self._stream.window.size
        is_threshold_lower = min_frequent_count < self.min_frequent_count
        self.min_frequent_count = min_frequent_count
        if is_threshold_lower:
            self._slots_updated_seq = None
        self._update_slots()
        item_total = int(self.counts[ROOT_TABLE : ROOT_TABLE + len(self.slot_items)].sum())
        self.mean_event_width = item_total / max(1, window_size)
        self.restructure_count += 1
        should_prune = self.restructure_count % PRUNE_INTERVAL_TICKS == 0
        if should_prune:
            live_size = trie_growth.drop_unused_tables(self.trie, self.used_cell_count, window_size)
            if self.used_cell_count > 3 * live_size + (1 << 16):
                self.clear(self.max_size)  # Rebuild, to reclaim the space of dropped tables.
                self._update_slots()
        cells = self._pop_expandable_cells(scan_all=is_threshold_lower or should_prune)
        self._expand_cells(
            trie_growth.select_generator_cells(self.trie, cells, window_size, self.scratch)
        )
        if should_prune or not self._mean_cells_per_event:
            cell_total = count_trie.sum_counts(self.trie, self.used_cell_count)
            self._mean_cells_per_event = cell_total / max(1, window_size)

    def can_increase_size(self) -> bool:
        """Return whether `max_size + 1` would fit in `max_cells`, without a costly rebuild."""
        added_size = trie_growth.count_next_level_cells(
            self.trie, self.used_cell_count, self._stream.window.size
        )
        return self.used_cell_count + added_size <= self._max_cells

    def build_bitmaps(self) -> None:
        """Build missing bitmaps if they fit. They pay off if `restructure` is called repeatedly."""
        window, slot_capacity = self._stream.window, int(self.counts[ROOT_TABLE + WIDTH])
        word_count = 1 << ((window.end_seq - window.oldest_seq + 4096) // 64).bit_length()
        fits = 8 * slot_capacity * word_count <= self._max_bitmap_bytes
        if fits and not self._bitmaps.size and not len(window.compacted_seqs):
            self._bitmaps = np.zeros((slot_capacity, word_count), np.uint64)
            self._fill_bitmaps(np.flatnonzero(self.slot_items != NONE))

    def collect_minimal_rare(
        self, include_absent: bool = False, limit: int = MAX_ITEMSETS_WITH_ABSENT
    ) -> IntArray:
        """Return the border's itemsets of two or more items: a count, then slots padded with NONE.

        With `include_absent`, their number is quadratic in the items, and LimitError is raised if
        it exceeds `limit`.
        """
        min_count, max_rows = (0, limit) if include_absent else (1, self.used_cell_count)
        rows = count_trie.collect_minimal_rare(
            self.trie, self.used_cell_count, self.min_frequent_count, min_count, max_rows
        )
        if len(rows) > max_rows:
            raise LimitError(
                f"the border exceeded its limit of {limit:,} itemsets; raise min_count, omit"
                " include_absent, or raise limit"
            )
        return rows

    def copy_trie_without(self, seqs: IntArray) -> CountTrie:
        """Return a copy of the trie whose item and pair counts exclude the events `seqs`."""
        counts = self.counts[: self.used_cell_count].copy()
        trie = self.trie._replace(counts=counts, max_size=min(self.max_size, 2), bitmaps=NO_BITMAPS)
        self._subtract_events(trie, seqs)
        return trie

    def _should_count_blocks(self, seqs: IntArray) -> bool:
        """Estimate whether block counting is faster than per-event walks. The counts are equal."""
        block_count = 1 + abs(seqs.item(-1) - seqs.item(0)) // block_counting.BLOCK_EVENTS
        walk_cost = BLOCK_CELLS_PER_WALK_STEP * self._mean_cells_per_event * len(seqs)
        return block_count * self.used_cell_count < walk_cost

    def _subtract_events(self, trie: CountTrie, seqs: IntArray) -> None:
        rows, scratch, slot_count = self._stream.window.rows, self.scratch, len(self.slot_items)
        if not self._should_count_blocks(seqs):
            count_trie.subtract_events(trie, rows, seqs, scratch)
            return
        for run in block_counting.split_into_blocks(seqs):
            if self._bitmaps.size:
                block = block_counting.build_block_from_bitmaps(self._bitmaps, run, slot_count)
            else:
                block = block_counting.build_block_from_rows(trie, rows, run, slot_count)
            block_counting.count_block(trie, self.used_cell_count, block, run[0], -1, 0, scratch)

    def _allocate_root(self, slot_capacity: int) -> None:
        self.used_cell_count = ROOT_TABLE + slot_capacity
        self.counts = np.zeros(self.used_cell_count, np.int32)
        self.child_tables = np.zeros(self.used_cell_count, np.int32)
        self.counts[ROOT_TABLE + WIDTH] = slot_capacity

    def _update_slots(self) -> None:
        if not self._has_current_slots():
            self._reassign_slots()
        self._slots_updated_seq = self._stream.window.end_seq

    def _has_current_slots(self) -> bool:
        window, trie = self._stream.window, self.trie
        if self._slots_updated_seq is None or not window.size:
            return False
        recent_items = window.items[window.get_cell_range(self._slots_updated_seq, window.end_seq)]
        rows = window.rows
        oldest_seq = find_oldest_seq(rows, window.oldest_seq, window.end_seq)
        return trie_growth.has_current_slots(
            trie, self.slot_items, window.counts, rows, oldest_seq, recent_items, window.size
        )

    def _reassign_slots(self) -> None:
        """Release the slots of items below half the threshold; assign slots to frequent items.

        Slots are never reused: when the root table is full, the trie is cleared.
        """
        window, slot_of = self._stream.window, self.trie.slot_of
        assigned = np.flatnonzero(self.slot_items != NONE)
        released = assigned[2 * window.counts[self.slot_items[assigned]] < self.min_frequent_count]
        slot_of[self.slot_items[released]] = NONE
        self.slot_items[released] = NONE
        self.counts[ROOT_TABLE + released] = 0
        if self._bitmaps.size:
            self._bitmaps[released] = 0  # Otherwise a block would subtract from a released slot.
        # An item that every event has is in no minimal itemset, so it gets no slot.
        new_items = self._stream.rank_items(self.min_frequent_count, window.size, slot_of == NONE)
        if len(self.slot_items) + len(new_items) > self.counts[ROOT_TABLE + WIDTH]:
            self.clear(self.max_size)
            new_items = self._stream.rank_items(self.min_frequent_count, window.size)
            self._allocate_root(2 * len(new_items) + SPARE_SLOTS)
        new_slots = len(self.slot_items) + np.arange(len(new_items))
        self.trie.slot_of[new_items] = new_slots
        self.counts[ROOT_TABLE + new_slots] = window.counts[new_items]
        self.slot_items = np.append(self.slot_items, new_items)
        self._fill_bitmaps(new_slots)

    def _pop_expandable_cells(self, scan_all: bool) -> IntArray:
        """Return the frequent cells without a table, packed and sorted, and empty their list.

        The root table is always scanned. The other tables are scanned only with `scan_all`, or
        if the list that the update kernels fill has overflowed.
        """
        cells = self._expandable_cells
        if scan_all or cells[0] >= len(cells):
            cells[0] = 0
            trie_growth.find_expandable_cells(self.trie, self.used_cell_count, cells)
        else:
            trie_growth.find_expandable_cells(self.trie, ROOT_TABLE + 1, cells)
        if cells[0] >= len(cells):
            self._expandable_cells = np.zeros(2 * cells[0], np.int64)
            return self._pop_expandable_cells(scan_all=True)
        sorted_cells = np.sort(cells[1 : 1 + cells[0]])
        cells[0] = 0
        return sorted_cells

    def _fill_bitmaps(self, slots: IntArray) -> None:
        if self._bitmaps.size:
            for index, item in enumerate(self.slot_items[slots].tolist()):
                seqs = self._stream.window.find_events_with_items([item])
                trie_growth.set_event_bits(self.trie, seqs, slots[index : index + 1])

    def _expand_cells(self, cells: IntArray) -> None:
        """Add tables for the (table, slot) rows of `cells`, growing the arrays as needed."""
        window, max_results = self._stream.window, self._max_cells // 16
        event_index = trie_growth.ItemEventIndex(
            window.rows, window.oldest_seq, self.slot_items, window.last_seqs
        )
        while len(cells):
            expanded_count, self.used_cell_count, required_size = trie_growth.expand_cells(
                self.trie, self.used_cell_count, cells, event_index, max_results, self.scratch
            )
            if required_size == NONE or required_size > self._max_cells:
                raise LimitError(
                    f"the border needs more than {self._max_cells:,} counters;"
                    " raise min_count or min_support, or lower max_size"
                )
            self.counts = grow_array(self.counts, required_size)
            self.child_tables = grow_array(self.child_tables, required_size)
            cells = cells[expanded_count:]


def _create_overflowed_cell_list() -> IntArray:
    """Return an `expandable_cells` list marked as overflowed, which forces a full scan."""
    return np.full(4096, 4096)
