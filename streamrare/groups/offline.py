"""Grouped variants of `mine` and `score`. Every group stays in memory."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from msgspec import defstruct
from msgspec.structs import asdict, replace

from streamrare.common.errors import ConfigError
from streamrare.common.records import Batch, Reject
from streamrare.config.settings import Settings
from streamrare.groups.assigner import NO_GROUP
from streamrare.groups.partitioner import (
    GroupPartitioner,
    PartitionedBatch,
    restore_source_position,
    split_position,
)
from streamrare.model.windowed_stream import WindowedStream
from streamrare.scoring import Score, Scorer
from streamrare.sources.batching import get_encoded_events


class GroupStreams:
    """A final `WindowedStream` for each group."""

    def __init__(self, settings: Settings) -> None:
        self.streams: dict[str, WindowedStream] = {}
        self._partitioner = GroupPartitioner(settings)

    @property
    def record_count(self) -> int:
        return self._partitioner.event_count

    def process_batch(self, batch: Batch) -> Iterator[Reject]:
        """Apply each event of `batch` to the stream of its group, and yield the rejects."""
        for partitioned in self._partitioner.partition_batch(
            replace(batch, rejects=()), self.streams.__getitem__
        ):
            yield from partitioned.rejects
            for name, group_batch in partitioned.batches.items():
                if name not in self.streams:
                    self.streams[name] = WindowedStream(self._partitioner.settings, final=True)
                changes = self.streams[name].process_batch(group_batch)
                yield from (
                    restore_source_position(change)
                    for change in changes
                    if isinstance(change, Reject)
                )


class GroupScorer:
    """A `Scorer` for each group, behind the interface of a single one."""

    def __init__(self, settings: Settings) -> None:
        if settings.basket_by:
            raise ConfigError("score takes group_by or basket_by, not both")
        self._scorers: dict[str, Scorer] = {}
        self._partitioner = GroupPartitioner(settings)

    @property
    def record_count(self) -> int:
        return self._partitioner.event_count

    def process(self, batch: Batch) -> tuple[list[Score], list[Reject]]:
        """Return a score with a `group` field for each accepted event of `batch`, and rejects."""
        scores: list[Score] = []
        rejects: list[Reject] = []
        for partitioned in self._partitioner.partition_batch(
            replace(batch, rejects=()), self._get_stream
        ):
            rejects += partitioned.rejects
            scores += self._score_partitioned_batch(partitioned, rejects)
        return scores, rejects

    def _get_stream(self, name: str) -> WindowedStream:
        return self._scorers[name].stream

    def _score_partitioned_batch(
        self, partitioned: PartitionedBatch, rejects: list[Reject]
    ) -> Iterator[Score]:
        """Yield a score for each accepted event of `partitioned`, and append to `rejects`."""
        row_scores: dict[int, Score] = {}
        rejected_seqs: set[int] = set()
        for name, group_batch in partitioned.batches.items():
            if name not in self._scorers:
                self._scorers[name] = Scorer(self._partitioner.settings)
            scores, group_rejects = self._scorers[name].process(group_batch)
            rejects += map(restore_source_position, group_rejects)
            group_rejected_seqs = {split_position(reject.source)[0] for reject in group_rejects}
            rejected_seqs |= group_rejected_seqs
            seqs = (seq for seq, _ in map(split_position, group_batch.positions or ()))
            events = zip(
                seqs, get_encoded_events(group_batch).rows.is_retraction.tolist(), strict=True
            )
            accepted = (event for event in events if event[0] not in group_rejected_seqs)
            for (seq, is_retraction), score in zip(accepted, scores, strict=True):
                if not is_retraction:
                    row_scores[seq] = score
        names, score_type = self._partitioner.group_names, _define_grouped_type(Score)
        retraction_score = Score(0, 0.0, None)
        for seq, group_id in zip(partitioned.seqs, partitioned.group_ids.tolist(), strict=True):
            if seq not in rejected_seqs:
                values = asdict(row_scores.get(seq, retraction_score)) | {"seq": seq}
                yield score_type(**values, group=NO_GROUP if group_id < 0 else names[group_id])


def add_group_field(name: str, records: Iterable[Any]) -> Iterator[Any]:
    """Return copies of the Structs `records` with an additional field, `group`, set to `name`."""
    return (
        _define_grouped_type(record.__class__)(**asdict(record), group=name) for record in records
    )


@cache
def _define_grouped_type(record_type: Any) -> Any:
    """Return a subclass of the Struct `record_type` with a `group` field that prefixes its text."""
    namespace: dict[str, Any] = {
        "__str__": lambda self: f"{self.group}: {record_type.__str__(self)}"
    }
    if hasattr(record_type, "lines"):
        namespace["lines"] = property(
            lambda self: [f"{self.group}:", *record_type.lines.fget(self)]
        )
    return defstruct(
        record_type.__name__,
        [("group", str)],
        bases=(record_type,),
        kw_only=True,
        namespace=namespace,
    )
