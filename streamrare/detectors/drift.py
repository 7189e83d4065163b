"""`change`: the violation rate of a dependency rises, as confirmed by river's ADWIN."""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from streamrare.common.arrays import FloatArray
from streamrare.common.jit import kernel
from streamrare.detectors.base import Detector, DetectorContext
from streamrare.detectors.dependency_changes import DEPENDENCY_CHANGE
from streamrare.detectors.findings import (
    PERIOD_EVENTS,
    FindingBatch,
    build_change_content,
    build_change_finding,
)
from streamrare.detectors.formatting import format_event_count
from streamrare.detectors.hashes import combine_hashes
from streamrare.model.dependencies.candidates import CandidateDependency
from streamrare.model.model import ModelTick, ModelUpdate

MIN_PERIODS, MAX_PERIODS = 10, 200
MIN_COUNT_INCREASE = 0.005 * PERIOD_EVENTS
MIN_SUSTAINED_PERIODS = 3
"""An increase must show in each of this many latest periods."""
BYTES_PER_DEPENDENCY = 8 * MAX_PERIODS


class DriftDetector(Detector):
    """ADWIN's own state cannot be stored, so it is run again over the stored counts."""

    name = "drift"
    families = (DEPENDENCY_CHANGE,)

    period_counts: dict[CandidateDependency, list[int]]
    """By dependency: its violations in each completed period, oldest first."""
    current_violation_seqs: dict[CandidateDependency, list[int]]
    """By dependency: the events that have violated it in the current period."""

    def __init__(self, context: DetectorContext) -> None:
        super().__init__(context)
        self.period_counts = {}
        self.current_violation_seqs = {}

    def process_events(self, update: ModelUpdate) -> tuple[()]:
        violations, by_id = update.violations, self.model.dependencies.tables.dependencies
        if len(violations.seqs):
            seqs = violations.seqs.tolist()
            bounds = violations.dependency_ids.searchsorted(np.arange(len(by_id) + 1)).tolist()
            for dependency, (start, end) in zip(by_id, pairwise(bounds), strict=True):
                if start < end and dependency and self._is_monitored(dependency):
                    self.current_violation_seqs.setdefault(dependency, []).extend(seqs[start:end])
        return ()

    def process_tick(self, tick: ModelTick) -> Iterator[FindingBatch]:
        if self.stream.window.end_seq % PERIOD_EVENTS:
            return
        period_seqs, self.current_violation_seqs = self.current_violation_seqs, {}
        counted = filter(None, self.model.dependencies.tables.dependencies)
        self.period_counts = {
            dependency: self._append_period(dependency, len(period_seqs.get(dependency, ())))
            for dependency in sorted(filter(self._is_monitored, counted))
        }
        for dependency, counts in self.period_counts.items():
            if period_count := _count_periods_since_increase(counts):
                earlier, recent = counts[:-period_count], counts[-period_count:]
                self.period_counts[dependency] = recent
                yield self._build_finding(dependency, earlier, recent, period_seqs[dependency])

    def estimate_memory_bytes(self) -> int:
        return BYTES_PER_DEPENDENCY * len(self.period_counts)

    def _append_period(self, dependency: CandidateDependency, count: int) -> list[int]:
        """Return the counts of `dependency` with `count` for the period that has just ended, or
        no counts if it was not monitored for all of that period."""
        tracker, start_seq = self.model.dependencies, self.stream.window.end_seq - PERIOD_EVENTS
        since_seq = 0 if dependency in tracker.declared else tracker.valid[dependency].since_seq
        if dependency not in self.period_counts or since_seq > start_seq:
            return []
        return [*self.period_counts[dependency][1 - MAX_PERIODS :], count]

    def _is_monitored(self, dependency: CandidateDependency) -> bool:
        tracker = self.model.dependencies
        is_learned = len(dependency.determinant) == 1 and dependency in tracker.valid
        return is_learned or dependency in tracker.declared

    def _build_finding(
        self,
        dependency: CandidateDependency,
        earlier_counts: list[int],
        recent_counts: list[int],
        violation_seqs: list[int],
    ) -> FindingBatch:
        """Report an increase from `earlier_counts` to `recent_counts`, which are by period.
        `violation_seqs` are the violations of the last period."""
        count, total = sum(recent_counts), len(recent_counts) * PERIOD_EVENTS
        earlier_count, earlier_total = sum(earlier_counts), len(earlier_counts) * PERIOD_EVENTS
        message = (
            f"{dependency} is being broken more often: in {count:,} of the last"
            f" {format_event_count(total)}, against {earlier_count:,} of the"
            f" {earlier_total:,} before"
        )
        evidence = {"dependency": str(dependency), "count": count, "out_of": total}
        evidence |= {"earlier_count": earlier_count, "earlier_out_of": earlier_total}
        content = build_change_content("drift", message, evidence, dependency.fields)
        keys = (*self._find_dominant_cause(dependency, violation_seqs), *content.deduplication_keys)
        ratio = (count / total) / ((earlier_count + 1) / earlier_total)
        return build_change_finding(
            DEPENDENCY_CHANGE,
            self.stream.window.end_seq - 1,
            content._replace(deduplication_keys=keys),
            strength=3 + 2 * math.log10(ratio / max(1, len(self.period_counts) / 10)),
        )

    def _find_dominant_cause(self, dependency: CandidateDependency, seqs: list[int]) -> list[int]:
        """Return the cause hash of the values, if any, that most of the violations `seqs` have."""
        stream = self.stream
        remaining_seqs = np.intersect1d(seqs, stream.window.get_seqs(seqs[0]))
        table = stream.get_table(remaining_seqs, dependency.fields)
        hashes, counts = np.unique(
            combine_hashes(stream.dictionary.hashes, table), return_counts=True
        )
        return [int(cause_hash) for cause_hash in hashes[2 * counts > len(seqs)]]


