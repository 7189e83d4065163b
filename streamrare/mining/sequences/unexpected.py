"""Mine a window's belief violations, and the subsequences that precede and predict them."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import Any, Literal, get_args

import numpy as np
from msgspec import Struct

from streamrare.common.arrays import NONE, IntArray
from streamrare.common.errors import ConfigError
from streamrare.common.records import Item
from streamrare.config.checks import Belief
from streamrare.encoding.value_parsing import format_time
from streamrare.mining.pipeline import NO_BELIEFS_MESSAGE
from streamrare.mining.search.ratios import multiply_ceil
from streamrare.mining.sequences.matcher import (
    BeliefMatcher,
    EventTimeline,
    MatchResult,
    ViolationKind,
)
from streamrare.mining.sequences.steps import (
    IF_SEQUENCE,
    NEVER_SEQUENCE,
    THEN_SEQUENCE,
    StepMatcher,
)
from streamrare.mining.sequences.subsequences import Episodes, mine_frequent_subsequences
from streamrare.model.ingest.rows import get_cell_rows
from streamrare.model.ingest.validation import require_oldest_first
from streamrare.model.window.watermark import Watermark
from streamrare.model.windowed_stream import WindowedStream

EVENT_BATCH_SIZE = 50_000
OUTCOMES: tuple[ViolationKind | None, ...] = (None, *get_args(ViolationKind.__value__))

type OutcomeCounts = dict[tuple[Item, ...], list[int]]
"""Per subsequence, including the empty one: its episode counts, indexed like OUTCOMES."""


class SequenceRecord(Struct, frozen=True, omit_defaults=True):
    """A violation, a subsequence or a rule. They share one schema, so that they form a table."""

    record: Literal["violation", "subsequence", "rule"]
    belief: str
    key: tuple[Item, ...] = ()
    sequence: list[Item] = []
    """In arrival order."""
    violation: ViolationKind | None = None
    began: int | None = None
    seq: int | None = None
    time: str | None = None
    events_between: int | None = None
    seconds: float | None = None
    count: int | None = None
    """The violations that contain `sequence`; for a rule, only those of kind `violation`."""
    out_of: int | None = None
    """All violations; for a rule, all episodes that contain `sequence`."""
    confidence: float | None = None
    lift: float | None = None

    @property
    def items(self) -> tuple[Item, ...]:
        return *self.key, *self.sequence

    @property
    def identity(self) -> tuple[Any, ...]:
        if self.record == "violation":
            return self.belief, self.began
        return self.belief, self.items, self.violation

    def __str__(self) -> str:
        """Return one line of text, in the format of this kind of `record`."""
        if self.record == "violation":
            key = "".join(f"{item}, " for item in self.items)
            return f"{self.belief}: {self.violation}: {key}events {self.began:,} to {self.seq:,}"
        steps = " then ".join(map(str, self.items))
        ratio = f"{self.count:,} of {self.out_of:,}"
        if self.record == "rule":
            return f"{self.belief}: {steps} → {self.violation} in {ratio}"
        return f"{self.belief}: {ratio} violators had {steps}"


def mine_unexpected_sequences(
    stream: WindowedStream,
    min_violator_share: float,
    min_count: int,
    min_confidence: float,
    max_size: int,
    limit: int,
) -> Iterator[SequenceRecord]:
    """Yield each belief's violations, then their frequent subsequences, then the rules.

    Raises ConfigError if no belief is declared, and LimitError after `limit` candidates.
    """
    if not stream.settings.beliefs:
        raise ConfigError(NO_BELIEFS_MESSAGE)
    for belief in stream.settings.beliefs:
        results = list(_match_window(stream, belief))
        results.sort(key=lambda result: (result.seq, result.partial_match.start_seq))
        yield from (_build_violation_record(belief, r) for r in results if r.violation)
        outcomes = np.array([OUTCOMES.index(result.violation) for result in results], int)
        violation_count = int(np.count_nonzero(outcomes))
        min_support = max(min_count, int(multiply_ceil(min_violator_share, violation_count)))
        if violation_count < min_support:
            continue
        episodes = _build_episodes(stream, belief, results, min_support)
        counts: OutcomeCounts = {(): _count_outcomes(outcomes)}
        for codes, episode_indices in mine_frequent_subsequences(
            episodes, outcomes > 0, min_support, max_size, limit
        ):
            items = tuple(map(stream.dictionary.decode_item, codes))
            counts[items] = _count_outcomes(outcomes[episode_indices])
            count = sum(counts[items][1:])
            yield SequenceRecord(
                "subsequence", belief.name, sequence=[*items], count=count, out_of=violation_count
            )
        yield from _generate_rules(belief, counts, min_count, min_confidence)


def _build_violation_record(belief: Belief, result: MatchResult) -> SequenceRecord:
    return SequenceRecord(
        "violation",
        belief.name,
        key=tuple(map(Item, belief.key_fields, result.partial_match.key, strict=False)),
        violation=result.violation,
        began=result.partial_match.start_seq,
        seq=result.seq,
        time=format_time(result.time),
        events_between=result.gap_events,
        seconds=result.gap_seconds,
    )


def _count_outcomes(outcomes: IntArray) -> list[int]:
    return [int(count) for count in np.bincount(outcomes, minlength=len(OUTCOMES))]


def _generate_rules(
    belief: Belief, counts: OutcomeCounts, min_count: int, min_confidence: float
) -> Iterator[SequenceRecord]:
    """Yield the minimal rules `subsequence → violation` with `min_confidence` and lift above 1."""
    for outcome, violation in enumerate(OUTCOMES[1:], 1):
        confidences = {items: row[outcome] / sum(row) for items, row in counts.items()}
        base_rate = confidences[()]
        rules = {
            items: confidence
            for items, confidence in confidences.items()
            if counts[items][outcome] >= min_count and base_rate < confidence >= min_confidence
        }
        for items, confidence in rules.items():
            shorter = (part for size in range(len(items)) for part in combinations(items, size))
            if not any(part in rules for part in shorter):
                yield SequenceRecord(
                    "rule",
                    belief.name,
                    sequence=[*items],
                    violation=violation,
                    count=counts[items][outcome],
                    out_of=sum(counts[items]),
                    confidence=confidence,
                    lift=confidence / base_rate,
                )


def _match_window(stream: WindowedStream, belief: Belief) -> Iterator[MatchResult]:
    """Match the whole window. Unlike in streaming, only a declared timeout expires a match."""
    seqs = stream.window.get_seqs()
    event_times = stream.window.times[stream.window.get_row_indices(seqs)]
    require_oldest_first(stream, stream.watermark.first_time)
    watermark = Watermark(stream.settings.window_span, stream.settings.slide_span)
    watermarks = watermark.advance(event_times).watermarks
    watermark.flush()
    watermarks[-1:] = watermark.current_time
    events = EventTimeline(seqs, event_times, watermarks)
    matcher = BeliefMatcher(stream, belief, belief.timeout_span, math.inf)
    for start in range(0, len(seqs), EVENT_BATCH_SIZE):
        yield from matcher.match_events(events.slice_rows(start, start + EVENT_BATCH_SIZE))
    if not len(seqs):
        return
    # At the end, an open match is missing if its time limit has passed or it has no limit.
    end_time = float(watermarks[-1] if np.isfinite(watermarks[-1]) else np.fmax.reduce(event_times))
    has_timeout = belief.timeout is not None
    max_seconds = (belief.timeout_span if has_timeout else belief.gap_bounds[1]).seconds
    for match in matcher.partial_matches.values():
        is_due = end_time - match.start_time > max_seconds if max_seconds else not has_timeout
        if match.is_open and is_due:
            yield MatchResult(int(seqs[-1]), end_time, match, "missing", match.event_count)


def _build_episodes(
    stream: WindowedStream, belief: Belief, results: list[MatchResult], min_count: int
) -> Episodes:
    """Build one episode per result: its key's events from the end of `if` to the outcome.

    Excludes the belief's own items, key fields, and items with under `min_count` occurrences.
    """
    window, dictionary = stream.window, stream.dictionary
    step_matcher = StepMatcher(stream, belief)
    seqs = window.get_seqs()
    events = window.get_encoded_rows(seqs)
    key_ranks = np.unique(step_matcher.compute_keys(events)[0], return_inverse=True)[1]
    # A position encodes (key, seq), so that the events of one key are contiguous.
    event_positions = key_ranks * window.end_seq + seqs
    start_seqs = np.array([result.partial_match.start_seq for result in results])
    starts = event_positions[np.searchsorted(seqs, start_seqs)]
    # The deciding event is excluded if it is a step of the belief, so unless the match timed out.
    ends = starts - start_seqs + [result.seq + _is_timed_out(result) for result in results]

    cell_items = window.items[window.get_cell_indices(seqs)]
    cell_positions = event_positions[get_cell_rows(events)]
    order = np.lexsort((cell_positions, cell_items))
    codes, offsets, counts = np.unique(cell_items[order], return_index=True, return_counts=True)
    belief_items = step_matcher.list_items(IF_SEQUENCE, THEN_SEQUENCE, NEVER_SEQUENCE)
    positions = {}
    for index in np.flatnonzero((codes != NONE) & (counts >= min_count)).tolist():
        item = dictionary.decode_item(codes[index])
        if item not in belief_items and item.field not in belief.key_fields:
            positions[int(codes[index])] = cell_positions[order[offsets[index] :][: counts[index]]]
    sorted_codes = sorted(positions, key=dictionary.decode_item)
    return Episodes(starts, ends, {code: positions[code] for code in sorted_codes})


def _is_timed_out(result: MatchResult) -> bool:
    return result.violation == "missing" and not result.is_restarted
