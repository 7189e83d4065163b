"""Kernels that append events to the window's rows, remove them, and maintain the counts."""

from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, BoolArray, CodeArray, IntArray
from streamrare.common.jit import kernel, prefetch
from streamrare.encoding.encoded_batch import EncodedRows
from streamrare.model.window.rows import (
    NOT_REMOVED,
    WindowRows,
    find_previous_row_with_item,
    get_cell_bounds,
    get_row_index,
    get_row_seq,
)

MAX_ITEM_GAP = np.iinfo(np.int32).max


class CodeCounts(NamedTuple):
    """Arrays indexed by code. A binned value is counted both as itself and as its bin."""

    counts: IntArray
    """The number of events in the window that have the code."""
    last_seqs: IntArray
    """The seq of the last event that had the code, or NONE."""
    item_by_code: CodeArray
    """The code of the item that the value counts as, or NONE."""


class AppendResult(NamedTuple):
    """The changes that appending consecutive events made to the window."""

    first_seq: int
    """The seq of the first new event."""
    signed_seqs: IntArray
    """In order: `seq` for each inserted event, and `~seq` for each replaced or retracted one."""
    window_sizes: IntArray
    """By new event: the number of other events in the window when it was appended."""
    prior_counts: IntArray
    """By new cell: the count of its item directly before its event."""
    is_new_value: BoolArray
    """By new cell: whether no other event of the window had its value."""


class EventIdentity(NamedTuple):
    """The data that matches new events to the stored events that they replace or retract."""

    keys: CodeArray
    """By new event: the code of its key, or a negative value if it has no single key."""
    field_ids: CodeArray
    """By code."""
    ignored_columns: CodeArray
    """By field id: NONE, unless equality ignores the field, as it does a derived field."""


@kernel
def append_events(
    rows: WindowRows,
    code_counts: CodeCounts,
    new_rows: EncodedRows,
    identity: EventIdentity,
    window_size: int,
    out: AppendResult,
) -> tuple[int, int]:
    """Store and count `new_rows` from seq `out.first_seq` on, and fill the arrays of `out`.

    An event first removes the stored event that has its key. A retraction without a key removes the
    newest equal event. A retraction occupies an empty row that is marked as removed. `rows` must
    have capacity for all. Return the length of `out.signed_seqs` in use, and the window size.
    """
    keys = identity.keys
    event_count = len(keys)
    change_count = 0
    first_cell = cell = rows.starts[out.first_seq - rows.base_seq]
    for index in range(event_count):
        seq = out.first_seq + index
        values = new_rows.codes[new_rows.starts[index] : new_rows.starts[index + 1]]
        prefetch_start = new_rows.starts[min(index + 4, event_count)]
        for future_cell in range(prefetch_start, new_rows.starts[min(index + 5, event_count)]):
            prefetch(code_counts.last_seqs, new_rows.codes[future_cell])
        replaced_seq = NONE
        if keys[index] >= 0:
            if code_counts.counts[keys[index]]:
                replaced_seq = code_counts.last_seqs[keys[index]]
        elif new_rows.is_retraction[index]:
            replaced_seq = find_equal_event(rows, code_counts, values, identity)
        if replaced_seq != NONE:
            _remove_event(rows, code_counts, replaced_seq, seq)
            out.signed_seqs[change_count] = ~replaced_seq
            change_count += 1
            window_size -= 1
        out.window_sizes[index] = window_size
        rows.removal_seqs[seq - rows.base_seq] = seq
        if not new_rows.is_retraction[index]:
            for value in values:
                if value != NONE and code_counts.last_seqs[value] != seq:
                    rows.values[cell] = value
                    out.is_new_value[cell - first_cell] = not code_counts.counts[value]
                    out.prior_counts[cell - first_cell] = _count_cell(rows, code_counts, cell, seq)
                    cell += 1
            rows.removal_seqs[seq - rows.base_seq] = NOT_REMOVED
            out.signed_seqs[change_count] = seq
            change_count += 1
            window_size += 1
        rows.starts[seq - rows.base_seq + 1] = cell
    return change_count, window_size


