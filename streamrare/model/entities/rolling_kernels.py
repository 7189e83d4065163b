"""Kernels for per-entity aggregates over a sliding period, which tolerate out-of-order events.

Each value of an event is an *entry*. An entity's entries form a doubly linked list, sorted by time.
Two cursors in the list delimit the period of the entity's last query:

    HEAD → e1 ⇄ e2 ⇄ e3 ⇄ e4 ⇄ e5 ⇄ e6         aggregated: e3, e4, e5
                ↑ LOWER_CURSOR ↑ UPPER_CURSOR

Invariant: each cursor is the last entry at or before START_TIME or END_TIME respectively, or NONE,
and the entity's totals cover the live entries after the lower cursor, up to the upper one. A query
moves the cursors forward, or backward for a late event, and costs only the entries that they pass.
"""

import math
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, BoolArray, FloatArray, IntArray
from streamrare.common.hash_table import WEIGHT, HashTable, claim_slot, delete_slot, find_slot
from streamrare.common.jit import kernel

ENTITY, VALUE, IDENTITY, IS_EVENT_START, IS_LIVE = range(5)
PREVIOUS_ENTRY, NEXT_ENTRY, PREVIOUS_OF_IDENTITY = range(5, 8)
"""Integer columns of an entry. IDENTITY is the hash by which its event can be retracted, and
PREVIOUS_OF_IDENTITY links the live entries that share it, newest first."""
TIME, AMOUNT = range(2)
"""Float columns of an entry."""
HEAD, LOWER_CURSOR, UPPER_CURSOR, COUNT, DISTINCT = range(WEIGHT + 1, WEIGHT + 6)
START_TIME, END_TIME, SUM, SUM_ERROR, SQUARES, SQUARES_ERROR = range(WEIGHT + 6, WEIGHT + 12)
"""Columns of an entity. Those from START_TIME on are floats, read through `entity_floats`."""
ENTITY_COLUMNS = SQUARES_ERROR + 1
AGGREGATE_NAMES = ("count", "distinct", "sum", "mean", "deviation")
VARIANCE_EPSILON = 1e-15


class RollingState(NamedTuple):
    """The arrays of a `RollingAggregator`, as kernels receive them."""

    entries: IntArray
    """[entry, integer column]."""
    entry_floats: FloatArray
    """[entry, float column]."""
    entities: HashTable
    """Keyed by (entity, 0). The kernels' `slot` is a row of this table."""
    entity_floats: FloatArray
    """A float view of `entities.rows`."""
    value_counts: HashTable
    """Keyed by (entity, value hash). WEIGHT is the value's count between the cursors."""
    identities: HashTable
    """Keyed by (identity, 0). WEIGHT is 1 + its newest live entry."""
    period: float


class RollingInput(NamedTuple):
    """New events, as parallel arrays. Event i has the values `starts[i]:starts[i + 1]`."""

    entities: IntArray
    """[event]: the entity's hash, or NONE for an event that is not recorded."""
    times: FloatArray
    identities: IntArray
    is_replacement: BoolArray
    """[event]: whether it retracts the latest event with the same identity."""
    starts: IntArray
    value_hashes: IntArray
    """[value]; 0 if distinct values are not counted."""
    amounts: FloatArray
    """[value]."""


@kernel
def aggregate_events(
    state: RollingState, entry_count: int, events: RollingInput, out: FloatArray
) -> int:
    """Insert each event, and write its entity's aggregates to `out[event]`, as in AGGREGATE_NAMES.

    The arrays of `state` must have capacity for all of `events`. Returns the new `entry_count`.
    """
    for event, entity in enumerate(events.entities):
        if events.is_replacement[event]:
            _retract_event(state, events.identities[event])
        if entity == NONE:
            continue
        slot = claim_slot(state.entities, entity, 0)
        row, floats = state.entities.rows[slot], state.entity_floats[slot]
        if not row[WEIGHT]:
            row[WEIGHT] = 1
            row[HEAD] = row[LOWER_CURSOR] = row[UPPER_CURSOR] = NONE
        time = events.times[event]
        _move_cursor(state, slot, LOWER_CURSOR, time - state.period, -1)
        _move_cursor(state, slot, UPPER_CURSOR, time, 1)
        floats[START_TIME], floats[END_TIME] = time - state.period, time
        if not row[COUNT]:  # Discard any rounding residue.
            for column in range(SUM, ENTITY_COLUMNS):
                floats[column] = 0
        for value in range(events.starts[event], events.starts[event + 1]):
            entry = state.entries[entry_count]
            entry[ENTITY], entry[VALUE] = entity, events.value_hashes[value]
            entry[IDENTITY] = events.identities[event]
            entry[IS_EVENT_START] = value == events.starts[event]
            state.entry_floats[entry_count, TIME] = time
            state.entry_floats[entry_count, AMOUNT] = events.amounts[value]
            _insert_entry(state, slot, entry_count)
            entry_count += 1
        _write_aggregates(row, floats, out[event])
    return entry_count


