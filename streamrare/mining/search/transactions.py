"""A snapshot of the window as transactions of integer item ids, for stages to recode and filter."""

from bisect import bisect, bisect_left
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Self

import numpy as np
from numpy.typing import NDArray

from streamrare.common.arrays import (
    NONE,
    BoolArray,
    CodeArray,
    FloatArray,
    IntArray,
    select_ragged_rows,
)
from streamrare.common.records import Item
from streamrare.encoding.encoded_batch import BASKET_FIELD
from streamrare.mining.search.bitmaps import ItemBitmaps, SupportWeights, to_rows
from streamrare.mining.search.selectors import list_selectors


class TransactionSet:
    """Transactions in compressed sparse row form. An item's id is its index in `items`.

    `items` is sorted, so results do not depend on dictionary codes. Subsets keep the ids, so an
    itemset has the same meaning in all of them.
    """

    def __init__(self, starts: IntArray, cells: CodeArray, items: Sequence[Item]) -> None:
        self.starts = starts
        self.items = items
        self.cells = cells
        """[cell]: an item id, or NONE. Event i has `cells[starts[i] : starts[i + 1]]`."""
        self.weights: SupportWeights | None = None

    @classmethod
    def from_pairs(
        cls, event_count: int, events: IntArray, item_ids: IntArray, items: Sequence[Item]
    ) -> Self:
        """Build `event_count` transactions in which `events[i]` has `items[item_ids[i]]`.

        Both the pairs and `items` may contain duplicates.
        """
        distinct = sorted(set(items))
        id_by_item = {item: item_id for item_id, item in enumerate(distinct)}
        sorted_ids = np.array([id_by_item[item] for item in items], np.int64)[item_ids]
        events, cells = np.divmod(np.unique(events * len(distinct) + sorted_ids), len(distinct))
        return cls(
            np.searchsorted(events, np.arange(event_count + 1)), cells.astype(np.int32), distinct
        )

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def counts(self) -> IntArray:
        """[item]: its support count."""
        return np.bincount(self.cells + 1, minlength=len(self.items) + 1)[1:]

    @cached_property
    def bitmaps(self) -> ItemBitmaps:
        return ItemBitmaps(to_rows(self.starts, self.cells), self.counts)

    @cached_property
    def item_array(self) -> NDArray[np.object_]:
        return np.fromiter(self.items, object, len(self.items))

    @cached_property
    def field_by_item(self) -> IntArray:
        """[item]: an integer id of its field."""
        return np.unique([item.field for item in self.items], return_inverse=True)[1]

    @cached_property
    def max_length(self) -> int:
        """An upper bound on the number of items in a transaction."""
        return int(np.diff(self.starts).max(initial=0))

    def to_pairs(self) -> tuple[IntArray, IntArray]:
        """Return the parallel arrays (events, item ids) of all item occurrences."""
        events = np.repeat(np.arange(len(self)), np.diff(self.starts))
        is_item = self.cells != NONE
        return events[is_item], self.cells[is_item].astype(np.int64)

    def rank_items(self, priorities: IntArray | None = None) -> IntArray:
        """Return the ids of the items that occur, by descending priority, then descending count."""
        items = np.flatnonzero(self.counts)
        return items[
            np.lexsort([-key[items] for key in (self.counts, priorities) if key is not None])
        ]

    def get_events_with_item(self, item: int) -> IntArray:
        """Return the ascending indices of the events that have `item`."""
        offsets, events = self._inverted_index
        return events[offsets[item] : offsets[item + 1]]

    @cached_property
    def _inverted_index(self) -> tuple[IntArray, IntArray]:
        events, items = self.to_pairs()
        # numpy sorts 16-bit keys by radix, in linear time.
        order = np.argsort(items.astype(np.min_scalar_type(len(self.items))), kind="stable")
        return np.append(0, np.cumsum(self.counts)), events[order]

    def sum_item_weights(self, weights: FloatArray) -> FloatArray:
        """Return each event's sum of item `weights`, which is independent of its key order."""
        by_cell = np.repeat(weights, self.counts)
        return np.bincount(self._inverted_index[1], by_cell, len(self)).astype(float)

    def flag_field_items(self, field: str) -> BoolArray:
        """Return a mask over items: whether each belongs to `field`."""
        flags = np.zeros(len(self.items), bool)
        key = attrgetter("field")
        flags[bisect_left(self.items, field, key=key) : bisect(self.items, field, key=key)] = True
        return flags

    def is_single_valued(self, field: str) -> bool:
        """Return whether `field` is not the basket field and no event has two of its items."""
        items = self.flag_field_items(field)
        return bool(
            field != BASKET_FIELD
            and self.flag_events_with_any(items).sum() == self.counts[items].sum()
        )

    def flag_events_with_any(self, item_mask: BoolArray) -> BoolArray:
        """Return a mask over events: whether each has an item of `item_mask`."""
        flags = np.zeros(len(self), bool)
        cells = np.flatnonzero(np.append(item_mask, False)[self.cells])
        flags[np.searchsorted(self.starts, cells, "right") - 1] = True
        return flags

    def select_events(self, selection: BoolArray | IntArray) -> TransactionSet:
        """Return the unweighted subset of the events in `selection`, a mask or an index array."""
        starts, cells = select_ragged_rows(self.starts, np.arange(len(self.starts) - 1)[selection])
        return self._create_subset(starts, self.cells.take(cells))

    def select_items(self, item_mask: BoolArray) -> TransactionSet:
        """Return the same events with only the items of `item_mask`."""
        id_map = np.append(np.where(item_mask, np.arange(len(item_mask)), NONE), NONE).astype(
            np.int32
        )
        subset = self._create_subset(self.starts, id_map.take(self.cells))
        if "counts" in vars(self):
            subset.counts = self.counts * item_mask
        subset.weights = self.weights
        return subset

    def _create_subset(self, starts: IntArray, cells: CodeArray) -> TransactionSet:
        subset = TransactionSet(starts, cells, self.items)
        subset.item_array = self.item_array
        return subset

    def resolve_selectors[T](self, values: Mapping[str, T], default: T) -> list[T]:
        """Return for each item the entry of `values` with its most specific selector."""
        if not values:
            return [default] * len(self.items)
        return [
            next((values[key] for key in list_selectors(item) if key in values), default)
            for item in self.items
        ]

    def flag_matching_items(self, selectors: Iterable[str]) -> BoolArray:
        """Return a mask over items: whether any of `selectors` matches each."""
        return np.array(self.resolve_selectors(dict.fromkeys(selectors, True), False), bool)
