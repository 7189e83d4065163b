"""The recent alerts that the dashboard lists."""

import threading
from collections import deque
from collections.abc import Iterable
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from streamrare.common.records import SEVERITIES, Alert, Severity
from streamrare.observer import ValueStore
from streamrare.storage.store import RECENT_ALERT_PREFIX
from streamrare.web.queries import AlertsQuery
from streamrare.web.schemas import AlertHistoryEntry, AlertsResponse

MAX_ALERTS_PER_SEVERITY = 2000
MAX_ALERT_BYTES = 16_000


class AlertHistory:
    """A ring buffer per severity, so that a flood of minor alerts cannot evict a critical one.

    The loop's thread adds alerts, and any thread may read them.
    """

    def __init__(self, capacity: int = MAX_ALERTS_PER_SEVERITY) -> None:
        self._capacity = capacity
        self._entries: dict[Severity, deque[AlertHistoryEntry]] = {
            severity: deque(maxlen=capacity) for severity in SEVERITIES
        }
        self._totals = dict.fromkeys(SEVERITIES, 0)
        self._lock = threading.Lock()

    def load(self, store: ValueStore) -> None:
        """Restore the entries of earlier runs."""
        stored = store.get_values(RECENT_ALERT_PREFIX, tuple[int, AlertHistoryEntry])
        with self._lock:
            for total, entry in sorted(stored, key=lambda pair: pair[0]):
                self._entries[entry.alert.severity].append(entry)
                self._totals[entry.alert.severity] = total

    def add(
        self, sent: Iterable[Alert], silenced: Iterable[Alert], now: float, store: ValueStore
    ) -> None:
        """Append one step's alerts in `seq` order, and persist them in their ring buffer slots."""
        alerts = [(alert, False) for alert in sent] + [(alert, True) for alert in silenced]
        slots = {}
        with self._lock:
            for alert, is_silenced in sorted(alerts, key=lambda pair: pair[0].seq):
                self._totals[alert.severity] += 1
                number = sum(self._totals.values())
                entry = AlertHistoryEntry(number, now, is_silenced, _truncate_alert(alert))
                self._entries[alert.severity].append(entry)
                total = self._totals[alert.severity]
                key = f"{RECENT_ALERT_PREFIX}{alert.severity} {total % self._capacity}"
                slots[key] = total, entry
        store.put_values(slots)

    def read(self, query: AlertsQuery) -> AlertsResponse:
        """Return the first page of the entries that match `query`, oldest first."""
        entries: list[AlertHistoryEntry] = []
        with self._lock:
            for severity in SEVERITIES[SEVERITIES.index(query.severity) :]:
                newest_first = reversed(self._entries[severity])
                entries += takewhile(lambda entry: entry.number > query.after, newest_first)
            last_number = sum(self._totals.values())
            evicted_counts = {s: self._totals[s] - len(self._entries[s]) for s in SEVERITIES}
        matches = [entry for entry in entries if _matches_query(entry.alert, query)]
        page = sorted(matches, key=lambda entry: entry.number)[: query.limit]
        has_more = len(matches) > query.limit
        cursor = page[-1].number if has_more else last_number
        return AlertsResponse(page, cursor, has_more, self._capacity, evicted_counts)


def _matches_query(alert: Alert, query: AlertsQuery) -> bool:
    fields = (*(item.field for item in alert.items), *alert.evidence.get("fields", ()))
    return (
        query.kind in (None, alert.kind)
        and query.group in (None, alert.group)
        and query.field in (None, *fields)
    )


def _truncate_alert(alert: Alert) -> Alert:
    """Shrink an alert that exceeds MAX_ALERT_BYTES. The sinks receive the original."""
    if len(msgspec.json.encode(alert)) <= MAX_ALERT_BYTES:
        return alert
    return replace(
        alert,
        message=alert.message[:2000],
        items=tuple(item for item in alert.items[:20] if len(str(item)) <= 300),
        evidence={"omitted": "too large to keep for the page; the sinks have all of it"},
    )
