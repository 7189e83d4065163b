"""An open-addressing hash table from item hashes to codes, whose slots store only the codes.

A released or reused code no longer has the hash under which it was inserted. Probing skips its slot
like any other mismatch, until the table is rebuilt.
"""

from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, CodeArray, IntArray
from streamrare.common.jit import kernel
from streamrare.encoding.encoded_batch import UNKNOWN_CODE


class CodeIndex(NamedTuple):
    slots: CodeArray
    """A code or NONE. The length is a power of two, and at least one slot is NONE."""
    hashes: IntArray
    """By code: the item's hash, or NONE if the code is free."""


def build_code_index(hashes: IntArray, capacity: int) -> CodeIndex:
    """Index the codes in use in `hashes`, at a load factor below 1/2 for `capacity` codes."""
    index = CodeIndex(np.full(1 << (2 * capacity + 16).bit_length(), NONE, np.int32), hashes)
    _insert_all_codes(index)
    return index


@kernel
def look_up_codes(index: CodeIndex, hashes: IntArray, items: CodeArray, out: CodeArray) -> int:
    """Set `out[i]` to the code of `hashes[items[i]]`, or UNKNOWN_CODE; NONE stays NONE.

    Returns the number of unknown codes.
    """
    unknown_count = 0
    for position, item in enumerate(items):
        code = NONE
        if item != NONE:
            code = index.slots[_find_slot(index, hashes[item])]
            code = UNKNOWN_CODE if code == NONE else code
        out[position] = code
        unknown_count += code == UNKNOWN_CODE
    return unknown_count


@kernel
def insert_hashes(
    index: CodeIndex,
    hashes: IntArray,
    free_codes: CodeArray,
    out: CodeArray,
    first_positions: IntArray,
) -> int:
    """Set `out[i]` to the code of `hashes[i]`, and return the number of new codes.

    The k-th new hash gets `free_codes[k]`, and `first_positions[k]` is set to its index in
    `hashes`. The caller reserves `len(hashes)` free codes and slots.
    """
    new_count = 0
    for position, item_hash in enumerate(hashes):
        slot = _find_slot(index, item_hash)
        if index.slots[slot] == NONE:
            index.slots[slot] = free_codes[new_count]
            index.hashes[free_codes[new_count]] = item_hash
            first_positions[new_count] = position
            new_count += 1
        out[position] = index.slots[slot]
    return new_count


@kernel
def _insert_all_codes(index: CodeIndex) -> None:
    """Insert each code whose hash is not NONE into the empty `index.slots`."""
    mask = len(index.slots) - 1
    for code, item_hash in enumerate(index.hashes):
        if item_hash != NONE:
            slot = item_hash & mask
            while index.slots[slot] != NONE:
                slot = (slot + 1) & mask
            index.slots[slot] = code


@kernel
def _find_slot(index: CodeIndex, item_hash: int) -> int:
    """Return the slot with the code of `item_hash`, or the empty slot that ends its probe."""
    mask = len(index.slots) - 1
    slot = item_hash & mask
    while index.slots[slot] != NONE and index.hashes[index.slots[slot]] != item_hash:
        slot = (slot + 1) & mask
    return slot
