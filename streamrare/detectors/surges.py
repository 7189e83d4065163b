"""`change`: an item or a pair surges, or a frequent one vanishes, within the window."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, CodeArray, FloatArray, IntArray, pad_array
from streamrare.common.jit import allocating_kernel, kernel
from streamrare.detectors.base import Detector, DetectorContext
from streamrare.detectors.findings import (
    PERIOD_EVENTS,
    AlertContent,
    FindingBatch,
    FindingFamily,
    build_change_content,
)
from streamrare.detectors.formatting import (
    describe_first_and_last,
    format_estimate,
    format_event_count,
    format_items,
)
from streamrare.detectors.hashes import combine_hashes, compute_shape_hashes, is_member
from streamrare.model.ingest.derived_fields import get_cyclic_fields
from streamrare.model.ingest.rows import is_in_fields
from streamrare.model.itemsets.count_trie import ROOT_TABLE, CountTrie
from streamrare.model.model import ModelTick
from streamrare.model.window.rows import WindowRows, get_cell_bounds

SURGE = FindingFamily(label="surge or vanishing", priority=150, allowance=0.5, min_strength=3.0)
SURGE_RATIO = 10
MIN_SURGE_COUNT = 30
MIN_VANISHED_EXPECTED_COUNT = 60
MAX_PAIR_PERIODS = 4
BYTES_PER_PATTERN = 100


class ShiftedPatterns(NamedTuple):
    """The items or pairs that have surged or vanished, as parallel arrays."""

    items: IntArray
    """Of shape (patterns, 2), padded with NONE."""
    counts: IntArray
    """Among the recent events."""
    expected_counts: FloatArray


class PeriodSizes(NamedTuple):
    recent_events: int
    baseline_events: int


class SurgeDetector(Detector):
    name = "surges"
    families = (SURGE,)

    ongoing_hashes: dict[int, set[int]]
    """By pattern size: the patterns that had already surged or vanished at the last check."""

    def __init__(self, context: DetectorContext) -> None:
        super().__init__(context)
        self.ongoing_hashes = {}
        self._cyclic_fields = list(get_cyclic_fields(self.model.settings))
        self._count_buffer = np.zeros(0, np.int32)

    def process_tick(self, tick: ModelTick) -> Iterator[FindingBatch]:
        pair_periods = max(1, min(MAX_PAIR_PERIODS, self.stream.window.size // 4 // PERIOD_EVENTS))
        yield from self._check_patterns(1, PERIOD_EVENTS, self._find_items)
        yield from self._check_patterns(2, pair_periods * PERIOD_EVENTS, self._find_pairs)

    def estimate_memory_bytes(self) -> int:
        return BYTES_PER_PATTERN * sum(map(len, self.ongoing_hashes.values()))

    def _check_patterns(
        self, size: int, interval: int, find: Callable[[IntArray, PeriodSizes], ShiftedPatterns]
    ) -> Iterator[FindingBatch]:
        """Every `interval` events, `find` the patterns of `size` items that shifted in them."""
        window, dictionary = self.stream.window, self.stream.dictionary
        if window.end_seq % interval:
            return
        seqs = window.get_seqs(window.end_seq - interval)
        if not 0 < 2 * len(seqs) <= window.size:
            return
        shifted = find(seqs, PeriodSizes(len(seqs), window.size - len(seqs)))
        if self._cyclic_fields and len(shifted.counts):  # Hours and weekdays surge by nature.
            is_cyclic = is_in_fields(shifted.items, dictionary, self._cyclic_fields).any(axis=1)
            shifted = ShiftedPatterns._make(column[~is_cyclic] for column in shifted)
        previous_hashes, self.ongoing_hashes[size] = self.ongoing_hashes.get(size, set()), set()
        if not len(shifted.counts):
            return
        cause_hashes = combine_hashes(dictionary.hashes, shifted.items)
        self.ongoing_hashes[size].update(cause_hashes.tolist())
        magnitudes = np.maximum(shifted.counts, shifted.expected_counts)
        strengths = 2 * np.log10(magnitudes) - (size - 1) / 2
        strengths[is_member(cause_hashes, previous_hashes)] = np.nan
        yield FindingBatch.from_columns(
            SURGE,
            np.full(len(strengths), window.end_seq - 1),
            compute_shape_hashes(dictionary, shifted.items),
            cause_hashes,
            strengths,
            partial(self._build_content, len(seqs), shifted),
        )

    def _find_items(self, seqs: IntArray, sizes: PeriodSizes) -> ShiftedPatterns:
        window, frequent_items = self.stream.window, self.model.border.slot_items
        self._count_buffer = pad_array(self._count_buffer, len(window.counts) + 1)
        return _find_shifted_items(
            window.rows, seqs, sizes, window.counts, frequent_items, self._count_buffer
        )

    def _find_pairs(self, seqs: IntArray, sizes: PeriodSizes) -> ShiftedPatterns:
        border = self.model.border
        baseline = border.copy_trie_without(seqs)
        return _find_shifted_pairs(border.trie, baseline, border.slot_items, sizes)

    def _build_content(
        self, recent_size: int, shifted: ShiftedPatterns, index: int
    ) -> AlertContent | None:
        """Describe pattern `index`, or return None if it had been bursty before."""
        window, dictionary = self.stream.window, self.stream.dictionary
        codes = [code for code in shifted.items[index].tolist() if code != NONE]
        seqs, count = window.find_events_with_items(codes)[::-1], int(shifted.counts[index])
        earlier_count, baseline_size = len(seqs) - count, window.size - recent_size
        if not _was_steady(seqs[:earlier_count], window.oldest_seq, recent_size, count):
            return None
        items, expected = (
            dictionary.decode_items(codes),
            earlier_count * recent_size / baseline_size,
        )
        change, verb = ("surge", "surged") if count else ("vanished", "vanished")
        subject = format_items(items) if len(codes) == 1 else f"The pair {format_items(items)}"
        message = (
            f"{subject} has {verb}: in {count:,} of the last {format_event_count(recent_size)},"
            f" against {earlier_count:,} of the {baseline_size:,} before;"
            f" {format_estimate(expected)} expected"
        )
        is_same_field = dictionary.field_ids[shifted.items[:, 0]] == dictionary.field_ids[codes[0]]
        other_count = int((is_same_field & ((shifted.counts > 0) == (count > 0))).sum()) - 1
        if len(codes) == 1 and other_count:
            message += f". The same goes for {other_count:,} more of the values of {items[0].field}"
        evidence = {
            "count": count,
            "out_of": recent_size,
            "expected": round(expected, 1),
            "earlier_count": earlier_count,
            "earlier_out_of": baseline_size,
            **describe_first_and_last(window, seqs),
        }
        fields = tuple(item.field for item in items)
        return build_change_content(change, message, evidence, fields)._replace(items=items)


def _was_steady(seqs: IntArray, first_seq: int, period: int, count: int) -> bool:
    """Return whether `seqs`, from `first_seq` on, never came within a factor of three of `count`
    occurrences in a `period` of events, or for a count of 0, of pausing for that long."""
    if count:
        return not len(seqs) or bool(3 * np.bincount((seqs - first_seq) // period).max() < count)
    return bool(3 * np.diff(seqs, prepend=first_seq).max() < period)


@allocating_kernel
def _find_shifted_items(
    rows: WindowRows,
    seqs: IntArray,
    sizes: PeriodSizes,
    window_counts: IntArray,
    frequent_items: IntArray,
    counts: CodeArray,
) -> ShiftedPatterns:
    """Return the items that surged in the ascending `seqs`, and `frequent_items` that vanished.

    `window_counts` is by item. `counts` is a buffer by item, with one more element for NONE, and
    is zero before and after.
    """
    first_cell, end_cell = get_cell_bounds(rows, seqs[0])[0], get_cell_bounds(rows, seqs[-1])[1]
    out = _allocate_patterns((end_cell - first_cell) // MIN_SURGE_COUNT + len(frequent_items))
    candidate_count = 0
    for seq in seqs:
        start, end = get_cell_bounds(rows, seq)
        for item in rows.items[start:end]:
            counts[item] += 1
            if counts[item] == MIN_SURGE_COUNT and item != NONE:
                out.items[candidate_count, 0] = item
                candidate_count += 1
    for item in frequent_items:
        if item != NONE and not counts[item]:
            out.items[candidate_count, 0] = item
            candidate_count += 1
    size = 0
    for item in out.items[:candidate_count, 0]:
        expected = _compute_expected_count(window_counts[item] - counts[item], sizes)
        size += _write_if_shifted(out, size, item, NONE, counts[item], expected)
    for item in rows.items[first_cell:end_cell]:
        counts[item] = 0
    return ShiftedPatterns(out.items[:size], out.counts[:size], out.expected_counts[:size])


@allocating_kernel
def _find_shifted_pairs(
    current: CountTrie, baseline: CountTrie, slot_items: IntArray, sizes: PeriodSizes
) -> ShiftedPatterns:
    """Return the tracked pairs that shifted by more than either of their items explains.

    `baseline` is `current` without the recent events, and `slot_items` has the item of each slot.
    """
    growth, pair_count = np.empty(len(slot_items)), 0
    for slot in range(len(slot_items)):
        earlier_count = baseline.counts[ROOT_TABLE + slot]
        count = current.counts[ROOT_TABLE + slot] - earlier_count
        growth[slot] = (count + 1) / (_compute_expected_count(earlier_count, sizes) + 1)
        pair_count += slot if current.child_tables[ROOT_TABLE + slot] else 0
    out, size = _allocate_patterns(pair_count), 0
    for upper, item in enumerate(slot_items):
        table = current.child_tables[ROOT_TABLE + upper]
        for lower in range(upper if table and item != NONE else 0):
            earlier_count = baseline.counts[table + lower]
            count = current.counts[table + lower] - earlier_count
            factor = (
                max(growth[upper], growth[lower]) if count else min(growth[upper], growth[lower])
            )
            expected = _compute_expected_count(earlier_count, sizes) * factor
            if slot_items[lower] != NONE:
                size += _write_if_shifted(out, size, item, slot_items[lower], count, expected)
    return ShiftedPatterns(out.items[:size], out.counts[:size], out.expected_counts[:size])


@kernel
def _compute_expected_count(baseline_count: int, sizes: PeriodSizes) -> float:
    return baseline_count * sizes.recent_events / sizes.baseline_events


@kernel
def _write_if_shifted(
    out: ShiftedPatterns, index: int, item: int, other_item: int, count: int, expected: float
) -> bool:
    """Write a pattern at `index` of `out` if it has surged or vanished, and return whether."""
    is_surge = count >= max(SURGE_RATIO * (expected + 1), MIN_SURGE_COUNT)
    is_shifted = is_surge | ((count == 0) & (expected >= MIN_VANISHED_EXPECTED_COUNT))
    if is_shifted:
        out.items[index, 0], out.items[index, 1] = item, other_item
        out.counts[index], out.expected_counts[index] = count, expected
    return is_shifted


@allocating_kernel
def _allocate_patterns(capacity: int) -> ShiftedPatterns:
    items = np.empty((capacity, 2), np.int64)
    return ShiftedPatterns(items, np.empty(capacity, np.int64), np.empty(capacity))
