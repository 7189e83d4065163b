"""Deletes that are not Debezium envelopes: tombstones, and rows flagged with `__deleted`."""

import json
from contextlib import closing

import pandas as pd
import pytest
from kafka import KafkaProducer

from streamrare import Monitor, RareDetector, Retraction, mine
from streamrare.common.records import Batch
from streamrare.config.kafka import KafkaSettings
from streamrare.config.schema_registry import SchemaRegistrySettings
from streamrare.sources.formats import ParseOptions, create_parser
from streamrare.sources.formats.parser import FatalParseError
from tests.sources.helpers import get_events, read_batches
from tests.sources.schema_registry import FakeSchemaRegistry

FLAGGED_ROWS = [
    {"id": row_id, "plan": "free", "__deleted": flag}
    for row_id, flag in [(1, "false"), (2, "false"), (1, "true")]
]


def parse_messages(messages, format="jsonl", key="id", group_by=None):
    """Parse (key, value) pairs. Each part is bytes, None, or a value to encode as JSON."""
    keys, values = (
        [
            part if part is None or type(part) is bytes else json.dumps(part).encode()
            for part in parts
        ]
        for parts in zip(*messages, strict=True)
    )
    parser = create_parser(format, "topic", ParseOptions(format, key, None, group_by))
    return parser.parse_messages([value or b"" for value in values], keys)


def build_envelope(operation, before=None, after=None, **source):
    return {"op": operation, "before": before, "after": after, "source": {"table": "t"} | source}


def read_values(data, field="id", **options):
    patterns = mine("frequent", data, only=[field], exact_values=True, min_count=1, **options)
    return {pattern.items[0].value: pattern.count for pattern in patterns}


@pytest.mark.parametrize("extension", ["jsonl", "csv", "parquet"])
def test_a_flagged_row_is_a_delete_in_every_format(tmp_path, extension):
    path, frame = tmp_path / f"rows.{extension}", pd.DataFrame(FLAGGED_ROWS)
    if extension == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{extension}")(path, index=False)
    assert read_values(path, key="id") == {"2": 1}
    assert read_values(path) == {"1": 2, "2": 1}


@pytest.mark.parametrize("flag", ["true", True, {"string": "true"}])
def test_monitor_update_applies_a_flagged_delete(flag):
    monitor = Monitor(key="id", fields={"__deleted": {"role": "ignored"}})
    monitor.update([*FLAGGED_ROWS[:2], {"id": 1, "__deleted": flag}])
    assert (monitor.summary().in_window, monitor.summary().unmatched_deletes) == (1, 0)


def test_the_flag_is_found_beside_a_nested_key_and_nowhere_else():
    rows = [{"schema": {}, "payload": row | {"old": {"__deleted": True}}} for row in FLAGGED_ROWS]
    assert read_values(rows, "payload.id", key="payload.id") == {"2": 1}


def test_a_flagged_delete_scores_zero():
    detector = RareDetector(key="id")
    detector.learn_many([{"id": n, "plan": "free", "__deleted": "false"} for n in range(500)])
    assert detector.score_one({"id": 1, "plan": "", "__deleted": "true"}) == 0


@pytest.mark.parametrize("format", ["jsonl", "debezium"])
@pytest.mark.parametrize(
    ("message_key", "row_id"),
    [
        ({"id": 7}, 7),
        ({"schema": {"type": "struct"}, "payload": {"id": 7}}, 7),
        (b"7", 7),
        (b'"a-7"', "a-7"),
        (b"a-7", "a-7"),
        (b"007", "007"),
        (b"1.10", "1.10"),
        ((7).to_bytes(4), 7),
        ((7).to_bytes(8), 7),
    ],
)
@pytest.mark.parametrize("tombstone", [None, b"null", b'{"schema":null,"payload":null}'])
def test_a_tombstone_deletes_the_row_of_its_key(format, message_key, row_id, tombstone):
    messages = [(message_key, {"id": row_id}), (message_key, tombstone), (b"8", {"id": 8})]
    parsed = parse_messages(messages, format)
    assert (list(parsed.line_indices), list(parsed.errors)) == ([0, 1, 2], [])
    assert read_values(parsed.events, key="id") == {"8": 1}


