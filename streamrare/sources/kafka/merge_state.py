"""The part of a Kafka cursor with which the merge resumes in the same order."""

from msgspec import Struct


class TopicMergeState(Struct, frozen=True, forbid_unknown_fields=True):
    """The event-time field of one topic, and the sort key of each of its partitions."""

    time_path: tuple[str, ...] | None = None
    """The keys that lead to the event time. If None, record timestamps are used."""
    sample_size: int = 0
    """The number of records from which `time_path` was chosen."""
    keys: dict[str, tuple[float, float, float]] = {}
    """By partition number: the sort key of the last record that was returned."""


type MergeState = dict[str, TopicMergeState]
"""By topic name."""
