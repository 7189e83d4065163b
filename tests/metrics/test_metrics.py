"""The values, labels and cardinality of the exported metrics."""

import pickle
import random
import re
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

from streamrare import Monitor
from streamrare.cli.summary import report_run_result
from streamrare.common.records import Batch, Reject
from streamrare.detectors.habits import HabitDetector
from streamrare.metrics import (
    LoopCollector,
    MetricsExporter,
    MetricsSnapshot,
    catalog,
    model_collector,
)
from streamrare.metrics.catalog import Metric
from streamrare.metrics.health import STATUS_REASONS
from streamrare.metrics.samples import make_sample
from tests.metrics.harness import MetricsHarness, parse_samples
from tests.runtime.events import START_TIME, build_incident_events, take_events


def test_metrics_equal_the_values_of_a_reference_monitor(harness):
    events = take_events(15_000)
    result = harness.run_events(
        events, window=20_000, min_severity="info", state=str(harness.directory / "state")
    )
    monitor = Monitor(window=20_000, min_severity="info")
    alerts = monitor.update(events)
    scraped = harness.scrape_metrics()
    (dependency,) = monitor.dependencies()
    assert (harness["events_total"], harness["window_events"]) == (15_000, 15_000)
    assert (harness["window_fill_ratio"], harness["warm_up_ratio"], harness["dependencies"]) == (
        0.75,
        1,
        1,
    )
    assert harness["alerts_total"] == len(alerts) > 0
    info_count = sum((alert.kind, alert.severity) == ("violation", "info") for alert in alerts)
    assert scraped["alerts_total", "violation", "info"] == info_count > 0
    assert scraped["held_findings_total", "routine"] == result.summary.held["routine"]
    assert scraped["dependency_strength", "country", "bin"] == dependency.mu < 1
    assert scraped["dependency_violation_ratio", "country", "bin"] == dependency.g3 > 0
    assert harness["border_itemsets"] == len(monitor.border()) > 0
    assert harness["event_time_timestamp_seconds"] == START_TIME.timestamp() + 14_999
    assert harness["batch_duration_seconds_count"] == 3
    assert min(harness["state_bytes"], harness["model_bytes"]) > 10_000


def test_completed_rare_rules_are_counted(harness):
    events = take_events(6000)
    for seq in range(6000):
        events[seq] |= {"till": f"u{seq % 7}", "clerk": f"v{seq % 11}"}
    for seq in range(0, 6000, 20):
        events[seq] |= {"till": f"t{seq % 900}", "clerk": f"k{seq % 900}"}
    harness.run_events(events, exact_values=True, min_strength=1, habit_capacity=0)
    assert harness["rare_rules"] == len(harness.run_view.monitor.rules()) == 90


def test_fill_ratio_of_a_time_window_is_measured_in_time(harness):
    harness.run_events(take_events(1801), window="1h")
    assert harness["window_fill_ratio"] == 0.5


def test_rejects_silences_limits_and_latency_are_counted(harness):
    def iter_batches():
        yield Batch(build_incident_events())
        harness.now += 1000
        timestamps = [time.time() - 30, time.time() - 30, -0.001]  # The last has no timestamp.
        yield Batch([{"note": "x" * 100_000}] * 3, times=timestamps, rejects=[Reject({}, "broken")])

    harness.run_batches(iter_batches(), silences=[{"field": "bin", "reason": "known"}])
    scraped = harness.scrape_metrics()
    counts = [scraped[name, "violation", "warning"] for name in ("alerts_total", "silenced_total")]
    assert counts == [0, 1]
    assert (harness["rejects_total"], harness["silences"]) == (1, 1)
    assert scraped["limits_reached_total", "value_length"] > 0
    buckets = [scraped["event_latency_seconds_bucket", edge] for edge in ("10.0", "600.0", "+Inf")]
    assert buckets == [0, 2, 2]


@pytest.mark.detector_errors
def test_detector_exceptions_appear_in_the_metrics_and_the_final_summary(
    harness, monkeypatch, capsys
):
    monkeypatch.setattr(HabitDetector, "process_events", Mock(side_effect=ValueError))
    monkeypatch.setattr("streamrare.cli.summary.is_json_logging", lambda: False)
    result = harness.run_events(take_events(3000))
    report_run_result(result, None)
    count = result.summary.detector_errors["habits"]
    assert harness.scrape_metrics()["detector_errors_total", "habits"] == count > 0
    assert f"exceptions:  {count} in habits" in capsys.readouterr().err


