"""A state with a flipped bit or a truncated file loads correctly, or is rejected as corrupt."""

import os
import random
import shutil
from contextlib import closing

import pytest

from streamrare.common.records import Batch, Reject
from streamrare.config.settings import Settings
from streamrare.delivery import SinkProgress
from streamrare.storage.database import DATABASE_FILE, PAGE_BYTES, StateError
from streamrare.storage.disk_store import DiskStore
from streamrare.storage.store import RunPosition
from tests.runtime.events import take_events

SETTINGS = Settings(window=500, min_severity="info")
CASE_COUNT = int(os.environ.get("DAMAGE_CASES", "300"))


def read_content(directory):
    """Return everything that a run takes from the state in `directory`."""
    with closing(DiskStore(directory)) as store:
        store.load(SETTINGS, sinks=["hook"])
        outbox = store.outbox
        entries = list(outbox.read(0, 10_000))
        named_values = store.get_values("", object)
        return (
            store.monitor.summary(),
            store.position,
            outbox.identity,
            entries,
            sorted(map(repr, named_values)),
        )


def commit_events(store, events):
    batch = store.prepare_batch(Batch(events))
    store.monitor.process(batch)
    position = RunPosition(source_location="events.jsonl", cursor=store.monitor.event_count)
    store.commit(batch, False, [Reject({"line": store.monitor.event_count}, "invalid")], position)


@pytest.fixture(scope="module")
def saved_state(tmp_path_factory):
    """The bytes and the content of a state with a snapshot, batches and undelivered records."""
    directory = tmp_path_factory.mktemp("saved")
    with closing(DiskStore(directory)) as store:
        store.load(SETTINGS, sinks=[])
        commit_events(store, take_events(600))
        store.save_final_snapshot()
        for _ in range(3):
            commit_events(store, take_events(5))
        store.outbox.save_progress("hook", SinkProgress(1))
    return (directory / DATABASE_FILE).read_bytes(), read_content(directory)


def is_rejected(directory, data, expected):
    """Return whether the database file `data` is rejected. If not, it must contain `expected`."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    (directory / DATABASE_FILE).write_bytes(data)
    try:
        content = read_content(directory)
    except StateError as error:
        message = str(error)
    else:
        assert content == expected
        return False
    assert "it is damaged" in message
    return True


def list_structural_offsets(data):
    """Return the offsets of the file header, and of each page's header and last cells."""
    pages = range(0, len(data), PAGE_BYTES)
    btree_pages = [start for start in pages if not start or data[start] in (2, 5, 10, 13)]
    offsets = [*range(120)]
    for start in btree_pages:
        offsets += range(start, start + 24)
        offsets += (
            index for index in range(start + PAGE_BYTES - 700, start + PAGE_BYTES) if data[index]
        )
    return offsets


def test_flipped_bit_is_harmless_or_rejected(saved_state, tmp_path):
    data, expected = saved_state
    rng = random.Random(1)
    offsets = rng.choices(list_structural_offsets(data), k=CASE_COUNT)
    offsets += rng.choices(range(len(data)), k=CASE_COUNT // 10)
    flips = [(offset, rng.randrange(8)) for offset in offsets]
    flips += [(offset, bit) for offset in (*range(16, 24), 47, 55, 59, 63, 67) for bit in (0, 1, 2)]
    rejected_count = 0
    for offset, bit in flips:
        corrupt_data = bytearray(data)
        corrupt_data[offset] ^= 1 << bit
        try:
            rejected_count += is_rejected(tmp_path / "state", corrupt_data, expected)
        except Exception as error:
            error.add_note(f"bit {bit} of byte {offset}")
            raise
    assert rejected_count > CASE_COUNT // 2


def test_corrupt_index_does_not_lose_the_input_position(saved_state, tmp_path):
    data, expected = saved_state
    index_start = next(
        start
        for start in range(0, len(data), PAGE_BYTES)
        if data[start] == 10 and b"place" in data[start : start + PAGE_BYTES]
    )
    index_page = data[index_start : index_start + PAGE_BYTES].replace(b"place", b"plaae")
    corrupt_data = data[:index_start] + index_page + data[index_start + PAGE_BYTES :]
    assert is_rejected(tmp_path / "state", corrupt_data, expected)


def test_truncated_file_is_rejected(saved_state, tmp_path):
    data, expected = saved_state
    sizes = [1, 15, 99, 100, len(data) - 1, *range(0, len(data), PAGE_BYTES)]
    sizes += random.Random(2).choices(range(len(data)), k=CASE_COUNT // 10)
    assert [
        size for size in sizes if not is_rejected(tmp_path / "state", data[:size], expected)
    ] == []


def test_corrupt_wal_restores_an_earlier_commit(tmp_path):
    """SQLite ignores a WAL from its first corrupt frame, so the input is reread from there."""
    original_directory, copy_directory, rng = (
        tmp_path / "original",
        tmp_path / "copy",
        random.Random(3),
    )
    with closing(DiskStore(original_directory)) as store:
        store.load(SETTINGS, sinks=[])
        for _ in range(8):
            commit_events(store, take_events(5))
        files = {
            name: (original_directory / name).read_bytes()
            for name in (DATABASE_FILE, f"{DATABASE_FILE}-wal")
        }
    event_counts = set()
    for case in range(CASE_COUNT // 10):
        wal = bytearray(files[f"{DATABASE_FILE}-wal"])
        offset = rng.randrange(len(wal))
        wal[offset] ^= 1
        shutil.rmtree(copy_directory, ignore_errors=True)
        copy_directory.mkdir()
        (copy_directory / DATABASE_FILE).write_bytes(files[DATABASE_FILE])
        (copy_directory / f"{DATABASE_FILE}-wal").write_bytes(wal[:offset] if case % 2 else wal)
        summary, position, _, entries, _ = read_content(copy_directory)
        assert summary.events == (position.cursor or 0) == 5 * len(entries)
        event_counts.add(summary.events)
    assert len(event_counts) > 2
