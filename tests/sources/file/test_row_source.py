"""Parquet and Avro files."""

import datetime as dt
import os
from decimal import Decimal

import fastavro
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamrare import mine
from streamrare.common.errors import InputError
from streamrare.encoding.encoded_batch import EncodedBatch
from streamrare.sources import open_source
from tests.sources.helpers import get_events, get_numbers, read_batches, round_trip_cursor

SCHEMA = {"type": "record", "name": "Row", "fields": [{"name": "n", "type": "string"}]}


def write_rows(path, numbers):
    rows = [{"n": str(n)} for n in numbers]
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=25)
    else:
        with path.open("wb") as file:
            fastavro.writer(file, SCHEMA, rows, codec="deflate", sync_interval=70)


@pytest.fixture(params=["a.parquet", "a.avro"])
def path(request, tmp_path, monkeypatch):
    monkeypatch.setattr("streamrare.sources.formats.parquet.BATCH_ROWS", 10)
    monkeypatch.setattr("streamrare.sources.formats.avro_file.BATCH_RECORDS", 10)
    write_rows(tmp_path / request.param, range(60))
    return tmp_path / request.param


def mine_counts(data):
    patterns = mine("frequent", data, exact_values=True, max_size=2, min_count=1)
    return {pattern.items: pattern.count for pattern in patterns}


def test_parquet_is_encoded_and_equals_the_same_data_in_csv(tmp_path):
    frame = pd.DataFrame({"zip": ["007", None, "007"], "n": [1, 2, 2], "x": [0.5, None, 2.5]})
    frame.set_axis([5, 3, 9]).to_parquet(tmp_path / "a.parquet")
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert isinstance(read_batches(tmp_path / "a.parquet")[0].events, EncodedBatch)
    assert mine_counts(tmp_path / "a.parquet") == mine_counts(tmp_path / "a.csv")


def test_nested_parquet_values_become_json_types(tmp_path):
    lines = [[{"price": Decimal("2.50"), "day": dt.date(2027, 1, 2)}]]
    tags = pa.array([[("k", "v")]], pa.map_(pa.string(), pa.string()))
    pq.write_table(pa.table({"lines": lines, "tags": tags, "s": ["x"]}), tmp_path / "a.parquet")
    assert get_events(read_batches(tmp_path / "a.parquet")) == [
        {"lines": [{"price": "2.5", "day": "2027-01-02"}], "tags": {"k": "v"}, "s": "x"}
    ]


def test_a_file_resumes_after_any_batch(path):
    batches = read_batches(path)
    assert len(batches) >= 6
    for batch_count, batch in enumerate(batches, 1):
        resumed = batches[:batch_count] + read_batches(path, cursor=round_trip_cursor(batch.cursor))
        assert get_numbers(resumed) == list(map(str, range(60)))
        assert [
            position["row"] for resumed_batch in resumed for position in resumed_batch.positions
        ] == list(range(1, 61))


def test_a_replaced_file_is_read_from_its_start(path):
    cursor = read_batches(path)[0].cursor
    write_rows(path, range(100, 160))
    with open_source(str(path), cursor=cursor) as source:
        assert source.fraction == 0
        assert len(get_events(source)) == 60
        assert (source.problems["file_replaced"], source.fraction) == (1, 1)


def test_a_corrupt_file_raises_with_the_row_number(path):
    data = path.read_bytes()
    path.write_bytes(data[:200] + b"\xff" * 100 + data[300:])
    with pytest.raises(InputError, match=r"after row \d+: not \w+ data, or damaged"):
        read_batches(path)


@pytest.mark.parametrize("codec", ["null", "deflate", "bzip2", "xz", "snappy", "zstandard"])
def test_each_avro_codec_is_read(tmp_path, codec):
    rows = [{"n": os.urandom(50).hex()} for _ in range(3000)]
    with (tmp_path / "a.avro").open("wb") as file:
        fastavro.writer(file, SCHEMA, rows, codec=codec, sync_interval=200_000)
    assert get_events(read_batches(tmp_path / "a.avro")) == rows


def test_a_row_file_cannot_be_followed(path):
    with pytest.raises(InputError, match="needs a whole file"):
        open_source(str(path), follow=True)


def test_the_error_names_a_missing_extra(path, monkeypatch):
    monkeypatch.setattr("streamrare.sources.formats.parser.find_spec", lambda _: None)
    with pytest.raises(InputError, match=rf"pip install '\.\[{path.suffix[1:]}\]'"):
        read_batches(path)
