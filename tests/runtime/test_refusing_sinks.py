"""The exit status, log and state of `watch` when a sink refuses alerts."""

import json

import pytest

from tests.delivery.harness import Receiver
from tests.runtime.command import run_command
from tests.runtime.events import read_json_lines, take_events


@pytest.fixture
def run_watch(harness):
    harness.append_events(take_events(5000))

    def run_watch(url, *options, status=0, drain_timeout=0.5):
        sinks = ["--to", harness.output, "--to", url, "--drain-timeout", drain_timeout]
        return run_command(
            "watch", harness.input, "--min-severity", "info", *sinks, *options, status=status
        )

    return run_watch


def parse_logged_alerts(stderr, prefix):
    return [json.loads(line.split(prefix)[1]) for line in stderr.splitlines() if prefix in line]


def test_without_state_refused_alerts_fail_the_run_and_are_logged(harness, run_watch):
    with Receiver(default_response=400) as receiver:
        stderr = run_watch(receiver.url, status=1).stderr
    assert "rejects what it is sent: HTTP 400" in stderr.splitlines()[-1]
    logged = parse_logged_alerts(stderr, "not delivered: alert ")
    assert sorted(logged, key=str) == sorted(read_json_lines(harness.output), key=str) != []


@pytest.mark.parametrize("corrects_url", [False, True])
def test_with_state_refused_alerts_fail_the_run_and_reach_the_next(
    harness, run_watch, corrects_url
):
    with Receiver(default_response=400) as receiver:
        stderr = run_watch(receiver.url, "--state", harness.state, status=1).stderr
        assert stderr.endswith("the undelivered records are kept for the next run\n")
        receiver.default_response = 200
        url = f"{receiver.url}/corrected" if corrects_url else receiver.url
        run_watch(url, "--state", harness.state, drain_timeout=60)
    expected_ids = [alert["id"] for alert in read_json_lines(harness.output)]
    assert sorted(receiver.accepted_alert_ids) == sorted(expected_ids) != []


def test_an_invalid_alert_is_logged_and_fails_the_run_while_the_others_arrive(harness, run_watch):
    def refuse_first_alert(request):
        invalid_id = (receiver.requests or [request])[0].alert_ids[0]
        return 422 if invalid_id in request.alert_ids else 200

    with Receiver(default_response=refuse_first_alert) as receiver:
        stderr = run_watch(receiver.url, status=1, drain_timeout=60).stderr
    (dropped,) = parse_logged_alerts(stderr, "dropped: alert ")
    assert "refused 1 record, written to the log instead" in stderr.splitlines()[-1]
    expected_ids = [alert["id"] for alert in read_json_lines(harness.output) if alert != dropped]
    assert sorted(receiver.accepted_alert_ids) == sorted(expected_ids) != []
