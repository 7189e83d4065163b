"""The name, help text, labels and cardinality limit of every metric."""

from collections.abc import Callable, Iterable
from enum import Enum
from typing import Literal, NamedTuple

METRIC_PREFIX = "streamrare_"
MAX_DEPENDENCY_SERIES = 150
MAX_SINK_SERIES = 24
MAX_REASON_SERIES = 24
BATCH_DURATION_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
LATENCY_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600)


class MetricSpec(NamedTuple):
    name: str
    help: str
    labels: tuple[str, ...] = ()
    max_series: int = 1
    """The limit on distinct label sets over the lifetime of the process."""
    aggregate: Callable[[Iterable[float]], float] = sum
    """Combines the values of several monitors."""
    buckets: tuple[float, ...] = ()

    @property
    def type(self) -> Literal["counter", "gauge", "histogram"]:
        if self.buckets:
            return "histogram"
        return "counter" if self.name.endswith("_total") else "gauge"


def _build_sink_spec(name: str, help: str) -> MetricSpec:
    return MetricSpec(name, help, ("sink",), MAX_SINK_SERIES)


def _build_dependency_spec(
    name: str, help: str, aggregate: Callable[[Iterable[float]], float]
) -> MetricSpec:
    return MetricSpec(name, help, ("determinant", "dependent"), MAX_DEPENDENCY_SERIES, aggregate)


class Metric(Enum):
    INFO = MetricSpec("monitor_info", "Always 1.", ("monitor", "version"), aggregate=max)
    STATUS = MetricSpec(
        "status", "1 for the current health status.", ("status",), MAX_REASON_SERIES, max
    )
    READY = MetricSpec("ready", "Whether /readyz returns 200.", aggregate=min)
    LAST_STEP = MetricSpec(
        "last_step_timestamp_seconds", "When the last step ended, even if idle.", aggregate=min
    )

    EVENTS = MetricSpec("events_total", "Accepted events.")
    REJECTS = MetricSpec("rejects_total", "Records that were skipped as unreadable.")
    IRREGULAR = MetricSpec(
        "irregular_events_total",
        "Events with a late, future or missing timestamp, and deletes that matched no event.",
        ("reason",),
        4,
    )
    PROBLEMS = MetricSpec(
        "source_problems_total",
        "Problems that the source reported.",
        ("problem",),
        MAX_REASON_SERIES,
    )
    LAG = MetricSpec("lag_records", "Unread records, plus buffered lines.")
    BUFFERED = MetricSpec("buffered_lines", "Buffered lines of an incomplete record.")
    LAST_EVENT = MetricSpec(
        "last_event_timestamp_seconds",
        "When an event was last read, by the wall clock.",
        aggregate=max,
    )
    EVENT_TIME = MetricSpec(
        "event_time_timestamp_seconds", "The event-time watermark.", aggregate=max
    )
    BATCH_SECONDS = MetricSpec(
        "batch_duration_seconds",
        "From receiving a batch to committing it.",
        buckets=BATCH_DURATION_BUCKETS,
    )
    LATENCY_SECONDS = MetricSpec(
        "event_latency_seconds",
        "From a Kafka record's timestamp to the commit of its alerts.",
        buckets=LATENCY_BUCKETS,
    )

    ALERTS = MetricSpec("alerts_total", "Alerts passed to the sinks.", ("kind", "severity"), 24)
    SILENCED = MetricSpec(
        "silenced_total", "Alerts that matched a silence.", ("kind", "severity"), 24
    )
    SUPPRESSED = MetricSpec(
        "held_findings_total", "Suppressed findings.", ("reason",), MAX_REASON_SERIES
    )
    SILENCES = MetricSpec("silences", "Silences that have not expired.", aggregate=max)

    WINDOW_EVENTS = MetricSpec("window_events", "Events in the window.")
    WINDOW_FILL = MetricSpec(
        "window_fill_ratio", "The fraction of the window's span in use.", aggregate=max
    )
    WARM_UP = MetricSpec("warm_up_ratio", "Warm-up progress; 1 when complete.", aggregate=min)
    DEPENDENCIES = MetricSpec("dependencies", "Tracked dependencies that are valid.")
    STRENGTH = _build_dependency_spec(
        "dependency_strength", "A dependency's mu+ over the window.", min
    )
    VIOLATIONS = _build_dependency_spec(
        "dependency_violation_ratio", "The fraction of events that violate a dependency (g3).", max
    )
    BORDER = MetricSpec("border_itemsets", "Minimal rare itemsets that occur in the window.")
    RULES = MetricSpec("rare_rules", "Candidate rare rules that recent events have completed.")
    GROUPS = MetricSpec("groups", "Values of group_by that have been seen.")
    ACTIVE_GROUPS = MetricSpec("active_groups", "Groups whose models are in memory.")
    LIMITS = MetricSpec(
        "limits_reached_total", "Times that a limit was reached.", ("limit",), MAX_REASON_SERIES
    )
    DETECTOR_ERRORS = MetricSpec(
        "detector_errors_total",
        "Exceptions that a detector raised.",
        ("detector",),
        MAX_REASON_SERIES,
    )
    MODEL_BYTES = MetricSpec("model_bytes", "The estimated memory use of the models.")
    STATE_BYTES = MetricSpec("state_bytes", "The size of the state directory.")

    PARTITIONS = MetricSpec("partitions", "On Ray, the partitions that need a worker.")
    RUNNING_WORKERS = MetricSpec(
        "running_workers", "On Ray, the workers that are processing events."
    )

    ATTEMPTS = _build_sink_spec("delivery_attempts_total", "Send attempts.")
    FAILURES = _build_sink_spec("delivery_failures_total", "Failed attempts, which are retried.")
    DELIVERED = _build_sink_spec(
        "delivered_total", "Records that a sink accepted, singly or in a digest."
    )
    DIGESTED = _build_sink_spec(
        "digested_total", "Alerts over the budget that were sent in a digest."
    )
    REFUSED = _build_sink_spec(
        "refused_total", "Invalid records for a sink, written to the log instead."
    )
    OUTBOX_DEPTH = _build_sink_spec("outbox_depth", "Outbox entries that a sink has not processed.")
    OVER_BUDGET = _build_sink_spec("over_budget_alerts", "Alerts queued by a sink's rate limit.")
    SINK_UP = MetricSpec("sink_up", "0 while a sink is failing.", ("sink",), MAX_SINK_SERIES, min)

    OMITTED_SERIES = MetricSpec("omitted_series", "Series omitted by a cardinality limit.")
