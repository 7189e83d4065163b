"""Orders, derived fields and ignored fields in whole runs."""

import pytest

from streamrare import Monitor, profile
from streamrare.common.errors import ConfigError
from tests.runtime.events import read_json_lines


@pytest.mark.parametrize("group_by", [None, "shop"])
def test_without_state_the_end_of_the_input_closes_open_orders(harness, group_by):
    orders = [{"order": n, "shop": "s", "bin": f"b{n % 9}", "country": n % 9} for n in range(3000)]
    harness.append_events([*orders, {"order": "last", "shop": "s", "bin": "b1", "country": 2}])
    summary = harness.run(state=None, basket_by="order", group_by=group_by).summary
    assert (summary.events, summary.open_orders) == (3001, 0)
    assert read_json_lines(harness.output)[-1]["source"]["order"] == "last"


def test_nothing_nested_in_an_ignored_record_is_stored(harness):
    harness.append_events(
        [{"user": {"email": "ann@example.com", "plan": "pro"}, "username": "ann"}] * 3
    )
    fields, monitors = {"user": {"role": "ignored"}, "user.plan": {"role": "category"}}, []
    harness.run(on_progress=monitors.append, fields=fields)
    assert set(monitors[-1].model.stream.count_values_by_field()) == {"user.plan", "username"}
    result = profile(harness.input, fields=fields)
    assert ([field.name for field in result.fields], result.missing) == (
        ["user", "user.plan", "username"],
        [],
    )


def test_a_derived_field_has_no_dependency_on_its_input_field():
    events = [{"amount": [n % 40] * (1 + (n % 97 == 0)), "twin": n % 40} for n in range(3000)]
    monitor = Monitor(derived={"total": {"take": "sum", "of": "amount"}})
    monitor.update(events)
    field_sets = [{*d.if_fields, d.then_field} for d in monitor.dependencies(screen=False)]
    assert {"amount", "twin"} in field_sets
    assert {"amount", "total"} not in field_sets


def test_a_masked_amount_cannot_be_summed():
    with pytest.raises(ConfigError, match="is masked, so it is not numeric"):
        Monitor(derived={"total": {"take": "sum", "of": "pay"}}, fields={"pay": {"mask": True}})
