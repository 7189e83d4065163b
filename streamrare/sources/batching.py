"""Encode, filter and concatenate batches, keeping each event's position and time."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate, chain

from msgspec.structs import replace

from streamrare.common.arrays import IntArray
from streamrare.common.records import Batch, Position, Reject
from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.encoding.encoded_batch import EncodedBatch
from streamrare.encoding.size_limits import (
    NAME_TOO_LONG_MESSAGE,
    TOO_DEEP_MESSAGE,
    TOO_MANY_FIELDS_MESSAGE,
    TOO_MANY_VALUES_MESSAGE,
)
from streamrare.sources.positions import LazyPositions

_SIZE_LIMIT_REASONS = (
    TOO_DEEP_MESSAGE,
    NAME_TOO_LONG_MESSAGE,
    TOO_MANY_FIELDS_MESSAGE,
    TOO_MANY_VALUES_MESSAGE,
)


def encode_batch(batch: Batch, encoder: BatchEncoder) -> Batch:
    """Return `batch` with its events encoded. Events that cannot be encoded become rejects."""
    if isinstance(batch.events, EncodedBatch):
        return batch
    events, reject_reasons = encoder.encode(batch.events)
    return replace(
        _add_rejects(batch, reject_reasons) if reject_reasons else batch, events=events.compact()
    )


def build_reject(batch: Batch, index: int, reason: str, *, is_encoded: bool = False) -> Reject:
    """Return the reject of the event at `index` in `batch`.

    The event counts as readable if it is already encoded (`is_encoded`), or if `reason` is a
    size limit.
    """
    source = batch.positions[index] if batch.positions else {"index": index}
    return Reject(source, reason, is_unreadable=not (is_encoded or reason in _SIZE_LIMIT_REASONS))


def get_encoded_events(batch: Batch) -> EncodedBatch:
    """Return the events of `batch`, which must already be encoded."""
    assert isinstance(batch.events, EncodedBatch)
    return batch.events


def select_events(batch: Batch, indices: IntArray) -> Batch:
    """Return the encoded `batch` with only the events at `indices`."""
    selected = _select_metadata(batch, indices.tolist())
    return replace(selected, events=get_encoded_events(batch).take_events(indices))


def concatenate_batches(batches: Sequence[Batch]) -> Batch:
    """Return the consecutive encoded `batches` as one, with the cursor of the last."""
    if len(batches) == 1:
        return batches[0]
    position_parts = [batch.positions for batch in batches if batch.positions]
    times = [batch.times for batch in batches if batch.times is not None]
    return Batch(
        EncodedBatch.concatenate(list(map(get_encoded_events, batches))),
        _concatenate_positions(position_parts) if position_parts else None,
        list(chain.from_iterable(times)) if times else None,
        [reject for batch in batches for reject in batch.rejects],
        batches[-1].cursor,
    )


def _add_rejects(batch: Batch, reasons: Mapping[int, str]) -> Batch:
    """Return `batch` with a reject, and no position or time, for each index in `reasons`."""
    rejects = (build_reject(batch, index, reasons[index]) for index in sorted(reasons))
    accepted_indices = [index for index in range(len(batch.events)) if index not in reasons]
    return replace(_select_metadata(batch, accepted_indices), rejects=[*batch.rejects, *rejects])


def _select_metadata(batch: Batch, indices: list[int]) -> Batch:
    """Return `batch` with only the positions and times at `indices`."""
    positions, times = batch.positions, batch.times
    return replace(
        batch,
        positions=positions and LazyPositions(indices, positions.__getitem__),
        times=times and [times[index] for index in indices],
    )


def _concatenate_positions(parts: Sequence[Sequence[Position]]) -> Sequence[Position]:
    starts = [0, *accumulate(map(len, parts))]

    def get_position(index: int) -> Position:
        part_index = bisect_right(starts, index) - 1
        return parts[part_index][index - starts[part_index]]

    return LazyPositions(range(starts[-1]), get_position)
