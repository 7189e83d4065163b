"""The messages between the driver and a worker.

Each `HeartbeatRequest` states the driver's whole desired state, so a call that is lost, or that
reaches a restarted worker, needs no recovery. An incarnation is one process of a worker.
"""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple

from streamrare.alerting.summary import Summary
from streamrare.cluster.record_buffer import BufferedRecord
from streamrare.cluster.secrets import WorkerSecrets
from streamrare.common.errors import StreamrareError
from streamrare.common.records import Alert
from streamrare.config.run import RunConfig
from streamrare.delivery import SinkStats
from streamrare.metrics import MetricsSnapshot
from streamrare.metrics.health import HealthStatus
from streamrare.sources.kafka.partitions import PartitionBounds, PartitionId


class WorkerAssignment(NamedTuple):
    """What a worker needs to start. A later version changes only the reloadable settings."""

    config_version: int
    location: str
    partition: PartitionId
    bounds: PartitionBounds
    config: RunConfig
    secrets: WorkerSecrets
    state_location: str | None
    replay_id: str
    should_forward_records: bool
    """Whether the driver has a sink or a dashboard that needs the worker's records."""
    initialize_process: Callable[[], None]
    """Called once in the worker's process, before its loop starts."""


class HeartbeatRequest(NamedTuple):
    incarnation: bytes
    """The addressee. Any other incarnation responds with only its identity."""
    encrypted_assignment: bytes | None
    """A `WorkerAssignment` encrypted to `incarnation`, if the worker lacks the latest version."""
    last_received_number: int
    """The number of the last buffered record that the driver has received."""
    delivered_offset: int
    """Every sink has the records raised by the input below this offset."""
    max_read_offset: int
    """The highest offset that any incarnation of this worker has reached."""
    known_group_count: int
    """The number of the worker's group names that the driver has received."""
    should_stop: bool


class WorkerStatus(NamedTuple):
    """A snapshot of a worker's loop after one step."""

    step_count: int
    status: HealthStatus
    offset: int
    lag: int
    event_time: float | None
    summary: Summary
    resumed_at: int
    silenced_count: int
    problems: dict[str, int]
    sink_stats: dict[str, SinkStats]
    latest_rejects: list[str]
    metrics: MetricsSnapshot | None


class TaskResult(NamedTuple):
    """How a worker's run ended. If `is_recoverable`, a restart may clear `error`."""

    undelivered: dict[str, int]
    error: StreamrareError | None = None
    is_recoverable: bool = False


class HeartbeatResponse(NamedTuple):
    incarnation: bytes
    """The worker's public key, which is new in each process."""
    version: str
    config_version: int = 0
    """The version of the worker's latest assignment."""
    logs: Sequence[logging.LogRecord] = ()
    worker_status: WorkerStatus | None = None
    acknowledged_offset: int = 0
    """The records raised below this offset are in the Kafka sinks, and sent to the driver."""
    last_number: int = 0
    """The value of `last_received_number` for the next request."""
    records: Sequence[BufferedRecord] = ()
    silenced_alerts: Sequence[Alert] = ()
    new_groups: Sequence[str] = ()
    result: TaskResult | None = None
