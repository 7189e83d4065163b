"""In every dialect of change events, the window ends up with the rows of the reference table."""

import json
import random
from collections import Counter
from contextlib import closing

import pytest
from kafka import KafkaProducer

from streamrare import Monitor, mine
from streamrare.api import score_batches
from streamrare.common.records import Batch
from streamrare.config.run import RunConfig
from streamrare.sources import open_configured_source
from streamrare.sources.formats import ParseOptions, create_parser
from streamrare.storage import snapshots
from tests.runtime.conftest import harness  # noqa: F401
from tests.sources.formats.debezium import dialects
from tests.sources.formats.debezium.dialects import (
    count_items,
    encode_messages,
    generate_changes,
    redeliver,
)

CASES = [
    ("postgres", "debezium", "id"),
    ("postgres", "debezium", "@key"),
    ("compacted_postgres", "debezium", "id"),
    ("compacted_postgres", "debezium", "@key"),
    ("postgres_full", "debezium", None),
    ("mysql", "debezium", "id"),
    ("mysql", "debezium", None),
    ("sqlserver", "debezium", "id"),
    ("sqlserver", "debezium", None),
    ("sqlserver_both_omitted", "debezium", "id"),
    ("sqlserver_both_omitted", "debezium", None),
    ("oracle", "debezium", None),
    ("mongodb", "debezium", "_id"),
    ("flattened", "jsonl", "id"),
    ("flattened", "debezium", "@key"),
    ("rewritten", "jsonl", "id"),
    ("rewritten", "debezium", "id"),
]
METADATA_FIELDS = ("@key", "__deleted")
EXACT_ITEMS = {"exact_values": True, "max_size": 1, "min_count": 1}


def build_messages(dialect, key, seed, count):
    """Return the messages of `count` random changes with redelivery, and the table's rows."""
    changes, rows = generate_changes(
        seed,
        count,
        truncates=dialect in ("postgres", "postgres_full", "mysql"),
        # Without a key, a move that omits a column stops the run.
        moves=bool(key) or dialect not in ("sqlserver_both_omitted", "oracle"),
    )
    return encode_messages(redeliver(changes, seed), getattr(dialects, f"encode_{dialect}")), rows


def count_window_items(monitor):
    group_by, counts = monitor.settings.group_by, Counter()
    for name, member in [(n, monitor[n]) for n in monitor] if group_by else [(None, monitor)]:
        for pattern in member.frequent():
            [item] = pattern.items
            if item.field not in METADATA_FIELDS:
                counts[name, item.field, item.value] = pattern.count
    return counts


def count_mined_items(source, **options):
    return Counter(
        {
            (getattr(pattern, "group", None), item.field, item.value): pattern.count
            for pattern in mine("frequent", source, **EXACT_ITEMS, **options)
            for item in pattern.items
            if item.field not in METADATA_FIELDS
        }
    )


def run_monitor(messages, format, options, max_batch_size, restart_probability, seed):
    """Return a monitor that has processed `messages` in random batches, and its alerts."""
    rng = random.Random(seed)
    parse_options = ParseOptions(format, options["key"], None, options["group_by"])
    parser, monitor, alerts = create_parser(format, "topic", parse_options), Monitor(**options), []
    while messages:
        size = rng.randint(1, max_batch_size)
        (keys, values), messages = zip(*messages[:size], strict=True), messages[size:]
        parsed = parser.parse_messages([value or b"" for value in values], keys)
        outcome = monitor.process(Batch(parsed.events))
        assert (list(parsed.errors), outcome.rejects) == ([], [])
        alerts += outcome.alerts
        if rng.random() < restart_probability:
            parser_state, parser = (
                json.dumps(parser.state),
                create_parser(format, "topic", parse_options),
            )
            parser.state, monitor = json.loads(parser_state), Monitor.restore(monitor.snapshot())
    return monitor, alerts


@pytest.mark.parametrize("group_by", [None, "tenant"])
@pytest.mark.parametrize(("dialect", "format", "key"), CASES)
def test_the_window_equals_the_table_for_any_batch_sizes_and_restarts(
    dialect, format, key, group_by
):
    seed = CASES.index((dialect, format, key))
    messages, rows = build_messages(dialect, key, seed, 240)
    options = EXACT_ITEMS | {"key": key, "group_by": group_by}
    single_batch_monitor, _ = run_monitor(messages, format, options, 10**6, 0, seed)
    multi_batch_monitor, _ = run_monitor(messages, format, options, 20, 0.15, seed)
    expected = count_items(rows, group_by, "_id" if key == "_id" else "id")
    assert (
        count_window_items(single_batch_monitor)
        == count_window_items(multi_batch_monitor)
        == expected
    )
    assert (
        single_batch_monitor.summary().in_window
        == multi_batch_monitor.summary().in_window
        == len(rows)
    )
    assert (
        single_batch_monitor.summary().unmatched_deletes
        == multi_batch_monitor.summary().unmatched_deletes
    )
    assert single_batch_monitor.event_count == multi_batch_monitor.event_count


