"""Each kind of incident is reported once, in a sentence that can be checked."""

import random

import pytest

from streamrare import Item, Monitor
from tests.detectors.normal_stream import NORMAL_EVENTS, build_event, insert_into_normal_events
from tests.streams import format_timestamp, generate_payments


def test_a_violation_gives_its_counts_and_the_usual_value(monitor):
    [alert] = monitor.update([build_event(bin="b1", country="c2")])
    seqs = [seq for seq, event in enumerate(NORMAL_EVENTS[:20_000]) if event["bin"] == "b1"]
    n = len(seqs)
    assert (alert.kind, alert.severity, alert.seq, alert.time) == (
        "violation",
        "warning",
        20_000,
        None,
    )
    assert alert.message == f"bin=b1 had country=c1 in {n} of {n} events; this one has country=c2"
    assert alert.items == (Item("bin", "b1"), Item("country", "c2"))
    assert (alert.evidence["count"], alert.evidence["out_of"], alert.evidence["expected"]) == (
        0,
        n,
        "c1",
    )
    assert [alert.evidence[end]["seq"] for end in ("first_seen", "last_seen")] == [
        seqs[0],
        seqs[-1],
    ]


def test_common_values_that_never_co_occurred_raise_an_alert(monitor):
    [alert] = monitor.update([build_event(channel="pos", method="wallet")])
    assert alert.kind == "rare_itemset"
    assert alert.message.startswith(
        "channel=pos and method=wallet are each common, but had never met"
    )


def test_a_new_value_in_a_constant_field(monitor):
    [alert] = monitor.update([build_event(realm="test")])
    assert alert.message == "realm=test is new: realm was live all 20,000 times before"
    assert (alert.kind, alert.items) == ("rare_itemset", (Item("realm", "test"),))


def test_a_new_entity_raises_no_alert(monitor):
    assert monitor.update([build_event(terminal="t-new", agent="a-new")]) == []


def test_an_amount_far_out_of_range_is_quoted_raw(monitor):
    assert monitor.update([build_event(amount=230)]) == []
    [alert] = monitor.update([build_event(amount=74_215)])
    assert alert.message.startswith("amount=74215 is far out of range")


def test_a_ring_is_one_rule(monitor):
    [alert] = monitor.update(
        insert_into_normal_events([{"terminal": "t999", "agent": "a290"}] * 20, interval=100)
    )
    assert alert.kind == "rare_rule"
    assert alert.message.startswith(
        "terminal=t999 → agent=a290, in 5 of 5 events since event 20,000"
    )


def test_rules_over_the_same_events_are_one(monitor):
    ring = {"terminal": "t999", "agent": "a999", "coupon": "free"}
    new_field, alert = monitor.update(insert_into_normal_events([ring] * 10, interval=100))
    assert (new_field.kind, alert.kind) == ("rare_itemset", "rare_rule")
    assert {item.field for item in alert.items} == set(ring)


def test_a_rule_that_needs_two_conditions():
    events = generate_payments(70_000)
    for n, seq in enumerate(range(66_000, 70_000, 100)):
        fields = (
            {"channel": "pos", "method": "tap", "agent": "a290"} if n % 2 else {"channel": "web"}
        )
        events[seq] |= {"terminal": "t999", **fields}
    rules = [alert for alert in Monitor().update(events) if alert.kind == "rare_rule"]
    assert [(len(a.evidence["if"]), Item("agent", "a290") in a.items) for a in rules] == [(2, True)]


def test_one_wrong_cell_is_blamed_for_all_that_it_breaks():
    rng = random.Random(0)
    zips = [rng.randrange(60) for _ in range(8000)]
    events = [{"zip": f"z{z}", "city": f"k{z % 12}", "zone": f"n{z % 7}"} for z in zips]
    [alert] = Monitor().update([*events, {"zip": "z1", "city": "k2", "zone": "n2"}])
    assert alert.evidence["field"] == "zip"
    assert {"zip → city", "zip → zone"} <= {
        alert.evidence["dependency"],
        *alert.evidence["also_breaks"],
    }


