"""Every flattening path rejects only the oversized event, in bounded memory and time."""

import json
import pickle
import sys

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamrare.common.errors import InputError
from streamrare.encoding import size_limits
from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.encoding.flatten.tuples import TupleBatch
from streamrare.encoding.size_limits import (
    MAX_FIELDS,
    MAX_NAME_LENGTH,
    MAX_VALUES,
    measure_text_bytes,
)
from streamrare.encoding.tables.data_frames import to_events
from streamrare.river_estimator import RareDetector
from tests.capped import linux_only, run_script


def build_record(key_count, prefix="f"):
    return {f"{prefix}{index}": 1 for index in range(key_count)}


LIMITS = {
    "name": (
        lambda excess: {"k" * (MAX_NAME_LENGTH + excess): 1},
        size_limits.NAME_TOO_LONG_MESSAGE,
    ),
    "path": (
        lambda excess: {"k" * (MAX_NAME_LENGTH - 2 + excess): [{"a": 1}]},
        size_limits.NAME_TOO_LONG_MESSAGE,
    ),
    "fields": (
        lambda excess: {"m": build_record(MAX_FIELDS - 1 + excess)},
        size_limits.TOO_MANY_FIELDS_MESSAGE,
    ),
    "values": (
        lambda excess: {"v": [1] * (MAX_VALUES - 1 + excess)},
        size_limits.TOO_MANY_VALUES_MESSAGE,
    ),
}


@pytest.mark.parametrize("limit", LIMITS)
@pytest.mark.parametrize("other_count", [1, 50])
def test_each_limit_is_exact_for_any_batch_size(limit, other_count):
    build_event, reason = LIMITS[limit]
    batch, reject_reasons = BatchEncoder().encode(
        [build_event(0), build_event(1), *[{"a": 1}] * other_count]
    )
    assert (len(batch), reject_reasons) == (1 + other_count, {1: reason})
    assert batch[-1] == {"a": ["1"]}


def test_fields_are_counted_once_across_the_records_of_an_event():
    repeated = {"lines": [build_record(10)] * 5000}
    distinct = {"lines": [build_record(10, f"r{index}_") for index in range(5000)]}
    assert BatchEncoder().encode([repeated, distinct] * 16)[1] == dict.fromkeys(
        range(1, 32, 2), size_limits.TOO_MANY_FIELDS_MESSAGE
    )


def test_baskets_and_flat_rows_have_the_same_limits():
    assert BatchEncoder().encode([["a"]] * 40 + [["a"] * (MAX_VALUES + 1)])[1] == {
        40: size_limits.TOO_MANY_VALUES_MESSAGE
    }
    rows = TupleBatch(["a", "k" * 2000], [(1, None)] * 40 + [(1, 1)])
    assert BatchEncoder().encode(rows)[1] == {40: size_limits.NAME_TOO_LONG_MESSAGE}


@pytest.mark.parametrize("convert", [pa.table, pl.DataFrame, pd.DataFrame])
@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("k" * 2000, "x", size_limits.NAME_TOO_LONG_MESSAGE),
        ("k" * 1020, {"nested": 1}, size_limits.NAME_TOO_LONG_MESSAGE),
        ("m", build_record(MAX_FIELDS + 1), size_limits.TOO_MANY_FIELDS_MESSAGE),
        ("v", [1] * (MAX_VALUES + 1), size_limits.TOO_MANY_VALUES_MESSAGE),
    ],
    ids=["name", "path", "fields", "values"],
)
def test_a_frame_loses_only_its_oversized_row(convert, name, value, reason):
    frame = convert({"a": ["x", "y", "z"], name: [None, value, None]})
    batch, reject_reasons = BatchEncoder().encode(to_events(frame))
    assert (list(batch), reject_reasons) == ([{"a": ["x"]}, {"a": ["z"]}], {1: reason})


def test_a_frame_with_too_many_columns_is_an_error():
    with pytest.raises(InputError, match="20,001 columns, and the limit is 20,000"):
        to_events(pd.DataFrame([range(MAX_FIELDS + 1)]))


@pytest.mark.parametrize("limit", LIMITS)
def test_the_detector_rejects_an_oversized_event(limit):
    build_event, reason = LIMITS[limit]
    with pytest.raises(InputError, match=reason):
        RareDetector().score_one(build_event(1))


