"""The window's rows as flat arrays, and the kernels that read them.

An event is identified by its `seq`, its index among all accepted events. A removed row is only
marked, so the window can be queried *as of* any event since the last slide, whatever has been
appended after it. This is why batch sizes cannot change a result.

A recent event is in row `seq - base_seq`. When few old events remain, as in a table that is mostly
updated, their rows are compacted at the front and `compacted_seqs` lists them.
"""

from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import MULTIPLE, NONE, CodeArray, IntArray
from streamrare.common.jit import allocating_kernel, bisect_left, kernel, prefetch

NOT_REMOVED = np.iinfo(np.int64).max
AS_OF_NOW = NOT_REMOVED - 1
"""The `as_of_seq` that selects the current contents of the window."""


class WindowRows(NamedTuple):
    """The stored events as a ragged array. A row is an event, and a cell is one of its values."""

    base_seq: int
    """The seq of an uncompacted event minus its row index."""
    starts: IntArray
    """By row: the index of its first cell. Its cells end at the next row's start."""
    removal_seqs: IntArray
    """By row: the seq of the event at or directly after which it was removed, or NOT_REMOVED."""
    values: CodeArray
    """By cell: the code of the value."""
    items: CodeArray
    """By cell: the code of the item that the value counts as, or NONE."""
    item_gaps: CodeArray
    """By cell: the distance in rows to the previous occurrence of its item, or 0 for none."""
    compacted_seqs: IntArray
    """The ascending seqs of the first rows, which do not follow from `base_seq`."""


@kernel
def get_row_index(rows: WindowRows, seq: int) -> int:
    """Return the row of the newest stored event up to `seq`, or NONE if all are newer."""
    if seq - rows.base_seq >= len(rows.compacted_seqs):
        return seq - rows.base_seq
    return bisect_left(rows.compacted_seqs, seq + 1) - 1


@kernel
def get_row_seq(rows: WindowRows, row: int) -> int:
    """Return the seq of the event in `row`."""
    return int(rows.compacted_seqs[row]) if row < len(rows.compacted_seqs) else row + rows.base_seq


@kernel
def get_cell_bounds(rows: WindowRows, seq: int) -> tuple[int, int]:
    """Return the start and the exclusive end of the cells of the stored event `seq`."""
    row = get_row_index(rows, seq)
    return rows.starts[row], rows.starts[row + 1]


@kernel
def _find_item_cell(rows: WindowRows, row: int, item: int) -> int:
    """Return the cell of `row` that has `item`, or NONE."""
    for cell in range(rows.starts[row], rows.starts[row + 1]):
        if rows.items[cell] == item:
            return cell
    return NONE


@kernel
def find_previous_row_with_item(rows: WindowRows, row: int, item: int) -> int:
    """Return the last row before `row` that has `item`, or NONE. `row` must have `item`."""
    gap = rows.item_gaps[_find_item_cell(rows, row, item)]
    return row - gap if 0 < gap <= row else NONE


@kernel
def collect_events_with_items(
    rows: WindowRows, items: IntArray, seq: int, as_of_seq: int, out: IntArray
) -> int:
    """Fill `out`, newest first, with the events that have all `items` as of `as_of_seq`.

    Return their number. The search follows the occurrences of `items[0]` backward from event `seq`,
    which must have it, and stops when `out` is full.
    """
    match_count, row = 0, get_row_index(rows, seq)
    while row >= 0 and match_count < len(out):
        seq = get_row_seq(rows, row)
        is_match = rows.removal_seqs[row] > as_of_seq and seq <= as_of_seq
        for item in items[1:]:
            is_match = is_match and _find_item_cell(rows, row, item) != NONE
        if is_match:
            out[match_count] = seq
            match_count += 1
        row = find_previous_row_with_item(rows, row, items[0])
    return match_count


@allocating_kernel
def collect_events_per_item(
    rows: WindowRows, items: IntArray, seqs: IntArray, bounds: IntArray
) -> IntArray:
    """Return, for each i, the events that have `items[i]` as of event `seqs[i]`, which has it.

    They are at `bounds[i]:bounds[i + 1]` of the result, newest first. The searches are
    interleaved, one step each in turn, so that their cache misses overlap.
    """
    out = np.empty(bounds[-1], np.int64)
    out_indices = bounds[:-1].copy()
    active_searches = np.empty(len(items), np.int64)
    current_rows = np.empty(len(items), np.int64)
    for index in range(len(items)):
        active_searches[index] = index
        current_rows[index] = get_row_index(rows, seqs[index])
    while len(active_searches):
        for search in active_searches:
            start = rows.starts[current_rows[search]]
            for cell in (start, max(start, rows.starts[current_rows[search] + 1] - 1)):
                prefetch(rows.items, cell)
                prefetch(rows.item_gaps, cell)
        active_count = 0
        for search in active_searches:
            row = current_rows[search]
            if rows.removal_seqs[row] > seqs[search]:
                out[out_indices[search]] = get_row_seq(rows, row)
                out_indices[search] += 1
            row = current_rows[search] = find_previous_row_with_item(rows, row, items[search])
            if row >= 0 and out_indices[search] < bounds[search + 1]:
                prefetch(rows.starts, row)
                prefetch(rows.removal_seqs, row)
                active_searches[active_count] = search
                active_count += 1
        active_searches = active_searches[:active_count]
    return out


@allocating_kernel
def collect_field_values(
    rows: WindowRows, seqs: IntArray, field_ids: CodeArray, field_id: int
) -> CodeArray:
    """Return the value codes of the events `seqs` in field `field_id`. `field_ids` is by code."""
    cell_count = 0
    for seq in seqs:
        cell_count += get_cell_bounds(rows, seq)[1] - get_cell_bounds(rows, seq)[0]
    values, value_count = np.empty(cell_count, np.int32), 0
    for seq in seqs:
        start, end = get_cell_bounds(rows, seq)
        for value in rows.values[start:end]:
            values[value_count] = value
            value_count += field_ids[value] == field_id
    return values[:value_count]


@allocating_kernel
def gather_columns(
    starts: IntArray,
    values: CodeArray,
    rows: IntArray,
    field_ids: CodeArray,
    column_indices: CodeArray,
) -> CodeArray:
    """Return the value codes of `rows` in selected fields, with shape (columns, len(rows)).

    `starts` and `values` are a ragged array of codes. `field_ids` is by code, and `column_indices`
    by field id, with NONE for an unselected field. An element of the result is NONE if the row has
    no value in the field, and MULTIPLE if it has several.
    """
    column_count = 0
    for column in column_indices:
        column_count = max(column_count, column + 1)
    # An extra first column absorbs the unselected fields, which costs less than a branch.
    columns = np.full((column_count + 1, len(rows)), NONE, np.int32)
    for index, row in enumerate(rows):
        for value in values[starts[row] : starts[row + 1]]:
            if value != NONE:
                target = np.uint32(column_indices[np.uint32(field_ids[np.uint32(value)])] + 1)
                previous = columns[target, index]
                columns[target, index] = (
                    value if (previous == NONE) | (previous == value) else MULTIPLE
                )
    return columns[1:]
