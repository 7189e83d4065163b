"""Stages that filter, bound and rank the results of a search."""

from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from streamrare.mining.search.itemset_batch import ItemsetBatch, ItemsetBatches
from streamrare.mining.search.measures import add_measures, compute_measure
from streamrare.mining.search.significance import is_significant


def filter_rare(results: ItemsetBatches, rare_below: int | None) -> ItemsetBatches:
    """Keep the results with a count below `rare_below`, or all if it is None."""
    if rare_below is None:
        return results
    return (batch.select_rows(batch.counts < rare_below) for batch in results)


def filter_significant(results: ItemsetBatches, max_p_value: float | None) -> ItemsetBatches:
    """Keep the itemsets whose rarest item co-occurs significantly with the rest (Fisher's test)."""
    for batch in results:
        if max_p_value is None or batch.itemset_size == 1:
            yield batch
            continue
        transactions = batch.transactions
        members = batch.members
        is_rarest = (
            np.arange(batch.itemset_size) == transactions.counts[members].argmin(axis=1)[:, None]
        )
        rest_counts = transactions.bitmaps.count_support(
            members[~is_rarest].reshape(len(batch), batch.itemset_size - 1)
        )
        rarest_counts = transactions.counts[members[is_rarest]]
        yield batch.select_rows(
            is_significant(batch.counts, rarest_counts, rest_counts, len(transactions), max_p_value)
        )


def select_results(
    results: ItemsetBatches,
    measures: Sequence[str],
    at_least: Mapping[str, float],
    at_most: Mapping[str, float],
    rank_by: str | None,
    top: int | None,
) -> Iterator[Any]:
    """Add `measures`, apply the bounds `at_least` and `at_most`, and keep the `top` by `rank_by`.

    Yields batches, or single records if the results are ranked.
    """
    measure_names = [*measures, *at_least, *at_most, *filter(None, [rank_by])]
    bounded = (
        _filter_by_bounds(add_measures(batch, *measure_names), at_least, at_most)
        for batch in results
    )
    nonempty = filter(len, bounded)
    return _rank_results(nonempty, rank_by or "count", top) if rank_by or top else nonempty


def _filter_by_bounds(
    batch: ItemsetBatch, at_least: Mapping[str, float], at_most: Mapping[str, float]
) -> ItemsetBatch:
    masks = [batch[name] >= bound for name, bound in at_least.items()]
    masks += [batch[name] <= bound for name, bound in at_most.items()]
    return batch.select_rows(np.all(masks, axis=0)) if masks else batch


def _rank_results(results: ItemsetBatches, name: str, top: int | None) -> Iterator[Any]:
    """Yield records by descending measure `name` (p-values ascend), then count, then size."""
    best: list[tuple[tuple[Any, ...], Any]] = []
    cutoff = (np.inf, 0)
    for batch in results:
        keys = compute_measure(batch, name) * (1.0 if name == "p_value" else -1.0)
        keys[np.isnan(keys)] = np.inf
        is_candidate = (keys < cutoff[0]) | (keys == cutoff[0]) & (-batch.counts <= cutoff[1])
        size = batch.itemset_size
        records = batch.select_rows(is_candidate).to_records()
        best += (
            ((key, -record.count, size, record.identity), record)
            for key, record in zip(keys[is_candidate].tolist(), records, strict=True)
        )
        if top and len(best) >= 2 * top:
            best = sorted(best, key=itemgetter(0))[:top]
            cutoff = best[-1][0][:2]
    yield from map(itemgetter(1), sorted(best, key=itemgetter(0))[:top])