@pytest.mark.parametrize("character", "aéж中😀")
def test_a_text_is_measured_as_the_interpreter_stores_it(character):
    text = character + "a" * 1000 + character * 1000
    pickle.dumps(text)  # This caches its UTF-8 form.
    assert measure_text_bytes(text) == pytest.approx(
        sys.getsizeof(text) - sys.getsizeof(""), abs=32
    )


OVERSIZED_SCRIPT = """
import json, sys
import pyarrow as pa
from streamrare import Monitor
from streamrare.encoding.tables.data_frames import to_events
from streamrare.common.records import Batch
from streamrare.sources import open_source

def print_outcome(batches):
    monitor = Monitor()
    rejects = [reject for batch in batches for reject in monitor.process(batch).rejects]
    print(monitor.event_count, *{reject.reason for reject in rejects})

ordinary = [{"a": index % 3} for index in range(50)]
long_key = {"k" * 1_000_000: {f"f{index}": 1 for index in range(5000)}}
wide = {f"f{index}": 1 for index in range(500_000)}
wide_nested = {f"r{row}": {f"f{index}": 1 for index in range(500)} for row in range(1000)}
shared = [1]
for _ in range(50):
    shared = [shared, shared]
frames = [
    pa.table({"a": [1, 2], name: [None, value]})
    for name, value in (*long_key.items(), ("v", list(range(3_000_000))))
]
Monitor().update(ordinary)
to_events(pa.table({"a": [[{"b": 1}]]}))
apply_caps(mebibytes=200, cpu_seconds=10)
for event in long_key, wide, wide_nested, {"a": shared}:
    print_outcome([Batch([event]), Batch([*ordinary, event])])
print_outcome([Batch([long_key] * 40)])
for frame in frames:
    print_outcome([Batch(to_events(frame))])
for path in sys.argv[1:]:
    with open_source(path) as source:
        print_outcome(source)
"""


@linux_only
def test_oversized_events_are_rejected_under_caps_on_memory_and_time(tmp_path, monkeypatch):
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "system")
    long_key = {"k" * 1_000_000: build_record(5000)}
    (tmp_path / "e.jsonl").write_text("\n".join(map(json.dumps, [{"a": 1}, long_key, {"a": 2}])))
    (tmp_path / "e.csv").write_text(f"a,{'k' * 100_000}\nx,y\n" + "x,\n" * 300 + "x,y\n" * 3000)
    table = pa.table({"a": [1, 2], "k" * 2000: [None, build_record(100)]})
    pq.write_table(table, tmp_path / "e.parquet")
    paths = [tmp_path / f"e.{extension}" for extension in ("jsonl", "csv", "parquet")]
    assert run_script(OVERSIZED_SCRIPT, *paths) == [
        f"50 {size_limits.NAME_TOO_LONG_MESSAGE}",
        f"50 {size_limits.TOO_MANY_FIELDS_MESSAGE}",
        f"50 {size_limits.TOO_MANY_FIELDS_MESSAGE}",
        f"50 {size_limits.TOO_MANY_VALUES_MESSAGE}",
        f"0 {size_limits.NAME_TOO_LONG_MESSAGE}",
        f"1 {size_limits.NAME_TOO_LONG_MESSAGE}",
        f"1 {size_limits.TOO_MANY_VALUES_MESSAGE}",
        f"2 {size_limits.NAME_TOO_LONG_MESSAGE}",
        f"300 {size_limits.NAME_TOO_LONG_MESSAGE}",
        f"1 {size_limits.NAME_TOO_LONG_MESSAGE}",
    ]


CACHES_SCRIPT = """
from streamrare.encoding.batch_encoder import BatchEncoder

encoder = BatchEncoder()
encoder.encode([{"a": 1}])
apply_caps(mebibytes=60, cpu_seconds=30)
for index in range(8000):
    encoder.encode([{"text": f"😀 {index} " + "x" * 4000}])
for index in range(200):
    encoder.encode([{f"{index}" + "k" * 1_000_000: 1}])
for index in range(600):
    encoder.encode([{f"key {(index + offset) % 2000} " * 10: 1 for offset in range(1000)}])
print("done")
"""


@linux_only
def test_encoder_caches_are_bounded_in_bytes():
    assert run_script(CACHES_SCRIPT) == ["done"]
