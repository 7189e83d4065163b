"""Bounds the number of fields for records whose keys are data, such as scores by user id.

Once a record is classified as a map, its additional keys are counted as values of one field:
`scores.u17=5` becomes `scores.*` with the value `u17=5`. The classification of a field changes only
while no event in the window has it, so counts stay exact.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from streamrare.common.arrays import NONE
from streamrare.common.serialization import Stateful
from streamrare.encoding.dictionary import ItemDictionary
from streamrare.encoding.encoded_batch import EncodedRows
from streamrare.encoding.size_limits import MAX_DEPTH
from streamrare.model.ingest.rows import get_cell_rows, get_cells
from streamrare.model.ingest.size_limits import MAX_VALUE_LENGTH, truncate_value
from streamrare.model.limits import LimitCounters

MAX_RECORD_KEYS = 1000
"""A nested record with more keys is classified as a map."""
MAX_FIELDS = 5000
MAX_MAPS = 100
"""Beyond MAX_FIELDS or MAX_MAPS, the top-level record is classified as a map."""
WILDCARD = "*"


class MapFieldCollapser(Stateful):
    """Classifies each new field as a regular field or a map key, and rewrites map keys."""

    regular_fields: set[str]
    """The fields that are not rewritten."""
    map_paths: set[str]
    """The path of each map, with its trailing dot. That of the top-level record is empty."""

    def __init__(
        self, dictionary: ItemDictionary, limits: LimitCounters, configured_fields: Collection[str]
    ) -> None:
        self._dictionary, self._limits, self._configured_fields = (
            dictionary,
            limits,
            configured_fields,
        )
        self.map_paths = set()
        self.review_fields(())

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.review_fields(self.regular_fields)

    def review_fields(self, live_fields: Collection[str]) -> None:
        """Discard the classification of the fields and maps that are not in `live_fields`."""
        self.map_paths = {path for path in self.map_paths if path + WILDCARD in live_fields}
        names = {
            *live_fields,
            *self._configured_fields,
            *(path + WILDCARD for path in self.map_paths),
        }
        self.regular_fields = set()
        self._keys_by_path: dict[str, set[str]] = defaultdict(set)
        for name in names:
            self._register_field(name)

    def collapse_map_keys(self, rows: EncodedRows) -> EncodedRows:
        """Return `rows` with each map key rewritten as a value of the map's wildcard field."""
        dictionary = self._dictionary
        if self.regular_fields.issuperset(dictionary.list_fields_with_cardinality(1)):
            return rows
        codes = get_cells(rows).copy()
        cells = np.flatnonzero(codes != NONE)
        field_ids, first_indices, field_indices = np.unique(
            dictionary.field_ids[codes[cells]], return_index=True, return_inverse=True
        )
        names = list(map(dictionary.get_field_name_by_id, field_ids.tolist()))
        paths: list[str | None] = [None] * len(names)
        first_rows = get_cell_rows(rows)[cells[first_indices]].tolist()
        # Classify in order of first occurrence, so that batch boundaries have no effect.
        for _, name, index in sorted(zip(first_rows, names, range(len(names)), strict=True)):
            paths[index] = None if name in self.regular_fields else self._classify_field(name)
        is_map_key = np.array([path is not None for path in paths], bool)[field_indices]
        cells, field_indices = cells[is_map_key], field_indices[is_map_key]
        texts_by_field: dict[str, dict[int, str]] = defaultdict(dict)
        for cell, index in zip(cells.tolist(), field_indices.tolist(), strict=True):
            path = paths[index] or ""
            text = f"{names[index].removeprefix(path)}={dictionary.texts[codes[cell]]}"
            texts_by_field[path + WILDCARD][cell] = truncate_value(text)
        for name, texts in texts_by_field.items():
            codes[list(texts)] = dictionary.encode_values(name, list(texts.values()))
        if len(cells):
            warning = f"too many fields: additional ones are counted as values of {path}{WILDCARD}"
            self._limits.record_hit("fields", len(cells), warning)
        return EncodedRows(rows.starts - rows.starts[0], codes, rows.is_retraction)

    def _classify_field(self, name: str) -> str | None:
        """Return the path of the map that `name` is in, or else register it and return None."""
        for path, key in _iter_path_keys(name):
            if path in self.map_paths:
                return path
            keys = self._keys_by_path.get(path, ())
            if key not in keys and len(keys) >= MAX_RECORD_KEYS:
                return self._register_map(path if len(self.map_paths) < MAX_MAPS else "")
        if (
            "" in self.map_paths
            or len(self.regular_fields) >= MAX_FIELDS
            or len(name) > MAX_VALUE_LENGTH
        ):
            return self._register_map("")
        self._register_field(name)
        return None

    def _register_map(self, path: str) -> str:
        self.map_paths.add(path)
        self.regular_fields.add(path + WILDCARD)
        return path

    def _register_field(self, name: str) -> None:
        self.regular_fields.add(name)
        if not name.endswith(WILDCARD):
            for path, key in _iter_path_keys(name):
                self._keys_by_path[path].add(key)


def _iter_path_keys(name: str) -> Iterator[tuple[str, str]]:
    """Yield the (path, key) pairs of `name`: for `a.b.c`, (`a.`, `b`) and (`a.b.`, `c`)."""
    path, *keys = name[:MAX_VALUE_LENGTH].split(".", MAX_DEPTH)
    for key in keys:
        yield f"{path}.", key
        path = f"{path}.{key}"
