"""Habits outlive the window, and those of idle entities are archived or evicted."""

import pytest

from streamrare import Monitor
from streamrare.model.entities import habit_tracker


@pytest.fixture(autouse=True)
def _lower_archive_threshold(monkeypatch):
    monkeypatch.setattr(habit_tracker, "MIN_ARCHIVE_BATCH", 100)


def generate_churn(start_seq, end_seq):
    """Return events in which each user occurs about twenty times, and then never again."""
    users = (seq // 20 + seq * 7919 % 500 for seq in range(start_seq, end_seq))
    return [{"user": f"u{user}", "home": f"h{user % 40}"} for user in users]


def test_an_archived_record_is_restored_when_its_entity_returns():
    events, monitor = generate_churn(0, 60_000), Monitor(window=4000)
    monitor.update(events)
    monitor = Monitor.restore(monitor.snapshot())
    habits = monitor.model.habits
    assert len(habits.archive) > 2 * habits.table.used_count[0]
    assert monitor.update([{"user": "u900", "home": "h20"}, *generate_churn(60_000, 80_000)]) == []
    [alert] = monitor.update([{"user": "u900", "home": "h3"}])
    event_count = 1 + sum(event["user"] == "u900" for event in events)
    assert alert.message == (
        f"user=u900 has had home=h20 in all {event_count} events on record; this one has home=h3"
    )


def test_the_least_recently_seen_records_are_evicted_over_capacity_and_counted():
    events, monitor = generate_churn(0, 60_000), Monitor(window=4000, habit_capacity=1500)
    monitor.update(events)
    habits = monitor.model.habits
    record_count = len(habits.archive) + habits.table.used_count[0]
    user_count = len({event["user"] for event in events})
    assert record_count <= 1500
    assert record_count + monitor.summary().limits["habits"] == user_count
    assert monitor.update([{"user": "u900", "home": "h3"}]) == []
    assert monitor.update([{"user": "u2400", "home": "h3"}])
