"""Change data capture streams: placeholders, deletes by key, and compaction of removed rows."""

import random

import pytest

from streamrare import Monitor, Retraction
from streamrare.model.ingest.placeholders import UNAVAILABLE_VALUE
from tests import reference, streams
from tests.reference import to_count_map


def get_item_counts(monitor):
    return {str(*pattern.items): pattern.count for pattern in monitor.frequent()}


def create_table_monitor(**options):
    return Monitor(window="all", exact_values=True, min_count=1, max_size=1, **options)


@pytest.mark.parametrize("max_batch_size", [1, 100])
def test_a_placeholder_retains_the_previous_value(max_batch_size):
    unchanged = {"bio": UNAVAILABLE_VALUE, "tags": [UNAVAILABLE_VALUE], "doc": UNAVAILABLE_VALUE}
    events = [
        {"id": 1, "plan": "free", "bio": "long", "tags": ["a", "b"], "doc": {"x": 1}, "docs": 1},
        {"id": 1, "plan": "trial", **unchanged},
        {"id": 1, "plan": "pro", **unchanged},
        {"id": 2, "bio": "gone"},
        Retraction({"id": 2}),
        {"id": 2, **unchanged},
        {"id": 3, **unchanged},
    ]
    monitor = create_table_monitor(key="id")
    for batch in streams.split_randomly([{"id": 0}] * 40 + events, 0, max_batch_size):
        monitor.update(batch)
    expected_items = ["plan=pro", "bio=long", "tags=a", "tags=b", "doc.x=1"]
    assert get_item_counts(monitor) == dict.fromkeys(
        ["id=0", "id=1", "id=2", "id=3", *expected_items], 1
    )


def test_a_placeholder_in_a_masked_field_retains_the_previous_mask():
    monitor = create_table_monitor(key="id", fields={"bio": {"mask": True}})
    monitor.update([{"id": 1, "bio": "long"}])
    initial_counts = get_item_counts(monitor)
    monitor.update([{"id": 1, "bio": UNAVAILABLE_VALUE}])
    assert get_item_counts(monitor) == initial_counts


def test_without_a_key_a_placeholder_is_absent():
    monitor = create_table_monitor()
    monitor.update([{"plan": "pro", "bio": UNAVAILABLE_VALUE}])
    assert get_item_counts(monitor) == {"plan=pro": 1}


def test_a_delete_needs_only_the_key():
    monitor = Monitor(key="id")
    monitor.update([{"id": n, "plan": n % 3} for n in range(2000)])
    monitor.delete([{"id": 5}, {"id": 6, "plan": None}, {"id": 5}])
    assert (monitor.summary().in_window, monitor.summary().unmatched_deletes) == (1998, 1)


@pytest.mark.parametrize("key", ["id", None])
def test_counts_stay_exact_when_removed_rows_are_compacted(key, monkeypatch):
    monkeypatch.setattr("streamrare.model.window.event_window.UNCOMPACTED_EVENTS", 20)
    rng, events = random.Random(0), streams.generate_drifting_events(0, 60, keys=10**6)
    long_lived = list(events)
    for event in streams.generate_drifting_events(1, 3000, keys=40):
        events.append(event)
        if not key and rng.random() < 0.98:
            events.append(Retraction(event))
        if rng.random() < 0.01:
            events.append(Retraction(long_lived.pop(rng.randrange(1, len(long_lived)))))
    monitor = Monitor(key=key, window="all", slide=100, exact_values=True, min_count=4)
    expected = reference.ReferenceWindow(key=key)
    for batch in streams.split_randomly(events, 0, 1200):
        monitor.update(batch)
        expected.update(batch)
        monitor = Monitor.restore(monitor.snapshot())
        assert monitor.model.stream.window.get_seqs().tolist() == list(expected.by_seq)
        assert to_count_map(monitor.border()) == reference.find_minimal_rare(expected.rows, 4, 3)
    window = monitor.model.stream.window
    assert window.oldest_seq == 0
    assert window.end_seq - window.base_seq < 600


def test_snapshot_size_is_bounded_by_live_rows_and_evidence_cites_a_compacted_row():
    rng, monitor = random.Random(0), Monitor(key="id", window="all", min_severity="info")
    snapshot_sizes = []

    def build_row(row_id, seq):
        town = rng.randrange(30) if row_id > 50 else 99
        return {
            "id": row_id,
            "at": streams.format_timestamp(seq),
            "town": f"t{town}",
            "land": f"l{town % 7}",
        }

    monitor.update([build_row(seq, seq) for seq in range(50)])
    for start in range(50, 60_000, 5000):
        monitor.update([build_row(rng.randrange(51, 900), start + n) for n in range(5000)])
        snapshot_sizes.append(len(monitor.snapshot()))
    assert max(snapshot_sizes[8:]) < 1.3 * max(snapshot_sizes[:4])
    [alert] = monitor.update([build_row(50, 60_050) | {"land": "l0"}])
    assert alert.message.startswith("town=t99 had land=l1 in 50 of 50 events")
    assert alert.evidence["first_seen"] == {"seq": 0, "time": "2027-01-01T00:00:00Z"}
