"""Stages that encode a window as a `TransactionSet`, with its own items or with derived ones."""

import math
from collections.abc import Mapping, Sequence
from itertools import repeat

import numpy as np

from streamrare.common.arrays import NONE, FloatArray, IntArray
from streamrare.common.errors import ConfigError
from streamrare.common.records import Item
from streamrare.encoding.value_parsing import parse_number
from streamrare.mining.search.bitmaps import SupportWeights
from streamrare.mining.search.transactions import TransactionSet
from streamrare.model.windowed_stream import WindowedStream

FUZZY_LABELS = {2: ("low", "high"), 3: ("low", "medium", "high")}
DEFAULT_PEAK_QUANTILES = (0.1, 0.5, 0.9)


def encode_items(stream: WindowedStream, min_count: int = 1) -> TransactionSet:
    """Return the window's events, with the items that have a count of at least `min_count`."""
    window = stream.window
    texts = stream.dictionary.texts
    codes: list[int] = []
    items: list[Item] = []
    for field, field_codes in sorted(
        stream.dictionary.group_by_field(stream.rank_items(min_count))
    ):
        sorted_codes = sorted(field_codes.tolist(), key=texts.__getitem__)
        codes += sorted_codes
        items += map(Item, repeat(field), map(texts.__getitem__, sorted_codes))
    id_by_code = np.full(len(window.counts) + 1, NONE, np.int32)  # NONE indexes the last entry.
    id_by_code[codes] = np.arange(len(codes))
    starts = window.starts[window.stored_rows.start : window.stored_rows.stop + 1]
    transactions = TransactionSet(
        starts - starts[0], id_by_code.take(window.items[starts[0] : starts[-1]]), items
    )
    if len(transactions) > window.size:
        is_live = np.zeros(len(transactions), bool)
        is_live[window.get_row_indices(window.get_seqs()) - window.stored_rows.start] = True
        transactions = transactions.select_events(is_live)
    transactions.counts = window.counts[codes]
    return transactions


def read_column(
    stream: WindowedStream, field: str, binned: bool = False
) -> tuple[IntArray, IntArray, list[str]]:
    """Return (events, value indices, value texts) for the cells of `field`, whatever its role.

    With `binned`, a number is replaced by its bin.
    """
    window = stream.window
    dictionary = stream.dictionary
    rows = window.get_encoded_rows(window.get_seqs())
    field_id = dictionary.fields[field].id if field in dictionary.fields else NONE
    cells = np.flatnonzero(dictionary.field_ids[rows.codes] == field_id)
    codes = rows.codes[cells]
    if binned:
        codes = np.where(
            stream.schema.item_by_code[codes] == NONE, codes, stream.schema.item_by_code[codes]
        )
    distinct, values = np.unique(codes, return_inverse=True)
    texts = [dictionary.texts[code] for code in distinct.tolist()]
    return np.searchsorted(rows.starts, cells, "right") - 1, values, texts


def read_numbers(stream: WindowedStream, field: str) -> FloatArray:
    """Return each event's number in `field`: the greatest if it has several, NaN if it has none."""
    events, values, texts = read_column(stream, field)
    numbers = np.full(stream.window.size, np.nan)
    np.fmax.at(numbers, events, np.array(list(map(parse_number, texts)))[values])
    return numbers


def replace_fields(
    transactions: TransactionSet, fields: Sequence[str], added: Mapping[Item, IntArray]
) -> TransactionSet:
    """Remove the items of `fields`, and add each item of `added` to the events that it maps to."""
    is_retained = np.array([item.field not in fields for item in transactions.items], bool)
    events, cells = transactions.select_items(is_retained).to_pairs()
    added_ids = np.repeat(
        np.arange(len(added)) + len(is_retained),
        [len(item_events) for item_events in added.values()],
    )
    events = np.concatenate([events, *added.values()])
    cells = np.append(cells, added_ids)
    return TransactionSet.from_pairs(
        len(transactions), events, cells, [*transactions.items, *added]
    )


def encode_quantities(
    stream: WindowedStream, basket_field: str, item_field: str, quantity_field: str
) -> TransactionSet:
    """Group order lines into transactions by `basket_field`. An item is product=quantity or bin."""
    line_values = np.full((3, stream.window.size), NONE)
    texts = []
    for row, field in enumerate((basket_field, item_field, quantity_field)):
        events, values, names = read_column(stream, field, binned=row == 2)
        is_single = np.bincount(events)[events] == 1
        line_values[row, events[is_single]] = values[is_single]
        texts.append(names)
    basket, product, quantity = line_values[:, (line_values != NONE).all(axis=0)]
    item_keys, cells = np.unique(product * len(texts[2]) + quantity, return_inverse=True)
    items = [
        Item(texts[1][key // len(texts[2])], texts[2][key % len(texts[2])]) for key in item_keys
    ]
    orders, events = np.unique(basket, return_inverse=True)
    return TransactionSet.from_pairs(len(orders), events, cells, items)


def encode_fuzzy(
    stream: WindowedStream, peaks: Mapping[str, Sequence[float]], weights: Mapping[str, float]
) -> TransactionSet:
    """Replace numbers by fuzzy labels, whose membership is 1 at their peak and 0 at adjacent peaks.

    `peaks` defaults to quantiles of each field. Raises ConfigError if a weight is above 1.
    """
    if any(weight > 1 for weight in weights.values()):
        raise ConfigError(
            f"weights: fuzzy weights must be at most 1, not {max(weights.values()):g}"
        )
    memberships: dict[Item, FloatArray] = {}
    for field in sorted({*stream.schema.list_fields_with_role("number"), *peaks}):
        numbers = read_numbers(stream, field)
        if len(present := numbers[~np.isnan(numbers)]):
            field_peaks = peaks.get(field) or np.unique(
                np.quantile(present, DEFAULT_PEAK_QUANTILES, method="lower")
            )
            labels = FUZZY_LABELS.get(len(field_peaks)) or [
                f"about {peak:.12g}" for peak in field_peaks
            ]
            for label, heights in zip(labels, np.eye(len(field_peaks)), strict=True):
                membership = np.where(
                    np.isnan(numbers), 0, np.interp(numbers, field_peaks, heights)
                )
                memberships[Item(field, label)] = membership
    added = {item: np.flatnonzero(membership) for item, membership in memberships.items()}
    transactions = replace_fields(encode_items(stream), [item.field for item in added], added)
    row_by_item = {item: row for row, item in enumerate(memberships)}
    transactions.weights = SupportWeights(
        np.full(len(transactions), 1 / (len(transactions) or math.inf)),
        np.array(transactions.resolve_selectors(weights, 1.0), float),
        np.array([row_by_item.get(item, NONE) for item in transactions.items], np.int64),
        np.array([*memberships.values()], float).reshape(len(memberships), len(transactions)),
    )
    return transactions
