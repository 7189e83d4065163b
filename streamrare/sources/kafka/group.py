"""Consumer group membership, used for leader election and to commit offsets.

A model needs every partition, so the group does not distribute them: one member leads and the
others are on standby. Records are fetched by another consumer, which belongs to no group.
"""

import threading
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import Any

from kafka import OffsetAndMetadata, TopicPartition, errors
from kafka.admin import MemberToRemove
from kafka.coordinator.assignors.abstract import AbstractPartitionAssignor
from kafka.protocol.consumer import ConsumerProtocolAssignment, ConsumerProtocolSubscription

from streamrare.sources.kafka.metadata import MetadataPoller
from streamrare.sources.kafka.progress import TopicCursor
from streamrare.sources.source import log

SESSION_TIMEOUT_SECONDS = 6  # The minimum that brokers allow by default.
COMMIT_INTERVAL_SECONDS = 1.0
CLOSE_TIMEOUT_SECONDS = 3.0
SYNC_TIMEOUT_SECONDS = 0.5
"""A join that is incomplete this long after the assignment was computed has been abandoned."""

_LEADER_USER_DATA = b"lead"
_FENCED_REASON = "another instance has taken over; this one stops, as its window is out of date"
_FATAL_ERROR_REASONS = {
    errors.FencedInstanceIdError: _FENCED_REASON,
    errors.InconsistentGroupProtocolError: "it is in use by another program; choose another",
    errors.GroupAuthorizationFailedError: "this user may not join it",
    errors.InvalidSessionTimeoutError: (
        f"the brokers must allow a session timeout of {SESSION_TIMEOUT_SECONDS} s"
    ),
}


class SingleLeaderAssignor(AbstractPartitionAssignor):  # type: ignore[misc]
    """Assigns every partition to the most recent leader, so that a new member gets none."""

    name = "streamrare-all-to-one"

    def __init__(self) -> None:
        self.is_leader: bool | None = None
        """None until the first assignment."""
        self.last_leader_generation = 0
        """The last generation of the group in which this member led."""
        self.is_joining = False
        self.assigned_at: float | None = None
        """When this member computed the assignment of a join that is still incomplete."""

    def metadata(self, topics: Iterable[str]) -> Any:
        """Return the subscription for a new join, with `last_leader_generation` as user data."""
        self.is_joining = True
        self.assigned_at = None
        return ConsumerProtocolSubscription(
            0, sorted(topics), self.last_leader_generation.to_bytes(4)
        )

    def assign(self, cluster: Any, members: list[Any]) -> dict[str, Any]:
        """Return each member's assignment. kafka-python calls this on one of the `members`."""
        leader = max(members, key=lambda member: bytes(member.metadata.user_data))
        all_partitions = [
            (name, sorted(cluster.partitions_for_topic(name) or ()))
            for name in leader.metadata.topics
        ]
        assignments = {
            member.member_id: ConsumerProtocolAssignment(0, [], b"") for member in members
        }
        assignments[leader.member_id] = ConsumerProtocolAssignment(
            0, all_partitions, _LEADER_USER_DATA
        )
        self.assigned_at = time.monotonic()
        return assignments

    def on_assignment(self, assignment: Any, generation: int) -> None:
        """Record whether this member leads in `generation`, which completes the join."""
        is_leader = assignment.user_data == _LEADER_USER_DATA
        if is_leader:
            self.last_leader_generation = generation
        self.is_leader = is_leader
        self.is_joining = False
        self.assigned_at = None


