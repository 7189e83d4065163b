"""A state directory across stops, crashes and corruption, with files for input and output."""

import os
import sqlite3
import stat
from contextlib import closing

import lz4.frame
import pytest

from streamrare.common.errors import InputError
from streamrare.common.records import Batch, Reject, Retraction
from streamrare.config.settings import Settings
from streamrare.config.silences import Silence
from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.migrations import STATE_FORMAT
from streamrare.monitor import Monitor
from streamrare.sources.batching import encode_batch
from streamrare.storage import batch_log, database, disk_outbox, snapshots
from streamrare.storage.database import StateError
from streamrare.storage.disk_store import DiskStore
from tests.delivery.harness import Receiver
from tests.runtime.conftest import CrashError
from tests.runtime.events import (
    append_events,
    compute_expected_alerts,
    generate_payments,
    read_json_lines,
    take_events,
)

EVENTS = take_events(14_000)


@pytest.fixture
def no_snapshots(monkeypatch):
    """Disable periodic snapshots, so that every batch is replayed after a crash."""
    monkeypatch.setattr(snapshots, "MIN_REPLAY_EVENTS", 10**9)


def execute_sql(harness, statement):
    with closing(sqlite3.connect(harness.database, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


@pytest.mark.parametrize("window", [3000, "1h"])
def test_stops_and_crashes_do_not_change_the_alerts(harness, window):
    harness.append_events(EVENTS[:9000])
    harness.run_until_crash(after=1, window=window)
    harness.run_until_stop(after=5000, window=window)
    harness.append_events(EVENTS[9000:])
    harness.run_until_crash(after=10_000, window=window)
    report = harness.run(window=window)
    assert harness.read_alerts() == compute_expected_alerts(EVENTS, window=window)
    assert (report.summary.events, report.undelivered) == (len(EVENTS), {})
    assert harness.run(window=window).resumed_at == len(EVENTS)
    assert harness.read_alerts() == compute_expected_alerts(EVENTS, window=window)


@pytest.mark.usefixtures("no_snapshots")
def test_counts_and_dead_letters_survive_a_crash(harness, tmp_path):
    harness.append_events([*EVENTS[:100], 7, *EVENTS[100:9000], 8])
    options = {
        "sinks": [{"to": str(tmp_path / "rejects"), "records": "rejects"}],
        "silences": [{"kind": "violation", "reason": "known"}],
    }
    harness.run_until_crash(after=5000, **options)
    report = harness.run(**options)
    assert report.summary.rejected == 2
    assert [reject["raw"] for reject in read_json_lines(tmp_path / "rejects")] == ["7", "8"]
    assert report.silenced_count == report.summary.by_kind["violation"] > 0
    assert len(harness.read_alerts()) + report.silenced_count == len(
        compute_expected_alerts(EVENTS[:9000])
    )


def test_file_that_was_rotated_after_a_crash_is_finished_first(harness):
    harness.append_events(EVENTS[:9000])
    harness.run_until_crash(after=1, follow=True)
    harness.input.rename(f"{harness.input}.1")
    harness.append_events(EVENTS[9000:])
    harness.run_until_stop(after=len(EVENTS), follow=True)
    assert harness.read_alerts() == compute_expected_alerts(EVENTS)


def test_history_is_learned_once_however_it_is_interrupted(harness, tmp_path, caplog):
    history = str(append_events(tmp_path / "history.jsonl", EVENTS[:10_000]))
    harness.append_events(EVENTS[10_000:])
    harness.run_until_crash(after=1, learn=history)
    harness.run_until_stop(after=5000, learn=history)
    harness.run_until_crash(after=10_000, learn=history)
    harness.run(learn=history)
    (tmp_path / "history.jsonl").unlink()
    assert harness.run(learn=history).summary.events == len(EVENTS)
    assert harness.read_alerts() == compute_expected_alerts(
        EVENTS[10_000:], history=EVENTS[:10_000]
    )
    assert "not learned" not in caplog.text
    harness.run(learn="other.jsonl")
    assert "other.jsonl is not learned" in caplog.text


@pytest.mark.usefixtures("no_snapshots")
def test_logged_batches_are_replayed_under_their_original_settings(harness, caplog):
    harness.append_events(EVENTS[:8000])
    harness.run_until_crash(after=8000, window=2000)
    assert harness.run(window=6000).summary.in_window == 2000
    assert "the window was 2,000 events" in caplog.text
    harness.append_events(EVENTS[8000:])
    harness.run_until_crash(after=11_000, window=6000)
    harness.run(window=6000)
    original = Monitor(window=2000, min_severity="info")
    alerts = original.update(EVENTS[:8000])
    restored = Monitor.restore(original.snapshot(), Settings(window=6000, min_severity="info"))
    alerts += restored.update(EVENTS[8000:])
    assert harness.read_alerts() == sorted(
        (alert.seq, alert.severity, alert.message) for alert in alerts
    )


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ({"window": 3000}, {"window": 2000}, None),
        ({"window": "all"}, {"window": "1h"}, None),
        ({}, {"sensitivity": 2}, None),
        ({"window": "1h"}, {"window": "2h"}, "the window was 1h"),
        ({"fields": {"bin": {"role": "ignored"}}}, {}, "bin was ignored, so it has no history"),
        ({}, {"fields": {"bin": {"role": "ignored"}}}, "bin is now ignored"),
        ({}, {"key": "time"}, "were not keyed by time"),
    ],
)
def test_changed_settings_keep_the_window_and_log_their_effects(harness, caplog, old, new, warning):
    harness.append_events(EVENTS[:2000])
    harness.run(**old)
    harness.append_events(EVENTS[2000:3000])
    assert harness.run(**new).summary.in_window >= 2000
    first_warning, *other_warnings = (
        record.message for record in caplog.records if record.levelname == "WARNING"
    )
    assert first_warning.startswith("settings changed")
    assert [warning in message for message in other_warnings] == ([True] if warning else [])


