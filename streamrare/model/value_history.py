"""Counts of the values of low-cardinality fields, kept after their events leave the window."""

from typing import Any, NamedTuple

import numpy as np

from streamrare.common import hash_table
from streamrare.common.arrays import NONE, BoolArray, CodeArray, FloatArray, IntArray
from streamrare.common.hash_table import SUBKEY, WEIGHT, HashTable
from streamrare.common.hashing import compute_hash
from streamrare.common.jit import kernel
from streamrare.common.serialization import Stateful
from streamrare.encoding.masking.masker import MASKING_RULES_VERSION
from streamrare.model.window.rows import WindowRows, get_row_index
from streamrare.model.window.updates import AppendResult
from streamrare.model.windowed_stream import WindowedStream

LAST_SEQ, LAST_TIME = WEIGHT + 1, WEIGHT + 2
"""The columns after the value's hash, its field's hash and its count. LAST_TIME is a float."""
MIN_VALUES, MAX_VALUES = 4000, 100_000
BYTES_PER_VALUE = 3 * 8 * (LAST_TIME + 1)
MAX_ABSENT_FIELDS = 2000
MIN_TRACKED_CARDINALITY = 1000
MAX_TRACKED_NOVELTY = 0.003
"""A field is tracked up to that cardinality, or up to this many distinct values per event."""
SEED_CHUNK_SIZE = 4096


class ReturningValue(NamedTuple):
    """The earlier occurrences of a value, none of which is still in the window."""

    occurrence_count: int
    last_seq: int
    last_time: float


type ReturningValues = dict[tuple[int, int], ReturningValue]
"""By the seq of an event and the code of its value."""


class _ValueColumns(NamedTuple):
    """`hashes` and `field_ids` are by code, `times` is by row, and the others are by field id."""

    hashes: IntArray
    field_ids: CodeArray
    field_hashes: IntArray
    is_tracked: BoolArray
    times: FloatArray


