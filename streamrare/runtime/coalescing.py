"""Merges batches in a run with groups, where each group has a fixed cost per batch."""

import time
from collections.abc import Callable, Iterator

from streamrare.common.errors import InputError
from streamrare.common.records import Batch
from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.encoding.encoded_batch import EncodedBatch
from streamrare.sources import Source
from streamrare.sources.batching import concatenate_batches, encode_batch, get_encoded_events

EVENTS_PER_GROUP = 1000
MAX_COALESCED_BYTES = 96 << 20
BYTES_PER_CELL = 4
BYTES_PER_TEXT = 60
LINGER_FACTOR = 2
"""Collecting a batch may take this many times as long as processing the previous one did."""


def coalesce_batches(source: Source, count_groups: Callable[[], int]) -> Iterator[Batch]:
    """Yield the batches of `source`, merged up to EVENTS_PER_GROUP events for each group.

    Only batches that are already waiting are merged, so an idle source gains no latency. History
    is never merged with new events. Batches read before an InputError are yielded before it.
    """
    encoder, deadline = BatchEncoder(), 0.0
    pending: list[Batch] = []
    event_count = byte_count = 0

    def flush() -> Iterator[Batch]:
        nonlocal deadline, event_count, byte_count
        if not pending:
            return
        merged, start_time = concatenate_batches(pending), time.monotonic()
        event_count = byte_count = 0
        pending.clear()
        yield merged
        deadline = time.monotonic() + LINGER_FACTOR * (time.monotonic() - start_time)

    try:
        for batch in source:
            if pending and source.is_history(batch) != source.is_history(pending[0]):
                yield from flush()
            pending.append(encode_batch(batch, encoder))
            event_count += len(batch.events)
            byte_count += _estimate_bytes(get_encoded_events(pending[-1]))
            max_event_count = EVENTS_PER_GROUP * count_groups()
            is_full = event_count >= max_event_count or byte_count >= MAX_COALESCED_BYTES
            if is_full or not batch.events or source.lag == 0 or time.monotonic() > deadline:
                yield from flush()
    except InputError:
        yield from flush()
        raise
    yield from flush()


def _estimate_bytes(events: EncodedBatch) -> int:
    text_bytes = BYTES_PER_TEXT * len(events.items.texts) + events.text_bytes
    return BYTES_PER_CELL * len(events.cells) + text_bytes