def test_another_source_is_read_from_its_start_into_the_same_window(harness, tmp_path, caplog):
    harness.append_events(EVENTS[:5000])
    harness.run()
    harness.run(append_events(tmp_path / "tuesday.jsonl", EVENTS[5000:]))
    assert "tuesday.jsonl is read from its start" in caplog.text
    assert harness.read_alerts() == compute_expected_alerts(EVENTS)


def test_removing_a_sink_with_undelivered_alerts_logs_a_warning(harness, caplog):
    harness.append_events(EVENTS[:5000])
    with Receiver(default_response=503) as receiver:
        report = harness.run(sinks=[{"to": receiver.url, "name": "chat"}], drain_timeout=0.2)
    assert report.undelivered["chat"] == len(compute_expected_alerts(EVENTS[:5000]))
    harness.run()
    assert "sink chat was removed" in caplog.text


def test_full_outbox_blocks_reading_until_its_sink_recovers(harness, monkeypatch):
    monkeypatch.setattr(disk_outbox, "MAX_OUTBOX_BYTES", 1)
    harness.append_events(EVENTS)
    blocked_event_counts = []

    def recover_sink_when_blocked(loop, _):
        if receiver.default_response == 503 and not loop.store.wait_for_capacity(0):
            blocked_event_counts.append(loop.store.monitor.event_count)
            receiver.default_response = 200 if len(blocked_event_counts) == 3 else 503

    with Receiver(default_response=503) as receiver:
        sink = {"to": receiver.url, "budget": 0, "max_backoff": 0.05}
        report = harness.run(sinks=[sink], observers=[recover_sink_when_blocked])
    assert blocked_event_counts[0] == blocked_event_counts[-1] < len(EVENTS)
    assert (report.undelivered, len(set(receiver.idempotency_keys))) == (
        {},
        len(compute_expected_alerts(EVENTS)),
    )


def test_alert_is_synced_before_a_sink_can_read_it(tmp_path, monkeypatch):
    with closing(DiskStore(tmp_path)) as store:
        synced_inodes = []
        monkeypatch.setattr(os, "fsync", lambda file: synced_inodes.append(os.fstat(file).st_ino))
        with store.outbox.append_in_transaction([Reject({}, "bad")]):
            pass
        assert synced_inodes == []
        assert store.outbox.read(0, 1) == store.outbox.read(0, 1) != []
        assert synced_inodes == [(tmp_path / "state.sqlite-wal").stat().st_ino]


