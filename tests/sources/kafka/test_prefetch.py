"""Fetching in a child process."""

import subprocess
import time

import pytest

from streamrare import InputError
from streamrare.config.kafka import KafkaSettings
from streamrare.sources.kafka import reader
from tests.sources.helpers import (
    SourceReader,
    get_numbers,
    get_positions,
    get_rejects,
    read_batches,
)
from tests.sources.kafka.test_group import read_with_group

pytestmark = pytest.mark.usefixtures("fast_metadata_refresh")


@pytest.fixture
def child_processes(monkeypatch):
    """Lower the prefetch threshold to 10 records, and return the list of started processes."""
    processes, popen = [], subprocess.Popen

    def record_process(*arguments, **options):
        processes.append(popen(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(reader, "PREFETCH_THRESHOLD_RECORDS", 10)
    monkeypatch.setattr(subprocess, "Popen", record_process)
    return processes


def test_prefetching_does_not_change_the_batches(
    kafka, new_topic, send_messages, child_processes, monkeypatch
):
    topic = new_topic(partitions=2)
    send_messages(topic, [*range(5000), None, b"{oops"])
    send_messages(topic, range(5000, 5010), partition=1)
    prefetched = read_batches(kafka.url(topic), until_end=True)
    monkeypatch.setattr(reader, "PREFETCH_THRESHOLD_RECORDS", 10**9)
    in_process = read_batches(kafka.url(topic), until_end=True)
    assert get_numbers(prefetched) == get_numbers(in_process) == list(range(5010))
    assert (get_positions(prefetched), get_rejects(prefetched)) == (
        get_positions(in_process),
        get_rejects(in_process),
    )
    assert [child.poll() is None for child in child_processes] == [False]


def test_prefetching_does_not_cross_the_end_of_history(
    kafka, new_topic, send_messages, child_processes
):
    topic = new_topic()
    group = KafkaSettings(group=topic)
    send_messages(topic, range(20))
    read_with_group(kafka.url(topic), group)
    send_messages(topic, range(20, 40))
    assert read_with_group(kafka.url(topic), group)[:2] == (list(range(20)), list(range(20, 40)))
    assert len(child_processes) == 2


def test_a_backlog_starts_the_child_and_killing_it_loses_nothing(
    kafka, new_topic, send_messages, child_processes
):
    topic = new_topic()
    send_messages(topic, [0])
    with SourceReader(kafka.url(topic)) as source_reader:
        assert (source_reader.read_numbers(1), child_processes) == ([0], [])
        send_messages(topic, range(1, 9000))
        while source_reader.source.lag < 8999:
            time.sleep(0.02)
        numbers = source_reader.read_numbers(1)
        child_processes[0].kill()
        assert numbers + source_reader.read_numbers(8999 - len(numbers)) == list(range(1, 9000))
        assert source_reader.source.problems == {"consumer_rebuilt": 1}


def test_parser_errors_and_warnings_reach_the_parent(
    kafka, new_topic, send_messages, child_processes, caplog
):
    topic = new_topic()
    send_messages(topic, [b'{"op": "c", "after": {"id": 1}}'] * 20)
    with pytest.raises(InputError, match="offset 0: contains Debezium change events"):
        read_batches(kafka.url(topic), until_end=True)
    read_batches(kafka.url(topic), until_end=True, format="jsonl")
    assert "unless the envelopes themselves" in caplog.text
    assert len(child_processes) == 2
