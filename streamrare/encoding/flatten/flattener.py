"""Flatten one event: nested keys are joined with dots, and each array element is a value."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from streamrare.encoding.canonical_text import SCALAR_TYPES, to_canonical_text
from streamrare.encoding.flatten.layouts import RecordLayout, RecordLayoutCache
from streamrare.encoding.interner import FieldInterner, ValueInterner
from streamrare.encoding.masking.pairs import (
    is_secret_array_pair,
    is_secret_name,
    qualify_name,
    tag_value,
)
from streamrare.encoding.size_limits import (
    MAX_DEPTH,
    MAX_FIELDS,
    MAX_VALUES,
    TOO_DEEP_MESSAGE,
    TOO_MANY_FIELDS_MESSAGE,
    TOO_MANY_VALUES_MESSAGE,
)

COLLECTION_TYPES = (list, tuple, set, frozenset, np.ndarray)
PAIR_TYPES = frozenset({list, tuple, np.ndarray})
"""The exact types of the arrays that can be a name/value pair."""


class SecretPairName(NamedTuple):
    """The name of a pair whose value is being flattened."""

    name: str | bytes
    suffix: str
    """As in `NameValuePair`."""
    path_length: int
    """The length of the name of the value's field."""


class EventFlattener:
    """Appends the codes of values to a list. Raises ValueError once an event exceeds a limit."""

    def __init__(self, interner: ValueInterner) -> None:
        self.layouts = RecordLayoutCache(interner)
        self.value_count = 0
        """Keys and array elements of the current event so far."""
        self._uncounted_layouts: list[RecordLayout] = []
        self._field_ids: set[int] = set()

    def begin_event(self, value_count: int = 0) -> None:
        """Start counting towards the limits of one event, from `value_count`."""
        self.value_count = value_count
        self._uncounted_layouts.clear()
        self._field_ids.clear()

    def add_record(
        self,
        prefix: str,
        record: Mapping[Any, Any],
        codes: list[int],
        depth: int,
        names: tuple[SecretPairName, ...] = (),
    ) -> None:
        """Flatten `record` under `prefix`. `names` are those of the pairs that contain it."""
        layout = self.layouts[prefix, tuple(record)]
        self._uncounted_layouts.append(layout)
        self.value_count += len(layout)
        if self.value_count > MAX_FIELDS:
            self._check_limits()
        if names or layout.pairs:
            values = list(record.values())
            own_names = _find_secret_names(layout, values)
            if names or own_names:
                for index, (field, value) in enumerate(zip(layout, values, strict=True)):
                    # A scalar does not count as a level of nesting.
                    value_depth = depth + (type(value) not in SCALAR_TYPES)
                    value_names = (*names, *own_names.get(index, ()))
                    self.add_value(field, value, codes, value_depth, value_names)
                return
        for field, value in zip(layout, record.values(), strict=True):
            if type(value) in SCALAR_TYPES:
                codes.append(field[value])
            else:
                self.add_value(field, value, codes, depth + 1)

    def add_value(
        self,
        field: FieldInterner,
        value: Any,
        codes: list[int],
        depth: int,
        names: tuple[SecretPairName, ...] = (),
        is_element: bool = False,
    ) -> None:
        """Flatten any `value` of `field`. `is_element` is true directly inside an array."""
        if depth > MAX_DEPTH:
            raise ValueError(TOO_DEEP_MESSAGE)
        if isinstance(value, COLLECTION_TYPES):
            length = len(value)
            self.value_count += length
            if self.value_count > MAX_FIELDS:
                self._check_limits()
            # At depth 0 the array is a basket, whose items are in no order.
            pair: Any = length == 2 and depth and type(value) in PAIR_TYPES and tuple(value)
            if pair and is_secret_array_pair(pair[0], pair[1], is_element):
                name = SecretPairName(pair[0], "", len(field.name))
                self.add_value(field, pair[0], codes, depth, names)
                self.add_value(field, pair[1], codes, depth + 1, (*names, name), True)
            elif not names and SCALAR_TYPES.issuperset(map(type, value)):
                codes += map(field.__getitem__, value)
            else:
                for element in value:
                    self.add_value(field, element, codes, depth + 1, names, True)
        elif isinstance(value, dict | Mapping):
            self.add_record(f"{field.name}.", value, codes, depth, names)
        elif value.__hash__ is None:
            raise ValueError(f"{field.name}: cannot read a {type(value).__name__}")
        elif names and (text := to_canonical_text(value)) is not None:
            qualified = [
                qualify_name(pair_name, suffix + field.name[path_length:])
                for pair_name, suffix, path_length in names
            ]
            codes.append(field[tag_value(qualified, text)])
        else:
            codes.append(field[value])

    def _check_limits(self) -> None:
        """Count distinct fields, which only an event of over MAX_FIELDS values needs."""
        if self.value_count > MAX_VALUES:
            raise ValueError(TOO_MANY_VALUES_MESSAGE)
        self._field_ids.update(field.id for layout in self._uncounted_layouts for field in layout)
        self._uncounted_layouts.clear()
        if len(self._field_ids) > MAX_FIELDS:
            raise ValueError(TOO_MANY_FIELDS_MESSAGE)


def _find_secret_names(layout: RecordLayout, values: list[Any]) -> dict[int, list[SecretPairName]]:
    """Return the secret names of the pairs in a record, by the index of their value."""
    names: dict[int, list[SecretPairName]] = {}
    for name_index, value_index, suffix in layout.pairs:
        if is_secret_name(name := values[name_index]):
            secret_name = SecretPairName(name, suffix, len(layout[value_index].name))
            names.setdefault(value_index, []).append(secret_name)
    return names
