"""Merges the metrics of the driver and its workers."""

import time
from collections import defaultdict
from collections.abc import Iterator

from streamrare.cluster.driver import ClusterDriver
from streamrare.cluster.worker_supervisor import WorkerSupervisor
from streamrare.metrics import MetricsExporter, MetricsSnapshot
from streamrare.metrics.catalog import Metric
from streamrare.metrics.collector import collect_sink_samples
from streamrare.metrics.health import CONSUMING_STATUSES, get_delivery_status, get_worst_status
from streamrare.metrics.samples import Sample, SeriesKey, make_sample
from streamrare.observer import StepResult
from streamrare.sources.kafka.partitions import PartitionId

PUBLISH_INTERVAL_SECONDS = 0.5
CHECKPOINTED_COUNTERS = (
    Metric.EVENTS,
    Metric.REJECTS,
    Metric.IRREGULAR,
    Metric.SUPPRESSED,
    Metric.LIMITS,
    Metric.DETECTOR_ERRORS,
)
"""Counters that are part of a model, so that a restarted worker regains them by replay."""


class MonotonicCounters:
    """Keeps one partition's counters from decreasing when its worker is restarted."""

    def __init__(self) -> None:
        self._incarnation = b""
        self._base_values: dict[SeriesKey, float] = {}
        """The counters at the end of the previous incarnation."""
        self._values: dict[SeriesKey, float] = {}

    def update(self, supervisor: WorkerSupervisor) -> dict[SeriesKey, float]:
        """Return the worker's latest values, with its counters carried over from restarts."""
        if supervisor.incarnation != self._incarnation:
            self._incarnation = supervisor.incarnation
            self._base_values = {
                key: value for key, value in self._values.items() if key[0].value.type != "gauge"
            }
        if supervisor.worker_status and supervisor.worker_status.metrics:
            self._values = self._base_values | {
                key: self._add_base_value(key, value)
                for key, value in supervisor.worker_status.metrics.values.items()
            }
        return self._values

    def _add_base_value(self, key: SeriesKey, value: float) -> float:
        if (base_value := self._base_values.get(key)) is None:
            return value
        return max(base_value, value) if key[0] in CHECKPOINTED_COUNTERS else base_value + value


class ClusterMetrics(MetricsExporter):
    """An observer of the driver, which serves the metrics and health of the whole cluster."""

    def __init__(self) -> None:
        super().__init__()
        self._next_publish_time = 0.0
        self._counters = defaultdict[PartitionId, MonotonicCounters](MonotonicCounters)

    def __call__(self, driver: ClusterDriver, step: StepResult) -> None:
        if time.monotonic() < self._next_publish_time:
            return
        self._next_publish_time = time.monotonic() + PUBLISH_INTERVAL_SECONDS
        snapshots = [
            MetricsSnapshot(supervisor.health_status, self._counters[partition].update(supervisor))
            for partition, supervisor in driver.source.supervisors.items()
        ]
        merged = MetricsSnapshot.merge(snapshots)
        values = dict(merged.values) | dict(_collect_driver_samples(driver))
        statuses = [merged.status, get_delivery_status(driver.delivery.get_stats().values())]
        if problems := driver.source.active_problems:
            statuses.append("standby" if "standing_by" in problems else "disconnected")
        self.publish(MetricsSnapshot(get_worst_status(statuses), values))


def _collect_driver_samples(driver: ClusterDriver) -> Iterator[Sample]:
    """Yield the samples that only the driver has, or that override the workers' sums."""
    pool = driver.source
    supervisors = pool.get_active_supervisors()
    yield make_sample(Metric.LAG, pool.lag)
    for problem, count in pool.problems.items():
        yield make_sample(Metric.PROBLEMS, count, problem)
    yield make_sample(Metric.PARTITIONS, len(supervisors))
    running_count = sum(s.health_status in CONSUMING_STATUSES for s in supervisors)
    yield make_sample(Metric.RUNNING_WORKERS, running_count)
    # A silence is in force once every worker has it.
    snapshots = (s.worker_status.metrics for s in supervisors if s.worker_status)
    silence_counts = (snapshot.values[Metric.SILENCES, ()] for snapshot in snapshots if snapshot)
    yield make_sample(Metric.SILENCES, min(silence_counts, default=0))
    for label, stats in driver.delivery.get_stats().items():
        yield from collect_sink_samples(label, stats)
