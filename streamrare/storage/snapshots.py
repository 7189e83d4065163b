"""Chunked storage of the monitor's snapshot, and the schedule for taking one."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct

from streamrare.storage.database import StateDatabase, compress_blob

MANIFEST_NAME = "snapshot"
CHUNK_BYTES = 1 << 20
"""A commit by the processing loop may wait for one chunk to be written or checkpointed."""
MIN_REPLAY_EVENTS = 5000
MAX_REPLAY_EVENTS = 250_000
BATCH_OVERHEAD_EVENTS = 10
"""Reading a logged batch costs about as much as replaying this many events."""
MAX_BUSY_PAUSE_FRACTION = 0.005
MAX_IDLE_PAUSE_FRACTION = 0.05
"""The share of wall time that snapshots may pause the loop, with and without waiting input."""


class SnapshotManifest(
    Struct,
    frozen=True,
    forbid_unknown_fields=True,
    rename={"chunk_count": "chunks", "last_batch_number": "batch"},
):
    """Identifies the chunks of the current snapshot, and the last batch that it includes."""

    number: int = 0
    chunk_count: int = 0
    last_batch_number: int = 0


def read_snapshot(database: StateDatabase, manifest: SnapshotManifest) -> bytes:
    """Return the snapshot of `manifest`. Raise StateError if a chunk is missing or corrupt."""
    rows = database.execute(
        "SELECT data FROM chunks WHERE snapshot = ? ORDER BY number", manifest.number
    )
    if len(rows) != manifest.chunk_count:
        raise database.build_corruption_error("part of the snapshot is missing")
    return b"".join(database.decompress_blob(data) for (data,) in rows)


def write_snapshot(database: StateDatabase, data: bytearray, last_batch_number: int) -> None:
    """Replace the snapshot with `data`, and delete the batches up to `last_batch_number`.

    Each chunk has its own transaction, so that other threads can commit in between. A final
    transaction switches to the new snapshot atomically.
    """
    previous = database.get(MANIFEST_NAME, SnapshotManifest) or SnapshotManifest()
    _delete_other_chunks(database, previous)  # A crash may have left a partial snapshot.
    starts = range(0, len(data), CHUNK_BYTES)
    manifest = SnapshotManifest(previous.number + 1, len(starts), last_batch_number)
    for index, start in enumerate(starts):
        chunk = compress_blob(memoryview(data)[start : start + CHUNK_BYTES])
        with database.transaction():
            database.execute("INSERT INTO chunks VALUES (?, ?, ?)", manifest.number, index, chunk)
        if database.needs_wal_checkpoint:
            database.checkpoint_wal()
    with database.transaction():
        database.put(MANIFEST_NAME, manifest)
        database.execute("DELETE FROM batches WHERE number <= ?", last_batch_number)
    _delete_other_chunks(database, manifest)


def _delete_other_chunks(database: StateDatabase, manifest: SnapshotManifest) -> None:
    rows = database.execute("SELECT rowid FROM chunks WHERE snapshot != ?", manifest.number)
    for (row_id,) in rows:
        with database.transaction():
            database.execute("DELETE FROM chunks WHERE rowid = ?", row_id)


class SnapshotScheduler:
    """Trades the replay time after a crash against the pause that a snapshot causes."""

    def __init__(self) -> None:
        self.replay_cost = 0
        """The cost of replaying the batch log, in events."""
        self._pause_seconds = 0.0
        self._last_snapshot_time = time.monotonic()

    def add_batch(self, event_count: int) -> None:
        """Add a logged batch of `event_count` events to `replay_cost`."""
        self.replay_cost += event_count + BATCH_OVERHEAD_EVENTS

    def is_due(self, window_size: int, is_idle: bool) -> bool:
        """Return whether to snapshot a monitor with `window_size` events in its window now."""
        if self.replay_cost < max(MIN_REPLAY_EVENTS, window_size // 50):
            return False
        if self.replay_cost >= max(MAX_REPLAY_EVENTS, window_size // 2):
            return True
        max_fraction = MAX_IDLE_PAUSE_FRACTION if is_idle else MAX_BUSY_PAUSE_FRACTION
        return self._pause_seconds <= max_fraction * (time.monotonic() - self._last_snapshot_time)

    @contextmanager
    def measure_pause(self) -> Iterator[None]:
        """Time the body, which takes a snapshot, and then reset `replay_cost`."""
        start_time = time.monotonic()
        yield
        self._last_snapshot_time = time.monotonic()
        self._pause_seconds = self._last_snapshot_time - start_time
        self.replay_cost = 0
