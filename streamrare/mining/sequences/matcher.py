"""A per-key state machine for one belief: after `if`, `then` must follow and `never` must not.

After Li, Laurent and Poncelet. Events are matched in arrival order.
"""

import heapq
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from streamrare.common.arrays import CodeArray, FloatArray, IntArray
from streamrare.common.serialization import Stateful
from streamrare.config.checks import Belief
from streamrare.config.units import StreamSpan
from streamrare.mining.sequences.steps import (
    IF_SEQUENCE,
    NEVER_SEQUENCE,
    THEN_SEQUENCE,
    StepMatcher,
)
from streamrare.model.windowed_stream import WindowedStream

type ViolationKind = Literal["missing", "early", "late", "contradicted"]


class PartialMatch(Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    """The state of one key. It is stored by position, so the field order must not change."""

    key: tuple[str, ...]
    start_seq: int
    start_time: float
    deadline: float = math.inf
    """A watermark if the timeout is a duration, else a seq."""
    is_open: bool = False
    """Whether `if` is complete, so that `then` is expected."""
    event_count: int = 0
    """The events of this key after `start_seq`."""
    if_step_count: int = 0
    then_step_count: int = 0
    never_step_count: int = 0


class MatchResult(NamedTuple):
    """The outcome of an open match, decided at event `seq`."""

    seq: int
    time: float
    partial_match: PartialMatch
    violation: ViolationKind | None
    """None if the belief was satisfied."""
    gap_events: int
    """The key's events since `if`, excluding the steps that decided the outcome."""
    is_restarted: bool = False
    """Whether it is `missing` because `if` matched again, rather than by timeout."""

    @property
    def gap_seconds(self) -> float | None:
        """The time since `if`, or None if either time is unknown."""
        gap = self.time - self.partial_match.start_time
        return round(max(gap, 0.0), 6) if math.isfinite(gap) else None


class EventTimeline(NamedTuple):
    """Events in arrival order, as parallel arrays."""

    seqs: IntArray
    event_times: FloatArray
    watermarks: FloatArray

    def slice_rows(self, start: int, end: int) -> EventTimeline:
        """Return the events at the indices `[start, end)`."""
        return EventTimeline._make(column[start:end] for column in self)


class BeliefMatcher(Stateful):
    """Tracks at most `capacity` keys, each until its match is decided or `timeout` passes.

    In the private methods, `now` is in the unit of `PartialMatch.deadline`.
    """

    partial_matches: dict[int, PartialMatch]
    """By key hash."""
    untracked_key_count: int
    """The matches that were not started because `capacity` was reached."""

    def __init__(
        self, stream: WindowedStream, belief: Belief, timeout: StreamSpan, capacity: float
    ) -> None:
        self.step_matcher = StepMatcher(stream, belief)
        self.timeout = timeout
        self.partial_matches = {}
        self.untracked_key_count = 0
        self._stream = stream
        self._capacity = capacity
        self._sequence_lengths = [len(steps) for steps in belief.sequences]
        min_gap, max_gap = belief.gap_bounds
        self._min_gap_events = min_gap.events or 0
        self._min_gap_seconds = min_gap.seconds or -math.inf
        self._max_gap_events = math.inf if max_gap.events is None else max_gap.events
        self._max_gap_seconds = max_gap.seconds or math.inf
        self._deadline_heap: list[tuple[float, int, int]] = []
        """(deadline, start_seq, key hash). Entries of finished matches are deleted lazily."""
        self._max_start_time = math.inf
        """An upper bound on the start times of all matches; infinite while one is unknown."""

    def match_events(self, events: EventTimeline) -> Iterator[MatchResult]:
        """Advance the matches over `events`, and yield the decided ones in order."""
        match_count = len(self.partial_matches)
        # The heap is empty after `load_state`, and otherwise accumulates stale entries.
        if not match_count <= len(self._deadline_heap) <= 2 * match_count + 1000:
            self._rebuild_deadline_heap()
        # A watermark reset moves it backwards, but the binary search for deadlines needs order.
        resets = np.flatnonzero(events.watermarks[1:] < events.watermarks[:-1]) + 1
        for start, end in pairwise([0, *resets.tolist(), len(events.seqs)]):
            if end > start:
                yield from self._match_monotonic_events(events.slice_rows(start, end))

    def correct_times(self) -> None:
        """Replace start times that are unknown, or too far ahead of the confirmed watermark."""
        window, watermark = self._stream.window, self._stream.watermark
        now = watermark.current_time
        max_time = now + watermark.max_tolerance_seconds
        if self._max_start_time <= max_time:
            return
        matches = self.partial_matches
        self.partial_matches = {}
        self._deadline_heap = []
        self._max_start_time = -math.inf
        first_pending_seq = window.end_seq - watermark.pending_count
        for key_hash, match in matches.items():
            if not math.isfinite(match.start_time):
                event_time = window.get_event_time(match.start_seq)
                match.start_time = now if math.isnan(event_time) else event_time
            timer_start = match.deadline - (self.timeout.seconds or math.inf)
            if math.isfinite(max_time) and match.start_seq < first_pending_seq:
                match.start_time = match.start_time if match.start_time <= max_time else now
                timer_start = timer_start if timer_start <= max_time else now
            self._store_match(key_hash, match, timer_start if math.isfinite(timer_start) else now)

    def _rebuild_deadline_heap(self) -> None:
        self._deadline_heap = [
            (match.deadline, match.start_seq, key_hash)
            for key_hash, match in self.partial_matches.items()
        ]
        heapq.heapify(self._deadline_heap)

    def _match_monotonic_events(self, events: EventTimeline) -> Iterator[MatchResult]:
        """Match `events`, whose watermarks must not decrease."""
        heap, matches = self._deadline_heap, self.partial_matches
        clock = events.watermarks if self.timeout.seconds else events.seqs.astype(float)
        rows, key_hashes, masks, key_codes = self.step_matcher.select_relevant_events(
            events.seqs, matches
        )
        times = np.where(np.isnan(events.event_times), events.watermarks, events.event_times)
        # Expire up to the previous event only: a step that passes its own deadline is "late".
        prior_clock = np.append(-np.inf, clock)[rows]
        columns = rows, key_hashes, masks, events.seqs[rows], times[rows], clock[rows], prior_clock
        for row, key_hash, mask, seq, time, now, prior_now in zip(
            *(column.tolist() for column in columns), strict=True
        ):
            if heap and heap[0][0] < prior_now:
                yield from self._expire_matches(prior_now, events, clock)
            if (match := matches.get(key_hash)) is not None:
                match.event_count += 1
                if mask and (result := self._advance_match(key_hash, match, mask, seq, time, now)):
                    yield result
            if mask & 1 and key_hash not in matches:
                self._start_match(key_hash, key_codes[row], seq, time, now)
        yield from self._expire_matches(clock[-1], events, clock)

    def _start_match(
        self, key_hash: int, key_codes: CodeArray, seq: int, time: float, now: float
    ) -> None:
        if len(self.partial_matches) >= self._capacity:
            self.untracked_key_count += 1
            return
        key = tuple(map(self._stream.dictionary.texts.__getitem__, key_codes.tolist()))
        match = PartialMatch(key, seq, time, is_open=self._sequence_lengths[IF_SEQUENCE] == 1)
        match.if_step_count = int(not match.is_open)
        self._store_match(key_hash, match, now)

    def _store_match(self, key_hash: int, match: PartialMatch, now: float) -> None:
        """Store `match`, and schedule its deadline."""
        start_time = match.start_time if math.isfinite(match.start_time) else math.inf
        if self.timeout.events:
            match.deadline = match.start_seq + self.timeout.events
        elif self.timeout.seconds:
            start_time = max(start_time, now)
            match.deadline = start_time + self.timeout.seconds
        self._max_start_time = max(self._max_start_time, start_time)
        self.partial_matches[key_hash] = match
        heapq.heappush(self._deadline_heap, (match.deadline, match.start_seq, key_hash))

    def _advance_match(
        self, key_hash: int, match: PartialMatch, step_mask: int, seq: int, time: float, now: float
    ) -> MatchResult | None:
        """Apply one event with `step_mask` to `match`. Return the result, if that decides it."""
        lengths, offsets = self._sequence_lengths, self.step_matcher.bit_offsets
        is_expired = now > match.deadline
        if is_expired and not match.is_open:
            del self.partial_matches[key_hash]
            return None
        # If either time is unknown, `seconds` is NaN and violates no bound.
        elapsed = time - match.start_time
        seconds = max(elapsed, 0.0) if math.isfinite(elapsed) else math.nan
        is_overdue = is_expired or seconds > self._max_gap_seconds
        if match.is_open:
            then_bit = offsets[THEN_SEQUENCE] + match.then_step_count
            match.then_step_count += step_mask >> then_bit & 1
            if match.then_step_count == lengths[THEN_SEQUENCE]:
                gap = match.event_count - lengths[THEN_SEQUENCE]
                del self.partial_matches[key_hash]
                if is_overdue or gap > self._max_gap_events:
                    return MatchResult(seq, time, match, "late", gap)
                is_early = gap < self._min_gap_events or seconds < self._min_gap_seconds
                return MatchResult(seq, time, match, "early" if is_early else None, gap)
            if step_mask >> (offsets[NEVER_SEQUENCE] + match.never_step_count) & 1:
                gap = match.event_count - lengths[NEVER_SEQUENCE]
                if match.never_step_count + 1 < lengths[NEVER_SEQUENCE]:
                    match.never_step_count += 1
                elif self._min_gap_events <= gap <= self._max_gap_events and not (
                    is_overdue or seconds < self._min_gap_seconds
                ):
                    del self.partial_matches[key_hash]
                    return MatchResult(seq, time, match, "contradicted", gap)
        match.if_step_count += step_mask >> match.if_step_count & 1
        if match.if_step_count < lengths[IF_SEQUENCE]:
            return None
        # `if` is complete. An open match is not restarted while `then` can still be on time.
        match.if_step_count = 0
        gap = match.event_count - match.then_step_count
        if match.is_open and not is_overdue and gap <= self._max_gap_events:
            return None
        self._store_match(key_hash, PartialMatch(match.key, seq, time, is_open=True), now)
        gap = match.event_count - lengths[IF_SEQUENCE]
        return MatchResult(seq, time, match, "missing", gap, True) if match.is_open else None

    def _expire_matches(
        self, now: float, events: EventTimeline, clock: FloatArray
    ) -> Iterator[MatchResult]:
        """Remove the matches due before `now`. Report open ones at the first event past due."""
        while self._deadline_heap and self._deadline_heap[0][0] < now:
            deadline, start_seq, key_hash = heapq.heappop(self._deadline_heap)
            match = self.partial_matches.get(key_hash)
            if match is not None and match.start_seq == start_seq:
                del self.partial_matches[key_hash]
                if match.is_open:
                    row = np.searchsorted(clock, deadline, "right")
                    seq, time = int(events.seqs[row]), float(events.watermarks[row])
                    yield MatchResult(seq, time, match, "missing", match.event_count)
