"""The alerts that have been reported, so that one cause makes one alert."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from streamrare.common.records import Item, Kind, Severity
from streamrare.common.serialization import Stateful
from streamrare.detectors.findings import AlertContent
from streamrare.detectors.formatting import format_event_count
from streamrare.encoding.masking.alerts import has_plaintext_secret
from streamrare.encoding.masking.masker import Masker

COOLDOWN_EVENTS = 20_000
"""A cause can be reported again once it has had no duplicate for this many events."""
MAX_REPORTED_ALERTS = 20_000
REMINDER_COUNTS = (10, 100, 1000, 10_000, 100_000)


class AlertDecision(NamedTuple):
    """An alert, without its event's time and position."""

    seq: int
    fingerprint: int
    severity: Severity
    surprise: float
    content: AlertContent
    shape: str
    repeats: int = 0


class ReportedAlert(Struct, forbid_unknown_fields=True):
    kind: Kind
    message: str
    items: tuple[Item, ...]
    reported_seq: int
    last_seq: int
    duplicates_since_alert: int = 0
    """Unlike `duplicates_since_warning`, it is reset by a reminder."""
    duplicates_since_warning: int = 0


class Deduplicator(Stateful):
    reported_alerts: dict[int, ReportedAlert]
    """By fingerprint, the least recently reported first."""
    fingerprints_by_key: dict[int, int]
    """By cause hash or deduplication key."""

    def __init__(self) -> None:
        self.reported_alerts = {}
        self.fingerprints_by_key = {}

    def find_fingerprint(self, keys: Iterable[int], seq: int | None = None) -> int:
        """Return the fingerprint of an alert that has one of `keys`, or 0.

        With `seq`, only an alert whose cooldown has not ended by that event counts.
        """
        for key in keys:
            fingerprint = self.fingerprints_by_key.get(key, 0)
            alert = self.reported_alerts.get(fingerprint)
            if alert is not None and (seq is None or seq - alert.last_seq < COOLDOWN_EVENTS):
                return fingerprint
        return 0

    def register_keys(self, fingerprint: int, keys: Iterable[int]) -> None:
        self.fingerprints_by_key |= dict.fromkeys(keys, fingerprint)

    def record_alert(self, decision: AlertDecision, keys: Iterable[int]) -> AlertDecision:
        """Store `decision` under `keys`, and return it with the duplicates since its last alert."""
        previous = self.reported_alerts.pop(decision.fingerprint, None)
        content = decision.content
        self.reported_alerts[decision.fingerprint] = ReportedAlert(
            content.kind, content.message, content.items, decision.seq, decision.seq
        )
        self.register_keys(decision.fingerprint, keys)
        return decision._replace(repeats=previous.duplicates_since_alert if previous else 0)

    def record_duplicate(self, fingerprint: int, seq: int) -> None:
        """Count a duplicate of the alert with `fingerprint`, at most once per event `seq`."""
        alert = self.reported_alerts.get(fingerprint)
        if alert is not None and alert.last_seq < seq:
            alert.last_seq = seq
            alert.duplicates_since_alert += 1
            alert.duplicates_since_warning += 1

    def generate_reminder(self, fingerprint: int, seq: int) -> Iterator[AlertDecision]:
        """Yield an `info` alert if event `seq` brought the duplicates to one of REMINDER_COUNTS."""
        alert = self.reported_alerts.get(fingerprint)
        if not alert or not alert.duplicates_since_alert or alert.last_seq != seq:
            return
        if (count := alert.duplicates_since_warning) in REMINDER_COUNTS:
            events = format_event_count(count)
            message = f"{events} more since event {alert.reported_seq:,}: {alert.message}"
            content = AlertContent(alert.kind, message, alert.items, {"count": count}, ())
            repeats, alert.duplicates_since_alert = alert.duplicates_since_alert, 0
            yield AlertDecision(seq, fingerprint, "info", 0.0, content, "repeats", repeats)

    def discard_plaintext(self, masker: Masker) -> None:
        """Forget the alerts that quote a value which `masker` masks. Their fingerprints change."""
        self._retain_alerts(
            (fingerprint, alert)
            for fingerprint, alert in self.reported_alerts.items()
            if not has_plaintext_secret(masker, alert.items, alert.message)
        )

    def evict_oldest(self) -> None:
        """Forget the older half of the alerts, if there are too many alerts or keys."""
        alerts, key_count = self.reported_alerts, len(self.fingerprints_by_key)
        if len(alerts) > MAX_REPORTED_ALERTS or key_count > 10 * MAX_REPORTED_ALERTS:
            self._retain_alerts(islice(alerts.items(), len(alerts) // 2, None))

    def _retain_alerts(self, alerts: Iterable[tuple[int, ReportedAlert]]) -> None:
        self.reported_alerts = dict(alerts)
        self.fingerprints_by_key = {
            key: fingerprint
            for key, fingerprint in self.fingerprints_by_key.items()
            if fingerprint in self.reported_alerts
        }
