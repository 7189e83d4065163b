"""Sources for a cluster: one process leads the consumer group; each worker reads a partition."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from kafka import TopicPartition

from streamrare.common.errors import InputError
from streamrare.common.records import Batch
from streamrare.config.kafka import KafkaSettings
from streamrare.config.run import RunConfig
from streamrare.sources.formats import build_parse_options
from streamrare.sources.kafka.metadata import MetadataPoller
from streamrare.sources.kafka.progress import TopicCursor
from streamrare.sources.kafka.source import KafkaSource


class PartitionId(NamedTuple):
    """Identifies a partition. `topic_id` distinguishes it from that of a recreated topic."""

    topic: str
    partition: int
    topic_id: str | None

    def __str__(self) -> str:
        return f"{self.topic} partition {self.partition}"

    @property
    def topic_partition(self) -> TopicPartition:
        return TopicPartition(self.topic, self.partition)

    def get_cursor_offset(self, cursor: Any) -> int:
        """Return this partition's next offset in the stored `cursor`, or 0 if it has none."""
        topic = (cursor or {}).get("topics", {}).get(self.topic, {})
        return int(topic.get("offsets", {}).get(str(self.partition), 0))


class PartitionBounds(NamedTuple):
    """A partition's end offsets at the start of the run, for workers that start later."""

    history_end_offset: int
    initial_end_offset: int


class _ConfiguredKafkaSource(KafkaSource):
    def __init__(self, url: str, config: RunConfig, cursor: Any = None) -> None:
        options = build_parse_options(
            config.format, config.key, config.time_field, config.group_by, config.kafka
        )
        super().__init__(url, options, config.until_end, config.kafka, cursor)


class PartitionCoordinator(_ConfiguredKafkaSource):
    """Maintains group membership and topic metadata, but reads no records."""

    def __iter__(self) -> Iterator[Batch]:
        yield from self._start_reading()
        while True:
            yield self._wait_idle()

    @property
    def is_leader(self) -> bool:
        return self._has_started

    def list_partitions(self) -> dict[PartitionId, range]:
        """Return the current partitions, each with its range of offsets."""
        metadata = self._metadata_poller.metadata
        return {
            PartitionId(topic, partition, metadata.topic_ids[topic]): range(*offset_range)
            for (topic, partition), offset_range in metadata.offset_ranges.items()
        }

    def get_bounds(self, partition_id: PartitionId) -> PartitionBounds:
        """Return the bounds of `partition_id`, which are 0 if it was created during the run."""
        tracker = self._offset_tracker
        topic = tracker.build_topic_cursors().get(partition_id.topic)
        if topic is None or topic.id != partition_id.topic_id:
            return PartitionBounds(0, 0)
        return PartitionBounds(
            tracker.history_end_offsets.get(partition_id.topic_partition, 0),
            tracker.initial_end_offsets.get(partition_id.topic_partition, 0),
        )

    def commit(self, offsets: Mapping[PartitionId, int]) -> None:
        """Schedule a commit of `offsets` to the group, omitting those of recreated topics."""
        topic_ids = self._metadata_poller.metadata.topic_ids
        topics: dict[str, TopicCursor] = {}
        for (name, partition, topic_id), offset in offsets.items():
            if offset and topic_ids.get(name) == topic_id:
                topics.setdefault(name, TopicCursor(topic_id, {})).offsets[str(partition)] = offset
        if self._membership:
            self._membership.commit(topics)


class PartitionSource(_ConfiguredKafkaSource):
    """Reads one partition, outside any consumer group. It ends if the topic is recreated."""

    def __init__(
        self,
        url: str,
        config: RunConfig,
        cursor: Any,
        partition_id: PartitionId,
        bounds: PartitionBounds,
    ) -> None:
        self._partition = partition_id
        self._bounds = bounds
        self.acknowledged_offset = 0
        super().__init__(url, config.without_consumer_group(), cursor)

    def __iter__(self) -> Iterator[Batch]:
        for batch in super().__iter__():
            if not self._is_same_topic():  # The batch may be from the recreated topic.
                if not self.problems["topic_recreated"]:
                    self._report_problem(
                        "topic_recreated", "its topic was deleted and created again"
                    )
                return
            yield batch

    def acknowledge(self, cursor: Any) -> None:
        self.acknowledged_offset = self._partition.get_cursor_offset(cursor)

    def _connect(self, settings: KafkaSettings) -> None:
        self._metadata_poller = MetadataPoller(self._location, settings, self._partition.partition)
        if not self._metadata_poller.metadata.offset_ranges and self._is_same_topic():
            self._metadata_poller.close()
            raise InputError(f"{self._location}: there is no {self._partition}")

    def _start_reading(self) -> Iterator[Batch]:
        partition = self._partition.topic_partition
        history_end, initial_end = self._bounds
        self._offset_tracker.start_run(
            self._metadata_poller.metadata, {partition: history_end} if history_end else {}
        )
        self._offset_tracker.initial_end_offsets[partition] = initial_end
        self._has_started = True
        yield self._wait_idle()

    def _is_same_topic(self) -> bool:
        topic, _, topic_id = self._partition
        return self._metadata_poller.metadata.topic_ids.get(topic, topic_id) == topic_id
