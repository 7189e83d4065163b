"""Starts a worker for each partition, and collects the workers' records for the driver."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from streamrare.cluster.actors import ActorCluster
from streamrare.cluster.protocol import WorkerStatus
from streamrare.cluster.run_context import RunContext
from streamrare.cluster.worker import PartitionWorker
from streamrare.cluster.worker_supervisor import WorkerSupervisor
from streamrare.common.errors import StreamrareError
from streamrare.common.records import Alert, Reject
from streamrare.groups.partitioner import NO_GROUP
from streamrare.runtime.signals import ControlFlags
from streamrare.sources.kafka.partitions import PartitionCoordinator, PartitionId

log = logging.getLogger(__name__)

MAX_LOGGED_GROUP_SPLITS = 10


class PollResult(NamedTuple):
    """The records that the workers have sent since the previous poll."""

    alerts: list[Alert]
    """Includes silenced alerts, which the driver silences again and shows on the dashboard."""
    rejects: list[Reject]
    offsets: dict[PartitionId, int]
    """The offsets that may be committed once these and all earlier records are delivered."""


class WorkerPool:
    """The workers of a run. Its properties give their combined `SourceStatus`."""

    def __init__(
        self,
        cluster: ActorCluster,
        coordinator: PartitionCoordinator,
        context: RunContext,
        flags: ControlFlags,
    ) -> None:
        self.supervisors: dict[PartitionId, WorkerSupervisor] = {}
        self.partitions_by_group: dict[str, list[PartitionId]] = {}
        self.problems = Counter[str]()
        self.error: StreamrareError | None = None
        """The first error that ended a worker permanently."""
        self._cluster = cluster
        self._coordinator = coordinator
        self._context = context
        self._flags = flags
        self._offset_ranges: dict[PartitionId, range] = {}
        """The partitions that exist now, and the offsets that each retains."""
        self._group_split_count = 0

    def iter_polls(self) -> Iterator[PollResult]:
        """Exchange heartbeats with the workers until all have finished.

        They finish at the end of a bounded input, on a stop request, or once one has failed. Their
        actors stay alive, to answer the queries of the closing report.
        """
        for _ in self._coordinator:
            self._start_workers()
            poll = PollResult([], [], {})
            for supervisor in self.supervisors.values():
                self._poll_worker(supervisor, poll)
            self.problems = self._count_problems()
            yield poll
            is_bounded = self._context.config.until_end and self._coordinator.is_leader
            is_ending = self.is_stopping or is_bounded
            if is_ending and all(supervisor.result for supervisor in self.supervisors.values()):
                return

    def acknowledge(self, offsets: Mapping[PartitionId, int]) -> None:
        """Commit `offsets` to the consumer group, and let the workers drop the records below."""
        for partition, offset in offsets.items():
            self.supervisors[partition].delivered_offset = offset
        self._coordinator.commit(offsets)

    @property
    def is_stopping(self) -> bool:
        return self._flags.should_stop or self.error is not None

    @property
    def ready(self) -> bool:
        return self._coordinator.ready

    @property
    def active_problems(self) -> Collection[str]:
        return self._coordinator.active_problems

    @property
    def lag(self) -> int:
        return sum(map(self._get_partition_lag, self._offset_ranges))

    @property
    def fraction(self) -> float | None:
        if not (self._context.config.until_end and self.supervisors):
            return None
        read_count = total_count = 0
        for supervisor in self.get_active_supervisors():
            start_offset = self._offset_ranges[supervisor.partition].start
            read_count += max(0, supervisor.max_read_offset - start_offset)
            total_count += max(0, supervisor.bounds.initial_end_offset - start_offset)
        return min(1.0, read_count / total_count) if total_count else 1.0

    def get_active_supervisors(self) -> list[WorkerSupervisor]:
        """Return the supervisors of the partitions that still exist."""
        return [s for s in self.supervisors.values() if s.partition in self._offset_ranges]

    def get_worker_statuses(self) -> list[WorkerStatus]:
        """Return the furthest status of each worker that has reported one."""
        return [s.furthest_status for s in self.supervisors.values() if s.furthest_status]

    def _start_workers(self) -> None:
        """Start a worker for each new partition.

        The partition of a recreated topic waits until its predecessor has released the sinks.
        """
        config = self._context.config
        is_complete = config.until_end and self.supervisors
        if self.is_stopping or not self._coordinator.is_leader or is_complete:
            return
        self._offset_ranges = self._coordinator.list_partitions()
        if self._offset_ranges.keys() <= self.supervisors.keys():
            return
        busy = {s.partition.topic_partition for s in self.supervisors.values() if not s.result}
        new_partitions = [
            partition
            for partition in self._offset_ranges
            if partition not in self.supervisors and partition.topic_partition not in busy
        ]
        for partition, supervisor in self.supervisors.items():
            if supervisor.result and partition not in self._offset_ranges:
                supervisor.actor.terminate()
        # Replaced and not mutated, as the dashboard reads it from other threads.
        self.supervisors = self.supervisors | {
            partition: WorkerSupervisor(
                partition,
                self._coordinator.get_bounds(partition),
                self._cluster.start_actor(PartitionWorker, config.ray_cpus),
            )
            for partition in new_partitions
        }
        for topic, count in Counter(partition.topic for partition in new_partitions).items():
            log.info("%s: starting a worker for each new partition (%d)", topic, count)

    def _poll_worker(self, supervisor: WorkerSupervisor, poll: PollResult) -> None:
        """Add the worker's response to `poll`, if it has arrived, and send the next heartbeat."""
        partition, context = supervisor.partition, self._context
        if response := supervisor.poll_response(is_outage=not self._coordinator.ready):
            poll.alerts.extend(record.alert for record in response.records if record.alert)
            poll.alerts.extend(response.silenced_alerts)
            poll.rejects.extend(record.reject for record in response.records if record.reject)
            self._register_groups(response.new_groups, partition)
        poll.offsets[partition] = supervisor.acknowledged_offset
        if supervisor.result and (error := supervisor.result.error) and not self.error:
            self.error = type(error)(f"{partition}: {error}")
        build_assignment = partial(context.build_assignment, partition, supervisor.bounds)
        supervisor.send_heartbeat(context.config_version, build_assignment, self.is_stopping)

    def _register_groups(self, groups: Sequence[str], partition: PartitionId) -> None:
        for group in groups:
            known = [p for p in self.partitions_by_group.get(group, ()) if p in self._offset_ranges]
            if partition in known:
                continue
            self.partitions_by_group[group] = [*known, partition]
            if len(known) == 1 and group != NO_GROUP:
                self._log_group_split(group, known[0], partition)

    def _log_group_split(self, group: str, first: PartitionId, second: PartitionId) -> None:
        self._group_split_count += 1
        if self._group_split_count > MAX_LOGGED_GROUP_SPLITS:
            return
        field = self._context.config.group_by
        is_last = self._group_split_count == MAX_LOGGED_GROUP_SPLITS
        log.warning(
            "%s=%s is in both %s and %s, so it has a model in each; key the topic by %s%s",
            *(field, group, first, second, field),
            "; further ones are only counted" if is_last else "",
            extra={"problem": "group_split"},
        )

    def _count_problems(self) -> Counter[str]:
        restart_count = sum(supervisor.restart_count for supervisor in self.supervisors.values())
        counts = Counter(group_split=self._group_split_count, worker_restarted=restart_count)
        for status in self.get_worker_statuses():
            counts.update(status.problems)
        return counts + self._coordinator.problems

    def _get_partition_lag(self, partition: PartitionId) -> int:
        supervisor, offsets = self.supervisors.get(partition), self._offset_ranges[partition]
        if supervisor and supervisor.worker_status:
            return supervisor.worker_status.lag
        acknowledged_offset = supervisor.acknowledged_offset if supervisor else 0
        return len(offsets[max(0, acknowledged_offset - offsets.start) :])