def test_new_values_that_are_each_usual_raise_an_alert_together():
    rng = random.Random(0)
    events = [{name: f"v{rng.randrange(60)}" for name in "abcd"} for _ in range(8000)]
    assert Monitor().update([*events, events[0] | {"a": "new"}]) == []
    [alert] = Monitor().update([*events, dict.fromkeys("abcd", "new")])
    assert alert.message.startswith("a=new, b=new, c=new and d=new are all new at once")


def test_a_declared_dependency_is_watched_whatever_its_strength():
    monitor = Monitor(dependencies=[{"if": ["order"], "then": "buyer"}])
    orders = [{"order": f"o{n}", "buyer": f"u{n % 9}"} for n in range(500)]
    [alert] = monitor.update([*orders, {"order": "o1", "buyer": "bob"}])
    assert alert.message == "order=o1 had buyer=u1 in 1 of 1 event; this one has buyer=bob"


def generate_travellers(users, length, seed=0):
    rng = random.Random(seed)
    for user in rng.choices(users, k=length):
        yield {"user": f"u{user}", "country": f"c{(user + rng.randrange(2)) % 20}"}


def test_two_usual_countries_are_normal_and_a_third_raises_an_alert():
    monitor = Monitor()
    assert monitor.update(generate_travellers(range(500), 20_000)) == []
    [alert] = monitor.update([{"user": "u0", "country": "c9"}])
    assert (alert.kind, set(alert.evidence["usual"])) == ("violation", {"c0", "c1"})


@pytest.mark.parametrize(
    ("options", "is_remembered"),
    [({}, True), ({"habit_retention": 10_000}, False), ({"habit_capacity": 600}, False)],
)
def test_habits_outlive_the_window_within_their_limits(options, is_remembered):
    monitor = Monitor(window=5000, **options)
    monitor.update(
        [*generate_travellers(range(500), 20_000), *generate_travellers(range(500, 1000), 30_000)]
    )
    assert bool(monitor.update([{"user": "u0", "country": "c9"}])) == is_remembered


def test_habits_can_be_kept_for_a_time():
    events = [
        *generate_travellers(range(500), 20_000),
        *generate_travellers(range(500, 1000), 30_000),
    ]
    events.append({"user": "u0", "country": "c9"})
    events = [event | {"time": format_timestamp(seq)} for seq, event in enumerate(events)]
    assert len(Monitor(window=5000, habit_retention="1d").update(events)) == 1
    assert Monitor(window=5000, habit_retention="2h").update(events) == []


def test_earlier_extremes_mask_no_later_one(monitor):
    amounts = [10_000, 50_000, 20_000, 90_000, 50_001, 30_000, 900_000]
    events = generate_payments(35_000, seed=1)
    for event, amount in zip(events[::5000], amounts, strict=True):
        event["amount"] = amount
    assert [alert.items[0].value for alert in monitor.update(events)] == list(map(str, amounts))


def test_a_new_field_in_a_fixed_schema(monitor):
    [alert] = monitor.update(build_event(admin_override=n) for n in range(50))
    assert alert.message.startswith("admin_override is a new field: none of 20,000 events had it")


def test_a_long_constant_is_stable_even_in_a_small_window():
    [alert] = Monitor(window=600).update([*NORMAL_EVENTS[:20_000], build_event(realm="test")])
    assert alert.items == (Item("realm", "test"),)


def test_a_misspelt_field_is_logged(caplog):
    monitor = Monitor(dependencies=[{"if": ["bin"], "then": "contry"}])
    monitor.update(NORMAL_EVENTS[:1000])
    assert "no event so far has the field 'contry'; did you mean 'country'?" in caplog.text
    assert min(entry.count for entry in monitor.dependencies(screen=False)) == 0
