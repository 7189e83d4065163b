"""`watch` during outages of real brokers, sinks and disks."""

import resource
import shutil
import signal
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial

from tests.delivery.harness import Receiver
from tests.delivery.servers import Alertmanager
from tests.runtime.command import CommandProcess, write_config
from tests.runtime.events import (
    WARM_UP_EVENTS,
    build_incident_events,
    compute_expected_alerts,
    summarize_alerts,
)
from tests.runtime.pipeline import WINDOW


def test_a_broker_restart_keeps_delivery_exactly_once(pipeline, kafka):
    pipeline.feed(4000)
    daemon = pipeline.start()
    daemon.wait_until(pipeline.read_file_alerts)
    pipeline.feed(4000)
    kafka.restart()
    pipeline.feed(4000, producer=pipeline.create_producer())
    daemon.wait_until(
        lambda: (
            summarize_alerts(pipeline.read_file_alerts())
            == compute_expected_alerts(pipeline.sent_events, window=WINDOW)
        )
    )
    assert daemon.stop().summary["undelivered"] == {}
    pipeline.assert_exactly_once()


def test_a_standby_does_not_fence_the_leader_and_takes_over_when_it_is_paused(pipeline):
    pipeline.feed(4000)
    leader = pipeline.start()
    pipeline.wait_for_commit(leader)
    standby = pipeline.start(state="another")
    standby.wait_for_log("standing by")
    pipeline.feed(2000)
    pipeline.wait_for_commit(leader)
    pipeline.feed(1000)
    leader.send_signal(signal.SIGSTOP)
    pipeline.feed(2000)
    pipeline.wait_for_commit(standby)
    leader.send_signal(signal.SIGCONT)
    assert "another instance has taken over" in leader.wait(1).stderr
    pipeline.feed(2000)
    pipeline.wait_for_commit(standby)
    standby.stop()
    pipeline.assert_exactly_once()


def test_aborted_input_is_never_learned(pipeline):
    producer = pipeline.create_producer(transactional_id=pipeline.input)
    producer.init_transactions()
    daemon, committed = pipeline.start(), []
    for index in range(6):
        producer.begin_transaction()
        pipeline.feed(1500, producer=producer)
        if index % 2:
            producer.abort_transaction()
        else:
            producer.commit_transaction()
            committed += pipeline.sent_events[-1500:]
    pipeline.wait_for_commit(daemon)
    assert daemon.stop().summary["events"] == len(committed)
    assert summarize_alerts(pipeline.read_topic_alerts()) == compute_expected_alerts(
        committed, window=WINDOW
    )


def test_a_lost_state_is_relearned_without_alerts_up_to_the_committed_offset(pipeline):
    pipeline.feed(7000)
    pipeline.run_to_end()
    shutil.rmtree(pipeline.directory / "state")
    pipeline.feed(3000)
    second_run = pipeline.run_to_end()
    assert "learning them without alerts" in second_run.stderr
    assert second_run.summary["events"] == 10_000
    assert pipeline.read_file_alerts() == pipeline.assert_exactly_once()


def test_offsets_are_not_committed_before_delivery_so_a_lost_state_loses_no_alert(pipeline):
    pipeline.feed(6000)
    with Receiver(default_response=503) as webhook:
        sinks = [{"to": webhook.url, "budget": 0}]
        config = write_config(pipeline.directory / "config.toml", sinks=sinks, drain_timeout=1)
        assert pipeline.run_to_end("--config", config).summary["undelivered"]
        shutil.rmtree(pipeline.directory / "state")
        webhook.default_response, webhook.requests = 200, []
        pipeline.run_to_end("--config", config, "--drain-timeout", 60)
    assert webhook.idempotency_keys == [alert["id"] for alert in pipeline.assert_exactly_once()]


def test_a_full_disk_ends_the_run_with_one_error_line_and_loses_nothing(pipeline):
    pipeline.feed(4000)
    pipeline.run_to_end()
    for max_bytes in (40_000, 200_000, 400_000):
        pipeline.feed(6000)
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (max_bytes, max_bytes))
        process = pipeline.start("--until-end", "--log-format", "text", prepare=limit).wait(1)
        assert "free some space" in process.stderr.splitlines()[-1]
    assert pipeline.run_to_end().summary["events"] == len(pipeline.sent_events)
    assert pipeline.read_file_alerts() == pipeline.assert_exactly_once()


def test_an_unreliable_webhook_blocks_no_other_sink_and_receives_every_alert(pipeline):
    pipeline.feed(5000)
    alerts = pipeline.run_uninterrupted()
    with Receiver(200, 500, "drop", 200, default_response="hang") as webhook:
        sink = {"to": webhook.url, "budget": 0, "timeout": 0.5, "backoff": 0.01}
        config = write_config(pipeline.directory / "config.toml", sinks=[sink])
        daemon = pipeline.start("--config", config)
        daemon.wait_until(
            lambda: len(webhook.requests) > 5 and pipeline.read_file_alerts() == alerts
        )
        daemon.kill()
        webhook.default_response = 200
        pipeline.run_to_end("--config", config)
    assert list(Counter(webhook.idempotency_keys)) == [alert["id"] for alert in alerts]
    assert len({request.body for request in webhook.requests}) == len(alerts)
    pipeline.assert_exactly_once()


def test_a_backlog_sends_one_digest_and_later_alerts_are_sent_individually(pipeline):
    pipeline.feed(15_000)
    with Receiver() as webhook:
        daemon = pipeline.start("--to", webhook.url)
        assert webhook.wait_for_request().json["digest"]["count"] == len(
            compute_expected_alerts(pipeline.sent_events, window=WINDOW)
        )
        pipeline.feed(1000)
        assert webhook.wait_for_request().json["alert"]["seq"] >= 15_000
        daemon.stop()


def test_an_alert_about_a_week_old_event_reaches_alertmanagers_receiver(pipeline, tmp_path):
    events = build_incident_events(
        start=datetime.now(UTC) - timedelta(days=7, seconds=WARM_UP_EVENTS)
    )
    pipeline.feed(events=events)
    server = Alertmanager(tmp_path / "alertmanager")
    with Receiver() as receiver:
        server.set_webhook(receiver.url)
        url, to = pipeline.kafka.url(pipeline.input), f"alertmanager+http://{server.address}"
        with server, CommandProcess("watch", url, "--state", tmp_path / "state", "--to", to):
            (received,) = receiver.wait_for_request().json["alerts"]
    assert (received["status"], received["labels"]["monitor"]) == ("firing", pipeline.input)
    assert "bin=b1 had country=c1" in received["annotations"]["summary"]
    assert received["annotations"]["description"].startswith(events[-1]["time"])
