"""Screening kernels: partition events by a determinant, and measure dependents over the groups.

As in TANE, a partition is *stripped* of its single-event groups, which have no error. Most
dependents are rejected cheaply: the strength threshold implies a maximum error, and a lower bound
on the error comes from comparing pairs of events in a sketch of one byte per field.

A *row* is an event's index in `ScreeningTable.columns`. `code_counts` is always a buffer indexed
by value code, which is all zero before and after each kernel.
"""

from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import BitArray, BoolArray, CodeArray, IntArray
from streamrare.common.jit import allocating_kernel, kernel

FIELD, EVENT_COUNT, REPEAT_COUNT, ERROR, SQUARES, VIOLATION_COUNT = range(6)
"""Columns of a result: the dependent's index, its `DependencySums`, and the number of events that
lack their group's modal y."""
ERROR_SCALE = 1 << 30
"""Errors are summed in fixed point, multiplied by this, so that their order does not matter."""
BYTE_HIGH_BITS, BYTE_LOW_BITS = np.uint64(0x8080808080808080), np.uint64(0x7F7F7F7F7F7F7F7F)
REGROUP_COST_PER_EVENT, REGROUP_FIXED_COST = 4, 4000
"""The cost of building a partition, in units of the cost of measuring one value."""


class SparseFieldGroups(NamedTuple):
    """Sets of fields that occur in the same minority of rows, as those of one log record type."""

    fields: BoolArray
    """[set, field]: membership."""
    rows: CodeArray
    bounds: CodeArray
    """The rows of set i are `rows[bounds[i]:bounds[i + 1]]`."""


class ScreeningTable(NamedTuple):
    """The events to screen, in columnar layout."""

    columns: CodeArray
    """[field, row]: the value's code; negative unless the event has exactly one value."""
    sketch: BitArray
    """[field // 8, row]: see `build_sketch`."""
    event_counts: IntArray
    """[field]: the number of rows with a value."""
    squares: IntArray
    """[field]: Σ n(y)²."""
    sparse_groups: SparseFieldGroups


class StrippedPartition(NamedTuple):
    """Groups of two or more rows that agree. Group i is `members[bounds[i]:bounds[i + 1]]`."""

    members: CodeArray
    bounds: CodeArray


def find_sparse_field_groups(columns: CodeArray, event_counts: IntArray) -> SparseFieldGroups:
    """Group the fields that fewer than half of the rows have by their exact set of rows."""
    fields_by_presence: dict[bytes, list[int]] = {}
    for field in np.flatnonzero(2 * event_counts < columns.shape[1]).tolist():
        fields_by_presence.setdefault(np.packbits(columns[field] >= 0).tobytes(), []).append(field)
    masks = np.zeros((len(fields_by_presence), len(columns)), bool)
    rows = [np.zeros(0, np.int64)]
    for mask, fields in zip(masks, fields_by_presence.values(), strict=True):
        mask[fields] = True
        rows.append(np.flatnonzero(columns[fields[0]] >= 0))
    bounds = np.cumsum(list(map(len, rows)), dtype=np.int32)
    return SparseFieldGroups(masks, np.concatenate(rows, dtype=np.int32), bounds)


@kernel
def compute_group_error(event_count: int, squares: int) -> int:
    """Return one x's term of `DependencySums.error`, scaled, from n(x) and Σ n(xy)²."""
    return int((event_count - squares / event_count) * ERROR_SCALE)


