"""The counts of a run: events read, alerts raised and findings suppressed."""

from collections import Counter
from itertools import islice
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from streamrare.common.records import Alert
from streamrare.common.serialization import Stateful

MAX_SHAPES = 500
MAX_DAYS = 400


class Summary(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    events: int
    """Accepted, in all."""
    rejected: int
    in_window: int
    late: int
    future: int
    unstamped: int
    """Events without a time, where others have one."""
    unmatched_deletes: int
    warm_up: float
    """From 0 to 1."""
    time_field: str | None
    dependencies: int
    by_severity: dict[str, int]
    by_kind: dict[str, int]
    by_shape: dict[str, int]
    by_day: dict[str, int]
    held: dict[str, int]
    """Findings that raised no warning, by reason."""
    open_orders: int = 0
    """Orders that are waiting for more lines, and are not events yet."""
    limits: dict[str, int] = {}
    """By name of a limit in `model.limits`: how often it has been reached."""
    memory: int = 0
    """The estimated size of the model in bytes."""
    detector_errors: dict[str, int] = {}
    """By detector: how often it raised an exception, and so may have missed findings."""


class AlertCounters(Stateful):
    rejected_count: int
    by_severity: dict[str, int]
    by_kind: dict[str, int]
    by_shape: dict[str, int]
    by_day: dict[str, int]

    def __init__(self) -> None:
        self.rejected_count = 0
        self.by_severity, self.by_kind, self.by_shape, self.by_day = {}, {}, {}, {}

    def count_alert(self, alert: Alert, shape: str) -> None:
        if shape not in self.by_shape and len(self.by_shape) >= MAX_SHAPES:
            shape = "other"
        keys = [
            (self.by_severity, alert.severity),
            (self.by_kind, alert.kind),
            (self.by_shape, shape),
        ]
        if alert.time:
            keys.append((self.by_day, alert.time[:10]))
        for counts, key in keys:
            counts[key] = counts.get(key, 0) + 1
        if len(self.by_day) > MAX_DAYS:
            self.by_day = dict(islice(self.by_day.items(), 1, None))


def update_total_summary(total: Summary, before: Summary, after: Summary) -> Summary:
    """Return `total` with one group's summary changed from `before` to `after`.

    Counts are summed. Of `warm_up` and `time_field`, the total has the maximum.
    """
    values: dict[str, Any] = asdict(total)
    for name, old in asdict(before).items():
        if (new := getattr(after, name)) == old:
            continue
        if isinstance(new, dict):
            counts = Counter(values[name])
            counts.update(new)
            counts.subtract(old)
            values[name] = dict(sorted(counts.items()))
        elif isinstance(new, int):
            values[name] += new - old
        else:
            values[name] = max(filter(None, (values[name], new)), default=new)
    return Summary(**values)
