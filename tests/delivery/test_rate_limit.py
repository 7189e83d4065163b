"""Rate limits and backoff, as timelines on virtual time."""

import random

import pytest
from msgspec import to_builtins

from streamrare.delivery import MemoryOutbox, SinkProgress
from streamrare.delivery.digest import MAX_DIGEST_BYTES, Digest
from streamrare.delivery.errors import SinkDownError
from streamrare.delivery.json_format import to_json
from streamrare.delivery.sinks.base import Sink
from tests.delivery.harness import HOUR, MINUTE, SenderHarness
from tests.delivery.samples import make_alert, make_alerts, make_ids, make_reject


class RecordingSink(Sink):
    max_batch_size = 1

    def __init__(self):
        self.is_down = False
        self.attempt_times, self.messages, self.send_times = [], [], []

    def send(self, messages, position):
        self.attempt_times.append(self.clock.elapsed)
        if self.is_down:
            raise SinkDownError("down")
        self.messages += messages
        self.send_times.append(self.clock.elapsed)
        return 1

    @property
    def summaries(self):
        return [
            f"{message.count} digested" if isinstance(message, Digest) else message.id
            for message in self.messages
        ]

    @property
    def alert_ids(self):
        return [
            record.id
            for message in self.messages
            for record in getattr(message, "alerts", [message])
        ]


@pytest.fixture
def sink():
    return RecordingSink()


@pytest.fixture
def harness(sink):
    harness = SenderHarness("http://127.0.0.1/unused", sink=sink, budget=4)
    sink.clock = harness.clock
    return harness


def test_alerts_within_the_budget_are_sent_immediately(harness, sink):
    for number in range(5):
        harness.append(make_alert(number))
        harness.advance_time(HOUR / 2)
    assert sink.summaries == make_ids(5)
    assert sink.send_times == [number * HOUR / 2 for number in range(5)]


def test_flood_sends_the_highest_priorities_and_one_digest(harness, sink):
    harness.append(*(make_alert(number, surprise=number) for number in range(1000)))
    assert sink.summaries == ["id999", "id998"]
    harness.advance_time(MINUTE)
    harness.append(make_alert(1000, surprise=5000, kind="change"))
    harness.advance_time(2 * HOUR)
    assert sink.summaries == ["id999", "id998", "id1000", "id997", "997 digested"]
    assert sink.send_times == [0, 0, 20 * MINUTE, 40 * MINUTE, HOUR]
    digest = sink.messages[-1]
    assert digest.message == "997 alerts over the hourly budget: 997 warning violation"
    assert [record.id for record in digest.top] == make_ids(996, 991, -1)
    assert (harness.stats.delivered, harness.stats.digested, harness.stats.held) == (4, 997, 0)


def test_warnings_do_not_starve_a_critical_alert(harness, sink):
    harness.append(*make_alerts(100, surprise=99))
    harness.advance_time(50 * MINUTE)
    harness.append(make_alert(100, severity="critical", surprise=1))
    assert sink.summaries == [*make_ids(4), "id100"]


def test_flood_of_critical_alerts_is_bounded_too(harness, sink):
    harness.append(*make_alerts(100, severity="critical"))
    harness.advance_time(HOUR)
    assert sink.summaries == [*make_ids(4), "96 digested"]
    assert sink.messages[-1].severity == "critical"


def test_restart_keeps_the_used_quota_and_the_pending_alerts(harness, sink):
    harness.append(*make_alerts(10))
    for _ in range(6):
        harness.restart()
        harness.advance_time(10 * MINUTE)
    assert sink.summaries == [*make_ids(4), "6 digested"]


def test_long_outage_ends_in_one_digest(harness, sink):
    sink.is_down = True
    for number in range(0, 900, 30):
        harness.append(*make_alerts(number, number + 30))
        harness.advance_time(MINUTE)
    sink.is_down = False
    harness.advance_time(2 * HOUR)
    assert sink.summaries == ["900 digested"]


def test_old_outbox_is_one_digest_after_a_restart(harness, sink):
    harness.outbox.append([*make_alerts(700), make_alert(700, severity="critical")])
    harness.clock.now += HOUR
    harness.restart()
    harness.run_until_idle()
    assert sink.summaries == ["701 digested"]
    assert sink.messages[0].top[0].id == "id700"
    assert sink.messages[0].message == (
        "701 alerts while catching up: 1 critical violation, 700 warning violation"
    )


def test_backlog_is_one_digest_at_its_end(harness, sink):
    harness.sender.last_backlog_number = float("inf")
    for number in range(300):
        harness.append(make_alert(number))
        harness.advance_time(1)
    assert sink.summaries == []
    harness.sender.last_backlog_number = 300
    harness.run_until_idle()
    harness.append(make_alert(300))
    assert sink.summaries == ["300 digested", "id300"]


def test_endless_backlog_sends_a_digest_every_hour(harness, sink):
    harness.sender.last_backlog_number = float("inf")
    for number in range(12):
        harness.append(make_alert(number))
        harness.advance_time(10 * MINUTE)
    assert sink.summaries == ["6 digested", "6 digested"]


