"""Beliefs in a monitor."""

import pytest

from streamrare import ConfigError, InputError, Item, Monitor
from streamrare.alerting import declared_policy
from tests import streams
from tests.sequences import (
    LOGOUT_BELIEF,
    compute_reference_outcomes,
    generate_belief,
    generate_sessions,
)

PAID = {"name": "paid", "per": "user", "if": {"do": "order"}, "then": {"do": "pay"}}


def build_events(*steps):
    """Each step is `user:action`, or `user:action@second`."""
    events = []
    for step in steps:
        (user, do), _, time = step.partition("@")[0].split(":"), *step.partition("@")[1:]
        events.append(
            {"user": user, "do": do} | ({"at": streams.format_timestamp(int(time))} if time else {})
        )
    return events


def build_idle_events(seconds):
    return build_events(*(f"z:idle@{second}" for second in seconds))


def summarize_alerts(alerts):
    return [(a.seq, a.items[0].value, a.evidence["violation"]) for a in alerts]


def test_the_worked_example_reads_as_sentences():
    monitor = Monitor(beliefs=[LOGOUT_BELIEF | {"max_gap": 2, "timeout": 6}])
    events = build_events(
        "a:login", "a:x", "a:x", "a:x", "a:logout", "b:login", "c:login", "c:logout"
    )
    late, contradicted, missing = monitor.update(
        events + build_events("c:login", "c:crash", *["z:x"] * 5)
    )
    assert late.message == (
        "user=a had do=login at event 0, and do=logout with 3 events between,"
        " where at most 2 should be"
    )
    assert contradicted.message == (
        "user=c had do=login at event 8, and do=crash with 0 events between, in place of"
        ' do=logout; the belief "logout" had held 1 of 2 times'
    )
    assert missing.message.startswith("user=b had do=login at event 5, and no do=logout within 6")
    assert (missing.kind, missing.severity, missing.seq) == ("sequence", "warning", 12)
    assert missing.items == (Item("user", "b"), Item("do", "login"), Item("do", "logout"))
    assert (missing.evidence["count"], missing.evidence["out_of"]) == (1, 3)


@pytest.mark.parametrize("seed", range(24))
def test_findings_agree_with_the_definition(seed):
    events, belief = generate_sessions(seed, 400), generate_belief(seed)
    monitor, findings = Monitor(beliefs=[belief], time_field="at"), []
    monitor.policy.on_suppress = lambda finding, _: findings.append(
        (finding.seq, finding.build_content())
    )
    for batch in streams.split_randomly(events, seed, 90):
        findings += [(alert.seq, alert) for alert in monitor.update(batch)]
    assert sorted(
        (content.evidence["began"]["seq"], seq, content.evidence["violation"])
        for seq, content in findings
        if content and content.kind == "sequence"
    ) == [verdict for verdict in compute_reference_outcomes(events, belief) if verdict[2]]


def test_one_event_can_time_out_many_keys_and_each_is_reported():
    monitor = Monitor(beliefs=[PAID | {"max_gap": "1m"}])
    events = build_events(*(f"u{n}:order@{n}" for n in range(12)), "u3:pay@20") + build_idle_events(
        [30, 500]
    )
    assert summarize_alerts(monitor.update(events)) == [
        (14, f"u{n}", "missing") for n in range(12) if n != 3
    ]


def test_hundreds_at_once_are_a_few_alerts_and_one_count():
    monitor = Monitor(beliefs=[PAID | {"max_gap": "1m", "flood_above": 5}], time_field="at")
    *first, flood = monitor.update(
        build_events(*(f"u{n}:order@0" for n in range(300))) + build_idle_events([500])
    )
    assert len({alert.id for alert in first}) == 5
    assert (flood.evidence["change"], flood.evidence["count"]) == ("flood", 300)
    assert [items[0]["value"] for items in flood.evidence["others"][:2]] == ["u6", "u7"]
    assert monitor.summary().held["flood"] == 300 - 5 - 1


def test_after_a_flood_has_ended_findings_are_reported_again():
    monitor = Monitor(beliefs=[LOGOUT_BELIEF])
    crashes = [event for n in range(100) for event in build_events(f"u{n}:login", f"u{n}:crash")]
    assert len(monitor.update(crashes)) == 21
    alerts = monitor.update(
        build_events(*["z:login", "z:logout"] * 600, "late:login", "late:crash")
    )
    assert summarize_alerts(alerts) == [(1401, "late", "contradicted")]


def test_a_flood_that_goes_on_is_reported_again_with_its_count(monkeypatch):
    monkeypatch.setattr(declared_policy, "FLOOD_REPEAT_INTERVAL_EVENTS", 1000)
    crashes = [event for n in range(600) for event in build_events(f"u{n}:login", f"u{n}:crash")]
    alerts = Monitor(beliefs=[LOGOUT_BELIEF]).update(crashes)[20:]
    assert [(a.seq, a.evidence["count"], a.repeats) for a in alerts] == [
        (41, 21, 0),
        (1041, 521, 499),
    ]


def test_a_steady_low_rate_never_becomes_routine():
    monitor, calm = (
        Monitor(beliefs=[LOGOUT_BELIEF | {"severity": "critical"}]),
        build_events("z:idle") * 98,
    )
    events = [
        event for n in range(150) for event in [*calm, *build_events(f"u{n}:login", f"u{n}:crash")]
    ]
    alerts = [alert for alert in monitor.update(events) if alert.kind == "sequence"]
    assert [alert.severity for alert in alerts] == ["critical"] * 150