def test_wal_restarts_after_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "WAL_CHECKPOINT_BYTES", 200_000)
    with closing(database.StateDatabase(tmp_path)) as state:
        state.put("noise", os.urandom(300_000))
        assert state.needs_wal_checkpoint
        state.checkpoint_wal()
        state.put("next", 1)
        assert not state.needs_wal_checkpoint


def test_logged_batches_round_trip_exactly():
    events = [
        {"huge": 10**40, "float": 1.0, "tiny": 5e-324, "text": "007\x00Å", "no": None, "yes": True},
        ["pasta", 3, False],
        Retraction({"a": {"b": [1, {"c": -(2**64)}]}}),
        Retraction(["pasta"]),
        {},
    ]
    times = [0.1 + 0.2, 1798881243.001, 0.0, -1.5, 1e11]
    batches = [
        (Batch(events), True),
        (Batch(events, times=times), False),
        (Batch(events, times=times, rejects=[Reject({}, "bad")]), False),
    ]
    stored = [
        batch_log.serialize_batch(encode_batch(batch, BatchEncoder()), suppress_alerts)
        for batch, suppress_alerts in batches
    ]
    (history, suppress_alerts), (joined, suppress_joined) = batch_log.coalesce_for_replay(
        map(batch_log.deserialize_batch, stored)
    )
    texts = {"huge": str(10**40), "float": "1", "tiny": "5e-324", "text": "007\x00Å", "yes": "true"}
    items = [
        {field: [text] for field, text in texts.items()},
        ["pasta", "3", "false"],
        Retraction({"a.b": ["1"], "a.b.c": [str(-(2**64))]}),
        Retraction(["pasta"]),
        [],
    ]
    assert (list(history.events), history.times, suppress_alerts) == (items, None, True)
    assert (list(joined.events), joined.times) == (items * 2, times * 2)
    assert (len(joined.rejects), suppress_joined) == (1, False)


@pytest.mark.usefixtures("no_snapshots")
def test_ignored_values_never_reach_the_disk(harness):
    events = [
        event | {"pan": f"secret{index}", "user": [{"mail": [f"secret{index}"], "tier": index % 3}]}
        for index, event in enumerate(EVENTS[:9000])
    ]
    fields = {name: {"role": "ignored"} for name in ("pan", "user.mail")}
    harness.append_events(events)
    harness.run_until_crash(after=5000, fields=fields)
    stored = b"".join(
        lz4.frame.decompress(blob) for (blob,) in execute_sql(harness, "SELECT data FROM batches")
    )
    assert (b"tier" in stored, b"secret" in stored) == (True, False)
    harness.run(fields=fields)
    stored = b"".join(
        lz4.frame.decompress(blob) for (blob,) in execute_sql(harness, "SELECT data FROM chunks")
    )
    assert (b"tier" in stored, b"secret" in stored) == (True, False)
    assert harness.read_alerts() == compute_expected_alerts(events, fields=fields)


def test_ignored_key_field_is_still_stored(harness):
    harness.append_events([{"id": 1, "plan": "free"}, {"id": 1, "plan": "pro"}])
    assert harness.run(key="id", fields={"id": {"role": "ignored"}}).summary.in_window == 1


def test_run_time_silence_survives_a_crash(harness):
    def silence_and_crash(loop, _):
        loop.save_silences([Silence(reason="known", kind="violation")])
        raise CrashError

    harness.append_events(EVENTS[:100])
    with pytest.raises(CrashError):
        harness.run(observers=[silence_and_crash])
    harness.append_events(EVENTS[100:9000])
    report = harness.run()
    assert report.silenced_count == report.summary.by_kind["violation"] > 0


def test_state_stops_growing_once_the_window_is_full(harness, monkeypatch):
    monkeypatch.setattr(snapshots, "MAX_REPLAY_EVENTS", 5000)
    events, sizes = generate_payments(), []
    for _ in range(2):
        harness.append_events(take_events(60_000, events))
        harness.run(window=3000)
        sizes.append(harness.database.stat().st_size)
    assert sizes[1] < 1.5 * sizes[0]
    count_query = "SELECT (SELECT count(*) FROM batches), (SELECT count(*) FROM outbox), "
    assert execute_sql(harness, count_query + "count(DISTINCT snapshot) FROM chunks") == [(0, 0, 1)]


