"""Equations in a monitor."""

import random

import pytest

from streamrare import ConfigError, Monitor
from streamrare.config.equations import parse_equation, subtract_sides

TOTAL = {"equation": "total = price * quantity"}


def generate_order_lines(length, seed=0, rate=0.0825):
    rng, events = random.Random(seed), []
    for _ in range(length):
        price, quantity = round(rng.lognormvariate(2, 1.5), 2), int(rng.paretovariate(1.2))
        tax = round((total := round(price * quantity, 2)) * rate, 2)
        events.append({"price": price, "quantity": quantity, "total": total, "tax": tax})
    return events


def select_relation_alerts(alerts):
    return [a for a in alerts if a.evidence.get("latest", a.evidence).get("scope") == "relation"]


@pytest.mark.parametrize("relation", [TOTAL, {"discover": True}])
def test_only_the_event_that_breaks_it_is_reported(relation):
    monitor = Monitor(relations=[relation])
    assert select_relation_alerts(monitor.update(generate_order_lines(9412))) == []
    [alert] = select_relation_alerts(monitor.update([{"price": 12, "quantity": 2, "total": 40}]))
    assert alert.message == (
        "total = price × quantity held in 9,412 of 9,412 events; this one has total=40, expected 24"
    )
    assert (alert.kind, len(alert.items)) == ("violation", 3)


def test_rounding_is_allowed_for_and_a_cent_more_is_not():
    monitor = Monitor(relations=[{"equation": "tax = total * 8.25 / 100"}])
    assert (
        select_relation_alerts(
            monitor.update([*generate_order_lines(3000), {"total": 10, "tax": 0.83}])
        )
        == []
    )
    [alert] = select_relation_alerts(monitor.update([{"total": 100, "tax": 8.26}]))
    assert (alert.evidence["expected"], alert.evidence["tolerance"]) == ("8.25", 0.005)


def test_a_given_tolerance_is_used():
    monitor = Monitor(relations=[TOTAL | {"tolerance": 1}])
    events = [{"price": 2, "quantity": 5, "total": total} for total in (10, 10.9, 11.1)]
    assert [alert.seq for alert in monitor.update(events)] == [2]


def test_any_role_is_read_and_what_is_no_number_is_skipped():
    fields = {"total": {"role": "ignored"}, "price": {"role": "clock"}}
    monitor, event = Monitor(relations=[TOTAL], fields=fields), {"price": "2", "quantity": 5}
    totals = ["10", "NA", None, [1, 2], "inf", "12"]
    [alert] = monitor.update([event | {"total": total} for total in totals])
    assert (alert.seq, alert.evidence["count"], alert.evidence["out_of"]) == (5, 1, 1)


def test_an_overflow_breaks_it_without_harm():
    [alert] = Monitor(relations=[TOTAL]).update([{"price": 1e200, "quantity": 1e200, "total": 1}])
    assert alert.evidence["expected"] == "inf"


def test_one_wrong_cell_is_one_alert():
    monitor = Monitor(relations=[TOTAL, {"equation": "tax = 0.0825 * total"}])
    wrong = {"price": 10, "quantity": 2, "total": 30, "tax": 1.65}
    [alert] = select_relation_alerts(monitor.update([*generate_order_lines(100), wrong, wrong]))
    assert alert.evidence["also_breaks"] == ["tax = 0.0825 × total"]
    assert monitor.summary().held["repeat"] == 1


def test_a_new_rate_is_one_flood_and_is_then_learned():
    monitor = Monitor(relations=[{"discover": True, "among": ["tax", "total"]}], window=3000)
    monitor.update(generate_order_lines(3000))
    *first, flood = select_relation_alerts(
        monitor.update(generate_order_lines(7000, seed=1, rate=0.1))
    )
    assert (len(first), flood.evidence["change"]) == (20, "flood")
    [alert] = select_relation_alerts(monitor.update([{"total": 100, "tax": 8.25}]))
    assert alert.evidence["equation"] == "tax = 0.1 × total"


def test_a_restart_starts_an_added_equation_and_drops_a_removed_one():
    monitor = Monitor(relations=[{"equation": "tax = 0.0825 * total"}])
    monitor.update(generate_order_lines(500))
    monitor = Monitor.restore(monitor.snapshot(), Monitor(relations=[TOTAL]).settings)
    [alert] = monitor.update([{"price": 2, "quantity": 5, "total": 10.01, "tax": 7}])
    assert (alert.evidence["count"], alert.evidence["also_breaks"]) == (500, [])


def test_equations_are_multiplied_out_whatever_their_fields_are_called():
    equation = parse_equation("`@net total` = from.price × (1 − in/100)^2 + 1e-3 + x²")
    assert subtract_sides(equation) == pytest.approx(
        {
            ("@net total",): 1,
            ("from.price",): -1,
            ("from.price", "in"): 0.02,
            ("from.price", "in", "in"): -0.0001,
            (): -0.001,
            ("x", "x"): -1,
        }
    )


@pytest.mark.parametrize(
    "text",
    ["a", "a = b = c", "a = b / c", "a = b / 0", "a = f(b)", "a = a", "a = 9^9^9", "a = (b + c)^9"],
)
def test_what_is_no_polynomial_equation_is_refused(text):
    with pytest.raises(ConfigError, match=r"relations\[0\]: '"):
        Monitor(relations=[{"equation": text}])
