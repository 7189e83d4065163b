"""Deduplication, floods, rates and explanations, through a monitor."""

import random

import pytest

from streamrare import InputError, Item, Monitor
from tests.detectors.normal_stream import NORMAL_EVENTS, build_event, insert_into_normal_events
from tests.streams import generate_payments


def test_two_unrelated_faults_in_one_event_are_one_alert_that_mentions_both(monitor):
    [alert] = monitor.update([build_event(bin="b1", country="c2", amount=74_215)])
    assert "this one has country=c2. Also, amount=74215 is far out of range" in alert.message
    assert [also["kind"] for also in alert.evidence["also"]] == ["rare_itemset"]


def test_a_legitimate_change_is_reported_once_and_learned(monitor):
    moved = [
        e | {"country": "c2"} if e["bin"] == "b1" else e for e in generate_payments(130_000, seed=1)
    ]
    assert [alert.kind for alert in monitor.update(moved)] == ["violation"]
    assert monitor.summary().held["repeat"] > 50
    [alert] = monitor.update([build_event(bin="b1", country="c3")])
    assert alert.evidence["expected"] == "c2"


def test_repeats_are_counted_for_the_next_alert():
    monitor, invalid = Monitor(window=5000), build_event(bin="b1", country="c2")
    [first] = monitor.update([*NORMAL_EVENTS[:6000], invalid, invalid, invalid])
    [second] = monitor.update([*NORMAL_EVENTS, invalid])
    assert (first.fingerprint, first.repeats, second.repeats) == (second.fingerprint, 0, 2)


def test_info_reports_the_count_of_duplicates(snapshot):
    monitor = Monitor.restore(snapshot, Monitor(min_severity="info").settings)
    first, reminder = monitor.update([build_event(bin="b1", country="c2")] * 15)
    assert (reminder.severity, reminder.fingerprint, reminder.repeats) == (
        "info",
        first.fingerprint,
        10,
    )


def test_a_flood_becomes_one_alert_that_says_what_its_events_share(monitor):
    invalid = [
        {"bin": f"b{n % 40}", "country": f"c{(n + 1 + n // 40) % 8}", "agent": "a7"}
        for n in range(250)
    ]
    alerts = monitor.update(insert_into_normal_events(invalid, interval=8))
    assert [alert.kind for alert in alerts] == ["violation"] * 3 + ["change"]
    assert alerts[-1].items == (Item("agent", "a7"),)
    assert monitor.summary().held["flood"] > 200


def test_a_flood_does_not_make_its_shape_routine(monitor):
    invalid = [
        {"bin": f"b{n % 30}", "country": f"c{(n % 30 + 1 + n // 30) % 8}"} for n in range(200)
    ]
    monitor.update(insert_into_normal_events(invalid, interval=8) + NORMAL_EVENTS[:12_000])
    assert [alert.kind for alert in monitor.update([build_event(bin="b39", country="c0")])] == [
        "violation"
    ]


def generate_noisy_products(length, share):
    rng = random.Random(0)
    for _ in range(length):
        product = rng.randrange(3000)
        yield {
            "product": f"p{product}",
            "aisle": f"a{rng.randrange(50) if rng.random() < share else product % 50}",
        }


def test_a_shape_that_yields_findings_all_the_time_is_routine():
    monitor = Monitor(min_severity="info")
    severities = [alert.severity for alert in monitor.update(generate_noisy_products(40_000, 0.01))]
    assert severities.count("info") > 100
    assert severities.count("warning") <= 2


def test_sensitivity_moves_the_trade_off():
    alert_counts = [
        len(Monitor(sensitivity=s).update(generate_noisy_products(40_000, 0.002)))
        for s in (0.1, 1, 10)
    ]
    assert alert_counts[0] < alert_counts[1] < alert_counts[2]


def test_the_warm_up_is_quiet_and_shows_its_progress():
    monitor = Monitor()
    assert (
        monitor.update([*NORMAL_EVENTS[:500], build_event(bin="b1", country="c2", realm="test")])
        == []
    )
    assert monitor.summary().warm_up == pytest.approx(0.25, abs=0.01)


def test_history_is_learned_without_alerts():
    monitor = Monitor()
    monitor.learn([*NORMAL_EVENTS[:10_000], build_event(bin="b1", country="c2")])
    assert (monitor.summary().by_kind, monitor.summary().held["history"]) == ({}, 1)
    assert len(monitor.update([build_event(bin="b2", country="c3")])) == 1


def test_explain_says_what_an_event_would_raise_and_learns_nothing(monitor):
    event = build_event(bin="b1", country="c2")
    assert monitor.explain(event).alerts == monitor.update([event])
    explanation = monitor.explain(event)
    assert explanation.alerts == []
    assert "repeat" in {finding.reason for finding in explanation.held}


def test_explain_says_why_an_event_raises_nothing(monitor):
    text = str(monitor.explain(build_event(bin="b99", country="c2")))
    assert text.startswith("No alert.")
    assert "bin → country has too little to go on: bin=b99 is in 0 events" in text
    assert "bin → country cannot evaluate it" in str(monitor.explain({"bin": "b1"}))
    with pytest.raises(InputError):
        monitor.explain(42)


def test_a_much_stronger_finding_breaks_out_of_a_flood(monitor):
    monitor.update([build_event(amount=5000 + n) for n in range(6)])
    [alert] = monitor.update([build_event(amount=9e9)])
    assert alert.message.startswith("amount=9000000000 is far out of range")