class ValueHistory(Stateful):
    """A field is tracked from its first event until a review finds that it has too many values."""

    table: HashTable
    start_seqs: dict[int, int]
    """By hash of a reviewed field: the seq from which its values are counted, or NONE."""
    default_start_seq: int
    """The same for any other field."""
    masking_rules: str
    """The masking rules under which the hashes were computed."""

    def __init__(self, stream: WindowedStream) -> None:
        self._stream = stream
        self._tracked_flags: tuple[IntArray, BoolArray] | None = None
        self.restart()

    def load_state(self, state: dict[str, Any]) -> None:
        """Load `state`, but recount the window if its hashes may be of values now masked."""
        current_rules = self.masking_rules
        super().load_state(state)
        if self.masking_rules != current_rules:
            self.restart()

    @property
    def memory_bytes(self) -> int:
        return BYTES_PER_VALUE * int(self.table.used_count[0])

    @property
    def _capacity(self) -> int:
        """The number of values above which a review evicts some: one for each event, at most."""
        max_values = min(MAX_VALUES, self._stream.budget.component_bytes // BYTES_PER_VALUE)
        return min(max(self._stream.window.size, MIN_VALUES), max_values)

    def get_start_seq(self, field: str) -> int | None:
        """Return the event from which the values of `field` are counted, or None."""
        start_seq = self.start_seqs.get(compute_hash(field), self.default_start_seq)
        return None if start_seq == NONE else start_seq

    def has_field(self, field: str) -> bool:
        """Return whether any review has found `field` in the window."""
        return compute_hash(field) in self.start_seqs

    def add_events(self, append_result: AppendResult) -> ReturningValues:
        """Count new events. Return their values that the window lacked but the history had."""
        seqs = np.arange(
            append_result.first_seq, append_result.first_seq + len(append_result.window_sizes)
        )
        matches = self._count_events(seqs, self._get_tracked_flags(), append_result.is_new_value)
        times = matches[:, -1].view(np.float64).tolist()
        return {
            (seq, code): ReturningValue(count, last_seq, time)
            for (seq, code, count, last_seq, _), time in zip(matches.tolist(), times, strict=True)
        }

    def review_fields(self) -> None:
        """Choose the tracked fields by their cardinality in the window, within the capacity."""
        stream, restarted_fields = self._stream, []
        if self.table.used_count[0] > self._capacity:
            self._evict_largest_fields()
        cardinalities = {
            name: int(np.count_nonzero(stream.schema.item_by_code[codes] == codes))
            for name, codes in stream.iter_values_by_field()
        }
        max_cardinality = max(MIN_TRACKED_CARDINALITY, MAX_TRACKED_NOVELTY * stream.window.size)
        remaining_capacity = self._capacity // 2
        for name in sorted(cardinalities, key=lambda name: (cardinalities[name], name)):
            remaining_capacity -= cardinalities[name]
            is_category = stream.schema.get_assignment(name).role not in ("clock", "ignored")
            start_seq = self.get_start_seq(name)
            if not is_category or cardinalities[name] > max_cardinality or remaining_capacity < 0:
                start_seq = NONE
            elif start_seq is None:
                start_seq = stream.window.oldest_seq
                restarted_fields.append(name)
            self.start_seqs[compute_hash(name)] = start_seq
        self.start_seqs |= dict.fromkeys(map(compute_hash, stream.settings.dropped_fields), NONE)
        is_untracked = np.isin(self.table.rows[:, SUBKEY], self._get_untracked_hashes())
        self.table, self._tracked_flags = hash_table.filter_entries(self.table, ~is_untracked), None
        if restarted_fields:
            self._count_window(
                stream.dictionary.get_column_indices(tuple(restarted_fields)) != NONE
            )
        if len(self.start_seqs) > len(cardinalities) + MAX_ABSENT_FIELDS:
            self.restart()

    def restart(self) -> None:
        """Clear the history, and count the window's values under the current masking rules."""
        self.table, self.start_seqs = hash_table.create_hash_table(LAST_TIME + 1), {}
        self.default_start_seq = self._stream.window.oldest_seq
        self.masking_rules = repr(
            (MASKING_RULES_VERSION, sorted(self._stream.settings.mask_overrides.items()))
        )
        self._tracked_flags = None
        if self._stream.window.size:
            self.default_start_seq = NONE
            self.review_fields()
            self.default_start_seq = self._stream.window.oldest_seq

    def _evict_largest_fields(self) -> None:
        """Stop tracking the fields with the most values, until half of the capacity is free."""
        field_hashes, sizes = np.unique(
            hash_table.get_entries(self.table)[:, SUBKEY], return_counts=True
        )
        order = np.argsort(sizes, kind="stable")
        evicted = field_hashes[order][np.cumsum(sizes[order]) > self._capacity // 2]
        self.start_seqs |= dict.fromkeys(evicted.tolist(), NONE)
        self.table = hash_table.filter_entries(
            self.table, ~np.isin(self.table.rows[:, SUBKEY], evicted)
        )

    def _get_untracked_hashes(self) -> list[int]:
        return [field_hash for field_hash, seq in self.start_seqs.items() if seq == NONE]

    def _get_tracked_flags(self) -> BoolArray:
        """Return, by field id, whether the field is tracked."""
        field_hashes = self._stream.dictionary.field_hashes
        if self._tracked_flags is None or not np.array_equal(self._tracked_flags[0], field_hashes):
            is_tracked = ~np.isin(field_hashes, self._get_untracked_hashes())
            self._tracked_flags = field_hashes.copy(), is_tracked
        return self._tracked_flags[1]

    def _count_window(self, is_tracked: BoolArray) -> None:
        seqs = self._stream.window.get_seqs()
        for start in range(0, len(seqs), SEED_CHUNK_SIZE):
            self._count_events(seqs[start : start + SEED_CHUNK_SIZE], is_tracked, np.zeros(0, bool))

    def _count_events(
        self, seqs: IntArray, is_tracked: BoolArray, is_new_value: BoolArray
    ) -> IntArray:
        window, dictionary = self._stream.window, self._stream.dictionary
        columns = _ValueColumns(
            dictionary.hashes,
            dictionary.field_ids,
            dictionary.field_hashes,
            is_tracked,
            window.times,
        )
        matches = np.empty((np.count_nonzero(is_new_value), 5), np.int64)
        progress = np.zeros(3, np.int64)
        while required_capacity := _count_values(
            self.table, window.rows, columns, seqs, is_new_value, matches, progress
        ):
            self.table = hash_table.reserve_capacity(self.table, required_capacity)
        return matches[: progress[MATCH_COUNT]]


EVENT_INDEX, CELL_INDEX, MATCH_COUNT = range(3)


@kernel
def _count_values(
    table: HashTable,
    rows: WindowRows,
    columns: _ValueColumns,
    seqs: IntArray,
    is_new_value: BoolArray,
    matches: IntArray,
    progress: IntArray,
) -> int:
    """Count the tracked values of events `seqs` in `table`, resuming from `progress`.

    `is_new_value` is by cell of those events, or empty. For each new value that `table` has, a row
    of `matches` gets the seq, the code, and the previous count, last seq and last time. Return 0
    when done, or else the number of free slots that `table` needs to continue.
    """
    times = columns.times.view(np.int64)
    while progress[EVENT_INDEX] < len(seqs):
        seq = seqs[progress[EVENT_INDEX]]
        row = get_row_index(rows, seq)
        start, end = rows.starts[row], rows.starts[row + 1]
        if not hash_table.has_capacity(table, end - start):
            return int(end - start + 1)
        for cell in range(start, end):
            code, index = rows.values[cell], progress[CELL_INDEX] + cell - start
            field_id = columns.field_ids[code]
            if rows.items[cell] != code or not columns.is_tracked[field_id]:
                continue
            slot = hash_table.claim_slot(
                table, columns.hashes[code], columns.field_hashes[field_id]
            )
            entry = table.rows[slot]
            if index < len(is_new_value) and is_new_value[index] and entry[WEIGHT]:
                result = matches[progress[MATCH_COUNT]]
                result[0], result[1], result[2] = seq, code, entry[WEIGHT]
                result[3], result[4] = entry[LAST_SEQ], entry[LAST_TIME]
                progress[MATCH_COUNT] += 1
            entry[WEIGHT] += 1
            entry[LAST_SEQ], entry[LAST_TIME] = seq, times[row]
        progress[EVENT_INDEX] += 1
        progress[CELL_INDEX] += end - start
    return 0
