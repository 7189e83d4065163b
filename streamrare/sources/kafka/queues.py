"""Records that have been fetched but not yet returned."""

from bisect import bisect_left
from collections.abc import Mapping
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from kafka import TopicPartition

from streamrare.common.arrays import FloatArray, IntArray
from streamrare.sources.source import BATCH_BYTES, BATCH_RECORDS

type KafkaRecord = Any
type Offsets = Mapping[TopicPartition, int]

_get_offset = attrgetter("offset")
_get_size = attrgetter("serialized_value_size")


class FetchLimits(NamedTuple):
    """How far each partition is to be read."""

    end_offsets: Offsets
    """Each partition is known to have records up to this offset, so they are waited for."""
    stop_offsets: Offsets | None = None
    """If set, no record from it on is returned, and none beyond `end_offsets` is examined."""


class RecordQueue:
    """The fetched records of one partition, in offset order."""

    def __init__(self, fetch_offset: int) -> None:
        self.fetch_offset = fetch_offset
        """The offset after all that has been fetched."""
        self.records: list[KafkaRecord] = []
        self.sizes: IntArray = np.zeros(0, np.int64)
        self.times: FloatArray = np.zeros((2, 0))
        """The event times and the timestamps of as many records as the merge has examined."""

    @property
    def next_offset(self) -> int:
        """The offset from which reading resumes."""
        return self.records[0].offset if self.records else self.fetch_offset

    def append_records(self, records: list[KafkaRecord]) -> None:
        """Append the non-empty `records`, and advance `fetch_offset` past them."""
        sizes = np.fromiter(map(_get_size, records), np.int64, len(records))
        self.records += records
        self.sizes = np.append(self.sizes, np.maximum(sizes, 0))  # A tombstone has size -1.
        self.fetch_offset = records[-1].offset + 1

    def remove_records(self, count: int) -> None:
        """Remove the first `count` records."""
        del self.records[:count]
        self.sizes, self.times = self.sizes[count:], self.times[:, count:]

    def count_records_before(self, offset: int) -> int:
        """Return the number of queued records below `offset`."""
        return bisect_left(self.records, offset, key=_get_offset)

    def has_at_least(self, record_count: int, byte_count: int) -> bool:
        """Return whether either count is reached by the records after the first."""
        return len(self.records) > record_count or int(self.sizes[1:].sum()) >= byte_count


type RecordQueues = Mapping[TopicPartition, RecordQueue]


def dequeue_batch(queue: RecordQueue, stop_offset: int | None) -> list[KafkaRecord]:
    """Remove and return up to a batch of records from `queue`, all below any `stop_offset`."""
    count = min(BATCH_RECORDS, int(queue.sizes.cumsum().searchsorted(BATCH_BYTES)) + 1)
    if stop_offset is not None:
        count = min(count, queue.count_records_before(stop_offset))
    records = queue.records[:count]
    queue.remove_records(count)
    return records
