"""Runs the processing loop on one partition, in a thread of a worker."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterable
from itertools import islice

from streamrare.cluster.actors import ClusterError
from streamrare.cluster.checkpoints import TransientAccessError
from streamrare.cluster.protocol import HeartbeatRequest, TaskResult, WorkerAssignment, WorkerStatus
from streamrare.cluster.worker_store import WorkerStore
from streamrare.common.errors import InputError, StreamrareError
from streamrare.common.records import Alert
from streamrare.delivery import FencedError
from streamrare.groups import GroupedMonitor
from streamrare.metrics import LoopCollector, MetricsSnapshot
from streamrare.observer import LocalRunView, StepObserver, StepResult
from streamrare.runtime.application import run_watch
from streamrare.runtime.signals import ControlFlags
from streamrare.sources.kafka.partitions import PartitionSource
from streamrare.storage.outbox import get_record_offset
from streamrare.stream_monitor import StreamMonitor

log = logging.getLogger(__name__)

STATUS_INTERVAL_SECONDS = 0.25
METRICS_INTERVAL_SECONDS = 1.0
MAX_BUFFERED_SILENCED_ALERTS = 1000


class PartitionTask:
    """Starts the loop's thread, and exposes its progress to the heartbeat handler.

    The thread only replaces attributes or appends to queues, so other threads need no lock.
    """

    def __init__(
        self,
        assignment: WorkerAssignment,
        first_request: HeartbeatRequest,
        observers: list[StepObserver],
    ) -> None:
        self.assignment = assignment
        self.flags = ControlFlags()
        self.store: WorkerStore | None = None
        self.source: PartitionSource | None = None
        self.worker_status: WorkerStatus | None = None
        self.result: TaskResult | None = None
        self.update_event = threading.Event()
        """Set when there are new records or a result, to end a heartbeat's long poll."""
        self.silenced_alerts: deque[Alert] = deque(maxlen=MAX_BUFFERED_SILENCED_ALERTS)
        self.group_names: list[str] = []
        self._first_request = first_request
        self._observers = observers
        self._collector = LoopCollector()
        self._metrics: MetricsSnapshot | None = None
        self._step_count = 0
        self._status_updated_at = self._metrics_updated_at = 0.0
        threading.Thread(target=self._run, name="loop", daemon=True).start()

    def _run(self) -> None:
        try:
            self.result = TaskResult(self._watch_partition())
        except StreamrareError as error:
            # A zombie worker may fence its successor before it learns that it was replaced.
            is_recoverable = isinstance(error, TransientAccessError | FencedError)
            self.result = TaskResult({}, error, is_recoverable)
        except Exception as error:
            log.exception("the loop failed")
            self.result = TaskResult({}, ClusterError(repr(error)), is_recoverable=True)
        self.update_event.set()

    def _watch_partition(self) -> dict[str, int]:
        """Run until the input ends or a stop is requested, and return the undelivered counts."""
        assignment = self.assignment
        location, config = assignment.location, assignment.config
        assignment.initialize_process()
        self.store = store = WorkerStore(assignment, self._first_request.delivered_offset)
        try:
            self.source = PartitionSource(
                location, config, store.position.cursor, assignment.partition, assignment.bounds
            )
        except InputError as error:
            raise TransientAccessError(str(error)) from None
        return run_watch(
            location,
            config,
            source=self.source,
            store=store,
            flags=self.flags,
            reload_config=lambda: self.assignment.config,
            observers=[self._observe_step, *self._observers],
        ).undelivered

    def _observe_step(self, run: LocalRunView, step: StepResult) -> None:
        now = time.monotonic()
        self._step_count += 1
        step = step._replace(
            alerts=self._drop_replayed_alerts(step.alerts),
            silenced_alerts=self._drop_replayed_alerts(step.silenced_alerts),
        )
        self._collector(run, step)
        has_records = step.alerts or step.silenced_alerts or step.rejects
        if has_records and self.assignment.should_forward_records:
            self.silenced_alerts += step.silenced_alerts
            self.update_event.set()
        if self.assignment.config.listen is not None:
            self._collector.advance_model_collectors(run)
            if step.is_last or now - self._metrics_updated_at >= METRICS_INTERVAL_SECONDS:
                self._metrics = self._collector.collect_snapshot(run)
                self._metrics_updated_at = now
        if step.is_last or now - self._status_updated_at >= STATUS_INTERVAL_SECONDS:
            self._update_group_names(run.monitor)
            self.worker_status = self._build_status(run)
            self._status_updated_at = now

    def _drop_replayed_alerts(self, alerts: Iterable[Alert]) -> list[Alert]:
        """Return `alerts` without those that an earlier incarnation has already counted."""
        min_offset = self._first_request.max_read_offset
        return [alert for alert in alerts if get_record_offset(alert) >= min_offset]

    def _update_group_names(self, monitor: StreamMonitor) -> None:
        if isinstance(monitor, GroupedMonitor) and len(monitor) > len(self.group_names):
            self.group_names += list(islice(monitor, len(self.group_names), None))

    def _build_status(self, run: LocalRunView) -> WorkerStatus:
        assert self.store
        return WorkerStatus(
            step_count=self._step_count,
            status=self._collector.status,
            offset=self.store.offset,
            lag=run.source.lag or 0,
            event_time=run.get_max_watermark(),
            summary=run.build_summary(),
            resumed_at=self.store.resumed_at,
            silenced_count=run.silenced_count,
            problems=dict(run.source.problems),
            sink_stats=run.get_sink_stats(),
            latest_rejects=list(run.latest_rejects),
            metrics=self._metrics,
        )
