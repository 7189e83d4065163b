"""The fields and name/value pairs of each distinct sequence of record keys."""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from streamrare.encoding.interner import FieldInterner, InternedItems, ValueInterner
from streamrare.encoding.masking.pairs import NameValuePair, find_pairs
from streamrare.encoding.size_limits import (
    MAX_FIELDS,
    MAX_NAME_LENGTH,
    NAME_TOO_LONG_MESSAGE,
    TOO_MANY_FIELDS_MESSAGE,
    estimate_bytes,
)

MAX_CACHE_BYTES = 8 << 20
BYTES_PER_LAYOUT = 400
BYTES_PER_KEY = 70

type LayoutKey = tuple[str, tuple[Any, ...]]
"""A record's prefix and keys."""


class RecordLayout(list[FieldInterner]):
    """The field of each key of a record."""

    __slots__ = ("pairs",)
    pairs: list[NameValuePair]


class RecordLayoutCache(dict[LayoutKey, RecordLayout]):
    """A cache of layouts, which is cleared when it reaches MAX_CACHE_BYTES.

    A lookup raises ValueError for a record with more than MAX_FIELDS keys.
    """

    def __init__(self, interner: ValueInterner) -> None:
        super().__init__()
        self._interner = interner
        self._byte_count = 0
        # This one field replaces all with overlong names, including those nested in it.
        self._overlong_field = FieldInterner(_RejectingInternedItems(), "_" * MAX_NAME_LENGTH)
        self._overlong_field.id = -1

    def __missing__(self, layout_key: LayoutKey) -> RecordLayout:
        prefix, keys = layout_key
        if len(keys) > MAX_FIELDS:
            raise ValueError(TOO_MANY_FIELDS_MESSAGE)
        if not are_all_strings(keys):
            return self._build_layout(prefix, [f"{key}" for key in keys])
        if self._byte_count > MAX_CACHE_BYTES:
            self.clear()
            self._byte_count = 0
        self._byte_count += BYTES_PER_LAYOUT + BYTES_PER_KEY * len(keys)
        self._byte_count += estimate_bytes(prefix + "".join(keys))
        layout = self[layout_key] = self._build_layout(prefix, keys)
        return layout

    def _build_layout(self, prefix: str, keys: Sequence[str]) -> RecordLayout:
        interner, overlong = self._interner, self._overlong_field
        max_length = MAX_NAME_LENGTH - len(prefix)
        layout = RecordLayout(
            [interner[prefix + key] if len(key) <= max_length else overlong for key in keys]
        )
        layout.pairs = find_pairs(keys)
        return layout


def are_all_strings(keys: Iterable[Any]) -> bool:
    """Return whether all `keys` are `str`. Equal keys such as 1 and True name different fields."""
    return {str}.issuperset(map(type, keys))


class _RejectingInternedItems(InternedItems):
    """Rejects every value. A null never gets here, as it is absent under any name."""

    def add(self, field: FieldInterner, text: str) -> NoReturn:
        raise ValueError(NAME_TOO_LONG_MESSAGE)

    def add_all(self, field: FieldInterner, texts: list[str]) -> NoReturn:
        raise ValueError(NAME_TOO_LONG_MESSAGE)
