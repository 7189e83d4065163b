import threading
import time
from contextlib import closing
from functools import partial

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from streamrare.common.errors import InputError
from streamrare.sources import open_source
from tests.services import find_free_port
from tests.sources.helpers import (
    SourceReader,
    get_events,
    get_numbers,
    get_positions,
    get_rejects,
    read_batches,
    round_trip_cursor,
)

pytestmark = pytest.mark.usefixtures("fast_metadata_refresh")


def test_events_have_offsets_and_timestamps_and_invalid_records_are_rejected(
    kafka, new_topic, send_messages
):
    topic, now = new_topic(), int(time.time())
    send_messages(
        topic, [0, None, b'{"n":', 3, b"\xff"], timestamps_ms=[(now + n) * 1000 for n in range(5)]
    )
    batches = read_batches(kafka.url(topic), until_end=True)
    assert get_numbers(batches) == [0, 3]
    assert get_positions(batches) == [{"topic": topic, "partition": 0, "offset": n} for n in (0, 3)]
    assert [timestamp for batch in batches for timestamp in batch.times] == [now, now + 3]
    rejected = [(reject.source["offset"], reject.raw) for reject in get_rejects(batches)]
    assert rejected == [(2, b'{"n":'), (4, b"\xff")]


def test_every_codec_is_read(kafka, new_topic, send_messages):
    topic = new_topic()
    for index, codec in enumerate(["gzip", "snappy", "lz4", "zstd"]):
        send_messages(topic, range(index * 100, index * 100 + 100), compression_type=codec)
    assert get_numbers(read_batches(kafka.url(topic), until_end=True)) == list(range(400))


def test_messages_can_be_baskets(kafka, new_topic, send_messages):
    topic = new_topic()
    send_messages(topic, [b"whole milk,egg", b"egg"])
    batches = read_batches(kafka.url(topic), format="baskets", until_end=True)
    assert get_events(batches) == [["whole milk", "egg"], ["egg"]]


def test_an_empty_topic_ends_immediately(kafka, new_topic):
    assert read_batches(kafka.url(new_topic(partitions=2)), until_end=True) == []


def test_until_end_excludes_records_produced_after_the_start(kafka, new_topic, send_messages):
    topic = new_topic()
    send_messages(topic, range(5000))
    with open_source(kafka.url(topic), until_end=True) as source:
        batches = iter(source)
        first = next(batches)
        send_messages(topic, [5000])
        assert get_numbers([first, *batches]) == list(range(5000))


