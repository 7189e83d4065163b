"""The actor that watches one partition. The driver calls its public methods by name."""

from typing import Any

from streamrare.cluster.actors import VERSION
from streamrare.cluster.configs import has_dashboard
from streamrare.cluster.distributed_mining.remote_shards import ShardActor
from streamrare.cluster.distributed_mining.shards import Shard
from streamrare.cluster.log_forwarding import WorkerLogBuffer, drain_queue
from streamrare.cluster.partition_task import PartitionTask
from streamrare.cluster.protocol import HeartbeatRequest, HeartbeatResponse, WorkerAssignment
from streamrare.cluster.secrets import WorkerKeyPair
from streamrare.common.serialization import copy_state
from streamrare.config.settings import Settings
from streamrare.model.windowed_stream import WindowedStream
from streamrare.observer import LocalRunView, StepObserver, StepResult
from streamrare.web.queries import ApiQuery
from streamrare.web.query_service import QueryService
from streamrare.web.task_queue import LoopTaskQueue

LONG_POLL_SECONDS = 0.5
"""How long a heartbeat waits for new records before it responds."""


class PartitionWorker(ShardActor):
    """Starts idle, and runs a `PartitionTask` once a heartbeat brings its assignment."""

    def __init__(self) -> None:
        self._key_pair = WorkerKeyPair()
        self._log_buffer = WorkerLogBuffer()
        self._query_service = QueryService()
        self._task_queue = LoopTaskQueue[LocalRunView]()
        self._task: PartitionTask | None = None
        self._finished_run: LocalRunView | None = None

    def handle_heartbeat(self, request: HeartbeatRequest) -> HeartbeatResponse:
        """Apply `request`, and return the status and the records that the driver lacks."""
        incarnation = self._key_pair.public_key
        if request.incarnation == incarnation and request.encrypted_assignment:
            self._apply_assignment(self._key_pair.decrypt(request.encrypted_assignment), request)
        task = self._task
        if request.incarnation != incarnation or not task:
            return HeartbeatResponse(incarnation, VERSION)
        task.flags.should_stop = request.should_stop
        if task.store:
            task.store.last_received_number = request.last_received_number
            task.store.record_buffer.trim_delivered(request.delivered_offset)
        task.update_event.wait(LONG_POLL_SECONDS)
        task.update_event.clear()
        # The records are read last, so they include all that the result and the offset cover.
        result = task.result
        worker_status = task.worker_status
        acknowledged_offset = task.source.acknowledged_offset if task.source else 0
        last_number, records = 0, []
        if task.store:
            last_number = task.store.record_buffer.last_number
            if task.assignment.should_forward_records:
                records = task.store.record_buffer.read_after(request.last_received_number)
        return HeartbeatResponse(
            incarnation=incarnation,
            version=VERSION,
            config_version=task.assignment.config_version,
            logs=self._log_buffer.drain(),
            worker_status=worker_status,
            acknowledged_offset=acknowledged_offset,
            last_number=records[-1].number if records else last_number,
            records=records,
            silenced_alerts=drain_queue(task.silenced_alerts),
            new_groups=task.group_names[request.known_group_count :],
            result=result,
        )

    def run_query(self, query: ApiQuery) -> Any:
        """Answer a dashboard query about this partition, even after its run has finished."""
        if self._finished_run:
            return self._query_service.run_query_in_loop(self._finished_run, query)
        return self._query_service.run_query(query)

    def create_shard(self) -> None:
        """Copy the window into `shard`, which can be mined while the loop continues."""
        if self._finished_run:
            settings, state = _copy_stream_state(self._finished_run)
        else:
            settings, state = self._task_queue.submit_and_wait(_copy_stream_state)
        stream = WindowedStream(settings)
        stream.load_state(state)
        self.shard = Shard(stream)

    def drop_shard(self) -> None:
        self.shard = None

    def _apply_assignment(self, assignment: WorkerAssignment, request: HeartbeatRequest) -> None:
        assignment.secrets.install()
        if self._task is None:
            observers: list[StepObserver] = []
            if has_dashboard(assignment.config):
                observers = [self._query_service, self._observe_step]
            self._task = PartitionTask(assignment, request, observers)
        elif assignment.config_version > self._task.assignment.config_version:
            self._task.assignment = assignment
            self._task.flags.should_reload = True

    def _observe_step(self, run: LocalRunView, step: StepResult) -> None:
        self._finished_run = run if step.is_last else None
        self._task_queue.run_pending(run)


def _copy_stream_state(run: LocalRunView) -> tuple[Settings, dict[str, Any]]:
    return run.monitor.settings, copy_state(run.monitor.model.stream.dump_state())
