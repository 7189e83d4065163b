"""The store of a run with `--state`.

The stored monitor is the last snapshot plus the logged batches after it. Those batches always ran
under the snapshot's settings, because a change of settings takes a snapshot first.
"""

import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from msgspec import DecodeError
from msgspec.structs import replace

from streamrare.common.records import Batch
from streamrare.common.serialization import StateSchemaError
from streamrare.config.settings import Settings
from streamrare.encoding.masking.key import use_key
from streamrare.encoding.masking.masker import MASKING_RULES_VERSION
from streamrare.encoding.masking.state_key import StateMaskingKey
from streamrare.groups import GroupedMonitor
from streamrare.monitor import Monitor
from streamrare.sources.preparer import BatchPreparer
from streamrare.storage import batch_log
from streamrare.storage.database import StateDatabase, compress_blob
from streamrare.storage.disk_outbox import DiskOutbox
from streamrare.storage.group_store import DiskSpillStore
from streamrare.storage.outbox import OutboxRecord
from streamrare.storage.remasking import mask_column_names, mask_stored_records
from streamrare.storage.settings_changes import log_settings_changes
from streamrare.storage.silences import mask_silences
from streamrare.storage.snapshots import (
    MANIFEST_NAME,
    SnapshotManifest,
    SnapshotScheduler,
    read_snapshot,
    write_snapshot,
)
from streamrare.storage.store import RunPosition, StateStore

log = logging.getLogger(__name__)

_POSITION_NAME = "place"
_LAST_BATCH_NAME = "last batch"
_MASKING_NAME = "masking"


