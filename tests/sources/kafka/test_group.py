import json
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from functools import partialmethod

import pytest
from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition

from streamrare.common.errors import InputError
from streamrare.config.kafka import KafkaSettings
from streamrare.sources import open_source
from streamrare.sources.kafka.group import SingleLeaderAssignor
from streamrare.sources.kafka.metadata import KafkaClientFactory
from tests.sources.helpers import SourceReader, get_numbers, read_batches, round_trip_cursor

pytestmark = pytest.mark.usefixtures("fast_metadata_refresh")

INSTANCE_SCRIPT = """
import json, sys
from streamrare.config.kafka import KafkaSettings
from streamrare.sources import open_source
with open_source(sys.argv[1], kafka=KafkaSettings(group=sys.argv[2])) as source:
    for batch in source:
        source.acknowledge(batch.cursor)
        if batch.events:
            print(json.dumps(batch.cursor), flush=True)
"""


@pytest.fixture
def topic(new_topic):
    return new_topic(partitions=2)


@pytest.fixture
def group(topic):
    return KafkaSettings(group=f"group-of-{topic}")


@contextmanager
def start_instance(url, group):
    """Run an instance in a subprocess. Yield the process and the cursor of its first events."""
    command = [sys.executable, "-c", INSTANCE_SCRIPT, url, group.group]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            process.kill()


def get_committed_offsets(admin, group):
    offsets = admin.list_group_offsets(group.group)[group.group]
    return {key.partition: commit.offset for key, commit in offsets.items()}


def read_with_group(url, group, cursor=None):
    """Read and acknowledge to the end. Return the history, the new numbers and the last cursor."""
    history, new_records = [], []
    with open_source(url, until_end=True, kafka=group, cursor=cursor) as source:
        for batch in source:
            (history if source.is_history(batch) else new_records).append(batch)
            source.acknowledge(batch.cursor)
    return (
        sorted(get_numbers(history)),
        sorted(get_numbers(new_records)),
        round_trip_cursor(batch.cursor),
    )


def test_no_group_is_joined_unless_one_is_named(kafka, admin, topic, send_messages):
    send_messages(topic, [0])
    groups = admin.list_groups()
    assert read_with_group(kafka.url(topic), KafkaSettings())[:2] == ([], [0])
    assert len(admin.list_groups()) == len(groups)


def test_only_what_is_acknowledged_is_committed(kafka, admin, topic, group, send_messages):
    send_messages(topic, range(3))
    with SourceReader(kafka.url(topic), kafka=group) as reader:
        reader.read_numbers(3)
        reader.source.acknowledge(reader.cursor)
        send_messages(topic, [3])
        reader.read_numbers(1)
    assert get_committed_offsets(admin, group) == {0: 3, 1: 0}
    assert admin.describe_groups([group.group])[group.group]["members"] == []


@pytest.fixture
def assignment_delays(monkeypatch):
    """Return a list of delays in seconds, each of which makes one join outlast a poll."""
    assign, delays = SingleLeaderAssignor.assign, []

    def assign_slowly(*arguments):
        time.sleep(delays.pop() if delays else 0)
        return assign(*arguments)

    monkeypatch.setattr(SingleLeaderAssignor, "assign", assign_slowly)
    consumer = partialmethod(KafkaClientFactory.create_consumer, metadata_max_age_ms=200)
    monkeypatch.setattr(KafkaClientFactory, "create_consumer", consumer)
    return delays


def test_a_rejoin_that_outlasts_a_poll_is_finished(
    kafka, admin, topic, group, send_messages, assignment_delays
):
    send_messages(topic, [0])
    with SourceReader(kafka.url(topic), kafka=group) as reader:
        reader.read_numbers(1)
        assignment_delays.append(0.3)
        admin.create_partitions({topic: 3})
        reader.read_until(lambda _: not assignment_delays)
        reader.source.acknowledge(reader.cursor)
        reader.read_until(lambda _: get_committed_offsets(admin, group).get(0) == 1)


def test_closing_during_an_abandoned_join_commits(
    kafka, admin, topic, group, send_messages, assignment_delays
):
    send_messages(topic, [0])
    with SourceReader(kafka.url(topic), kafka=group) as reader:
        reader.read_numbers(1)
        assignment_delays.append(0.3)
        admin.create_partitions({topic: 3})
        reader.read_until(lambda _: not assignment_delays)
        reader.source.acknowledge(reader.cursor)
    assert get_committed_offsets(admin, group)[0] == 1


def test_an_instance_that_was_replaced_during_an_abandoned_join_stops(
    kafka, admin, topic, group, send_messages, assignment_delays, monkeypatch
):
    timeout_name = "streamrare.sources.kafka.group.SYNC_TIMEOUT_SECONDS"
    monkeypatch.setattr(timeout_name, 3600)
    send_messages(topic, [0])
    with SourceReader(kafka.url(topic), kafka=group) as original:
        original.read_numbers(1)
        assignment_delays.append(0.3)
        admin.create_partitions({topic: 3})
        original.read_until(lambda _: not assignment_delays)
        time.sleep(1)
        with SourceReader(kafka.url(topic), kafka=group, cursor=original.cursor) as successor:
            successor.read_until(lambda _: successor.source.ready)
            monkeypatch.setattr(timeout_name, 1)
            with pytest.raises(InputError, match="another instance has taken over"):
                original.read_numbers(1)
            send_messages(topic, [1])
            assert successor.read_numbers(1) == [1]


