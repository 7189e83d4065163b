"""A data frame that is encoded by column gives the same items as its rows as dicts."""

import datetime as dt
import random
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamrare import Monitor
from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.encoding.encoded_batch import EncodedBatch
from streamrare.encoding.tables.columns import DenseEncodedBatch
from streamrare.encoding.tables.data_frames import to_events
from streamrare.river_estimator import RareDetector

NOON = dt.datetime(2027, 1, 2, 12)
FLAT_COLUMNS = {
    "text": ["007", "", None, "Åre", "007"],
    "whole": [2**60 + 1, 0, 1, -5, 2**60 + 1],
    "amount": [1.0, 0.1, float("nan"), -0.0, 1e300],
    "flag": [True, False, None, True, True],
    "naive": [NOON, NOON.replace(microsecond=5000), None, NOON, dt.datetime(1960, 1, 1)],
    "utc": [NOON.replace(second=n, microsecond=n, tzinfo=dt.UTC) for n in range(5)],
    "price": [Decimal("2.50"), Decimal("3.00"), None, Decimal("12345678901234567.89"), None],
    "blob": [b"text", b"\xff\x00", None, b"", b"text"],
    "nothing": [None] * 5,
}
FRAME_CONSTRUCTORS = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}
for_each_library = pytest.mark.parametrize(
    "create_frame", FRAME_CONSTRUCTORS.values(), ids=FRAME_CONSTRUCTORS
)


def get_items_by_row(events):
    batch = BatchEncoder().encode(events)[0]
    (starts, codes, _), (fields, field_ids, texts, hashes) = batch.rows[:3], batch.items[:4]
    return [
        {(fields[field_ids[code]], texts[code], hashes[code]) for code in row if code >= 0}
        for row in np.split(codes, starts[1:-1])
    ]


