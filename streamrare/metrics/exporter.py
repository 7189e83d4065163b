"""Serves scrapes and health probes from the latest snapshot."""

import time
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest, metrics_core
from prometheus_client.registry import Collector

from streamrare.metrics.catalog import METRIC_PREFIX, Metric, MetricSpec
from streamrare.metrics.health import (
    DEAD_STATUSES,
    STATUS_REASONS,
    HealthStatus,
    degrade_stale_status,
)
from streamrare.metrics.samples import MetricsSnapshot
from streamrare.storage.outbox import TimeSource

type ValuesByLabels = Mapping[tuple[str, ...], float]
"""The values of one metric, by label values."""

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class _PublishedMetrics(NamedTuple):
    published_at: float | None
    status: HealthStatus
    values: Mapping[Metric, ValuesByLabels]


class MetricsExporter(Collector):
    """One thread publishes, and any may read. The status is `starting` until the first snapshot."""

    def __init__(self, clock: TimeSource = time.monotonic) -> None:
        self._clock = clock
        self._latest = _PublishedMetrics(None, "starting", {})
        self._known_labels: dict[Metric, set[tuple[str, ...]]] = {
            metric: set() for metric in Metric
        }
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def publish(self, snapshot: MetricsSnapshot) -> None:
        """Replace the exported values, omitting the series beyond a metric's `max_series`."""
        values: dict[Metric, dict[tuple[str, ...], float]] = {}
        omitted_count = 0
        for (metric, labels), value in snapshot.values.items():
            if self._register_series(metric, labels):
                values.setdefault(metric, {})[labels] = value
            else:
                omitted_count += 1
        values[Metric.OMITTED_SERIES] = {(): omitted_count}
        self._latest = _PublishedMetrics(self._clock(), snapshot.status, values)

    @property
    def status(self) -> HealthStatus:
        """The published status, degraded if the snapshot is stale."""
        published_at, status, _ = self._latest
        if published_at is None:
            return status
        return degrade_stale_status(status, self._clock() - published_at)

    def render_metrics(self) -> bytes:
        """Return the metrics in Prometheus's text format, which is CONTENT_TYPE."""
        return generate_latest(self._registry)

    def get_liveness_error(self) -> str | None:
        """Return the reason to restart the process, or None."""
        status = self.status
        return STATUS_REASONS[status] if status in DEAD_STATUSES else None

    def get_readiness_error(self) -> str | None:
        """Return the reason that the run is not ready, or None."""
        return STATUS_REASONS[self.status]

    def collect(self) -> Iterator[metrics_core.Metric]:
        status = self.status
        yield _build_metric_family(
            Metric.STATUS.value, {(name,): name == status for name in STATUS_REASONS}
        )
        yield _build_metric_family(Metric.READY.value, {(): status == "running"})
        for metric, values in self._latest.values.items():
            yield _build_metric_family(metric.value, values)

    def _register_series(self, metric: Metric, labels: tuple[str, ...]) -> bool:
        """Return whether the series fits. Prometheus retains old series, so no slot is reused."""
        known_labels = self._known_labels[metric]
        if metric.value.buckets or len(known_labels) < metric.value.max_series:
            known_labels.add(labels)
        return labels in known_labels


def _build_metric_family(spec: MetricSpec, values: ValuesByLabels) -> metrics_core.Metric:
    name = METRIC_PREFIX + spec.name
    if spec.type == "histogram":
        buckets = {edge: value for (edge,), value in values.items()}
        total = buckets.pop("sum")
        return metrics_core.HistogramMetricFamily(name, spec.help, list(buckets.items()), total)
    family = metrics_core.Metric(name.removesuffix("_total"), spec.help, spec.type)
    for labels, value in values.items():
        family.add_sample(name, dict(zip(spec.labels, labels, strict=True)), value)
    return family
