"""Collects a run's metrics, in the loop's thread."""

import math
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import get_args

import numpy as np

from streamrare.alerting.summary import Summary
from streamrare.common.records import SEVERITIES, Kind
from streamrare.delivery import SinkStats
from streamrare.detectors.findings import SuppressionReason
from streamrare.groups import GroupedMonitor
from streamrare.groups.active_monitors import get_active_monitors
from streamrare.metrics.catalog import Metric
from streamrare.metrics.health import HealthStatus, HealthTracker
from streamrare.metrics.model_collector import (
    ModelCollector,
    collect_dependency_samples,
    collect_pattern_samples,
)
from streamrare.metrics.samples import BatchHistogram, MetricsSnapshot, Sample, make_sample
from streamrare.observer import LocalRunView, StepResult
from streamrare.storage.outbox import TimeSource
from streamrare.stream_monitor import StreamMonitor

DATA_LOSS_PROBLEMS = ("offsets_lost", "log_truncated", "topic_recreated")
"""Alerting rules watch these for an increase, so their series must start at 0."""


class LoopCollector:
    """An observer that accumulates counters and histograms over a run's steps."""

    def __init__(self, clock: TimeSource = time.monotonic) -> None:
        self.status: HealthStatus = "starting"
        self._clock = clock
        self._health_tracker = HealthTracker()
        self._version = version("streamrare")
        # A counter that first appears at 1 shows no increase, so all start at 0.
        zero_counts = dict.fromkeys(product(get_args(Kind.__value__), SEVERITIES), 0)
        self._alert_counts = Counter(zero_counts)
        self._silenced_counts = Counter(zero_counts)
        self._batch_durations = BatchHistogram(Metric.BATCH_SECONDS)
        self._latencies = BatchHistogram(Metric.LATENCY_SECONDS)
        self._last_event_at: float | None = None
        self._model_collectors: list[ModelCollector] = []

    def __call__(self, run: LocalRunView, step: StepResult) -> None:
        self.status = self._health_tracker.update(run, step, self._clock())
        if not step.batch.events:
            return
        self._last_event_at = time.time()
        self._alert_counts.update((alert.kind, alert.severity) for alert in step.alerts)
        self._silenced_counts.update((alert.kind, alert.severity) for alert in step.silenced_alerts)
        self._batch_durations.observe(np.array([step.duration_seconds]))
        if step.batch.times is not None:
            timestamps = np.asarray(step.batch.times, float)
            latencies = self._last_event_at - timestamps[timestamps > 0]
            self._latencies.observe(np.maximum(latencies, 0))

    def advance_model_collectors(self, run: LocalRunView) -> None:
        """Run one step of each expensive per-model collector that is due."""
        self._model_collectors = self._model_collectors or [
            ModelCollector(collect, lambda: get_active_monitors(run.monitor), self._clock)
            for collect in (collect_dependency_samples, collect_pattern_samples)
        ]
        for collector in self._model_collectors:
            collector.advance()

    def collect_snapshot(self, run: LocalRunView) -> MetricsSnapshot:
        """Return the accumulated values, with the current gauges and counters of `run`."""
        values = dict(self._iter_samples(run))
        for collector in self._model_collectors:
            values |= collector.values
        return MetricsSnapshot(self.status, values)

    def _iter_samples(self, run: LocalRunView) -> Iterator[Sample]:
        yield make_sample(Metric.INFO, 1, run.config.name or "", self._version)
        yield make_sample(Metric.LAST_STEP, time.time())
        if self._last_event_at is not None:
            yield make_sample(Metric.LAST_EVENT, self._last_event_at)
        for metric, counts in (
            (Metric.ALERTS, self._alert_counts),
            (Metric.SILENCED, self._silenced_counts),
        ):
            yield from (make_sample(metric, count, *labels) for labels, count in counts.items())
        yield from self._batch_durations.iter_samples()
        yield from self._latencies.iter_samples()
        yield from _collect_summary_samples(run.build_summary())
        yield from _collect_window_samples(run)
        yield from _collect_run_samples(run)
        for label, stats in run.get_sink_stats().items():
            yield from collect_sink_samples(label, stats)


