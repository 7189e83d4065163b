"""The processing half of a run: read a batch, update the monitor, commit."""

import logging
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import cast

from msgspec.structs import replace

from streamrare.alerting.summary import Summary
from streamrare.common.records import Batch, Reject
from streamrare.config.run import RunConfig
from streamrare.config.silences import Silence
from streamrare.delivery import SinkStats
from streamrare.model.ingest.pipeline import END_OF_INPUT
from streamrare.monitor import Monitor
from streamrare.observer import StepResult
from streamrare.runtime.coalescing import coalesce_batches
from streamrare.runtime.delivery_stage import DeliveryStage
from streamrare.runtime.reject_rate import RejectRateTracker
from streamrare.sources import Source
from streamrare.sources.file.prefetch import PrefetchingFileSource
from streamrare.sources.file.source import FileSource
from streamrare.sources.rejects import RejectLog
from streamrare.storage.store import RunPosition, StateStore

log = logging.getLogger(__name__)

MAX_LATEST_REJECTS = 5
MAX_REJECT_LENGTH = 300


class ProcessingLoop:
    """Passes the batches of `source` through the monitor of `store`, and on to `delivery`.

    It is also the `LocalRunView` that observers receive.
    """

    def __init__(self, source: Source, store: StateStore, delivery: DeliveryStage) -> None:
        self.source = source
        self.store = store
        self.delivery = delivery
        self.reject_log = RejectLog(store.monitor.summary().rejected)
        self._reject_rate = RejectRateTracker()
        self.latest_rejects: deque[str] = deque(maxlen=MAX_LATEST_REJECTS)
        self._is_relearning = False
        self._reads_whole_file = False

    def process_batch(
        self, batch: Batch, position: RunPosition, *, suppress_alerts: bool = False
    ) -> StepResult:
        """Process `batch`, and commit it with `position`. This is the commit order.

        A crash before the commit loses only input that will be read again. After it, the batch
        is replayed and its records are in the outbox. Sinks see no uncommitted record, and the
        source is acknowledged no undelivered one.
        """
        store, delivery, start_time = self.store, self.delivery, time.perf_counter()
        batch = store.prepare_batch(batch)
        alerts, rejects = store.monitor.process(batch, suppress_alerts=suppress_alerts)
        self._track_rejects(batch, rejects)
        alerts, silenced = delivery.split_silenced(alerts, self.stored_silences)
        records = delivery.select_records(alerts, () if suppress_alerts else rejects)
        position = replace(position, silenced_count=position.silenced_count + len(silenced))
        store.commit(batch, suppress_alerts, records, position)
        duration = time.perf_counter() - start_time
        delivery.dispatch(position.cursor, has_new_records=bool(records))
        store.run_maintenance(is_idle=not batch.events and not self.source.lag)
        return StepResult(batch, alerts, silenced, rejects, duration)

    def learn_history(self, history: Source) -> Iterator[StepResult]:
        """Process the batches of `history` without raising alerts."""
        for batch in self._iter_batches(history):
            position = replace(
                self.store.position, history_location=self.config.learn, history_cursor=batch.cursor
            )
            yield self.process_batch(batch, position, suppress_alerts=True)

    def watch_source(self, location: str, *, is_unbounded: bool) -> Iterator[StepResult]:
        """Process the batches of the source, which was opened from `location`, until it ends."""
        is_file = isinstance(self.source, FileSource | PrefetchingFileSource)
        self._reads_whole_file = is_file and not is_unbounded
        self.process_batch(Batch(()), replace(self.store.position, source_location=location))
        yield from self.delivery.run_steps(
            self._iter_batches(self.source),
            self._process_source_batch,
            self.store.wait_for_capacity,
            is_unbounded=is_unbounded,
        )
        if self.config.basket_by and not (self.config.state or self.config.kafka.group):
            # No later run will continue the open orders, so close them now.
            yield self.process_batch(END_OF_INPUT, self.store.position)

    def _iter_batches(self, source: Source) -> Iterable[Batch]:
        if self.config.group_by is None:
            return source
        return coalesce_batches(source, lambda: len(cast(Sized, self.monitor)))

    def _process_source_batch(self, batch: Batch) -> StepResult:
        """Process `batch`, without alerts if the consumer group has already committed past it."""
        is_history = self.source.is_history(batch)
        if is_history and not self._is_relearning:
            log.warning(
                "group %s has committed events that this run has not seen; learning them without "
                "alerts. To alert on them again, choose another group",
                self.config.kafka.group,
            )
        elif self._is_relearning and not is_history:
            log.info("relearned up to the group's offsets; alerting from here")
        self._is_relearning = is_history
        position = replace(self.store.position, cursor=batch.cursor)
        return self.process_batch(batch, position, suppress_alerts=is_history)

    def _track_rejects(self, batch: Batch, rejects: Sequence[Reject]) -> None:
        """Log and count `rejects`. Raise InputError if the input is mostly unreadable."""
        record_count = self.monitor.record_count
        self.reject_log.add(rejects, record_count)
        latest = rejects[-MAX_LATEST_REJECTS:]
        self.latest_rejects.extend(str(reject)[:MAX_REJECT_LENGTH] for reject in latest)
        if self._reads_whole_file:
            # Before the commit, or a run with the wrong format would move the stored cursor.
            self.reject_log.require_readable(record_count)
        else:
            accepted_count = max(len(batch.events) + len(batch.rejects) - len(rejects), 0)
            self._reject_rate.add_batch(accepted_count, len(rejects))

    # The remaining members implement `LocalRunView`, which documents them.

    @property
    def config(self) -> RunConfig:
        return self.delivery.config

    @property
    def monitor(self) -> Monitor:
        return self.store.monitor

    @property
    def source_location(self) -> str | None:
        return self.store.position.source_location

    @property
    def event_count(self) -> int:
        return self.monitor.event_count

    @property
    def silenced_count(self) -> int:
        return self.store.position.silenced_count

    @property
    def silences(self) -> tuple[Silence, ...]:
        return (*self.delivery.configured_silences, *self.stored_silences)

    @property
    def stored_silences(self) -> tuple[Silence, ...]:
        return self.store.position.silences

    @property
    def is_outbox_full(self) -> bool:
        return not self.store.wait_for_capacity(0)

    @property
    def is_mostly_rejected(self) -> bool:
        return self._reject_rate.is_mostly_rejected

    def save_silences(self, silences: Sequence[Silence]) -> None:
        position = replace(self.store.position, silences=self.delivery.prepare_silences(silences))
        self.store.commit(Batch(()), False, (), position)

    def build_summary(self) -> Summary:
        return self.monitor.summary()

    def get_sink_stats(self) -> dict[str, SinkStats]:
        return self.delivery.get_stats()

    def get_max_watermark(self) -> float | None:
        from streamrare.groups import active_monitors  # A plain run need not import SQLite.

        return active_monitors.get_max_watermark(self.monitor)

    def get_oldest_event_time(self) -> float | None:
        from streamrare.groups import active_monitors

        return active_monitors.get_oldest_event_time(self.monitor)

    def put_values(self, values: Mapping[str, object]) -> None:
        self.store.put_values(values)

    def get_values[T](self, prefix: str, value_type: type[T]) -> list[T]:
        return self.store.get_values(prefix, value_type)