def test_partitions_are_merged_by_time_and_resume_after_any_batch(kafka, new_topic, send_messages):
    topic_a, topic_b, now = new_topic(partitions=3), new_topic(), int(time.time() * 1000)
    for first_number, (topic, partition) in enumerate([(topic_a, 0), (topic_a, 2), (topic_b, 0)]):
        numbers = range(first_number, 15_000, 3)
        send_messages(topic, numbers, partition, timestamps_ms=[now + n for n in numbers])
    batches = read_batches(kafka.url(topic_a, topic_b), until_end=True)
    assert get_numbers(batches) == list(range(15_000))
    for batch_count in (1, len(batches) // 2, len(batches)):
        remaining_batches = read_batches(
            kafka.url(topic_a, topic_b),
            until_end=True,
            cursor=round_trip_cursor(batches[batch_count - 1].cursor),
        )
        assert get_numbers(batches[:batch_count] + remaining_batches) == list(range(15_000))


@pytest.fixture
def bulk_loaded_topic(new_topic, send_messages):
    """The events 0 to 8,999, loaded one partition after another. Event 3,000 is a year ahead."""
    topic = new_topic(partitions=3)
    for partition in range(3):
        times = {n: 1_790_000_000 + n + (n == 3000) * 31_536_000 for n in range(partition, 9000, 3)}
        send_messages(topic, [b'{"n":%d,"ts":%d}' % pair for pair in times.items()], partition)
    return topic


def test_the_order_of_a_backlog_is_deterministic(kafka, bulk_loaded_topic, monkeypatch):
    read_all = partial(read_batches, kafka.url(bulk_loaded_topic), until_end=True)
    batches = read_all()
    expected = get_numbers(batches)
    assert [n for n in expected if n != 3000] == [n for n in range(9000) if n != 3000]

    first = next(batch for batch in batches if batch.events)
    cursor = round_trip_cursor(first.cursor)
    assert get_numbers([first, *read_all(cursor=cursor)]) == expected
    del cursor["merge_state"], cursor["merge_fields"]  # As in format 3.
    assert get_numbers([first, *read_all(cursor=cursor)]) == expected

    with monkeypatch.context() as patch:
        patch.setattr("streamrare.sources.kafka.reader.PREFETCH_THRESHOLD_RECORDS", 0)
        assert get_numbers(read_all()) == expected

    # One partition delivers nothing until the first consumer has been replaced for stalling.
    resume, consumers = KafkaConsumer.resume, {}

    def resume_all_but_one(consumer, *partitions):
        is_first = consumers.setdefault("first", consumer) is consumer
        resume(
            consumer,
            *(partition for partition in partitions if partition.partition != 1 or not is_first),
        )

    monkeypatch.setattr(KafkaConsumer, "resume", resume_all_but_one)
    monkeypatch.setattr(KafkaConsumer, "assign", _assign_paused)
    monkeypatch.setattr("streamrare.sources.kafka.fetcher.STALL_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr("streamrare.sources.kafka.fetcher.BATCH_RECORDS", 130)
    with open_source(kafka.url(bulk_loaded_topic), until_end=True) as source:
        assert get_numbers(source) == expected
        assert source.problems["consumer_rebuilt"] >= 1


def _assign_paused(consumer, partitions, assign=KafkaConsumer.assign):
    assign(consumer, partitions)
    consumer.pause(*partitions)


def test_the_merge_does_not_wait_for_aborted_or_open_transactions(kafka, new_topic):
    topic = new_topic(partitions=3)
    with closing(
        KafkaProducer(bootstrap_servers=kafka.address, transactional_id=topic)
    ) as producer:
        producer.init_transactions()
        commit, abort = producer.commit_transaction, producer.abort_transaction
        steps = [(0, commit), (1, abort), (2, commit), (0, abort), (2, producer.flush)]
        for number, (partition, finish) in enumerate(steps):
            producer.begin_transaction()
            producer.send(topic, b'{"n":%d}' % number, partition=partition).get(30)
            finish()
        assert get_numbers(read_batches(kafka.url(topic), until_end=True)) == [0, 2]
        abort()


def test_a_partition_keeps_its_order_whatever_its_timestamps(kafka, new_topic, send_messages):
    topic, now = new_topic(partitions=2), int(time.time() * 1000)
    for partition in (0, 1):
        send_messages(
            topic, range(100), partition, timestamps_ms=[now + n * 37 % 100 for n in range(100)]
        )
    positions = get_positions(read_batches(kafka.url(topic), until_end=True))
    for partition in (0, 1):
        offsets = [
            position["offset"] for position in positions if position["partition"] == partition
        ]
        assert offsets == list(range(100))


def test_only_committed_transactions_are_read(kafka, new_topic):
    topic = new_topic()
    with closing(
        KafkaProducer(bootstrap_servers=kafka.address, transactional_id=topic)
    ) as producer:
        producer.init_transactions()
        commit, abort = producer.commit_transaction, producer.abort_transaction
        for number, finish in enumerate([commit, abort, commit, abort, producer.flush]):
            producer.begin_transaction()
            producer.send(topic, b'{"n":%d}' % number).get(30)
            finish()
        batches = read_batches(kafka.url(topic), until_end=True)
        assert get_numbers(batches) == [0, 2]
        commit()
    with SourceReader(kafka.url(topic), cursor=round_trip_cursor(batches[-1].cursor)) as reader:
        assert reader.read_numbers(1) == [4]
        reader.read_until(lambda _: reader.source.lag == 0)


def test_a_partition_that_is_added_later_is_read(kafka, admin, new_topic, send_messages):
    topic = new_topic()
    send_messages(topic, [0])
    with SourceReader(kafka.url(topic)) as reader:
        assert reader.read_numbers(1) == [0]
        admin.create_partitions({topic: 2})
        send_messages(topic, [1], partition=1)
        send_messages(topic, [2])
        assert sorted(reader.read_numbers(2)) == [1, 2]
        assert not reader.source.problems


def test_offsets_lost_while_stopped_are_reported(kafka, admin, new_topic, send_messages, caplog):
    topic = new_topic()
    send_messages(topic, range(3))
    cursor = read_batches(kafka.url(topic), until_end=True)[-1].cursor
    send_messages(topic, range(3, 10))
    admin.delete_records({TopicPartition(topic, 0): 8})
    with open_source(kafka.url(topic), until_end=True, cursor=round_trip_cursor(cursor)) as source:
        assert get_numbers(source) == [8, 9]
        assert source.problems == {"offsets_lost": 1}
    assert f"{topic} partition 0: offsets 3 to 7 were deleted" in caplog.text
    with open_source(kafka.url(topic), until_end=True) as new_source:
        assert get_numbers(new_source) == [8, 9]
        assert not new_source.problems


def test_offsets_lost_while_running_are_reported(kafka, admin, new_topic, send_messages):
    topic = new_topic()
    with SourceReader(kafka.url(topic)) as reader:
        reader.read_until_idle()
        for number in range(10):  # Too much for the fetch that is already under way.
            send_messages(topic, [b'{"n":%d,"pad":"%b"}' % (number, b"x" * 600_000)])
        admin.delete_records({TopicPartition(topic, 0): 9})
        reader.read_until(lambda batches: 9 in get_numbers(batches))
        assert reader.source.problems["offsets_lost"] == 1


def test_an_offset_past_the_end_is_reported(kafka, new_topic, send_messages):
    topic = new_topic()
    send_messages(topic, range(3))
    cursor = round_trip_cursor(read_batches(kafka.url(topic), until_end=True)[-1].cursor)
    cursor["topics"][topic]["offsets"]["0"] = 50
    with SourceReader(kafka.url(topic), cursor=cursor) as reader:
        reader.read_until_reported("log_truncated")
        send_messages(topic, [3])
        assert reader.read_numbers(1) == [3]


def test_a_recreated_topic_is_reported_and_read_from_its_start(
    kafka, admin, new_topic, send_messages
):
    topic = new_topic(partitions=2)
    send_messages(topic, range(3))
    with SourceReader(kafka.url(topic)) as reader:
        reader.read_numbers(3)
        cursor = reader.cursor
        admin.delete_topics([topic])
        reader.read_until_reported("topic_missing")
        assert not reader.source.ready
        send_messages(new_topic(name=topic), range(10, 15))
        assert reader.read_numbers(5) == list(range(10, 15))
        assert reader.source.problems["topic_recreated"] == 1
    with open_source(kafka.url(topic), until_end=True, cursor=cursor) as restarted:
        assert get_numbers(restarted) == list(range(10, 15))
        assert restarted.problems == {"topic_recreated": 1}


@pytest.mark.parametrize("fault", ["raises", "stalls"])
def test_a_faulty_consumer_is_replaced(kafka, new_topic, send_messages, monkeypatch, fault):
    topic, poll, first = new_topic(), KafkaConsumer.poll, []
    send_messages(topic, range(5))

    def faulty_poll(consumer, **options):
        first.append(consumer)
        if consumer is not first[0]:
            return poll(consumer, **options)
        if fault == "raises":
            poll(consumer, timeout_ms=1000)
            raise ValueError("cannot decompress")
        time.sleep(0.05)
        return {}

    monkeypatch.setattr(KafkaConsumer, "poll", faulty_poll)
    monkeypatch.setattr("streamrare.sources.kafka.fetcher.STALL_TIMEOUT_SECONDS", 0.5)
    with open_source(kafka.url(topic), until_end=True) as source:
        assert get_numbers(source) == list(range(5))
        assert source.problems["consumer_rebuilt"] >= 1


def test_a_missing_topic_is_an_error_and_is_not_created(kafka, admin, new_topic):
    with pytest.raises(InputError, match=r"there is no topic absent$"):
        open_source(kafka.url(new_topic(), "absent"))
    assert "absent" not in admin.list_topics()


def test_an_unreachable_broker_is_an_error_that_leaves_no_thread(monkeypatch):
    monkeypatch.setattr("streamrare.sources.kafka.metadata.CONNECT_TIMEOUT_SECONDS", 0.2)
    threads = set(threading.enumerate())
    with pytest.raises(InputError, match="no broker accepted the connection"):
        open_source(f"kafka://127.0.0.1:{find_free_port()}/payments")
    assert set(threading.enumerate()) <= threads


def test_a_topic_cannot_be_csv():
    with pytest.raises(InputError, match="use jsonl, json, baskets"):
        open_source(f"kafka://127.0.0.1:{find_free_port()}/payments", format="csv")
