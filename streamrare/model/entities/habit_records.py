"""The habit record, and the active table and the archive that store it.

There is one record per entity and habit dependency (entity field → value field), a row of int64:

    KEY            SUBKEY            WEIGHT   VISITS   FIRST_SEQ   LAST_SEQ   4 value slots
    entity's hash  dependency's hash events

Keys are hashes rather than dictionary codes, because a record outlives its events, and codes are
reused. Counts are never decremented. `value_habits` and `time_habits` each define the value slots.

A hash table is at most half full and is copied when it grows, so a record in it costs up to five
times its size. Most entities are idle, and many never return, so their records move to a sorted
array, the archive. Invariant: a record has a non-zero WEIGHT in at most one of the two.
"""

from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, FloatArray, IntArray
from streamrare.common.hash_table import KEY, SUBKEY, WEIGHT, HashTable, claim_slot
from streamrare.common.jit import bisect_left, kernel

VISITS, FIRST_SEQ, LAST_SEQ, VALUE_SLOTS_START = range(WEIGHT + 1, WEIGHT + 5)
VALUE_SLOT_COUNT = 4
HABIT_COLUMN_COUNT = VALUE_SLOTS_START + VALUE_SLOT_COUNT


class HabitRecords(NamedTuple):
    """All habit records, as kernels receive them."""

    active: HashTable
    archive: IntArray
    """[record, column], sorted by KEY. A record that has moved back to `active` has WEIGHT 0."""


class HabitDeviations(NamedTuple):
    """Events in which an entity had an improbable new value, as parallel arrays."""

    seqs: IntArray
    dependency_ids: IntArray
    codes: IntArray
    """[deviation, 2]: the codes of the entity and of the value."""
    entity_counts: IntArray
    """The entity's number of earlier events."""
    first_last_seqs: IntArray
    """[deviation, 2]: the entity's first and previous events."""
    value_slots: IntArray
    """[deviation, VALUE_SLOT_COUNT]: the record's value slots before the event."""
    probabilities: FloatArray


def allocate_deviations(capacity: int) -> HabitDeviations:
    """Return uninitialised arrays for `capacity` deviations."""
    scalars, pairs = np.empty((3, capacity), np.int64), np.empty((2, capacity, 2), np.int64)
    value_slots = np.empty((capacity, VALUE_SLOT_COUNT), np.int64)
    return HabitDeviations(
        scalars[0], scalars[1], pairs[0], scalars[2], pairs[1], value_slots, np.empty(capacity)
    )


NO_DEVIATIONS = allocate_deviations(0)


def merge_into_archive(archive: IntArray, records: IntArray) -> IntArray:
    """Return a new archive of `records` and the rows of `archive` that have a WEIGHT."""
    live_rows = np.flatnonzero(archive[:, WEIGHT])
    records = records[np.argsort(records[:, KEY], kind="stable")]
    positions = np.searchsorted(archive[live_rows, KEY], records[:, KEY])
    # One gather builds the result, with row 0 as a placeholder for each new record.
    merged = archive[np.insert(live_rows, positions, 0)] if len(live_rows) else records
    merged[positions + np.arange(len(positions))] = records
    return merged


@kernel
def claim_record(
    records: HabitRecords, entity_hash: int, dependency_hash: int, home_slot: int = NONE
) -> int:
    """Return a record's slot in `records.active`, moving it there if it is archived.

    A new record has WEIGHT 0, and the caller must then call `count_event` on it.
    """
    slot = claim_slot(records.active, entity_hash, dependency_hash, home_slot)
    if records.active.rows[slot, WEIGHT]:
        return slot
    archive = records.archive
    row = bisect_left(archive[:, KEY], entity_hash)
    while row < len(archive) and archive[row, KEY] == entity_hash:
        if archive[row, SUBKEY] == dependency_hash and archive[row, WEIGHT]:
            for column in range(WEIGHT, HABIT_COLUMN_COUNT):
                records.active.rows[slot, column] = archive[row, column]
                archive[row, column] = 0
        row += 1
    return slot


@kernel
def write_deviation(
    out: HabitDeviations, index: int, record: IntArray, entity: int, value: int, probability: float
) -> None:
    """Fill in deviation `index`, except for its seq and dependency id, before `record` changes."""
    out.codes[index, 0], out.codes[index, 1] = entity, value
    out.first_last_seqs[index, 0] = record[FIRST_SEQ]
    out.first_last_seqs[index, 1] = record[LAST_SEQ]
    out.entity_counts[index] = record[WEIGHT]
    out.probabilities[index] = probability
    for slot in range(VALUE_SLOT_COUNT):
        out.value_slots[index, slot] = record[VALUE_SLOTS_START + slot]


@kernel
def count_event(record: IntArray, seq: int, starts_visit: bool) -> None:
    """Add event `seq` to the columns of `record` that precede its value slots."""
    record[FIRST_SEQ] = record[FIRST_SEQ] if record[WEIGHT] else seq
    record[WEIGHT] += 1
    record[VISITS] += starts_visit
    record[LAST_SEQ] = seq
