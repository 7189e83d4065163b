"""Counters for the resource limits that a model has reached."""

import logging
from typing import Literal

from streamrare.common.serialization import Stateful

log = logging.getLogger("streamrare")

type LimitName = Literal[
    "value_length",
    "event_items",
    "fields",
    "pattern_size",
    "rule_search",
    "dependencies",
    "habits",
    "open_orders",
    "late_lines",
    "history",
    "memory",
]

LIMIT_DESCRIPTIONS: dict[LimitName, str] = {
    "value_length": "long values shortened",
    "event_items": "events refused for having too many items",
    "fields": "values gathered under a map's one field",
    "pattern_size": "times that the size of patterns was lowered",
    "rule_search": "wide events searched for only some rules",
    "dependencies": "times that some dependencies went unwatched",
    "habits": "habits forgotten for lack of room",
    "open_orders": "orders closed early for lack of room",
    "late_lines": "lines that came after their order had closed",
    "history": "derived values left out for lack of history",
    "memory": "events that left the window early",
}
"""What each counter counts, as shown in the summary, the log and the JSON API."""


class LimitCounters(Stateful):
    counts: dict[str, int]

    def __init__(self) -> None:
        self.counts = {}

    def get_totals(self) -> dict[str, int]:
        """Return the count of every limit, including zeros."""
        return {name: self.counts.get(name, 0) for name in LIMIT_DESCRIPTIONS}

    def record_hit(self, limit: LimitName, count: int, warning: str | None = None) -> None:
        """Add `count` to `limit`. Log `warning` at first, and whenever the total gains a digit."""
        if count:
            previous_total = self.counts.get(limit, 0)
            total = self.counts[limit] = previous_total + int(count)
            is_logged = not previous_total or len(str(total)) > len(str(previous_total))
            if warning and is_logged:
                log.warning("%s (%s so far: %s)", warning, LIMIT_DESCRIPTIONS[limit], f"{total:,}")
