"""Hashes that identify the shapes and causes of findings, whatever the order of their parts."""

from collections.abc import Container, Iterable

import msgspec
import numpy as np

from streamrare.common.arrays import NONE, BoolArray, CodeArray, IntArray
from streamrare.common.hashing import compute_hash
from streamrare.common.jit import allocating_kernel, kernel
from streamrare.encoding.dictionary import ItemDictionary

HASH_MASK = (1 << 63) - 1


def compute_unordered_hash(parts: Iterable[str | int]) -> int:
    """Return one hash of `parts`, each of which is a text or already a hash."""
    total = sum(compute_hash(part) if isinstance(part, str) else int(part) for part in parts)
    return total & HASH_MASK


def compute_json_hash(*values: object) -> int:
    return compute_hash(msgspec.json.encode(values, order="sorted").decode())


def build_state_key(*definition: object) -> str:
    """Return the key for the state of a config entry, so that a changed entry starts afresh."""
    return f"{compute_json_hash(*definition):x}"


def combine_hashes(hashes: IntArray, indices: IntArray | CodeArray) -> IntArray:
    """Return one hash for each row of `indices` into `hashes`, skipping negative indices."""
    # One layout and type, so that the kernel is compiled once.
    return _combine_hashes(hashes, np.ascontiguousarray(indices, np.int64))


def compute_shape_hashes(dictionary: ItemDictionary, items: IntArray) -> IntArray:
    """Return one hash of the fields of each row of `items`, which is padded with NONE."""
    field_ids = np.where(items == NONE, NONE, dictionary.field_ids[items])
    return combine_hashes(dictionary.field_hashes, field_ids)


def is_member(hashes: IntArray, container: Container[int]) -> BoolArray:
    return np.fromiter(map(container.__contains__, hashes.tolist()), bool, len(hashes))


@allocating_kernel
def _combine_hashes(hashes: IntArray, indices: IntArray) -> IntArray:
    """Apply `combine_row_hashes` to each row of `indices`, of shape (rows, width)."""
    totals = np.empty(len(indices), np.int64)
    for row_index, row in enumerate(indices):
        totals[row_index] = combine_row_hashes(hashes, row)
    return totals


@kernel
def combine_row_hashes(hashes: IntArray, indices: IntArray) -> int:
    """Return the sum of `hashes` at those `indices` that are not negative, in 63 bits."""
    total = 0
    for index in indices:
        total = (total + (hashes[index] if index >= 0 else 0)) & HASH_MASK
    return total