def test_snapshot_is_due_sooner_when_idle_and_always_at_the_replay_limit(monkeypatch):
    now = 0
    monkeypatch.setattr(snapshots.time, "monotonic", lambda: now)
    scheduler = snapshots.SnapshotScheduler()
    with scheduler.measure_pause():
        now = 1
    scheduler.add_batch(30_000)
    now = 10
    assert not scheduler.is_due(window_size=1_000_000, is_idle=True)
    now = 30
    assert scheduler.is_due(window_size=1_000_000, is_idle=True)
    assert not scheduler.is_due(window_size=1_000_000, is_idle=False)
    assert not scheduler.is_due(window_size=10_000_000, is_idle=True)
    scheduler.add_batch(500_000)
    assert scheduler.is_due(window_size=1_000_000, is_idle=False)


def test_state_directory_is_private_and_locked(harness):
    harness.append_events(EVENTS[:10])
    harness.state.mkdir(0o755)

    def check_modes_and_lock(_):
        modes = {stat.S_IMODE(path.stat().st_mode) for path in harness.state.iterdir()}
        assert (stat.S_IMODE(harness.state.stat().st_mode), modes) == (0o700, {0o600})
        with pytest.raises(StateError, match="another process is using it"):
            DiskStore(harness.state)

    assert harness.run(on_progress=check_modes_and_lock).summary.events == 10


def make_bit_flipper(table):
    def flip_bit(harness):
        [(data,)] = execute_sql(harness, f"SELECT data FROM {table} ORDER BY rowid DESC LIMIT 1")
        flipped = data[:-12] + bytes([data[-12] ^ 1]) + data[-11:]
        execute_sql(
            harness, f"UPDATE {table} SET data = x'{flipped.hex()}' WHERE data = x'{data.hex()}'"
        )

    return flip_bit


CORRUPTIONS = {
    "emptied": lambda harness: harness.database.write_bytes(b""),
    "truncated": lambda harness: os.truncate(
        harness.database, harness.database.stat().st_size // 2
    ),
    "overwritten": lambda harness: harness.database.write_bytes(b"not a database" * 1000),
    "another program's": lambda harness: execute_sql(harness, "PRAGMA application_id = 0"),
    "missing table": lambda harness: execute_sql(harness, "DROP TABLE batches"),
    "missing batch": lambda harness: execute_sql(harness, "DELETE FROM batches WHERE number = 1"),
    "missing chunk": lambda harness: execute_sql(harness, "DELETE FROM chunks"),
    "missing snapshot": lambda harness: execute_sql(
        harness, "DELETE FROM facts WHERE name = 'snapshot'"
    ),
    "missing alert": lambda harness: execute_sql(harness, "DELETE FROM outbox WHERE number = 2"),
    **{
        f"flipped bit in {name}": make_bit_flipper(name)
        for name in ("chunks", "batches", "outbox", "facts")
    },
}


@pytest.mark.usefixtures("no_snapshots")
@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_state_is_rejected_and_left_unchanged(harness, corruption):
    harness.append_events(EVENTS[:9000])
    with Receiver(default_response=503) as receiver:
        sinks = [{"to": receiver.url, "budget": 0}]
        harness.run_until_crash(after=5000, sinks=sinks)
        CORRUPTIONS[corruption](harness)
        original_bytes = harness.database.read_bytes()
        with pytest.raises(StateError, match=r"damaged.*restore it from a backup, or move it"):
            harness.run(sinks=sinks)
    assert harness.database.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("stored_format", "remedy"), [(STATE_FORMAT + 1, "upgrade streamrare"), (2, "a new state")]
)
def test_unsupported_format_is_rejected_and_left_unchanged(harness, stored_format, remedy):
    harness.append_events(EVENTS[:10])
    harness.run()
    execute_sql(harness, f"PRAGMA user_version = {stored_format}")
    original_bytes = harness.database.read_bytes()
    with pytest.raises(StateError, match=f"it has format {stored_format}.*{remedy}"):
        harness.run()
    assert harness.database.read_bytes() == original_bytes


def test_run_with_the_wrong_input_format_does_not_advance_the_cursor(harness):
    harness.append_events([7, 8, 9, 10])
    with pytest.raises(InputError, match="unreadable"):
        harness.run()
    assert harness.run(format="baskets").summary.events == 4
