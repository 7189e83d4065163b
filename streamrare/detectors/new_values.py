"""`rare_itemset`: a new value in a stable field, several new values at once, or a new field."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamrare.common.arrays import BoolArray, CodeArray, FloatArray, IntArray
from streamrare.common.jit import allocating_kernel, kernel
from streamrare.detectors.base import Detector
from streamrare.detectors.field_statistics import NOVELTY, PRESENCE
from streamrare.detectors.findings import AlertContent, FindingBatch, FindingFamily
from streamrare.detectors.formatting import (
    format_event_count,
    format_item,
    format_items,
    format_list,
    format_occurrence,
    quote_value,
)
from streamrare.detectors.hashes import HASH_MASK
from streamrare.encoding.value_parsing import format_time
from streamrare.model.model import ModelUpdate
from streamrare.model.value_history import ReturningValue, ReturningValues
from streamrare.model.window.rows import WindowRows, get_cell_bounds
from streamrare.model.window.updates import AppendResult

SINGLE_VALUE = FindingFamily(label="new value", priority=40, allowance=3, min_strength=3.3)
JOINT_VALUES = FindingFamily(label="several new values", priority=50, allowance=1, min_strength=6.5)
MAX_SINGLE_PROBABILITY = 0.003
"""A new value is a finding on its own in a field that gains one with at most this probability."""
MAX_JOINT_PROBABILITY = 0.3
"""The same for one of several new values, in a field that most events have."""
MAX_USUAL_VALUES = 5


class NewValueCandidates(NamedTuple):
    """Values that the window lacked, as parallel arrays in the order of their events."""

    seqs: IntArray
    codes: CodeArray
    probabilities: FloatArray


class NewValueDetector(Detector):
    name = "new values"
    families = (SINGLE_VALUE, JOINT_VALUES)

    def process_events(self, update: ModelUpdate) -> Iterator[FindingBatch]:
        window, statistics = self.stream.window, self.context.field_statistics
        appended = update.appended.append_result
        if not len(cells := window.find_new_value_cells(appended)):
            return
        field_ids = self.stream.dictionary.field_ids
        single, joint, in_new_fields = _classify_new_values(
            window.rows, appended, cells, field_ids, statistics.by_id, statistics.window_size
        )
        if len(single.seqs):
            yield self._detect_single_values(single, update.returning_values)
        if len(joint.seqs):
            yield from self._detect_joint_values(joint, update.returning_values)
        if len(in_new_fields.seqs):
            yield from self._detect_new_fields(in_new_fields)

    def _detect_single_values(
        self, candidates: NewValueCandidates, returning: ReturningValues
    ) -> FindingBatch:
        (seqs, codes, probabilities), dictionary = candidates, self.stream.dictionary
        return FindingBatch.from_columns(
            SINGLE_VALUE,
            seqs,
            dictionary.field_hashes[dictionary.field_ids[codes]],
            dictionary.hashes[codes],
            -np.log10(probabilities),
            lambda index: self._build_single_content(
                seqs.item(index), codes.item(index), returning
            ),
        )

    def _detect_joint_values(
        self, candidates: NewValueCandidates, returning: ReturningValues
    ) -> Iterator[FindingBatch]:
        (seqs, codes, probabilities), dictionary = candidates, self.stream.dictionary
        order = np.lexsort((dictionary.hashes[codes], dictionary.field_ids[codes], seqs))
        # An array of new values counts once.
        order = order[
            _mark_run_starts(seqs[order]) | _mark_run_starts(dictionary.field_ids[codes[order]])
        ]
        seqs, codes, probabilities = seqs[order], codes[order], probabilities[order]
        event_starts = np.flatnonzero(_mark_run_starts(seqs))
        has_several = np.add.reduceat(np.ones_like(seqs), event_starts) > 1
        if not has_several.any():
            return
        event_seqs = seqs[event_starts[has_several]]

        def sum_by_event(numbers: IntArray) -> IntArray:
            return np.add.reduceat(numbers, event_starts)[has_several] & HASH_MASK

        def build_content(index: int) -> AlertContent:
            seq = event_seqs.item(index)
            return self._build_joint_content(seq, codes[seqs == seq], returning)

        yield FindingBatch.from_columns(
            JOINT_VALUES,
            event_seqs,
            sum_by_event(dictionary.field_hashes[dictionary.field_ids[codes]]),
            sum_by_event(dictionary.hashes[codes]),
            # Summed as integers, so that the order of the fields cannot matter.
            sum_by_event((-1000 * np.log10(probabilities)).astype(np.int64)) / 1000,
            build_content,
        )

    def _detect_new_fields(self, candidates: NewValueCandidates) -> Iterator[FindingBatch]:
        (seqs, codes, shrinkage), dictionary = candidates, self.stream.dictionary
        statistics, first_indices = self.context.field_statistics, []
        for index in np.lexsort((dictionary.hashes[codes], seqs)).tolist():
            if (field := dictionary.get_field_name(codes[index])) not in statistics.new_fields:
                statistics.new_fields.add(field)
                first_indices.append(index)
        # Each optional field was new once, too.
        field_novelty = (statistics.optional_field_count + 1) / max(statistics.window_size, 1)
        probabilities = field_novelty * shrinkage[first_indices]
        is_improbable = probabilities <= MAX_SINGLE_PROBABILITY
        seqs, codes = seqs[first_indices][is_improbable], codes[first_indices][is_improbable]
        if len(seqs):
            yield FindingBatch.from_columns(
                SINGLE_VALUE,
                seqs,
                np.zeros_like(seqs),
                dictionary.field_hashes[dictionary.field_ids[codes]],
                -np.log10(probabilities[is_improbable]),
                partial(self._build_field_content, seqs, codes),
            )

    def _build_single_content(
        self, seq: int, code: int, returning: ReturningValues
    ) -> AlertContent | None:
        stream, dictionary = self.stream, self.stream.dictionary
        item, earlier_seqs = dictionary.decode_item(code), stream.window.get_seqs_as_of(seq)[:-1]
        if not len(earlier_codes := stream.get_field_values(earlier_seqs, item.field)):
            return None
        counts = dictionary.count_codes(earlier_codes)
        usual = {
            dictionary.texts[c]: count for c, count in islice(counts.items(), MAX_USUAL_VALUES)
        }
        if np.isfinite(stream.schema.number_by_code[list(counts)]).all():
            usual_text = "a number"
        elif len(counts) == len(usual):
            usual_text = format_list(map(quote_value, usual), "or")
        else:
            usual_text = f"one of {len(counts):,} other values"
        start_seq = self.model.value_history.get_start_seq(item.field)
        status, history = _describe_history(returning.get((seq, code)), start_seq)
        scope = "before" if len(earlier_seqs) == seq else "in the window"
        message = (
            f"{format_item(item)} {status}: {item.field} was {usual_text} all"
            f" {len(earlier_codes):,} times {scope}"
        )
        evidence = {
            "count": 0,
            "out_of": len(earlier_codes),
            "expected": next(iter(usual)),
            "usual": usual,
            "distinct": len(counts),
            **history,
        }
        keys = (int(dictionary.hashes[code]),)
        return AlertContent("rare_itemset", message, (item,), evidence, (item.field,), keys)

    def _build_joint_content(
        self, seq: int, codes: CodeArray, returning: ReturningValues
    ) -> AlertContent:
        items = self.stream.dictionary.decode_items(codes)
        earlier_count = len(self.stream.window.get_seqs_as_of(seq)) - 1
        is_any_returning = any((seq, code) in returning for code in codes.tolist())
        status = "all appear at once" if is_any_returning else "are all new at once"
        scope = "before" if earlier_count == seq else "of the window"
        events = format_event_count(earlier_count)
        message = f"{format_items(items)} {status}: none was in the {events} {scope}"
        evidence = {"count": 0, "out_of": earlier_count}
        keys = tuple(sorted(self.stream.dictionary.hashes[codes].tolist()))
        fields = tuple(item.field for item in items)
        return AlertContent("rare_itemset", message, items, evidence, fields, keys)

    def _build_field_content(self, seqs: IntArray, codes: CodeArray, index: int) -> AlertContent:
        item = self.stream.dictionary.decode_item(codes[index])
        earlier_count = len(self.stream.window.get_seqs_as_of(seqs[index])) - 1
        status = "is back" if self.model.value_history.has_field(item.field) else "is a new field"
        events = format_event_count(earlier_count)
        scope = events if earlier_count == seqs[index] else f"the {events} in the window"
        message = f"{item.field} {status}: none of {scope} had it; this one has {format_item(item)}"
        evidence = {"count": 0, "out_of": earlier_count, "field": item.field}
        return AlertContent("rare_itemset", message, (item,), evidence, (item.field,))


def _describe_history(
    earlier: ReturningValue | None, start_seq: int | None
) -> tuple[str, dict[str, Any]]:
    """Return a phrase and evidence for a value that is absent from the window, given its `earlier`
    occurrences since event `start_seq`. With no `start_seq`, its field has no history."""
    if start_seq is None:
        return "is not in the window", {}
    evidence: dict[str, Any] = {"earlier_count": 0, "counted_since": start_seq}
    if earlier is None:
        return f"is new since event {start_seq:,}" if start_seq else "is new", evidence
    last_seen = {"seq": earlier.last_seq, "time": format_time(earlier.last_time)}
    evidence |= {"earlier_count": earlier.occurrence_count, "last_seen": last_seen}
    events = format_event_count(earlier.occurrence_count).replace(" event", " earlier event")
    return f"is back after {events}, the last at {format_occurrence(last_seen)}", evidence


def _mark_run_starts(numbers: IntArray | CodeArray) -> BoolArray:
    is_start = np.ones(len(numbers), bool)
    is_start[1:] = numbers[1:] != numbers[:-1]
    return is_start


@allocating_kernel
def _classify_new_values(
    rows: WindowRows,
    appended: AppendResult,
    cells: IntArray,
    field_ids: CodeArray,
    statistics: FloatArray,
    reviewed_size: int,
) -> tuple[NewValueCandidates, NewValueCandidates, NewValueCandidates]:
    """Return the new values that are improbable alone, those that share their event with another,
    and those in fields that the last review did not see.

    `cells` are the ascending cells of values that the window lacked. `field_ids` is by code, and
    `statistics` by field id, from a window of `reviewed_size` events. In the third result, the
    probability is only the shrinkage factor.
    """
    single = _allocate_candidates(len(cells))
    joint = _allocate_candidates(len(cells))
    in_new_fields = _allocate_candidates(len(cells))
    single_count = joint_count = new_field_count = index = 0
    for seq, window_size in enumerate(appended.window_sizes, appended.first_seq):
        previous_joint_count = joint_count
        while index < len(cells) and cells[index] < get_cell_bounds(rows, seq)[1]:
            code, item = rows.values[cells[index]], rows.items[cells[index]]
            index += 1
            field = statistics[field_ids[code]]
            factor = _compute_shrinkage_factor(reviewed_size, window_size)
            probability = field[NOVELTY] * factor if item == code else np.inf
            if probability <= MAX_SINGLE_PROBABILITY:
                single_count = _append_candidate(single, single_count, seq, code, probability)
            if probability <= MAX_JOINT_PROBABILITY and field[PRESENCE] >= 0.5:
                joint_count = _append_candidate(joint, joint_count, seq, code, probability)
            if not field[PRESENCE]:
                new_field_count = _append_candidate(
                    in_new_fields, new_field_count, seq, code, factor
                )
        if joint_count == previous_joint_count + 1:
            joint_count = previous_joint_count
    return (
        _truncate_candidates(single, single_count),
        _truncate_candidates(joint, joint_count),
        _truncate_candidates(in_new_fields, new_field_count),
    )


@kernel
def _compute_shrinkage_factor(reviewed_size: int, window_size: int) -> float:
    """Return how much likelier a new value is in a window that has shrunk, as after a pause."""
    ratio = reviewed_size / max(window_size, 1)
    return ratio * ratio if ratio > 2 else 1.0


@allocating_kernel
def _allocate_candidates(capacity: int) -> NewValueCandidates:
    seqs, codes = np.empty(capacity, np.int64), np.empty(capacity, np.int32)
    return NewValueCandidates(seqs, codes, np.empty(capacity))


@kernel
def _append_candidate(
    out: NewValueCandidates, count: int, seq: int, code: int, probability: float
) -> int:
    """Write a candidate after the first `count` of `out`, and return the new count."""
    out.seqs[count], out.codes[count], out.probabilities[count] = seq, code, probability
    return count + 1


@allocating_kernel
def _truncate_candidates(candidates: NewValueCandidates, count: int) -> NewValueCandidates:
    seqs, codes, probabilities = candidates
    return NewValueCandidates(seqs[:count], codes[:count], probabilities[:count])