@kernel
def _count_cell(rows: WindowRows, code_counts: CodeCounts, cell: int, seq: int) -> int:
    """Count the value of `cell` in event `seq`, and set the cell's item and item gap.

    Return the item's previous count, or 0 if the cell has no item.
    """
    value = rows.values[cell]
    item = code_counts.item_by_code[value]
    if item != value:
        code_counts.counts[value] += 1
        code_counts.last_seqs[value] = seq
    # Two numbers of one event can share a bin, which is then counted once.
    if item == NONE or code_counts.last_seqs[item] == seq:
        rows.items[cell], rows.item_gaps[cell] = NONE, 0
        return 0
    gap = get_row_index(rows, seq) - get_row_index(rows, code_counts.last_seqs[item])
    rows.items[cell] = item
    has_previous = code_counts.last_seqs[item] != NONE and gap <= MAX_ITEM_GAP
    rows.item_gaps[cell] = gap if has_previous else 0
    code_counts.last_seqs[item] = seq
    code_counts.counts[item] += 1
    return int(code_counts.counts[item] - 1)


@kernel
def _remove_event(rows: WindowRows, code_counts: CodeCounts, seq: int, removal_seq: int) -> None:
    """Decrement the counts of the live event `seq`, and mark it as removed at `removal_seq`."""
    start, end = get_cell_bounds(rows, seq)
    for cell in range(start, end):
        value, item = rows.values[cell], rows.items[cell]
        if code_counts.item_by_code[value] != value:
            code_counts.counts[value] -= 1
        if item != NONE:
            code_counts.counts[item] -= 1
    rows.removal_seqs[get_row_index(rows, seq)] = removal_seq


@kernel
def remove_events(
    rows: WindowRows, code_counts: CodeCounts, seqs: IntArray, removal_seq: int
) -> None:
    """Apply `_remove_event` to each of `seqs`."""
    for seq in seqs:
        _remove_event(rows, code_counts, seq, removal_seq)


@kernel
def recount_events(rows: WindowRows, code_counts: CodeCounts, seqs: IntArray) -> None:
    """Count the events `seqs`, in ascending order, into `code_counts` that have been reset."""
    for seq in seqs:
        start, end = get_cell_bounds(rows, seq)
        for cell in range(start, end):
            _count_cell(rows, code_counts, cell, seq)


@kernel
def find_oldest_seq(rows: WindowRows, start_seq: int, end_seq: int) -> int:
    """Return the seq of the first live event from `start_seq` on, or `end_seq` if there is none."""
    row = get_row_index(rows, start_seq)
    while row < end_seq - rows.base_seq and rows.removal_seqs[row] != NOT_REMOVED:
        row += 1
    return get_row_seq(rows, row)


@kernel
def find_equal_event(
    rows: WindowRows, code_counts: CodeCounts, values: CodeArray, identity: EventIdentity
) -> int:
    """Return the seq of the newest live event with exactly the codes `values`, or NONE.

    It follows the occurrences of the rarest item among `values`, or scans the rows if none is one.
    """
    rarest_item = seq = NONE
    for value in values:
        if value != NONE:
            if not code_counts.counts[value]:
                return NONE
            last_seq = code_counts.last_seqs[value]
            seq = last_seq if seq == NONE else min(seq, last_seq)
            is_item = code_counts.item_by_code[value] == value
            if is_item and (
                rarest_item == NONE or code_counts.counts[value] < code_counts.counts[rarest_item]
            ):
                rarest_item = value
    row = get_row_index(rows, seq if rarest_item == NONE else code_counts.last_seqs[rarest_item])
    while row >= 0:
        stored_values = rows.values[rows.starts[row] : rows.starts[row + 1]]
        is_live = rows.removal_seqs[row] == NOT_REMOVED
        if (
            is_live
            and _is_subset(stored_values, values, identity)
            and _is_subset(values, stored_values, identity)
        ):
            return get_row_seq(rows, row)
        row = (
            row - 1 if rarest_item == NONE else find_previous_row_with_item(rows, row, rarest_item)
        )
    return NONE


@kernel
def _is_subset(subset: CodeArray, superset: CodeArray, identity: EventIdentity) -> bool:
    """Return whether `superset` has each code of `subset`, apart from NONE and ignored fields."""
    for value in subset:
        is_matched = value == NONE or identity.ignored_columns[identity.field_ids[value]] != NONE
        for other in superset:
            is_matched = is_matched or other == value
        if not is_matched:
            return False
    return True
