"""`sequence`: the events of one key violate a `[[beliefs]]` entry."""

from collections.abc import Iterator
from functools import partial
from typing import Self

import numpy as np

from streamrare.common.arrays import FloatArray
from streamrare.common.records import Item
from streamrare.config.checks import Belief
from streamrare.config.units import StreamSpan, format_duration
from streamrare.detectors.base import Detector, DetectorContext
from streamrare.detectors.findings import (
    AlertContent,
    DeclaredFinding,
    DetectorResult,
    SuppressedCount,
    build_change_content,
)
from streamrare.detectors.formatting import (
    format_event_count,
    format_item,
    format_items,
    format_list,
    format_occurrence,
    quote_value,
)
from streamrare.detectors.hashes import build_state_key, compute_unordered_hash
from streamrare.encoding.masking.settings import mask_settings
from streamrare.encoding.value_parsing import format_time
from streamrare.mining.sequences.matcher import BeliefMatcher, EventTimeline, MatchResult
from streamrare.mining.sequences.steps import (
    IF_SEQUENCE,
    NEVER_SEQUENCE,
    THEN_SEQUENCE,
    ItemAlternatives,
)
from streamrare.model.model import ModelTick, ModelUpdate
from streamrare.model.window.watermark import Watermark
from streamrare.model.windowed_stream import EventsAppended

DEFAULT_TIMEOUT = StreamSpan(events=100_000)


class SequenceDetector(Detector):
    """Checks one belief. Its memory is bounded by the belief's own `max_open`."""

    name = "sequences"

    matcher: BeliefMatcher
    watermark: Watermark
    """Stands in for the stream's while that is voting on a jump. Its quorum is the events of one
    timeout instead of one window, so timeouts resume promptly after a pause."""
    met_count: int
    completed_count: int
    """The expectations that have ended, of which `met_count` were met."""

    def __init__(self, context: DetectorContext, belief: Belief) -> None:
        super().__init__(context)
        self._belief = belief
        self._label = f'belief "{belief.name}"'
        self.matcher = BeliefMatcher(self.stream, belief, _get_timeout(belief), belief.max_open)
        self.watermark = Watermark(self.matcher.timeout, StreamSpan())
        self.met_count = self.completed_count = 0

    @classmethod
    def create_instances(cls, context: DetectorContext) -> dict[str, Self]:
        instances = {}
        for belief in mask_settings(context.model.settings).beliefs:
            definition = belief.key_fields, belief.sequences, belief.gap_bounds, belief.timeout_span
            instances[build_state_key("belief", belief.name, *definition)] = cls(context, belief)
        return instances

    def process_events(self, update: ModelUpdate) -> Iterator[DeclaredFinding]:
        seqs, appended = self.context.get_new_seqs(update), update.appended
        timeline = EventTimeline(seqs, appended.event_times, self._advance_watermark(appended))
        for result in self.matcher.match_events(timeline):
            if result.violation:
                yield DeclaredFinding(
                    result.seq,
                    f"{self._label}: {result.violation}",
                    compute_unordered_hash([repr(result.partial_match.key)]),
                    self._belief.severity,
                    self._belief.flood_above,
                    partial(self._build_content, result, self.met_count, self.completed_count),
                )
            else:
                self.met_count += 1
            self.completed_count += 1

    def process_tick(self, tick: ModelTick) -> Iterator[DetectorResult]:
        belief = self._belief
        if belief.needs_time:
            self.matcher.correct_times()
        if count := self.matcher.untracked_key_count:
            self.matcher.untracked_key_count = 0
            message = (
                f"The {self._label} has {belief.max_open:,} keys waiting, so it left {count:,}"
                " unwatched; raise max_open or shorten the timeout"
            )
            evidence = {"belief": belief.name, "count": count, "max_open": belief.max_open}
            content = build_change_content("limit", message, evidence, belief.key_fields)
            last_seq, shape = self.stream.window.end_seq - 1, f"{self._label}: limit"
            yield DeclaredFinding(last_seq, shape, 0, "warning", None, lambda: content)
            yield SuppressedCount("unwatched", count)

    def _advance_watermark(self, appended: EventsAppended) -> FloatArray:
        """Return the watermark that applies to timeouts after each event of `appended`."""
        if not self.matcher.timeout.seconds:
            return appended.watermarks
        own = self.watermark.advance(appended.event_times).watermarks
        is_ahead = (appended.pending_counts > 0) & (own > appended.watermarks)
        return np.where(is_ahead, own, appended.watermarks)

    def _build_content(self, result: MatchResult, met_count: int, total: int) -> AlertContent:
        """Describe `result`, before which the belief had held in `met_count` of `total` cases."""
        steps, match = self.matcher.step_matcher, result.partial_match
        key = tuple(map(Item, self._belief.key_fields, match.key, strict=False))
        start = {"seq": match.start_seq, "time": format_time(match.start_time)}
        if_steps = _format_steps(steps.sequences[IF_SEQUENCE])
        subject = f"{format_items(key)} had {if_steps}" if key else f"{if_steps} came"
        message = f"{subject} at {format_occurrence(start)}, {self._describe_outcome(result)}"
        if total:
            message += f"; the {self._label} had held {met_count:,} of {total:,} times"
        evidence = {
            "belief": self._belief.name,
            "violation": result.violation,
            "began": start,
            "events_between": result.gap_events,
            "seconds": result.gap_seconds,
            "count": met_count,
            "out_of": total,
        }
        last_sequence = NEVER_SEQUENCE if result.violation == "contradicted" else THEN_SEQUENCE
        items = (*key, *steps.list_items(IF_SEQUENCE, last_sequence))
        return AlertContent("sequence", message, items, evidence, tuple(i.field for i in items))

    def _describe_outcome(self, result: MatchResult) -> str:
        _, then, never = map(_format_steps, self.matcher.step_matcher.sequences)
        (min_gap, max_gap), timeout = self._belief.gap_bounds, self.matcher.timeout
        if result.violation == "missing":
            if result.is_restarted:
                return f"and now again, with no {then} between"
            return f"and no {then} within {timeout}"
        seconds = result.gap_seconds
        after = f"after {format_duration(seconds or 0)}"
        between = f"with {format_event_count(result.gap_events)} between"
        if result.violation == "contradicted":
            return f"and {never} {between if seconds is None else after}, in place of {then}"
        if result.violation == "early":
            if min_gap.events:
                return f"and {then} {between}, where at least {min_gap.events:,} should be"
            return f"and {then} {after}, sooner than {min_gap}"
        if max_gap.events is not None and result.gap_events > max_gap.events:
            return f"and {then} {between}, where at most {max_gap.events:,} should be"
        if max_gap.seconds and (seconds or 0) > max_gap.seconds:
            return f"and {then} {after}, later than {max_gap}"
        return f"and {then} only now, later than {timeout}"


def _get_timeout(belief: Belief) -> StreamSpan:
    """Return the timeout of `belief`, which defaults to its `max_gap` if that is a duration."""
    if belief.timeout is not None:
        return belief.timeout_span
    max_gap = belief.gap_bounds[1]
    return max_gap if max_gap.seconds else DEFAULT_TIMEOUT


def _format_steps(steps: list[list[ItemAlternatives]]) -> str:
    return " then ".join(" with ".join(map(_format_alternatives, step)) for step in steps)


def _format_alternatives(items: ItemAlternatives) -> str:
    first, *others = items
    return format_list([format_item(first), *(quote_value(item.value) for item in others)], "or")
