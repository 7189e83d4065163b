"""Recount the evidence of each detector's alerts from the raw events, by brute force.

Each function takes the events and one alert, and asserts that every count in it is right.
"""

import math
import re
from collections import Counter, defaultdict
from datetime import datetime

from streamrare import Item, Retraction
from tests.detectors.scenario import OPTIONS
from tests.streams import START

SLIDE = 1000


def get_window(events, end_seq):
    """Return the window just before event `end_seq`, as a dict by seq."""
    start_seq = max(0, end_seq // SLIDE * SLIDE - OPTIONS["window"])
    deleted = {id(event.event) for event in events[:end_seq] if isinstance(event, Retraction)}
    return {
        seq: event
        for seq, event in enumerate(events[start_seq:end_seq], start_seq)
        if isinstance(event, dict) and id(event) not in deleted
    }


def has_item(event, item):
    field, value = (item.field, item.value) if isinstance(item, Item) else item.values()
    actual = event.get(field)
    if not isinstance(actual, int | float):
        return actual == value
    if match := re.fullmatch(r"([\[(])(.+), (.+)([\])])", value):
        low, high = float(match[2]), float(match[3])
        is_on_edge = (actual, match[1]) == (low, "[") or (actual, match[4]) == (high, "]")
        return low < actual < high or is_on_edge
    if value.startswith(("<", ">=")):
        return (actual < float(value.lstrip("<>="))) == value.startswith("<")
    return actual == float(value)


def select_events(window, items):
    return {seq: e for seq, e in window.items() if all(has_item(e, item) for item in items)}


def list_values(window, field):
    return [event[field] for event in window.values() if event.get(field) is not None]


def assert_first_and_last(evidence, seqs):
    assert (evidence["first_seen"]["seq"], evidence["last_seen"]["seq"]) == (min(seqs), max(seqs))


def recount_violation(events, alert):
    (*determinant, actual), evidence = alert.items, alert.evidence
    group = select_events(get_window(events, alert.seq), determinant)
    expected = select_events(group, [Item(actual.field, evidence["expected"])])
    assert evidence["out_of"] == len(list_values(group, actual.field))
    assert evidence["count"] == len(select_events(group, [actual]))
    assert evidence["expected_count"] == len(expected)
    assert_first_and_last(evidence, expected)


def recount_habit(events, alert):
    """A habit counts from its first event on record, and a later delete does not change it."""
    (entity, actual), evidence = alert.items, alert.evidence
    first_seq = evidence["first_seen"]["seq"]
    earlier = enumerate(events[first_seq : alert.seq], first_seq)
    history = select_events({s: e for s, e in earlier if isinstance(e, dict)}, [entity])
    counts = Counter(list_values(history, actual.field))
    assert (evidence["usual"], evidence["out_of"]) == (counts, counts.total())
    assert evidence["count"] == counts[actual.value]


def recount_rare_itemset(events, alert):
    window, evidence = get_window(events, alert.seq), alert.evidence
    assert evidence["count"] == len(select_events(window, alert.items))
    assert evidence["out_of"] == len(window)
    for subset in evidence["subsets"]:
        assert subset["count"] == len(select_events(window, subset["items"]))


def recount_rare_rule(events, alert):
    window = get_window(events, alert.seq) | {alert.seq: events[alert.seq]}
    matches = select_events(window, alert.items)
    assert alert.evidence["count"] == len(matches)
    assert alert.evidence["out_of"] == len(select_events(window, alert.evidence["if"]))
    assert_first_and_last(alert.evidence, matches)


def recount_new_value(events, alert):
    window, evidence, item = get_window(events, alert.seq), alert.evidence, alert.items[0]
    assert evidence["count"] == sum(len(select_events(window, [each])) for each in alert.items) == 0
    if "usual" not in evidence:
        assert evidence["out_of"] == len(window)
        assert "field" not in evidence or not list_values(window, item.field)
        return
    counts = Counter(list_values(window, item.field))
    assert (evidence["out_of"], evidence["distinct"]) == (counts.total(), len(counts))
    assert evidence["usual"].items() <= counts.items()
    earlier = events[evidence["counted_since"] : alert.seq]
    assert evidence["earlier_count"] == sum(has_item(e, item) for e in earlier if type(e) is dict)


def recount_extreme_amount(events, alert):
    evidence = alert.evidence
    amounts = list_values(get_window(events, alert.seq), alert.items[0].field)
    assert evidence["count"] == sum(evidence["low"] <= a <= evidence["high"] for a in amounts)
    assert evidence["out_of"] == len(amounts)


def recount_missing_field(events, alert):
    evidence, [field, *_] = alert.evidence, alert.evidence["fields"]
    if evidence["change"] == "lost time":
        timed_seq = max(
            s for s, e in get_window(events, alert.seq).items() if e[field] != "unknown"
        )
        recent = events[timed_seq + 1 : alert.seq + 1]
        assert evidence["count"] == sum(isinstance(event, dict) for event in recent)
        return
    window = get_window(events, alert.seq + 1)
    recent = {seq: event for seq, event in window.items() if seq > alert.seq - SLIDE}
    assert evidence["count"] == len(recent) - len(list_values(recent, field))
    assert evidence["out_of"] == len(recent)


def recount_surge(events, alert):
    window, evidence = get_window(events, alert.seq + 1), alert.evidence
    start_seq = alert.seq + 1 - math.ceil(evidence["out_of"] / SLIDE) * SLIDE
    recent = {seq: event for seq, event in window.items() if seq >= start_seq}
    matches = select_events(window, alert.items)
    assert (evidence["count"], evidence["out_of"]) == (len(recent.keys() & matches), len(recent))
    assert evidence["earlier_count"] == len(matches) - evidence["count"]
    assert evidence["earlier_out_of"] == len(window) - len(recent)
    assert_first_and_last(evidence, matches)


def count_by_determinant(window, fields):
    counts = defaultdict(Counter)
    for event in window.values():
        *determinant, value = map(event.get, fields)
        if None not in (*determinant, value):
            counts[*determinant][value] += 1
    return counts


def recount_dependency_change(events, alert):
    window = get_window(events, alert.seq + 1)
    groups = count_by_determinant(window, alert.evidence["fields"]).values()
    assert alert.evidence["out_of"] == sum(group.total() for group in groups)
    assert alert.evidence["count"] == sum(group.total() - max(group.values()) for group in groups)


def recount_drift(events, alert):
    """An event violates a dependency if under a fifth of its determinant's events had its value."""
    evidence, end_seq = alert.evidence, alert.seq + 1
    recent_seq = end_seq - evidence["out_of"]
    (determinant, dependent), violations = evidence["fields"], Counter()
    for seq in range(recent_seq - evidence["earlier_out_of"], end_seq):
        if seq % SLIDE == 0 or isinstance(events[seq - 1], Retraction):
            counts = count_by_determinant(get_window(events, seq), evidence["fields"])
        if isinstance(event := events[seq], dict):
            group = counts[event[determinant],]
            violations[seq >= recent_seq] += 5 * group[event[dependent]] < group.total()
            group[event[dependent]] += 1
    assert (evidence["count"], evidence["earlier_count"]) == (violations[True], violations[False])


def recount_clock_skew(events, alert):
    evidence = alert.evidence
    source = select_events(get_window(events, alert.seq + 1), alert.items)
    offsets = {
        seq: (datetime.fromisoformat(event["time"]) - START).total_seconds() - seq / 5
        for seq, event in source.items()
    }
    skewed = [seq for seq, offset in offsets.items() if abs(offset - evidence["seconds"]) < 60]
    assert (evidence["count"], evidence["out_of"]) == (len(skewed), len(source))
    assert_first_and_last(evidence, skewed)


def recount_sequence(events, alert):
    start_seq = alert.evidence["began"]["seq"]
    between = [e for e in events[start_seq + 1 : alert.seq] if isinstance(e, dict)]
    assert alert.evidence["events_between"] == sum(has_item(e, alert.items[0]) for e in between)


def recount_relation(events, alert):
    rows = [event for event in get_window(events, alert.seq).values() if "fee" in event]
    if alert.evidence["equation"] == "gross = amount + fee":
        errors = [abs(row["gross"] - row["amount"] - row["fee"]) for row in rows]
    else:
        assert alert.evidence["equation"] == "fee = 0.03 × amount"
        errors = [abs(row["fee"] - 0.03 * row["amount"]) for row in rows]
    count = sum(error <= alert.evidence["tolerance"] + 1e-9 for error in errors)
    assert (alert.evidence["count"], alert.evidence["out_of"]) == (count, len(rows))


def recount_standing_query(events, alert):
    window, evidence = get_window(events, alert.seq + 1), alert.evidence
    assert evidence["in_window"] == len(window)
    for pattern in evidence.get("notable") or [evidence["pattern"]]:
        assert pattern["count"] == len(select_events(window, pattern["items"]))


RECOUNTS = {
    "violations": recount_violation,
    "habits": recount_habit,
    "rare itemsets": recount_rare_itemset,
    "rare rules": recount_rare_rule,
    "new values": recount_new_value,
    "extreme amounts": recount_extreme_amount,
    "missing fields": recount_missing_field,
    "drift": recount_drift,
    "surges": recount_surge,
    "clock skew": recount_clock_skew,
    "dependency changes": recount_dependency_change,
    "sequences": recount_sequence,
    "relations": recount_relation,
    "standingquery": recount_standing_query,
}
"""By detector name."""
