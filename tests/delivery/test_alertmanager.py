import json
from datetime import UTC, datetime, timedelta

import pytest

from streamrare.common.records import Item
from tests.delivery.harness import MINUTE, Receiver, SenderHarness
from tests.delivery.samples import make_alert, make_alerts, make_ids
from tests.delivery.servers import Alertmanager, create_certificate


@pytest.fixture
def server(tmp_path):
    return Alertmanager(tmp_path / "first")


def test_alert_about_a_week_old_event_reaches_the_receiver(server):
    last_week = (datetime.now(UTC) - timedelta(days=7)).isoformat()
    old_alert = make_alert(
        time=last_week, kind="rare_rule", items=(Item("user.first-name", "Åse\n"),)
    )
    with Receiver() as receiver:
        server.set_webhook(receiver.url)
        with server:
            SenderHarness(f"alertmanager+http://{server.address}", labels={"team": "risk"}).append(
                old_alert
            )
            (notified_alert,) = receiver.wait_for_request().json["alerts"]
    assert notified_alert["status"] == "firing"
    assert notified_alert["labels"] == {
        "alert_id": "id0",
        "alertname": "StreamrareRareRule",
        "fingerprint": "cause0",
        "kind": "rare_rule",
        "monitor": "payments",
        "severity": "warning",
        "team": "risk",
    }
    assert notified_alert["annotations"]["summary"] == old_alert.message
    assert notified_alert["annotations"]["description"].startswith(last_week)


def test_group_is_a_label_and_mentions_are_defanged(server):
    with Receiver() as receiver:
        server.set_webhook(receiver.url)
        with server:
            hostile_alert = make_alert(group="north", message="note=<!channel> and amount<0")
            SenderHarness(f"alertmanager+http://{server.address}").append(hostile_alert)
            (notified_alert,) = receiver.wait_for_request().json["alerts"]
    assert notified_alert["labels"]["group"] == "north"
    assert notified_alert["annotations"]["summary"] == "note=< !channel> and amount<0"


def test_every_alert_of_a_backlog_reaches_the_receiver_in_one_notification(server):
    with Receiver() as receiver:
        server.set_webhook(receiver.url, group_by=["monitor", "alertname"], group_wait="1s")
        with server:
            harness = SenderHarness(f"alertmanager+http://{server.address}")
            harness.sender.last_backlog_number = 34
            harness.append(*make_alerts(34, fingerprint="one cause"))
            notified = receiver.wait_for_request().json["alerts"]
            assert server.get_firing_ids() == sorted(make_ids(34))
    assert sorted(posted["annotations"]["id"] for posted in notified) == sorted(make_ids(34))


def test_restarted_alertmanager_gets_a_large_backlog_again(server):
    harness = SenderHarness(f"alertmanager+http://{server.address}")
    with server:
        harness.append(*make_alerts(600))
    with server:
        harness.advance_time(30)
        assert server.get_firing_ids() == sorted(make_ids(600))


def test_with_a_budget_a_backlog_is_one_digest_that_contains_its_alerts(server):
    with Receiver() as receiver:
        server.set_webhook(receiver.url)
        with server:
            harness = SenderHarness(f"alertmanager+http://{server.address}", budget=20)
            harness.sender.last_backlog_number = 400
            harness.append(*make_alerts(400))
            (notified_alert,) = receiver.wait_for_request().json["alerts"]
            assert len(server.get_firing_ids()) == 1
    assert notified_alert["annotations"]["summary"].startswith("400 alerts while catching up")
    assert [
        posted["id"] for posted in json.loads(notified_alert["annotations"]["alerts"])
    ] == make_ids(400)


def test_alerts_sent_as_plain_http_to_a_tls_server_arrive_once_the_url_is_corrected(server):
    certificate, key = create_certificate(server.directory)
    server.enable_tls(certificate, key)
    with server:
        harness = SenderHarness(f"alertmanager+http://{server.address}", name="pager")
        harness.append(*make_alerts(34))
        harness.advance_time(MINUTE)
        assert "HTTP 400 (if the server expects TLS, use https)" in harness.stats.error
        assert (harness.stats.refused, harness.sender.count_undelivered()) == (0, 34)
        harness.restart(to=f"alertmanager+https://{server.address}", ca_file=str(certificate))
        harness.deliver_all()
        assert (harness.stats.delivered, harness.sender.settled_position) == (34, 34)


def test_invalid_alert_blocks_no_other_while_a_replica_is_down():
    def refuse_first_alert(request):
        return 400 if "id0" in request.alert_ids else 200

    with (
        Receiver(default_response=503) as failing,
        Receiver(default_response=refuse_first_alert) as healthy,
    ):
        harness = SenderHarness(f"alertmanager+http://{failing.address},{healthy.address}")
        harness.append(*make_alerts(5))
    assert (healthy.accepted_alert_ids, harness.stats.refused) == (make_ids(1, 5), 1)


def test_resend_reaches_replicas_that_were_down_or_restarted(server, tmp_path):
    late_replica = Alertmanager(tmp_path / "late")
    harness = SenderHarness(f"alertmanager+http://{late_replica.address},{server.address}")
    with server:
        harness.append(make_alert())
        assert (server.get_firing_ids(), harness.stats.delivered) == (["id0"], 1)
    with server, late_replica:
        assert server.get_firing_ids() == late_replica.get_firing_ids() == []
        harness.advance_time(30)
        assert server.get_firing_ids() == late_replica.get_firing_ids() == ["id0"]


def test_alert_is_resent_across_restarts_until_it_stops_firing():
    with Receiver() as receiver:
        harness = SenderHarness(f"alertmanager+{receiver.url}/prefix/", firing_for=100)
        harness.append(make_alert())
        harness.advance_time(40)
        harness.restart()
        harness.advance_time(10 * MINUTE)
    assert len(receiver.requests) == len([0, 30, 40, 70])
    assert {(request.path, request.body) for request in receiver.requests} == {
        ("/prefix/api/v2/alerts", receiver.requests[0].body)
    }


def test_hanging_replica_is_skipped_until_the_next_resend():
    with Receiver(default_response="hang") as hanging, Receiver() as healthy:
        harness = SenderHarness(
            f"alertmanager+http://{hanging.address},{healthy.address}", timeout=0.5
        )
        for record in make_alerts(5):
            harness.append(record)
    assert (len(hanging.requests), len(healthy.requests)) == (1, 5)


def test_alerts_are_retried_while_no_replica_accepts():
    with Receiver(503, 503) as first, Receiver(400, 503) as second:
        harness = SenderHarness(f"alertmanager+http://{first.address},{second.address}")
        harness.append(make_alert())
        harness.deliver_all()
    assert (harness.stats.failures, harness.stats.refused, harness.stats.delivered) == (2, 0, 1)
