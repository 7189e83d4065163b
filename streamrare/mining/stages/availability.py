"""Corrections for absence: items that were not always available, and values not yet observed."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np

from streamrare.common.arrays import FloatArray
from streamrare.common.errors import ConfigError
from streamrare.encoding.value_parsing import parse_timestamp
from streamrare.mining.search.itemset_batch import ItemsetBatches
from streamrare.mining.search.ratios import is_ratio_at_least
from streamrare.mining.search.records import FieldCoverage
from streamrare.mining.search.transactions import TransactionSet
from streamrare.mining.stages import encodings, scopes, thresholds
from streamrare.model.windowed_stream import WindowedStream


def mine_by_adjusted_support(
    stream: WindowedStream,
    min_adjusted_support: float,
    available: Mapping[str, str],
    only: Sequence[str],
    without: Sequence[str],
    min_count: int,
    max_size: int | None,
    limit: int,
) -> ItemsetBatches:
    """Yield itemsets by their support among the events during which all their items were available.

    An item is available from its first occurrence to its last, and throughout its period in
    `available`.
    """
    transactions = scopes.select_items(encodings.encode_items(stream, min_count), only, without)
    window = stream.window
    events, items = transactions.to_pairs()
    first = np.full(len(transactions.items), len(transactions))
    last = np.zeros(len(transactions.items), int)
    np.minimum.at(first, items, events)
    np.maximum.at(last, items, events)
    times = window.times[window.get_row_indices(window.get_seqs())]
    periods = np.array(transactions.resolve_selectors(available, ""))
    for period in available.values():
        if len(period_events := _find_events_in_period(period, times)):
            np.minimum(first, period_events[0], out=first, where=periods == period)
            np.maximum(last, period_events[-1], out=last, where=periods == period)
    for batch in thresholds.mine_frequent(transactions, min_count, max_size, limit):
        available_counts = last[batch.members].min(axis=1) - first[batch.members].max(axis=1) + 1
        batch = batch.with_columns(
            available=available_counts, adjusted_support=batch.counts / available_counts
        )
        yield batch.select_rows(
            is_ratio_at_least(batch.counts, available_counts, min_adjusted_support)
        )


def _find_events_in_period(period: str, times: FloatArray) -> np.ndarray:
    """Return the indices of the `times` in `period`, written FROM/UNTIL with both optional."""
    start, slash, end = period.partition("/")
    low = parse_timestamp(start) if start else -math.inf
    high = parse_timestamp(end) if end else math.inf
    if not (slash and low < high):
        raise ConfigError(f"available: {period!r} is not FROM/UNTIL, such as 2026-01-01/2026-03-01")
    if len(times) and np.isnan(times).all():
        raise ConfigError("available needs event times; set time_field")
    return np.flatnonzero((low <= times) & (times < high))


def estimate_unseen_values(transactions: TransactionSet) -> Iterator[FieldCoverage]:
    """Yield Chao's estimate for each field, from the values that occur once and twice."""
    present = np.flatnonzero(transactions.counts).tolist()
    for field, items in groupby(present, lambda item: transactions.items[item].field):
        counts = transactions.counts[list(items)]
        singletons = int((counts == 1).sum())
        doubletons = int((counts == 2).sum())
        unseen = (
            singletons**2 / (2 * doubletons) if doubletons else singletons * (singletons - 1) / 2
        )
        has_field = transactions.flag_events_with_any(transactions.flag_field_items(field))
        missing = np.count_nonzero(~has_field) / len(transactions)
        yield FieldCoverage(field, len(counts), unseen, float(missing))
