"""Merges the queues of several partitions by event time, in the order of `merge_order`."""

from itertools import accumulate, chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from kafka import TopicPartition
from msgspec.structs import replace

from streamrare.config.settings import KAFKA_TIME_FIELD
from streamrare.sources.formats.parser import ParseOptions
from streamrare.sources.kafka.event_times import EventTimeReader
from streamrare.sources.kafka.merge_order import (
    INITIAL_KEY,
    LOOKAHEAD_BYTES,
    LOOKAHEAD_RECORDS,
    MergePartitions,
    MergeRecords,
    merge_partitions,
)
from streamrare.sources.kafka.merge_state import MergeState, TopicMergeState
from streamrare.sources.kafka.queues import FetchLimits, KafkaRecord, RecordQueue, RecordQueues
from streamrare.sources.kafka.time_paths import find_time_path
from streamrare.sources.source import BATCH_BYTES, BATCH_RECORDS

FINAL_SAMPLE_SIZE = 256
"""A topic's time field is not chosen again once it has been chosen from this many records."""
MAX_SAMPLED_PARTITIONS = 5

_get_size = attrgetter("serialized_value_size")
_get_timestamp = attrgetter("timestamp")


class _MergeInput(NamedTuple):
    """A partition that has records to return, now or after a fetch."""

    partition: TopicPartition
    queue: RecordQueue
    returnable_count: int
    visible_count: int
    """The number of records that may be used as look-ahead."""
    is_complete: bool