class GroupMembership:
    """Maintains membership of `group` and commits offsets, on a background thread.

    Membership is static: a restart with the same `instance_id` rejoins immediately, without waiting
    for the previous process's session to expire.
    """

    def __init__(self, poller: MetadataPoller, group: str, instance_id: str) -> None:
        self.group = group
        self.inherited_offsets: dict[TopicPartition, int] | None = None
        """The group's committed offsets when this member became leader; None until then."""
        self.inherited_at = 0.0
        self.fatal_error: str | None = None
        """Why this member must stop."""
        self._metadata_poller = poller
        self._instance_id = instance_id
        self._acknowledged: dict[str, TopicCursor] = {}
        self._committed: dict[TopicPartition, OffsetAndMetadata] = {}
        self._verified_generation = 0  # The last generation whose offsets were verified.
        self._close_event = threading.Event()
        self._assignor = SingleLeaderAssignor()
        self._consumer = poller.create_consumer(
            group_id=group,
            group_instance_id=instance_id,
            partition_assignment_strategy=[self._assignor],
            session_timeout_ms=SESSION_TIMEOUT_SECONDS * 1000,
            heartbeat_interval_ms=500,
            max_partition_fetch_bytes=1,  # It may fetch once before it is paused.
        )
        self._consumer.subscribe(poller.location.topics)
        self._thread = threading.Thread(target=self._run, name="kafka-group", daemon=True)
        self._thread.start()

    @property
    def is_standby(self) -> bool:
        """Whether the group has chosen another member as its leader."""
        return self._assignor.is_leader is False

    def commit(self, topics: dict[str, TopicCursor]) -> None:
        """Schedule a commit of the offsets in `topics`, replacing any that is pending."""
        self._acknowledged = topics

    def close(self) -> None:
        self._close_event.set()
        self._thread.join(CLOSE_TIMEOUT_SECONDS)

    def _run(self) -> None:
        with closing(self._consumer):
            # Without the topics' metadata, the first join would be followed by a second.
            with suppress(errors.KafkaError):
                self._consumer.bootstrap(timeout_ms=1000, refresh=True)
            next_commit_at = 0.0
            is_failing = False
            while not self._close_event.is_set() and not self.fatal_error:
                try:
                    self._poll_group()
                    if time.monotonic() >= next_commit_at:
                        next_commit_at = time.monotonic() + COMMIT_INTERVAL_SECONDS
                        self._commit_offsets()
                        is_failing = False
                except Exception as error:
                    self.fatal_error = _FATAL_ERROR_REASONS.get(type(error))
                    if not (is_failing or self.fatal_error):
                        log.info(
                            "group %s: offsets cannot be committed for now: %r", self.group, error
                        )
                    is_failing = True
                    self._close_event.wait(0.5)
            with suppress(errors.KafkaError):  # If this fails, the session soon expires.
                self._leave_group()

    def _poll_group(self) -> None:
        consumer = self._consumer
        consumer.poll(timeout_ms=100)
        consumer.pause(*consumer.assignment())
        assigned_at = self._assignor.assigned_at
        if assigned_at is not None and time.monotonic() - assigned_at > SYNC_TIMEOUT_SECONDS:
            self._restart_join()
            return
        generation = self._assignor.last_leader_generation
        if self.is_standby and generation:
            self.fatal_error = _FENCED_REASON
        elif self._assignor.is_leader and self._verified_generation != generation:
            self._verify_committed_offsets()
            self._verified_generation = generation

    def _restart_join(self) -> None:
        """Join the group again, unless another process has taken over `instance_id`.

        kafka-python 3.0 abandons a join that a metadata change started, if a poll times out during
        it, and then neither heartbeats nor commits. Subscribing again restarts the join. It also
        discards the member id, by which the broker would fence this member, so that is checked
        here.
        """
        member_id = self._consumer.group_metadata().member_id
        with self._metadata_poller.create_admin_client() as admin:
            members = admin.describe_groups([self.group])[self.group]["members"]
        member_ids = {member["group_instance_id"]: member["member_id"] for member in members}
        if member_ids.get(self._instance_id, member_id) != member_id:
            self.fatal_error = _FENCED_REASON
            return
        self._assignor.assigned_at = None
        self._consumer.unsubscribe()
        self._consumer.subscribe(self._metadata_poller.location.topics)

    def _verify_committed_offsets(self) -> None:
        """Inherit the group's offsets on first leading.

        Later, stop if another member moved them.
        """
        metadata = self._metadata_poller.metadata
        commits = {}
        for partition in metadata.offset_ranges:
            commit = self._consumer.committed(partition, metadata=True, timeout_ms=2000)
            # Commits carry the topic id, so that they do not apply to a recreated topic.
            if commit and commit.metadata in ("", metadata.topic_ids[partition.topic]):
                commits[partition] = commit
        if self.inherited_offsets is None:
            self._committed = commits
            self.inherited_at = time.monotonic()
            self.inherited_offsets = {
                partition: commit.offset for partition, commit in commits.items()
            }
        elif any(
            partition not in self._committed or commit.offset > self._committed[partition].offset
            for partition, commit in commits.items()
        ):
            self.fatal_error = _FENCED_REASON

    def _commit_offsets(self) -> None:
        """Commit the acknowledged offsets, even if unchanged, so that fencing is detected."""
        if (
            self.fatal_error
            or not self._assignor.is_leader
            or self._verified_generation != self._assignor.last_leader_generation
        ):
            return
        metadata = self._metadata_poller.metadata
        if metadata.requested_at < self.inherited_at:
            return  # Its end offsets may be below the inherited offsets.
        offsets = {}
        for partition, offset_range in metadata.offset_ranges.items():
            topic = self._acknowledged.get(partition.topic)
            if (
                topic
                and topic.id == metadata.topic_ids[partition.topic]
                and str(partition.partition) in topic.offsets
            ):
                offset = topic.offsets[str(partition.partition)]
                topic_id = topic.id or ""
                previous = self._committed.get(partition)
                if (
                    previous
                    and previous.metadata in ("", topic_id)
                    and previous.offset <= offset_range.end
                ):
                    offset = max(offset, previous.offset)  # Replaying history must not rewind.
                offsets[partition] = OffsetAndMetadata(offset, topic_id, -1)
        self._committed |= offsets  # First, since a commit that times out may still be applied.
        self._consumer.commit(offsets, timeout_ms=1000)

    def _leave_group(self) -> None:
        """Commit, and remove this member from the group: closing keeps a static member in it."""
        if self.fatal_error or self._metadata_poller.last_error:
            return
        # A member cannot commit during a join.
        deadline = time.monotonic() + CLOSE_TIMEOUT_SECONDS - 1
        while (
            self._assignor.is_leader and self._assignor.is_joining and time.monotonic() < deadline
        ):
            self._poll_group()
            if self.fatal_error:
                return
        self._commit_offsets()
        member = MemberToRemove(self._consumer.group_metadata().member_id, self._instance_id)
        with self._metadata_poller.create_admin_client() as admin:
            admin.remove_group_members(self.group, [member])
