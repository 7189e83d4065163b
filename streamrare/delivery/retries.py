"""Records that a sink refused, kept until it accepts them or they prove invalid.

A refusal such as HTTP 400 does not say whether the record or the sink is at fault. A record is
invalid only if the sink refuses it again directly after accepting another one.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from streamrare.storage.outbox import OutboxRecord, StoredRecord

MAX_QUEUED_RECORDS = 1000
"""At this queue length the sink gets no new records, which wait in the outbox."""
ATTEMPTS_PER_ROUND = 3
"""Attempts after each acceptance, since one faulty backend of several refuses only some."""
MAX_FAILED_ROUNDS = 3
"""Including the first refusal. One is not enough: a broken sink may accept a single record."""


class RefusedRecord(StoredRecord, frozen=True):
    """The stored form of a record in the retry queue."""

    settled_position: int
    """An outbox position before the record's entry."""


@dataclass(eq=False)
class _RetryEntry:
    stored: RefusedRecord
    remaining_attempts: int = 1
    """Refusals of this record alone that complete the current round; 0 between rounds."""
    failed_rounds: int = 0


class RetryQueue:
    """Refused records in their original order. Refused batches are bisected to single records."""

    def __init__(self, stored: Iterable[RefusedRecord]) -> None:
        self._entries = [_RetryEntry(record) for record in stored]
        self._max_batch_size: int | None = None
        self._probe_count = 0

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def is_full(self) -> bool:
        return len(self._entries) >= MAX_QUEUED_RECORDS

    def dump_state(self) -> tuple[RefusedRecord, ...]:
        """Return the records in the form that the constructor takes."""
        return tuple(entry.stored for entry in self._entries)

    def add_records(self, records: Iterable[OutboxRecord], settled_position: int) -> None:
        """Append `records`, whose outbox entries all come after `settled_position`."""
        self._entries += (
            _RetryEntry(RefusedRecord.from_record(record, settled_position)) for record in records
        )

    def select_due_records(self) -> list[OutboxRecord]:
        """Return the records to send without delay: those with an incomplete round."""
        due_records = [entry.stored.record for entry in self._entries if entry.remaining_attempts]
        return due_records[: self._max_batch_size]

    def select_probe_record(self) -> OutboxRecord:
        """Return the next record, in rotation, with which to test whether the sink recovered."""
        self._probe_count += 1
        return self._entries[(self._probe_count - 1) % len(self._entries)].stored.record

    def record_acceptance(self, records: Sequence[OutboxRecord]) -> None:
        """Remove the accepted `records`, if queued, and start a new round for all others."""
        accepted_ids = set(map(id, records))
        self._entries = [
            queued for queued in self._entries if id(queued.stored.record) not in accepted_ids
        ]
        self._max_batch_size = None
        for entry in self._entries:
            entry.remaining_attempts = ATTEMPTS_PER_ROUND if entry.failed_rounds else 1

    def record_refusal(self, records: Sequence[OutboxRecord]) -> OutboxRecord | None:
        """Count a refusal of the queued `records`. Remove and return one that proved invalid."""
        self._max_batch_size = max(len(records) // 2, 1)
        if len(records) != 1:
            return None
        entry = next(queued for queued in self._entries if queued.stored.record is records[0])
        if not entry.remaining_attempts:
            return None
        entry.remaining_attempts -= 1
        if entry.remaining_attempts:
            return None
        entry.failed_rounds += 1
        # If it is the only record that the sink refuses, one round less is evidence enough.
        if entry.failed_rounds < MAX_FAILED_ROUNDS - (len(self._entries) == 1):
            return None
        self._entries.remove(entry)
        return records[0]


class ExponentialBackoff:
    """A delay that doubles with each consecutive failure, or a longer one that the sink sets."""

    def __init__(self, initial_seconds: float, max_seconds: float) -> None:
        self._initial_seconds = initial_seconds
        self._max_seconds = max_seconds
        self.record_success()

    def record_success(self) -> None:
        """End the outage, and reset all delays."""
        self._failing_since: float | None = None
        self._failed_at = self._delay_seconds = self._retry_after_seconds = 0.0

    def record_failure(self, now: float, retry_after: float) -> None:
        """Double the delay from `now`. `retry_after` is the delay that the sink requested, or 0."""
        if self._failing_since is None:
            self._failing_since = now
        self._failed_at = now
        self._delay_seconds = min(
            2 * self._delay_seconds or self._initial_seconds, self._max_seconds
        )
        self._retry_after_seconds = retry_after

    def reset_delay(self) -> None:
        """Reset the exponential delay, but not one that the sink requested."""
        self._delay_seconds = 0.0

    def get_remaining_seconds(self, now: float) -> float:
        """Return the time from `now` until the next attempt is allowed."""
        if now < self._failed_at:  # The clock was set back.
            return 0.0
        return max(self._failed_at + max(self._delay_seconds, self._retry_after_seconds) - now, 0.0)

    def get_outage_seconds(self, now: float) -> float:
        """Return the time from the first of the consecutive failures until `now`, or 0."""
        return 0.0 if self._failing_since is None else now - self._failing_since
