"""Columnar flattening gives the same items as row-by-row flattening."""

import random
from collections import OrderedDict
from datetime import date
from types import MappingProxyType

import numpy as np
import pytest

from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.encoding.flatten.columnar import flatten_by_column
from streamrare.encoding.flatten.flattener import EventFlattener
from streamrare.encoding.interner import InternedItems, ValueInterner
from streamrare.encoding.size_limits import MAX_DEPTH

SCALARS = [0, 1, True, False, 1.0, 2.5, "1", "true", "", "x", None, float("nan"), date(2020, 1, 2)]


class HashableRecord(OrderedDict):
    def __hash__(self):
        return 0


def generate_value(rng, depth):
    if depth > 3 or rng.random() < 0.5:
        return rng.choice(SCALARS)
    if rng.random() < 0.6:
        return generate_record(rng, depth + 1)
    return rng.choice([list, tuple])(
        generate_value(rng, depth + 1) for _ in range(rng.randrange(4))
    )


def generate_record(rng, depth):
    keys = rng.choice(["ab", "ab", "ba", "abc", "defgh", "", rng.sample("abcdefghijk", 2)])
    return {key: generate_value(rng, depth) for key in keys}


def build_nested_event(levels, wrap, value):
    for _ in range(levels):
        value = wrap(value)
    return {"a": value}


def get_sorted_items(batch):
    return [{field: sorted(texts) for field, texts in event.items()} for event in batch]


def assert_matches_row_by_row(events):
    batch, reject_reasons = BatchEncoder().encode(events)
    single_results = [BatchEncoder().encode([event]) for event in events]
    assert get_sorted_items(batch) == [
        event_items
        for single_batch, _ in single_results
        for event_items in get_sorted_items(single_batch)
    ]
    assert reject_reasons == {
        index: reasons[0] for index, (_, reasons) in enumerate(single_results) if reasons
    }


@pytest.mark.parametrize("seed", range(6))
def test_random_records_match_row_by_row(seed):
    rng = random.Random(seed)
    events = [generate_record(rng, 0) for _ in range(rng.choice([40, 1500]))]
    rows = flatten_by_column(events, EventFlattener(ValueInterner(InternedItems())))
    assert len(rows.is_retraction) == len(events)
    assert_matches_row_by_row(events)


@pytest.mark.parametrize("common_value", [1, {"b": 1}, [1, 2]], ids=repr)
@pytest.mark.parametrize(
    "unusual_value",
    [
        MappingProxyType({"c": 1}),
        HashableRecord(c=1),
        frozenset([3]),
        np.array([4, 5]),
        bytearray(b"unreadable"),
        {},
        [],
    ],
    ids=lambda unusual_value: type(unusual_value).__name__,
)
def test_one_unusual_value_matches_row_by_row(common_value, unusual_value):
    assert_matches_row_by_row(
        [{"a": unusual_value if index == 20 else common_value} for index in range(50)]
    )


@pytest.mark.parametrize("levels", [MAX_DEPTH, MAX_DEPTH + 1])
@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: {"a": v}], ids=["arrays", "records"])
@pytest.mark.parametrize("leaf", [1, date(2020, 1, 2)], ids=str)
def test_depth_limit_matches_row_by_row(levels, wrap, leaf):
    assert_matches_row_by_row([build_nested_event(levels, wrap, leaf)] * 40)


def test_only_the_cyclic_event_is_rejected():
    order = {"lines": []}
    order["lines"] += [{"sku": n, "order": order} for n in range(40)]
    batch, reject_reasons = BatchEncoder().encode([{"lines": [{"sku": 1}]}] * 39 + [order])
    assert (len(batch), reject_reasons) == (39, {39: "nested more than 64 levels deep"})


def test_equal_keys_of_different_types_match_row_by_row():
    assert_matches_row_by_row(
        [{"m": {1: "x"}}] * 40 + [{"m": {True: "x"}}, {"m": {1.0: "x", "z": 1}}]
    )


def test_empty_events_match_row_by_row():
    assert_matches_row_by_row([{}] * 40)
    assert_matches_row_by_row([{"a": {}}] * 40 + [{"a": None}] * 40)
