"""Derived fields equal a brute-force recount, and expose anomalies that span events."""

import random
import statistics
from datetime import datetime
from fractions import Fraction
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamrare import Monitor, Retraction
from streamrare.common.errors import ConfigError, InputError
from streamrare.common.hash_table import WEIGHT
from streamrare.common.records import Batch
from streamrare.model.entities import time_habits
from streamrare.model.entities.habit_records import HABIT_COLUMN_COUNT
from tests import streams

AGGREGATES = {
    "count": len,
    "sum": sum,
    "mean": lambda amounts: statistics.mean(amounts) if amounts else None,
    "deviation": lambda amounts: statistics.pstdev(amounts) if amounts else None,
    "distinct": lambda values: len(set(values)),
}


def collect_derived_values(monitor, batches, restart=False):
    """Process `batches`. Return the derived values of each event that the window appended."""
    rows, names = [], list(monitor.settings.derived)
    for batch in batches:
        stream = monitor.model.stream
        for update in monitor.model.process_batch(Batch(batch)):
            if appended := getattr(update, "appended", None):
                signed_seqs = appended.append_result.signed_seqs
                for codes in stream.get_table(signed_seqs[signed_seqs >= 0], names).tolist():
                    texts = [stream.dictionary.texts[code] if code >= 0 else None for code in codes]
                    rows.append(dict(zip(names, texts, strict=True)))
        if restart:
            monitor = Monitor.restore(monitor.snapshot())
    return rows


def generate_payments(seed, event_count, has_key):
    """Return unordered events with gaps, arrays, non-numeric amounts, updates and deletes."""
    rng, events, now = random.Random(seed), [], 0
    for seq in range(event_count):
        now += rng.choice([0, 1, 30, 60]) + 20_000 * (seq % 700 == 699)
        amounts = [rng.randrange(-500, 5000) / 100 for _ in range(rng.choice([0, 1, 1, 1, 3]))]
        event = {
            "at": now - rng.choice([0, 0, 0, 60, 900, 3000]) + 1_800_000_000,
            "card": None if rng.random() < 0.02 else f"c{streams.draw_skewed(rng, 8)}",
            "amount": "NA" if rng.random() < 0.02 else amounts,
            "shop": f"s{rng.randrange(9)}",
            "id": rng.randrange(max(0, seq - 40), seq + 1) if has_key else None,
        }
        if seq > 5 and rng.random() < 0.1:
            earlier = rng.choice([e for e in events[-60:] if isinstance(e, dict)])
            event = Retraction({"id": earlier["id"]} if has_key else earlier)
        events.append(event)
    return events


def compute_expected_aggregates(events, over):
    live, rows = [], []
    for event in events:
        row = event.event if isinstance(event, Retraction) else event
        if row["id"] is not None:
            live = [old for old in live if old["id"] != row["id"]]
        elif row is not event and row in live:
            live.remove(row)
        if row is event:
            live = [*live[-400:], row]
            recent = [
                e for e in live if e["card"] == row["card"] and 0 <= row["at"] - e["at"] < over
            ]
            amounts = [
                Fraction(str(amount))
                for e in recent
                if e["amount"] != "NA"
                for amount in e["amount"]
            ]
            inputs = {"count": recent, "distinct": [e["shop"] for e in recent]}
            aggregates = {
                take: aggregate(inputs.get(take, amounts)) for take, aggregate in AGGREGATES.items()
            }
            rows.append(aggregates if row["card"] else dict.fromkeys(AGGREGATES))
    return rows


@pytest.mark.parametrize("has_key", [False, True])
def test_aggregates_equal_a_recount_with_late_events_deletes_and_restarts(has_key, monkeypatch):
    monkeypatch.setattr("streamrare.model.entities.rolling_aggregator.MIN_EVICTION_ENTRIES", 100)
    inputs = {"count": None, "distinct": "shop"}
    derived = {
        t: {"take": t, "of": inputs.get(t, "amount"), "by": "card", "over": "30m"}
        for t in AGGREGATES
    }
    options = {"time_field": "at", "key": "id" if has_key else None, "window": 100}
    events = generate_payments(int(has_key), 2500, has_key)
    monitor = Monitor(**options, derived=derived)
    actual = collect_derived_values(monitor, [events])
    for row, expected in zip(actual, compute_expected_aggregates(events, 1800), strict=True):
        numbers = {name: text and float(text) for name, text in row.items()}
        assert numbers == {
            name: value if value is None else pytest.approx(float(value), abs=6e-7)
            for name, value in expected.items()
        }
    assert monitor.model.stream.deriver.memory_bytes < 5 * 1000 * 250
    batches = streams.split_randomly(events, 0, 500)
    assert (
        collect_derived_values(Monitor(**options, derived=derived), batches, restart=True) == actual
    )


def test_an_expired_huge_amount_leaves_no_rounding_error():
    derived = {"spent": {"take": "sum", "of": "amount", "over": 2}}
    events = [{"amount": amount} for amount in (0.01, 9e14, 0.02, 0.1, 0.2)]
    assert collect_derived_values(Monitor(derived=derived), [events])[3:] == [
        {"spent": "0.12"},
        {"spent": "0.3"},
    ]


def test_an_event_older_than_the_retained_history_gets_no_value():
    derived = {"recent": {"take": "count", "by": "card", "over": "1m"}}
    monitor = Monitor(time_field="at", derived=derived)
    events = [
        {"at": streams.format_timestamp(10 * n), "card": "c"} for n in [*range(6000), 7, 5990]
    ]
    assert [row["recent"] for row in collect_derived_values(monitor, [events])[-3:]] == [
        "6",
        None,
        "7",
    ]
    assert monitor.summary().limits["history"] == 1