def test_a_run_without_state_receives_the_groups_history_separately(
    kafka, topic, group, send_messages
):
    send_messages(topic, range(5))
    send_messages(topic, range(5, 8), partition=1)
    *first, cursor = read_with_group(kafka.url(topic), group)
    assert first == [[], list(range(8))]
    send_messages(topic, [8, 9])
    send_messages(topic, [10], partition=1)
    assert read_with_group(kafka.url(topic), group)[:2] == (list(range(8)), [8, 9, 10])
    send_messages(topic, [11])
    assert read_with_group(kafka.url(topic), group, cursor)[:2] == ([8, 9, 10], [11])


def test_an_interrupted_replay_does_not_rewind_the_committed_offsets(
    kafka, admin, topic, group, send_messages
):
    send_messages(topic, range(5000))
    read_with_group(kafka.url(topic), group)
    send_messages(topic, [5000])
    with SourceReader(kafka.url(topic), kafka=group) as reader:
        replayed = reader.read_numbers(1)
        reader.source.acknowledge(reader.cursor)
    assert get_committed_offsets(admin, group)[0] == 5000
    history, new_records, _ = read_with_group(kafka.url(topic), group, reader.cursor)
    assert history
    assert (replayed + history, new_records) == (list(range(5000)), [5000])


def test_a_gap_after_the_groups_offsets_is_reported(kafka, admin, topic, group, send_messages):
    send_messages(topic, range(2))
    read_with_group(kafka.url(topic), group)
    send_messages(topic, range(2, 6))
    admin.delete_records({TopicPartition(topic, 0): 5})
    with open_source(kafka.url(topic), until_end=True, kafka=group) as source:
        assert get_numbers(source) == [5]
        assert source.problems == {"offsets_lost": 1}


def test_a_second_instance_stands_by_until_the_first_stops(kafka, topic, group, send_messages):
    with SourceReader(kafka.url(topic), kafka=group) as first:
        first.read_until(lambda _: first.source.ready)
        second = SourceReader(kafka.url(topic), kafka=group)
        assert get_numbers(second.read_until_reported("standing_by")) == []
        send_messages(topic, [0])
        send_messages(topic, [1], partition=1)
        assert sorted(first.read_numbers(2)) == [0, 1]
        assert get_numbers(second.read_until_idle()) == []
        assert not second.source.ready
        first.source.acknowledge(first.cursor)
    with second:
        send_messages(topic, [2])
        batches = second.read_until(lambda batches: 2 in get_numbers(batches))
        assert get_numbers(batch for batch in batches if not second.source.is_history(batch)) == [2]


def test_a_restart_after_sigkill_leads_immediately(kafka, topic, group, send_messages):
    send_messages(topic, [0])
    with start_instance(kafka.url(topic), group) as (process, cursor):
        process.kill()
    send_messages(topic, [1])
    with SourceReader(kafka.url(topic), kafka=group, cursor=cursor) as restarted:
        assert restarted.read_numbers(1) == [1]
        assert not restarted.source.problems


def test_a_paused_instance_that_was_replaced_stops(kafka, topic, group, send_messages):
    send_messages(topic, [0])
    with start_instance(kafka.url(topic), group) as (process, _):
        process.send_signal(signal.SIGSTOP)
        with SourceReader(kafka.url(topic), kafka=group) as successor:
            assert successor.read_numbers(1) == [0]
            process.send_signal(signal.SIGCONT)
            assert b"another instance has taken over" in process.communicate(timeout=60)[1]
            send_messages(topic, [1])
            assert successor.read_numbers(1) == [1]


def test_a_paused_instance_stops_if_another_committed_meanwhile(kafka, topic, group, send_messages):
    send_messages(topic, [0])
    with start_instance(kafka.url(topic), group) as (process, _):
        process.send_signal(signal.SIGSTOP)
        send_messages(topic, [1])
        assert 1 in read_with_group(kafka.url(topic), group)[1]
        process.send_signal(signal.SIGCONT)
        assert b"another instance has taken over" in process.communicate(timeout=60)[1]


def test_a_copy_of_the_state_stops_the_original(kafka, topic, group, send_messages):
    send_messages(topic, [0])
    with SourceReader(kafka.url(topic), kafka=group) as original:
        original.read_numbers(1)
        original.source.acknowledge(original.cursor)
        with (
            SourceReader(kafka.url(topic), kafka=group, cursor=original.cursor),
            pytest.raises(InputError, match="another instance has taken over"),
        ):
            original.read_numbers(1)


def test_another_programs_group_is_rejected(kafka, topic, group):
    with closing(
        KafkaConsumer(topic, bootstrap_servers=kafka.address, group_id=group.group)
    ) as consumer:
        while not consumer.assignment():
            consumer.poll(timeout_ms=100)
        with pytest.raises(InputError, match="in use by another program"):
            read_batches(kafka.url(topic), kafka=group, until_end=True)


def test_a_broker_restart_loses_and_duplicates_nothing(
    kafka, topic, group, send_messages, monkeypatch
):
    monkeypatch.setattr("streamrare.sources.kafka.metadata.CONNECT_TIMEOUT_SECONDS", 1.0)
    send_messages(topic, range(3))
    with SourceReader(kafka.url(topic), kafka=group) as reader:
        assert reader.read_numbers(3) == [0, 1, 2]
        kafka.stop()
        try:
            assert get_numbers(reader.read_until_reported("unreachable")) == []
            assert not reader.source.ready
            reader.source.acknowledge(reader.cursor)
        finally:
            kafka.start()
        send_messages(topic, [3, 4])
        assert reader.read_numbers(2) == [3, 4]
        reader.read_until(lambda _: reader.source.ready)
        with closing(KafkaAdminClient(bootstrap_servers=kafka.address)) as admin:
            reader.read_until(lambda _: get_committed_offsets(admin, group).get(0) == 3)
