"""Reading a file in a child process gives the same results as reading it in-process."""

import gzip
import json

import pytest

from streamrare import InputError, Monitor
from streamrare.encoding.encoded_batch import EncodedBatch
from streamrare.sources import open_source
from streamrare.sources.file import prefetch as file_prefetch
from tests.streams import generate_baskets, generate_drifting_events, generate_payments


@pytest.fixture(autouse=True)
def always_prefetch(monkeypatch):
    monkeypatch.setattr(file_prefetch, "MIN_PREFETCH_BYTES", 0)
    monkeypatch.setattr("os.cpu_count", lambda: 2)


def run_monitor(path, **options):
    monitor, alerts, rejects, batch_types = Monitor(window=3000, min_severity="info"), [], [], set()
    with open_source(str(path), **options) as source:
        for batch in source:
            outcome = monitor.process(batch)
            alerts += outcome.alerts
            rejects += outcome.rejects
            batch_types.add(type(batch.events))
    border = sorted(monitor.border(), key=str)
    return (alerts, rejects, monitor.summary(), border, batch.cursor), batch_types


STREAMS = {
    "flat": lambda: [*generate_payments(9000), {"bin": "b1", "country": "c2"}],
    "nested": lambda: [
        {"id": n, "in": event} for n, event in enumerate(generate_drifting_events(0, 9000))
    ],
    "baskets": lambda: [basket for basket in generate_baskets(0, 9000) if basket],
}


@pytest.mark.parametrize("name", STREAMS)
def test_prefetching_does_not_change_the_results(tmp_path, name):
    lines = list(map(json.dumps, STREAMS[name]()))
    lines[5000] = "{broken"
    path = tmp_path / "events.jsonl"
    path.write_text("\n".join(lines))
    result, batch_types = run_monitor(path, prefetch=True)
    assert EncodedBatch in batch_types
    assert result == run_monitor(path)[0]
    assert result[2].rejected == 1


def test_an_encoded_event_decodes_to_its_items(tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_text('{"a": 1, "b": {"c": [true, "x"]}, "d": null}\n')
    with open_source(str(path), prefetch=True) as source:
        assert [event for batch in source for event in batch.events] == [
            {"a": ["1"], "b.c": ["true", "x"]}
        ]


def test_an_error_in_the_child_is_raised_in_the_parent(tmp_path):
    path = tmp_path / "events.jsonl.gz"
    path.write_bytes(gzip.compress(b'{"a": 1}\n' * 1000)[:-20])
    with pytest.raises(InputError, match="truncated"):
        run_monitor(path, prefetch=True)


def test_a_killed_child_is_an_error_and_not_end_of_file(tmp_path):
    path = tmp_path / "events.jsonl"
    path.write_text('{"a": 1}\n')
    with open_source(str(path), prefetch=True) as source:
        source._child.process.kill()
        with pytest.raises(InputError, match="its reader process stopped"):
            list(source)
