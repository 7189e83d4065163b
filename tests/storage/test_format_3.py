"""State that release 0.1.0 wrote loses no key, and continues like an uninterrupted run."""

import json
import lzma
import sqlite3
import tarfile
from contextlib import closing
from functools import cache
from pathlib import Path

import lz4.frame
import numpy as np
import pytest
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from msgspec import to_builtins

from streamrare.cluster.checkpoints import CheckpointDirectory
from streamrare.cluster.run_context import DriverState
from streamrare.cluster.worker_store import WorkerCheckpoint
from streamrare.common.serialization import StateSchemaError, deserialize_state, serialize_state
from streamrare.config.parsing import parse_config
from streamrare.config.run import RunConfig
from streamrare.config.silences import Silence
from streamrare.migrations import STATE_FORMAT, format_3, migrate_snapshot
from streamrare.monitor import Monitor
from streamrare.runtime.application import run_watch
from streamrare.sources import open_source
from streamrare.storage.database import StateDatabase
from tests.delivery.harness import Receiver
from tests.delivery.servers import Topic
from tests.storage import scenarios
from tests.storage.scenarios import INPUT_TOPIC, MONITOR_NAME, OUTPUT_TOPIC, SCENARIOS

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures" / "format_3"
BACKFILLED_KEYS = {"estimates", "time_unit", "value_history", "masking"}
"""Keys whose values are computed during loading, and not taken from the migrated snapshot."""


@pytest.fixture(autouse=True)
def isolate_run(tmp_path, monkeypatch):
    """Use the masking key and the relative paths with which the fixtures were generated."""
    monkeypatch.setenv("STREAMRARE_MASK_KEY", scenarios.MASK_KEY)
    monkeypatch.chdir(tmp_path)


def extract_fixture(name):
    with tarfile.open(FIXTURE_DIRECTORY / f"{name}.tar.xz") as archive:
        archive.extractall(filter="data")


def read_snapshot_fixture(name):
    return lzma.decompress((FIXTURE_DIRECTORY / f"{name}.snapshot.xz").read_bytes())


def read_blobs(query):
    """Return the decompressed results of `query` on the state, without migrating it."""
    with closing(sqlite3.connect("state/state.sqlite")) as connection:
        return [lz4.frame.decompress(blob) for (blob,) in connection.execute(query)]


def read_stored_snapshot():
    return b"".join(read_blobs("SELECT data FROM chunks ORDER BY number"))


def read_alert_file():
    return list(map(json.loads, Path("alerts.jsonl").read_text().splitlines()))


def summarize_alerts(alerts):
    """Return the content of JSON `alerts` that does not depend on their source."""
    return [
        {key: value for key, value in alert.items() if key not in ("id", "source")}
        for alert in sorted(alerts, key=lambda alert: alert["seq"])
    ]


def to_json_values(alerts):
    return json.loads(json.dumps(to_builtins(alerts)))


def get_current_options(name):
    """Return the options that give the scenario `name` the meaning that it had in format 3."""
    return SCENARIOS[name].options | ({"key_scope": "group"} if name == "groups" else {})


@cache
def compute_expected_alerts(name, stored_count):
    """Return the alerts of an uninterrupted monitor after its first `stored_count` records."""
    monitor, events = Monitor(**get_current_options(name)), SCENARIOS[name].events
    monitor.update(events[:stored_count])
    alerts = to_json_values(monitor.update(events[stored_count:]))
    assert alerts, "the scenario must raise alerts after the upgrade"
    return summarize_alerts(alerts)


def resume_run(name, location="events.jsonl", **options):
    """Run on all events of the scenario `name`, with the extracted state."""
    lines = (f"{json.dumps(event)}\n" for event in SCENARIOS[name].events)
    Path("events.jsonl").write_text("".join(lines))
    defaults = {"state": "state", "name": MONITOR_NAME, "to": ["alerts.jsonl"]}
    return run_watch(
        location, parse_config(RunConfig, get_current_options(name) | defaults | options)
    )


def assert_contains(actual, expected, path=()):
    """Assert that the state `actual` has every key and value of the state `expected`."""
    if isinstance(expected, dict):
        assert actual.keys() >= expected.keys(), path
        for key in expected.keys() - BACKFILLED_KEYS:
            assert_contains(actual[key], expected[key], (*path, key))
    elif isinstance(expected, np.ndarray):
        assert actual.dtype == expected.dtype, path
        np.testing.assert_array_equal(actual, expected, err_msg=str(path))
    elif isinstance(expected, list) and actual and isinstance(actual[0], (int, str)):
        # Sets are stored in any order, and an array-like Struct may have gained fields.
        assert set(map(repr, actual)) >= set(map(repr, expected)), path
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, element in enumerate(expected):
            assert_contains(actual[index], element, (*path, index))
    else:
        assert repr(actual) == repr(expected), path


