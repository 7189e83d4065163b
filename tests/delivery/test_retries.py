"""Refused messages: a faulty sink loses nothing, and an invalid record blocks nothing."""

import itertools
import random

import pytest

from streamrare.delivery import retries
from tests.delivery.harness import HOUR, MINUTE, Receiver, SenderHarness
from tests.delivery.samples import make_alert, make_alerts, make_ids

SINK_KINDS = {
    "webhook": ("", {}),
    "webhook without a budget": ("", {"budget": 0}),
    "alertmanager": ("alertmanager+", {"firing_for": 1e-6}),  # It expires before any resend.
}


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(params=SINK_KINDS)
def harness(request, receiver):
    scheme_prefix, options = SINK_KINDS[request.param]
    return SenderHarness(scheme_prefix + receiver.url, **options)


def refuse_alerts(*alert_ids, status=400):
    return lambda request: status if set(alert_ids) & set(request.alert_ids) else 200


@pytest.mark.parametrize("status", [400, 413, 422])
def test_sink_that_refuses_everything_gets_every_alert_once_it_recovers(harness, receiver, status):
    receiver.default_response = status
    harness.sender.last_backlog_number = 34
    harness.append(*make_alerts(34))
    for _ in range(2):
        harness.advance_time(2 * MINUTE)
        assert (
            harness.stats.is_rejecting,
            harness.stats.refused,
            harness.sender.settled_position,
        ) == (True, 0, 0)
        assert (harness.sender.count_undelivered(), harness.stats.depth) == (34, 34)
        harness.restart()
    receiver.default_response = 200
    harness.deliver_all()
    assert sorted(receiver.accepted_alert_ids) == sorted(make_ids(34))
    assert (harness.stats.is_rejecting, harness.stats.error, harness.sender.settled_position) == (
        False,
        None,
        34,
    )


def test_earlier_acceptances_do_not_make_a_refused_alert_invalid(harness, receiver):
    harness.append(*make_alerts(3))
    receiver.default_response = 400
    harness.append(make_alert(3))
    harness.advance_time(10 * MINUTE)
    assert (
        harness.stats.refused,
        harness.sender.count_undelivered(),
        harness.stats.is_rejecting,
    ) == (0, 1, True)


def test_broken_sink_that_accepts_a_single_message_loses_no_alert(harness, receiver):
    receiver.default_response = 400
    harness.append(*make_alerts(5))
    receiver.responses = [200]
    harness.advance_time(10 * MINUTE)
    assert (harness.stats.refused, harness.sender.count_undelivered()) == (0, 4)


def test_faulty_backend_behind_a_load_balancer_loses_no_alert(harness, receiver):
    statuses = itertools.cycle([400, 400, 200])
    receiver.default_response = lambda _: next(statuses)
    for record in make_alerts(8):
        harness.append(record)
    harness.deliver_all()
    assert (sorted(receiver.accepted_alert_ids), harness.stats.refused) == (make_ids(8), 0)


@pytest.mark.parametrize("invalid_ids", [["id0"], ["id17"], ["id3", "id4", "id20"]])
def test_invalid_alerts_are_logged_in_full_and_block_no_other(
    harness, receiver, caplog, invalid_ids
):
    receiver.default_response = refuse_alerts(*invalid_ids)
    harness.sender.last_backlog_number = 34
    harness.append(*make_alerts(34))
    assert receiver.accepted_alert_ids == [
        alert_id for alert_id in make_ids(34) if alert_id not in invalid_ids
    ]
    assert (harness.stats.refused, harness.stats.error, harness.sender.settled_position) == (
        len(invalid_ids),
        None,
        34,
    )
    for alert_id in invalid_ids:
        assert f'dropped: alert {{"id":"{alert_id}","fingerprint":' in caplog.text


def test_new_alert_does_not_wait_for_the_retry_of_a_refused_one(harness, receiver):
    receiver.default_response = refuse_alerts("id0")
    harness.append(make_alert(0))
    harness.advance_time(10 * MINUTE)
    assert len(receiver.requests) < 20
    harness.append(make_alert(1))
    assert (receiver.accepted_alert_ids, harness.stats.refused) == (["id1"], 1)


def test_message_over_the_size_limit_of_the_receiver_is_split(harness, receiver):
    receiver.default_response = lambda request: 413 if len(request.body) > 20_000 else 200
    harness.sender.last_backlog_number = 100
    harness.append(*make_alerts(100))
    assert (receiver.accepted_alert_ids, harness.stats.refused) == (make_ids(100), 0)


def test_recovered_webhook_is_not_flooded_with_the_refused_alerts(receiver):
    receiver.default_response = 400
    harness = SenderHarness(receiver.url)
    harness.sender.last_backlog_number = 100
    harness.append(*make_alerts(100))
    receiver.default_response = 200
    harness.deliver_all()
    assert [len(request.alert_ids) for request in receiver.accepted_requests] == [1, 99]


def test_beyond_the_queue_limit_alerts_wait_in_the_outbox(receiver, monkeypatch):
    monkeypatch.setattr(retries, "MAX_QUEUED_RECORDS", 5)
    receiver.default_response = 400
    harness = SenderHarness(receiver.url, budget=0)
    harness.append(*make_alerts(20))
    harness.advance_time(MINUTE)
    assert (harness.sender.position, harness.sender.count_undelivered()) == (5, 20)
    receiver.default_response = 200
    harness.deliver_all()
    assert sorted(receiver.accepted_alert_ids) == sorted(make_ids(20))


@pytest.mark.parametrize(
    ("status", "is_rejecting"), [(302, True), (401, True), (404, True), (409, False), (503, False)]
)
def test_configuration_error_is_distinguished_from_an_outage(receiver, status, is_rejecting):
    receiver.default_response = status
    harness = SenderHarness(receiver.url)
    harness.append(make_alert())
    harness.advance_time(MINUTE)
    assert (harness.stats.is_rejecting, harness.stats.outage_seconds) == (is_rejecting, MINUTE)


def test_outages_refusals_and_restarts_drop_only_invalid_alerts(harness, receiver):
    rng, total_count = random.Random(1), 0
    invalid_ids = {f"id{number}" for number in range(3, 200, 23)}
    healthy = refuse_alerts(*invalid_ids)
    for _ in range(25):
        receiver.default_response = rng.choice([healthy, healthy, 400, 503])
        count = rng.choice([0, 1, 3, 12])
        harness.append(*make_alerts(total_count, total_count + count))
        total_count += count
        if rng.random() < 0.4:
            harness.restart()
        harness.advance_time(rng.choice([1, 30, 400]))
        settled_ids = set(make_ids(harness.sender.settled_position))
        assert settled_ids - invalid_ids <= set(receiver.accepted_alert_ids)
    receiver.default_response = healthy
    harness.advance_time(HOUR + MINUTE)
    assert sorted(receiver.accepted_alert_ids) == sorted(set(make_ids(total_count)) - invalid_ids)
