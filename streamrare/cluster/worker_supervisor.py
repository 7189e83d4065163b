"""The driver's state for one partition, which persists across restarts of its worker."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future

from streamrare.cluster.actors import (
    ActorHandle,
    ClusterError,
    WorkerLostError,
    require_same_version,
)
from streamrare.cluster.log_forwarding import emit_worker_logs
from streamrare.cluster.protocol import (
    HeartbeatRequest,
    HeartbeatResponse,
    TaskResult,
    WorkerAssignment,
    WorkerStatus,
)
from streamrare.cluster.record_buffer import BufferedRecord
from streamrare.cluster.secrets import encrypt_for_worker
from streamrare.common.records import Alert, Reject
from streamrare.metrics.health import HealthStatus, degrade_stale_status
from streamrare.sources.kafka.partitions import PartitionBounds, PartitionId

log = logging.getLogger(__name__)

MIN_HEARTBEAT_INTERVAL_SECONDS = 0.2
HEARTBEAT_TIMEOUT_SECONDS = 30.0
MAX_CONSECUTIVE_FAILURES = 5
"""The number of incarnations in a row that may fail without reaching a higher offset."""


class ReplayFilter:
    """Passes each record once, although a restarted worker raises some of them again."""

    def __init__(self) -> None:
        self._max_offset = -1
        self._ids_at_max_offset: set[str] = set()

    def add_if_new(self, buffered: BufferedRecord) -> bool:
        """Remember `buffered`, and return whether it had not been seen."""
        if buffered.max_offset > self._max_offset:
            self._max_offset = buffered.max_offset
            self._ids_at_max_offset.clear()
        record_id = buffered.alert.id if buffered.alert else str(buffered.reject)
        if buffered.max_offset < self._max_offset or record_id in self._ids_at_max_offset:
            return False
        self._ids_at_max_offset.add(record_id)
        return True


class WorkerSupervisor:
    """Exchanges heartbeats with the worker of `partition`, and restarts it after a failure."""

    def __init__(self, partition: PartitionId, bounds: PartitionBounds, actor: ActorHandle) -> None:
        self.partition = partition
        self.bounds = bounds
        self.actor = actor
        self.incarnation = b""
        self.worker_status: WorkerStatus | None = None
        """The latest status of the current incarnation."""
        self.furthest_status: WorkerStatus | None = None
        """The status with the highest offset, so that totals do not decrease during a replay."""
        self.resumed_at: int | None = None
        self.acknowledged_offset = self.delivered_offset = bounds.history_end_offset
        self.result: TaskResult | None = None
        """Set once the worker has finished, or has failed permanently."""
        self.restart_count = 0
        self._pending_call: Future[HeartbeatResponse] | None = None
        self._config_version = self._last_received_number = self._known_group_count = 0
        self._consecutive_failures = 0
        self._replay_filters = {Alert: ReplayFilter(), Reject: ReplayFilter()}
        self._is_lost = self._must_restart = self._has_failed = False
        now = time.monotonic()
        self._next_call_time = self._started_at = self._last_response_at = self._last_step_at = now
        self._next_warning_time = now + HEARTBEAT_TIMEOUT_SECONDS

    @property
    def health_status(self) -> HealthStatus:
        if self.result:
            return "running"
        if self._is_lost or not self.worker_status:
            return "starting"
        age_seconds = time.monotonic() - self._last_step_at
        return degrade_stale_status(self.worker_status.status, age_seconds)

    @property
    def max_read_offset(self) -> int:
        return self.furthest_status.offset if self.furthest_status else 0

    def send_heartbeat(
        self,
        config_version: int,
        build_assignment: Callable[[], WorkerAssignment],
        should_stop: bool,
    ) -> None:
        """Send a heartbeat, or restart a failed worker, unless a call is pending or not yet due.

        The heartbeat carries `build_assignment()` if the worker lacks `config_version`.
        """
        now = time.monotonic()
        if not (self._pending_call or self._is_lost):
            self._last_response_at = now  # A pause of the driver must not time the worker out.
        is_timed_out = now - self._last_response_at > HEARTBEAT_TIMEOUT_SECONDS
        is_unavailable = self._is_lost or is_timed_out or not self._config_version
        if should_stop and is_unavailable and not self.result:
            self.result = TaskResult({})  # A new incarnation would only replay known records.
        if self.result:
            return
        if is_timed_out and now >= self._next_warning_time:
            self._next_warning_time = now + 10 * HEARTBEAT_TIMEOUT_SECONDS
            log.warning(
                "%s has had no worker for %.0f s; if Ray lacks CPUs, add a node or lower ray_cpus",
                self.partition,
                now - self._last_response_at,
            )
        if self._pending_call or now < self._next_call_time:
            return
        self._next_call_time = now + MIN_HEARTBEAT_INTERVAL_SECONDS
        if self._must_restart:
            self._must_restart = False
            self.actor.restart()
            return
        encrypted_assignment = None
        if self.incarnation and self._config_version < config_version:
            encrypted_assignment = encrypt_for_worker(build_assignment(), self.incarnation)
            self._config_version = config_version
        request = HeartbeatRequest(
            incarnation=self.incarnation,
            encrypted_assignment=encrypted_assignment,
            last_received_number=self._last_received_number,
            delivered_offset=self.delivered_offset,
            max_read_offset=self.max_read_offset,
            known_group_count=self._known_group_count,
            should_stop=should_stop,
        )
        self._pending_call = self.actor.call("handle_heartbeat", request)

    def poll_response(self, is_outage: bool) -> HeartbeatResponse | None:
        """Return the response to the pending heartbeat without replayed records, if it is in.

        While `is_outage`, the brokers are down and failures do not count toward the limit.
        """
        if not (self._pending_call and self._pending_call.done()):
            return None
        call, self._pending_call = self._pending_call, None
        try:
            response = call.result()
        except WorkerLostError:
            self._is_lost = True
            return None
        self._last_response_at = time.monotonic()
        if response.incarnation != self.incarnation:
            self._register_incarnation(response, is_outage)
            return None
        if self._has_failed:  # Ray has not killed this incarnation yet.
            return None
        emit_worker_logs(response.logs, self.partition)
        self._is_lost = False
        self._config_version = response.config_version
        self._last_received_number = response.last_number
        self._known_group_count += len(response.new_groups)
        self.acknowledged_offset = max(self.acknowledged_offset, response.acknowledged_offset)
        if response.worker_status:
            self._update_status(response.worker_status)
        if response.result:
            self._handle_result(response.result, is_outage)
        new_records = [
            buffered
            for buffered in response.records
            if self._replay_filters[type(buffered.record)].add_if_new(buffered)
        ]
        return response._replace(records=new_records)

    def _register_incarnation(self, response: HeartbeatResponse, is_outage: bool) -> None:
        require_same_version(response.version)
        if self.incarnation:
            self.restart_count += 1
            if not is_outage:
                self._consecutive_failures += 1
            log.warning("%s: its worker was restarted", self.partition)
        if self._consecutive_failures > MAX_CONSECUTIVE_FAILURES:
            offset = self.max_read_offset
            message = f"its worker keeps dying by offset {offset:,}; it may need more memory"
            self.result = TaskResult({}, ClusterError(message))
        self.incarnation = response.incarnation
        self.worker_status = None
        self._is_lost = self._must_restart = self._has_failed = False
        self._config_version = self._last_received_number = self._known_group_count = 0
        self._next_call_time = self._started_at = time.monotonic()

    def _update_status(self, status: WorkerStatus) -> None:
        now = time.monotonic()
        if not self.worker_status or status.step_count != self.worker_status.step_count:
            self._last_step_at = now
        is_stable = not status.lag and now - self._started_at > HEARTBEAT_TIMEOUT_SECONDS
        if is_stable or status.offset > self.max_read_offset:
            self._consecutive_failures = 0
        if self.resumed_at is None:
            self.resumed_at = status.resumed_at
        self.worker_status = status
        if status.offset >= self.max_read_offset:
            self.furthest_status = status

    def _handle_result(self, result: TaskResult, is_outage: bool) -> None:
        """Schedule a restart with exponential backoff, or accept `result` as final."""
        may_retry = is_outage or self._consecutive_failures < MAX_CONSECUTIVE_FAILURES
        if result.is_recoverable and may_retry:
            delay = 2**self._consecutive_failures
            log.warning("%s: %s; its worker restarts in %d s", self.partition, result.error, delay)
            self._is_lost = self._must_restart = self._has_failed = True
            self._next_call_time = time.monotonic() + delay
        else:
            self.result = result