class DiskStore(StateStore):
    """A `StateStore` in one SQLite database, with a background thread that writes snapshots."""

    outbox: DiskOutbox

    def __init__(self, directory: Path) -> None:
        with ExitStack() as resources:
            self._database = database = StateDatabase(directory)
            resources.callback(database.close)
            resources.enter_context(use_key(StateMaskingKey(directory)))
            self.outbox = DiskOutbox(database)
            self.position = mask_column_names(
                database.get(_POSITION_NAME, RunPosition) or RunPosition()
            )
            self._last_batch_number = database.get(_LAST_BATCH_NAME, int) or 0
            self._spill_store = DiskSpillStore(database)
            self._writer = resources.enter_context(ThreadPoolExecutor(1, "snapshot"))
            self._resources = resources.pop_all()
        self._scheduler = SnapshotScheduler()
        self._snapshot_buffer = bytearray()

    def close(self) -> None:
        self._resources.close()

    def load(self, settings: Settings, sinks: Collection[str]) -> None:
        if manifest := self._database.get(MANIFEST_NAME, SnapshotManifest):
            self._restore_monitor(manifest)
            log.info("resuming after %s events", f"{self.monitor.event_count:,}")
            self.apply_settings(settings)
        elif self._last_batch_number or self.position != RunPosition():
            raise self._database.build_corruption_error("the snapshot is missing")
        else:
            self._set_monitor(Monitor(settings))
            self._save_snapshot()
            self._database.put(_MASKING_NAME, _describe_masking(settings))
        self.outbox.retain_sinks(sinks)

    def apply_settings(self, settings: Settings) -> None:
        previous_settings = self.monitor.settings
        if settings.to_monitor_options() != previous_settings.to_monitor_options():
            self._wait_for_write()
            self._set_monitor(Monitor.restore(self.monitor.snapshot(), settings))
            self._save_snapshot()
            log_settings_changes(previous_settings, settings)
        if self._database.get(_MASKING_NAME, str) != _describe_masking(settings):
            self._purge_plaintext(settings)

    def prepare_batch(self, batch: Batch) -> Batch:
        return self._preparer.prepare(batch) if batch.events or batch.rejects else batch

    def commit(
        self,
        batch: Batch,
        suppress_alerts: bool,
        records: Sequence[OutboxRecord],
        position: RunPosition,
        /,
    ) -> None:
        data = None
        if batch.events or batch.rejects:
            include_positions = bool(self.monitor.settings.basket_by)
            data = compress_blob(
                batch_log.serialize_batch(batch, suppress_alerts, include_positions)
            )
        elif position == self.position:
            return
        batch_number = self._last_batch_number + 1
        with self.outbox.append_in_transaction(records):
            self._database.put(_POSITION_NAME, position)
            if data:
                self._database.execute("INSERT INTO batches VALUES (?, ?)", batch_number, data)
                self._database.put(_LAST_BATCH_NAME, batch_number)
        self.position = position
        if data:
            self._last_batch_number = batch_number
            self._scheduler.add_batch(len(batch.events))

    def put_values(self, values: Mapping[str, object]) -> None:
        with self._database.transaction():
            for name, value in values.items():
                self._database.put(name, value)

    def get_values[T](self, prefix: str, value_type: type[T]) -> list[T]:
        return self._database.get_all(prefix, value_type)

    def run_maintenance(self, is_idle: bool) -> None:
        if self._is_writing:
            return
        self._wait_for_write()
        if self._scheduler.is_due(self.monitor.summary().in_window, is_idle):
            self._begin_snapshot()
        elif not is_idle and self._database.needs_wal_checkpoint:
            self._pending_write = self._writer.submit(self._database.checkpoint_wal)

    def save_final_snapshot(self) -> None:
        if self._scheduler.replay_cost:
            self._save_snapshot()
        self._wait_for_write()

    def _restore_monitor(self, manifest: SnapshotManifest) -> None:
        """Load the snapshot of `manifest`, and replay the batch log after it."""
        data = read_snapshot(self._database, manifest)
        try:
            self._set_monitor(Monitor.restore(data))
        except StateSchemaError as error:
            raise self._database.build_corruption_error(str(error)) from None
        except (KeyError, TypeError, ValueError) as error:
            raise self._database.build_corruption_error(
                f"the snapshot cannot be read: {error!r}"
            ) from None
        logged_batches = self._read_batches_after(manifest.last_batch_number)
        for batch, suppress_alerts in batch_log.coalesce_for_replay(logged_batches):
            self.monitor.process(batch, suppress_alerts=suppress_alerts)

    def _purge_plaintext(self, settings: Settings) -> None:
        """Rewrite the state without the plaintext of any value that `settings` mask. Idempotent."""
        # The model was masked when it was loaded. Saving it also deletes the batch log.
        self._save_snapshot()
        mask_stored_records(self._database, self.outbox, settings)
        self.position = replace(
            self.position, silences=mask_silences(self.position.silences, settings)
        )
        self._database.put(_POSITION_NAME, self.position)
        self._database.erase_deleted_data()
        self._database.put(_MASKING_NAME, _describe_masking(settings))

    def _set_monitor(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self._preparer = BatchPreparer(monitor.settings)
        if isinstance(monitor, GroupedMonitor):
            self._preparer = monitor.preparer
            monitor.cache.spill_store = self._spill_store
        self._spill_store.verify_ids(self._get_spill_ids())

    def _get_spill_ids(self) -> Collection[int]:
        if isinstance(self.monitor, GroupedMonitor):
            return self.monitor.cache.spill_ids.values()
        return ()

    def _read_batches_after(self, batch_number: int) -> Iterator[batch_log.LoggedBatch]:
        for number in range(batch_number + 1, self._last_batch_number + 1):
            rows = self._database.execute("SELECT data FROM batches WHERE number = ?", number)
            if not rows:
                raise self._database.build_corruption_error(f"batch {number} is missing")
            try:
                logged = batch_log.deserialize_batch(self._database.decompress_blob(rows[0][0]))
            except DecodeError as error:
                raise self._database.build_corruption_error(f"batch {number}: {error}") from None
            self._scheduler.add_batch(len(logged.batch.events))
            yield logged

    def _begin_snapshot(self) -> None:
        """Serialize the monitor now, and compress and write the result in the background."""
        with self._scheduler.measure_pause():
            self.monitor.snapshot_into(self._snapshot_buffer)
        delete_stale_groups = self._spill_store.pin_ids(self._get_spill_ids())
        self._pending_write = self._writer.submit(
            self._write_snapshot, self._last_batch_number, delete_stale_groups
        )

    def _write_snapshot(
        self, last_batch_number: int, delete_stale_groups: Callable[[], None]
    ) -> None:
        write_snapshot(self._database, self._snapshot_buffer, last_batch_number)
        delete_stale_groups()

    def _save_snapshot(self) -> None:
        self._wait_for_write()
        self._begin_snapshot()
        self._wait_for_write()


def _describe_masking(settings: Settings) -> str:
    """Return a string that changes whenever the set of masked values does."""
    return repr((MASKING_RULES_VERSION, sorted(settings.mask_overrides.items())))
