"""Avro messages on a real broker, with a fake registry that can fail."""

import datetime as dt
import ssl
import uuid
from base64 import b64encode
from contextlib import closing
from decimal import Decimal

import pytest
from kafka import KafkaProducer

from streamrare.common.errors import ConfigError, InputError
from streamrare.common.records import Retraction
from streamrare.config.kafka import KafkaSettings
from streamrare.config.schema_registry import SchemaRegistrySettings
from streamrare.encoding.size_limits import MAX_DEPTH
from streamrare.sources.formats.avro_messages import AvroMessageParser
from streamrare.sources.formats.avro_schema import AvroSchema
from streamrare.sources.formats.parser import ParseOptions, SchemaPendingError
from tests.sources.helpers import SourceReader, get_events, get_numbers, get_rejects, read_batches
from tests.sources.schema_registry import FakeSchemaRegistry


def build_record_schema(name, /, **fields):
    fields = [{"name": key, "type": field_type} for key, field_type in fields.items()]
    return {"type": "record", "name": name, "fields": fields}


@pytest.fixture
def registry(monkeypatch):
    monkeypatch.setattr("streamrare.sources.formats.schema_registry.RETRY_SECONDS", 0.02)
    monkeypatch.setattr("streamrare.sources.formats.schema_registry.REPLICATION_SECONDS", 0.02)
    with FakeSchemaRegistry() as server:
        yield server


@pytest.fixture
def topic(new_topic):
    return new_topic()


@pytest.fixture
def url(kafka, topic):
    return f"kafka://{kafka.address}/{topic}"


def build_settings(registry, **registry_options):
    return KafkaSettings(registry=SchemaRegistrySettings(url=registry.url, **registry_options))


def parse_messages(registry, messages, **registry_options):
    """Return the result of parsing `messages` without a broker, or the registry's error."""
    return parse_with_retries(build_parser(registry, **registry_options), messages)


def build_parser(registry, **registry_options):
    return AvroMessageParser(
        "topic",
        ParseOptions("avro", registry=build_settings(registry, **registry_options).registry),
    )


def parse_with_retries(parser, messages):
    while True:
        try:
            return parser.parse_messages(messages, [None] * len(messages))
        except SchemaPendingError as error:
            if error.reason:
                return error.reason


