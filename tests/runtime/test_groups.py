"""Groups in a run with state."""

import sqlite3
from contextlib import closing

import pytest

from streamrare.common.errors import InputError
from streamrare.common.records import Batch
from streamrare.runtime import coalescing
from streamrare.sources import Source
from streamrare.storage import snapshots
from streamrare.storage.database import StateError
from tests.groups.samples import generate_tenant_events, run_independent_monitors
from tests.runtime.events import read_json_lines

EVENTS = generate_tenant_events(16_000)
GROUPED = {"group_by": "tenant", "min_severity": "warning", "sensitivity": 4}


def execute_sql(harness, statement):
    with closing(sqlite3.connect(harness.database, autocommit=True)) as connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize("memory", [0, 100])
def test_crashes_change_no_alert_whether_groups_are_cached_or_spilled(harness, monkeypatch, memory):
    monkeypatch.setattr(snapshots, "MAX_REPLAY_EVENTS", 6000)
    options = GROUPED | {"group_memory": memory}
    for end in range(4000, len(EVENTS), 4000):
        harness.append_events(EVENTS[end - 4000 : end])
        harness.run_until_crash(after=end, **options)
    harness.append_events(EVENTS[end:])
    summary = harness.run(**options).summary
    alerts = [
        (alert["seq"], alert["group"], alert["message"])
        for alert in read_json_lines(harness.output)
    ]
    assert alerts == [
        (alert.seq, alert.group, alert.message)
        for alert in run_independent_monitors(EVENTS, sensitivity=4)[0]
    ]
    assert [alert["source"]["line"] - 1 for alert in read_json_lines(harness.output)] == [
        seq for seq, *_ in alerts
    ]
    assert (summary.events, sum(summary.by_kind.values())) == (len(EVENTS), len(alerts))
    assert execute_sql(harness, "SELECT count(*) FROM groups") == [(5,)]


def test_a_snapshot_writes_only_the_groups_that_changed(harness):
    harness.append_events(EVENTS[:5000])
    harness.run(**GROUPED)
    previous_rows = set(execute_sql(harness, "SELECT ticket FROM groups"))
    harness.append_events([{"tenant": "north", "bin": "b1"}])
    harness.run(**GROUPED)
    assert len(set(execute_sql(harness, "SELECT ticket FROM groups")) - previous_rows) == 1


def test_restored_groups_apply_a_changed_config(harness):
    harness.append_events(EVENTS[:8000])
    harness.run(**GROUPED)
    harness.append_events([event for event in EVENTS[8000:] if event["tenant"] != "tiny"])
    assert harness.run(**GROUPED, window=500).summary.in_window < 2500


def test_a_state_with_a_missing_group_is_rejected(harness):
    harness.append_events(EVENTS[:1000])
    harness.run(**GROUPED)
    execute_sql(harness, "DELETE FROM groups WHERE ticket = 2")
    with pytest.raises(StateError, match="a group is missing"):
        harness.run(**GROUPED)


class BacklogSource(Source):
    """Yields ten batches of one event, of which five are history, and then fails."""

    lag = 1

    def __iter__(self):
        yield from (Batch([{"n": n}], [{"line": n}], cursor=n) for n in range(10))
        raise InputError("cut short")

    def is_history(self, batch):
        return batch.cursor < 5

    def close(self):
        pass


def test_coalescing_separates_history_and_flushes_before_an_error(monkeypatch):
    monkeypatch.setattr(coalescing, "LINGER_FACTOR", 1e12)
    batches = coalescing.coalesce_batches(BacklogSource(), lambda: 1000)
    lines = [[position["line"] for position in next(batches).positions] for _ in range(3)]
    assert lines == [[0], [1, 2, 3, 4], [5, 6, 7, 8, 9]]
    with pytest.raises(InputError):
        next(batches)
