"""Search for rare rules X → y: confident, significant, and better than every simpler rule.

A rule is rare if one of its items, the *anchor*, is rare. The anchor has few events, so only those
are searched, by Eclat. They decide every test except the comparison with simpler rules that lack
the anchor, which `RuleVerifier` makes afterwards on the whole window.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, BitArray, CodeArray, IntArray
from streamrare.common.errors import LimitError
from streamrare.common.jit import allocating_kernel, kernel
from streamrare.common.records import Rule
from streamrare.config.settings import Settings
from streamrare.model.dependencies.candidates import THRESHOLD_EPSILON
from streamrare.model.itemsets.eclat import (
    COUNT,
    NO_LIMIT,
    Projection,
    SearchBounds,
    intersect_members,
    project_events,
    search_itemsets,
    write_result_members,
)
from streamrare.model.novelty import count_visits
from streamrare.model.window.rows import AS_OF_NOW, WindowRows, collect_events_with_items
from streamrare.model.windowed_stream import WindowedStream

SEQ, VISITS, SUPPORT, COVERAGE, CONSEQUENT_COUNT, WINDOW_SIZE, CONSEQUENT, ANTECEDENT = range(8)
"""Columns of a candidate rule, as of event SEQ: the anchor's visits; n(Xy), n(X), n(y) and the
window size; the code of y; and from ANTECEDENT on, the codes of X, padded with NONE."""

MAX_RULE_SIZE = 6


class RuleThresholds(NamedTuple):
    """What a rule must satisfy. `max_size` counts the items of both sides."""

    max_size: int
    min_count: int
    min_confidence: float
    min_improvement: float
    max_log_p: float


class CandidateItems(NamedTuple):
    """The items that may join an anchor in a rule."""

    rank_of: CodeArray
    """[item code]: its rank. Ranks outside `range(len(items))` are ignored."""
    items: IntArray
    """[rank]: the item code."""
    counts: IntArray
    """[rank]: its count in the window."""


class RuleScratch(NamedTuple):
    """Buffers for `_generate_rules`."""

    members: IntArray
    codes: IntArray
    bitmap: BitArray
    seqs: IntArray


def build_rule_thresholds(settings: Settings, max_size: int) -> RuleThresholds:
    """Return the thresholds of `settings`, with a tolerance for rounding."""
    return RuleThresholds(
        min(max_size, MAX_RULE_SIZE),
        settings.min_rule_count,
        settings.min_confidence - THRESHOLD_EPSILON,
        settings.min_improvement - THRESHOLD_EPSILON,
        math.log(settings.max_p_value),
    )


def find_rare_rules(
    stream: WindowedStream,
    thresholds: RuleThresholds,
    min_frequent_count: int,
    limit: int = NO_LIMIT,
) -> Iterator[Rule]:
    """Yield every rare rule of the window. Raises LimitError if over `limit` itemsets are tried."""
    # Verification is the slow part, so it starts once the search is known to be within `limit`.
    candidate_arrays = list(_search_anchors(stream, thresholds, min_frequent_count, limit))
    verify = RuleVerifier(stream, thresholds, stream.window.end_seq - 1)
    for candidates in candidate_arrays:
        yield from filter(None, map(verify, candidates.tolist()))


def iter_rule_search_steps(
    stream: WindowedStream, thresholds: RuleThresholds, min_frequent_count: int
) -> Iterator[Rule | None]:
    """Yield every rare rule, and None for each step without one, so that a caller can time out."""
    verify = RuleVerifier(stream, thresholds, stream.window.end_seq - 1)
    for candidates in _search_anchors(stream, thresholds, min_frequent_count, NO_LIMIT):
        yield from map(verify, candidates.tolist()) if len(candidates) else [None]


def _search_anchors(
    stream: WindowedStream, thresholds: RuleThresholds, min_frequent_count: int, limit: int
) -> Iterator[IntArray]:
    """Yield each rare item's candidates. Only more frequent items join it, so none repeats."""
    window, remaining = stream.window, limit
    items = stream.rank_items(thresholds.min_count)
    rank_of = np.full(len(window.counts), NONE, np.int32)
    rank_of[items] = np.arange(len(items))
    counts = window.counts[items]
    for rank in np.flatnonzero(counts < min_frequent_count).tolist():
        anchor = items[rank]
        others = CandidateItems(rank_of, items[:rank], counts[:rank])
        seqs = window.find_events_with_items([anchor])
        candidates, itemset_count = search_candidates(
            window.rows, anchor, seqs, others, window.size, thresholds, window.last_seqs, remaining
        )
        remaining -= itemset_count
        if remaining < 0:
            raise LimitError(
                f"the search exceeded its limit of {limit:,} itemsets; raise min_rule_count, lower"
                " min_count or max_size, or raise limit"
            )
        yield candidates.copy()  # Release the much larger array that it is a view of.