@kernel
def _insert_entry(state: RollingState, slot: int, index: int) -> None:
    """Link entry `index` after the upper cursor, advance the cursor to it, and count it."""
    row, entry = state.entities.rows[slot], state.entries[index]
    previous = row[UPPER_CURSOR]
    following = _get_next_entry(state, slot, previous)
    entry[PREVIOUS_ENTRY], entry[NEXT_ENTRY] = previous, following
    entry[IS_LIVE] = 1
    if previous == NONE:
        row[HEAD] = index
    else:
        state.entries[previous, NEXT_ENTRY] = index
    if following != NONE:
        state.entries[following, PREVIOUS_ENTRY] = index
    row[UPPER_CURSOR] = index
    identity_row = state.identities.rows[claim_slot(state.identities, entry[IDENTITY], 0)]
    entry[PREVIOUS_OF_IDENTITY] = identity_row[WEIGHT] - 1
    identity_row[WEIGHT] = index + 1
    _count_entry(state, slot, index, 1)


@kernel
def _retract_event(state: RollingState, identity: int) -> None:
    """Subtract the latest live event with `identity`, if any. Its entries stay in their list."""
    identity_slot = find_slot(state.identities, identity, 0)
    index = state.identities.rows[identity_slot, WEIGHT] - 1
    if index == NONE:
        return
    slot = find_slot(state.entities, state.entries[index, ENTITY], 0)
    floats = state.entity_floats[slot]
    is_done = False
    while not is_done:
        if floats[START_TIME] < state.entry_floats[index, TIME] <= floats[END_TIME]:
            _count_entry(state, slot, index, -1)
        state.entries[index, IS_LIVE] = 0
        is_done = state.entries[index, IS_EVENT_START] != 0
        index = state.entries[index, PREVIOUS_OF_IDENTITY]
    state.identities.rows[identity_slot, WEIGHT] = index + 1
    if index == NONE:
        delete_slot(state.identities, identity_slot)


@kernel
def _get_next_entry(state: RollingState, slot: int, index: int) -> int:
    """Return the entry after `index` in the entity's list, or its head if `index` is NONE."""
    if index == NONE:
        return int(state.entities.rows[slot, HEAD])
    return int(state.entries[index, NEXT_ENTRY])


@kernel
def _move_cursor(state: RollingState, slot: int, cursor: int, time: float, sign: int) -> None:
    """Move the column `cursor` to the last entry at or before `time`.

    Entries are counted with `sign` when passed forward, and with `-sign` when passed backward.
    """
    index = state.entities.rows[slot, cursor]
    following = _get_next_entry(state, slot, index)
    while following != NONE and state.entry_floats[following, TIME] <= time:
        _count_entry(state, slot, following, sign)
        index = following
        following = state.entries[index, NEXT_ENTRY]
    while index != NONE and state.entry_floats[index, TIME] > time:
        _count_entry(state, slot, index, -sign)
        index = state.entries[index, PREVIOUS_ENTRY]
    state.entities.rows[slot, cursor] = index


@kernel
def _count_entry(state: RollingState, slot: int, index: int, sign: int) -> None:
    """Add entry `index`, if it is live, to the entity's totals with `sign`.

    Counts are temporarily negative while one cursor has overtaken the other.
    """
    entry, row = state.entries[index], state.entities.rows[slot]
    if not entry[IS_LIVE]:
        return
    amount = state.entry_floats[index, AMOUNT]
    row[COUNT] += sign
    _add_compensated(state.entity_floats[slot], SUM, sign * amount)
    _add_compensated(state.entity_floats[slot], SQUARES, sign * amount * amount)
    if entry[VALUE]:
        value_slot = claim_slot(state.value_counts, entry[ENTITY], entry[VALUE])
        previous_count = state.value_counts.rows[value_slot, WEIGHT]
        state.value_counts.rows[value_slot, WEIGHT] += sign
        row[DISTINCT] += int(previous_count + sign > 0) - int(previous_count > 0)
        if not previous_count + sign:
            delete_slot(state.value_counts, value_slot)


@kernel
def _add_compensated(floats: FloatArray, column: int, amount: float) -> None:
    """Add `amount` to `floats[column]`, and the rounding error to the next (Knuth's two-sum)."""
    total = floats[column] + amount
    added = total - floats[column]
    floats[column + 1] += (floats[column] - (total - added)) + (amount - added)
    floats[column] = total


@kernel
def _write_aggregates(row: IntArray, floats: FloatArray, out: FloatArray) -> None:
    """Write an entity's AGGREGATE_NAMES to `out`. An empty period has a NaN mean and deviation."""
    count, total = row[COUNT], floats[SUM] + floats[SUM_ERROR]
    out[0], out[1], out[2], out[3], out[4] = count, row[DISTINCT], total, np.nan, np.nan
    if count:
        mean = total / count
        mean_square = (floats[SQUARES] + floats[SQUARES_ERROR]) / count
        variance = mean_square - mean * mean
        out[3] = mean
        out[4] = math.sqrt(variance) if variance > VARIANCE_EPSILON * mean_square else 0.0