@allocating_kernel
def refine_partition(
    partition: StrippedPartition, column: CodeArray, code_counts: CodeArray
) -> StrippedPartition:
    """Split each group by `column[row]` with a counting sort, dropping rows without a value."""
    members = np.empty_like(partition.members)
    bounds = np.empty(len(members) // 2 + 1, np.int32)
    distinct_values = np.empty(len(members), np.int32)
    bounds[0] = group_count = 0
    for group in range(len(partition.bounds) - 1):
        rows = partition.members[partition.bounds[group] : partition.bounds[group + 1]]
        distinct_count = 0
        for row in rows:
            value = column[row]
            if value >= 0:
                distinct_values[distinct_count] = value
                distinct_count += not code_counts[value]
                code_counts[value] += 1
        # Replace each count by 1 + the index of the value's next member, or 0 for a singleton.
        for value in distinct_values[:distinct_count]:
            count = code_counts[value]
            code_counts[value] = 0
            if count > 1:
                code_counts[value] = bounds[group_count] + 1
                bounds[group_count + 1] = bounds[group_count] + count
                group_count += 1
        for row in rows:
            value = column[row]
            if value >= 0 and code_counts[value]:
                members[code_counts[value] - 1] = row
                code_counts[value] += 1
        for value in distinct_values[:distinct_count]:
            code_counts[value] = 0
    return StrippedPartition(members[: bounds[group_count]], bounds[: group_count + 1])


@kernel
def build_sketch(columns: CodeArray, sketch: BitArray) -> None:
    """Fill the zeroed `sketch` with one byte per value, and eight fields per word.

    A byte is 0 for no value, and otherwise 128 plus the low 7 bits of the code.
    """
    for field, column in enumerate(columns):
        words, shift = sketch[field // 8], np.uint64(field % 8 * 8)
        for row in range(len(column)):
            words[row] |= np.uint64((column[row] & 127 | 128) * (column[row] >= 0)) << shift


@allocating_kernel
def _prune_dependents(
    partition: StrippedPartition, sketch: BitArray, max_errors: IntArray, is_candidate: BoolArray
) -> None:
    """Clear `is_candidate[field]` where the error is certain to exceed `max_errors[field]`.

    A group's error is at least the sum over disjoint pairs of its rows, and a pair that disagrees
    has an error of 1. Eight fields are compared at once, with one byte counter each.
    """
    pairs = np.empty((len(partition.members) // 2, 2), np.uint32)
    pair_count = 0
    for group in range(len(partition.bounds) - 1):
        # Pair distant rows: adjacent ones agree in every field when events come in bursts.
        start = partition.bounds[group]
        half = (partition.bounds[group + 1] - start) // 2
        for index in range(start, start + half):
            pairs[pair_count, 0] = partition.members[index]
            pairs[pair_count, 1] = partition.members[index + half]
            pair_count += 1
    allowed_mismatches = np.empty(len(max_errors), np.int64)
    for field, max_error in enumerate(max_errors):
        allowed_mismatches[field] = max_error // ERROR_SCALE + 1
    for word_index, words in enumerate(sketch):
        fields = range(8 * word_index, min(8 * word_index + 8, len(max_errors)))
        for start in range(0, pair_count, 255):  # A byte counter holds at most 255.
            can_prune = False
            for field in fields:
                can_prune |= is_candidate[field] and allowed_mismatches[field] < pair_count - start
            if not can_prune:
                break
            counters = np.uint64(0)
            for index in range(start, min(start + 255, pair_count)):
                left, right = words[pairs[index, 0]], words[pairs[index, 1]]
                # The addition carries into a byte's high bit if and only if its low bits differ.
                differences = ((left ^ right) & BYTE_LOW_BITS) + BYTE_LOW_BITS
                counters += (differences & left & right & BYTE_HIGH_BITS) >> np.uint64(7)
            for field in fields:
                counter = counters >> np.uint64(field % 8 * 8) & np.uint64(255)
                allowed_mismatches[field] -= np.int64(counter)
                is_candidate[field] &= allowed_mismatches[field] >= 0


@allocating_kernel
def find_dependents(
    table: ScreeningTable,
    partition: StrippedPartition,
    determinant: IntArray,
    is_dependent: BoolArray,
    min_strength: float,
    code_counts: CodeArray,
) -> IntArray:
    """Return a result row for each field of `is_dependent` whose mu+ may reach `min_strength`.

    `partition` groups the rows by the one or two field indices `determinant`. The sums are exact,
    and the caller applies the exact threshold.
    """
    field_count = len(is_dependent)
    results = np.zeros((field_count, VIOLATION_COUNT + 1), np.int64)  # By field, until compacted.
    repeat_count = len(partition.members) - len(partition.bounds) + 1
    if repeat_count <= 0:
        return results[:0]
    is_candidate = is_dependent.copy()
    missing_count = 0
    for field in determinant:
        is_candidate[field] = False
        missing_count += table.columns.shape[1] - table.event_counts[field]
    max_errors = np.empty(field_count, np.int64)
    for y, event_count in enumerate(table.event_counts):
        # An upper bound on the error under independence, whichever rows have the fields.
        impurity = event_count - table.squares[y] / max(event_count, 1)
        null_error = impurity * repeat_count / max(event_count - missing_count - 1, repeat_count)
        max_errors[y] = int(((1 - min_strength) * min(null_error, repeat_count) + 1) * ERROR_SCALE)
    # Where it is cheaper, measure a set of sparse fields on a partition of their rows alone.
    sparse, is_selected = table.sparse_groups, np.empty_like(is_candidate)
    for index, is_member in enumerate(sparse.fields):
        rows = sparse.rows[sparse.bounds[index] : sparse.bounds[index + 1]]
        selected_count = 0
        for y in range(field_count):
            is_selected[y] = is_candidate[y] & is_member[y]
            selected_count += is_selected[y]
        regroup_cost = REGROUP_COST_PER_EVENT * len(rows) + REGROUP_FIXED_COST
        if selected_count * len(partition.members) > regroup_cost:
            restricted = StrippedPartition(rows, np.array((0, len(rows)), np.int32))
            for field in determinant:
                restricted = refine_partition(restricted, table.columns[field], code_counts)
            _measure_dependents(table, restricted, is_selected, max_errors, code_counts, results)
            for y in range(field_count):
                is_candidate[y] &= not is_member[y]
    _measure_dependents(table, partition, is_candidate, max_errors, code_counts, results)
    result_count = 0
    for y in range(field_count):
        result = results[result_count]
        result[FIELD] = y
        result[EVENT_COUNT], result[SQUARES] = table.event_counts[y], table.squares[y]
        for column in (REPEAT_COUNT, ERROR, VIOLATION_COUNT):
            result[column] = results[y, column]
        result_count += result[REPEAT_COUNT] > 0
    if missing_count and result_count:  # The marginals of y must exclude the rows without an x.
        rows = _find_rows_with_fields(table.columns, determinant)
        for result in results[:result_count]:
            result[EVENT_COUNT], result[SQUARES], _ = count_squares(
                table.columns[result[FIELD]], rows, code_counts
            )
    return results[:result_count]


@allocating_kernel
def _measure_dependents(
    table: ScreeningTable,
    partition: StrippedPartition,
    is_candidate: BoolArray,
    max_errors: IntArray,
    code_counts: CodeArray,
    out: IntArray,
) -> None:
    """Prune `is_candidate` in place, and write the other candidates' sums to `out[field]`."""
    _prune_dependents(partition, table.sketch, max_errors, is_candidate)
    for y, column in enumerate(table.columns):
        if is_candidate[y]:
            out[y, REPEAT_COUNT], out[y, ERROR], out[y, VIOLATION_COUNT] = _measure_dependent(
                partition, column, max_errors[y], code_counts
            )


@kernel
def _measure_dependent(
    partition: StrippedPartition, column: CodeArray, max_error: int, code_counts: CodeArray
) -> tuple[int, int, int]:
    """Return the REPEAT_COUNT, ERROR and VIOLATION_COUNT of `column`; zeros above `max_error`."""
    repeat_count = error = violation_count = 0
    for group in range(len(partition.bounds) - 1):
        rows = partition.members[partition.bounds[group] : partition.bounds[group + 1]]
        event_count, squares, modal_count = count_squares(column, rows, code_counts)
        if event_count:
            repeat_count += event_count - 1
            error += compute_group_error(event_count, squares)
            violation_count += event_count - modal_count
        if error > max_error:
            return 0, 0, 0
    return repeat_count, error, violation_count


@allocating_kernel
def _find_rows_with_fields(columns: CodeArray, fields: IntArray) -> CodeArray:
    """Return the rows that have a value in each of the one or two `fields`."""
    rows = np.empty(columns.shape[1], np.int32)
    row_count = 0
    for row in range(len(rows)):
        rows[row_count] = row
        row_count += min(columns[fields[0], row], columns[fields[-1], row]) >= 0
    return rows[:row_count]


@kernel
def count_squares(
    column: CodeArray, rows: CodeArray, code_counts: CodeArray
) -> tuple[int, int, int]:
    """Return Σ n(y), Σ n(y)² and max n(y) over the values y of `column` in `rows`."""
    event_count = squares = modal_count = 0
    for row in rows:
        if column[np.uint32(row)] >= 0:
            value = np.uint32(column[np.uint32(row)])
            count = code_counts[value] + 1
            event_count += 1
            squares += 2 * count - 1
            modal_count = max(modal_count, count)
            code_counts[value] = count
    for row in rows:
        code_counts[max(column[np.uint32(row)], 0)] = 0
    return event_count, squares, modal_count
