"""The interface between a `SinkSender` and its sink."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from streamrare.common.records import Alert, Reject
from streamrare.config.kafka import KafkaSettings
from streamrare.delivery.digest import Digest
from streamrare.storage.outbox import Outbox, SinkProgress, TimeSource

type SinkMessage = Alert | Digest | Reject

MAX_BATCH_RECORDS = 256
"""The limit on records sent between two saves of progress, and so in doubt after a crash."""


class SinkContext(NamedTuple):
    """The values that all sinks of a run share."""

    outbox: Outbox
    monitor_name: str
    kafka: KafkaSettings
    clock: TimeSource
    may_resume: bool = True
    """Whether the run may continue an earlier one, as opposed to repeating it."""


class Sink:
    """A destination, used by one thread. After a SinkDownError it is closed and later reopened."""

    max_batch_size = MAX_BATCH_RECORDS
    has_queued_retries = False
    """Set before each `send`: whether refused records await a retry, so that order is not kept."""

    def open(self, progress: SinkProgress) -> int:
        """Connect, recover from any crash after `progress`, and return the position to resume from.

        `progress.state` is the last stored result of `dump_state`, or None.
        """
        return progress.position

    def send(self, messages: Sequence[SinkMessage], position: int) -> int:
        """Deliver `messages`, which end at outbox `position`. Return how many were not duplicates.

        Raise SinkDownError to have them retried, RefusedError if one may be invalid, or
        DeliveryError to end the run.
        """
        raise NotImplementedError

    def run_maintenance(self) -> None:
        """Do periodic work. Called before each send, and every second when idle."""

    def dump_state(self) -> Any:
        """Return JSON values to store with the position, for `open`."""

    def close(self) -> None:
        """Close any connection."""
