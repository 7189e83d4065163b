"""The outbox in a state directory. A failing sink blocks nothing until the outbox is full."""

import logging
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from streamrare.storage.database import SINK_PROGRESS_PREFIX, StateDatabase, compress_blob
from streamrare.storage.outbox import OutboxEntry, OutboxRecord, SinkProgress, StoredRecord

log = logging.getLogger(__name__)

MAX_OUTBOX_BYTES = 1 << 30
"""About two million alerts."""
_RANGE_NAME = "outbox"
_PAGE_ENTRIES = 1000


class OutboxRange(
    Struct,
    frozen=True,
    forbid_unknown_fields=True,
    rename={"trimmed_number": "trimmed", "last_number": "last"},
):
    """The outbox contains the entries with `trimmed_number` < number <= `last_number`."""

    identity: str
    trimmed_number: int = 0
    last_number: int = 0


class OutboxRow(StoredRecord, frozen=True, rename={"added_at": "added"}):
    """The stored form of an `OutboxEntry`, whose number is the row's primary key."""

    added_at: float


class DiskOutbox:
    """An `Outbox` in SQLite. The constructor reads every entry, to detect corruption early."""

    def __init__(self, database: StateDatabase) -> None:
        self._database = database
        stored_range = self._load_range()
        self.identity = stored_range.identity
        self._last_number = stored_range.last_number
        self._synced_number = 0
        self._size_bytes = self._count_bytes_through(self._last_number)
        for after in range(stored_range.trimmed_number, self._last_number, _PAGE_ENTRIES):
            numbers = [entry.number for entry in self.read(after, _PAGE_ENTRIES)]
            if numbers != list(range(after + 1, min(after + _PAGE_ENTRIES, self._last_number) + 1)):
                raise database.build_corruption_error("alerts are missing")

    @contextmanager
    def append_in_transaction(self, records: Sequence[OutboxRecord]) -> Iterator[None]:
        """Run the body and append `records` in one transaction."""
        with self._database.transaction():
            yield
            now = time.time()
            for number, record in enumerate(records, self._last_number + 1):
                data = _encode_row(record, now)
                self._database.execute("INSERT INTO outbox VALUES (?, ?)", number, data)
                self._size_bytes += len(data)
            if records:
                self._update_range(last_number=self._last_number + len(records))
        self._last_number += len(records)

    def wait_for_capacity(self, timeout: float) -> bool:
        if self._size_bytes >= MAX_OUTBOX_BYTES:
            time.sleep(timeout)
        return self._size_bytes < MAX_OUTBOX_BYTES

    def get_last_number(self) -> int:
        return self._last_number

    def read(self, after: int, limit: int) -> Sequence[OutboxEntry]:
        last_number = self._last_number
        if after >= last_number:  # An idle sink does not take the connection's lock.
            return []
        if last_number > self._synced_number:  # No sink may see what a power failure could undo.
            self._database.sync()
            self._synced_number = last_number
        query = "SELECT * FROM outbox WHERE number > ? AND number <= ? ORDER BY number LIMIT ?"
        rows = self._database.execute(query, after, last_number, limit)
        return [self._decode_entry(number, data) for number, data in rows]

    def load_progress(self, label: str) -> SinkProgress:
        return self._database.get(SINK_PROGRESS_PREFIX + label, SinkProgress) or SinkProgress()

    def save_progress(self, label: str, progress: SinkProgress) -> None:
        self._database.put(SINK_PROGRESS_PREFIX + label, progress)
        self._database.sync()

    def trim(self, position: int) -> None:
        with self._database.transaction():
            self._size_bytes -= self._count_bytes_through(position)
            self._database.execute("DELETE FROM outbox WHERE number <= ?", position)
            self._update_range(trimmed_number=max(position, self._load_range().trimmed_number))

    def rewrite_records(self, transform: Callable[[OutboxRecord], OutboxRecord]) -> None:
        """Replace each stored record with the result of `transform`."""
        for after in range(self._load_range().trimmed_number, self._last_number, _PAGE_ENTRIES):
            with self._database.transaction():
                for entry in self.read(after, _PAGE_ENTRIES):
                    if (record := transform(entry.record)) != entry.record:
                        data = _encode_row(record, entry.added_at)
                        statement = "UPDATE outbox SET data = ? WHERE number = ?"
                        self._database.execute(statement, data, entry.number)
        self._size_bytes = self._count_bytes_through(self._last_number)

    def retain_sinks(self, labels: Collection[str]) -> None:
        """Delete the progress of sinks not in `labels`. Warn if one has undelivered records."""
        for name in self._database.list_names(SINK_PROGRESS_PREFIX):
            if (label := name.removeprefix(SINK_PROGRESS_PREFIX)) in labels:
                continue
            settled_position = self.load_progress(label).settled_position
            position = max(settled_position, self._load_range().trimmed_number)
            if count := self._last_number - position:
                log.warning("sink %s was removed with up to %d records undelivered", label, count)
            self._database.delete(name)

    def _count_bytes_through(self, position: int) -> int:
        query = "SELECT total(length(data)) FROM outbox WHERE number <= ?"
        [(total_bytes,)] = self._database.execute(query, position)
        return int(total_bytes)

    def _decode_entry(self, number: int, data: bytes) -> OutboxEntry:
        row = self._database.decode_blob(data, OutboxRow)
        return OutboxEntry(number, row.added_at, row.record)

    def _load_range(self) -> OutboxRange:
        """Return the stored range. For a new outbox, create it with a random identity."""
        stored_range = self._database.get(_RANGE_NAME, OutboxRange)
        if stored_range is None:
            stored_range = OutboxRange(uuid.uuid4().hex)
            self._database.put(_RANGE_NAME, stored_range)
        return stored_range

    def _update_range(self, **changes: int) -> None:
        self._database.put(_RANGE_NAME, replace(self._load_range(), **changes))


def _encode_row(record: OutboxRecord, added_at: float) -> bytes:
    return compress_blob(msgspec.json.encode(OutboxRow.from_record(record, added_at)))
