"""Every method of the table works as a standing query."""

import random

import pytest

from streamrare import Monitor, Retraction, mine
from streamrare.mining.registry import METHODS
from tests import streams
from tests.sequences import LOGOUT_BELIEF

WINDOW_SIZE = 400
FIELDS = {name: {"role": "category"} for name in ("bin", "land", "via", "kind", "shop", "till")}
FIELDS |= {"order": {"role": "ignored"}, "amount": {"bins": [10, 50]}, "fee": {"bins": [1]}}
OPTIONS = {
    "window": WINDOW_SIZE,
    "slide": WINDOW_SIZE,
    "fields": FIELDS,
    "beliefs": [LOGOUT_BELIEF | {"timeout": 50}],
}
OPTIONS["beliefs"][0]["per"] = "order"
REQUIRED_VALUES = {
    "alpha": 0.5,
    "basket_field": "order",
    "beta": 0.5,
    "constraints": {"shop": 0.02},
    "counts_by_size": [20, 10],
    "difference": 20,
    "item_field": "shop",
    "label": "kind=bad",
    "max_error": 1.0,
    "min_adjusted_support": 0.05,
    "min_affinity": 0.6,
    "min_bond": 0.6,
    "min_relative_support": 0.6,
    "min_score": 0.05,
    "percentile": 60,
    "quantity_field": "units",
    "rare_below": 40,
    "then": "kind=bad",
    "weights": {"kind=bad": 3},
    "within": ["via"],
}
"""For each parameter that some method requires."""
PARAMETER_OVERRIDES = {
    "rare-rules": {"min_count": 40},
    "negative-binomial": {"min_precision": 0.5},
    "contrast-rules": {"rare_below": 60},
}
"""Where the defaults would find nothing in so few events."""


def build_parameters(name):
    method = METHODS[name]
    parameters = {
        entry: REQUIRED_VALUES[entry]
        for entry in (*method.required_parameters, *method.required_one_of[:1])
    }
    parameters |= PARAMETER_OVERRIDES.get(name, {})
    return parameters | ({"max_size": 3} if "max_size" in method.parameter_names else {})


def generate_normal_events(rng):
    return [
        {"order": f"c{n}", "kind": rng.choice(["good", "bad"]), "via": rng.choice("pq")}
        | {"shop": rng.choice("st"), "units": 1, "amount": round(rng.uniform(1, 99), 2)}
        for n in range(WINDOW_SIZE)
    ]


def generate_patterned_events(rng):
    events = generate_normal_events(rng)
    for n, event in enumerate(events):
        card, is_usual = rng.randrange(6), rng.random() < 0.92
        event |= {"order": f"e{n // 2}", "bin": f"b{card}", "land": f"l{card % 3}", "kind": "good"}
        event |= {"fee": round(event["amount"] * 0.02, 2), "till": "open" if is_usual else "shut"}
        event |= {"light": "on" if is_usual else "off", "tag": f"g{streams.draw_skewed(rng, 60)}"}
        if n % 40 < 2:
            event |= {"shop": "uv"[n % 40], "units": 3, "via": "z", "kind": "bad", "agent": "x"}
        if n % 40 == 2:
            event |= {"via": "z"}
    events[100] |= {"do": "login"}
    events[205] |= {"bin": "b0", "land": "l1"}
    return events


@pytest.fixture(scope="module")
def events():
    rng = random.Random(0)
    return generate_normal_events(rng) + generate_patterned_events(rng)


def create_monitor_with_all_methods(every):
    queries = [
        {"name": name, "method": name, "every": every, "parameters": build_parameters(name)}
        for name in METHODS
    ]
    return Monitor(queries=queries, **OPTIONS)


@pytest.fixture(scope="module")
def alerts(events):
    return create_monitor_with_all_methods(WINDOW_SIZE).update(events)


def mine_identities(name, events):
    records = mine(name, events, **OPTIONS | build_parameters(name))
    return {p.identity for record in records for p in getattr(record, "patterns", [record])}


@pytest.mark.parametrize("name", METHODS)
def test_a_query_reports_exactly_what_mine_would_add(name, events, alerts):
    new = mine_identities(name, events) - mine_identities(name, events[:WINDOW_SIZE])
    evidences = [alert.evidence for alert in alerts if alert.evidence.get("query") == name]
    assert [entry["change"] for entry in evidences] in (
        ["entered"] * len(new),
        ["entered"] * 3 + ["many entered"],
    )
    assert evidences[-1].get("count", len(evidences)) == len(new) > 0


def test_a_wrong_cell_is_reported_with_its_event(alerts):
    [message] = [a.message for a in alerts if a.evidence.get("query") == "violations"]
    assert message.endswith("this one has land=l1, at event 605")


def test_queries_change_no_other_alert(events, alerts):
    others = [alert for alert in alerts if "query" not in alert.evidence]
    assert others == Monitor(**OPTIONS).update(events) != []


def test_a_window_of_one_event_or_none_stops_no_run(events):
    monitor = create_monitor_with_all_methods(1)
    alerts = monitor.update([events[0], Retraction(events[0]), {}, ["basket"]])
    assert monitor.event_count == 4
    assert "risk-score" in {a.evidence["query"] for a in alerts if "no result" in a.message}
