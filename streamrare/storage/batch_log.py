"""Entries of the batch log, which is replayed after the last snapshot to restore a monitor."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from streamrare.common.records import Batch, Reject
from streamrare.common.serialization import deserialize_state, serialize_state
from streamrare.encoding.encoded_batch import EncodedBatch
from streamrare.sources.batching import concatenate_batches, get_encoded_events

REPLAY_BATCH_EVENTS = 16_384


class LoggedBatch(NamedTuple):
    """The arguments of one call to `Monitor.process`."""

    batch: Batch
    suppress_alerts: bool


class BatchLogEntry(Struct, frozen=True, forbid_unknown_fields=True):
    """The stored form of a `LoggedBatch`: only what affects the monitor's state."""

    events: list[Any]
    """The result of `EncodedBatch.dump_state`."""
    positions: list[Any] | None
    times: Any
    reject_count: int
    """Rejects were reported when the batch was first processed, so a replay only counts them."""
    suppress_alerts: bool


def serialize_batch(batch: Batch, suppress_alerts: bool, include_positions: bool = False) -> bytes:
    """Serialize the encoded `batch`. Open orders need `include_positions` for their `source`."""
    entry = BatchLogEntry(
        events=get_encoded_events(batch).dump_state(),
        positions=list(batch.positions) if include_positions and batch.positions else None,
        times=batch.times,
        reject_count=len(batch.rejects),
        suppress_alerts=suppress_alerts,
    )
    return serialize_state(msgspec.structs.asdict(entry))


def deserialize_batch(data: bytes) -> LoggedBatch:
    """Invert `serialize_batch`. Raise msgspec.DecodeError if `data` is not a `BatchLogEntry`."""
    entry = msgspec.convert(deserialize_state(data), BatchLogEntry)
    rejects = [Reject({}, "")] * entry.reject_count
    batch = Batch(EncodedBatch.from_state(entry.events), entry.positions, entry.times, rejects)
    return LoggedBatch(batch, entry.suppress_alerts)


def coalesce_for_replay(logged_batches: Iterable[LoggedBatch]) -> Iterator[LoggedBatch]:
    """Concatenate consecutive compatible batches, since large ones replay much faster."""

    def get_compatibility_key(logged: LoggedBatch) -> tuple[bool, bool, bool]:
        return logged.suppress_alerts, logged.batch.times is None, logged.batch.positions is None

    for (suppress_alerts, *_), compatible in groupby(logged_batches, get_compatibility_key):
        batches, event_count = [], 0
        for batch, _ in compatible:
            batches.append(batch)
            event_count += len(batch.events)
            if event_count >= REPLAY_BATCH_EVENTS:
                yield LoggedBatch(concatenate_batches(batches), suppress_alerts)
                batches, event_count = [], 0
        if batches:
            yield LoggedBatch(concatenate_batches(batches), suppress_alerts)
