"""Exceptions while reading a topic, in this process and in the fetching child."""

import os
import signal
from functools import partial

import pytest
from kafka import KafkaConsumer, errors

from streamrare.common.errors import InputError
from streamrare.sources import open_source
from streamrare.sources.formats.jsonl import JsonLinesParser
from tests.sources.helpers import get_numbers, get_rejects, read_batches

pytestmark = pytest.mark.usefixtures("fast_metadata_refresh")


class FaultyParser(JsonLinesParser):
    """Counts messages in its state, and fails on those that name a fault."""

    def __init__(self, is_broken, format, name, options):
        super().__init__(name, options)
        self._is_broken, self.state = is_broken, 0

    def parse_messages(self, values, keys):
        message_count = self.state = self.state + len(values)
        if self._is_broken or b"raise" in values:
            raise KeyError("hunter2")
        if b"exhaust" in values:
            raise MemoryError
        if b"crash" in values:
            os.kill(os.getpid(), signal.SIGKILL)
        parsed = super().parse_messages(values, keys)
        self.state = message_count
        return parsed


@pytest.fixture(params=[10**9, 0], ids=["in process", "in a child"])
def prefetch_threshold(request, monkeypatch):
    monkeypatch.setattr("streamrare.sources.kafka.reader.PREFETCH_THRESHOLD_RECORDS", request.param)


def install_faulty_parser(monkeypatch, is_broken=False):
    create_parser = partial(FaultyParser, is_broken)
    monkeypatch.setattr("streamrare.sources.kafka.source.create_parser", create_parser)


@pytest.mark.usefixtures("prefetch_threshold")
def test_a_record_that_makes_the_parser_raise_is_rejected(
    kafka, new_topic, send_messages, monkeypatch
):
    topic = new_topic()
    send_messages(topic, [b"raise", *range(50), b"{oops", b"raise", *range(50, 100)])
    install_faulty_parser(monkeypatch)
    with open_source(kafka.url(topic), until_end=True) as source:
        batches = list(source)
        assert not source.problems
    assert get_numbers(batches) == list(range(100))
    rejects = {reject.source["offset"]: reject for reject in get_rejects(batches)}
    assert list(rejects) == [0, 51, 52]
    assert (rejects[52].reason, rejects[52].raw) == ("the parser raised KeyError", b"raise")
    assert batches[-1].cursor["layout"] == 101


@pytest.mark.usefixtures("prefetch_threshold")
@pytest.mark.parametrize(("is_broken", "error"), [(True, "KeyError"), (False, "MemoryError")])
def test_a_failure_that_no_record_causes_stops_the_run(
    kafka, new_topic, send_messages, monkeypatch, is_broken, error
):
    topic = new_topic()
    send_messages(topic, [0, b"exhaust"])
    install_faulty_parser(monkeypatch, is_broken)
    with pytest.raises(InputError, match=f"reading failed with {error} in parse_messages") as info:
        read_batches(kafka.url(topic), until_end=True)
    assert "hunter2" not in str(info.value)


def test_a_child_that_keeps_crashing_stops_the_run(kafka, new_topic, send_messages, monkeypatch):
    topic = new_topic()
    send_messages(topic, [b"crash"])
    install_faulty_parser(monkeypatch)
    monkeypatch.setattr("streamrare.sources.kafka.reader.PREFETCH_THRESHOLD_RECORDS", 0)
    monkeypatch.setattr("streamrare.sources.kafka.reader.MAX_ATTEMPTS", 2)
    with pytest.raises(InputError, match=r"2 times .* fetching process stopped with status -9"):
        read_batches(kafka.url(topic), until_end=True)


def test_a_corrupt_batch_stops_the_run_but_an_outage_does_not(
    kafka, new_topic, send_messages, monkeypatch
):
    topic = new_topic()
    send_messages(topic, [0])
    failures = [errors.CorruptRecordError()] * 3 + [errors.KafkaConnectionError()] * 4

    def raise_failure(consumer, **options):
        raise failures.pop()

    monkeypatch.setattr(KafkaConsumer, "poll", raise_failure)
    with pytest.raises(InputError, match=rf"3 times .*Corrupt.* {topic} partition 0 offset 0"):
        read_batches(kafka.url(topic), until_end=True)
    assert not failures
