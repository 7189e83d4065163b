import random

import pytest

from streamrare import Monitor
from streamrare.alerting.severity import DAY_SECONDS
from tests.streams import format_timestamp, generate_payments


def detect_changes(events, **options):
    alerts = Monitor(**options).update(events)
    return {a.evidence["change"]: a for a in reversed(alerts) if a.kind == "change"}, alerts


def generate_noisy_pairs(*phases):
    """x → y, broken in the given share of each stretch of events."""
    rng = random.Random(0)
    for length, share in phases:
        for x in rng.choices(range(40), k=length):
            yield {"x": f"x{x}", "y": f"y{rng.randrange(8) if rng.random() < share else x % 8}"}


def test_a_dependency_forms():
    by_change, _ = detect_changes(generate_noisy_pairs((20_000, 1), (30_000, 0)), window=10_000)
    assert by_change["formed"].message.startswith("x → y has become a dependency")


def test_one_that_always_held_has_not_formed():
    assert detect_changes(generate_noisy_pairs((50_000, 0.01)), window=10_000)[1] == []


def test_a_dependency_breaks():
    by_change, alerts = detect_changes(
        generate_noisy_pairs((50_000, 0.02), (20_000, 1)), window=10_000
    )
    assert by_change["broke"].message.startswith("x → y no longer holds")
    assert len([alert for alert in alerts if alert.seq >= 50_000]) <= 2


def test_a_violation_rate_drifts():
    by_change, alerts = detect_changes(generate_noisy_pairs((40_000, 0.01), (20_000, 0.05)))
    assert 40_000 < by_change["drift"].seq < 45_000
    assert [alert for alert in alerts if alert.seq > 40_000] == [by_change["drift"]]


def test_a_pattern_surges():
    events = generate_payments(40_000)
    for event in events[30_000::12]:
        event["agent"] = "a250"
    by_change, alerts = detect_changes(events)
    assert by_change["surge"].message.startswith("agent=a250 has surged")
    assert len(alerts) == 1


def test_a_pattern_vanishes():
    events = generate_payments(40_000)
    events[30_000:] = [event for event in events[30_000:] if event["channel"] != "app"]
    by_change, alerts = detect_changes(events)
    assert by_change["vanished"].message.startswith("channel=app has vanished")
    assert len(alerts) == 1


def test_a_pair_vanishes_while_its_items_stay():
    events = generate_payments(40_000)
    events[30_000:] = [e for e in events[30_000:] if (e["channel"], e["method"]) != ("app", "tap")]
    by_change, _ = detect_changes(events)
    assert [str(item) for item in by_change["vanished"].items] == ["channel=app", "method=tap"]


@pytest.mark.parametrize("start", [19_500, 20_000])
def test_a_field_disappears(start):
    events = generate_payments(30_000)
    for event in events[start:]:
        del event["country"]
    by_change, alerts = detect_changes(events)
    assert by_change["missing field"].message.startswith("country has gone missing: ")
    assert len(alerts) == 1


def test_a_flood_in_a_quiet_stream_is_critical():
    events = generate_payments(60_000, per_second=0.1)
    for n, event in enumerate(events[59_000::20]):
        event |= {"bin": f"b{n % 40}", "country": f"c{(n + 1) % 8}"}
    by_change, _ = detect_changes(events)
    assert by_change["flood"].severity == "critical"


def test_a_frequent_value_surges_and_is_reported_alone():
    rng, events = random.Random(0), generate_payments(30_000)
    for seq, event in enumerate(events):
        event["status"] = "declined" if rng.random() < (0.9 if seq >= 20_000 else 0.03) else "ok"
    by_change, alerts = detect_changes(events)
    assert (by_change["surge"].seq, str(*by_change["surge"].items)) == (20_999, "status=declined")
    assert len(alerts) == 1


def test_one_merchant_begins_to_decline_everything():
    rng, events = random.Random(0), generate_payments(30_000)
    for seq, event in enumerate(events):
        is_down = seq >= 20_000 and event["bin"] == "b3"
        event["status"] = "declined" if is_down or rng.random() < 0.03 else "ok"
    by_change, _ = detect_changes(events)
    assert [str(item) for item in by_change["surge"].items] == ["bin=b3", "status=declined"]


def test_a_pause_that_empties_a_time_window_raises_nothing():
    events = generate_payments(30_000, per_second=0.5)
    for seq, event in enumerate(events[20_000:]):
        event["time"] = format_timestamp(5 * DAY_SECONDS + 2 * seq)
    assert Monitor(window="24h").update(events) == []


def test_times_that_cannot_be_read_are_reported_and_do_not_fill_the_window():
    events = generate_payments(20_000, per_second=1)
    for event in events[5000:]:
        event["time"] = "02/01/2027 10:00"
    monitor = Monitor(window="10m")
    [alert] = monitor.update(events)
    assert alert.message.startswith("time has held no readable time for the last 1,000 events")
    assert monitor.summary().in_window < 2000
