"""`max_memory` bounds the real memory of a model, whatever the script and size of its values."""

import pytest

from streamrare import Monitor
from tests import streams
from tests.capped import linux_only, run_script


def generate_notes(count, prefix, field_count=1):
    return [
        {f"note{field}": f"{prefix} {index} " + "lorem " * 600 for field in range(field_count)}
        for index in range(count)
    ]


def test_wider_characters_reduce_the_window_size():
    window_sizes = []
    for prefix in "a", "é", "中", "😀":
        monitor = Monitor(max_memory="10MB")
        monitor.update(generate_notes(3000, prefix))
        window_sizes.append(monitor.summary().in_window)
    ascii_size = window_sizes[0]
    assert window_sizes == pytest.approx([ascii_size / n for n in (1, 2, 3, 5)], rel=0.25)


def test_large_events_are_evicted_identically_across_batches_and_restarts():
    events = [{"note0": "short"}] * 3000 + generate_notes(1500, "😀", 2)
    single_batch, restarted = Monitor(max_memory="10MB"), Monitor(max_memory="10MB")
    single_batch.update(events)
    for batch in streams.split_randomly(events, 0, 700):
        restarted.update(batch)
        restarted = Monitor.restore(restarted.snapshot())
    assert single_batch.summary() == restarted.summary()
    assert single_batch.summary().limits["memory"] > 3000


def test_open_orders_count_their_long_values():
    monitor = Monitor(basket_by="id", basket_gap="all", max_memory="10MB")
    lines = [note | {"id": index} for index, note in enumerate(generate_notes(200, "😀"))]
    monitor.update(lines)
    assert 30 < monitor.summary().open_orders < 1e7 / 8 / 18_000


SCRIPT = """
import pickle
from streamrare import Monitor

def process_notes(monitor, event_count, field_count):
    for start in range(0, event_count, 20):
        events = [
            {f"note{field}": f"😀 {index} " + "lorem " * 600 for field in range(field_count)}
            for index in range(start, start + 20)
        ]
        pickle.dumps(events)  # As a snapshot does, this caches the UTF-8 form of each text.
        monitor.update(events)
    print(monitor.event_count)

process_notes(Monitor(max_memory="10MB"), 1200, 2)
apply_caps(mebibytes=130, cpu_seconds=60)
process_notes(Monitor(max_memory="50MiB"), 12_000, 1)
process_notes(Monitor(max_memory="50MiB"), 2000, 10)
"""


@linux_only
def test_values_with_emoji_stay_under_a_cap_on_memory():
    assert run_script(SCRIPT) == ["1200", "12000", "2000"]
