"""`mine unexpected-sequences`, compared with a brute-force reference."""

import random
from itertools import combinations, product

import pytest

from streamrare import ConfigError, Item, mine
from tests.sequences import (
    LOGOUT_BELIEF,
    compute_reference_outcomes,
    generate_belief,
    generate_sessions,
)
from tests.streams import format_timestamp


def mine_records(events, belief, kind="violation", **options):
    records = mine("unexpected-sequences", events, beliefs=[belief], **options)
    return [record for record in records if record.record == kind]


def test_documented_example_is_late_contradicted_and_missing():
    paths = {"a": "login x x x logout", "b": "login crash", "c": "login x x logout", "d": "login"}
    events = [
        {"user": user, "do": action} for user, path in paths.items() for action in path.split()
    ]
    records = mine_records(events, LOGOUT_BELIEF | {"max_gap": 2})
    assert [(v.items[0].value, v.violation, v.events_between) for v in records] == [
        ("a", "late", 3),
        ("b", "contradicted", 0),
        ("d", "missing", 0),
    ]


def test_open_match_is_missing_at_end_of_input_only_after_max_gap():
    timeline = [(0, "a", "login"), (10, "b", "login"), (2000, "b", "logout"), (2100, "c", "login")]
    events = [
        {"at": format_timestamp(seconds), "user": user, "do": action}
        for seconds, user, action in timeline
    ]
    records = mine_records(events, LOGOUT_BELIEF | {"max_gap": "30m"})
    assert [(v.items[0].value, v.violation, v.seconds) for v in records] == [
        ("b", "late", 1990),
        ("a", "missing", 2100),
    ]


@pytest.mark.parametrize("seed", range(25))
def test_violations_match_the_reference(seed):
    events, belief = generate_sessions(seed, 400), generate_belief(seed)
    expected = [v for v in compute_reference_outcomes(events, belief, is_offline=True) if v[2]]
    assert expected
    records = mine_records(events, belief, time_field="at", max_size=1)
    assert sorted((v.began, v.seq, v.violation) for v in records) == expected


@pytest.mark.parametrize("seed", range(4))
def test_subsequences_and_rules_match_brute_force_counts(seed):
    rng, belief = random.Random(seed), LOGOUT_BELIEF | {"max_gap": 2}
    events = [
        {"user": rng.choice("abcd"), "do": rng.choice(["login", "logout", "crash", "x", "y"])}
        | {"via": rng.choice("pq")}
        for _ in range(600)
    ]
    items = [Item("do", "x"), Item("do", "y"), Item("via", "p"), Item("via", "q")]
    episodes = []
    for start_seq, seq, violation in compute_reference_outcomes(events, belief, is_offline=True):
        is_end_of_input = seq == len(events) - 1 and violation == "missing"
        key_events = [
            e
            for e in events[start_seq : seq + is_end_of_input]
            if e["user"] == events[start_seq]["user"]
        ]
        episodes.append((violation, key_events))

    def list_outcomes(sequence):
        def contains_sequence(key_events):
            remaining = iter(key_events)
            return all(any(e[item.field] == item.value for e in remaining) for item in sequence)

        return [violation for violation, key_events in episodes if contains_sequence(key_events)]

    outcomes = {s: list_outcomes(s) for size in (1, 2, 3) for s in product(items, repeat=size)}
    counts = {s: sum(map(bool, violations)) for s, violations in outcomes.items()}
    frequent = {s: count for s, count in counts.items() if count >= 4}
    options = {"min_count": 4, "min_violator_share": 0.001, "min_confidence": 0.5}
    assert {
        s.items: s.count for s in mine_records(events, belief, "subsequence", **options)
    } == frequent
    rules = {
        (s, kind): (n, len(outcomes[s]))
        for s, kind in product(frequent, ("late", "missing", "contradicted"))
        if (n := outcomes[s].count(kind)) >= 4
        and list_outcomes(()).count(kind) / len(episodes) < n / len(outcomes[s]) >= 0.5
    }
    minimal = {
        (s, kind): counts
        for (s, kind), counts in rules.items()
        if not any(
            (part, kind) in rules for n in (1, 2) for part in combinations(s, n) if part != s
        )
    }
    records = mine_records(events, belief, "rule", **options)
    assert {(r.items, r.violation): (r.count, r.out_of) for r in records} == minimal != {}


def test_missing_beliefs_raise_config_error():
    with pytest.raises(ConfigError, match=r"needs a \[\[beliefs\]\] table"):
        mine("unexpected-sequences", [{"do": "login"}])
