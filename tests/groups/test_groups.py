"""A group's alerts are those of a monitor that sees its events alone."""

import gc
import weakref

import msgspec
import pytest

from streamrare import ConfigError, Monitor, Retraction
from streamrare.alerting.warmup import count_silent_events
from streamrare.common.records import Batch
from streamrare.config.settings import Settings
from streamrare.groups import cache
from tests.groups.samples import clear_ids, generate_tenant_events, run_independent_monitors
from tests.streams import split_randomly

EVENTS = generate_tenant_events(16_000)


@pytest.mark.parametrize(
    ("options", "limits", "max_batch_size"),
    [
        ({}, {}, 16_000),
        ({"min_severity": "info", "window": 2000}, {}, 300),
        ({}, {"group_memory": 0}, 1500),
    ],
)
def test_each_group_alerts_like_an_independent_monitor(options, limits, max_batch_size):
    expected, monitors = run_independent_monitors(EVENTS, **options)
    groups = Monitor(group_by="tenant", **options, **limits)
    alerts = [
        alert
        for batch in split_randomly(EVENTS, 1, max_batch_size)
        for alert in groups.update(batch)
    ]
    assert clear_ids(alerts) == expected
    assert len({alert.id for alert in alerts}) == len(alerts)
    summary = groups.summary()
    assert (summary.events, sum(summary.by_kind.values())) == (len(EVENTS), len(alerts))
    assert summary.in_window == sum(monitor.summary().in_window for monitor in monitors.values())
    assert sorted(groups) == sorted(monitors)
    for name, monitor in monitors.items():
        assert sorted(groups[name].border(), key=str) == sorted(monitor.border(), key=str)
        assert "tenant" not in groups[name].roles()


def test_a_snapshot_includes_evicted_groups():
    first = Monitor(group_by="tenant", group_memory=0)
    alerts = first.update(EVENTS[:9000])
    second = Monitor.restore(first.snapshot())
    assert second.summary() == msgspec.structs.replace(first.summary(), memory=0)
    assert clear_ids(alerts + second.update(EVENTS[9000:])) == run_independent_monitors(EVENTS)[0]


def test_an_idle_group_is_evicted_and_reloaded_unchanged(monkeypatch):
    monkeypatch.setattr(cache, "MAX_IDLE_EVENTS", 1000)
    groups = Monitor(group_by="tenant")
    groups.update(EVENTS[:5000])
    dependencies = groups["south"].dependencies()
    groups.update([event for event in EVENTS[5000:9000] if event["tenant"] == "north"])
    assert len(groups.get_cached_monitors()) == 1
    assert groups["south"].dependencies() == dependencies != []


def test_an_evicted_group_is_garbage_collected(monkeypatch):
    monkeypatch.setattr(cache, "MAX_GARBAGE_BYTES", 1_000_000)
    groups, windows = Monitor(group_by="shop", group_memory=0), []
    gc.disable()
    try:
        for shop in range(10):
            groups.update([{"shop": shop, "till": n % 3} for n in range(300)])
            windows.append(weakref.ref(groups[str(shop)].model.stream.window))
    finally:
        gc.enable()
    assert sum(window() is not None for window in windows) < 5