def test_a_delete_matches_its_row_without_the_derived_values():
    monitor = Monitor(derived={"recent": {"take": "count", "by": "card", "over": 100}})
    monitor.update([{"card": "a", "n": n} for n in range(5)])
    monitor.delete([{"card": "a", "n": 2}, {"card": "a"}])
    assert (monitor.summary().in_window, monitor.summary().unmatched_deletes) == (4, 1)


def test_hours_and_weekdays_follow_the_zone_through_daylight_saving():
    zones = ["Europe/Oslo", "Australia/Lord_Howe", "Asia/Kathmandu", "UTC"]
    derived = {
        f"{take} {zone}": {"take": take, "time_zone": zone}
        for take in ("hour", "weekday")
        for zone in zones
    }
    times = range(1_806_100_000, 1_807_000_000, 601)
    actual = collect_derived_values(
        Monitor(time_field="at", derived=derived), [[{"at": t} for t in times]]
    )
    assert actual == [
        {
            f"{take} {zone}": datetime.fromtimestamp(time, ZoneInfo(zone)).strftime(time_format)
            for take, time_format in (("hour", "%H"), ("weekday", "%a"))
            for zone in zones
        }
        for time in times
    ]


def generate_logins(users, days):
    """Return logins of weekday office workers, and of night workers that make 03:00 common."""
    rng = random.Random(0)
    times = [
        (86_400 * day + 3600 * ((8 if user % 10 else 22) + 9 * rng.random()), user)
        for day in range(days)
        for user in range(users)
        for _ in range(4 * (day % 7 not in (1, 2) or user % 10 == 0))
    ]
    return [
        {"at": streams.format_timestamp(int(time)), "user": f"u{user}"}
        for time, user in sorted(times)
    ]


@pytest.mark.parametrize("window", [500, 100_000])
def test_only_a_login_at_an_unusual_time_for_its_user_alerts(window):
    derived = {"hour": {"take": "hour"}, "weekday": {"take": "weekday"}}
    monitor, events = (
        Monitor(time_field="at", derived=derived, window=window),
        generate_logins(150, 42),
    )
    assert monitor.update(events) == []
    night = streams.format_timestamp(42 * 86_400 + 3 * 3600)
    [alert] = monitor.update([{"at": night, "user": "u10"}, {"at": night, "user": "u7"}])
    assert alert.message == (
        "user=u7 has had hour=08-16 in all 120 events on record; this one has hour=03"
    )
    [alert] = monitor.update([{"at": streams.format_timestamp(43.5 * 86_400), "user": "u8"}])
    assert alert.message.startswith("user=u8 has had weekday=Mon-Fri in all 120 events")


def test_a_burst_on_one_card_alerts():
    rng = random.Random(0)
    events = [
        {"at": streams.format_timestamp(5 * n), "card": f"c{rng.randrange(900)}"}
        for n in range(9000)
    ]
    burst = [{"at": streams.format_timestamp(45_000 + n), "card": "c5"} for n in range(40)]
    derived = {"last_hour": {"take": "count", "by": "card", "over": "1h"}}
    monitor = Monitor(time_field="at", derived=derived)
    monitor.learn(events)
    alerts = monitor.update(burst)
    assert 1 <= len(alerts) <= 3
    assert "last_hour" in alerts[0].message


def test_a_changed_definition_resets_its_history():
    def build_monitor(by):
        return Monitor(derived={"n": {"take": "count", "by": by, "over": 100}})

    monitor, event = build_monitor("a"), {"a": "x", "b": "x"}
    monitor.update([event] * 5)
    for by, count in (("a", "6"), ("b", "1")):
        restored = Monitor.restore(monitor.snapshot(), build_monitor(by).settings)
        assert collect_derived_values(restored, [[event]]) == [{"n": count}]


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"take": "hour", "time_zone": "Oslo"}, "not a zone"),
        ({"take": "hour", "by": "user"}, "remove of, by and over"),
        ({"take": "sum", "over": "1h"}, "needs a field"),
        ({"take": "count", "by": "card"}, "needs a period"),
        ({"take": "count", "over": "soon"}, "'soon' is not"),
        ({"take": "sum", "of": "x"}, "rename it"),
        ({"take": "hour"}, "set time_field"),
    ],
)
def test_an_invalid_definition_raises_an_error_with_the_remedy(definition, message):
    with pytest.raises(ConfigError, match=message):
        Monitor(derived={"x": definition})


def test_a_time_field_without_times_is_an_error():
    monitor = Monitor(time_field="at", derived={"hour": {"take": "hour"}})
    with pytest.raises(InputError, match=r"derived\.hour needs event times"):
        monitor.update([{"at": "soon"}] * 1000)


@pytest.mark.parametrize(
    ("days", "expected_count"),
    [([0, 1] * 8, 2), ([5, 3, 4, 3, 5, 40, 4, 2], 5), ([0, 100, 0, 100, 200], 3), ([9, 8, 7], 3)],
)
def test_a_time_habit_counts_each_day_once_in_any_order(days, expected_count):
    row, count = np.zeros(HABIT_COLUMN_COUNT, np.int64), 0
    for day in days:
        count += time_habits._record_day(row, 20_000 + day)
        row[WEIGHT] += 1
    assert count == expected_count
