"""A batch of flattened events: rows of codes, and a table of the items that the codes identify."""

from collections.abc import Container, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple, overload

import numpy as np

from streamrare.common.arrays import (
    MULTIPLE,
    NONE,
    BoolArray,
    CodeArray,
    IntArray,
    select_ragged_rows,
)
from streamrare.common.records import Event, Retraction
from streamrare.encoding.size_limits import estimate_total_bytes

BASKET_FIELD = "item"
"""The field of the items of a basket, which is an event that is a list."""
UNKNOWN_CODE = -2
"""The result of looking up a value that has no code yet. NONE means that there is no value."""


class EncodedRows(NamedTuple):
    """Row `i` is `codes[starts[i]:starts[i + 1]]`, which may contain NONE and duplicates."""

    starts: IntArray
    codes: CodeArray
    is_retraction: BoolArray


class ItemTable(NamedTuple):
    """Items, which may have duplicates. `field_ids`, `texts` and `hashes` are indexed by code."""

    field_names: list[str]
    field_ids: CodeArray

    texts: list[str]
    hashes: IntArray

    def select_items(self, codes: IntArray) -> ItemTable:
        """Return a table of only the items `codes`, with items and fields renumbered from 0."""
        used_ids, field_ids = renumber_codes(self.field_ids[codes], len(self.field_names))
        names = [self.field_names[field_id] for field_id in used_ids.tolist()]
        texts = list(map(self.texts.__getitem__, codes.tolist()))
        return ItemTable(names, field_ids, texts, self.hashes[codes])

    def flag_field_items(self, names: Container[str]) -> BoolArray:
        """Return, by code, whether the field is in `names`, plus a last False for index NONE."""
        field_ids = [field_id for field_id, name in enumerate(self.field_names) if name in names]
        return np.append(np.isin(self.field_ids, field_ids), False)


class FieldValues(list[str]):
    """The values of one field of a decoded event. Two of them are never a name/value pair."""


