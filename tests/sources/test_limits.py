"""Input over a size limit is rejected by a process with limited memory and CPU time."""

import gzip
import json
import os
import subprocess
import sys
from io import BytesIO
from types import SimpleNamespace

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamrare.sources.formats import ParseOptions
from streamrare.sources.formats.jsonl import JsonLinesParser
from streamrare.sources.kafka.parsing import parse_records

MIB = 1 << 20
LIMITED_READER_SCRIPT = """
import resource, sys
import fastavro, numpy, pyarrow.parquet
from streamrare.common.errors import InputError
from streamrare.sources import open_source

with open("/proc/self/statm") as sizes:
    max_bytes = int(sizes.read().split()[5]) * resource.getpagesize() + (200 << 20)
resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, max_bytes))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
for path in sys.argv[1:]:
    events, reason = 0, ""
    try:
        with open_source(path) as source:
            for batch in source:
                events += len(batch.events)
                reason = reason or next((reject.reason for reject in batch.rejects), "")
    except InputError as error:
        reason = error
    print(f"{events} events; {reason}", flush=True)
"""


def build_repeated_gzip(prefix, chunk, repeat_count, suffix=b""):
    """Return concatenated gzip members, which is a fast way to build a huge file."""
    return gzip.compress(prefix) + gzip.compress(chunk) * repeat_count + gzip.compress(suffix)


def build_compressible_block(chunk):
    """Return about 1 MiB whose compression ratio is only a few hundred."""
    return os.urandom(4000).hex().encode() + chunk * (MIB // len(chunk))


def build_parquet(**columns):
    data = BytesIO()
    pq.write_table(pa.table(columns), data, compression="zstd", store_schema=False)
    return data.getvalue()


def build_avro(field_type, encoded):
    """Return a container file of one record, whose field of `field_type` is `encoded`."""
    schema = {"type": "record", "name": "Row", "fields": [{"name": "v", "type": field_type}]}
    writer = fastavro.write.Writer(data := BytesIO(), schema, codec="deflate")
    writer.write_block(SimpleNamespace(num_records=1, bytes_=BytesIO(encoded)))
    writer.flush()
    return data.getvalue()


def nest_in_arrays(schema, depth):
    for _ in range(depth):
        schema = {"type": "array", "items": schema}
    return ["null", schema]


HUGE_LENGTH = b"\x80" * 8 + b"\x20"  # 2**60, as an Avro long
SHARED_TEXT = pa.DictionaryArray.from_arrays([0] * 2000, ["x" * MIB])
CASES = {
    "bomb.jsonl.gz": (
        lambda: build_repeated_gzip(b"", b"\0" * MIB, 10_000),
        "over 500 times its size",
    ),
    "blank.csv.gz": (
        lambda: build_repeated_gzip(b"", b"\n" * MIB, 10_000),
        "over 500 times its size",
    ),
    "line.jsonl.gz": (
        lambda: build_repeated_gzip(
            b'{"a":"', build_compressible_block(b"x"), 220, b'"}\n{"a":1}\n'
        ),
        "1 events; longer than 8 MiB",
    ),
    "element.json.gz": (
        lambda: build_repeated_gzip(b'[{"a":1},{"a":"', build_compressible_block(b"x"), 1000),
        "record 2: a JSON value is longer than 8 MiB",
    ),
    "array.json.gz": (
        lambda: build_repeated_gzip(
            b"[", b'{"a":"%b"},' % build_compressible_block(b"x"), 220, b"{}]"
        ),
        "221 events; ",
    ),
    "deep.json": (lambda: b"[{},%b%b,{}]" % (b"[" * 99_999, b"]" * 99_999), "2 events; nested"),
    "wide.csv": (lambda: b"a," * MIB + b"\n", "the limit is 20,000"),
    "text.parquet": (lambda: build_parquet(v=["x" * 9 * MIB]), "longer than 8 MiB"),
    "shared.parquet": (lambda: build_parquet(v=SHARED_TEXT), "2000 events; "),
    "length.avro": (lambda: build_avro("string", HUGE_LENGTH), "does not match its schema"),
    "nulls.avro": (
        lambda: build_avro({"type": "array", "items": "null"}, HUGE_LENGTH),
        "does not match",
    ),
    "chain.avro": (lambda: build_avro(["null", "Row"], b"\2" * MIB), "nested too deep"),
    "cycle.avro": (lambda: build_avro("Row", b"\0"), "nested too deep"),
    "arrays.avro": (lambda: build_avro(nest_in_arrays("Row", 150), b"\2" * MIB), "nested too deep"),
    "block.avro": (lambda: build_avro("string", bytes(70 * MIB)), "decompresses to over 64 MiB"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit needs Linux")
def test_every_format_enforces_its_size_limits(tmp_path):
    for name, (build_content, _) in CASES.items():
        (tmp_path / name).write_bytes(build_content())
    command = [
        sys.executable,
        "-c",
        LIMITED_READER_SCRIPT,
        *(str(tmp_path / name) for name in CASES),
    ]
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stdout + process.stderr
    outcomes = zip(CASES.items(), process.stdout.splitlines(), strict=True)
    assert {name: line for (name, (_, expected)), line in outcomes if expected not in line} == {}


def test_an_oversized_message_is_rejected_without_parsing():
    values = [json.dumps({"a": "x" * 9 * MIB}).encode(), b"{", b'{"a":1}']
    records = [
        SimpleNamespace(topic="t", partition=0, offset=offset, timestamp=0, key=None, value=value)
        for offset, value in enumerate(values)
    ]
    batch = parse_records(JsonLinesParser("t", ParseOptions()), records)
    assert (batch.events, len(batch.rejects)) == ([{"a": 1}], 2)
    assert str(batch.rejects[0]) == "t partition 0 offset 0: longer than 8 MiB"
