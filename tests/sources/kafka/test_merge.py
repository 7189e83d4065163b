"""The merge of partitions by event time, on in-memory queues."""

import json
import random
from collections import namedtuple
from datetime import UTC, datetime
from itertools import pairwise

import msgspec
import pytest
from kafka import TopicPartition

from streamrare.sources.formats.parser import ParseOptions
from streamrare.sources.kafka.merge_state import MergeState
from streamrare.sources.kafka.merger import PartitionMerger
from streamrare.sources.kafka.queues import FetchLimits, RecordQueue

START = 1_790_000_000
YEAR = 365 * 86_400
EVENT_COUNT = 9000
Record = namedtuple("Record", "topic partition offset timestamp value serialized_value_size n")


def format_time(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def build_partitions(build_message, get_timestamp=None, count=EVENT_COUNT, weights=(30, 20, 9, 1)):
    """Distribute the messages numbered below `count` over partitions of unequal size.

    By default the timestamps are those of a bulk load, one partition after another.
    """
    rng = random.Random(0)
    partitions = {TopicPartition("t", number): [] for number in range(len(weights))}
    for n, key in enumerate(rng.choices(list(partitions), weights, k=count)):
        value, records = build_message(n), partitions[key]
        value = json.dumps(value).encode() if isinstance(value, dict | list) else value
        seconds = get_timestamp(n) if get_timestamp else START + 9 * YEAR + key.partition * 100
        size = -1 if value is None else len(value)
        records.append(Record(*key, len(records), seconds * 1000, value, size, n))
    return partitions


def merge_all(partitions, seed=None, stops=None, **settings):
    """Return the numbers of the merged records. With `seed`, fetch and restart at random."""
    rng, numbers, state = random.Random(seed), [], {}
    ends = {key: len(records) for key, records in partitions.items()}
    offsets = dict.fromkeys(partitions, 0)
    while offsets != (stops or ends):
        queues = {key: RecordQueue(offset) for key, offset in offsets.items()}
        merger = PartitionMerger(queues, ParseOptions(**settings), state)
        for _ in range(30):
            for key, queue in queues.items():
                count = ends[key] if seed is None else rng.choice([0, 0, 1, 7, 90, 400])
                if records := partitions[key][queue.fetch_offset : queue.fetch_offset + count]:
                    queue.append_records(records)
            batch = merger.dequeue_batch(FetchLimits(ends, stops))
            numbers += [record.n for record in batch]
            if batch and rng.random() < 0.2:
                break
        offsets = {key: queue.next_offset for key, queue in queues.items()}
        state = msgspec.json.decode(msgspec.json.encode(merger.state), type=MergeState)
    return numbers


def assert_only_outliers_move(partitions, outliers, **settings):
    numbers = merge_all(partitions, **settings)
    expected = [n for n in range(EVENT_COUNT) if n not in outliers]
    assert [n for n in numbers if n not in outliers] == expected
    assert sorted(numbers) == list(range(EVENT_COUNT))


@pytest.mark.parametrize(
    ("build_message", "settings"),
    [
        (
            lambda n: {"time": format_time(START + n), "born": format_time(n * 7919 % 1000 * 1e6)},
            {},
        ),
        (lambda n: {"day": format_time(START + n)[:10], "ts": (START + n) * 1000}, {}),
        (lambda n: {"meta": {"a.b": START + n / 8}, "tags": [{"t": START}]}, {}),
        (lambda n: {'say "when"': START + n}, {}),
        (lambda n: {"a": START - n, "b": {"tick": n}}, {"time_field": "b.tick"}),
        (lambda n: {"schema": {}, "payload": {"t": n}}, {"time_field": "t"}),
        (lambda n: {"op": "c", "after": {"t": n}}, {"format": "debezium", "time_field": "t"}),
        (
            lambda n: {"op": "u", "after": {"t": n * 7919 % 1000}, "source": {"ts_ms": START + n}},
            {"format": "debezium", "time_field": "t"},
        ),
        (lambda n: {"id": n, "t": n * 7919 % 1000, "__source_ts_ms": n}, {"key": "id"}),
    ],
    ids=["iso", "finest", "nested", "escaped", "configured", "wrapped", "row", "commit", "flat"],
)
def test_a_bulk_loaded_topic_is_merged_by_event_time(build_message, settings):
    assert merge_all(build_partitions(build_message), **settings) == list(range(EVENT_COUNT))


@pytest.mark.parametrize(
    ("build_message", "settings"),
    [
        (lambda n: {"n": n, "phone": 4_000_000_000 - n * 7919 % 1000 * 1_000_000}, {}),
        (lambda n: b"milk,egg", {"format": "baskets"}),
        (lambda n: {"time": START + n * 7919 % 1000}, {"time_field": "@kafka"}),
        (lambda n: {"n": n}, {"time_field": "absent"}),
        (lambda n: {"day": format_time(START + n * 60)[:10]}, {"time_field": "day"}),
        (
            lambda n: {"id": 1, "created": START + (n if n < 6000 else n * 7919 % 6000)},
            {"key": "id"},
        ),
    ],
    ids=["no time", "baskets", "@kafka", "absent", "tied", "updated rows"],
)
def test_timestamps_decide_where_event_times_do_not(build_message, settings):
    outliers = {0: YEAR, 2000: YEAR, 2001: YEAR, 5000: -YEAR}
    partitions = build_partitions(build_message, lambda n: START + n + outliers.get(n, 0))
    assert_only_outliers_move(partitions, outliers, **settings)


def test_a_time_field_that_is_constant_in_the_sample_is_found():
    partitions = build_partitions(lambda n: {"ts": START + n // 3000}, weights=(1, 1))
    assert [n // 3000 for n in merge_all(partitions)] == [n // 3000 for n in range(EVENT_COUNT)]


@pytest.mark.parametrize("shift", [YEAR, 3000, -3000, -YEAR])
@pytest.mark.parametrize(
    "outliers",
    [{40}, set(range(4000, 4800)), {n for n in range(600, 8000) if n % 600 < 5}],
    ids=["one", "burst", "periodic"],
)
def test_outliers_do_not_move_other_records(outliers, shift):
    partitions = build_partitions(lambda n: {"ts": START + n + shift * (n in outliers)})
    assert_only_outliers_move(partitions, outliers)


def test_an_outlier_in_a_slow_partition_does_not_delay_its_successors():
    outlier = list(build_partitions(lambda n: {}).values())[-1][20].n
    partitions = build_partitions(lambda n: {"ts": START + n + 500 * (n == outlier)})
    assert_only_outliers_move(partitions, {outlier})


def test_records_without_a_time_stay_in_their_partitions_order():
    others = [None, b"{oops", b"\xff", [1], {"ts": "never"}, {"ts": {}}, {"ts": True}, {}]
    untimed = {n: others[n % 8] for n in range(5, EVENT_COUNT, 3)}
    partitions = build_partitions(lambda n: untimed.get(n, {"ts": START + n}))
    assert_only_outliers_move(partitions, untimed, time_field="ts")
    ranks = {n: rank for rank, n in enumerate(merge_all(partitions, time_field="ts"))}
    for records in partitions.values():
        assert all(ranks[first.n] < ranks[second.n] for first, second in pairwise(records))


@pytest.mark.parametrize("time_field", [None, "ts"])
def test_no_value_makes_the_merge_fail(time_field):
    values = [b"1e999", b"9" * 5000, b"9" * 400, b"-1e300", b'"inf"', b'"nan"', b'""', b'"\\ud800"']
    values += [b'"0001-01-01T00:00+23:00"', b'"9999-12-31T23:59-23:00"', b"[" * 100_000, b'"\xff"']
    values += [json.dumps({"k" * 100_000: dict.fromkeys(range(20_000), 1)}).encode()]
    for value in values:
        partitions = build_partitions(lambda n, value=value: b'{"ts":%b}' % value, count=4)
        assert sorted(merge_all(partitions, time_field=time_field)) == list(range(4))


def test_a_saved_key_from_an_outlier_does_not_mask_the_next_outlier():
    partitions = build_partitions(lambda n: {"ts": START + n + YEAR * (n < 20)})
    queues = {key: RecordQueue(0) for key in partitions}
    merger, numbers = PartitionMerger(queues, ParseOptions(time_field="ts"), {}), []
    for selection in (slice(1), slice(1, None)):  # The first records arrive with no look-ahead.
        for key, records in partitions.items():
            queues[key].append_records(records[selection])
        while batch := merger.dequeue_batch(FetchLimits({})):
            numbers += [record.n for record in batch]
    assert [n for n in numbers if n >= 200] == list(range(200, EVENT_COUNT))


def test_partitions_alternate_when_all_times_are_equal():
    partitions = build_partitions(lambda n: {}, lambda n: START, count=100, weights=(1, 1))
    first, second = ([record.n for record in records] for records in partitions.values())
    assert merge_all(partitions)[:4] == [first[0], second[0], first[1], second[1]]


@pytest.mark.parametrize(
    ("count", "padding"), [(EVENT_COUNT, 0), (150, 0), (1500, 6000)], ids=["many", "few", "large"]
)
def test_the_order_does_not_depend_on_fetches_restarts_or_stops(count, padding):
    rng = random.Random(1)

    def build_message(n):
        shift = rng.choices([0, rng.randrange(-60, 60), YEAR, -YEAR], [80, 16, 1, 1])[0]
        message = {"ts": START + n // 3 + shift, "padding": "x" * padding}
        return message if rng.random() < 0.97 else None

    partitions = build_partitions(build_message, lambda n: START + rng.randrange(3), count)
    expected = merge_all(partitions)
    for seed in range(5):
        assert merge_all(partitions, seed) == expected
        prefix = expected[: rng.randrange(1, count)]
        is_in_prefix = set(prefix).__contains__
        stops = {
            key: sum(is_in_prefix(record.n) for record in records)
            for key, records in partitions.items()
        }
        assert merge_all(partitions, seed, stops) == prefix
