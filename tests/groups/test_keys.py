"""An update or delete by key reaches the group that has the key's row."""

import pytest

from streamrare import Monitor, Retraction, mine
from streamrare.api import score_batches
from streamrare.common.records import Batch
from streamrare.config.run import RunConfig
from streamrare.config.settings import Settings
from streamrare.groups import key_index

EVENTS = [
    {"id": 1, "shop": "a"},
    {"id": 1, "shop": "b"},
    {"id": 2, "shop": "a"},
    Retraction({"id": 2, "shop": 0}),
    Retraction({"id": 3, "shop": 0}),
]


def count_rows(groups):
    return {name: groups[name].summary().in_window for name in groups}


def test_a_move_consumes_one_seq_and_a_delete_creates_no_group(caplog):
    groups = Monitor(group_by="shop", key="id")
    groups.update(EVENTS)
    summary = groups.summary()
    assert (summary.events, summary.in_window, summary.unmatched_deletes) == (5, 1, 1)
    assert count_rows(groups) == {"a": 0, "b": 1}
    assert caplog.text.count("--key-scope group") == 1


@pytest.mark.parametrize("field", ["__table", "__source_db", "source.collection"])
def test_keys_are_scoped_by_group_when_grouping_by_table(field):
    groups = Monitor(group_by=field, key="id")
    groups.update([{"id": 1, field: name} for name in "ab"])
    assert count_rows(groups) == {"a": 1, "b": 1}


def test_each_change_gets_one_score():
    scores = next(score_batches([Batch(EVENTS)], RunConfig(group_by="shop", key="id")))
    assert [(score.seq, score.group) for score in scores] == list(enumerate([*"abaa", "(none)"]))


def test_a_row_that_moves_beyond_max_groups_leaves_its_group():
    groups = Monitor(group_by="shop", key="id", max_groups=1)
    assert len(groups.process(Batch(EVENTS[:2])).rejects) == 1
    assert (groups.event_count, count_rows(groups)) == (1, {"a": 0})


def test_the_index_is_bounded_by_the_windows(monkeypatch):
    monkeypatch.setattr(key_index, "MIN_PRUNE_INTERVAL", 1000)
    groups = Monitor(group_by="shop", key="id", window=500)
    groups.update([{"id": n, "shop": n % 2} for n in range(10_000)])
    table = groups.dump_state()["partitioner"]["key_index"]["table"]
    assert table.used_count[0] <= 2 * (1000 + 100)
    groups.delete([{"id": n} for n in range(9500, 9510)])
    assert groups.summary().unmatched_deletes == 0


def test_a_delete_reaches_a_derived_field_after_its_row_has_left_the_window(monkeypatch):
    monkeypatch.setattr(key_index, "MIN_PRUNE_INTERVAL", 1200)
    derived = {"orders": {"take": "count", "by": "card", "over": 5000}}
    events = [{"id": n, "shop": "a", "card": n} for n in range(1500)]
    events += [Retraction({"id": 0}), {"id": 1500, "shop": "a", "card": 0}]
    options = {"group_by": "shop", "key": "id", "window": 100, "exact_values": True}
    [pattern] = mine("frequent", events, derived=derived, only=["orders"], **options)
    assert pattern.items[0].value == "1"


@pytest.mark.parametrize("row_count", [10, 1000])
def test_a_snapshot_keeps_its_key_scope_until_the_settings_change(row_count):
    """A format 3 snapshot migrates to this state, as tests/storage/test_format_3.py checks."""
    groups = Monitor(group_by="shop", key="id", key_scope="group")
    groups.update([{"id": n, "shop": "a"} for n in range(row_count)])
    snapshot = groups.snapshot()
    for settings, moved_count in (None, 0), (Settings(group_by="shop", key="id"), 1):
        restored = Monitor.restore(snapshot, settings)
        restored.update([{"id": 1, "shop": "b"}])
        assert count_rows(restored) == {"a": row_count - moved_count, "b": 1}
