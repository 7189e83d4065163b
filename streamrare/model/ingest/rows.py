"""Functions on encoded rows before they are appended to the window, and chunks of such rows."""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import MULTIPLE, NONE, BoolArray, CodeArray, FloatArray, IntArray
from streamrare.common.records import Batch, Position
from streamrare.encoding.dictionary import ItemDictionary
from streamrare.encoding.encoded_batch import EncodedRows, build_rows_from_cells
from streamrare.encoding.schema import StreamSchema
from streamrare.model.window.rows import gather_columns

ROW_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


def get_cells(rows: EncodedRows) -> CodeArray:
    """Return the value codes of all `rows`, concatenated."""
    return rows.codes[rows.starts[0] : rows.starts[-1]]


def get_cell_rows(rows: EncodedRows) -> IntArray:
    """Return the row index of each cell of `get_cells(rows)`."""
    return np.repeat(np.arange(len(rows.is_retraction)), np.diff(rows.starts))


def slice_rows(rows: EncodedRows, start: int, end: int) -> EncodedRows:
    """Return a view of `rows` from `start` up to `end`."""
    return EncodedRows(rows.starts[start : end + 1], rows.codes, rows.is_retraction[start:end])


def extract_table(
    rows: EncodedRows, dictionary: ItemDictionary, fields: Sequence[str]
) -> CodeArray:
    """Return value codes with shape (rows, fields): NONE for no value, MULTIPLE for several."""
    row_indices = np.arange(len(rows.is_retraction))
    columns = dictionary.get_column_indices(tuple(fields))
    return gather_columns(rows.starts, rows.codes, row_indices, dictionary.field_ids, columns).T


def extract_column(rows: EncodedRows, dictionary: ItemDictionary, field: str | None) -> CodeArray:
    """Return the column of `extract_table` for `field`, or all NONE if `field` is None."""
    if field is None:
        return np.full(len(rows.is_retraction), NONE, np.int32)
    return extract_table(rows, dictionary, [field]).ravel()


def is_in_fields(
    cells: CodeArray | IntArray, dictionary: ItemDictionary, fields: Sequence[str]
) -> BoolArray:
    """Return, for each code in `cells`, whether it is a value of one of `fields`."""
    columns = dictionary.get_column_indices(tuple(fields))
    is_selected: BoolArray = cells != NONE
    is_selected[is_selected] = columns[dictionary.field_ids[cells[is_selected]]] != NONE
    return is_selected


def compute_row_hashes(table: CodeArray, dictionary: ItemDictionary) -> IntArray:
    """Return the hash of each row of codes in `table`, or NONE if one of its codes is negative."""
    hashes, is_complete = np.zeros(len(table), np.int64), (table >= 0).all(axis=1)
    for column in table[is_complete].T:
        hashes[is_complete] = hashes[is_complete] * ROW_HASH_MULTIPLIER + dictionary.hashes[column]
    return np.where(is_complete, hashes & np.iinfo(np.int64).max, NONE)


def extract_event_times(
    rows: EncodedRows, dictionary: ItemDictionary, schema: StreamSchema
) -> FloatArray:
    """Return the event time of each row: the latest if it has several, or NaN if it has none."""
    times = np.full(len(rows.is_retraction), np.nan)
    if schema.time_field is None:
        return times
    codes = extract_column(rows, dictionary, schema.time_field)
    if schema.time_unit is None and (codes >= 0).any():
        schema.init_time_unit(codes[codes >= 0][0])
    times[codes >= 0] = schema.number_by_code[codes[codes >= 0]]
    if MULTIPLE in codes:
        cells = get_cells(rows)
        is_time = is_in_fields(cells, dictionary, [schema.time_field])
        np.fmax.at(times, get_cell_rows(rows)[is_time], schema.number_by_code[cells[is_time]])
    return times


class EventOrigins(NamedTuple):
    """Maps the events of a chunk to their positions in the input."""

    batch_indices: Sequence[int]
    """By event: its index in the batch, or for an order the index of the line that closed it."""
    order_positions: Sequence[Position] | None = None
    """By event, if the events are assembled orders."""

    def get_position(self, index: int, batch: Batch) -> Position | None:
        """Return the source position of the event at `index`, or None if `batch` has none."""
        if self.order_positions is not None:
            return self.order_positions[index]
        return batch.positions[self.batch_indices[index]] if batch.positions else None

    def select_range(self, span: slice) -> EventOrigins:
        """Return the origins of the events in `span`."""
        return EventOrigins(
            self.batch_indices[span], self.order_positions and self.order_positions[span]
        )


class EventChunk(NamedTuple):
    """Consecutive encoded events, with their origins."""

    rows: EncodedRows
    origins: EventOrigins
    transport_times: FloatArray | None
    """By event: the transport's timestamp, if that is the stream's event time."""

    def select_range(self, start: int, end: int) -> EventChunk:
        """Return a view of the events from `start` up to `end`."""
        if (start, end) == (0, len(self.rows.is_retraction)):
            return self
        times = None if self.transport_times is None else self.transport_times[start:end]
        return EventChunk(
            slice_rows(self.rows, start, end), self.origins.select_range(slice(start, end)), times
        )

    def drop_rows(self, rows: Sequence[int]) -> EventChunk:
        """Return a copy without the events at the indices `rows`."""
        is_kept = np.ones(len(self.rows.is_retraction), bool)
        is_kept[list(rows)] = False
        cell_rows = get_cell_rows(self.rows)
        is_kept_cell = is_kept[cell_rows]
        new_cell_rows = (np.cumsum(is_kept) - 1)[cell_rows[is_kept_cell]]
        cells = get_cells(self.rows)[is_kept_cell]
        indices, positions = self.origins
        return EventChunk(
            build_rows_from_cells(new_cell_rows, cells, self.rows.is_retraction[is_kept]),
            EventOrigins(
                list(compress(indices, is_kept)), positions and list(compress(positions, is_kept))
            ),
            None if self.transport_times is None else self.transport_times[is_kept],
        )
