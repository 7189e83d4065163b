"""The metrics that require a pass over a model, collected incrementally."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary, ref

from streamrare.common.hashing import compute_hash
from streamrare.metrics.catalog import Metric
from streamrare.metrics.duty_cycle import DutyCycleLimiter
from streamrare.metrics.samples import Sample, SeriesKey, aggregate_samples, make_sample
from streamrare.storage.outbox import TimeSource
from streamrare.stream_monitor import StreamMonitor

DUTY_CYCLE = 0.005
MAX_PAUSE_SECONDS = 60.0
_PLAIN_NAME_PATTERN = re.compile(r"(?!.*\d{4})[^\W\d][\w .\-]{0,63}")


class _CachedSamples(NamedTuple):
    event_count: int
    samples: list[Sample]


class ModelCollector:
    """Applies `collect_samples` to one changed monitor per step, within DUTY_CYCLE."""

    def __init__(
        self,
        collect_samples: Callable[[StreamMonitor], list[Sample]],
        get_monitors: Callable[[], list[StreamMonitor]],
        clock: TimeSource,
    ) -> None:
        self.values: dict[SeriesKey, float] = {}
        """The aggregate over all monitors, as of the last complete pass."""
        self._collect_samples = collect_samples
        self._get_monitors = get_monitors
        self._limiter = DutyCycleLimiter(clock, DUTY_CYCLE, 0.0, MAX_PAUSE_SECONDS)
        self._cache: WeakKeyDictionary[StreamMonitor, _CachedSamples] = WeakKeyDictionary()
        self._steps = self._iter_steps()

    def advance(self) -> None:
        """Run one step, if the duty cycle allows it."""
        if self._limiter.is_due:
            with self._limiter.measure_run():
                next(self._steps)

    def _iter_steps(self) -> Iterator[None]:
        while True:
            # Weak references, so that a long pass does not keep evicted groups in memory.
            references = [ref(m) for m in self._get_monitors() if self._has_changed(m)]
            for reference in references:
                if monitor := reference():
                    samples = self._collect_samples(monitor)
                    self._cache[monitor] = _CachedSamples(monitor.event_count, samples)
                    yield
            entries = filter(None, map(self._cache.get, self._get_monitors()))
            self.values = aggregate_samples(sample for entry in entries for sample in entry.samples)
            yield

    def _has_changed(self, monitor: StreamMonitor) -> bool:
        return monitor not in self._cache or self._cache[monitor].event_count != monitor.event_count


def collect_dependency_samples(monitor: StreamMonitor) -> list[Sample]:
    """Return the measures of the tracked dependencies, by descending strength times support."""
    # During warm-up most dependencies are spurious, and would use up the series limit.
    if monitor.event_count < monitor.policy.warm_up_events:
        return []
    measures = monitor.model.dependencies.tables.compute_measures()
    samples = []
    for dependency in sorted(
        measures, key=lambda d: -measures[d].sums.mu * measures[d].sums.event_count
    ):
        determinant = ", ".join(map(_to_label_value, dependency.determinant))
        labels = determinant, _to_label_value(dependency.dependent)
        samples.append(make_sample(Metric.STRENGTH, measures[dependency].sums.mu, *labels))
        samples.append(make_sample(Metric.VIOLATIONS, measures[dependency].g3, *labels))
    return samples


def collect_pattern_samples(monitor: StreamMonitor) -> list[Sample]:
    """Return the size of the border and the number of known rare rules."""
    model = monitor.model
    rare_items = model.stream.rank_items(1, model.border.min_frequent_count)
    return [
        make_sample(Metric.BORDER, len(rare_items) + len(model.border.collect_minimal_rare())),
        # A search of the whole window for rules would block the loop for seconds.
        make_sample(Metric.RULES, int(model.rules.known_rules.used_count[0])),
    ]


def _to_label_value(field: str) -> str:
    """Return `field` if it looks like a name, or else a short hash, because keys can be data."""
    return field if _PLAIN_NAME_PATTERN.fullmatch(field) else f"#{compute_hash(field) % 16**6:06x}"
