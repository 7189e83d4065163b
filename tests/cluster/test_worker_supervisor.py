"""When the supervisor restarts a worker and when it gives up, on virtual time."""

from concurrent.futures import Future
from itertools import count
from types import SimpleNamespace

import pytest

from streamrare.cluster import worker_supervisor
from streamrare.cluster.actors import VERSION, WorkerLostError
from streamrare.cluster.checkpoints import TransientAccessError
from streamrare.cluster.protocol import HeartbeatResponse, TaskResult
from streamrare.cluster.secrets import WorkerKeyPair
from streamrare.cluster.worker_supervisor import MAX_CONSECUTIVE_FAILURES, WorkerSupervisor
from streamrare.common.errors import ConfigError
from streamrare.sources.kafka.partitions import PartitionBounds, PartitionId

OUTAGE = TaskResult({}, TransientAccessError("no broker"), is_recoverable=True)


class FailingActor:
    """Each incarnation reaches the next of `offsets`, then returns `result` or, if None, dies."""

    def __init__(self, result, offsets):
        self._result = result
        self._offsets = iter(offsets)
        self.incarnation_count = 0
        self.restart()

    def restart(self):
        self._incarnation = WorkerKeyPair().public_key
        self._has_read = False
        self.incarnation_count += 1

    def call(self, method, request):
        future = Future()
        response = HeartbeatResponse(self._incarnation, VERSION, config_version=1)
        if request.incarnation != self._incarnation:
            future.set_result(response)
        elif not self._has_read:
            self._has_read = True
            status = SimpleNamespace(step_count=1, lag=1, offset=next(self._offsets), resumed_at=0)
            future.set_result(response._replace(worker_status=status))
        elif self._result:
            future.set_result(response._replace(result=self._result))
        else:
            self.restart()
            future.set_exception(WorkerLostError())
        return future


@pytest.fixture
def supervise(monkeypatch):
    def supervise(actor, is_outage=False):
        """Supervise `actor` for 300 virtual seconds, and return its final error, if any."""
        clock = SimpleNamespace(monotonic=lambda: 0)
        monkeypatch.setattr(worker_supervisor, "time", clock)
        supervisor = WorkerSupervisor(
            PartitionId("payments", 0, "id"), PartitionBounds(0, 0), actor
        )
        for now in range(300):
            clock.monotonic = lambda now=now: now
            supervisor.poll_response(is_outage)
            supervisor.send_heartbeat(1, dict, should_stop=False)
        return supervisor.result and str(supervisor.result.error)

    return supervise


def test_a_config_error_is_not_retried(supervise):
    actor = FailingActor(TaskResult({}, ConfigError("no such ca_file")), [0])
    assert (supervise(actor), actor.incarnation_count) == ("no such ca_file", 1)


def test_a_recoverable_failure_is_retried_up_to_the_limit(supervise):
    actor = FailingActor(OUTAGE, [0] * 99)
    assert supervise(actor) == "no broker"
    assert actor.incarnation_count == MAX_CONSECUTIVE_FAILURES + 1


def test_failures_do_not_count_during_a_broker_outage(supervise):
    actor = FailingActor(OUTAGE, [0] * 999)
    assert supervise(actor, is_outage=True) is None
    assert actor.incarnation_count > 3 * MAX_CONSECUTIVE_FAILURES


def test_a_worker_that_always_dies_at_one_offset_ends_the_run(supervise):
    assert "keeps dying by offset 1,234" in supervise(FailingActor(None, [1234] * 99))


def test_a_worker_that_advances_between_failures_is_restarted_without_limit(supervise):
    actor = FailingActor(None, count(1))
    assert supervise(actor) is None
    assert actor.incarnation_count > 3 * MAX_CONSECUTIVE_FAILURES
