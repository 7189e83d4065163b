"""`streamrare demo`."""

import json
import time
from collections import Counter
from itertools import islice

import pytest
from msgspec.structs import replace

from streamrare import Monitor, demo
from streamrare.demo.incidents import DetectionTracker
from streamrare.sources.generated import GeneratedSource
from tests.delivery.samples import make_alert as sample_alert
from tests.delivery.servers import Topic
from tests.runtime.command import CommandProcess, run_command, write_config


def test_the_demo_detects_its_incidents_and_ignores_a_configured_state(tmp_path):
    config = write_config(tmp_path / "config.toml", state=tmp_path / "state")
    process = run_command("demo", "--config", config)
    kinds = [alert["kind"] for alert in process.results]
    assert kinds == ["violation", "rare_itemset", "rare_rule", "change"]
    assert "Found 4 of the 4 planted incidents, with no other alert" in process.stderr
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize("seed", [1, 2])
def test_incidents_of_other_seeds_are_detected_with_few_false_positives(seed):
    tracker = DetectionTracker()
    tracker.add(Monitor().update(demo.generate_payments(seed)))
    assert [outcome.result for outcome in tracker.list_outcomes(demo.EVENTS_PER_CYCLE)] == [
        "found"
    ] * 4
    assert tracker.other_alert_count <= 2


def test_the_tracker_reports_missed_and_unreached_incidents():
    first, second, *_ = demo.INJECTED_INCIDENTS
    tracker = DetectionTracker()
    alert = replace(sample_alert(0), severity="warning", kind="violation")
    tracker.add(
        [
            replace(alert, seq=first.seqs[0], message="country=RO is odd"),
            replace(alert, seq=second.seqs[0], message="the right event, for the wrong reason"),
            replace(alert, seq=5, message="channel=web and method=chip, but long before"),
        ]
    )
    results = [outcome.result for outcome in tracker.list_outcomes(second.seqs[0] + 1)]
    assert results == ["found", "missed", "not reached", "not reached"]
    assert tracker.other_alert_count == 2


def test_the_event_rate_is_lower_at_night():
    hours = Counter(payment["time"][11:13] for payment in islice(demo.generate_payments(), 15_000))
    assert hours["18"] > 10 * hours["03"] > 0


def test_a_throttled_source_emits_its_initial_burst_and_then_follows_the_rate(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: now.__setitem__(0, now[0] + seconds))
    source = GeneratedSource([{}] * 1600, length=1600, rate=20, unthrottled_count=1500)
    arrivals = [now[0] for batch in source for _ in batch.events]
    assert (len(arrivals), arrivals[1499], source.fraction) == (1600, 0, 1)
    assert arrivals[-1] == pytest.approx(100 / 20, abs=0.2)


def test_a_stop_ends_a_live_demo_with_its_outcomes():
    with CommandProcess("demo", "--listen", 0, "--rate", 5, "--log-format", "json") as process:
        process.wait_for_log("warmed up")
        incidents = json.loads(process.stop().stderr.splitlines()[-1])["incidents"]
    assert {outcome["result"] for outcome in incidents} == {"not reached"}


def test_an_endless_feed_creates_its_topic_and_stops_on_request(kafka):
    topic = Topic(kafka, "demo-feed")
    with CommandProcess("demo", "--feed", topic.url, "--endless") as process:
        process.wait_for_log("feeding")
        stderr = process.stop().stderr
    payments = topic.read()
    assert f"sent {len(payments):,} payments" in stderr
    assert [payment["id"] for payment in payments[:99]] == [
        p["id"] for p in islice(demo.generate_payments(), 99)
    ]
    assert payments[0]["time"] != next(demo.generate_payments())["time"]


@pytest.mark.parametrize("url", ["payments.jsonl", "kafka://127.0.0.1:1/one,two"])
def test_a_feed_needs_one_topic(url):
    (message,) = run_command("demo", "--feed", url, status=2).stderr.splitlines()
    assert url in message
