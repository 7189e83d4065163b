"""Find the rare rules that new events complete, at a bounded cost per event.

When a rare item arrives and its schedule is due, it is searched as an anchor, together with the
other items of that event only. All counts are as of that event, and items are ordered by hash
rather than by code, so the results depend neither on batch sizes nor on key order.
"""

from collections.abc import Callable

import numpy as np

from streamrare.common import hash_table
from streamrare.common.arrays import NONE, CodeArray, IntArray, pad_array
from streamrare.common.hash_table import WEIGHT, HashTable, claim_slot
from streamrare.common.jit import allocating_kernel, ensure_capacity, kernel
from streamrare.common.serialization import Stateful
from streamrare.model.dependencies.related_fields import RelatedFields
from streamrare.model.itemsets.eclat import NO_LIMIT
from streamrare.model.rules.search import (
    ANTECEDENT,
    CONSEQUENT,
    SEQ,
    CandidateItems,
    RuleThresholds,
    search_candidates,
)
from streamrare.model.window.rows import WindowRows, collect_events_per_item, get_cell_bounds
from streamrare.model.window.updates import AppendResult
from streamrare.model.windowed_stream import WindowedStream

COUNTDOWN, SEARCHED_COUNT = range(2)
"""Columns of the schedule: an item's arrivals until its next search, and its count at the last."""
FREQUENT_SEARCH_MAX_COUNT = 32
"""Below this count, an item whose count keeps growing is searched at short intervals."""
WIDE_EVENT_CELLS, MAX_WIDE_EVENT_ANCHORS = 128, 8
"""An event with more cells is searched only for two-item rules, and for this many anchors."""


class RuleTracker(Stateful):
    """Schedules the searches of rare items, and reports each rule once."""

    search_schedule: CodeArray
    """[item code, column]."""
    known_rules: HashTable
    """Keyed by (XOR of the antecedent's hashes, consequent's hash). WEIGHT is 1 + the last SEQ."""

    def __init__(self, stream: WindowedStream, thresholds: RuleThresholds) -> None:
        self._stream = stream
        self.thresholds = thresholds
        self._rank_of = np.zeros(0, np.int32)
        self.search_schedule = np.zeros((0, 2), np.int32)
        self.known_rules = hash_table.create_hash_table(WEIGHT + 1)

    def add_events(
        self, appended: AppendResult, min_frequent_count: int, related: RelatedFields
    ) -> IntArray:
        """Return the unverified candidates that the new events complete and that are not known.

        Items whose field is `related` to the anchor's are skipped, since a rule such as "this new
        product has this name" only restates a dependency.
        """
        window, hashes = self._stream.window, self._stream.dictionary.hashes
        self.search_schedule = pad_array(self.search_schedule, len(window.counts))
        self._rank_of = pad_array(self._rank_of, len(window.counts), NONE)
        due, max_width = _find_due_anchors(
            window.rows, appended, self.search_schedule, hashes, min_frequent_count, self.thresholds
        )
        if not len(due):
            return np.zeros((0, ANTECEDENT + self.thresholds.max_size - 1), np.int64)

        def search_anchors(due: IntArray, thresholds: RuleThresholds) -> IntArray:
            return _search_due_anchors(
                window.rows, appended, due, self._rank_of, hashes, related, thresholds
            )

        if max_width <= WIDE_EVENT_CELLS:
            candidates = search_anchors(due, self.thresholds)
        else:
            candidates = self._search_wide_events(due, search_anchors)
        if not len(candidates):
            return candidates
        self.known_rules = hash_table.reserve_capacity(self.known_rules, len(candidates))
        return candidates[: _filter_new_rules(candidates, hashes, self.known_rules)]

    def evict_before(self, seq: int) -> None:
        """Forget the rules last found before event `seq`, so that they can be reported again."""
        is_recent = self.known_rules.rows[:, WEIGHT] > seq
        self.known_rules = hash_table.filter_entries(self.known_rules, is_recent)

    def _search_wide_events(
        self, due: IntArray, search_anchors: Callable[[IntArray, RuleThresholds], IntArray]
    ) -> IntArray:
        """Search `due`, restricting wide events, since the cost is cubic in an event's width."""
        window, max_size = self._stream.window, self.thresholds.max_size
        rows = window.get_row_indices(due[:, 0])
        is_wide = window.starts[rows + 1] - window.starts[rows] > WIDE_EVENT_CELLS
        wide = due[is_wide]
        indices_in_event = np.arange(len(wide)) - np.searchsorted(wide[:, 0], wide[:, 0])
        self._stream.limits.record_hit("rule_search", int((indices_in_event == 0).sum()))
        restricted = self.thresholds._replace(max_size=min(2, max_size))
        pairs = search_anchors(wide[indices_in_event < MAX_WIDE_EVENT_ANCHORS], restricted)
        pairs = np.pad(pairs, ((0, 0), (0, max_size - restricted.max_size)), constant_values=NONE)
        candidates = np.concatenate([search_anchors(due[~is_wide], self.thresholds), pairs])
        return candidates[np.argsort(candidates[:, SEQ], kind="stable")]