class EncodedBatch(Sequence[Event]):
    """Events with batch-local codes, which serialize much faster than dicts.

    An integer index decodes one event; a slice, with step 1, shares the batch's arrays.
    """

    def __init__(self, rows: EncodedRows, items: ItemTable, are_baskets: bool) -> None:
        self.rows = rows
        self.items = items
        self.are_baskets = are_baskets

    def __len__(self) -> int:
        return len(self.rows.is_retraction)

    @overload
    def __getitem__(self, index: int) -> Event: ...

    @overload
    def __getitem__(self, index: slice) -> EncodedBatch: ...

    def __getitem__(self, index: int | slice) -> Event | EncodedBatch:
        starts, codes, is_retraction = self.rows
        if isinstance(index, slice):
            span = range(len(self))[index]
            rows = EncodedRows(starts[span.start : span.stop + 1], codes, is_retraction[index])
            return EncodedBatch(rows, self.items, self.are_baskets)
        row = range(len(self))[index]
        field_names, field_ids, texts, _ = self.items
        record: dict[str, list[str]] = {}
        for code in codes[starts[row] : starts[row + 1]].tolist():
            if code != NONE:
                record.setdefault(field_names[field_ids[code]], FieldValues()).append(texts[code])
        is_basket = self.are_baskets and record.keys() <= {BASKET_FIELD}
        event: Any = next(iter(record.values()), []) if is_basket else record
        return Retraction(event) if is_retraction[row] else event

    @property
    def cells(self) -> CodeArray:
        """The codes of this batch's rows. In a slice, `rows.codes` also has those of others."""
        return self.rows.codes[self.rows.starts[0] : self.rows.starts[-1]]

    @cached_property
    def text_bytes(self) -> int:
        """An upper bound on the bytes of character data in the item table."""
        return estimate_total_bytes(self.items.texts)

    def read_column(self, field: str) -> CodeArray:
        """Return, by event, the code of its value of `field`, or NONE, or MULTIPLE.

        Duplicates in the item table get the same code.
        """
        is_in_field = self.items.flag_field_items([field])
        cells = np.flatnonzero(is_in_field[self.cells]) + self.rows.starts[0]
        rows = np.searchsorted(self.rows.starts, cells, "right") - 1
        codes = self.rows.codes[cells]
        hashes = self.items.hashes[codes]
        _, first_indices, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        codes = codes[first_indices][inverse]
        column = np.full(len(self), NONE, np.int32)
        column[rows] = codes
        column[rows[column[rows] != codes]] = MULTIPLE
        return column

    def take_events(self, indices: IntArray) -> EncodedBatch:
        """Return the events at `indices`, in that order."""
        starts, codes, is_retraction = self.rows
        bounds, cells = select_ragged_rows(starts, indices)
        rows = EncodedRows(bounds, codes[cells], is_retraction[indices])
        return EncodedBatch(rows, self.items, self.are_baskets)

    def drop_fields(self, fields: Container[str]) -> EncodedBatch:
        """Return the events without `fields`, which are also removed from the item table."""
        if not any(name in fields for name in self.items.field_names):
            return self
        is_dropped = self.items.flag_field_items(fields)[self.rows.codes]
        rows = self.rows._replace(codes=np.where(is_dropped, NONE, self.rows.codes))
        return EncodedBatch(rows, self.items, self.are_baskets).compact()

    def compact(self) -> EncodedBatch:
        """Return a copy with only this batch's rows and the items that they use."""
        starts, _, is_retraction = self.rows
        used_codes, codes = renumber_codes(self.cells, len(self.items.hashes))
        rows = EncodedRows(starts - starts[0], codes, is_retraction.copy())
        return EncodedBatch(rows, self.items.select_items(used_codes), self.are_baskets)

    def dump_state(self) -> list[Any]:
        """Return the batch as builtin values and arrays, for `from_state`."""
        return [list(self.rows), list(self.items), self.are_baskets]

    @classmethod
    def from_state(cls, saved: Sequence[Any]) -> EncodedBatch:
        """Rebuild a batch from the result of `dump_state`."""
        rows, items, are_baskets = saved
        return cls(EncodedRows(*rows), ItemTable(*items), are_baskets)

    @classmethod
    def concatenate(cls, parts: Sequence[EncodedBatch]) -> EncodedBatch:
        """Return the events of `parts` in order, with their item tables merged by hash."""
        if len(parts) == 1:
            return parts[0]
        names = list(dict.fromkeys(name for part in parts for name in part.items.field_names))
        id_by_name = {name: field_id for field_id, name in enumerate(names)}
        field_ids = []
        for part in parts:
            id_map = np.array([id_by_name[name] for name in part.items.field_names], np.int32)
            field_ids.append(id_map[part.items.field_ids])
        texts = list(chain.from_iterable(part.items.texts for part in parts))
        hashes = np.concatenate([part.items.hashes for part in parts])
        _, first_indices, new_codes = np.unique(hashes, return_index=True, return_inverse=True)
        code_maps = np.split(new_codes, np.cumsum([len(part.items.texts) for part in parts[:-1]]))
        codes = [
            np.append(code_map, NONE).astype(np.int32)[part.cells]
            for part, code_map in zip(parts, code_maps, strict=True)
        ]
        lengths = np.concatenate([np.diff(part.rows.starts) for part in parts])
        is_retraction = np.concatenate([part.rows.is_retraction for part in parts])
        return cls(
            EncodedRows(np.append(0, np.cumsum(lengths)), np.concatenate(codes), is_retraction),
            ItemTable(names, np.concatenate(field_ids), texts, hashes).select_items(first_indices),
            any(part.are_baskets for part in parts),
        )


def build_rows_from_cells(
    row_indices: IntArray, codes: CodeArray, is_retraction: BoolArray
) -> EncodedRows:
    """Build rows from unordered cells, where `codes[i]` belongs to the row `row_indices[i]`."""
    starts = np.append(0, np.cumsum(np.bincount(row_indices, minlength=len(is_retraction))))
    # numpy sorts 16-bit keys by radix, in linear time.
    order = row_indices.astype(np.min_scalar_type(len(is_retraction))).argsort(kind="stable")
    return EncodedRows(starts, codes[order], is_retraction)


def build_rows_from_matrix(matrix: CodeArray) -> EncodedRows:
    """Build rows from a `matrix` of codes with the shape (events, fields)."""
    row_count, column_count = matrix.shape
    return EncodedRows(
        np.arange(row_count + 1) * column_count, matrix.ravel(), np.zeros(row_count, bool)
    )


def renumber_codes(codes: CodeArray, limit: int) -> tuple[IntArray, CodeArray]:
    """Return the sorted distinct `codes`, and the index of each of `codes` among them.

    All `codes` must be below `limit`. NONE is excluded from the first result and stays NONE in the
    second.
    """
    if 64 * len(codes) < limit:  # Sorting is faster than scanning an array of `limit` elements.
        ordered = np.sort(np.concatenate(([NONE], codes)))
        distinct = ordered[1:][ordered[1:] != ordered[:-1]]
        return distinct, (distinct.searchsorted(codes, "right") - 1).astype(np.int32)
    index_by_code = np.zeros(limit + 1, np.int32)
    index_by_code[codes] = 1
    distinct = np.flatnonzero(index_by_code[:limit])
    index_by_code[distinct] = np.arange(len(distinct))
    index_by_code[NONE] = NONE
    return distinct, index_by_code[codes]
