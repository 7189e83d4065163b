"""Valid inputs from which the fuzzer starts, by target."""

import json
from io import BytesIO

import fastavro

from tests.fuzz.targets import REPEAT_MARKER


def encode_texts(*texts):
    """Return `texts` as bytes, each also with its second half marked for repetition."""
    seeds = [text.encode() for text in texts]
    halves = ((seed[: len(seed) // 2], seed[len(seed) // 2 :]) for seed in seeds)
    return [*seeds, *(REPEAT_MARKER.join([start, end, b""]) for start, end in halves)]


def encode_lines(*records):
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def encode_avro(codec):
    fields = [
        {"name": "id", "type": ["null", "long"]},
        {"name": "tags", "type": {"type": "array", "items": "string"}},
        {"name": "extra", "type": {"type": "map", "values": "double"}},
        {"name": "day", "type": {"type": "int", "logicalType": "date"}},
    ]
    rows = [{"id": index, "tags": ["a"], "extra": {"x": 1.5}, "day": 9} for index in range(3)]
    schema, output = {"type": "record", "name": "Row", "fields": fields}, BytesIO()
    fastavro.writer(output, schema, rows, codec, sync_marker=b"0123456789abcdef")
    return output.getvalue()


ROW, OTHER_ROW = {"id": 1, "shop": "a", "total": "AQI="}, {"id": 1, "shop": "b", "total": None}
SOURCE = {"db": "d", "table": "t", "connector": "postgresql", "lsn": 7}
DECIMAL = {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "field": "total"}
AFTER = {"type": "struct", "field": "after", "fields": [DECIMAL | {"parameters": {"scale": "2"}}]}
CHANGES = [
    encode_lines(
        {"op": "c", "after": ROW, "source": SOURCE, "ts_ms": 1},
        {"op": "u", "before": ROW, "after": OTHER_ROW, "source": SOURCE},
        {"op": "d", "before": OTHER_ROW, "source": SOURCE},
        {"op": "t", "source": SOURCE},
    ),
    encode_lines({"schema": {"fields": [AFTER]}, "payload": {"op": "r", "after": ROW}}),
    encode_lines({"op": "c", "after": json.dumps(ROW | {"_id": {"$oid": "5f"}})}, {"ts_ms": 1}),
    encode_lines({"op": "c", "after": ROW | {"total": {"scale": 1, "value": "AQI="}}}),
]
LINES = [
    encode_lines({"a": 1, "b": {"c": [1.5, None, "x"]}}, {"a": True}, ["milk", "bread"]),
    encode_lines({"h": [{"name": "X-Api-Key", "value": {"S": "k7f3"}}], "p": [["pin", 1234]]}),
]
DOCUMENTS = [b'[\n{"a": "}\\""},\n {"b": [1, {}]}\n]', b'// note\n{\n"a": 1\n}\n{"a": 2}']
TABLES = [
    b'shop,amount\r\n"a ""b""",1.5\r\n"two\nlines",2\r\nTotal,3.5\r\n',
    b"\xef\xbb\xbfReport 2027\n\nday;price\n;[EUR]\n2027-01-02;1,5\n2027-01-03;2,5\n",
    b"sep=|\n# note\na|b|a\n1|2|3\n",
    b"1\t2\n3\t4\n",
]

SEEDS = {
    "json": DOCUMENTS,
    "jsonl": LINES,
    "csv": TABLES,
    "baskets": [b"a b c\nb c\n", b'milk,"olive oil, cold"\nbread,milk\n'],
    "debezium": CHANGES,
    "debezium-keyed": CHANGES,
    "detected": [*DOCUMENTS, *LINES, *TABLES],
    "flattening": LINES,
    "avro": [encode_avro("null"), encode_avro("deflate")],
    "numbers": encode_texts("1\n-2.5e3", "$1,250.50\n1.250,50 €", "1'000\nnan"),
    "times": encode_texts(
        "2027-01-02T09:14:03Z\n2027-01-02 09:14:03.5+01:00",
        "1798881243\n1798881243000",
        "20270102091403\n20270102",
        "[02/Jan/2027:09:14:03 +0000]\nSat, 02 Jan 2027 09:14:03 GMT",
        "02.01.2027 09:14 UTC\n2027/1/2",
    ),
    "equations": encode_texts("total = price * quantity", "`a b`² − 2 × c.d = (x + 1)^3 / 4"),
    "urls": encode_texts(
        "kafka://a:9092,[::1]:9092/t,u",
        "alertmanager+https://u:p@a:9093,[::1]:9093/x?y=1",
        "http://a:80/hook",
        "ray://head:10001",
        "[::1]:8080",
    ),
    "spans": encode_texts("100_000", "1.5h", "all", "250 ms", "4GiB", "500MB"),
    "masking": encode_texts(
        "card 4111 1111 1111 1111 %B4111111111111111^",
        "https://bob:hunter2@host/login?password=hunter2&Signature=" + "a1" * 16,
        "Authorization: Bearer abcdefgh12345678 Basic Ym9iOmh1bnRlcjI=",
        '{"auth": {"token": "eyJhbGciOiJI.eyJz.c2ln"}, "name": "pin", "value": 1234',
        "run --api-key sk_live_0123456789abcdef -----BEGIN PRIVATE KEY-----",
    ),
}
