"""Stopping and reloading a running process."""

import json
import signal

import pytest

from streamrare.delivery import MemoryOutbox
from tests.delivery.harness import Receiver
from tests.runtime.command import CommandProcess, run_command, write_config
from tests.runtime.events import (
    append_events,
    compute_expected_alerts,
    read_json_lines,
    summarize_alerts,
    take_events,
)

EVENTS = take_events(12_000)
INFO = ("--min-severity", "info")


def start_following(path, *options, **process_options):
    return CommandProcess("watch", path, "--follow", *options, **process_options)


def wait_for_alerts(daemon, path, events):
    count = len(compute_expected_alerts(events))
    daemon.wait_until(lambda: len(read_json_lines(path)) >= count)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("stateful", [False, True])
def test_a_stop_delivers_every_raised_alert_and_logs_a_summary(harness, signal_number, stateful):
    harness.append_events(EVENTS)
    state = ["--state", harness.state] if stateful else []
    with start_following(harness.input, *INFO, *state) as daemon:
        daemon.wait_until(lambda: daemon.results)
        daemon.send_signal(signal_number)
        daemon.wait()
    assert summarize_alerts(daemon.results) == compute_expected_alerts(
        EVENTS[: daemon.summary["events"]]
    )
    if stateful:
        resumed = run_command("watch", harness.input, *INFO, *state)
        assert summarize_alerts(daemon.results + resumed.results) == compute_expected_alerts(EVENTS)


def test_a_second_signal_does_not_wait_for_a_hung_sink(harness):
    harness.append_events(EVENTS)
    with (
        Receiver(default_response="hang") as webhook,
        start_following(
            harness.input, *INFO, "--to", webhook.url, "--drain-timeout", 600
        ) as daemon,
    ):
        webhook.wait_for_request()
        daemon.send_signal(signal.SIGTERM)
        daemon.wait_for_log("stopping")
        daemon.stop(-signal.SIGTERM)


def test_a_followed_file_is_read_through_a_rotation(harness):
    harness.append_events(EVENTS[:6000])
    with start_following(
        harness.input, *INFO, "--state", harness.state, "--to", harness.output
    ) as daemon:
        wait_for_alerts(daemon, harness.output, EVENTS[:6000])
        append_events(harness.input.rename(f"{harness.input}.1"), EVENTS[6000:7000])
        harness.append_events(EVENTS[7000:])
        wait_for_alerts(daemon, harness.output, EVENTS)
        daemon.stop()
    assert harness.read_alerts() == compute_expected_alerts(EVENTS)


def test_the_backlog_of_a_followed_file_sends_one_digest(harness):
    harness.append_events(EVENTS)
    with Receiver() as webhook, start_following(harness.input, *INFO, "--to", webhook.url):
        assert webhook.wait_for_request().json["digest"]["count"] == len(
            compute_expected_alerts(EVENTS)
        )


def test_a_reload_changes_sinks_and_silences_unless_the_config_is_invalid(harness, tmp_path):
    config, second_output = tmp_path / "config.toml", tmp_path / "second.jsonl"
    write_config(config, to=[harness.output], min_severity="info")
    harness.append_events(EVENTS[:4000])
    with start_following(harness.input, "--config", config, "--state", harness.state) as daemon:
        wait_for_alerts(daemon, harness.output, EVENTS[:4000])
        for invalid_settings, expected_message in (
            ({"windw": 5}, "did you mean"),
            ({"to": [tmp_path / "no" / "such"]}, "cannot find the directory"),
        ):
            write_config(config, **invalid_settings)
            daemon.send_signal(signal.SIGHUP)
            daemon.wait_for_log(expected_message)
        harness.append_events(EVENTS[4000:8000])
        wait_for_alerts(daemon, harness.output, EVENTS[:8000])
        silences = [{"field": "country", "value": "c1", "reason": "known"}]
        write_config(config, to=[second_output], min_severity="info", silences=silences, window=500)
        daemon.send_signal(signal.SIGHUP)
        daemon.wait_for_log("reloaded: 1 sinks, 1 silences")
        harness.append_events(EVENTS[8000:])
        daemon.wait_until(
            lambda: any(alert["seq"] > 11_000 for alert in read_json_lines(second_output))
        )
        daemon.stop()
    assert "a restart is needed to change window" in daemon.stderr
    assert harness.read_alerts() == compute_expected_alerts(EVENTS[:8000])
    assert daemon.summary["silenced"] > 0
    assert all(
        {"field": "country", "value": "c1"} not in a["items"]
        for a in read_json_lines(second_output)
    )


def test_a_reload_can_lower_the_severity_and_a_crash_after_it_changes_nothing(harness, tmp_path):
    config = write_config(tmp_path / "config.toml", to=[harness.output], state=harness.state)
    harness.append_events(EVENTS[:4000])
    run_command("watch", harness.input, "--config", config)
    with start_following(harness.input, "--config", config) as daemon:
        daemon.wait_for_log("resuming")
        write_config(config, to=[harness.output], state=harness.state, min_severity="info")
        daemon.send_signal(signal.SIGHUP)
        daemon.wait_for_log("reloaded")
        harness.append_events(EVENTS[4000:])
        daemon.wait_until(
            lambda: any(severity == "info" for _, severity, _ in harness.read_alerts())
        )
    run_command("watch", harness.input, "--config", config)
    later = [alert for alert in harness.read_alerts() if alert[0] >= 4000]
    assert later == [alert for alert in compute_expected_alerts(EVENTS) if alert[0] >= 4000]


def test_a_daemon_logs_json_without_secrets(harness, tmp_path):
    harness.append_events(EVENTS)
    with Receiver(default_response=500) as webhook:
        sink = {"to": f"http://user:hunter2@{webhook.address}/hunter2", "secret_env": "SIGNING"}
        config = write_config(tmp_path / "config.toml", sinks=[sink], drain_timeout=0)
        options = ["--config", config, "--state", harness.state]
        with start_following(harness.input, *INFO, *options, env={"SIGNING": "hunter2"}) as daemon:
            daemon.wait_for_log("next try")
            daemon.stop()
    entries = list(map(json.loads, daemon.stderr.splitlines()))
    assert all({"time", "level", "logger", "message"} <= entry.keys() for entry in entries)
    assert any(entry.get("sink", "").startswith("webhook:") for entry in entries)
    assert "hunter2" not in daemon.stderr


def shrink_outbox():
    MemoryOutbox.__init__.__defaults__ = (5, *MemoryOutbox.__init__.__defaults__[1:])


def test_without_state_a_sink_that_fills_the_outbox_is_named_and_fails_the_run(harness, tmp_path):
    harness.append_events(EVENTS)
    with Receiver(default_response=503) as webhook:
        sinks = [{"to": webhook.url, "name": "chat", "budget": 0}]
        config = write_config(tmp_path / "config.toml", sinks=sinks, drain_timeout=0)
        with start_following(
            harness.input, *INFO, "--config", config, prepare=shrink_outbox
        ) as daemon:
            daemon.wait_for_log("until chat catches up")
            daemon.stop(status=1)
    assert "what was not delivered to chat is lost" in daemon.stderr
