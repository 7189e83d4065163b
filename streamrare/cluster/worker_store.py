"""A worker's state store. It needs no batch log or local disk, as Kafka can replay the input."""

import logging
import time
from collections.abc import Collection, Sequence
from functools import partial
from typing import Literal

from msgspec import Struct

from streamrare.cluster.checkpoints import CheckpointDirectory, TransientAccessError
from streamrare.cluster.protocol import WorkerAssignment
from streamrare.cluster.record_buffer import RecordBuffer, RecordBufferState
from streamrare.common.records import Batch
from streamrare.common.threads import run_in_daemon_thread
from streamrare.config.settings import Settings
from streamrare.model.ingest.pipeline import END_OF_INPUT
from streamrare.monitor import Monitor
from streamrare.storage.outbox import OutboxRecord, PartitionReplay, ReplayOutbox
from streamrare.storage.settings_changes import log_settings_changes
from streamrare.storage.store import MemoryStore, RunPosition

log = logging.getLogger(__name__)

MAX_UNSENT_RECORDS = 50_000
CHECKPOINT_INTERVAL_FACTOR = 50
"""The interval between checkpoints is at least this many times the last one's pause."""


class WorkerCheckpoint(
    Struct,
    frozen=True,
    forbid_unknown_fields=True,
    rename={"position": "place", "record_buffer": "backlog"},
):
    format: Literal[1]
    position: RunPosition
    monitor: bytes
    record_buffer: RecordBufferState


class WorkerStore(MemoryStore):
    """Resumes from the partition's latest checkpoint, and writes new ones in the background.

    Records raised below `delivered_offset` have reached every sink, and are not delivered again.
    """

    def __init__(self, assignment: WorkerAssignment, delivered_offset: int) -> None:
        config = assignment.config
        self._partition = assignment.partition
        topic, partition, topic_id = assignment.partition
        self._checkpoints = None
        if assignment.state_location:
            names = config.name or "", f"{topic}-{partition}-{topic_id}"
            self._checkpoints = CheckpointDirectory(
                WorkerCheckpoint, assignment.state_location, *names
            )
        checkpoint = self._checkpoints.load() if self._checkpoints else None
        self._loaded_checkpoint = checkpoint
        self.position = checkpoint.position if checkpoint else RunPosition()
        self._checkpointed_position = self.position
        self.record_buffer = RecordBuffer(
            checkpoint.record_buffer if checkpoint else RecordBufferState(), delivered_offset
        )
        self.last_received_number = 0
        """The number of the last buffered record that the driver has received."""
        self.outbox = ReplayOutbox(
            PartitionReplay(
                f"{topic}.{partition}", assignment.replay_id, self.record_buffer.get_max_offset
            )
        )
        self.outbox.append([buffered.record for buffered in self.record_buffer.read_after(0)])
        self._interval_seconds = config.checkpoint_seconds
        self._next_checkpoint_time = time.monotonic() + self._interval_seconds

    @property
    def offset(self) -> int:
        """The next offset to read from the partition."""
        return self._partition.get_cursor_offset(self.position.cursor)

    def load(self, settings: Settings, sinks: Collection[str]) -> None:
        checkpoint, self._loaded_checkpoint = self._loaded_checkpoint, None
        self.monitor = Monitor.restore(checkpoint.monitor) if checkpoint else Monitor(settings)
        self.resumed_at = self.monitor.event_count
        if checkpoint:
            log.info("resuming from the checkpoint at offset %s", f"{self.offset:,}")
        log_settings_changes(self.monitor.settings, settings)
        self.apply_settings(settings)

    def commit(
        self,
        batch: Batch,
        suppress_alerts: bool,
        records: Sequence[OutboxRecord],
        position: RunPosition,
    ) -> None:
        self.position = position
        if suppress_alerts:
            self.record_buffer.skip_to_offset(self.offset)
        elif records:
            # The last orders close after the last offset, which may be delivered already.
            end_offset = self.offset + (batch is END_OF_INPUT)
            self.outbox.append(self.record_buffer.add(records, end_offset))

    def wait_for_capacity(self, timeout: float) -> bool:
        if self.record_buffer.last_number - self.last_received_number < MAX_UNSENT_RECORDS:
            return self.outbox.wait_for_capacity(timeout)
        time.sleep(timeout)
        return False

    def run_maintenance(self, is_idle: bool) -> None:
        if time.monotonic() >= self._next_checkpoint_time and not self._is_writing:
            self._wait_for_write()
            self._begin_checkpoint()

    def save_final_snapshot(self) -> None:
        self._wait_for_write()
        self._begin_checkpoint()
        self._wait_for_write()

    def _begin_checkpoint(self) -> None:
        """Snapshot the state if it has changed, and write it in another thread."""
        start_time = time.monotonic()
        if self._checkpoints and self.offset and self.position != self._checkpointed_position:
            checkpoint = WorkerCheckpoint(
                1, self.position, self.monitor.snapshot(), self.record_buffer.dump_state()
            )
            self._pending_write = run_in_daemon_thread(
                partial(self._checkpoints.save, self.offset, checkpoint)
            )
            self._checkpointed_position = self.position
        self._next_checkpoint_time = start_time + max(
            self._interval_seconds, CHECKPOINT_INTERVAL_FACTOR * (time.monotonic() - start_time)
        )

    def _wait_for_write(self) -> None:
        try:
            super()._wait_for_write()
        except TransientAccessError as error:
            self._checkpointed_position = RunPosition()
            log.warning("no checkpoint was saved, so a restart has more to read again: %s", error)
