"""A Kafka consumer that keeps each partition's queue filled while it has unfetched records."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from kafka import TopicPartition, errors

from streamrare.common.errors import InputError
from streamrare.sources.formats.parser import ParseOptions
from streamrare.sources.kafka.merge_state import MergeState
from streamrare.sources.kafka.merger import PartitionMerger
from streamrare.sources.kafka.metadata import KafkaClientFactory, describe_kafka_error
from streamrare.sources.kafka.queues import (
    FetchLimits,
    KafkaRecord,
    Offsets,
    RecordQueue,
    dequeue_batch,
)
from streamrare.sources.source import BATCH_RECORDS, IDLE_SECONDS

STALL_TIMEOUT_SECONDS = 30.0
"""The consumer is replaced if a partition that has records delivers none for this long."""
_DATA_ERRORS = (errors.CorruptRecordError, errors.UnsupportedCodecError)


class ConsumerError(Exception):
    """The consumer failed or stalled, and must be replaced."""


class UnreadableBatchError(ConsumerError):
    """The consumer could not decode a broker's response. A second attempt may fail likewise."""


class KafkaFetcher:
    """Reads from `offsets`. After any exception but SchemaPendingError, close and replace it."""

    def __init__(
        self,
        client_factory: KafkaClientFactory,
        options: ParseOptions,
        offsets: Offsets,
        merge_state: MergeState,
    ) -> None:
        self._location = client_factory.location
        self._queues = {partition: RecordQueue(offset) for partition, offset in offsets.items()}
        self._merger = (
            PartitionMerger(self._queues, options, merge_state) if len(offsets) > 1 else None
        )
        self._waited_seconds: dict[TopicPartition, float] = dict.fromkeys(offsets, 0.0)
        try:
            self._consumer = client_factory.create_consumer(
                isolation_level="read_committed",
                auto_offset_reset="none",  # Raise, so that no gap is skipped silently.
                max_poll_records=BATCH_RECORDS,
                fetch_max_wait_ms=int(IDLE_SECONDS * 1000),
            )
            self._consumer.assign(list(offsets))
            for partition, offset in offsets.items():
                self._consumer.seek(partition, offset)
        except Exception as error:  # The client raises built-in errors as well as its own.
            raise ConsumerError(describe_kafka_error(error)) from None

    def close(self) -> None:
        self._consumer.close(timeout_ms=1000)

    @property
    def offsets(self) -> dict[TopicPartition, int]:
        """By partition: the offset after the records that `fetch_records` has returned."""
        return {partition: queue.next_offset for partition, queue in self._queues.items()}

    @property
    def merge_state(self) -> MergeState:
        """The state of the merge at `offsets`."""
        return self._merger.state if self._merger else {}

    def fetch_records(self, limits: FetchLimits) -> list[KafkaRecord]:
        """Return the next records within `limits`, or none after about `IDLE_SECONDS`.

        Raises SchemaPendingError while the merge waits for a schema; call it again.
        """
        deadline = time.monotonic() + IDLE_SECONDS
        # A fetch for idle partitions would wait at the broker, ahead of those with a backlog.
        while (backlogged := self._find_refillable(limits)) and time.monotonic() < deadline:
            self._check_progress(backlogged, self._poll(backlogged))
        records = self._dequeue_records(limits)
        if records or backlogged or limits.stop_offsets is not None:
            return records
        self._poll(set(self._queues))
        return self._dequeue_records(limits)

    def _dequeue_records(self, limits: FetchLimits) -> list[KafkaRecord]:
        if self._merger:
            return self._merger.dequeue_batch(limits)
        ((partition, queue),) = self._queues.items()
        return dequeue_batch(
            queue, None if limits.stop_offsets is None else limits.stop_offsets.get(partition, 0)
        )

    def _find_refillable(self, limits: FetchLimits) -> set[TopicPartition]:
        """Return the partitions that have unfetched records, and too few in their queues."""
        return {
            partition
            for partition, queue in self._queues.items()
            if queue.fetch_offset < limits.end_offsets.get(partition, 0)
            and (self._merger.needs_records(queue) if self._merger else not queue.records)
        }

    def _poll(self, partitions: set[TopicPartition]) -> float:
        """Fetch from `partitions`. Return the seconds waited if nothing came, and 0 otherwise."""
        consumer = self._consumer
        start_time = time.monotonic()
        with self._translate_errors(partitions):
            consumer.pause(*self._queues.keys() - partitions)
            consumer.resume(*partitions)
            # Records that were buffered during a pause are returned only by the second poll, so
            # the first must not block.
            records_by_partition = consumer.poll(timeout_ms=0) or consumer.poll(
                timeout_ms=IDLE_SECONDS * 1000
            )
        for partition, records in records_by_partition.items():
            self._queues[partition].append_records(records)
            self._waited_seconds[partition] = 0.0
        return 0.0 if records_by_partition else time.monotonic() - start_time

    def _check_progress(self, partitions: set[TopicPartition], idle_seconds: float) -> None:
        """Skip aborted records and transaction markers, and raise if a partition has stalled."""
        for partition in partitions:
            queue = self._queues[partition]
            with self._translate_errors({partition}):
                position = self._consumer.position(partition, timeout_ms=0)
            self._waited_seconds[partition] += idle_seconds
            if position is not None and position > queue.fetch_offset:
                queue.fetch_offset = position
                self._waited_seconds[partition] = 0.0
            elif self._waited_seconds[partition] > STALL_TIMEOUT_SECONDS:
                raise ConsumerError(
                    f"{partition.topic} partition {partition.partition} has records from offset"
                    f" {queue.fetch_offset}, but delivered none in {STALL_TIMEOUT_SECONDS:g} s"
                )

    @contextmanager
    def _translate_errors(self, partitions: set[TopicPartition]) -> Iterator[None]:
        """Classify what the consumer raises while it reads `partitions`."""
        try:
            yield
        except errors.TopicAuthorizationFailedError as error:
            raise InputError(f"{self._location}: {describe_kafka_error(error)}") from None
        except Exception as error:
            if isinstance(error, errors.KafkaError | OSError) and type(error) not in _DATA_ERRORS:
                raise ConsumerError(repr(error)) from None
            positions = " or ".join(
                f"{partition.topic} partition {partition.partition}"
                f" offset {self._queues[partition].fetch_offset}"
                for partition in sorted(partitions)
            )
            raise UnreadableBatchError(f"{error!r} in the records from {positions:.500}") from None