@pytest.mark.parametrize("name", ["all_features", "open_orders", "groups"])
def test_crashed_state_continues_like_an_uninterrupted_run(name, caplog):
    extract_fixture(name)
    assert read_blobs("SELECT data FROM batches")
    stored_alerts = read_alert_file()
    report = resume_run(name)
    new_alerts = read_alert_file()[len(stored_alerts) :]
    expected = compute_expected_alerts(name, SCENARIOS[name].stored_count)
    assert summarize_alerts(new_alerts) == expected
    assert [record.message for record in caplog.records if record.levelname == "WARNING"] == []
    assert deserialize_state(read_stored_snapshot())["format"] == STATE_FORMAT
    assert resume_run(name).resumed_at == report.summary.events


@pytest.mark.parametrize("name", ["groups", "day_numbers"])
def test_snapshot_continues_like_an_uninterrupted_monitor(name):
    scenario = SCENARIOS[name]
    monitor = Monitor.restore(read_snapshot_fixture(name))
    alerts = to_json_values(monitor.update(scenario.events[scenario.snapshot_count :]))
    assert summarize_alerts(alerts) == compute_expected_alerts(name, scenario.snapshot_count)


def test_day_numbers_that_were_read_as_seconds_get_their_unit():
    stream = Monitor.restore(read_snapshot_fixture("day_numbers")).model.stream
    assert stream.schema.time_unit == "epoch-days"
    assert stream.watermark.current_time == 20_029 * 86_400


@pytest.mark.parametrize("name", ["all_features", "open_orders"])
def test_restored_monitor_has_every_stored_key_and_value(name):
    extract_fixture(name)
    data = read_stored_snapshot()
    migrated = deserialize_state(data)
    assert migrate_snapshot(migrated) == 3
    assert_contains(deserialize_state(Monitor.restore(data).snapshot()), migrated)


def test_fixture_has_state_for_every_renamed_key():
    extract_fixture("all_features")
    snapshot = deserialize_state(read_stored_snapshot())
    migrate_snapshot(snapshot)
    for path, renames in format_3.MONITOR_RENAMES.items():
        nodes = list(format_3.find_nodes(snapshot["state"], path))
        assert nodes, path
        assert all(node.keys() >= set(renames.values()) for node in nodes), path
    model = snapshot["state"]["model"]
    assert model["habits"]["dependencies"]
    assert model["habits"]["cyclic_definitions"]


def test_fixtures_have_open_orders_and_both_kinds_of_group():
    extract_fixture("open_orders")
    assert Monitor.restore(read_stored_snapshot()).summary().open_orders > 50
    extract_fixture("groups")
    snapshots = deserialize_state(read_snapshot_fixture("groups"))["state"]["roster"]["copies"]
    for blobs in snapshots.values(), read_blobs("SELECT data FROM groups"):
        assert {key for blob in blobs for key in deserialize_state(blob)} == {"monitor", "waiting"}


def test_every_group_keeps_its_events_and_its_key_scope():
    restored = Monitor.restore(read_snapshot_fixture("groups"))
    expected = Monitor(**get_current_options("groups"))
    expected.update(SCENARIOS["groups"].events[: SCENARIOS["groups"].snapshot_count])
    assert restored.settings == expected.settings
    assert restored.largest(10) == expected.largest(10)
    for name in expected:
        assert restored[name].frequent() == expected[name].frequent()


def test_unknown_key_in_format_3_is_rejected():
    snapshot = deserialize_state(read_snapshot_fixture("day_numbers"))
    snapshot["state"]["ledger"]["extra"] = 0
    with pytest.raises(StateSchemaError, match=r"at state\.policy: unknown key 'extra'"):
        Monitor.restore(serialize_state(snapshot))


