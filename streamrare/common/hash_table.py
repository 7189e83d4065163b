"""A linear-probing hash table of int64 rows with two-column keys, usable inside kernels."""

from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, BoolArray, CodeArray, IntArray
from streamrare.common.jit import kernel, prefetch

KEY, SUBKEY, WEIGHT = range(3)
"""The first columns of every table. A slot is occupied if and only if its WEIGHT is nonzero."""
PREFETCH_DISTANCE = 12
HASH_MULTIPLIER = 0x9E3779B97F4A7C15 - (1 << 64)
"""2^64 divided by the golden ratio, as an int64. Multiplication by it wraps around."""
SLOT_MASK = (1 << 32) - 1
"""Masking with this proves an index non-negative, so the compiler omits its wraparound check."""


class HashTable(NamedTuple):
    rows: IntArray
    """Shape (capacity, column count). The capacity is a power of two, and some slot is free."""
    used_count: IntArray
    """Shape (1,): the number of occupied slots."""


def create_hash_table(column_count: int, capacity: int = 64) -> HashTable:
    """Return an empty table, aligned to a cache line. `capacity` must be a power of two."""
    size = capacity * column_count
    words = np.zeros(size + 8, np.int64)
    offset = -words.ctypes.data // 8 % 8
    rows = words[offset : offset + size].reshape(capacity, column_count)
    return HashTable(rows, np.zeros(1, np.int64))


def get_entries(table: HashTable) -> IntArray:
    """Return a copy of the occupied rows, in no particular order."""
    return table.rows.compress(table.rows[:, WEIGHT] != 0, axis=0)


def reserve_capacity(table: HashTable, extra_count: int) -> HashTable:
    """Return `table`, or a larger copy of it, with capacity for `extra_count` more entries."""
    return (
        table
        if has_capacity(table, extra_count)
        else _build_from_entries(get_entries(table), extra_count)
    )


def filter_entries(table: HashTable, is_kept: BoolArray) -> HashTable:
    """Delete the entries where `is_kept`, by slot, is false. Return `table` or a smaller copy."""
    _delete_entries(table, is_kept)
    is_sparse = len(table.rows) > 16 * table.used_count[0] + 8192
    return _build_from_entries(get_entries(table), 0) if is_sparse else table


def _build_from_entries(entries: IntArray, extra_count: int) -> HashTable:
    table = create_hash_table(
        entries.shape[1], 1 << (2 * (len(entries) + extra_count) + 32).bit_length()
    )
    _insert_entries(table, entries)
    return table


@kernel
def has_capacity(table: HashTable, extra_count: int) -> bool:
    """Return whether the load factor is at most 1/2, and at most 3/4 with `extra_count` more."""
    used_count, capacity = table.used_count[0], len(table.rows)
    return bool(4 * (used_count + extra_count) <= 3 * capacity and 2 * used_count <= capacity)


@kernel
def compute_home_slot(table: HashTable, key: int, subkey: int) -> int:
    """Return the first slot of the probe sequence of (`key`, `subkey`)."""
    mixed = (key ^ subkey * HASH_MULTIPLIER) * HASH_MULTIPLIER
    return ((mixed ^ mixed >> 32) * HASH_MULTIPLIER >> 32) & (len(table.rows) - 1) & SLOT_MASK


@kernel
def prefetch_slots(table: HashTable, home_slots: IntArray | CodeArray, index: int) -> None:
    """At `index` of a loop over `home_slots`, prefetch the rows for a later iteration."""
    slot = home_slots[min(index + PREFETCH_DISTANCE, len(home_slots) - 1) & SLOT_MASK]
    prefetch(table.rows, slot)
    prefetch(table.rows, slot + 1)


@kernel
def find_slot(table: HashTable, key: int, subkey: int, home_slot: int = NONE) -> int:
    """Return the slot of (`key`, `subkey`), or else the free slot where it would be inserted.

    Pass `home_slot` if it is already computed.
    """
    rows = table.rows
    slot = (compute_home_slot(table, key, subkey) if home_slot == NONE else home_slot) & SLOT_MASK
    while rows[slot, WEIGHT] and (rows[slot, KEY] != key or rows[slot, SUBKEY] != subkey):
        slot = (slot + 1) & (len(rows) - 1) & SLOT_MASK
    return slot


@kernel
def claim_slot(table: HashTable, key: int, subkey: int, home_slot: int = NONE) -> int:
    """Like `find_slot`, but insert a missing key. The caller must then set a nonzero WEIGHT."""
    slot = find_slot(table, key, subkey, home_slot)
    if not table.rows[slot, WEIGHT]:
        table.rows[slot, KEY], table.rows[slot, SUBKEY] = key, subkey
        table.used_count[0] += 1
    return slot


@kernel
def delete_slot(table: HashTable, freed_slot: int) -> None:
    """Delete the entry in `freed_slot` by backward shifting, which needs no tombstone."""
    rows, mask = table.rows, len(table.rows) - 1
    slot = (freed_slot + 1) & mask
    while rows[slot, WEIGHT]:
        home_slot = compute_home_slot(table, rows[slot, KEY], rows[slot, SUBKEY])
        if (slot - home_slot) & mask >= (slot - freed_slot) & mask:
            for column in range(rows.shape[1]):
                rows[freed_slot, column] = rows[slot, column]
            freed_slot = slot
        slot = (slot + 1) & mask
    for column in range(rows.shape[1]):
        rows[freed_slot, column] = 0
    table.used_count[0] -= 1


@kernel
def _delete_entries(table: HashTable, is_kept: BoolArray) -> None:
    """Delete the entries where `is_kept`, by slot, is false.

    The scan runs backward from a free slot, so a deletion shifts only entries already tested.
    """
    free_slot = 0
    while table.rows[free_slot, WEIGHT]:
        free_slot += 1
    for step in range(len(is_kept)):
        slot = (free_slot - step) & (len(is_kept) - 1)
        if not is_kept[slot] and table.rows[slot, WEIGHT]:
            delete_slot(table, slot)


@kernel
def _insert_entries(table: HashTable, entries: IntArray) -> None:
    """Copy `entries`, which are whole rows, into `table`. It must have capacity for them."""
    for entry in entries:
        slot = claim_slot(table, entry[KEY], entry[SUBKEY])
        for column in range(WEIGHT, len(entry)):
            table.rows[slot, column] = entry[column]