@pytest.mark.parametrize(("dialect", "key"), [("postgres", "id"), ("oracle", None)])
def test_alerts_do_not_depend_on_batch_sizes_or_restarts(dialect, key, monkeypatch):
    monkeypatch.setattr("streamrare.groups.key_index.MIN_PRUNE_INTERVAL", 100)
    monkeypatch.setattr("streamrare.groups.partitioner.MIN_EVENTS_TO_PRUNE", 0)
    messages, _ = build_messages(dialect, key, 1, 800)
    options = {"key": key, "group_by": "tenant", "window": 100} | EXACT_ITEMS
    options |= {"relations": [{"equation": "seats = id"}], "min_severity": "info"}
    single_batch_monitor, expected = run_monitor(messages, "debezium", options, 10**6, 0, 1)
    multi_batch_monitor, alerts = run_monitor(messages, "debezium", options, 100, 0.1, 1)
    assert alerts == expected != []
    assert count_window_items(single_batch_monitor) == count_window_items(multi_batch_monitor)
    assert [single_batch_monitor[name].event_count for name in single_batch_monitor] == [
        multi_batch_monitor[name].event_count for name in multi_batch_monitor
    ]


def write_values(path, messages):
    with path.open("ab") as file:
        file.writelines(value + b"\n" for _, value in messages if value)


FILE_CASES = [
    ("postgres", "debezium", "id"),
    ("mysql", "debezium", None),
    ("rewritten", None, "id"),
]


@pytest.mark.parametrize(("dialect", "format", "key"), FILE_CASES)
def test_mine_and_score_by_group(tmp_path, dialect, format, key):
    messages, rows = build_messages(dialect, key, 2, 400)
    write_values(path := tmp_path / "changes.jsonl", messages)
    options = {"format": format, "key": key, "group_by": "tenant"}
    assert count_mined_items(path, **options) == count_items(rows, "tenant")
    with open_configured_source(str(path), config := RunConfig(**options)) as source:
        batches = list(source)
    scores = [score for part in score_batches(batches, config) for score in part]
    monitor = Monitor(key=key, group_by="tenant")
    for batch in batches:
        monitor.process(batch)
    assert [score.seq for score in scores] == list(range(monitor.event_count))


@pytest.mark.parametrize("group_by", [None, "tenant"])
@pytest.mark.parametrize(("dialect", "format", "key"), FILE_CASES)
def test_watch_with_a_state_survives_crashes(harness, monkeypatch, dialect, format, key, group_by):  # noqa: F811
    monkeypatch.setattr(snapshots, "MAX_REPLAY_EVENTS", 250)
    messages, rows = build_messages(dialect, key, 3, 400)
    options = EXACT_ITEMS | {"format": format, "key": key, "group_by": group_by}
    options["fields"] = {"__deleted": {"role": "ignored"}}
    for start in range(0, len(messages), 150):
        write_values(harness.input, messages[start : start + 150])
        if start % 300:
            harness.run_until_crash(after=0, **options)
        else:
            harness.run(**options)
    counts = []
    harness.run(on_progress=lambda monitor: counts.append(count_window_items(monitor)), **options)
    assert counts[-1] == count_items(rows, group_by)


@pytest.mark.parametrize(
    ("dialect", "format", "key"),
    [("flattened", None, "id"), ("compacted_postgres", "debezium", "@key")],
)
def test_tombstones_on_kafka(kafka, new_topic, harness, dialect, format, key):  # noqa: F811
    topic, (messages, rows) = new_topic(3), build_messages(dialect, key, 4, 400)
    with closing(KafkaProducer(bootstrap_servers=kafka.address)) as producer:
        for message_key, value in messages:
            producer.send(topic, value, key=message_key)
    url = f"kafka://{kafka.address}/{topic}"
    for group_by in None, "tenant":
        counts = count_mined_items(url, format=format, key=key, group_by=group_by)
        assert counts == count_items(rows, group_by)
    options = EXACT_ITEMS | {"format": format, "key": key, "group_by": "tenant", "until_end": True}
    monitors = []
    harness.run(url, on_progress=monitors.append, **options)
    assert count_window_items(monitors[-1]) == count_items(rows, "tenant")