@allocating_kernel
def _find_due_anchors(
    rows: WindowRows,
    appended: AppendResult,
    schedule: CodeArray,
    hashes: IntArray,
    min_frequent_count: int,
    thresholds: RuleThresholds,
) -> tuple[IntArray, int]:
    """Advance `schedule` for each rare item of the new events.

    Returns a (seq, cell) row for each item that is due, sorted by seq and then by `hashes[item]`,
    and the maximum cell count of those events.
    """
    first_cell = get_cell_bounds(rows, appended.first_seq)[0]
    items, prior_counts = rows.items[first_cell:], appended.prior_counts
    count_limit = max(min_frequent_count, thresholds.min_count)
    rare_offsets = np.empty(len(prior_counts) + 1, np.int64)
    rare_count = 0
    for offset in range(len(prior_counts)):  # Branch-free, because rarity is unpredictable.
        rare_offsets[rare_count] = offset
        rare_count += (items[offset] != NONE) & (prior_counts[offset] + 1 < count_limit)
    due = np.empty((rare_count, 2), np.int64)
    due_count = max_width = 0
    seq = appended.first_seq
    for offset in rare_offsets[:rare_count]:
        if _advance_search_schedule(schedule, items[offset], prior_counts[offset] + 1, thresholds):
            while get_cell_bounds(rows, seq)[1] <= first_cell + offset:
                seq += 1
            index = due_count
            while (
                index
                and due[index - 1, 0] == seq
                and hashes[rows.items[due[index - 1, 1]]] > hashes[items[offset]]
            ):
                due[index, 1] = due[index - 1, 1]
                index -= 1
            due[due_count, 0] = seq
            due[index, 1] = first_cell + offset
            due_count += 1
            start, end = get_cell_bounds(rows, seq)
            max_width = max(max_width, end - start)
    return due[:due_count], max_width


