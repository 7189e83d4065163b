"""The interface to the state of a run: its monitor, its input position and its outbox."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from msgspec import Struct

from streamrare.common.records import Batch
from streamrare.config.settings import Settings
from streamrare.config.silences import Silence
from streamrare.monitor import Monitor
from streamrare.storage.outbox import MemoryOutbox, Outbox, OutboxRecord

RECENT_ALERT_PREFIX = "recent alert "
"""The prefix of the names under which the dashboard stores its alert history."""


class RunPosition(
    Struct,
    frozen=True,
    kw_only=True,
    forbid_unknown_fields=True,
    rename={
        "history_location": "history",
        "source_location": "source",
        "silenced_count": "silenced",
    },
):
    """The cursors of a run in its inputs, and its silences. It is committed with each batch."""

    history_location: str | None = None
    """The input named by `learn`, once some of it has been read."""
    history_cursor: Any = None
    source_location: str | None = None
    """The watched input; None until the history is learned."""
    cursor: Any = None
    silenced_count: int = 0
    silences: tuple[Silence, ...] = ()
    """The silences created at run time, without those of the config."""


class StateStore(ABC):
    """Owns the monitor, and commits each processed batch together with its alerts."""

    monitor: Monitor
    position: RunPosition
    outbox: Outbox
    _pending_write: Future[None] | None = None
    """The snapshot or checkpoint that a background thread is writing."""

    @abstractmethod
    def load(self, settings: Settings, sinks: Collection[str]) -> None:
        """Create or restore `monitor` for a run with `settings` and the sink labels `sinks`."""

    def prepare_batch(self, batch: Batch) -> Batch:
        """Return `batch` as it will be stored. The monitor must process that form."""
        return batch

    @abstractmethod
    def commit(
        self,
        batch: Batch,
        suppress_alerts: bool,
        records: Sequence[OutboxRecord],
        position: RunPosition,
        /,
    ) -> None:
        """Atomically store a prepared and processed `batch`, its `records` and `position`.

        `suppress_alerts` is the value with which the monitor processed `batch`.
        """

    def apply_settings(self, settings: Settings) -> None:
        """Replace `monitor` with a copy that has `settings`, if they differ."""
        if settings.to_monitor_options() != self.monitor.settings.to_monitor_options():
            self.monitor = Monitor.restore(self.monitor.snapshot(), settings)

    def put_values(self, values: Mapping[str, object]) -> None:  # noqa: B027
        """Store small JSON `values` by name, for the next run."""

    def get_values[T](self, prefix: str, value_type: type[T]) -> list[T]:
        """Return the stored values whose names begin with `prefix`, as `value_type`."""
        return []

    def wait_for_capacity(self, timeout: float) -> bool:
        """Return whether the outbox can take one more batch's records within `timeout` seconds."""
        return self.outbox.wait_for_capacity(timeout)

    def run_maintenance(self, is_idle: bool) -> None:  # noqa: B027
        """Start a snapshot if one is due. Called between batches; `is_idle` if no input waits."""

    def save_final_snapshot(self) -> None:  # noqa: B027
        """Save a snapshot so that the next start replays nothing. Every batch must be committed."""

    def close(self) -> None:  # noqa: B027
        """Release files and threads."""

    @property
    def _is_writing(self) -> bool:
        return self._pending_write is not None and not self._pending_write.done()

    def _wait_for_write(self) -> None:
        """Wait for `_pending_write`, if any, and raise its exception."""
        pending_write, self._pending_write = self._pending_write, None
        if pending_write:
            pending_write.result()


class MemoryStore(StateStore):
    """The store of a run without `--state`, which persists nothing."""

    outbox: MemoryOutbox

    def __init__(self) -> None:
        self.position = RunPosition()
        self.outbox = MemoryOutbox()

    def load(self, settings: Settings, sinks: Collection[str]) -> None:
        self.monitor = Monitor(settings)

    def commit(
        self,
        batch: Batch,
        suppress_alerts: bool,
        records: Sequence[OutboxRecord],
        position: RunPosition,
        /,
    ) -> None:
        self.outbox.append(records)
        self.position = position