@pytest.mark.parametrize("format", ["jsonl", "debezium"])
def test_a_tombstone_is_skipped_without_a_key_and_rejected_with_the_wrong_one(format):
    assert parse_messages([({"id": 1}, None)], format, key=None)[:3] == ([], [], [])
    assert parse_messages([(None, None)], format)[:3] == ([], [], [])
    [(_, reason)] = parse_messages([({"id": 1}, None)], format, key="email").errors
    assert "a tombstone with no 'email' in its message key" in reason


def test_the_tombstone_of_a_delete_is_not_a_second_delete():
    deletes = [({"id": n}, build_envelope("d", {"id": n})) for n in (1, 2)]
    parsed = parse_messages([*deletes, *(({"id": n}, None) for n in (2, 3, 1))], "debezium")
    assert parsed.events == [Retraction({"id": n}) for n in (1, 2, 3)]


def test_a_tombstone_that_could_be_of_several_tables_is_rejected():
    rows = [({"id": 1}, build_envelope("c", after={"id": 1}, table=name)) for name in "ab"]
    [(_, reason)] = parse_messages([*rows, ({"id": 1}, None)], "debezium", "@key").errors
    assert "does not name its table" in reason


def test_a_zero_filled_key_column_does_not_delete_row_zero():
    delete = build_envelope("d", {"id": 5, "number": 0, "plan": ""})
    [(_, reason)] = parse_messages([({"id": 5}, delete)], "debezium", "number").errors
    assert "a delete with no 'number'" in reason


def test_a_group_column_in_the_message_key_scopes_the_key_to_its_group():
    keys = [{"tenant": tenant, "id": 1} for tenant in (1, 2, 3)]
    messages = [(key, build_envelope("c", after=key)) for key in keys]
    messages += [(keys[0], build_envelope("d", keys[0])), (keys[1], None)]
    groups = Monitor(key="id", group_by="tenant")
    groups.process(Batch(parse_messages(messages, "debezium", "id", "tenant").events))
    assert [groups[name].summary().in_window for name in groups] == [0, 0, 1]
    assert list(groups["3"].roles()) == ["id"]


@pytest.mark.parametrize(
    ("document_id", "key_text"),
    [
        ({"$oid": "596e275826f08b2730779e1f"}, '{"$oid" : "596e275826f08b2730779e1f"}'),
        ({"$numberLong": "1004"}, "1004"),
        ({"$numberLong": "1004"}, '{"$numberLong": "1004"}'),
        (1234, "1234"),
        ("1234", '"1234"'),
        ({"hi": "kafka", "n": {"$numberLong": "5"}}, '{"hi" : "kafka", "n" : 5}'),
    ],
)
def test_mongodb_is_read_with_the_key_that_the_error_suggests(document_id, key_text):
    document = json.dumps({"_id": document_id, "plan": "free"})
    insert = ({"id": key_text}, build_envelope("c", after=document, collection="c"))
    delete = ({"id": key_text}, build_envelope("d", collection="c"))
    with pytest.raises(FatalParseError, match=r"give --key _id$"):
        parse_messages([insert, delete], "debezium", None)
    assert parse_messages([insert], "debezium", "id").errors[0][1].endswith("give --key _id")
    events = parse_messages([insert, insert, delete], "debezium", "_id").events
    assert read_values(events[:2], "plan", key="_id") == {"free": 1}
    assert read_values(events, "plan", key="_id") == {}


@pytest.mark.parametrize("format", ["avro", "debezium"])
def test_avro_tombstones_on_kafka(kafka, new_topic, format):
    topic, fields = new_topic(), [{"name": "id", "type": "long"}]
    with FakeSchemaRegistry() as registry:
        encode_key, encode_value = (
            registry.register({"type": "record", "name": name, "fields": fields})
            for name in ("Key", "Value")
        )
        with closing(KafkaProducer(bootstrap_servers=kafka.address)) as producer:
            producer.send(topic, encode_value({"id": 1}), key=encode_key({"id": 1}))
            producer.send(topic, None, key=encode_key({"id": 1}))
            producer.send(topic, None, key=(2).to_bytes(8))
        settings = KafkaSettings(registry=SchemaRegistrySettings(url=registry.url))
        url = f"kafka://{kafka.address}/{topic}"
        batches = read_batches(url, format=format, key="id", kafka=settings, until_end=True)
    assert get_events(batches) == [{"id": 1}, Retraction({"id": 1}), Retraction({"id": 2})]