def _count_periods_since_increase(counts: list[int]) -> int:
    """Return how many of the last `counts` follow a large and significant increase, or 0."""
    if len(counts) < MIN_PERIODS or min(counts[-MIN_SUSTAINED_PERIODS:]) < MIN_COUNT_INCREASE:
        return 0
    series = np.array(counts, float)
    period_count, recent_mean = _find_largest_increase(series)
    if not period_count:
        return 0
    from river.drift import ADWIN  # It takes a second to import, and most runs never need it.

    adwin = ADWIN(clock=1, min_window_length=2, grace_period=5)
    # ADWIN's bound is made for values near 1, so a period is fed as ten steps of that scale.
    for rate in np.repeat(series / recent_mean, 10).tolist():
        adwin.update(rate)
    has_cut = adwin.width <= 10 * (len(counts) + period_count) / 2
    return period_count if has_cut else 0


@kernel
def _find_largest_increase(counts: FloatArray) -> tuple[int, float]:
    """Return the length and mean of the suffix of `counts`, which are by period, that most exceeds
    the rest. The length is 0 unless the suffix has at least twice the earlier mean."""
    total = suffix_total = 0.0
    for count in counts:
        total += count
    best_length, best_score, earlier_mean, recent_mean = 0, -np.inf, 0.0, 0.0
    min_recent_count = np.inf
    for length in range(1, len(counts) // 2 + 1):
        suffix_total += counts[-length]
        if length <= MIN_SUSTAINED_PERIODS:
            min_recent_count = min(min_recent_count, counts[-length])
        before, after = (total - suffix_total) / (len(counts) - length), suffix_total / length
        score = (after - before) * math.sqrt(length)
        if length >= MIN_SUSTAINED_PERIODS and score > best_score:
            best_length, best_score, earlier_mean, recent_mean = length, score, before, after
    threshold = max(2 * earlier_mean, earlier_mean + MIN_COUNT_INCREASE)
    return best_length if min(recent_mean, min_recent_count) >= threshold else 0, recent_mean