class RuleVerifier:
    """Compares candidates with all their simpler rules, in the window as of event `as_of_seq`.

    A comparison may scan the window, so supports are cached.
    """

    def __init__(self, stream: WindowedStream, thresholds: RuleThresholds, as_of_seq: int) -> None:
        self._dictionary = stream.dictionary
        self._thresholds = thresholds
        self._count_support = cache(
            lambda items: len(stream.window.find_events_with_items(list(items), as_of_seq))
        )

    def __call__(self, candidate: Sequence[int]) -> Rule | None:
        """Return the rule of the row `candidate`, or None if it is below `min_improvement`."""
        support, coverage, consequent_count, window_size, consequent = candidate[SUPPORT:ANTECEDENT]
        antecedent = [code for code in candidate[ANTECEDENT:] if code != NONE]
        simpler_confidences = [
            self._count_support(frozenset((*subset, consequent)))
            / self._count_support(frozenset(subset))
            for size in range(1, len(antecedent))
            for subset in combinations(antecedent, size)
        ]
        confidence = support / coverage
        improvement = confidence - max([consequent_count / window_size, *simpler_confidences])
        if improvement < self._thresholds.min_improvement:
            return None
        p_value = math.exp(compute_log_fisher_p(support, coverage, consequent_count, window_size))
        decode = self._dictionary.decode_items
        return Rule(
            decode(antecedent), decode([consequent]), support, confidence, improvement, p_value
        )


@kernel
def compute_log_fisher_p(xy_count: int, x_count: int, y_count: int, total: int) -> float:
    """Return the log p-value of Fisher's one-sided exact test.

    That is log P(overlap ≥ `xy_count`) for random subsets of `x_count` and `y_count` of `total`.
    """
    log_ways = _compute_log_binomial(x_count, xy_count)
    log_ways += _compute_log_binomial(total - x_count, y_count - xy_count)
    term = tail = 1.0  # Relative to the first term of the hypergeometric tail.
    for k in range(xy_count, min(x_count, y_count)):
        term *= (x_count - k) * (y_count - k) / ((k + 1) * (total - x_count - y_count + k + 1))
        tail += term
        if term < 1e-12 * tail:
            break
    return min(0.0, log_ways - _compute_log_binomial(total, y_count) + math.log(tail))


@kernel
def _compute_log_binomial(n: int, k: int) -> float:
    """Return the log of `n` choose `k`."""
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


@allocating_kernel
def search_candidates(
    rows: WindowRows,
    anchor: int,
    seqs: IntArray,
    others: CandidateItems,
    window_size: int,
    thresholds: RuleThresholds,
    last_seqs: IntArray,
    limit: int,
) -> tuple[IntArray, int]:
    """Return the candidate rules of `anchor` with `others`, and the number of itemsets tried.

    `seqs` are the anchor's events, descending. `last_seqs` is the window's array of that name, to
    include rules whose consequent is the anchor, or else empty. If more than `limit` itemsets are
    tried, no candidate is returned.
    """
    max_size, min_count = thresholds.max_size, thresholds.min_count
    column_count = ANTECEDENT + max_size - 1
    projection = project_events(rows, seqs, others.rank_of, len(others.items), min_count)
    if not len(last_seqs) and not _may_be_significant(projection, others, window_size, thresholds):
        return np.empty((0, column_count), np.int64), 0
    bounds = SearchBounds(min_count, max_size - 1, False, limit)
    itemsets = search_itemsets(projection, len(projection.ranks), bounds)
    if len(itemsets) > limit:
        return np.empty((0, column_count), np.int64), len(itemsets)
    out = np.empty((len(itemsets) * max_size, column_count), np.int64)
    scratch = RuleScratch(
        np.empty(max_size, np.int64),
        np.empty(max_size, np.int64),
        np.empty(projection.bitmaps.shape[1], np.uint64),
        np.empty(int(len(seqs) / thresholds.min_confidence) + 1 if len(last_seqs) else 0, np.int64),
    )
    rule_count = _generate_rules(
        rows, anchor, projection, itemsets, others, window_size, thresholds, last_seqs, scratch, out
    )
    visit_count = count_visits(seqs) if rule_count else 0
    for index in range(rule_count):
        out[index, SEQ], out[index, VISITS] = seqs[0], visit_count
    return out[:rule_count], len(itemsets)


