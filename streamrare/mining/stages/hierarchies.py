"""Minimal rare itemsets over partially ordered values: taxonomies and numeric intervals."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np

from streamrare.common.arrays import FloatArray, IntArray
from streamrare.common.errors import ConfigError
from streamrare.common.records import Item
from streamrare.mining.search.itemset_batch import ItemsetBatches
from streamrare.mining.search.selectors import list_selectors
from streamrare.mining.search.transactions import TransactionSet
from streamrare.mining.stages import encodings, generators, scopes
from streamrare.model.windowed_stream import WindowedStream


class ItemHierarchy:
    """Generalized items (ancestors of values, and numeric bounds), with the parent of each item."""

    def __init__(self) -> None:
        self.events_by_item: dict[Item, IntArray] = {}
        self.parents: dict[Item, Item] = {}
        self.bounds: dict[Item, tuple[float, float]] = {}
        """The (low, high) of each bound. Two are contradictory if a low is >= the other's high."""

    def add_ancestors(self, transactions: TransactionSet, parents: Mapping[str, str]) -> None:
        """Add each ancestor that `parents` (selector to value) defines. Raise ConfigError on a
        cycle.
        """
        generation = {
            transactions.items[item_id]: transactions.get_events_with_item(item_id)
            for item_id in transactions.rank_items().tolist()
        }
        for _ in range(len(parents) + 1):
            children = generation
            generation = {}
            for child, events in children.items():
                if (value := _get_parent_value(child, parents)) is not None:
                    parent = self.parents[child] = Item(child.field, value)
                    generation[parent] = np.append(generation.get(parent, events[:0]), events)
            for parent, events in generation.items():
                self.events_by_item[parent] = np.append(
                    self.events_by_item.get(parent, events[:0]), events
                )
        if generation:
            raise ConfigError(f"parents: the ancestors of {min(generation)} form a cycle")

    def add_bounds(self, field: str, numbers: FloatArray, max_cuts: int) -> None:
        """Add bounds at each distinct value of `numbers` [event], or at `max_cuts` quantiles."""
        present = numbers[~np.isnan(numbers)]
        if len(cuts := np.unique(present)) > max_cuts:
            cuts = np.unique(np.quantile(present, np.linspace(0, 1, max_cuts), method="lower"))
        step = float((present == np.round(present)).all())
        sign = "=" if step else ""
        lower_bounds = [
            (f">{sign}{cut + step:.15g}", cut + step, np.inf, numbers > cut) for cut in cuts[:-1]
        ]
        upper_bounds = [
            (f"<{sign}{cut - step:.15g}", -np.inf, cut, numbers < cut) for cut in cuts[:0:-1]
        ]
        for chain in (lower_bounds, upper_bounds):
            items = [Item(field, text) for text, *_ in chain]
            self.parents.update(zip(items[1:], items, strict=False))
            for item, (_, low, high, is_within) in zip(items, chain, strict=True):
                self.events_by_item[item] = np.flatnonzero(is_within)
                self.bounds[item] = (low, high)


def mine_minimal_rare_generalized(
    stream: WindowedStream,
    ordered: Sequence[str] | None,
    parents: Mapping[str, str],
    cuts: int,
    only: Sequence[str],
    without: Sequence[str],
    min_count: int,
    max_size: int | None,
    limit: int,
) -> ItemsetBatches:
    """Yield the rare itemsets that become frequent if any item is removed or generalized one step.

    `ordered` names the numeric fields, by default those with the role "number", and `cuts` limits
    their cut points. Contradictory itemsets are omitted.
    """
    original = scopes.select_items(encodings.encode_items(stream), only, without)
    hierarchy = ItemHierarchy()
    if ordered is None:
        present = {original.items[item_id].field for item_id in original.rank_items().tolist()}
        ordered = [
            field for field in stream.schema.list_fields_with_role("number") if field in present
        ]
    if parents:
        hierarchy.add_ancestors(original, parents)
    for field in ordered:
        hierarchy.add_bounds(field, encodings.read_numbers(stream, field), cuts)
    transactions = encodings.replace_fields(original, ordered, hierarchy.events_by_item)

    id_by_item = {item: item_id for item_id, item in enumerate(transactions.items)}
    parent_by_item = np.array(
        [id_by_item[hierarchy.parents.get(item, item)] for item in transactions.items], np.int32
    )
    low, high = np.reshape(
        [hierarchy.bounds.get(item, (np.nan,) * 2) for item in transactions.items], (-1, 2)
    ).T
    fields = sorted({item.field for item in transactions.items})
    field_by_item = transactions.field_by_item
    is_exclusive = np.array(
        [field not in ordered and original.is_single_valued(field) for field in fields], bool
    )
    for batch in generators.mine_minimal_rare(transactions, min_count, max_size, limit):
        for position_a, position_b in combinations(range(batch.itemset_size), 2):
            a, b = batch.members[:, position_a], batch.members[:, position_b]
            is_empty = np.maximum(low[a], low[b]) >= np.minimum(high[a], high[b])
            is_contradictory = (field_by_item[a] == field_by_item[b]) & (
                is_exclusive[field_by_item[a]] | is_empty
            )
            batch = batch.select_rows(~is_contradictory)
        for position in range(batch.itemset_size):
            generalized = batch.members.copy()
            generalized[:, position] = parent_by_item[generalized[:, position]]
            is_root = generalized[:, position] == batch.members[:, position]
            batch = batch.select_rows(
                is_root | (transactions.bitmaps.count_support(generalized) >= min_count)
            )
        yield batch


def _get_parent_value(item: Item, parents: Mapping[str, str]) -> str | None:
    """Return the parent's value, or None. A field selector matches all values but the parent."""
    value = next((parents[key] for key in list_selectors(item) if key in parents), None)
    return None if value == item.value else value
