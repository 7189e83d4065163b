"""Append-only interning of event values as batch-local codes."""

from collections.abc import Sequence
from itertools import count, repeat
from typing import Any, cast

import numpy as np

from streamrare.common.arrays import NONE, CodeArray, IntArray, grow_array
from streamrare.common.hashing import compute_hash, compute_hashes
from streamrare.encoding.canonical_text import to_canonical_text, to_canonical_texts
from streamrare.encoding.encoded_batch import UNKNOWN_CODE, ItemTable
from streamrare.encoding.size_limits import estimate_bytes, estimate_total_bytes

MAX_CACHE_BYTES = 24 << 20
BYTES_PER_ITEM = 200
BYTES_PER_FIELD = 600
MIN_UNCACHED_UNIQUE_VALUES = 256
"""A column with this many new values and no duplicate is treated as ids, and is not cached."""


class InternedItems:
    """The field, text and hash of each interned item, by code."""

    def __init__(self) -> None:
        self.field_names: list[str] = []
        self.texts: list[str] = []
        self.text_bytes = 0
        """An upper bound on the character data of `field_names` and `texts`."""
        self._field_id_by_code = np.zeros(0, np.int32)
        self._hashes = np.zeros(0, np.int64)
        self._pending_items: list[tuple[int, int, int]] = []
        """The (code, field id, hash) of items that are not yet in the arrays."""

    @property
    def is_full(self) -> bool:
        """Whether the estimated size of the items and their interner exceeds MAX_CACHE_BYTES."""
        overhead = BYTES_PER_ITEM * len(self.texts) + BYTES_PER_FIELD * len(self.field_names)
        return self.text_bytes + overhead > MAX_CACHE_BYTES

    def add(self, field: FieldInterner, text: str) -> int:
        """Append the item `field=text`, and return its code."""
        self._pending_items.append((len(self.texts), field.id, compute_hash(text, field.name_hash)))
        self.texts.append(text)
        self.text_bytes += estimate_bytes(text)
        return len(self.texts) - 1

    def add_all(self, field: FieldInterner, texts: list[str]) -> int:
        """Append `texts` as items of `field` with consecutive codes, and return the first code."""
        hashes = compute_hashes(texts, field.name_hash)
        first_code = len(self.texts)
        self.texts += texts
        self.text_bytes += estimate_total_bytes(texts)
        self._store_items(slice(first_code, len(self.texts)), field.id, hashes)
        return first_code

    def to_item_table(self) -> ItemTable:
        """Return a view of the items. Later additions do not change its existing entries."""
        if self._pending_items:
            self._store_items(*np.array(self._pending_items).T)
            self._pending_items = []
        size = len(self.texts)
        return ItemTable(
            self.field_names, self._field_id_by_code[:size], self.texts, self._hashes[:size]
        )

    def _store_items(self, codes: Any, field_ids: Any, hashes: Any) -> None:
        self._field_id_by_code = grow_array(self._field_id_by_code, len(self.texts))
        self._hashes = grow_array(self._hashes, len(self.texts))
        self._field_id_by_code[codes] = field_ids
        self._hashes[codes] = hashes


class FieldInterner(dict[Any, int]):
    """Maps the values of one field to codes. Looking up a new value interns it."""

    __slots__ = ("_code_by_typed_value", "_interned_items", "id", "name", "name_hash")

    def __init__(self, interned_items: InternedItems, name: str) -> None:
        super().__init__({None: NONE})
        self._interned_items = interned_items
        self.name = name
        self.name_hash = compute_hash(name)
        self.id = len(interned_items.field_names)
        interned_items.field_names.append(name)
        interned_items.text_bytes += estimate_bytes(name)
        self._code_by_typed_value: dict[tuple[type, Any], int] = {}
        """True == 1 and False == 0 as dict keys, so these values are keyed by type too."""

    def __missing__(self, value: Any) -> int:
        value_type = type(value)
        if value_type is str:
            code = self[value] = self._interned_items.add(self, value)
            return code
        if (value_type, value) in self._code_by_typed_value:
            return self._code_by_typed_value[value_type, value]
        code = self[to_canonical_text(value)]
        if value_type in (bool, int, float) and value in (0, 1):
            self._code_by_typed_value[value_type, value] = code
        elif value_type in (int, float) and code != NONE:
            self[value] = code
        return code

    def intern_values(self, values: Sequence[Any]) -> CodeArray:
        """Return the codes of `values`, adding new ones in bulk. Raises TypeError if nested."""
        codes = np.fromiter(map(self.get, values, repeat(UNKNOWN_CODE)), np.int32, len(values))
        if not len(unknown_indices := (codes == UNKNOWN_CODE).nonzero()[0]):
            return codes
        if len(unknown_indices) < len(values):
            values = [values[index] for index in unknown_indices.tolist()]
        codes[unknown_indices] = self._intern_new_values(values)
        return codes

    def _intern_new_values(self, new_values: Sequence[Any]) -> IntArray | CodeArray:
        value_types = set(map(type, new_values))
        get_code = self.__getitem__
        if value_types in ({str}, {int}, {float}, {bool}):
            distinct = list(dict.fromkeys(new_values))
            if len(distinct) <= 2 or None in (texts := to_canonical_texts(distinct)):
                get_code = {value: self[value] for value in distinct}.__getitem__
            else:
                first_code = self._interned_items.add_all(self, cast(list[str], texts))
                if len(distinct) == len(new_values) >= MIN_UNCACHED_UNIQUE_VALUES:
                    return np.arange(first_code, first_code + len(distinct))
                code_by_value = dict(zip(distinct, count(first_code)))
                self.update(code_by_value)
                for value in 0, 1:  # These belong in `_code_by_typed_value`.
                    self.pop(value, None)
                get_code = code_by_value.__getitem__
        return np.fromiter(map(get_code, new_values), np.int32, len(new_values))


class ValueInterner(dict[str, FieldInterner]):
    """Maps field names to their interners. Memory is freed only by discarding the whole."""

    def __init__(self, interned_items: InternedItems) -> None:
        super().__init__()
        self.interned_items = interned_items

    def __missing__(self, name: str) -> FieldInterner:
        field = self[name] = FieldInterner(self.interned_items, name)
        return field
