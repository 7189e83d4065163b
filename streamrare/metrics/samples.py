"""Metric samples and snapshots, as plain values that can be pickled and merged."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import FloatArray
from streamrare.metrics.catalog import Metric
from streamrare.metrics.health import HealthStatus, get_worst_status

type SeriesKey = tuple[Metric, tuple[str, ...]]
"""A metric and the values of its labels. A histogram's label is a bound, `+Inf` or `sum`."""
type Sample = tuple[SeriesKey, float]


class MetricsSnapshot(NamedTuple):
    """A run's metrics at one time. It is immutable, so any thread may read it."""

    status: HealthStatus
    values: Mapping[SeriesKey, float]

    @classmethod
    def merge(cls, snapshots: Iterable[MetricsSnapshot]) -> MetricsSnapshot:
        """Aggregate the snapshots of several loops, and take the worst of their statuses."""
        snapshots = list(snapshots)
        samples = (sample for snapshot in snapshots for sample in snapshot.values.items())
        status = get_worst_status(snapshot.status for snapshot in snapshots)
        return cls(status, aggregate_samples(samples))


def make_sample(metric: Metric, value: float, *labels: str) -> Sample:
    return (metric, labels), float(value)


def aggregate_samples(samples: Iterable[Sample]) -> dict[SeriesKey, float]:
    """Reduce the samples of each series with the `aggregate` function of its metric."""
    values_by_series: defaultdict[SeriesKey, list[float]] = defaultdict(list)
    for series, value in samples:
        values_by_series[series].append(value)
    return {key: key[0].value.aggregate(values) for key, values in values_by_series.items()}


class BatchHistogram:
    """A Prometheus histogram that observes an array of values at a time."""

    def __init__(self, metric: Metric) -> None:
        self._metric = metric
        self._buckets = np.array(metric.value.buckets, float)
        self._counts = np.zeros(len(self._buckets) + 1, np.int64)
        self._sum = 0.0

    def observe(self, values: FloatArray) -> None:
        self._counts += np.bincount(self._buckets.searchsorted(values), minlength=len(self._counts))
        self._sum += float(values.sum())

    def iter_samples(self) -> Iterator[Sample]:
        """Yield the cumulative count of each bucket, then the sum."""
        edges = [*map(str, self._buckets.tolist()), "+Inf"]
        for edge, count in zip(edges, self._counts.cumsum().tolist(), strict=True):
            yield make_sample(self._metric, count, edge)
        yield make_sample(self._metric, self._sum, "sum")