class PartitionMerger:
    """Dequeues the records of several partitions in one deterministic order."""

    def __init__(self, queues: RecordQueues, options: ParseOptions, state: MergeState) -> None:
        """Merge `queues`, which start at the offsets for which `state` was saved."""
        self.state = {topic: state.get(topic, TopicMergeState()) for topic, _ in queues}
        """As of the last record returned. It is replaced, never modified."""
        self._queues = dict(sorted(queues.items()))
        self._options = options
        self._time_reader = EventTimeReader(options)

    def needs_records(self, queue: RecordQueue) -> bool:
        """Return whether `queue` lacks its look-ahead plus its share of a batch."""
        record_count = LOOKAHEAD_RECORDS + 2 * BATCH_RECORDS // len(self._queues)
        byte_count = LOOKAHEAD_BYTES + 2 * BATCH_BYTES // len(self._queues)
        return not queue.has_at_least(record_count, byte_count)

    def dequeue_batch(self, limits: FetchLimits) -> list[KafkaRecord]:
        """Remove and return the next records; none while a partition's look-ahead is unfetched.

        Raises SchemaPendingError, and removes nothing, while a schema is being fetched.
        """
        inputs = self._list_inputs(limits)
        if not inputs or not all(
            entry.is_complete or entry.queue.has_at_least(LOOKAHEAD_RECORDS, LOOKAHEAD_BYTES)
            for entry in inputs
        ):
            return []
        self._decode_new_records(inputs)
        for topic in self.state:
            self._choose_time_path(topic, inputs)
        for entry in inputs:
            self._read_new_times(entry)
        return self._merge_inputs(inputs)

    def _list_inputs(self, limits: FetchLimits) -> list[_MergeInput]:
        inputs = []
        for partition, queue in self._queues.items():
            end = limits.end_offsets.get(partition, 0)
            is_complete = queue.fetch_offset >= end
            if limits.stop_offsets is None:
                if queue.records or not is_complete:
                    count = len(queue.records)
                    inputs.append(_MergeInput(partition, queue, count, count, is_complete))
            elif queue.next_offset < (stop := limits.stop_offsets.get(partition, 0)):
                counts = queue.count_records_before(stop), queue.count_records_before(end)
                inputs.append(_MergeInput(partition, queue, *counts, is_complete))
        return inputs

    def _decode_new_records(self, inputs: list[_MergeInput]) -> None:
        if self._options.time_field == KAFKA_TIME_FIELD:
            return
        new_records = [entry.queue.records[entry.queue.times.shape[1] :] for entry in inputs]
        decoded = self._time_reader.decode_avro(list(chain.from_iterable(new_records)))
        for entry, records, end in zip(
            inputs, new_records, accumulate(map(len, new_records)), strict=True
        ):
            entry.queue.records[entry.queue.times.shape[1] :] = decoded[end - len(records) : end]

    def _choose_time_path(self, topic: str, inputs: list[_MergeInput]) -> None:
        """Choose the time field of `topic`, unless it was chosen from at least as many records."""
        state = self.state[topic]
        if state.sample_size >= FINAL_SAMPLE_SIZE or self._options.time_field == KAFKA_TIME_FIELD:
            return
        samples = [_get_sample(entry) for entry in inputs if entry.partition.topic == topic]
        # A sample that is not final is the rest of a backlog, so only new records enlarge it.
        sample_size = sum(map(len, samples))
        if sum(map(_get_size, chain.from_iterable(samples))) >= LOOKAHEAD_BYTES // 2:
            sample_size = max(sample_size, FINAL_SAMPLE_SIZE)
        if sample_size <= state.sample_size:
            return
        samples = sorted(samples, key=len, reverse=True)[:MAX_SAMPLED_PARTITIONS]
        path = find_time_path(list(map(self._time_reader.read_messages, samples)), self._options)
        self.state = self.state | {topic: replace(state, time_path=path, sample_size=sample_size)}
        for partition, queue in self._queues.items():
            if partition.topic == topic:
                queue.times = queue.times[:, :0]

    def _read_new_times(self, entry: _MergeInput) -> None:
        queue, path = entry.queue, self.state[entry.partition.topic].time_path
        if records := queue.records[queue.times.shape[1] :]:
            timestamps = np.fromiter(map(_get_timestamp, records), np.float64, len(records)) / 1000
            event_times = self._time_reader.read_times(records, path) if path else timestamps
            queue.times = np.append(queue.times, [event_times, timestamps], axis=1)

    def _merge_inputs(self, inputs: list[_MergeInput]) -> list[KafkaRecord]:
        _, queues, returnable_counts, visible_counts, is_complete = zip(*inputs, strict=True)
        event_times, timestamps = np.concatenate([queue.times for queue in queues], axis=1)
        cumulative_sizes = np.concatenate([[0], *(queue.sizes for queue in queues)]).cumsum()
        starts = np.cumsum([0, *(len(queue.records) for queue in queues[:-1])])
        partitions = MergePartitions(
            heads=starts.copy(),
            stops=starts + returnable_counts,
            ends=starts + visible_counts,
            is_complete=np.array(is_complete),
            keys=np.array([self._get_key(entry.partition) for entry in inputs]),
        )
        records = MergeRecords(event_times, timestamps, cumulative_sizes)
        order = merge_partitions(records, partitions, BATCH_RECORDS, BATCH_BYTES)
        dequeued: list[KafkaRecord] = []
        for queue, count in zip(queues, (partitions.heads - starts).tolist(), strict=True):
            dequeued += queue.records[:count]
            queue.remove_records(count)
        self._save_keys(inputs, partitions.keys.tolist())
        return list(map(dequeued.__getitem__, np.sort(order).searchsorted(order).tolist()))

    def _get_key(self, partition: TopicPartition) -> tuple[float, float, float]:
        return self.state[partition.topic].keys.get(str(partition.partition), INITIAL_KEY)

    def _save_keys(self, inputs: list[_MergeInput], keys: list[list[float]]) -> None:
        self.state = {
            topic: replace(state, keys=dict(state.keys)) for topic, state in self.state.items()
        }
        for entry, (event_time, timestamp, tie_count) in zip(inputs, keys, strict=True):
            topic, number = entry.partition
            self.state[topic].keys[str(number)] = event_time, timestamp, tie_count


def _get_sample(entry: _MergeInput) -> list[KafkaRecord]:
    """Return the first records of a partition, no more than its look-ahead is sure to include."""
    sizes = entry.queue.sizes[: min(entry.visible_count, LOOKAHEAD_RECORDS)]
    count = min(len(sizes), int(sizes.cumsum().searchsorted(LOOKAHEAD_BYTES)) + 1)
    return entry.queue.records[:count]
