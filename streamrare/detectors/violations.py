"""`violation`: an event breaks a dependency that holds in the window, or that is declared."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, BoolArray, FloatArray, IntArray
from streamrare.common.hashing import compute_hash
from streamrare.common.jit import allocating_kernel, kernel
from streamrare.detectors.base import Detector, DetectorContext
from streamrare.detectors.findings import (
    AlertContent,
    FindingBatch,
    FindingFamily,
    compute_corrected_strength,
)
from streamrare.detectors.formatting import (
    describe_first_and_last,
    format_event_count,
    format_item,
    format_items,
    format_list,
)
from streamrare.detectors.hashes import combine_row_hashes
from streamrare.model.dependencies.blame import find_faulty_fields
from streamrare.model.dependencies.candidates import CandidateDependency
from streamrare.model.dependencies.contingency_tables import ViolationCandidates
from streamrare.model.model import ModelTick, ModelUpdate
from streamrare.model.novelty import MAX_FINDING_PROBABILITY, MIN_PRIOR_EVENTS
from streamrare.model.window.rows import WindowRows, get_cell_bounds
from streamrare.model.window.updates import AppendResult

DECLARED = FindingFamily(
    label="declared dependency", priority=10, allowance=50, min_strength=-np.inf
)
ONE_FIELD = FindingFamily(label="dependency", priority=20, allowance=6, min_strength=2.9)
NEW_VALUE = FindingFamily(
    label="dependency, unknown value", priority=30, allowance=1, min_strength=2.7
)
TWO_FIELD = FindingFamily(
    label="two-field dependency", priority=80, allowance=0.5, min_strength=3.3
)
# Kernels can read integers, but not dataclasses.
_DECLARED, _ONE_FIELD, _NEW_VALUE = DECLARED.priority, ONE_FIELD.priority, NEW_VALUE.priority
MAX_SCATTERED_EVENTS = 100


class DependencyAttributes(NamedTuple):
    """Arrays by dependency id."""

    priorities: IntArray
    """The priority of its family, or NONE if it is counted but does not hold."""
    shape_hashes: IntArray
    since_seqs: IntArray
    peer_counts: IntArray
    """How many dependencies with a determinant of its size hold."""
    habit_indices: IntArray
    """Its index among the habits, or NONE."""


class ViolationDetector(Detector):
    name = "violations"
    families = (DECLARED, ONE_FIELD, NEW_VALUE, TWO_FIELD)

    def __init__(self, context: DetectorContext) -> None:
        super().__init__(context)
        self._attributes: DependencyAttributes | None = None

    def process_events(self, update: ModelUpdate) -> Iterator[FindingBatch]:
        candidates = update.violations
        if not len(candidates.seqs):
            return
        self._attributes = self._attributes or self._build_attributes()
        (indices, priorities, seqs, shapes, causes, since_seqs), strengths = _filter_violations(
            candidates,
            self._attributes,
            self.stream.window.rows,
            update.appended.append_result,
            update.is_habitual,
            self.stream.dictionary.hashes,
        )

        def build_content(index: int) -> AlertContent:
            violations = ViolationCandidates._make(column[indices] for column in candidates)
            return self._build_content(violations, index)

        if len(indices):
            yield FindingBatch(
                priorities, seqs, shapes, causes, strengths, since_seqs, build_content
            )

    def process_tick(self, tick: ModelTick) -> tuple[()]:
        if tick.dependency_measures is not None:
            self._attributes = None
        return ()

    def review(self) -> None:
        self._attributes = None

    def _build_attributes(self) -> DependencyAttributes:
        tracker, habits = self.model.dependencies, self.model.habits.dependencies
        peer_counts = Counter(len(dependency.determinant) for dependency in tracker.valid)

        def build_row(dependency: CandidateDependency | None) -> tuple[int, ...]:
            if dependency in tracker.declared:
                return DECLARED.priority, compute_hash(str(dependency)), 0, 1, NONE
            if dependency is None or dependency not in tracker.valid:
                return NONE, 0, 0, 0, NONE
            size = len(dependency.determinant)
            return (
                (ONE_FIELD if size == 1 else TWO_FIELD).priority,
                compute_hash(str(dependency)),
                tracker.valid[dependency].since_seq,
                peer_counts[size],
                habits.index(dependency) if dependency in habits else NONE,
            )

        rows = list(map(build_row, tracker.tables.dependencies))
        return DependencyAttributes._make(np.array(rows).T.copy())

    def _build_content(self, violations: ViolationCandidates, index: int) -> AlertContent:
        stream, dictionary = self.stream, self.stream.dictionary
        seq = int(violations.seqs[index])
        dependency, faulty_field, also_broken = self._attribute_fault(violations, index)
        *determinant_codes, code = (c for c in violations.codes[index].tolist() if c != NONE)
        earlier_seqs = stream.find_events_with_values(determinant_codes, seq)[:-1]
        table = stream.get_table(earlier_seqs, dependency.fields)
        is_complete = (table >= 0).all(axis=1)
        earlier_seqs, earlier_codes = earlier_seqs[is_complete], table[is_complete, -1]
        expected_code, expected_count = next(iter(dictionary.count_codes(earlier_codes).items()))
        determinant = dictionary.decode_items(determinant_codes)
        actual, expected = dictionary.decode_item(code), dictionary.decode_item(expected_code)
        message = (
            f"{format_items(determinant)} had {format_item(expected)} in {expected_count:,} of"
            f" {format_event_count(len(earlier_codes))}; this one has {format_item(actual)}"
        )
        if faulty_field != dependency.dependent:
            message += f". Its {faulty_field} is the likely fault"
            # Both fields of a two-field determinant are named, since either alone may fit.
            same_pair = {faulty_field, dependency.dependent}
            others = {f for d in also_broken if {*d.fields} != same_pair for f in d.fields}
            if other_fields := sorted(others - {faulty_field}):
                message += f", as it does not fit its {format_list(other_fields)} either"
        evidence = {
            "count": int(violations.pair_counts[index]),
            "out_of": len(earlier_codes),
            "expected": expected.value,
            "expected_count": expected_count,
            "field": faulty_field,
            "dependency": str(dependency),
            "also_breaks": list(map(str, also_broken)),
            "scope": "window",
            "chance": float(violations.probabilities[index]),
            **describe_first_and_last(stream.window, earlier_seqs[earlier_codes == expected_code]),
        }
        keys = (int(dictionary.hashes[code]),) if self._is_scattered(dependency, code, seq) else ()
        items = (*determinant, actual)
        return AlertContent("violation", message, items, evidence, dependency.fields, keys)

    def _is_scattered(self, dependency: CandidateDependency, code: int, seq: int) -> bool:
        """Return whether rare value `code` occurs with many determinants as of event `seq`.

        Such a value, like `?` or a new default, is the one cause of all its violations.
        """
        stream, window = self.stream, self.stream.window
        if window.counts[code] - (window.end_seq - 1 - seq) > MAX_SCATTERED_EVENTS:
            return False
        seqs = stream.find_events_with_values([code], seq)
        if len(seqs) > MAX_SCATTERED_EVENTS:
            return False
        determinants = np.unique(stream.get_table(seqs, dependency.determinant), axis=0)
        return 2 * len(determinants) > len(seqs)

    def _attribute_fault(
        self, violations: ViolationCandidates, index: int
    ) -> tuple[CandidateDependency, str, list[CandidateDependency]]:
        """Return the dependency of violation `index`, the field that is most likely wrong, and
        the other dependencies of that field which the same event breaks."""
        by_id = self.model.dependencies.tables.dependencies
        strengths = {
            broken: -np.log10(violations.probabilities[other_index])
            for other_index in np.flatnonzero(violations.seqs == violations.seqs[index])
            if (broken := by_id[violations.dependency_ids[other_index]])
        }
        dependency = by_id[violations.dependency_ids[index]]
        assert dependency is not None
        field = next(f for f in find_faulty_fields(strengths.items()) if f in dependency.fields)
        also_broken = sorted(d for d in strengths if field in d.fields and d != dependency)
        return dependency, field, also_broken


@allocating_kernel
def _filter_violations(
    candidates: ViolationCandidates,
    attributes: DependencyAttributes,
    rows: WindowRows,
    appended: AppendResult,
    is_habitual: BoolArray,
    hashes: IntArray,
) -> tuple[IntArray, FloatArray]:
    """Select the `candidates` that are improbable, declared, or repeats, and keep their order.

    `is_habitual` has shape (habits, added events), and `hashes` is by code. Returns an array of
    shape (6, findings), whose rows are the candidate's index, its priority, seq, shape hash, cause
    hash and since-seq; and the strengths, which are NaN for repeats.
    """
    columns = np.empty((6, len(candidates.seqs)), np.int64)
    strengths = np.empty(len(candidates.seqs))
    added_indices = np.empty(len(appended.window_sizes), np.int64)
    added_count = count = 0
    for signed_seq in appended.signed_seqs:
        if signed_seq >= 0:
            added_indices[signed_seq - appended.first_seq] = added_count
            added_count += 1
    for index, seq in enumerate(candidates.seqs):
        id, probability = candidates.dependency_ids[index], candidates.probabilities[index]
        priority, habit_index = attributes.priorities[id], attributes.habit_indices[id]
        is_repeat = candidates.pair_counts[index] > 0
        has_history = candidates.determinant_counts[index] >= MIN_PRIOR_EVENTS
        is_improbable = has_history and probability <= MAX_FINDING_PROBABILITY
        if priority == NONE or not (is_improbable or is_repeat or priority == _DECLARED):
            continue
        # A value that no other event has is a different error from a swap of known values.
        is_one_field = priority == _ONE_FIELD and not is_repeat
        if is_one_field and _is_new_value(rows, appended, seq, candidates.codes[index, -1]):
            priority = _NEW_VALUE
        # The entity may have had the value before this window.
        if habit_index != NONE:
            is_repeat |= is_habitual[habit_index, added_indices[seq - appended.first_seq]]
        strength = compute_corrected_strength(probability, attributes.peer_counts[id])
        strengths[count] = np.nan if is_repeat else strength
        column = columns[:, count]
        column[0], column[1], column[2] = index, priority, seq
        column[3] = attributes.shape_hashes[id]
        column[4] = combine_row_hashes(hashes, candidates.codes[index])
        column[5] = attributes.since_seqs[id]
        count += 1
    return columns[:, :count], strengths[:count]


@kernel
def _is_new_value(rows: WindowRows, appended: AppendResult, seq: int, code: int) -> bool:
    """Return whether new event `seq` has value `code`, and no other event of the window had."""
    start, end = get_cell_bounds(rows, seq)
    for cell in range(start, end):
        if rows.values[cell] == code:
            return bool(appended.is_new_value[cell - get_cell_bounds(rows, appended.first_seq)[0]])
    return False
