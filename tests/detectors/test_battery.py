"""The properties that every registered detector must have, on a stream that triggers them all."""

import random
import subprocess
import sys
from collections import defaultdict

import msgspec
import pytest

from streamrare import Monitor
from streamrare.detectors.error_guard import DetectorErrorGuard
from streamrare.detectors.rare_rules import LONGER_RULE
from streamrare.detectors.registry import CHECK_DETECTORS, DETECTORS, FAMILIES
from tests import streams
from tests.detectors.recounts import RECOUNTS, get_window, select_events
from tests.detectors.scenario import OPTIONS, generate_events

DETECTOR_NAMES = [*(detector.name for detector in DETECTORS), *CHECK_DETECTORS]
MAX_RECOUNTS_PER_SHAPE = 3


@pytest.fixture(scope="module")
def events():
    return generate_events()


@pytest.fixture(scope="module")
def expected(events):
    """The alerts and the summary of one batch of all events."""
    monitor = Monitor(**OPTIONS)
    return monitor.update(events), monitor.summary()


@pytest.fixture(scope="module")
def tagged_alerts(events):
    """The alerts of every severity, with the name of their detector in their evidence."""
    build_content = DetectorErrorGuard._build_content

    def build_tagged_content(guard, name, *arguments):
        content = build_content(guard, name, *arguments)
        return content and content._replace(evidence=content.evidence | {"detector": name})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DetectorErrorGuard, "_build_content", build_tagged_content)
        return Monitor(**OPTIONS, min_severity="info").update(events)


def test_names_labels_and_priorities_are_unique():
    families = {family for detector in DETECTORS for family in detector.families}
    assert len(families) == len(FAMILIES) == len({family.label for family in families})
    assert list(Monitor(**OPTIONS).detectors.instances) == DETECTOR_NAMES


def test_the_scenario_triggers_every_family(expected):
    shapes = expected[1].by_shape.keys()
    labels = {shape.partition(":")[0] for shape in shapes}
    assert labels >= {family.label for family in FAMILIES.values()} - {LONGER_RULE.label}
    assert any(label.startswith("flood") for label in labels)
    assert {shape for shape in shapes if "settled" in shape} == {
        f'belief "settled": {outcome}' for outcome in ("missing", "early", "late", "contradicted")
    }
    assert {'query "common"', "flood of relation gross = amount + fee"} <= shapes


@pytest.mark.parametrize("name", DETECTOR_NAMES)
def test_the_evidence_equals_a_recount(events, tagged_alerts, name):
    alerts_by_shape = defaultdict(list)
    for alert in tagged_alerts:
        if alert.evidence.get("detector") == name:
            fields = tuple(item.field for item in alert.items)
            alerts_by_shape[fields, alert.evidence.get("change"), alert.severity].append(alert)
    assert alerts_by_shape, "add an incident for this detector to tests/detectors/scenario.py"
    for alerts in alerts_by_shape.values():
        for alert in alerts[:MAX_RECOUNTS_PER_SHAPE]:
            RECOUNTS[name](events, alert)


def test_the_recounts_cover_every_kind_of_change_and_new_value(tagged_alerts):
    changes = {alert.evidence.get("change") for alert in tagged_alerts}
    assert changes >= {"missing field", "lost time", "surge", "vanished", "drift", "broke"}
    messages = " ".join(alert.message for alert in tagged_alerts)
    for phrase in "is new:", "is back after", "is a new field", "are all new at once":
        assert phrase in messages


def test_the_items_of_a_flood_are_in_its_first_and_last_events(events, expected):
    floods = [alert for alert in expected[0] if "shared" in alert.evidence]
    assert floods
    for alert in floods:
        first_seq, last_seq = (alert.evidence[key]["seq"] for key in ("first_seen", "last_seen"))
        assert (last_seq, alert.evidence["out_of"]) == (alert.seq, last_seq - first_seq + 1)
        if alert.items:
            window = get_window(events, alert.seq) | {alert.seq: events[alert.seq]}
            assert {first_seq, last_seq} <= select_events(window, alert.items).keys()


@pytest.mark.parametrize("max_batch_size", [60, 5000])
def test_batch_sizes_change_nothing(events, expected, max_batch_size):
    monitor, batches = Monitor(**OPTIONS), streams.split_randomly(events, 0, max_batch_size)
    alerts = [alert for batch in batches for alert in monitor.update(batch)]
    assert (alerts, monitor.summary()) == expected


def test_key_order_changes_nothing(events, expected):
    rng, monitor = random.Random(0), Monitor(**OPTIONS)
    ranks = [rng.random() for _ in range(20)]

    def shuffle_keys(seq, event):
        if not isinstance(event, dict):
            return event
        return dict(sorted(event.items(), key=lambda pair: ranks[(len(pair[0]) + seq) % 20]))

    shuffled = [shuffle_keys(seq, event) for seq, event in enumerate(events)]
    assert (monitor.update(shuffled), monitor.summary()) == expected


def test_queries_change_nothing(events, expected):
    monitor, alerts = Monitor(**OPTIONS), []
    for batch in streams.split_randomly(events, 1, 15_000):
        alerts += monitor.update(batch)
        for query in monitor.border, monitor.dependencies, monitor.rules, monitor.maximal_frequent:
            query()
        monitor.explain({"bin": "b1", "country": "new", "unknown": "field"})
    assert (alerts, monitor.summary()) == expected


def test_reporting_info_changes_no_warning(tagged_alerts, expected):
    warnings = [(alert.id, alert.severity) for alert in tagged_alerts if alert.severity != "info"]
    assert warnings == [(alert.id, alert.severity) for alert in expected[0]]
    assert len(tagged_alerts) > len(warnings)


def test_restoring_snapshots_changes_nothing(events, expected):
    monitor, alerts = Monitor(**OPTIONS), []
    for batch in streams.split_randomly(events, 2, 3000):
        alerts += monitor.update(batch)
        monitor = Monitor.restore(monitor.snapshot())
    assert (alerts, monitor.summary()) == expected


RESUME_SCRIPT = """
import sys, msgspec, streamrare
snapshot, events = msgspec.msgpack.decode(sys.stdin.buffer.read())
events = [streamrare.Retraction(e["event"]) if "event" in e else e for e in events]
sys.stdout.buffer.write(msgspec.json.encode(streamrare.Monitor.restore(snapshot).update(events)))
"""


def test_a_snapshot_resumes_in_a_new_process(events, expected):
    monitor = Monitor(**OPTIONS)
    earlier_alerts = monitor.update(events[:12_345])
    payload = msgspec.msgpack.encode([monitor.snapshot(), events[12_345:]])
    command = [sys.executable, "-c", RESUME_SCRIPT]
    result = subprocess.run(command, input=payload, capture_output=True, check=True)
    assert result.stdout == msgspec.json.encode(expected[0][len(earlier_alerts) :])


def test_memory_is_bounded_while_values_and_fields_keep_changing():
    def generate_churn(start, end):
        for n in range(start, end):
            user = n // 20 + n * 7919 % 100
            yield {"id": n, "user": f"u{user}", "home": f"h{user % 40}", f"key{n // 3}": {"a": 1}}

    monitor, sizes = Monitor(window=2000, habit_capacity=500), []
    for start in range(0, 60_000, 5000):
        monitor.update(generate_churn(start, start + 5000))
        sizes.append(len(monitor.snapshot()))
    assert max(sizes[6:]) < 1.2 * max(sizes[:6])
    assert len(monitor.model.stream.dictionary) < 6000
