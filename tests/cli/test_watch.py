"""`streamrare watch`, from input to alerts and summary."""

import csv
import gzip
import json
import random

import pytest

from tests.delivery.harness import Receiver
from tests.runtime.command import run_command, write_config
from tests.runtime.events import (
    WARM_UP_EVENTS,
    append_events,
    build_incident_events,
    read_json_lines,
    take_events,
)
from tests.runtime.pipeline import KafkaPipeline


def assert_incident(alerts, source):
    (alert,) = alerts
    assert (alert["kind"], alert["seq"], alert["source"]) == ("violation", WARM_UP_EVENTS, source)
    assert "bin=b1 had country=c1" in alert["message"]


def test_json_lines_raise_an_alert_and_print_a_summary(incident):
    process = run_command("watch", incident)
    assert_incident(process.results, {"file": str(incident), "line": WARM_UP_EVENTS + 1})
    assert "12,001 events, 1 alert (0.8 per 10,000)" in process.stderr
    for part in ("1 warning", "1 violation", "1  dependency: bin, country", "1  2026-12-01"):
        assert part in process.stderr


def test_the_json_summary_has_its_documented_keys(incident):
    summary = run_command("watch", incident, "--log-format", "json").summary
    run_keys = ["resumed_at", "silenced", "undelivered", "problems", "refused", "rejecting_sinks"]
    assert (summary["events"], list(summary)[-6:]) == (WARM_UP_EVENTS + 1, run_keys)


def test_a_gzipped_csv_file_is_watched(tmp_path):
    events, path = build_incident_events(), tmp_path / "events.csv.gz"
    with gzip.open(path, "wt", newline="") as file:
        csv.writer(file).writerows([events[0], *(event.values() for event in events)])
    assert_incident(
        run_command("watch", path).results, {"file": str(path), "line": WARM_UP_EVENTS + 2}
    )


def test_a_basket_file_is_watched(tmp_path):
    rng, path = random.Random(0), tmp_path / "orders.dat"
    baskets = [f"{rng.choice(['tea', 'beer'])} item{rng.randrange(9)}\n" for _ in range(30_000)]
    path.write_text("".join([*baskets, "tea beer\n"]))
    alert = run_command("watch", path).results[-1]
    assert (alert["seq"], alert["kind"]) == (30_000, "rare_itemset")
    assert [item["value"] for item in alert["items"]] == ["beer", "tea"]


def test_a_topic_is_read_by_watch_score_and_mine_and_only_watch_joins_the_group(
    kafka, admin, new_topic, tmp_path
):
    with KafkaPipeline(kafka, admin, new_topic, tmp_path) as pipeline:
        pipeline.feed(events=build_incident_events())
        group = {"group": f"streamrare.{pipeline.input}"}
        config = write_config(tmp_path / "config.toml", kafka=group, until_end=True)
        arguments = (kafka.url(pipeline.input), "--config", config)
        assert len(run_command("score", *arguments).results) == WARM_UP_EVENTS + 1
        assert run_command("mine", "dependencies", *arguments).results
        assert pipeline.get_committed_count() == 0
        alerts = run_command("watch", *arguments).results
        assert_incident(alerts, {"topic": pipeline.input, "partition": 0, "offset": WARM_UP_EVENTS})
        assert pipeline.get_committed_count() == WARM_UP_EVENTS + 1


def test_history_warms_the_monitor_up(tmp_path):
    *history, last = build_incident_events()
    today = append_events(tmp_path / "today.jsonl", [last])
    process = run_command(
        "watch", today, "--learn", append_events(tmp_path / "history.jsonl", history)
    )
    assert_incident(process.results, {"file": str(today), "line": 1})


def test_configured_sinks_replace_standard_output(incident, tmp_path):
    with Receiver() as webhook:
        process = run_command(
            "watch", incident, "--to", tmp_path / "out", "--to", webhook.url, "--name", "cards"
        )
    (request,) = webhook.requests
    assert (process.stdout, request.json["monitor"]) == ("", "cards")
    assert read_json_lines(tmp_path / "out") == [request.json["alert"]]


@pytest.mark.parametrize(("stateful", "status"), [(False, 1), (True, 0)])
def test_undelivered_alerts_fail_the_run_unless_they_are_stored(
    incident, tmp_path, stateful, status
):
    state = ["--state", tmp_path] if stateful else []
    with Receiver(default_response=503) as webhook:
        process = run_command(
            "watch", incident, "--to", webhook.url, "--drain-timeout", 0, *state, status=status
        )
    assert "undelivered: 1 for webhook:" in process.stderr


def test_a_silenced_alert_is_counted_as_suppressed(incident, tmp_path):
    silences = [{"field": "bin", "reason": "known"}]
    process = run_command(
        "watch", incident, "--config", write_config(tmp_path / "c.toml", silences=silences)
    )
    assert (process.results, "1 silenced" in process.stderr) == ([], True)
    assert "suppressed:" in process.stderr


def test_options_override_the_environment_which_overrides_the_file(tmp_path):
    path = append_events(tmp_path / "events.jsonl", take_events(1000))
    config = write_config(tmp_path / "config.toml", window=100, log_format="json")

    def get_window_size(*options, **env):
        return run_command("watch", path, *options, env=env).summary["in_window"]

    assert get_window_size("--config", config) == 100
    assert get_window_size(STREAMRARE_CONFIG=str(config), STREAMRARE_WINDOW="200") == 200
    assert get_window_size("--config", config, "--window", 500, STREAMRARE_WINDOW="200") == 500


@pytest.mark.parametrize("command", [["watch"], ["score"], ["mine", "frequent"]])
class TestBadRecords:
    def test_a_few_rejects_are_logged_with_their_position(self, tmp_path, command):
        path = tmp_path / "events.csv"
        path.write_text("a,b\n1,2\n1,2,3\n1,2\n")
        assert f"{path} line 3: 3 cells, the header has 2" in run_command(*command, path).stderr

    def test_mostly_unreadable_input_is_an_error(self, tmp_path, command):
        path = tmp_path / "events.jsonl"
        path.write_text("{}\n{oops\n{oops\n")
        assert "2 of 3 records are unreadable" in run_command(*command, path, status=1).stderr


def test_a_wrong_format_does_not_move_the_stored_position(tmp_path):
    path = tmp_path / "events.txt"
    path.write_text("a,b\n" + "1,2\n" * 2000)
    options = ["--state", tmp_path / "state", "--log-format", "json"]
    failed = run_command("watch", path, *options, "--format", "jsonl", status=1)
    assert json.loads(failed.stderr.splitlines()[-1])["level"] == "error"
    assert run_command("watch", path, *options).summary["events"] == 2000
