"""A sink's hourly rate limit: which alerts are sent individually, and which in a digest."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from streamrare.common.records import Alert
from streamrare.delivery.digest import Digest, DigestCount, build_digest_from_counts, get_priority

HOUR_SECONDS = 3600.0
MAX_CRITICAL_DELAY_SECONDS = 60.0
"""How long an ongoing backlog may delay a critical alert."""


class RateLimiter(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The pending alerts of a sink, and the times of its recent messages.

    It is immutable, so after a failed send the caller simply keeps the previous value.
    """

    per_hour: int = 0
    """The sink's `budget`; 0 for no limit."""
    send_times: tuple[tuple[float, bool], ...] = ()
    """For each message of the last hour, its time and whether it was critical."""
    counts: tuple[DigestCount, ...] = ()
    """The number of pending alerts by severity and kind."""
    pending_alerts: tuple[Alert, ...] = ()
    """In descending order of priority."""
    last_alert_id: str = ""
    pending_since: float = 0.0
    is_catching_up: bool = False
    """Whether any pending alert is from a backlog, so that all are sent as one digest."""

    @property
    def pending_count(self) -> int:
        return sum(entry.count for entry in self.counts)

    def enqueue(self, alerts: Sequence[Alert], now: float, *, is_backlog: bool) -> Self:
        """Return a limiter in which `alerts` are also pending. `is_backlog` forces a digest."""
        if not alerts:
            return self
        pending = sorted((*self.pending_alerts, *alerts), key=get_priority, reverse=True)
        return replace(
            self,
            counts=self._adjust_counts(alerts, +1),
            pending_alerts=tuple(pending),
            last_alert_id=alerts[-1].id,
            pending_since=self.pending_since if self.pending_count else now,
            is_catching_up=self.is_catching_up or is_backlog,
        )

    def dequeue(
        self,
        now: float,
        *,
        is_behind: bool = False,
        is_closing: bool = False,
        is_full: bool = False,
    ) -> tuple[Alert | Digest | None, Self]:
        """Return the message that may be sent `now`, or None, and the limiter after that send.

        `is_behind`: the backlog continues, so only an overdue critical alert triggers a message.
        `is_closing`: no alert will follow, so the quota is not paced and a digest takes the rest.
        `is_full`: no more alerts can be enqueued, so a digest may exceed the limit.
        """
        if not self.pending_count:
            return None, self
        if now >= self.pending_since + HOUR_SECONDS or not self.per_hour:
            return self._flush_digest()
        is_overdue = now >= self.pending_since + MAX_CRITICAL_DELAY_SECONDS
        for is_critical, alerts in groupby(self.pending_alerts, _is_critical):
            alert = next(alerts)
            if is_behind and not (is_critical and is_overdue):
                return self._flush_digest() if is_full else (None, self)
            if self._has_quota(now, is_critical, is_paced=not is_closing):
                recent = (sent for sent in self.send_times if sent[0] > now - HOUR_SECONDS)
                limiter = replace(self, send_times=(*recent, (now, is_critical)))
                if self.is_catching_up:
                    return limiter._flush_digest()
                return alert, limiter._remove_alert(alert)
        return self._flush_digest() if is_closing or is_full else (None, self)

    def _has_quota(self, now: float, is_critical: bool, is_paced: bool) -> bool:
        """Return whether a message may be sent `now`. Critical alerts have a separate quota."""
        times = [
            time
            for time, was_critical in self.send_times
            if was_critical == is_critical and time > now - HOUR_SECONDS
        ]
        remaining_count = self.per_hour - len(times)
        if remaining_count <= 0:
            return False
        if remaining_count > len(times) or not is_paced:
            return True
        # The second half of the quota is spread over the rest of the hour. Otherwise the first
        # alerts of a flood would use all of it, whatever the priority of the later ones.
        return now >= times[-1] + (times[0] + HOUR_SECONDS - times[-1]) / (remaining_count + 1)

    def _remove_alert(self, alert: Alert) -> Self:
        pending = tuple(other for other in self.pending_alerts if other is not alert)
        return replace(self, counts=self._adjust_counts([alert], -1), pending_alerts=pending)

    def _flush_digest(self) -> tuple[Alert | Digest, Self]:
        """Return one message for all pending alerts, and a limiter with none."""
        emptied = type(self)(self.per_hour, self.send_times)
        if self.pending_count == len(self.pending_alerts) == 1:
            return self.pending_alerts[0], emptied
        cause = "while catching up" if self.is_catching_up else "over the hourly budget"
        digest = build_digest_from_counts(
            self.counts, self.pending_alerts, self.last_alert_id, cause
        )
        return digest, emptied

    def _adjust_counts(self, alerts: Iterable[Alert], increment: int) -> tuple[DigestCount, ...]:
        counts = Counter({(entry.severity, entry.kind): entry.count for entry in self.counts})
        for alert in alerts:
            counts[alert.severity, alert.kind] += increment
        return tuple(DigestCount(*key, count) for key, count in counts.items() if count)


def _is_critical(alert: Alert) -> bool:
    return alert.severity == "critical"