def test_outbox_delivers_its_waiting_alerts_and_its_pending_digest():
    extract_fixture("outbox")
    stored_alerts = read_alert_file()
    [chat_progress] = map(json.loads, read_blobs("SELECT data FROM facts WHERE name = 'sink chat'"))
    pending_count = sum(entry["count"] for entry in chat_progress["state"]["budget"]["tallies"])
    assert pending_count > 1
    with Receiver() as audit, Receiver() as chat:
        sinks = [
            {"name": "audit", "to": audit.url, "budget": 0},
            {"name": "chat", "to": chat.url, "budget": 1},
        ]
        assert resume_run("plain", sinks=sinks).undelivered == {}
    alerts = read_alert_file()
    new_alerts = alerts[len(stored_alerts) :]
    expected = compute_expected_alerts("plain", SCENARIOS["plain"].stored_count)
    assert summarize_alerts(new_alerts) == expected
    assert audit.accepted_alert_ids == [alert["id"] for alert in alerts]
    counts = [request.json.get("digest", {"count": 1})["count"] for request in chat.requests]
    assert sum(counts) == pending_count + len(new_alerts)
    pending_ids = {alert["id"] for alert in chat_progress["state"]["budget"]["best"]}
    assert pending_ids <= set(chat.accepted_alert_ids)


def test_removed_sinks_are_reported_by_their_migrated_progress(caplog):
    extract_fixture("outbox")
    resume_run("plain")
    assert "sink audit was removed" in caplog.text
    assert "sink chat was removed" in caplog.text


def test_kafka_cursor_and_sink_metadata_skip_what_was_committed(kafka, new_topic):
    """The sink crashed after its Kafka commit, so only the broker knows the stored alerts."""
    extract_fixture("kafka")
    scenario = SCENARIOS["plain"]
    input_url = kafka.url(new_topic(name=INPUT_TOPIC))
    output_topic = Topic(kafka, new_topic(name=OUTPUT_TOPIC))
    with closing(KafkaProducer(bootstrap_servers=kafka.address)) as producer:
        for event in scenario.events:
            producer.send(INPUT_TOPIC, json.dumps(event).encode())
        producer.flush()
    metadata = Path("commit_metadata.json").read_text()
    options = {"group_id": scenarios.TRANSACTIONAL_ID, "enable_auto_commit": False}
    with closing(KafkaConsumer(bootstrap_servers=kafka.address, **options)) as consumer:
        consumer.commit({TopicPartition(OUTPUT_TOPIC, 0): OffsetAndMetadata(0, metadata)})
    # This broker has given the topic another random id than the fixture's broker did.
    with open_source(input_url, until_end=True) as source:
        topic_id = next(batch for batch in source if batch.events).cursor["topics"][INPUT_TOPIC][
            "id"
        ]
    with closing(StateDatabase(Path("state"))) as database:
        position = database.get("place", dict)
        position["cursor"]["topics"][INPUT_TOPIC]["id"] = topic_id
        database.put("place", position | {"source": input_url})
        assert database.get("outbox", dict)["last"] == json.loads(metadata)["position"] > 0

    report = resume_run("plain", input_url, to=[output_topic.url], until_end=True)
    assert (report.resumed_at, report.summary.events) == (
        scenario.stored_count,
        len(scenario.events),
    )
    expected = compute_expected_alerts("plain", scenario.stored_count)
    assert summarize_alerts(output_topic.read()) == expected


def test_worker_checkpoint_keeps_its_monitor_cursor_and_undelivered_alerts():
    extract_fixture("checkpoints")
    scenario = SCENARIOS["plain"]
    [directory] = Path("state", MONITOR_NAME).glob(f"{INPUT_TOPIC}-0-*")
    location = str(Path("state").resolve())
    checkpoint = CheckpointDirectory(
        WorkerCheckpoint, location, MONITOR_NAME, directory.name
    ).load()
    assert checkpoint.position.cursor["topics"][INPUT_TOPIC]["offsets"] == {
        "0": scenario.stored_count
    }
    monitor = Monitor.restore(checkpoint.monitor)
    buffered = checkpoint.record_buffer.records
    assert len(buffered) == sum(monitor.summary().by_severity.values()) > 0
    assert all(entry.max_offset == entry.record.seq < entry.end_offset for entry in buffered)
    alerts = to_json_values(monitor.update(scenario.events[scenario.stored_count :]))
    assert summarize_alerts(alerts) == compute_expected_alerts("plain", scenario.stored_count)


def test_driver_checkpoint_keeps_its_key_and_silences():
    extract_fixture("checkpoints")
    location = str(Path("state").resolve())
    state = CheckpointDirectory(DriverState, location, MONITOR_NAME, "driver").load()
    silences = (Silence(**scenarios.SILENCE),)
    assert state == DriverState(1, scenarios.MASK_KEY.encode(), silences=silences)
