"""Flatten a batch of dicts column by column, without a Python loop over the values."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, compress, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from streamrare.common.arrays import BoolArray, CodeArray, IntArray
from streamrare.encoding.encoded_batch import (
    EncodedRows,
    build_rows_from_cells,
    build_rows_from_matrix,
)
from streamrare.encoding.flatten.flattener import COLLECTION_TYPES, EventFlattener
from streamrare.encoding.flatten.layouts import are_all_strings
from streamrare.encoding.flatten.tuples import MIN_COLUMNAR_BATCH_SIZE, find_common_keys
from streamrare.encoding.interner import FieldInterner
from streamrare.encoding.masking.pairs import find_secret_names, unwrap_name
from streamrare.encoding.size_limits import MAX_DEPTH, MAX_FIELDS

EVENTS_PER_CHUNK = 700
"""A chunk of this size stays in the CPU cache while its columns are read."""


class CellColumn(NamedTuple):
    """Parallel arrays with the event index and the code of each cell."""

    event_indices: IntArray
    codes: CodeArray


def flatten_by_column(events: Sequence[dict[Any, Any]], flattener: EventFlattener) -> EncodedRows:
    """Return the rows of `events`.

    Raises ValueError, TypeError or OverflowError, without identifying the event, if any is invalid
    or near a size limit.
    """
    parts = [
        _ColumnarFlattener(events[start : start + EVENTS_PER_CHUNK], flattener).build_rows()
        for start in range(0, len(events), EVENTS_PER_CHUNK)
    ]
    lengths = np.concatenate([np.diff(part.starts) for part in parts])
    codes = np.concatenate([part.codes for part in parts])
    return EncodedRows(np.append(0, lengths.cumsum()), codes, np.zeros(len(events), bool))


class _ColumnarFlattener:
    """Flattens one chunk of events. Records with uncommon keys fall back to `EventFlattener`.

    In its methods, `event_indices[i]` is the event that contains the i-th record or value, and
    `are_elements` is true for values directly inside an array.
    """

    def __init__(self, events: Sequence[Any], flattener: EventFlattener) -> None:
        self._flattener = flattener
        self._all_event_indices = np.arange(len(events))
        self._columns = [CellColumn(self._all_event_indices[:0], np.zeros(0, np.int32))]
        self._value_counts = np.zeros(len(events), np.int64)
        """By event: an upper bound on its keys and array elements so far."""
        self._add_records("", events, self._all_event_indices, 0)

    def build_rows(self) -> EncodedRows:
        """Return the collected cells, grouped by event."""
        columns = self._columns[1:]
        if columns and all(column.event_indices is self._all_event_indices for column in columns):
            return build_rows_from_matrix(np.stack([column.codes for column in columns], axis=1))
        event_indices, codes = (np.concatenate(part) for part in zip(*self._columns, strict=True))
        return build_rows_from_cells(
            event_indices, codes, np.zeros(len(self._all_event_indices), bool)
        )

    def _add_records(
        self, prefix: str, records: Sequence[Any], event_indices: IntArray, depth: int
    ) -> None:
        if len(records) < MIN_COLUMNAR_BATCH_SIZE or depth > MAX_DEPTH // 2:
            self._add_records_one_by_one(prefix, records, event_indices, depth)
        elif (columns := _transpose_records(records)) is None:
            self._add_heterogeneous_records(prefix, records, event_indices, depth)
        elif not are_all_strings(columns):
            self._add_records_one_by_one(prefix, records, event_indices, depth)
        else:
            self._add_columns(prefix, records, columns, event_indices, depth)

    def _add_columns(
        self,
        prefix: str,
        records: Sequence[Any],
        columns: dict[str, list[Any]],
        event_indices: IntArray,
        depth: int,
    ) -> None:
        """Add the transposed `records`. Those with a secret in a pair are flattened one by one."""
        layout = self._flattener.layouts[prefix, tuple(columns)]
        value_lists = list(columns.values())
        is_secret = np.zeros(len(records), bool)
        for name_index in {pair.name_index for pair in layout.pairs}:
            names = value_lists[name_index]
            if dict in set(map(type, names)):
                names = list(map(unwrap_name, names))
            is_secret |= _flag_secret_names(names)
        if layout.pairs and is_secret.any():
            self._add_records_one_by_one(
                prefix, list(compress(records, is_secret)), event_indices[is_secret], depth
            )
            is_plain = (~is_secret).tolist()
            value_lists = [list(compress(values, is_plain)) for values in value_lists]
            event_indices = event_indices[~is_secret]
        self._count_values(event_indices, len(layout))
        for field, values in zip(layout, value_lists, strict=True):
            self._add_values(field, values, event_indices, depth + 1)

    def _count_values(self, event_indices: IntArray, counts: int | IntArray) -> None:
        """Raise ValueError for an event near a limit. Only `EventFlattener` is exact."""
        np.add.at(self._value_counts, event_indices, counts)
        if self._value_counts.max() > MAX_FIELDS:
            raise ValueError

    def _add_heterogeneous_records(
        self, prefix: str, records: Sequence[Any], event_indices: IntArray, depth: int
    ) -> None:
        """Group `records` by their keys, and add each large enough group by column."""
        indices_by_keys: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        for index, keys in enumerate(map(tuple, records)):
            indices_by_keys[keys].append(index)
        uncommon_indices = []
        for indices in indices_by_keys.values():
            if len(indices) < MIN_COLUMNAR_BATCH_SIZE:
                uncommon_indices += indices
            else:
                self._add_records(
                    prefix, [records[index] for index in indices], event_indices[indices], depth
                )
        self._add_records_one_by_one(
            prefix,
            [records[index] for index in uncommon_indices],
            event_indices[uncommon_indices],
            depth,
        )

    def _add_records_one_by_one(
        self, prefix: str, records: Sequence[Any], event_indices: IntArray, depth: int
    ) -> None:
        self._flatten_each(
            partial(self._flattener.add_record, prefix), records, event_indices, depth
        )

    def _flatten_each(
        self, add: Callable[..., None], values: Sequence[Any], event_indices: IntArray, depth: int
    ) -> None:
        """Call `add`, a bound method of the flattener, on each of `values`."""
        flattener, value_counts = self._flattener, self._value_counts.tolist()
        codes: list[int] = []
        ends = [0]
        for value, event_index in zip(values, event_indices.tolist(), strict=True):
            flattener.begin_event(value_counts[event_index])
            add(value, codes, depth)
            value_counts[event_index] = flattener.value_count
            if flattener.value_count > MAX_FIELDS:
                raise ValueError
            ends.append(len(codes))
        self._value_counts[:] = value_counts
        self._columns.append(
            CellColumn(event_indices.repeat(np.diff(ends)), np.array(codes, np.int32))
        )

    def _add_values(
        self,
        field: FieldInterner,
        values: list[Any],
        event_indices: IntArray,
        depth: int,
        are_elements: bool = False,
    ) -> None:
        try:
            self._columns.append(CellColumn(event_indices, field.intern_values(values)))
        except TypeError:
            self._add_nested(field, values, event_indices, depth, are_elements)

    def _add_nested(
        self,
        field: FieldInterner,
        values: list[Any],
        event_indices: IntArray,
        depth: int,
        are_elements: bool,
    ) -> None:
        """Partition `values` into records, arrays and scalars, and add each partition."""
        if depth >= MAX_DEPTH:
            raise ValueError
        value_types = list(map(type, values))
        class_by_type = {value_type: _classify_type(value_type) for value_type in set(value_types)}
        for value_class in set(class_by_type.values()) - {None}:
            selected, selected_events = values, event_indices
            if len(class_by_type) > 1:
                is_selected_type = {
                    value_type: other is value_class for value_type, other in class_by_type.items()
                }
                is_selected = list(map(is_selected_type.__getitem__, value_types))
                selected = list(compress(values, is_selected))
                selected_events = event_indices.compress(is_selected)
            if value_class is dict:
                self._add_records(f"{field.name}.", selected, selected_events, depth)
            elif value_class is list:
                self._add_arrays(field, selected, selected_events, depth, are_elements)
            else:
                self._columns.append(CellColumn(selected_events, field.intern_values(selected)))

    def _add_arrays(
        self,
        field: FieldInterner,
        arrays: list[Any],
        event_indices: IntArray,
        depth: int,
        are_elements: bool,
    ) -> None:
        """Add the elements of `arrays`. Pairs with a secret name are flattened one by one."""
        lengths = np.fromiter(map(len, arrays), np.int64, len(arrays))
        is_secret = lengths == 2
        if candidates := list(compress(arrays, is_secret.tolist())):
            # This over-approximates: the flattener decides which collections are pairs.
            first_elements = list(map(next, map(iter, candidates)))
            is_secret[is_secret.nonzero()] = _flag_secret_names(first_elements)
        if is_secret.any():
            add = partial(self._flattener.add_value, field, is_element=are_elements)
            self._flatten_each(
                add, list(compress(arrays, is_secret)), event_indices[is_secret], depth
            )
            arrays = list(compress(arrays, ~is_secret))
            event_indices, lengths = event_indices[~is_secret], lengths[~is_secret]
        self._count_values(event_indices, lengths)
        elements = list(chain.from_iterable(arrays))
        self._add_values(field, elements, event_indices.repeat(lengths), depth + 1, True)


def _flag_secret_names(values: list[Any]) -> BoolArray:
    """Return whether each of `values` is a name that denotes a secret."""
    if not (secret_names := find_secret_names(values)):
        return np.zeros(len(values), bool)
    return np.array([type(value) in (str, bytes) and value in secret_names for value in values])


def _transpose_records(records: Sequence[dict[Any, Any]]) -> dict[Any, list[Any]] | None:
    """Return the column of each key, or None if the keys of `records` differ too much."""
    if len(set(map(len, records))) == 1:
        with suppress(KeyError):  # They have the same keys if each has those of the first.
            return {key: list(map(itemgetter(key), records)) for key in records[0]}
    keys = find_common_keys(records)
    return {key: list(map(dict.get, records, repeat(key))) for key in keys} or None


def _classify_type(value_type: type) -> type | None:
    """Return `dict` for a record, `list` for a collection, None for null, or else `object`."""
    if value_type is type(None):
        return None
    if value_type is dict:
        return dict
    return list if issubclass(value_type, COLLECTION_TYPES) else object