def to_rows(columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@for_each_library
def test_flat_columns_give_the_texts_and_hashes_of_dicts(create_frame):
    events = to_events(create_frame(FLAT_COLUMNS))
    assert isinstance(events, DenseEncodedBatch)
    assert (
        get_items_by_row(events)
        == get_items_by_row(to_rows(FLAT_COLUMNS))
        == get_items_by_row(list(events))
    )


def test_pandas_extension_types_give_canonical_texts():
    times = pd.to_datetime(["2027-01-02 00:00:00.000000001", None, "2027-07-02 00:00:00.0"])
    frame = pd.DataFrame(
        {
            7: pd.Categorical(["a", None, "b"], ["unused", "b", "a"]),
            "nullable": pd.array([1, None, 2**62 + 1], "Int64"),
            "backed": pd.array([1.5, None, 2], "float64[pyarrow]"),
            "single": np.array([0.1, 2, np.nan], np.float32),
            "nanos": times,
            "oslo": times.tz_localize("Europe/Oslo"),
        }
    )
    rows = [
        {name: cell for name, cell in row.items() if not pd.isna(cell)}
        for row in frame.astype(object).to_dict("records")
    ]
    assert isinstance(events := to_events(frame), DenseEncodedBatch)
    assert get_items_by_row(events) == get_items_by_row(rows)


def test_arrow_chunks_dictionaries_and_structs_are_encoded_by_column():
    first = pa.table({"d": pa.array(["a", None]).dictionary_encode(), "s": [{"x": {"y": 1}}, None]})
    second = pa.table({"d": pa.array(["b", "a"]).dictionary_encode(), "s": [{"x": None}, None]})
    table = pa.concat_tables([first, second.cast(first.schema)])
    assert isinstance(events := to_events(table), DenseEncodedBatch)
    assert get_items_by_row(events) == get_items_by_row(table.to_pylist())


@for_each_library
def test_lists_give_an_item_for_each_element(create_frame):
    columns = {"tags": [["a", "b"], [], None], "n": [1, 2, 3]}
    assert get_items_by_row(to_events(create_frame(columns))) == get_items_by_row(to_rows(columns))


def generate_type(rng, depth=0):
    if depth > 3 or rng.random() < 0.3:
        return rng.choice([pa.string(), pa.int64(), pa.float64(), pa.bool_()])
    if rng.random() < 0.5:
        return rng.choice([pa.list_, pa.large_list])(generate_type(rng, depth + 1))
    return pa.struct({name: generate_type(rng, depth + 1) for name in rng.sample("abc", 2)})


def generate_value(rng, arrow_type):
    if rng.random() < 0.2:
        return None
    if pa.types.is_struct(arrow_type):
        return {field.name: generate_value(rng, field.type) for field in arrow_type}
    if arrow_type.num_fields:
        return [generate_value(rng, arrow_type.value_type) for _ in range(rng.randrange(3))]
    return pa.scalar(rng.randrange(3)).cast(arrow_type).as_py()


@pytest.mark.parametrize("convert", [pa.table, pl.from_arrow], ids=["arrow", "polars"])
def test_nested_columns_match_their_rows(convert):
    for rng in map(random.Random, range(100)):
        schema = pa.schema({name: generate_type(rng) for name in "xyz"})
        rows = [{f.name: generate_value(rng, f.type) for f in schema} for _ in range(12)]
        chunks = [pa.Table.from_pylist(part, schema) for part in (rows[:5], rows[5:])]
        start = rng.randrange(12)
        assert isinstance(
            events := to_events(convert(pa.concat_tables(chunks))[start:]), EncodedBatch
        )
        assert get_items_by_row(events) == get_items_by_row(rows[start:])


def test_children_of_a_null_cell_are_absent():
    null_mask = pa.array([False, True])
    lists = pa.ListArray.from_arrays([0, 1, 3], ["a", "b", "c"], mask=null_mask)
    records = pa.StructArray.from_arrays([pa.array([[1], [2]])], ["n"], mask=null_mask)
    pairs = pa.FixedSizeListArray.from_arrays(pa.array([1, 2, 3, 4]), 2, mask=null_mask)
    table = pa.table({"lists": lists, "records": records, "pairs": pairs})
    expected = get_items_by_row([{"lists": "a", "records.n": 1, "pairs": [1, 2]}, {}])
    assert get_items_by_row(to_events(table)) == expected
    frame = pl.from_arrow(table).with_columns(pl.col("pairs").arr.to_list())
    assert get_items_by_row(to_events(frame)) == expected


def test_the_keys_of_a_map_are_fields():
    table = pa.table({"m": pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int64()))})
    assert get_items_by_row(to_events(table)) == get_items_by_row([{"m.k": 1}, {}])


def test_true_is_distinct_from_one_in_a_mixed_column():
    columns = {"v": [1, True, "1", 1.0]}
    assert get_items_by_row(to_events(pd.DataFrame(columns))) == get_items_by_row(to_rows(columns))


@for_each_library
def test_an_empty_frame_has_no_events(create_frame):
    assert list(to_events(create_frame(FLAT_COLUMNS)[:0])) == []


@for_each_library
@pytest.mark.parametrize("has_lists", [False, True])
def test_a_frame_alerts_scores_and_deletes_as_its_rows_do(create_frame, has_lists):
    columns = {
        "id": [f"e{n}" for n in range(40_001)],
        "bin": [f"b{n % 7}" for n in range(40_000)] + ["b1"],
        "country": [f"c{n % 7}" for n in range(40_000)] + ["c2"],
        **({"tags": [["x", "y", "z"][: n % 4] for n in range(40_001)]} if has_lists else {}),
    }
    frame_monitor, row_monitor, frame, rows = (
        Monitor(),
        Monitor(),
        create_frame(columns),
        to_rows(columns),
    )
    assert frame_monitor.update(frame) == row_monitor.update(rows) != []
    frame_monitor.delete(frame[-3:])
    assert (frame_monitor.summary().in_window, frame_monitor.summary().unmatched_deletes) == (
        39_998,
        0,
    )
    detector = RareDetector()
    detector.learn_many(frame[:2000])
    assert detector.score_many(frame[-5:]).tolist() == list(map(detector.score_one, rows[-5:]))
