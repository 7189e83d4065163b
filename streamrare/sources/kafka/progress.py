"""The read offset of each partition, and its reconciliation with changes to the topics."""

from collections.abc import Mapping
from typing import Any

from kafka import TopicPartition
from msgspec import Struct

from streamrare.sources.kafka.merge_state import MergeState
from streamrare.sources.kafka.metadata import TopicMetadata
from streamrare.sources.source import ProblemReporter


class TopicCursor(Struct, frozen=True, forbid_unknown_fields=True):
    """A topic's id, and the next offset of each of its partitions."""

    id: str | None
    offsets: dict[str, int]
    """By partition number, as a string because it is a JSON key."""


class KafkaCursor(
    Struct,
    frozen=True,
    rename={"instance_id": "instance", "parser_state": "layout", "is_history": "history"},
    forbid_unknown_fields=True,
):
    """The cursor of a Kafka source."""

    instance_id: str
    topics: dict[str, TopicCursor]
    parser_state: Any = None
    is_history: bool = False
    format: str | None = None
    """The format that `parser_state` belongs to."""
    merge_state: MergeState = {}
    merge_fields: tuple[str | None, str | None] = (None, None)
    """The settings `time_field` and `key`. `merge_state` is valid only for these and `format`."""


class OffsetTracker:
    """Holds the read offsets. Any change to them other than by reading is passed to `report`."""

    def __init__(
        self,
        topics: dict[str, TopicCursor],
        parser_state: Any,
        merge_state: MergeState,
        report: ProblemReporter,
    ) -> None:
        self.merge_state = merge_state
        self.parser_state = parser_state
        """The parser's state at `offsets`."""
        self.offsets = {
            TopicPartition(name, int(partition)): offset
            for name, topic in topics.items()
            for partition, offset in topic.offsets.items()
        }
        self.history_end_offsets: dict[TopicPartition, int] = {}
        """The end of the records that the group had committed before this run."""
        self.initial_end_offsets: dict[TopicPartition, int] = {}
        """The end offsets of the partitions at the start of this run."""
        self._topic_ids = {name: topic.id for name, topic in topics.items()}
        self._report_problem = report

    def build_topic_cursors(self) -> dict[str, TopicCursor]:
        """Return the offsets in their stored form, by topic name."""
        topics = {name: TopicCursor(topic_id, {}) for name, topic_id in self._topic_ids.items()}
        for (name, partition), offset in self.offsets.items():
            topics[name].offsets[str(partition)] = offset
        return topics

    def compute_read_fraction(self, metadata: TopicMetadata) -> float:
        """Return the fraction of the offsets up to `initial_end_offsets` that has been read."""
        read_count = total_count = 0
        for partition, (start, _) in metadata.offset_ranges.items():
            length = max(0, self.initial_end_offsets.get(partition, 0) - start)
            read_count += min(max(0, self.offsets.get(partition, start) - start), length)
            total_count += length
        return read_count / total_count if total_count else 1.0

    def start_run(self, metadata: TopicMetadata, committed: Mapping[TopicPartition, int]) -> None:
        """Set `initial_end_offsets` from `metadata`, and `history_end_offsets` from `committed`."""
        for partition, (start, _) in metadata.offset_ranges.items():
            if partition.topic not in self._topic_ids and committed.get(partition, start) < start:
                self._report_loss(partition, committed[partition], start)
        self.apply_metadata(metadata)
        self.initial_end_offsets = {
            partition: offset_range.end
            for partition, offset_range in metadata.offset_ranges.items()
        }
        self.history_end_offsets = {
            partition: min(committed.get(partition, 0), end)
            for partition, end in self.initial_end_offsets.items()
        }

    def apply_metadata(self, metadata: TopicMetadata) -> None:
        """Add the new topics and partitions of `metadata`, and reset any recreated topic."""
        for name, topic_id in metadata.topic_ids.items():
            if self._topic_ids.get(name) not in (None, topic_id):
                message = f"topic {name} was deleted and created again; reading it from the start"
                self._report_problem("topic_recreated", message)
                self.merge_state = {k: v for k, v in self.merge_state.items() if k != name}
                for partition in [
                    partition for partition in self.offsets if partition.topic == name
                ]:
                    del self.offsets[partition]
                    self._clamp_end_offsets(partition, 0)
        for partition, offset_range in metadata.offset_ranges.items():
            # A new partition of a known topic starts at 0, so that deleted records are reported.
            self.offsets.setdefault(
                partition, 0 if partition.topic in self._topic_ids else offset_range.start
            )
        self._topic_ids |= metadata.topic_ids

    def clamp_offsets(self, metadata: TopicMetadata) -> None:
        """Clamp each offset to its partition's range. `metadata` must be newer than the offsets."""
        for partition, (start, end) in metadata.offset_ranges.items():
            offset = self.offsets[partition]
            self._clamp_end_offsets(partition, end)
            if offset < start:
                self.offsets[partition] = start
                self._report_loss(partition, offset, start)
            elif offset > end:
                # Without a topic id, a shorter log is more likely a new topic than a truncation.
                self.offsets[partition] = end if metadata.topic_ids[partition.topic] else start
                self._report_problem(
                    "log_truncated",
                    f"{partition.topic} partition {partition.partition} was read up to offset"
                    f" {offset} but now ends at {end}; continuing from {self.offsets[partition]}",
                )

    def _clamp_end_offsets(self, partition: TopicPartition, end: int) -> None:
        for end_offsets in (self.history_end_offsets, self.initial_end_offsets):
            end_offsets[partition] = min(end_offsets.get(partition, 0), end)

    def _report_loss(self, partition: TopicPartition, offset: int, start: int) -> None:
        self._report_problem(
            "offsets_lost",
            f"{partition.topic} partition {partition.partition}: offsets {offset} to {start - 1}"
            " were deleted before they were read; raise the topic's retention",
        )
