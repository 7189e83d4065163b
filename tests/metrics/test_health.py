"""Health over time, on a fake clock. Health is `(status, is alive, is ready)`."""

import time
from functools import partial

import pytest

from streamrare.common.records import Batch, Reject
from streamrare.metrics import health
from streamrare.runtime.signals import ControlFlags
from streamrare.storage import store
from tests.delivery.harness import Receiver
from tests.metrics.harness import EMPTY_BATCH
from tests.runtime.events import build_incident_events, take_events

DAY_SECONDS = 86_400
TIMEOUT_SECONDS = 60
HEALTHY = ("running", True, True)


def test_long_startup_is_alive_but_not_ready(harness):
    harness.now += DAY_SECONDS
    assert harness.health == ("starting", True, False)
    assert (harness["ready"], ("events_total",) in harness.scrape_metrics()) == (0, False)


def test_hung_loop_fails_readiness_and_then_liveness(harness):
    def iter_batches():
        yield Batch(take_events(10))
        assert harness.health == HEALTHY
        harness.now += 61
        assert harness.health == ("slow", True, False)
        harness.now += 240
        assert harness.health == ("hung", False, False)
        assert harness.scrape_metrics()["status", "hung"] == 1
        yield EMPTY_BATCH
        assert harness.health == HEALTHY

    harness.run_batches(iter_batches())


def test_idle_topic_is_healthy(harness):
    def iter_batches():
        harness.lag = 0
        for _ in range(3):
            harness.now += DAY_SECONDS
            yield EMPTY_BATCH

    harness.run_batches(iter_batches())
    assert harness.health == HEALTHY


@pytest.mark.parametrize(
    ("problems", "status"),
    [
        ([], "starting"),
        (["standing_by"], "standby"),
        (["unreachable"], "disconnected"),
        (["standing_by", "topic_missing"], "disconnected"),
    ],
)
def test_unready_source_never_fails_liveness(harness, problems, status):
    def iter_batches():
        harness.ready, harness.active_problems, harness.lag = False, problems, 1_000_000
        for _ in range(3):
            harness.now += DAY_SECONDS
            yield EMPTY_BATCH
            assert harness.health == (status, True, False)
        harness.ready = True
        yield EMPTY_BATCH
        assert harness.health == HEALTHY, "the wait does not count as a stall"

    harness.run_batches(iter_batches())


def test_consumer_with_lag_and_no_progress_fails_liveness(harness):
    def iter_batches():
        harness.lag = 5
        for seconds, expected in [
            (0, HEALTHY),
            (61, ("slow", True, False)),
            (240, ("stalled", False, False)),
        ]:
            harness.now += seconds
            yield EMPTY_BATCH
            assert harness.health == expected
        yield Batch((), cursor={"offset": 1})  # Past a tombstone.
        assert harness.health == HEALTHY

    harness.run_batches(iter_batches())


def test_full_outbox_does_not_fail_liveness(harness, monkeypatch):
    flags = ControlFlags()
    observed_health = []

    def stop_after_failures(run, step):
        harness.now += 50
        if harness.metrics.status == "blocked" and harness["delivery_failures_total"]:
            observed_health.append(harness.health)
            flags.should_stop = len(observed_health) > 6

    monkeypatch.setattr(store, "MemoryOutbox", partial(store.MemoryOutbox, capacity=1))
    with Receiver(default_response=503) as receiver:
        options = {"sinks": [{"to": receiver.url, "name": "hook", "budget": 0}], "drain_timeout": 0}
        harness.run_batches(
            [Batch(build_incident_events()), EMPTY_BATCH], [stop_after_failures], flags, **options
        )
    scraped = harness.scrape_metrics()
    assert set(observed_health) == {("blocked", True, False)}
    assert (scraped["sink_up", "hook"], scraped["outbox_depth", "hook"]) == (0, 1)


def test_mostly_rejected_input_fails_readiness_until_it_recovers(harness, caplog):
    def iter_batches():
        yield Batch(take_events(500), rejects=[Reject({}, "broken JSON")] * 30)
        for _ in range(10):
            yield Batch(take_events(1), rejects=[Reject({}, "broken JSON")])
            assert harness.health == HEALTHY
        for _ in range(10):
            yield Batch((), rejects=[Reject({}, "broken JSON")])
        yield EMPTY_BATCH
        assert harness.health == ("rejecting_input", True, False)
        yield Batch(take_events(20))
        assert harness.health == HEALTHY

    harness.run_batches(iter_batches())
    assert caplog.text.count("records were rejected, so most input is not monitored") == 1


@pytest.mark.parametrize(
    ("problem", "status"),
    [
        ("file_missing", "disconnected"),
        ("file_unreadable", "disconnected"),
        ("incomplete_record", "incomplete_input"),
    ],
)
def test_persistent_file_problem_is_alive_but_not_ready(harness, problem, status):
    def iter_batches():
        harness.active_problems, harness.lag, harness.buffered_line_count = [problem], 0, 2
        yield EMPTY_BATCH
        assert harness.health == (status, True, False)
        assert (harness["lag_records"], harness["buffered_lines"]) == (2, 2)
        harness.active_problems = []
        yield EMPTY_BATCH
        assert harness.health == HEALTHY

    harness.run_batches(iter_batches())


@pytest.mark.parametrize("http_status", [400, 401, 503])
def test_failing_sink_fails_readiness_until_it_accepts_the_alert(harness, monkeypatch, http_status):
    if http_status == 503:
        monkeypatch.setattr(health, "SINK_OUTAGE_SECONDS", 1)

    def wait_for_health(expected):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while harness.health != expected:
            assert time.monotonic() < deadline
            time.sleep(0.01)
            yield EMPTY_BATCH

    def iter_batches():
        yield Batch(build_incident_events())
        yield from wait_for_health(("sink_failing", True, False))
        names = "sink_up", "outbox_depth", "refused_total"
        assert [harness.scrape_metrics()[name, "hook"] for name in names] == [0, 1, 0]
        receiver.default_response = 200
        yield from wait_for_health(HEALTHY)

    with Receiver(default_response=http_status) as receiver:
        result = harness.run_batches(
            iter_batches(), sinks=[{"to": receiver.url, "name": "hook", "max_backoff": 0.05}]
        )
    assert (len(receiver.accepted_alert_ids), result.undelivered) == (1, {})