def test_logical_types_unions_and_references_decode_to_json_types(
    registry, send_messages, topic, url
):
    registry.register({"type": "enum", "name": "a.Land", "symbols": ["NO"]}, "a/land")
    registry.register(
        build_record_schema("a.Shop", land="Land"), "shop", referenced_subjects=["a/land"]
    )
    schema = build_record_schema(
        "Payment",
        at={"type": "long", "logicalType": "timestamp-millis"},
        amount={"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2},
        id={"type": "string", "logicalType": "uuid"},
        note=["null", "int", "a.Shop"],
        home="a.Land",
        blobs={"type": "array", "items": "bytes"},
    )
    encode_message, id = (
        registry.register(schema, referenced_subjects=["shop", "a/land"]),
        uuid.uuid4(),
    )
    row = {"at": dt.datetime(2027, 1, 2, tzinfo=dt.UTC), "amount": Decimal("12.50"), "id": id}
    row |= {"home": "NO", "blobs": [b"\xff"]}
    send_messages(
        topic, [encode_message(row | {"note": note}) for note in (None, 7, {"land": "NO"})]
    )
    expected = {"at": "2027-01-02T00:00:00+00:00", "amount": "12.5", "id": str(id)}
    expected |= {"home": "NO", "blobs": ["/w=="]}
    events = get_events(
        read_batches(url, format="avro", kafka=build_settings(registry), until_end=True)
    )
    assert events == [expected | {"note": note} for note in (None, 7, {"land": "NO"})]
    assert len(registry.requests) == 3
    assert "--format avro" in get_rejects(read_batches(url, until_end=True))[0].reason


def test_a_record_that_cannot_be_decoded_is_a_reject(registry):
    valid_message = registry.register(build_record_schema("N", n="int", s="string"))(
        {"n": 1, "s": "abc"}
    )
    registry.schemas[2] = {"schema": "message N {}", "schemaType": "PROTOBUF"}
    registry.schemas[3] = {"schema": '"Missing"'}
    registry.schemas[4] = {"schema": '"N"', "references": [{"subject": "gone", "version": 1}]}
    expected_reasons = {
        valid_message[:-1]: "does not match its schema",
        valid_message + b"x": "trailing bytes",
        b'{"n":1}': "does not start with a zero byte",
        b"\0\0\0\0\x02x": "is PROTOBUF, not Avro",
        b"\0\0\0\0\x03x": "not valid Avro",
        b"\0\0\0\0\x04x": "does not know version 1 of gone",
        b"\0\0\0\0\x63x": "schema id 99: the registry does not know it",
        b"\0\x80\0\0\0x": "schema id 2147483648 is above the maximum",
    }
    result = parse_messages(registry, [*expected_reasons, valid_message])
    assert result.events == [{"n": 1, "s": "abc"}]
    for expected_reason, (_, reason) in zip(expected_reasons.values(), result.errors, strict=True):
        assert expected_reason in reason


def test_a_schema_is_used_as_soon_as_it_is_registered(registry):
    parser, message = (
        build_parser(registry),
        registry.register(build_record_schema("N", n="int"))({"n": 1}),
    )
    schema = registry.schemas.pop(1)
    assert len(parse_with_retries(parser, [message]).errors) == 1
    registry.schemas[1] = schema
    assert parse_with_retries(parser, [message]).events == [{"n": 1}]


def test_a_schema_that_a_replica_does_not_have_yet_is_requested_again(registry):
    message = registry.register(build_record_schema("N", n="int"))({"n": 1})
    registry.not_found_count = 1
    assert parse_messages(registry, [message]).events == [{"n": 1}]


@pytest.mark.usefixtures("fast_metadata_refresh")
def test_partitions_are_merged_by_event_time_and_decoded_once(
    registry, kafka, new_topic, send_messages, monkeypatch
):
    time_type = {"type": "long", "logicalType": "timestamp-millis"}
    encode_message, topic = (
        registry.register(build_record_schema("N", n="int", ts=time_type)),
        new_topic(partitions=2),
    )
    for partition in (0, 1):
        rows = [{"n": n, "ts": (1_790_000_000 + n) * 1000} for n in range(partition, 100, 2)]
        send_messages(topic, [b"\0\0\0\0\x63x", *map(encode_message, rows)], partition)
    reads, read_value = [], AvroSchema.read
    monkeypatch.setattr(AvroSchema, "read", lambda *call: reads.append(1) or read_value(*call))
    batches = read_batches(
        kafka.url(topic), format="avro", kafka=build_settings(registry), until_end=True
    )
    assert get_numbers(batches) == list(range(100))
    assert (len(reads), len(get_rejects(batches))) == (100, 2)


def test_a_schema_may_refer_to_itself_or_be_a_union(registry):
    chain = {"next": {"next": None}}
    encode_message = registry.register(build_record_schema("Link", next=["null", "Link"]), "link")
    registry.schemas[2] = {"schema": '["null","Link"]'} | {
        "references": [{"subject": "link", "version": 1}]
    }
    messages = [encode_message(chain), b"\0\0\0\0\x02\x02" + encode_message(chain)[5:]]
    assert parse_messages(registry, messages).events == [chain, chain]


def test_the_recursion_limit_applies_to_the_depth_of_each_value(registry):
    encode = registry.register(
        build_record_schema("Node", children={"type": "array", "items": "Node"})
    )
    leaf = {"children": []}
    wide, deep = {"children": [leaf] * 1000}, leaf
    for _ in range(MAX_DEPTH):
        deep = {"children": [deep]}
    too_deep = encode(leaf)[:5] + b"\2" * 300 + b"\0" * 301
    result = parse_messages(registry, [too_deep, encode(wide), encode(deep)])
    assert (result.events, result.errors) == ([wide, deep], [(0, "nested too deep")])


@pytest.mark.parametrize("outage", ["drop", 500, 401, 404, 307])
def test_a_registry_failure_rejects_nothing_and_leaks_no_secret(registry, monkeypatch, outage):
    monkeypatch.setenv("SECRET", "hunter2")
    message, registry.outage = (
        registry.register(build_record_schema("N", n="int"))({"n": 1}),
        outage,
    )
    reason = parse_messages(registry, [message], username="me", password_env="SECRET")
    credentials = b64encode(b"me:hunter2").decode()
    assert reason.startswith(f"schema registry {registry.url}: ")
    assert "hunter2" not in reason
    assert credentials not in reason
    assert registry.requests == [("/schemas/ids/1", f"Basic {credentials}")]


def test_a_token_is_read_from_its_file(registry, tmp_path):
    (tmp_path / "token").write_text("t0ken\n")
    parse_messages(registry, [b"\0\0\0\0\1"], token_file=str(tmp_path / "token"))
    assert set(registry.requests) == {("/schemas/ids/1", "Bearer t0ken")}


def test_a_registry_over_tls_is_verified(tls_directory):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=tls_directory / "ca.pem")
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    tls.load_cert_chain(tls_directory / "both.pem")
    tls.verify_mode = ssl.CERT_REQUIRED
    with FakeSchemaRegistry(tls) as registry:
        message = registry.register(build_record_schema("N", n="int"))({"n": 1})
        assert "certificate verify failed" in parse_messages(registry, [message])
        files = {
            "ca_file": str(tls_directory / "ca.pem"),
            "cert_file": str(tls_directory / "both.pem"),
        }
        assert parse_messages(registry, [message], **files).events == [{"n": 1}]


