"""Records that a limit or a policy rejects are reported, and do not count as unreadable input."""

import pytest

from streamrare import Monitor, mine
from streamrare.common.errors import InputError
from streamrare.common.records import Batch
from streamrare.model.ingest.size_limits import MAX_EVENT_ITEMS
from tests.runtime.conftest import harness  # noqa: F401
from tests.runtime.events import read_json_lines

TEN_SHOPS = [{"shop": n % 10, "plan": "free"} for n in range(3000)]
TOO_MANY_ITEMS = {"shop": 0, "tags": list(range(MAX_EVENT_ITEMS + 1))}


def test_max_groups_does_not_stop_a_run_or_its_restart(harness):  # noqa: F811
    harness.append_events(TEN_SHOPS)
    summary = harness.run(group_by="shop", max_groups=2).summary
    assert (summary.events, summary.rejected) == (600, 2400)
    with harness.input.open("a") as file:
        file.write("{broken\n")
    assert harness.run(group_by="shop", max_groups=2).summary.rejected == 2401


def test_max_groups_does_not_stop_mining():
    patterns = mine("frequent", TEN_SHOPS, group_by="shop", max_groups=2)
    assert [(pattern.group, pattern.count) for pattern in patterns] == [("0", 300), ("1", 300)]


def test_late_lines_do_not_stop_mining():
    lines = [{"order": n % 10, "sku": "tea"} for n in range(3000)]
    assert mine("frequent", lines, basket_by="order", basket_gap=1)[0].count == 10


@pytest.mark.parametrize("group_by", [None, "shop"])
def test_events_over_a_size_limit_do_not_stop_mining(group_by):
    events = [TEN_SHOPS[0], *[{"shop": 0, "x" * 2000: 1}] * 3]
    assert mine("frequent", events, group_by=group_by, only=["plan"])[0].count == 1


def test_fully_rejected_input_is_an_error_that_names_the_cause():
    with pytest.raises(InputError, match=r"all 3 records were rejected.* shop has several values"):
        mine("frequent", [{"shop": [1, 2]}] * 3, group_by="shop")


def test_unreadable_input_is_still_an_error_among_rejected_records():
    with pytest.raises(InputError, match="40 of 70 records are unreadable"):
        mine("frequent", [*TEN_SHOPS[:30], *[7] * 40], group_by="shop", max_groups=2)


def test_a_reject_in_a_buffering_group_reaches_the_dead_letter_sink(harness, tmp_path):  # noqa: F811
    harness.append_events([TEN_SHOPS[0], TOO_MANY_ITEMS, TEN_SHOPS[0]])
    sinks = [{"to": str(path := tmp_path / "rejects.jsonl"), "records": "rejects"}]
    summary = harness.run(group_by="shop", min_severity="warning", sinks=sinks).summary
    assert [letter["source"]["line"] for letter in read_json_lines(path)] == [2]
    assert (summary.events, summary.rejected, summary.in_window) == (2, 1, 2)
    assert summary.limits["event_items"] == 1


def test_a_line_that_its_group_rejects_is_not_counted_as_accepted():
    groups = Monitor(group_by="shop", basket_by="order", basket_gap=1)
    groups.process(Batch([{"shop": "a", "order": order} for order in (1, 2, 1)]))
    assert (groups.summary().events, groups.summary().rejected) == (2, 1)
