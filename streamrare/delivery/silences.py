"""Matching of silences against alerts."""

from collections.abc import Iterable

from streamrare.common.records import Alert
from streamrare.config.silences import Silence


def find_matching_silence(silences: Iterable[Silence], alert: Alert, now: float) -> Silence | None:
    """Return the first silence that matches `alert` at `now`, in seconds since the epoch."""
    for silence in silences:
        if _matches_alert(silence, alert) and not silence.is_expired(now):
            return silence
    return None


def _matches_alert(silence: Silence, alert: Alert) -> bool:
    if silence.kind not in (None, alert.kind):
        return False
    if silence.fingerprint not in (None, alert.fingerprint):
        return False
    if silence.group not in (None, alert.group):
        return False
    if silence.field is None and silence.value is None:
        return True
    if silence.value is None and silence.field in alert.evidence.get("fields", ()):
        return True
    return any(
        silence.field in (None, item.field) and silence.value in (None, item.value)
        for item in alert.items
    )