@pytest.mark.usefixtures("fast_metadata_refresh")
@pytest.mark.parametrize("prefetch_threshold", [0, 10**9], ids=["in a child", "in process"])
def test_an_outage_pauses_the_input_and_loses_nothing(
    registry, send_messages, topic, url, prefetch_threshold, monkeypatch
):
    monkeypatch.setattr(
        "streamrare.sources.kafka.reader.PREFETCH_THRESHOLD_RECORDS", prefetch_threshold
    )
    encode_old, encode_new = (
        registry.register(build_record_schema(name, n="int")) for name in ("Old", "New")
    )
    options = {"format": "avro", "kafka": build_settings(registry)}
    send_messages(topic, [encode_old({"n": 0})])
    with SourceReader(url, **options) as reader:
        assert reader.read_numbers(1) == [0]
        registry.outage = 503
        send_messages(topic, [encode_new({"n": 1}), encode_old({"n": 2})])
        paused = reader.read_until(lambda _: len(registry.requests) > 2 and reader.source.lag)
        assert get_events(paused) == get_rejects(paused) == []
        assert (reader.source.ready, reader.source.lag >= 1) == (False, True)
        paused_cursor, registry.outage = reader.cursor, None
        assert reader.read_numbers(2) == [1, 2]
        assert (reader.source.ready, reader.source.problems) == (
            True,
            {"registry_unavailable": 1},
        )
    assert get_numbers(read_batches(url, cursor=paused_cursor, until_end=True, **options)) == [1, 2]


def test_a_hanging_registry_does_not_block_the_loop(registry, send_messages, topic, url):
    send_messages(topic, [registry.register(build_record_schema("N", n="int"))({"n": 1})])
    registry.can_respond.clear()
    with SourceReader(url, format="avro", kafka=build_settings(registry), until_end=True) as reader:
        reader.read_until(lambda _: registry.requests)
        assert get_events(reader.read_until(lambda batches: len(batches) == 3)) == []
        assert reader.cursor["topics"][topic]["offsets"] == {"0": 0}
        registry.can_respond.set()
        assert (reader.read_numbers(1), reader.source.fraction) == ([1], 1)


def test_avro_change_events_are_converted(registry, kafka, topic, url):
    row = build_record_schema("Value", id="int", bio="bytes")
    value = registry.register(
        build_record_schema("Envelope", before=["null", row], after=["null", "Value"], op="string")
    )
    key = registry.register(build_record_schema("Key", id="int"))({"id": 1})
    placeholder = "__debezium_unavailable_value"
    changes = [{"op": "u", "after": {"id": 1, "bio": placeholder.encode()}}, {"op": "d"}]
    with closing(KafkaProducer(bootstrap_servers=kafka.address)) as producer:
        for message in (*map(value, changes), None):
            producer.send(topic, message, key=key)
    options = {"key": "id", "until_end": True}
    events = get_events(
        read_batches(url, format="debezium", kafka=build_settings(registry), **options)
    )
    assert events == [{"id": 1, "bio": placeholder}, Retraction({"id": 1})]
    with pytest.raises(InputError, match="--format debezium"):
        read_batches(url, format="avro", kafka=build_settings(registry), **options)
    with pytest.raises(InputError, match=r"\[kafka.registry\]"):
        read_batches(url, format="debezium", **options)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"url": "https://me:hunter2@localhost"}, "with no login"),
        ({"url": "file:///schemas"}, "url must be"),
        ({"url": "http://localhost", "username": "me"}, "a login needs"),
        ({"url": "http://localhost", "token_env": "A", "token_file": "b"}, "only one"),
        ({"url": "http://localhost", "ca_file": "ca.pem"}, "starts with https"),
    ],
)
def test_invalid_settings_are_rejected(settings, message):
    with pytest.raises(ConfigError, match=message) as error:
        SchemaRegistrySettings(**settings)
    assert "hunter2" not in str(error.value)