def test_groups_are_aggregated_and_never_used_as_labels(harness):
    events = [event | {"shop": f"secret{seq % 2}"} for seq, event in enumerate(take_events(10_000))]
    harness.run_events(events, group_by="shop")
    shops = harness.run_view.monitor.get_cached_monitors()
    assert (harness["groups"], harness["active_groups"], harness["events_total"]) == (2, 2, 10_000)
    assert harness["border_itemsets"] == sum(len(shop.border()) for shop in shops)
    assert harness["dependency_strength"] == min(shop.dependencies()[0].mu for shop in shops)
    assert b"secret" not in harness.metrics.render_metrics()


def test_values_and_data_like_keys_never_become_labels(harness):
    keys = ["ann@example.org", "card 4111222233334444", 'a"b\n{c}\\', "long" * 50, "plain_name"]
    rng = random.Random(0)
    events = [dict.fromkeys(keys, f"secret{rng.randrange(9)}") for _ in range(3000)]
    harness.run_events(events)
    labels = {
        label
        for key in harness.scraped_series
        if key[0] == "dependency_strength"
        for label in key[1:]
    }
    assert len(labels) == 5
    assert {label for label in labels if not re.fullmatch("#[0-9a-f]{6}", label)} == {"plain_name"}
    assert b"secret" not in harness.metrics.render_metrics()


def test_field_churn_is_capped_by_the_series_limit(harness):
    rng = random.Random(0)
    events = [
        dict.fromkeys([f"f{seq // 2000}_{n}" for n in range(10)], f"v{rng.randrange(9)}")
        for seq in range(8000)
    ]
    harness.run_events(events, batch_size=2000, window=2000, max_size=1)
    assert (
        sum(key[0] == "dependency_strength" for key in harness.scraped_series)
        == catalog.MAX_DEPENDENCY_SERIES
    )
    assert harness["omitted_series"] > 0


def test_maximum_cardinality_is_under_1000_series():
    exporter = MetricsExporter()
    values = {}
    for metric in set(Metric) - {Metric.STATUS, Metric.READY}:
        spec = metric.value
        edges = [(str(edge),) for edge in (*spec.buckets, "+Inf", "sum")]
        label_sets = [(str(n),) * len(spec.labels) for n in range(2000)]
        values |= dict(
            make_sample(metric, 1, *labels) for labels in (edges if spec.buckets else label_sets)
        )
    exporter.publish(MetricsSnapshot("running", values))
    assert 500 < len(parse_samples(exporter.render_metrics().decode())) < 1000


def test_model_collector_pauses_in_proportion_to_its_cpu_time(monkeypatch):
    cpu_seconds = now = 0.0
    monitors = [Monitor(), Monitor()]
    monkeypatch.setattr(time, "thread_time", lambda: cpu_seconds)

    def collect_expensive_samples(monitor):
        nonlocal cpu_seconds
        cpu_seconds += 0.1
        return [make_sample(Metric.RULES, 7)]

    collector = model_collector.ModelCollector(
        collect_expensive_samples, lambda: monitors, lambda: now
    )
    cumulative_cpu_seconds = []
    for pause in [0, 0.1 / model_collector.DUTY_CYCLE - 1, 1.1, 100, 100, 100]:
        now += pause
        collector.advance()
        cumulative_cpu_seconds.append(cpu_seconds)
    assert cumulative_cpu_seconds == [0.1, 0.1, 0.2, 0.2, 0.2, 0.2], (
        "an unchanged monitor is skipped"
    )
    assert list(collector.values.values()) == [14]


def test_snapshots_of_several_loops_are_picklable_and_merge(tmp_path):
    snapshots = []
    for event_count, is_ready in (1000, True), (3000, False):
        harness = MetricsHarness(tmp_path)
        collector = LoopCollector()
        harness.ready, harness.active_problems = is_ready, ["unreachable"]
        harness.run_events(take_events(event_count), observers=[collector])
        snapshots.append(pickle.loads(pickle.dumps(collector.collect_snapshot(harness.run_view))))
    exporter = MetricsExporter()
    exporter.publish(MetricsSnapshot.merge(snapshots))
    scraped = parse_samples(exporter.render_metrics().decode())
    assert (scraped["events_total",], scraped["warm_up_ratio",]) == (4000, 0.5)
    assert scraped["batch_duration_seconds_count",] == 2
    assert exporter.get_readiness_error() == STATUS_REASONS["disconnected"]


def test_manual_documents_every_metric_and_status():
    manual = (Path(__file__).parents[2] / "docs" / "metrics.md").read_text()
    names = [*(metric.value.name for metric in Metric), *STATUS_REASONS]
    assert [name for name in names if f"`{name}`" not in manual] == []