@allocating_kernel
def _search_due_anchors(
    rows: WindowRows,
    appended: AppendResult,
    due: IntArray,
    rank_of: CodeArray,
    hashes: IntArray,
    related: RelatedFields,
    thresholds: RuleThresholds,
) -> IntArray:
    """Return the candidates of each (seq, cell) of `due`, among the other items of event `seq`.

    `rank_of` is a buffer indexed by item code, which is all NONE before and after.
    """
    results = np.empty((16, ANTECEDENT + thresholds.max_size - 1), np.int64)
    result_count = 0
    first_cell = get_cell_bounds(rows, appended.first_seq)[0]
    anchors, bounds = np.empty(len(due), np.int64), np.zeros(len(due) + 1, np.int64)
    for index in range(len(due)):
        anchors[index] = rows.items[due[index, 1]]
        bounds[index + 1] = bounds[index] + appended.prior_counts[due[index, 1] - first_cell] + 1
    anchor_seqs = collect_events_per_item(rows, anchors, due[:, 0].copy(), bounds)
    for index in range(len(due)):
        seq, anchor = due[index, 0], anchors[index]
        seqs = anchor_seqs[bounds[index] : bounds[index + 1]]
        start, end = get_cell_bounds(rows, seq)
        prior_counts = appended.prior_counts[start - first_cell : end - first_cell]
        others = _rank_candidate_items(
            rows.items[start:end], prior_counts, anchor, hashes, related, rank_of
        )
        window_size = appended.window_sizes[seq - appended.first_seq] + 1
        candidates, _ = search_candidates(
            rows, anchor, seqs, others, window_size, thresholds, seqs[:0], NO_LIMIT
        )
        for item in others.items:
            rank_of[item] = NONE
        results = ensure_capacity(results, result_count + len(candidates))
        for candidate in candidates:
            for column in range(len(candidate)):
                results[result_count, column] = candidate[column]
            result_count += 1
    return results[:result_count]


@kernel
def _advance_search_schedule(
    schedule: CodeArray, item: int, count: int, thresholds: RuleThresholds
) -> bool:
    """Record an arrival that brings `item` to `count`, and return whether to search it now.

    The interval grows with the count. Once the count is large or has stopped growing, the next
    search is after `4 * count` arrivals, which amortises its cost to a constant per arrival.
    """
    if count < thresholds.min_count:
        schedule[item, COUNTDOWN] = schedule[item, SEARCHED_COUNT] = 0
        return False
    schedule[item, COUNTDOWN] -= 1
    if schedule[item, COUNTDOWN] > 0:
        return False
    if count <= schedule[item, SEARCHED_COUNT] or count >= FREQUENT_SEARCH_MAX_COUNT:
        schedule[item, COUNTDOWN] = 4 * count
    else:
        schedule[item, COUNTDOWN] = min(count - thresholds.min_count + 1, count // 2)
    schedule[item, SEARCHED_COUNT] = count
    return True


@allocating_kernel
def _rank_candidate_items(
    items: CodeArray,
    prior_counts: IntArray,
    anchor: int,
    hashes: IntArray,
    related: RelatedFields,
    rank_of: CodeArray,
) -> CandidateItems:
    """Rank by hash those of one event's `items` that are unrelated to `anchor`, in `rank_of`.

    `prior_counts` is parallel to `items`.
    """
    ranked, counts = np.empty(len(items), np.int64), np.empty(len(items), np.int64)
    is_related = related.is_related[related.matrix_indices[related.field_of[anchor]]]
    size = 0
    for cell, item in enumerate(items):
        if (
            item != NONE
            and item != anchor
            and not is_related[related.matrix_indices[related.field_of[item]]]
        ):
            index = size
            while index and hashes[ranked[index - 1]] > hashes[item]:
                ranked[index], counts[index] = ranked[index - 1], counts[index - 1]
                index -= 1
            ranked[index], counts[index] = item, prior_counts[cell] + 1
            size += 1
    for rank in range(size):
        rank_of[ranked[rank]] = rank
    return CandidateItems(rank_of, ranked[:size], counts[:size])


@kernel
def _filter_new_rules(candidates: IntArray, hashes: IntArray, known_rules: HashTable) -> int:
    """Record all `candidates` in `known_rules`, move the new ones to the front, and count those."""
    new_count = 0
    for candidate in candidates:
        antecedent_hash = 0
        for item in candidate[ANTECEDENT:]:
            antecedent_hash ^= hashes[item] if item != NONE else 0
        slot = claim_slot(known_rules, antecedent_hash, hashes[candidate[CONSEQUENT]])
        if not known_rules.rows[slot, WEIGHT]:
            for column in range(len(candidate)):
                candidates[new_count, column] = candidate[column]
            new_count += 1
        known_rules.rows[slot, WEIGHT] = candidate[SEQ] + 1
    return new_count