@kernel
def _may_be_significant(
    projection: Projection, others: CandidateItems, window_size: int, thresholds: RuleThresholds
) -> bool:
    """Return whether a rule that has a member of `projection` as its y could pass `max_log_p`.

    Its p-value is at least the probability that as many random events as support it all have y.
    """
    max_p_value = math.exp(thresholds.max_log_p + 1e-6)
    for member, rank in enumerate(projection.ranks):
        probability = 1.0
        for drawn in range(projection.counts[member]):
            probability *= (others.counts[rank] - drawn) / (window_size - drawn)
            if probability <= max_p_value:
                return True
    return False


@kernel
def _generate_rules(
    rows: WindowRows,
    anchor: int,
    projection: Projection,
    itemsets: IntArray,
    others: CandidateItems,
    window_size: int,
    thresholds: RuleThresholds,
    last_seqs: IntArray,
    scratch: RuleScratch,
    out: IntArray,
) -> int:
    """Try each item of `anchor` plus each of `itemsets` as the consequent; return the rule count.

    Rules that pass are written to `out`, without their SEQ and VISITS.
    """
    rule_count = 0
    codes = scratch.codes  # The members by descending rank, then the anchor.
    for row in range(len(itemsets)):
        members = scratch.members[: write_result_members(itemsets, row, scratch.members)]
        size, support = len(members), itemsets[row, COUNT]
        for index, member in enumerate(members):
            codes[size - 1 - index] = others.items[projection.ranks[member]]
        codes[size] = anchor
        for index in range(size + (len(last_seqs) > 0)):
            if index < size:
                consequent = codes[size - 1 - index]
                y_count = others.counts[projection.ranks[members[index]]]
                coverage = intersect_members(projection, members, ~(1 << index), scratch.bitmap)
            else:
                # n(X) needs the window. The count stops where the confidence becomes too low.
                consequent, y_count = anchor, projection.event_count
                buffer = scratch.seqs[: int(support / thresholds.min_confidence) + 1]
                coverage = collect_events_with_items(
                    rows, codes[:size], last_seqs[codes[0]], AS_OF_NOW, buffer
                )
            confidence = support / coverage
            if (
                confidence < thresholds.min_confidence
                or confidence - y_count / window_size < thresholds.min_improvement
            ):
                continue
            if index < size and _has_simpler_rule(
                projection, members, index, confidence, thresholds, scratch.bitmap
            ):
                continue
            log_p = compute_log_fisher_p(support, coverage, y_count, window_size)
            if log_p <= thresholds.max_log_p:
                rule = out[rule_count]
                rule[SUPPORT], rule[COVERAGE], rule[CONSEQUENT_COUNT] = support, coverage, y_count
                rule[WINDOW_SIZE], rule[CONSEQUENT] = window_size, consequent
                _write_antecedent(rule[ANTECEDENT:], codes[: size + 1], consequent)
                rule_count += 1
    return rule_count


@kernel
def _has_simpler_rule(
    projection: Projection,
    members: IntArray,
    consequent_index: int,
    confidence: float,
    thresholds: RuleThresholds,
    bitmap: BitArray,
) -> bool:
    """Return whether a smaller antecedent with the anchor is within `min_improvement` of the rule.

    The consequent is `members[consequent_index]`. `bitmap` is a buffer.
    """
    consequent_mask = 1 << consequent_index
    antecedent_mask = ((1 << len(members)) - 1) ^ consequent_mask
    for mask in range(antecedent_mask):
        if mask & antecedent_mask == mask:
            support = intersect_members(projection, members, mask | consequent_mask, bitmap)
            coverage = intersect_members(projection, members, mask, bitmap)
            if confidence - support / coverage < thresholds.min_improvement:
                return True
    return False


@kernel
def _write_antecedent(out: IntArray, items: IntArray, consequent: int) -> None:
    """Fill `out` with `items` in reverse order, without `consequent`, padded with NONE."""
    size = 0
    for item in items[::-1]:
        if item != consequent:
            out[size] = item
            size += 1
    for index in range(size, len(out)):
        out[index] = NONE