def test_many_interleaved_groups_receive_all_their_events():
    groups = Monitor(group_by="user")
    groups.update([{"user": f"u{n % 900}", "turn": n // 900} for n in range(2700)])
    assert {events for _, events in groups.largest(1000)} == {3}
    assert len(groups) == 900


def test_a_group_with_too_few_events_to_alert_has_no_model():
    groups = Monitor(group_by="user")
    for turn in range(20):
        groups.update([{"user": user, "turn": turn % 3} for user in range(50)])
    assert (len(groups), groups.get_cached_monitors(), groups.summary().in_window) == (50, [], 1000)
    assert {pattern.count for pattern in groups["7"].frequent()} == {7, 6}


@pytest.mark.parametrize("sensitivity", [0.5, 1, 10, 100])
def test_no_anomaly_raises_an_alert_within_the_silent_event_count(sensitivity):
    silent_count = count_silent_events(Settings(sensitivity=sensitivity))
    for anomaly_index in (silent_count - 1, silent_count // 2):
        events = [dict.fromkeys("abcdef", n % 2) for n in range(silent_count)]
        events[anomaly_index] = {"a": 0, "b": 1, "c": "new", "d": "new", "e": 1e9, "z": 1}
        assert Monitor(sensitivity=sensitivity).update(events) == []


def test_events_without_a_valid_group_are_rejected_and_consume_no_seq():
    groups = Monitor(group_by="shop", max_groups=2)
    events = [{"shop": "a"}, {"shop": ["a", "b"]}, 7, {"shop": 2}, {"shop": "c"}, {"shop": "2"}]
    lines = [{"file": "f", "line": line} for line in range(1, 7)]
    reasons = {
        reject.source["line"]: reject.reason for reject in groups.process(Batch(events, lines))[1]
    }
    assert sorted(reasons) == [2, 3, 5]
    assert "several values" in reasons[2]
    assert "max_groups" in reasons[5]
    assert groups.largest(5) == [("2", 2), ("a", 1)]
    assert (groups.event_count, groups.summary().rejected) == (3, 3)


def test_a_group_scoped_key_applies_within_its_group():
    groups = Monitor(group_by="in.shop", key="id", key_scope="group")
    groups.update([{"in": {"shop": shop}, "id": 1, "plan": "free"} for shop in "aab"])
    groups.update([Retraction({"in": {"shop": "b"}, "id": 1})])
    assert [groups[shop].summary().in_window for shop in "ab"] == [1, 0]
    [reject] = groups.process(Batch([Retraction({"id": 1})])).rejects
    assert "a delete with no 'in.shop'" in reject.reason


def test_lines_join_into_orders_within_their_group():
    lines = [{"shop": shop, "order": n // 2, "sku": n % 5} for n in range(4000) for shop in "ab"]
    groups = Monitor(group_by="shop", basket_by="order", basket_gap="all", min_severity="info")
    alerts = groups.update([*lines, {"shop": "b", "order": 2000, "sku": "odd"}])
    assert (alerts, groups.summary().open_orders) == ([], 4001)
    last = groups.close_orders()[-1]
    assert (last.group, last.seq, last.source) == ("b", 8000, {"order": "2000", "lines": 1})
    assert [groups[shop].event_count for shop in "ab"] == [2000, 2001]


def test_declared_relations_alert_from_a_groups_first_events():
    rule = {"equation": "total = price * quantity"}
    orders = [{"price": n % 7 + 1, "quantity": 2, "total": 2 * (n % 7 + 1)} for n in range(40)]
    orders[30]["total"] = 999
    expected = [alert.message for alert in Monitor(relations=[rule]).update(orders)]
    alerts = Monitor(relations=[rule], group_by="shop").update([e | {"shop": 1} for e in orders])
    assert [alert.message for alert in alerts] == expected != []


def test_explain_uses_the_events_group_and_creates_no_group():
    groups = Monitor(group_by="tenant")
    groups.update(EVENTS)
    assert "had country=c1 in" in str(
        groups.explain({"tenant": "north", "bin": "b1", "country": "c1"})
    )
    assert "warming up" in str(groups.explain({"tenant": "new", "bin": "b1"}))
    assert ("new" in groups, groups.event_count) == (False, len(EVENTS))


def test_only_grouped_alerts_serialize_a_group_field():
    events = [event for event in EVENTS if event["tenant"] == "north"]
    plain, grouped = (Monitor(group_by=group_by).update(events)[0] for group_by in (None, "tenant"))
    assert "group" not in msgspec.to_builtins(plain)
    assert msgspec.to_builtins(grouped)["group"] == "north"


def test_invalid_use_of_groups_is_reported(caplog):
    groups = Monitor(group_by="tenat")
    groups.update(EVENTS[:1000])
    assert "no event so far has the field 'tenat'" in caplog.text
    with pytest.raises(ConfigError, match=r"use monitor\[NAME\]"):
        groups.border()
    with pytest.raises(ConfigError, match="grouped by tenat, and cannot be regrouped"):
        Monitor.restore(groups.snapshot(), Settings())
    with pytest.raises(ConfigError, match="cannot be key"):
        Monitor(group_by="id", key="id")


def test_buffered_events_contain_no_ignored_value():
    shops = Monitor(group_by="shop", fields={"mail": {"role": "ignored"}})
    shops.update([{"shop": "north", "mail": "ann@example.com", "plan": "pro"}])
    assert (b"pro" in shops.snapshot(), b"ann@" in shops.snapshot()) == (True, False)
