"""Look up the codes of short values by their MessagePack bytes, in a compiled kernel.

Serializing the rows is one fast call, whereas a dict lookup costs several cache misses per value.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamrare.common import hash_table
from streamrare.common.arrays import CodeArray, IntArray
from streamrare.common.hash_table import (
    WEIGHT,
    HashTable,
    claim_slot,
    compute_home_slot,
    find_slot,
    prefetch_slots,
)
from streamrare.common.jit import kernel
from streamrare.encoding.encoded_batch import UNKNOWN_CODE
from streamrare.encoding.interner import FieldInterner

MAX_VALUE_BYTES = 13
"""A cache key has 16 bytes, of which 3 hold the field id."""
MSGPACK_FIXSTR, MSGPACK_STR8, MSGPACK_STR16, MSGPACK_STR32 = 0xA0, 0xD9, 0xDA, 0xDB
SIZE_BY_FORMAT_BYTE = np.zeros(256, np.int64)
"""By format byte: the size of a scalar, or only the header size for str 8/16/32; otherwise 0."""
SIZE_BY_FORMAT_BYTE[:0x80] = SIZE_BY_FORMAT_BYTE[0xE0:] = 1  # Positive and negative fixint.
SIZE_BY_FORMAT_BYTE[[0xC0, 0xC2, 0xC3]] = 1  # nil, false and true.
SIZE_BY_FORMAT_BYTE[MSGPACK_FIXSTR : MSGPACK_FIXSTR + 32] = np.arange(1, 33)
SIZE_BY_FORMAT_BYTE[0xCA:0xD4] = 5, 9, 2, 3, 5, 9, 2, 3, 5, 9  # float, uint and int.
SIZE_BY_FORMAT_BYTE[MSGPACK_STR8 : MSGPACK_STR32 + 1] = 2, 3, 5
LOW_BYTE_MASKS = np.array([(1 << 8 * size) - 1 for size in range(8)] + [-1])


class MsgpackRows(NamedTuple):
    """Rows serialized as an array of equal-length arrays, with 16 bytes of padding."""

    data: Any
    words: IntArray
    """By byte offset: the unaligned 64-bit word that starts there."""
    first_row_offset: int
    row_header_size: int


class ShortValueCache:
    """Caches the codes that one `ValueInterner` has assigned to short values."""

    def __init__(self) -> None:
        self._table = hash_table.create_hash_table(WEIGHT + 1)

    def encode_rows(
        self, fields: Sequence[FieldInterner], rows: Sequence[Sequence[Any]]
    ) -> CodeArray:
        """Return the codes of JSON-typed `rows`, with the shape (rows, fields).

        Raises TypeError if a value is not a scalar.
        """
        keys = np.empty((len(rows), len(fields), 2), np.int64)
        if not _read_keys(_serialize_rows(rows), np.array([field.id for field in fields]), keys):
            raise TypeError
        codes = np.empty(keys.shape[:2], np.int32)
        _look_up_codes(self._table, keys.reshape(-1, 2), codes.ravel())
        is_new = codes == UNKNOWN_CODE
        for column in is_new.any(axis=0).nonzero()[0].tolist():
            new_rows = is_new[:, column].nonzero()[0]
            new_codes = fields[column].intern_values(
                [rows[row][column] for row in new_rows.tolist()]
            )
            codes[new_rows, column] = new_codes
            if (is_short := keys[new_rows, column, 1] != 0).any():
                self._table = hash_table.reserve_capacity(self._table, len(new_rows))
                _insert_codes(self._table, keys[new_rows[is_short], column], new_codes[is_short])
        return codes


def _serialize_rows(rows: Sequence[Sequence[Any]]) -> MsgpackRows:
    data = msgspec.msgpack.encode(rows) + bytes(16)
    words = np.ndarray(len(data) - 7, np.int64, data, strides=(1,))
    return MsgpackRows(
        np.frombuffer(data, np.uint8),
        words,
        _get_array_header_size(len(rows)),
        _get_array_header_size(len(rows[0])),
    )


def _get_array_header_size(element_count: int) -> int:
    return 1 if element_count < 16 else 3 if element_count < 1 << 16 else 5


@kernel
def _read_keys(serialized: MsgpackRows, field_ids: IntArray, keys: IntArray) -> bool:
    """Fill `keys[row, column, :2]` with each value's bytes and field id, as two words.

    The second word is 0 for a value over MAX_VALUE_BYTES, so that it matches no cached key. Returns
    False if a value is not a scalar.
    """
    offset = serialized.first_row_offset
    for row in keys:
        offset += serialized.row_header_size
        for column in range(len(field_ids)):
            format_byte = serialized.data[offset]
            size = SIZE_BY_FORMAT_BYTE[format_byte]
            if not size:
                return False
            if MSGPACK_STR8 <= format_byte <= MSGPACK_STR32:
                string_size = 0
                for byte in serialized.data[offset + 1 : offset + size]:
                    string_size = string_size << 8 | byte
                size += string_size
            high_bytes = serialized.words[offset + 8] & LOW_BYTE_MASKS[min(max(size - 8, 0), 8)]
            row[column, 0] = serialized.words[offset] & LOW_BYTE_MASKS[min(size, 8)]
            high_word = high_bytes | (field_ids[column] + 1) << 40
            row[column, 1] = high_word if size <= MAX_VALUE_BYTES else 0
            offset += size
    return True


@kernel
def _look_up_codes(table: HashTable, keys: IntArray, out: CodeArray) -> None:
    """Set `out[i]` to the code of `keys[i, :2]`, or UNKNOWN_CODE.

    WEIGHT stores `code - UNKNOWN_CODE`, so that an empty slot yields UNKNOWN_CODE without a branch.
    """
    for index in range(len(keys)):  # `out` first holds the home slots, for prefetching.
        out[index] = compute_home_slot(table, keys[index, 0], keys[index, 1])
    for index in range(len(keys)):
        prefetch_slots(table, out, index)
        slot = find_slot(table, keys[index, 0], keys[index, 1], out[index])
        out[index] = table.rows[slot, WEIGHT] + UNKNOWN_CODE


@kernel
def _insert_codes(table: HashTable, keys: IntArray, codes: CodeArray) -> None:
    """Store `codes[i]` under `keys[i, :2]`. `table` must have the capacity for all of them."""
    for index, code in enumerate(codes):
        table.rows[claim_slot(table, keys[index, 0], keys[index, 1]), WEIGHT] = code - UNKNOWN_CODE
