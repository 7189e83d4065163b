"""The outbox: the queue of alerts and rejects between the processing loop and the sinks."""

import threading
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, Self

from msgspec import Struct

from streamrare.common.records import Alert, Reject

type TimeSource = Callable[[], float]
"""A clock in seconds. The outbox and the sinks use wall time since the epoch."""
type OutboxRecord = Alert | Reject

MAX_RAW_BYTES = 256 << 20
"""The limit on the raw bytes of rejects in a `MemoryOutbox`. One reject may have megabytes."""


class StoredRecord(
    Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """The base of Structs that store an `OutboxRecord`, since msgspec cannot decode that union.

    Exactly one of `alert` and `reject` is set.
    """

    alert: Alert | None = None
    reject: Reject | None = None

    @classmethod
    def from_record(cls, record: OutboxRecord, *fields: Any) -> Self:
        """Return an instance that stores `record`, with the subclass's own `fields`."""
        if isinstance(record, Alert):
            return cls(*fields, alert=record)
        return cls(*fields, reject=record)

    @property
    def record(self) -> OutboxRecord:
        record = self.alert or self.reject
        assert record is not None
        return record


class OutboxEntry(Struct, frozen=True):
    """A record, its number, and the wall time at which it was appended."""

    number: int
    added_at: float
    record: OutboxRecord


class SinkProgress(Struct, frozen=True, forbid_unknown_fields=True):
    """How far one sink has consumed the outbox."""

    position: int = 0
    """The number of the last entry that was sent, filtered out, or moved into `state`."""
    state: Any = None
    """JSON values that the sink needs to resume."""
    settled_position: int = 0
    """The number up to which no record awaits a digest or a retry."""


class Outbox(Protocol):
    """Entries numbered 1, 2, 3... with no gaps. Each implementation has its own way to append.

    Every method must be atomic and thread-safe. An entry is visible only once it is committed,
    and its number is never reused. Each sink's progress has one writer at a time. An exception
    from any method ends the run.
    """

    @property
    def identity(self) -> str:
        """A random id that changes only when the numbering restarts."""

    def wait_for_capacity(self, timeout: float) -> bool:
        """Return whether it can take one more batch of any size within `timeout` seconds."""

    def get_last_number(self) -> int:
        """Return the number of the newest entry, even if it was trimmed, or 0."""

    def read(self, after: int, limit: int) -> Sequence[OutboxEntry]:
        """Return the first `limit` untrimmed entries whose number is above `after`."""

    def load_progress(self, label: str) -> SinkProgress:
        """Return the last saved progress of the sink `label`, or `SinkProgress()`."""

    def save_progress(self, label: str, progress: SinkProgress) -> None:
        """Store the `progress` of the sink `label` atomically, before returning."""

    def trim(self, position: int) -> None:
        """Allow the entries up to `position`, which every sink has passed, to be deleted."""


class MemoryOutbox:
    """The `Outbox` of a run without stored state. It is full at `capacity` entries."""

    def __init__(self, capacity: int = 50_000, clock: TimeSource = time.time) -> None:
        self.identity = uuid.uuid4().hex
        self._capacity = capacity
        self._clock = clock
        self._entries: list[OutboxEntry] = []
        self._trimmed_number = self._raw_bytes = 0
        self._progress: dict[str, SinkProgress] = {}
        self._condition = threading.Condition()

    def append(self, records: Sequence[OutboxRecord]) -> None:
        """Append `records`, even if that exceeds the capacity."""
        with self._condition:
            now = self._clock()
            numbered = enumerate(records, self.get_last_number() + 1)
            self._entries += (OutboxEntry(number, now, record) for number, record in numbered)
            self._raw_bytes += _count_raw_bytes(records)

    def wait_for_capacity(self, timeout: float) -> bool:
        with self._condition:
            return self._condition.wait_for(self._has_capacity, timeout)

    def get_last_number(self) -> int:
        with self._condition:
            return self._trimmed_number + len(self._entries)

    def read(self, after: int, limit: int) -> Sequence[OutboxEntry]:
        with self._condition:
            start = max(after - self._trimmed_number, 0)
            return self._entries[start : start + limit]

    def load_progress(self, label: str) -> SinkProgress:
        return self._progress.get(label, SinkProgress())

    def save_progress(self, label: str, progress: SinkProgress) -> None:
        self._progress[label] = progress

    def trim(self, position: int) -> None:
        with self._condition:
            if position > self._trimmed_number:
                trimmed = self._entries[: position - self._trimmed_number]
                del self._entries[: len(trimmed)]
                self._raw_bytes -= _count_raw_bytes(entry.record for entry in trimmed)
                self._trimmed_number = position
                self._condition.notify_all()

    def _has_capacity(self) -> bool:
        return len(self._entries) < self._capacity and self._raw_bytes < MAX_RAW_BYTES


def _count_raw_bytes(records: Iterable[OutboxRecord]) -> int:
    return sum(len(record.raw) for record in records if isinstance(record, Reject))


class PartitionReplay(NamedTuple):
    """What the Kafka sink needs to skip the records that a restarted worker produces again."""

    partition_name: str
    """Unique among the partitions of one monitor."""
    replay_id: str
    """Equal for all runs whose records are deduplicated against each other."""
    get_max_offset: Callable[[OutboxRecord], int]
    """Returns the running maximum of the input offsets of records of one type, at a record."""


class ReplayOutbox(MemoryOutbox):
    """The outbox of a cluster worker, which replays its partition from a checkpoint on restart."""

    def __init__(self, replay: PartitionReplay) -> None:
        super().__init__()
        self.replay = replay


def get_record_offset(record: OutboxRecord) -> int:
    """Return the Kafka offset of the event of `record`, or of the last line of its order."""
    source = record.source or {}
    return int(source.get("last_offset", source.get("offset", 0)))
