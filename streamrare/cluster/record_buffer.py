"""Buffers a worker's alerts and rejects until every sink has received them."""

import threading
from collections import deque
from collections.abc import Sequence

from msgspec import Struct

from streamrare.common.records import Alert, Reject
from streamrare.storage.outbox import OutboxRecord, StoredRecord, get_record_offset


class BufferedRecord(
    StoredRecord, frozen=True, rename={"max_offset": "reach", "end_offset": "before"}
):
    """An alert or a reject, with the positions that deduplicate and acknowledge it."""

    number: int
    max_offset: int
    """The highest input offset of this record and the earlier ones of its kind."""
    end_offset: int
    """The record was raised by the input below this offset."""


class RecordBufferState(
    Struct,
    frozen=True,
    forbid_unknown_fields=True,
    rename={"last_number": "last", "max_offset": "reach", "records": "kept"},
):
    last_number: int = 0
    max_offset: int = -1
    records: tuple[BufferedRecord, ...] = ()


class RecordBuffer:
    """Only the loop's thread adds records. Any thread may read or trim them."""

    def __init__(self, state: RecordBufferState, delivered_offset: int) -> None:
        self.last_number = state.last_number
        self._max_offset = state.max_offset
        self._delivered_offset = 0
        self._records = deque(state.records)
        self._max_offsets_by_id = {id(b.record): b.max_offset for b in state.records}
        self._lock = threading.Lock()
        self.trim_delivered(delivered_offset)

    def add(self, records: Sequence[OutboxRecord], end_offset: int) -> list[OutboxRecord]:
        """Number and buffer the `records` of the batch that ends before `end_offset`.

        Return them in buffer order, or an empty list if that batch was already delivered.
        """
        # The order of rejects depends on the batch boundaries, so sort them.
        rejects = sorted((r for r in records if isinstance(r, Reject)), key=get_record_offset)
        alerts = [record for record in records if isinstance(record, Alert)]
        with self._lock:
            added = []
            for alert in alerts:
                # An order is evaluated long after its last line, so offsets can decrease.
                self._max_offset = max(self._max_offset, get_record_offset(alert))
                number = self._allocate_number()
                added.append(BufferedRecord(number, self._max_offset, end_offset, alert=alert))
            for reject in rejects:
                number, offset = self._allocate_number(), get_record_offset(reject)
                added.append(BufferedRecord(number, offset, end_offset, reject=reject))
            if end_offset <= self._delivered_offset:
                return []
            self._records += added
            self._max_offsets_by_id.update((id(b.record), b.max_offset) for b in added)
        return [buffered.record for buffered in added]

    def skip_to_offset(self, offset: int) -> None:
        """Record that an earlier run raised the alerts below `offset`."""
        self._max_offset = max(self._max_offset, offset - 1)

    def get_max_offset(self, record: OutboxRecord) -> int:
        """Return the `max_offset` of `record`, or -1 if it was delivered and trimmed."""
        return self._max_offsets_by_id.get(id(record), -1)

    def read_after(self, number: int) -> list[BufferedRecord]:
        """Return the buffered records whose numbers exceed `number`, oldest first."""
        with self._lock:
            count = min(self.last_number - number, len(self._records))
            return [self._records[index] for index in range(-count, 0)]

    def trim_delivered(self, delivered_offset: int) -> None:
        """Drop the records of the input below `delivered_offset`, which every sink has."""
        with self._lock:
            self._delivered_offset = max(self._delivered_offset, delivered_offset)
            while self._records and self._records[0].end_offset <= delivered_offset:
                del self._max_offsets_by_id[id(self._records.popleft().record)]

    def dump_state(self) -> RecordBufferState:
        with self._lock:
            return RecordBufferState(self.last_number, self._max_offset, tuple(self._records))

    def _allocate_number(self) -> int:
        self.last_number += 1
        return self.last_number
