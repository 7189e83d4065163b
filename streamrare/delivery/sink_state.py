"""A sink's statistics, and the state that is stored with its outbox position."""

from typing import Any

from msgspec import Struct

from streamrare.delivery.rate_limit import RateLimiter
from streamrare.delivery.retries import RefusedRecord


class SinkStats(Struct):
    """One sink's counters since it was configured, and its current status."""

    attempts: int = 0
    failures: int = 0
    delivered: int = 0
    """Records that were sent individually."""
    digested: int = 0
    """Alerts that were sent in a digest."""
    refused: int = 0
    """Records that proved invalid for the sink, and were written to the log instead."""
    duplicates: int = 0
    """Records that the sink already had."""
    depth: int = 0
    """Outbox entries not yet passed, and refused records that await a retry."""
    held: int = 0
    """Alerts that are pending in the rate limiter."""
    error: str | None = None
    """Why the sink is failing, while it is."""
    is_rejecting: bool = False
    """The sink is reachable, but rejects the records, the URL or the credentials."""
    outage_seconds: int = 0
    """How long every attempt has failed for a reason other than a refusal."""


class SinkState(Struct, frozen=True, forbid_unknown_fields=True):
    """What a `SinkSender` stores as `SinkProgress.state`."""

    destination: str = ""
    """The checksum of the sink settings to which `sink_state` applies."""
    sink_state: Any = None
    """The result of `Sink.dump_state`."""
    rate_limiter: RateLimiter = RateLimiter()
    last_idle_position: int = 0
    """The last outbox position at which `rate_limiter` had no pending alert."""
    refused: tuple[RefusedRecord, ...] = ()
    """The retry queue."""

    @property
    def settled_position(self) -> int:
        """The outbox position up to which no record awaits the rate limiter or a retry."""
        if self.refused:
            return min(self.last_idle_position, self.refused[0].settled_position)
        return self.last_idle_position