def test_backlog_delays_a_critical_alert_by_at_most_a_minute(harness, sink):
    harness.sender.last_backlog_number = float("inf")
    harness.append(*make_alerts(5), make_alert(5, severity="critical"))
    harness.advance_time(10 * MINUTE)
    harness.append(*make_alerts(6, 9))
    harness.advance_time(10 * MINUTE)
    assert sink.summaries == ["6 digested"]
    harness.append(make_alert(9, severity="critical"))
    assert (sink.summaries, sink.send_times) == (
        ["6 digested", "4 digested"],
        [MINUTE, 20 * MINUTE],
    )


def test_pending_alerts_are_not_settled_even_after_a_restart(harness):
    harness.append(make_alert(0))
    harness.append(*make_alerts(1, 10))
    harness.restart()
    assert (harness.sender.position, harness.sender.settled_position) == (10, 1)
    harness.advance_time(HOUR)
    assert harness.sender.settled_position == 10


def test_repeated_backlogs_stay_within_the_budget(harness, sink):
    for number in range(0, 100, 2):
        harness.sender.last_backlog_number = number + 2
        harness.append(*make_alerts(number, number + 2))
        harness.advance_time(MINUTE)
    assert len(sink.messages) == 4


def test_closing_uses_the_remaining_quota_and_sends_the_digest(harness, sink):
    harness.append(*make_alerts(10))
    harness.sender.is_closing = True
    harness.run_until_idle()
    assert sink.summaries == [*make_ids(4), "6 digested"]


def test_removing_the_budget_sends_the_pending_alerts(harness, sink):
    harness.append(*make_alerts(10))
    harness.restart(budget=0)
    harness.run_until_idle()
    harness.append(*make_alerts(10, 20))
    assert sink.summaries == [*make_ids(2), "8 digested", *make_ids(10, 20)]


@pytest.mark.parametrize("seed", range(3))
def test_random_outages_and_restarts_send_each_alert_once_within_the_budget(harness, sink, seed):
    rng, total_count = random.Random(seed), 0
    for _ in range(60):
        count = rng.choice([0, 1, 1, 3, 300])
        harness.append(*make_alerts(total_count, total_count + count, surprise=rng.random()))
        total_count += count
        sink.is_down = rng.random() < 0.2
        if rng.random() < 0.2:
            harness.restart()
        harness.advance_time(rng.choice([1, 30, 400]))
    sink.is_down = False
    harness.advance_time(HOUR + MINUTE)
    assert sorted(sink.alert_ids) == sorted(make_ids(total_count))
    assert sum(getattr(message, "count", 1) for message in sink.messages) == total_count
    sizes = (len(to_json(message)) for message in sink.messages)
    times = [
        time for time, size in zip(sink.send_times, sizes, strict=True) if size < MAX_DIGEST_BYTES
    ]
    for start in times:  # Only a full digest may exceed the budget.
        assert sum(start <= time < start + HOUR - 6 * MINUTE for time in times) <= 4 + 1


def test_backlog_too_large_for_one_digest_is_sent_in_full_digests(harness, sink):
    harness.sender.last_backlog_number = 5000
    harness.append(*make_alerts(5000))
    assert sink.alert_ids == make_ids(5000)
    *sizes, _ = (len(to_json(message.alerts)) for message in sink.messages)
    assert len(sizes) == len(to_json(make_alerts(5000))) // MAX_DIGEST_BYTES
    assert all(0.99 * MAX_DIGEST_BYTES < size <= MAX_DIGEST_BYTES for size in sizes)


def test_alert_larger_than_a_digest_is_sent_alone(harness, sink):
    harness.sender.last_backlog_number = 5
    harness.append(
        *make_alerts(2), make_alert(2, message="x" * MAX_DIGEST_BYTES), *make_alerts(3, 5)
    )
    assert sink.summaries == ["2 digested", "id2", "2 digested"]


def test_pending_alerts_do_not_keep_the_outbox_full(sink):
    outbox = MemoryOutbox(capacity=50)
    harness = SenderHarness("http://127.0.0.1/unused", sink=sink, outbox=outbox, budget=4)
    sink.clock = harness.clock
    harness.append(*make_alerts(10))
    harness.append(*[make_reject()] * 40)
    assert (sink.summaries, harness.sender.settled_position) == ([*make_ids(2), "8 digested"], 50)


def test_stored_limiter_that_counts_more_alerts_than_it_contains_is_sent(harness, sink):
    counts = [{"severity": "warning", "kind": "violation", "count": 34}]
    limiter = {"per_hour": 20, "counts": counts, "pending_alerts": to_builtins(make_alerts(25))}
    harness.outbox.save_progress(harness.settings.label, SinkProgress(0, {"rate_limiter": limiter}))
    harness.restart()
    assert harness.sender.count_undelivered() == 34
    harness.run_until_idle()
    assert (sink.summaries, sink.alert_ids) == (["34 digested"], make_ids(25))


def test_backoff_doubles_up_to_its_limit_and_resets_after_a_success(harness, sink):
    harness.restart(backoff=1, max_backoff=8)
    sink.is_down = True
    harness.append(make_alert(0))
    harness.advance_time(25)
    harness.append(make_alert(1))  # New alerts do not shorten the backoff.
    assert (harness.stats.failures, harness.stats.depth, harness.stats.error) == (6, 2, "down")
    sink.is_down = False
    harness.advance_time(75)
    assert (sink.summaries, harness.stats.error) == (make_ids(2), None)
    sink.is_down = True
    harness.append(make_alert(2, severity="critical"))
    harness.advance_time(2)
    assert sink.attempt_times == [0, 1, 3, 7, 15, 23, 31, 31, 100, 101]