def _collect_summary_samples(summary: Summary) -> Iterator[Sample]:
    yield make_sample(Metric.EVENTS, summary.events)
    yield make_sample(Metric.REJECTS, summary.rejected)
    yield make_sample(Metric.IRREGULAR, summary.late, "late")
    yield make_sample(Metric.IRREGULAR, summary.future, "future")
    yield make_sample(Metric.IRREGULAR, summary.unstamped, "unstamped")
    yield make_sample(Metric.IRREGULAR, summary.unmatched_deletes, "unmatched_delete")
    yield make_sample(Metric.WINDOW_EVENTS, summary.in_window)
    yield make_sample(Metric.WARM_UP, summary.warm_up)
    yield make_sample(Metric.DEPENDENCIES, summary.dependencies)
    for limit, count in summary.limits.items():
        yield make_sample(Metric.LIMITS, count, limit)
    for detector, count in summary.detector_errors.items():
        yield make_sample(Metric.DETECTOR_ERRORS, count, detector)
    suppressed_counts = dict.fromkeys(get_args(SuppressionReason.__value__), 0) | summary.held
    for reason, count in suppressed_counts.items():
        yield make_sample(Metric.SUPPRESSED, count, reason)


def _collect_window_samples(run: LocalRunView) -> Iterator[Sample]:
    if (watermark := run.get_max_watermark()) is not None:
        yield make_sample(Metric.EVENT_TIME, watermark)
    fill_ratios = map(_compute_fill_ratio, get_active_monitors(run.monitor))
    if known_ratios := [ratio for ratio in fill_ratios if ratio is not None]:
        yield make_sample(Metric.WINDOW_FILL, min(1.0, max(known_ratios)))


def _compute_fill_ratio(monitor: StreamMonitor) -> float | None:
    """Return the fraction of the window's span in use, or None if the span is unbounded."""
    window = monitor.model.stream.window
    span = monitor.settings.window_span
    if span.events:
        return window.size / span.events
    if not span.seconds:
        return None
    watermark = monitor.model.stream.watermark.current_time
    age = watermark - window.get_event_time(window.oldest_seq) if window.size else 0.0
    return max(0.0, age / span.seconds) if math.isfinite(age) else 0.0


def _collect_run_samples(run: LocalRunView) -> Iterator[Sample]:
    monitor = run.monitor
    yield make_sample(Metric.MODEL_BYTES, monitor.memory)
    if isinstance(monitor, GroupedMonitor):
        yield make_sample(Metric.GROUPS, len(monitor))
        yield make_sample(Metric.ACTIVE_GROUPS, len(monitor.get_cached_monitors()))
    if (lag := run.source.lag) is not None:
        yield make_sample(Metric.LAG, lag + run.source.buffered_line_count)
    yield make_sample(Metric.BUFFERED, run.source.buffered_line_count)
    for problem, count in (dict.fromkeys(DATA_LOSS_PROBLEMS, 0) | run.source.problems).items():
        yield make_sample(Metric.PROBLEMS, count, problem)
    silence_count = sum(not silence.is_expired(time.time()) for silence in run.silences)
    yield make_sample(Metric.SILENCES, silence_count)
    if run.config.state:
        with suppress(FileNotFoundError):  # A journal may be deleted after it is listed.
            files = Path(run.config.state).expanduser().iterdir()
            yield make_sample(Metric.STATE_BYTES, sum(file.lstat().st_size for file in files))


def collect_sink_samples(label: str, stats: SinkStats) -> Iterator[Sample]:
    """Yield the delivery metrics of the sink named `label`."""
    for metric, value in {
        Metric.ATTEMPTS: stats.attempts,
        Metric.FAILURES: stats.failures,
        Metric.DELIVERED: stats.delivered + stats.digested,
        Metric.DIGESTED: stats.digested,
        Metric.REFUSED: stats.refused,
        Metric.OUTBOX_DEPTH: stats.depth,
        Metric.OVER_BUDGET: stats.held,
        Metric.SINK_UP: stats.error is None,
    }.items():
        yield make_sample(metric, value, label)
