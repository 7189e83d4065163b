"""The storage of the sliding window: its events, and the count of each value and item."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamrare.common.arrays import (
    NONE,
    CodeArray,
    FloatArray,
    IntArray,
    pad_array,
    select_ragged_rows,
)
from streamrare.common.serialization import Stateful
from streamrare.encoding.encoded_batch import EncodedRows
from streamrare.model.window import updates
from streamrare.model.window.rows import AS_OF_NOW, WindowRows, collect_events_with_items
from streamrare.model.window.updates import AppendResult, CodeCounts, EventIdentity

MAX_EXPIRED_ROWS = 40_000
UNCOMPACTED_EVENTS = 4096
"""The number of latest events that keep their rows in a compaction, even if removed."""


class EventWindow(Stateful):
    """Owns the arrays that `WindowRows` and `CodeCounts` describe, and the time of each row."""

    base_seq: int
    end_seq: int
    """The seq that the next event will get."""
    size: int
    """The number of live events: those that are in the window."""
    starts: IntArray
    removal_seqs: IntArray
    times: FloatArray
    values: CodeArray
    items: CodeArray
    item_gaps: CodeArray
    counts: IntArray
    last_seqs: IntArray
    oldest_seq: int
    """No event before this seq is live."""
    compacted_seqs: IntArray

    def __init__(self) -> None:
        self.base_seq = self.end_seq = self.size = self.oldest_seq = 0
        self.starts = np.zeros(1, np.int64)
        self.removal_seqs, self.counts, self.last_seqs, self.compacted_seqs = (
            np.zeros(0, np.int64) for _ in range(4)
        )
        self.values, self.items, self.item_gaps = (np.zeros(0, np.int32) for _ in range(3))
        self.times = np.zeros(0)

    def dump_state(self) -> dict[str, Any]:
        """Return the state without the arrays' unused capacity."""
        row_count = self.end_seq - self.base_seq
        lengths = {"starts": row_count + 1, "removal_seqs": row_count, "times": row_count}
        lengths |= dict.fromkeys(("values", "items", "item_gaps"), self.starts[row_count])
        arrays = {name: getattr(self, name)[:length] for name, length in lengths.items()}
        return super().dump_state() | arrays

    @property
    def rows(self) -> WindowRows:
        return WindowRows(
            self.base_seq,
            self.starts,
            self.removal_seqs,
            self.values,
            self.items,
            self.item_gaps,
            self.compacted_seqs,
        )

    @property
    def stored_rows(self) -> slice:
        """The rows from the oldest live event on, including the removed rows among them."""
        return slice(self._find_first_row(self.oldest_seq), self.end_seq - self.base_seq)

    def get_row_indices(self, seqs: IntArray) -> IntArray:
        """Return the row of each of the stored events `seqs`."""
        rows = seqs - self.base_seq
        if len(self.compacted_seqs):
            compacted = np.flatnonzero(rows < len(self.compacted_seqs))
            rows[compacted] = np.searchsorted(self.compacted_seqs, seqs[compacted])
        return rows

    def get_row_seqs(self, rows: IntArray) -> IntArray:
        """Return the seq of the event in each of `rows`."""
        seqs = rows + self.base_seq
        if len(self.compacted_seqs):
            compacted = np.flatnonzero(rows < len(self.compacted_seqs))
            seqs[compacted] = self.compacted_seqs[rows[compacted]]
        return seqs

    def get_event_time(self, seq: int) -> float:
        """Return the time of event `seq`, or NaN if it has none or is no longer stored."""
        row = self._find_first_row(seq)
        is_stored = seq >= self.oldest_seq and self.get_row_seqs(np.array([row]))[0] == seq
        return float(self.times[row]) if is_stored else np.nan

    def get_seqs(self, start_seq: int = 0, end_seq: int | None = None) -> IntArray:
        """Return the seqs of the live events in `[start_seq, end_seq)`, oldest first."""
        start_seq = max(start_seq, self.oldest_seq)
        end_seq = max(start_seq, self.end_seq if end_seq is None else end_seq)
        return self._get_live_seqs(start_seq, end_seq, AS_OF_NOW)

    def get_seqs_as_of(self, seq: int) -> IntArray:
        """Return the seqs of the events that were live directly after event `seq`, oldest first."""
        return self._get_live_seqs(self.oldest_seq, seq + 1, seq)

    def get_cell_range(self, start_seq: int, end_seq: int) -> slice:
        """Return the cells of the stored events in `[start_seq, end_seq)`, live or not."""
        start_row, end_row = self._find_first_row(start_seq), self._find_first_row(end_seq)
        return slice(self.starts[start_row], self.starts[end_row])

    def get_cell_indices(self, seqs: IntArray) -> IntArray:
        """Return the concatenated cell indices of the events `seqs`."""
        return select_ragged_rows(self.starts, self.get_row_indices(seqs))[1]

    def get_encoded_rows(self, seqs: IntArray) -> EncodedRows:
        """Return a copy of the value codes of the events `seqs`."""
        starts, cells = select_ragged_rows(self.starts, self.get_row_indices(seqs))
        return EncodedRows(starts, self.values[cells], np.zeros(len(seqs), bool))

    def read_keyed_row(self, key: int) -> list[int]:
        """Return the value codes of the event that has the code `key`, or none without one."""
        is_present = 0 <= key < len(self.counts) and self.counts[key]
        return self._read_row(int(self.last_seqs[key]) if is_present else NONE)

    def read_equal_row(
        self, values: CodeArray, identity: EventIdentity, item_by_code: CodeArray
    ) -> list[int]:
        """Return the value codes of the newest event that equals `values`, or none without one."""
        counts = CodeCounts(self.counts, self.last_seqs, item_by_code)
        return self._read_row(updates.find_equal_event(self.rows, counts, values, identity))

    def find_new_value_cells(self, append_result: AppendResult) -> IntArray:
        """Return the cells of `append_result` whose value no other live event had."""
        first_cell = self.starts.item(append_result.first_seq - self.base_seq)
        return append_result.is_new_value.nonzero()[0] + first_cell

    def get_cell_seqs(self, cells: IntArray) -> IntArray:
        """Return the seq of the event that each of `cells` belongs to."""
        starts = self.starts[: self.end_seq - self.base_seq + 1]
        return self.get_row_seqs(np.searchsorted(starts, cells, side="right") - 1)

    def find_events_with_items(
        self,
        items: Sequence[int] | IntArray,
        as_of_seq: int | None = None,
        max_count: int | None = None,
    ) -> IntArray:
        """Return the seqs of up to `max_count` events that have all `items`, newest first.

        It searches the window as of event `as_of_seq`, by default the latest.
        """
        as_of_seq = self.end_seq - 1 if as_of_seq is None else as_of_seq
        rarest_first = np.array(sorted(items, key=self.counts.__getitem__), np.int64)
        rarest_item = rarest_first[0]
        # Each event after `as_of_seq` can have removed one match.
        capacity = max_count or self.counts[rarest_item] + self.end_seq - as_of_seq
        seqs = np.empty(capacity, np.int64)
        match_count = collect_events_with_items(
            self.rows, rarest_first, self.last_seqs[rarest_item], as_of_seq, seqs
        )
        return seqs[:match_count]

    def ensure_code_capacity(self, code_count: int) -> None:
        """Extend the arrays that are indexed by code to at least `code_count` elements."""
        self.counts = pad_array(self.counts, code_count)
        self.last_seqs = pad_array(self.last_seqs, code_count, NONE)

    def append(
        self,
        new_rows: EncodedRows,
        identity: EventIdentity,
        times: FloatArray,
        item_by_code: CodeArray,
    ) -> AppendResult:
        """Append `new_rows` with their event `times`, removing what they replace or retract."""
        first_seq, event_count = self.end_seq, len(times)
        max_cell_count = new_rows.starts[-1] - new_rows.starts[0]
        self._ensure_capacity(event_count, max_cell_count)
        self.ensure_code_capacity(len(item_by_code))
        out = AppendResult(
            first_seq,
            signed_seqs=np.empty(2 * event_count, np.int64),
            window_sizes=np.empty(event_count, np.int64),
            prior_counts=np.empty(max_cell_count, np.int64),
            is_new_value=np.empty(max_cell_count, bool),
        )
        counts = CodeCounts(self.counts, self.last_seqs, item_by_code)
        change_count, self.size = updates.append_events(
            self.rows, counts, new_rows, identity, self.size, out
        )
        first_row = first_seq - self.base_seq
        self.times[first_row : first_row + event_count] = times
        self.end_seq += event_count
        cell_count = self.starts[first_row + event_count] - self.starts[first_row]
        return AppendResult(
            first_seq,
            out.signed_seqs[:change_count],
            out.window_sizes,
            out.prior_counts[:cell_count],
            out.is_new_value[:cell_count],
        )

    def remove(self, seqs: IntArray, item_by_code: CodeArray) -> None:
        """Remove the live events `seqs`."""
        updates.remove_events(
            self.rows, CodeCounts(self.counts, self.last_seqs, item_by_code), seqs, self.end_seq - 1
        )
        self.size -= len(seqs)
        self.oldest_seq = updates.find_oldest_seq(self.rows, self.oldest_seq, self.end_seq)

    def relabel_items(self, item_by_code: CodeArray) -> None:
        """Recompute all items and counts after a change of roles or bins in `item_by_code`."""
        self.ensure_code_capacity(len(item_by_code))
        self.counts[:], self.last_seqs[:] = 0, NONE
        self.items[: self.starts[self.end_seq - self.base_seq]] = NONE
        updates.recount_events(
            self.rows, CodeCounts(self.counts, self.last_seqs, item_by_code), self.get_seqs()
        )

    def compact(self, item_by_code: CodeArray) -> None:
        """Free the removed rows between live ones, once they are the majority of stored rows."""
        stored_rows = self.stored_rows
        if stored_rows.stop - stored_rows.start <= 2 * (self.size + UNCOMPACTED_EVENTS):
            return
        compacted_seqs = self.get_seqs(end_seq=self.end_seq - UNCOMPACTED_EVENTS)
        seqs = np.append(compacted_seqs, np.arange(self.end_seq - UNCOMPACTED_EVENTS, self.end_seq))
        rows = self.get_row_indices(seqs)
        self.starts, self.values, _ = self.get_encoded_rows(seqs)
        self.removal_seqs, self.times = self.removal_seqs[rows], self.times[rows]
        self.items, self.item_gaps = np.zeros((2, len(self.values)), np.int32)
        self.compacted_seqs, self.base_seq = compacted_seqs, self.end_seq - len(seqs)
        self.relabel_items(item_by_code)

    def _read_row(self, seq: int) -> list[int]:
        return [] if seq == NONE else list(self.values[self.get_cell_range(seq, seq + 1)].tolist())

    def _find_first_row(self, seq: int) -> int:
        """Return the row of the first stored event whose seq is at least `seq`."""
        row = seq - self.base_seq
        return (
            row if row >= len(self.compacted_seqs) else int(self.compacted_seqs.searchsorted(seq))
        )

    def _get_live_seqs(self, start_seq: int, end_seq: int, as_of_seq: int) -> IntArray:
        if self.size == self.end_seq - self.oldest_seq:  # The live events are consecutive.
            return np.arange(start_seq, min(end_seq, self.end_seq))
        start_row, end_row = self._find_first_row(start_seq), self._find_first_row(end_seq)
        rows: IntArray = (self.removal_seqs[start_row:end_row] > as_of_seq).nonzero()[0]
        rows += start_row
        return self.get_row_seqs(rows)

    def _ensure_capacity(self, new_event_count: int, new_cell_count: int) -> None:
        """Grow the arrays if necessary, and drop the rows before `oldest_seq` once many."""
        end_row = self.end_seq - self.base_seq
        row_count, cell_count = end_row + new_event_count, self.starts[end_row] + new_cell_count
        row_capacity = min(len(self.starts) - 1, len(self.removal_seqs), len(self.times))
        fits = row_count <= row_capacity and cell_count <= len(self.values)
        if fits and self._find_first_row(self.oldest_seq) <= max(end_row // 12, MAX_EXPIRED_ROWS):
            return
        rows, cells = self.stored_rows, self.get_cell_range(self.oldest_seq, self.end_seq)
        row_count -= rows.start
        cell_count -= cells.start
        self.starts = _move_to_front(self.starts, slice(rows.start, end_row + 1), row_count + 1)
        self.starts[: end_row - rows.start + 1] -= cells.start
        # Move one array at a time, so that at most one is in memory twice.
        self.removal_seqs = _move_to_front(self.removal_seqs, rows, row_count)
        self.times = _move_to_front(self.times, rows, row_count)
        self.values = _move_to_front(self.values, cells, cell_count)
        self.items = _move_to_front(self.items, cells, cell_count)
        self.item_gaps = _move_to_front(self.item_gaps, cells, cell_count)
        self.base_seq += rows.start
        self.compacted_seqs = self.compacted_seqs[rows.start :]


def _move_to_front[A: NDArray[Any]](array: A, span: slice, min_length: int) -> A:
    """Copy `array[span]` to the front of `array`, or of a new array sized for `min_length`.

    Spare capacity takes no physical memory until it is written.
    """
    fits = min_length + min_length // 3 <= len(array) <= 3 * min_length + 1024
    # Zero-filled, because a pickle includes spare capacity and freed memory can contain a secret.
    result: Any = array if fits else pad_array(array[:0], min_length + min_length // 2 + 1024)
    result[: span.stop - span.start] = array[span]
    return result  # type: ignore[no-any-return]
