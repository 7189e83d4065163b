"""Deduplicate change events that are redelivered, as after a restart of their connector."""

import logging

import numpy as np

from streamrare.common.arrays import IntArray
from streamrare.common.records import CHANGE_ID
from streamrare.common.serialization import Stateful
from streamrare.encoding.encoded_batch import EncodedBatch

log = logging.getLogger("streamrare")

MAX_GENERATION_SIZE = 500_000
BYTES_PER_ID = 70


class RedeliveryFilter(Stateful):
    """Remembers the `@change` ids of recent events in two generations, within `max_bytes`."""

    current_ids: set[int]
    previous_ids: set[int]
    duplicate_count: int

    def __init__(self, max_bytes: int) -> None:
        self._generation_size = min(MAX_GENERATION_SIZE, max_bytes // (2 * BYTES_PER_ID))
        self.current_ids, self.previous_ids = set(), set()
        self.duplicate_count = 0

    def remove_duplicates(self, events: EncodedBatch) -> tuple[EncodedBatch, IntArray | None]:
        """Return the first deliveries among `events`, without the field `@change`.

        The second result is their indices in `events`, or None if no event was removed.
        """
        if CHANGE_ID not in events.items.field_names:
            return events, None
        duplicates = []
        for index, change_id in zip(*_read_change_ids(events), strict=True):
            if change_id in self.current_ids or change_id in self.previous_ids:
                duplicates.append(index)
                continue
            if len(self.current_ids) >= self._generation_size:
                self.current_ids, self.previous_ids = set(), self.current_ids
            self.current_ids.add(change_id)
        events = events.compact().drop_fields([CHANGE_ID])
        if not duplicates:
            return events, None
        self._count_duplicates(len(duplicates))
        indices = np.delete(np.arange(len(events)), duplicates)
        return events.take_events(indices), indices

    def _count_duplicates(self, count: int) -> None:
        """Add `count`, and log the first time and whenever the total gains a digit."""
        previous_count = self.duplicate_count
        self.duplicate_count += count
        if not previous_count or len(str(self.duplicate_count)) > len(str(previous_count)):
            log.info("dropped %s redelivered row images so far", f"{self.duplicate_count:,}")


def _read_change_ids(events: EncodedBatch) -> tuple[list[int], list[int]]:
    """Return the indices of the `events` that have `@change`, and an id for each.

    The retraction and the new row of one update get different ids.
    """
    codes = events.read_column(CHANGE_ID)
    rows = np.flatnonzero(codes >= 0)
    ids = events.items.hashes[codes[rows]] ^ events.rows.is_retraction[rows]
    return rows.tolist(), ids.tolist()
