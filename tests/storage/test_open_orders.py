"""Open orders, derived fields and masks, across crashes."""

import pytest

from streamrare.storage import snapshots
from tests.runtime.events import read_json_lines, take_events

OPTIONS = {
    "basket_by": "order",
    "time_field": "time",
    "derived": {"recent": {"take": "count", "by": "bin", "over": "1h"}},
    "fields": {"bin": {"mask": True}},
}


def generate_order_lines(orders):
    """The second line of each order, with its country, comes fifty orders after the first."""
    for index, order in enumerate(orders):
        yield {"order": index, "time": order["time"], "bin": order["bin"]}
        if index >= 50:
            yield {
                "order": index - 50,
                "time": order["time"],
                "country": orders[index - 50]["country"],
            }


@pytest.mark.parametrize(("gap", "snapshot_after"), [(300, 10**9), ("5m", 1)])
def test_open_orders_survive_a_crash(harness, monkeypatch, gap, snapshot_after):
    monkeypatch.setattr(snapshots, "MIN_REPLAY_EVENTS", snapshot_after)
    options, lines = OPTIONS | {"basket_gap": gap}, list(generate_order_lines(take_events(9000)))
    harness.append_events(lines[:13_001])
    harness.run_until_crash(after=1, **options)
    harness.run_until_stop(after=3000, **options)
    harness.run_until_crash(after=5000, **options)
    harness.append_events(lines[13_001:])
    harness.run_until_crash(after=7000, **options)
    resumed = harness.run(**options).summary

    expected_path = harness.output.with_name("uninterrupted.jsonl")
    uninterrupted = harness.run(
        **options, state=f"{harness.state}2", to=[str(expected_path)]
    ).summary
    assert (resumed.events, resumed.rejected) == (uninterrupted.events, 0)
    assert resumed.open_orders == uninterrupted.open_orders > 0
    assert read_json_lines(harness.output) == read_json_lines(expected_path) != []
