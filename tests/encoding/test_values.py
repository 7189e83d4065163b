"""Conversion of event values to items, numbers and timestamps."""

import datetime
import decimal
import math

import numpy as np
import pandas as pd
import pytest

from streamrare import InputError, Monitor, mine
from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.encoding.canonical_text import to_canonical_text
from streamrare.encoding.value_parsing import parse_number, parse_timestamp, parse_timestamps


def count_items(events, **options):
    patterns = mine("frequent", events, exact_values=True, max_size=1, min_count=1, **options)
    return {str(pattern.items[0]): pattern.count for pattern in patterns}


@pytest.mark.parametrize("order", [1, -1])
def test_equal_numbers_are_one_item_and_differ_from_booleans(order):
    values = [
        1,
        1.0,
        "1",
        True,
        "01",
        0,
        False,
        "",
        2.5,
        "2.5",
        np.int64(1),
        decimal.Decimal("2.50"),
    ]
    expected = {"v=1": 4, "v=true": 1, "v=01": 1, "v=0": 1, "v=false": 1, "v=": 1, "v=2.5": 3}
    assert count_items([{"v": value} for value in values[::order]]) == expected


def test_large_integers_stay_distinct():
    assert len(count_items([{"v": 2**64 + 1}, {"v": 2**64 + 2}, {"v": 1e300}])) == 3


def test_null_and_nan_are_absent():
    assert count_items([{"v": None, "w": "a"}, {"v": float("nan")}, {}]) == {"w=a": 1}


def test_nested_keys_join_with_dots():
    events = [{"a.b": {"c": 1}}, {"a": {"b": {"c": 1}}, "a.b.c": 1}]
    assert count_items(events) == {"a.b.c=1": 2}


def test_an_array_gives_each_distinct_element():
    events = [
        {"tags": ["x", "y", "x", None, ["z"]]},
        {"tags": ("x",)},
        {"lines": [{"sku": 1}, {"sku": 2}]},
    ]
    assert count_items(events) == {
        "tags=x": 2,
        "tags=y": 1,
        "tags=z": 1,
        "lines.sku=1": 1,
        "lines.sku=2": 1,
    }


def test_baskets_of_numbers_are_never_binned():
    baskets = [[n % 300, n % 7 + 0.5] for n in range(3000)]
    assert len(mine("frequent", baskets, min_count=1, max_size=1)) == 307


def test_a_data_frame_preserves_integers_and_drops_missing_cells():
    frame = pd.DataFrame({"id": [2**60 + 1, 2**60 + 1], "x": [0.5, None]})
    frame["day"] = [datetime.datetime(2027, 1, 2), pd.NaT]
    assert count_items(frame) == {f"id={2**60 + 1}": 2, "x=0.5": 1, "day=2027-01-02T00:00:00": 1}


def build_nested_event(depth):
    event = {"v": 1}
    for _ in range(depth):
        event = {"in": event}
    return event


@pytest.mark.parametrize(
    "invalid_event",
    [42, "text", None, build_nested_event(100), {"v": "\ud800"}, {"v": bytearray(1)}],
)
def test_an_invalid_event_is_counted_logged_and_skipped(invalid_event, caplog):
    monitor = Monitor(min_count=1)
    monitor.update([{"v": "a"}, invalid_event, {"v": "a"}])
    assert [(str(*p.items), p.count) for p in monitor.frequent()] == [("v=a", 2)]
    assert (monitor.summary().events, monitor.summary().rejected) == (2, 1)
    assert "index 1" in caplog.text


def test_update_with_a_single_dict_raises_input_error():
    with pytest.raises(InputError, match="a list of events"):
        Monitor().update({"v": "a"})


def test_a_delete_that_matches_nothing_is_counted():
    monitor = Monitor(key="id")
    monitor.update([{"id": 1, "v": "a"}, {"id": 1, "v": "b"}, {"id": 2, "v": "b"}])
    monitor.delete([{"id": 2}, {"id": 3}])
    assert (monitor.summary().in_window, monitor.summary().unmatched_deletes) == (1, 1)


def test_long_decimals_stay_distinct():
    values = [decimal.Decimal(f"12345678901234567.{n}0") for n in (1, 2)]
    assert set(count_items([{"v": value} for value in values])) == {
        "v=12345678901234567.1",
        "v=12345678901234567.2",
    }


@pytest.mark.parametrize(
    "text",
    [
        "2027-01-02T09:14:03Z",
        "2027-01-02t09:14:03z",
        "2027-01-02 09:14:03",
        "2027-01-02 09:14:03.000 UTC",
        " 2027-01-02T09:14:03Z ",
        "2027-01-02 10:14:03+01",
        "2027-01-02 10:14:03 +0100",
        "2027-01-02 10:14:03 +0100 CET",
        "2027-01-02T10:14:03+01:00[Europe/Oslo]",
        "2027/1/2 09:14:03",
        "02.01.2027 09:14:03",
        "20270102091403",
        "[02/Jan/2027:10:14:03 +0100]",
        "Sat, 02 Jan 2027 09:14:03 GMT",
        "1798881243",
        "1798881243000",
        "1798881243000000000",
    ],
)
def test_common_timestamp_formats_parse_to_the_same_time(text):
    assert parse_timestamp(text) == pytest.approx(1798881243, abs=1e-3)


@pytest.mark.parametrize(
    "text", ["01/02/2027", "2027-01-02 09:14:03 CST", "2027-13-02", "10.0.2027", "noon", ""]
)
def test_ambiguous_or_invalid_timestamp_is_nan(text):
    assert np.isnan(parse_timestamp(text))


@pytest.mark.parametrize(
    "text", ["1250.5", "1,250.50", "$1,250.50", "1250,5", "1.250,50 €", "1\u00a0250,5", "1'250.5"]
)
def test_spreadsheet_number_formats_are_parsed(text):
    assert (parse_number(text), parse_number(f"-{text}")) == (1250.5, -1250.5)


@pytest.mark.parametrize("text", ["1,250", "1,2,3", "10.100.100.100", "912 345 678", "$", "inf"])
def test_ambiguous_or_invalid_number_is_nan(text):
    assert np.isnan(parse_number(text))


@pytest.mark.parametrize(
    "texts",
    [
        ["1798761600", "1798761600123", "1798761600123456789", "7", "20270102"],
        ["1798761600", "20270102030405"],
        ["1798761600", ""],
        ["2027-01-02T03:04:05", "2027-01-02 03:04:05.25", "0001-01-01T00:00:00"],
        ["2027-01-02T03:04:05", "2027-01-02T03:04:05+02:00"],
        ["2027-01-02", "20270102"],
    ],
)
def test_bulk_timestamp_parsing_matches_scalar_parsing(texts):
    assert parse_timestamps(texts).tolist() == pytest.approx(
        list(map(parse_timestamp, texts)), 0, 0, nan_ok=True
    )


@pytest.mark.parametrize(
    "column",
    [
        [n / 4 - 20 for n in range(300)],
        [n % 40 / 4 for n in range(300)],
        [math.nan, math.inf, 1e21, 1e-30, -1e-30, *(n / 8 for n in range(20))],
        [n % 40 - 3 for n in range(300)],
    ],
)
def test_bulk_canonical_texts_match_scalar_ones(column):
    encoder = BatchEncoder()
    for values in column, [True, False] * 10, column:
        batch, _ = encoder.encode([{"a": value} for value in values])
        assert list(batch) == [
            {} if to_canonical_text(v) is None else {"a": [to_canonical_text(v)]} for v in values
        ]
