"""Flatten the nested columns of a data frame, within the limits on the size of an event."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, cast

import numpy as np

from streamrare.common.arrays import BoolArray, IntArray
from streamrare.common.errors import InputError
from streamrare.common.records import Event
from streamrare.encoding.canonical_text import NestedValueError
from streamrare.encoding.size_limits import (
    MAX_DEPTH,
    MAX_FIELDS,
    MAX_NAME_LENGTH,
    MAX_VALUES,
    NAME_TOO_LONG_MESSAGE,
    TOO_MANY_FIELDS_MESSAGE,
    TOO_MANY_VALUES_MESSAGE,
    OversizedEvent,
)
from streamrare.encoding.tables.columns import (
    DictionaryColumn,
    LeafColumns,
    encode_table,
    tag_array_pairs,
    tag_pairs,
)

type NamedColumns = Iterator[tuple[Any, Any]]
"""The names and columns of a table, or of a column of records."""


class StructColumn(NamedTuple):
    """A table, or a column of records."""

    member_count: int
    members: NamedColumns
    is_valid: Any = True
    """By cell: whether it is not null."""


class ListColumn(NamedTuple):
    """A column of arrays."""

    lengths: IntArray
    elements: Any
    """The elements of all the arrays, as one column with a `filter` method."""


type ColumnConverter = Callable[[Any], DictionaryColumn | ListColumn | StructColumn]
"""Converts one level of a library's column. Raises NestedValueError if it cannot."""


def read_table(
    table: StructColumn, row_count: int, read_column: ColumnConverter
) -> Sequence[Event] | None:
    """Return the events of `table`, or None if it has to be read row by row.

    A row that exceeds a limit becomes an OversizedEvent. Raises InputError if all rows would.
    """
    if table.member_count > MAX_FIELDS:
        raise InputError(
            f"the table has {table.member_count:,} columns, and the limit is {MAX_FIELDS:,};"
            " select the columns to read"
        )
    reader = _NestedTableReader(row_count, read_column)
    with suppress(NestedValueError, UnicodeError):
        leaves = reader.read_records(table, np.arange(row_count), -1, 0)
        columns = {path[1:]: column for path, column in leaves}
        if len(columns) == len(leaves) and (columns or reader.reject_reasons):
            events = encode_table(columns, row_count) if columns else [{}] * row_count
            return reader.replace_oversized(events)
    return None


class _NestedTableReader:
    """Reads nested columns down to their leaves, and records the rows that exceed a limit.

    In its methods, `rows` has the table row of each cell, and `name_length` is the length of the
    column's dotted name. The `rows` of a resulting leaf are indices of the input cells.
    """

    def __init__(self, row_count: int, read_column: ColumnConverter) -> None:
        self._read_column = read_column
        self._element_counts = np.zeros(row_count, np.int64)
        self._field_counts = np.zeros(row_count, np.int64)
        self.reject_reasons: dict[int, str] = {}
        """By row: the limit that it exceeds."""

    def replace_oversized(self, events: Sequence[Event]) -> Sequence[Event]:
        """Return `events`, with an OversizedEvent for each row in `reject_reasons`."""
        if not self.reject_reasons:
            return events
        oversized = {
            row: cast(Event, OversizedEvent(text)) for row, text in self.reject_reasons.items()
        }
        return [oversized.get(row) or events[row] for row in range(len(events))]

    def read_records(
        self, records: StructColumn, rows: IntArray, name_length: int, depth: int
    ) -> LeafColumns:
        """Return the leaf columns of all members of `records`."""
        valid_rows = rows[np.broadcast_to(np.asarray(records.is_valid), len(rows))]
        self._field_counts[valid_rows] += records.member_count  # Once for a row that repeats.
        is_oversized = self._field_counts[valid_rows] > MAX_FIELDS
        self._reject_rows(valid_rows[is_oversized], TOO_MANY_FIELDS_MESSAGE)
        if records.member_count > MAX_FIELDS or (len(valid_rows) and is_oversized.all()):
            return []
        keys, members = [], []
        for member_name, values in records.members:
            key = f"{member_name}"
            keys.append(key)
            members.append(self._read_leaves(values, rows, name_length + 1 + len(key), depth + 1))
        return [
            (f".{key}{path}", column)
            for key, leaves in zip(keys, tag_pairs(keys, members), strict=True)
            for path, column in leaves
        ]

    def _read_leaves(
        self, values: Any, rows: IntArray, name_length: int, depth: int, are_elements: bool = False
    ) -> LeafColumns:
        if depth >= MAX_DEPTH:
            raise NestedValueError
        match self._read_column(values):
            case StructColumn() as records:
                return self.read_records(records, rows, name_length, depth)
            case ListColumn() as lists:
                return self._read_lists(lists, rows, name_length, depth, are_elements)
            case column if name_length > MAX_NAME_LENGTH:
                is_present = np.array([*(text is not None for text in column.texts), False])
                self._reject_rows(rows[is_present[column.codes]], NAME_TOO_LONG_MESSAGE)
                return []
            case column:
                return [("", column)]

    def _read_lists(
        self, lists: ListColumn, rows: IntArray, name_length: int, depth: int, are_elements: bool
    ) -> LeafColumns:
        lengths, elements = lists.lengths.astype(np.int64), lists.elements
        np.add.at(self._element_counts, rows, lengths)
        is_oversized: BoolArray = self._element_counts[rows] > MAX_VALUES
        if is_oversized.any():
            self._reject_rows(rows[is_oversized], TOO_MANY_VALUES_MESSAGE)
            elements = elements.filter((~is_oversized).repeat(lengths))
            lengths[is_oversized] = 0
        cells = np.arange(len(lengths)).repeat(lengths)
        leaves = self._read_leaves(elements, rows[cells], name_length, depth + 1, True)
        match leaves:
            case [("", DictionaryColumn(rows=None) as column)]:
                leaves = [("", tag_array_pairs(column, lengths, are_elements))]
        return [
            (path, column._replace(rows=cells if column.rows is None else cells[column.rows]))
            for path, column in leaves
        ]

    def _reject_rows(self, rows: IntArray, reason: str) -> None:
        for row in np.unique(rows).tolist():
            self.reject_reasons.setdefault(row, reason)
