"""The dashboard's limits on memory and CPU time."""

import time
from contextlib import closing
from itertools import pairwise

import msgspec
import pytest

from streamrare import Monitor
from streamrare.common.records import Item
from streamrare.storage.factory import open_store
from streamrare.storage.store import MemoryStore
from streamrare.web import alert_history, throttle, timeline, views
from streamrare.web.queries import AlertsQuery, BusyError, FieldsQuery, RulesQuery
from tests.web.harness import make_alert, make_card_events


def get_seqs(response):
    return [entry.alert.seq for entry in response.entries]


def test_info_flood_does_not_evict_a_critical_alert_even_across_a_restart(tmp_path):
    history = alert_history.AlertHistory(capacity=3)
    restored = alert_history.AlertHistory(capacity=3)
    with closing(open_store(str(tmp_path))) as store:
        history.add([make_alert(0, "critical")], [], 0, store)
        for number in range(1, 11):
            history.add([make_alert(number, "info")], [], 0, store)
        restored.load(store)
        assert len(store.get_values("recent alert", object)) == 4
    alerts = restored.read(AlertsQuery())
    assert alerts == history.read(AlertsQuery())
    assert (get_seqs(alerts), alerts.dropped["info"], alerts.next) == ([0, 8, 9, 10], 7, 11)


def test_oversized_alert_is_truncated():
    history = alert_history.AlertHistory()
    small = Item("user", "ann")
    huge = Item("note", "x" * 10**6)
    history.add([make_alert(1, message=huge.value, items=(huge, small))], [], 0, MemoryStore())
    [entry] = history.read(AlertsQuery()).entries
    assert len(msgspec.json.encode(entry)) < alert_history.MAX_ALERT_BYTES
    assert (entry.alert.items, entry.alert.fingerprint) == ((small,), "cause1")


def test_timeline_is_bounded_with_resolution_proportional_to_age():
    series = timeline.EventCountTimeline()
    for second in range(50_000):
        series.add_point(second, 10 * second, None)
    assert len(series.points) < 800
    assert series.points[0].at == 0
    for older, newer in pairwise(series.points):
        assert newer.at - older.at <= max(1, 2 * (50_000 - older.at) / timeline.POINTS_PER_LEVEL)
    assert series.compute_event_rate(50_000, 500_000) == 10


@pytest.mark.parametrize(("step_seconds", "min_wait", "max_wait"), [(0.05, 240, 260), (0, 1, 5)])
def test_expensive_query_is_throttled_longer_for_a_busy_loop_than_an_idle_one(
    monkeypatch, step_seconds, min_wait, max_wait
):
    now = 0.0
    monkeypatch.setattr(time, "thread_time", lambda: now)
    query_throttle = throttle.QueryThrottle(lambda: now)
    with query_throttle.require_limiter(RulesQuery()).measure_run():
        now += 1
    start_time = now
    query_throttle.require_limiter(FieldsQuery())
    while True:
        try:
            query_throttle.require_limiter(RulesQuery("another group"))
            break
        except BusyError:
            query_throttle.record_step_start()
            now += 0.1
            query_throttle.record_step_end(step_seconds)
    assert min_wait < now - start_time < max_wait


def test_truncated_rule_search_is_marked_incomplete(monkeypatch):
    monitor = Monitor()
    monitor.update([*make_card_events(5000), *[{"bin": "b99", "country": "c9", "till": "t7"}] * 8])
    complete = views.build_rules_view(monitor, None)
    timed_out = views.build_rules_view(monitor, None, timeout_seconds=0)
    monkeypatch.setattr(views, "MAX_SEARCHED_RULES", 2)
    capped = views.build_rules_view(monitor, None)
    assert [view.complete for view in (complete, timed_out, capped)] == [True, False, False]
    assert timed_out.total <= capped.total <= 2 < complete.total


def test_monitor_copy_is_equal_and_independent():
    monitor = Monitor()
    monitor.update(make_card_events(5000))
    snapshot = monitor.snapshot()
    monitor_copy = monitor.copy()
    assert monitor_copy.snapshot() == snapshot
    new_events = [*make_card_events(1500), {"bin": "b1", "country": "elsewhere"}]
    alerts = monitor_copy.update(new_events)
    assert monitor.snapshot() == snapshot
    assert alerts == monitor.update(new_events) != []