def test_the_same_key_again_is_a_counted_repeat():
    monitor = Monitor(beliefs=[LOGOUT_BELIEF])
    assert len(monitor.update(build_events("a:login", "a:crash") * 4)) == 1
    assert monitor.summary().held == {"repeat": 3}
    monitor.update(build_events("a:login"))
    assert [held.reason for held in monitor.explain(*build_events("a:crash")).held] == ["repeat"]


def test_it_is_reported_beside_another_warning_on_the_same_event():
    monitor = Monitor(beliefs=[LOGOUT_BELIEF])
    monitor.update(streams.generate_payments(5000) + build_events("a:login"))
    alerts = monitor.update([{"bin": "b1", "country": "c2", "user": "a", "do": "crash"}])
    assert sorted(alert.kind for alert in alerts) == ["sequence", "violation"]


def test_one_event_dated_next_year_times_nothing_out():
    monitor = Monitor(beliefs=[PAID | {"max_gap": "1m"}], time_field="at")
    events = (
        build_idle_events(range(6))
        + build_events("a:order@6", "b:order@40000000", "a:pay@9")
        + build_idle_events(range(10, 40))
    )
    assert monitor.update(events) == []
    assert [
        key for _, key, _ in summarize_alerts(monitor.update(build_idle_events(range(40, 200))))
    ] == ["b"]


def test_an_order_just_after_a_long_pause_gets_its_full_time():
    monitor = Monitor(beliefs=[PAID | {"max_gap": "1m"}], time_field="at")
    morning = (
        build_events("a:order@50000")
        + build_idle_events(range(50_001, 50_030))
        + build_events("a:pay@50040")
    )
    assert monitor.update(build_idle_events(range(20)) + morning) == []


@pytest.mark.parametrize("window", [100_000, "24h"])
def test_the_first_timeout_after_a_night_is_on_time(window):
    opening = 3 * 86_400
    steps = []
    for start in (86_400 * day + 72 * order for day in range(4) for order in range(400)):
        steps.append((start, f"u{start}:order"))
        if start != opening + 360:
            steps.append((start + 300, f"u{start}:pay"))
    events = build_events(*(f"{step}@{time}" for time, step in sorted(steps)))
    monitor = Monitor(beliefs=[PAID | {"max_gap": "30m"}], time_field="at", window=window)
    [alert] = [alert for alert in monitor.update(events) if alert.kind == "sequence"]
    assert 1800 < sorted(steps)[alert.seq][0] - (opening + 360) <= 1800 + 72


def test_a_key_outlives_its_events_in_the_window_and_may_be_ignored():
    belief = PAID | {"timeout": 3000}
    monitor = Monitor(beliefs=[belief], window=200, fields={"user": {"role": "ignored"}})
    alerts = monitor.update(build_events("a:order", *(f"u{n}:idle" for n in range(3100))))
    assert summarize_alerts(alerts) == [(3001, "a", "missing")]


def test_a_masked_key_or_step_is_matched_and_never_shown():
    fields = {"user": {"mask": True}, "do": {"mask": True}}
    monitor = Monitor(beliefs=[LOGOUT_BELIEF], fields=fields)
    [alert] = monitor.update(build_events("alice:login", "alice:crash", "bobby:login"))
    assert "alice" not in alert.message
    assert b"bobby" not in monitor.snapshot()


def test_keys_beyond_the_limit_go_unwatched_and_are_counted():
    monitor = Monitor(beliefs=[PAID | {"max_open": 50}])
    alerts = monitor.update(build_events(*(f"u{n}:order" for n in range(3000))))
    assert [alert.evidence["change"] for alert in alerts] == ["limit"]
    assert monitor.summary().held["unwatched"] == 2950


def test_a_restart_keeps_what_waits_unless_the_belief_has_changed():
    monitor = Monitor(beliefs=[LOGOUT_BELIEF])
    monitor.update(build_events("a:login"))

    def resume_with(belief):
        settings = Monitor(beliefs=[belief]).settings
        return Monitor.restore(monitor.snapshot(), settings).update(build_events("a:crash"))

    assert [alert.severity for alert in resume_with(LOGOUT_BELIEF | {"severity": "critical"})] == [
        "critical"
    ]
    assert resume_with(LOGOUT_BELIEF | {"if": {"do": "order"}}) == []


def test_a_belief_in_time_needs_times():
    with pytest.raises(InputError, match="needs event times"):
        Monitor(beliefs=[PAID | {"max_gap": "1m"}]).update(build_events("a:order") * 1000)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"min_gap": 3, "max_gap": 2}, "is above max_gap"),
        ({"max_gap": "soon"}, "max_gap: 'soon' is not"),
        ({"max_gap": "1h", "timeout": "5m"}, "shorter than the gap"),
        ({"then": {}}, r"beliefs\[0\].then"),
        ({"within": 3}, "unknown setting 'within'"),
    ],
)
def test_an_invalid_belief_names_the_error(change, message):
    with pytest.raises(ConfigError, match=message):
        Monitor(beliefs=[PAID | change])
