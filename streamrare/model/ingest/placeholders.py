"""Resolves the placeholder that Debezium sends for a large column that an update did not change."""

from base64 import b64encode
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain

import numpy as np

from streamrare.common.arrays import NONE, BoolArray, CodeArray, IntArray
from streamrare.common.hashing import compute_hash
from streamrare.common.serialization import Stateful
from streamrare.config.settings import Settings
from streamrare.encoding.dictionary import ItemDictionary
from streamrare.encoding.encoded_batch import EncodedRows, build_rows_from_cells
from streamrare.encoding.schema import StreamSchema
from streamrare.model.ingest.rows import EventChunk, get_cell_rows, get_cells, is_in_fields
from streamrare.model.window.event_window import EventWindow
from streamrare.model.window.updates import EventIdentity
from streamrare.sources.formats.debezium.connect_values import UNAVAILABLE_VALUE

PLACEHOLDER_TEXTS = frozenset({UNAVAILABLE_VALUE, b64encode(UNAVAILABLE_VALUE.encode()).decode()})
"""The second is that of a binary column."""
NO_CODES = np.zeros(0, np.int32)


def hash_placeholders(mask: Callable[[str, str], str], field: str) -> list[int]:
    """Return the item hashes of the placeholders in `field`, once `mask` is applied to them."""
    return [compute_hash(mask(field, text), compute_hash(field)) for text in PLACEHOLDER_TEXTS]


def get_column_name(field: str) -> str:
    """Return the column of a placeholder in `field`. A map holds it as both key and value."""
    return field.removesuffix(f".{UNAVAILABLE_VALUE}")


def select_fields(fields: Iterable[str], columns: Collection[str]) -> list[str]:
    """Return the `fields` that are among `columns`, or nested in one of them."""
    prefixes = tuple(f"{name}." for name in columns)
    return [name for name in fields if f"{name}.".startswith(prefixes)]


class _PlaceholderResolver:
    def __init__(self, dictionary: ItemDictionary, window: EventWindow) -> None:
        self._dictionary, self._window = dictionary, window
        self._hashes_by_field: dict[str, list[int]] = {}

    def _find_placeholder_codes(self) -> CodeArray:
        """Return the codes of the placeholders that the dictionary has, in any field."""
        dictionary, cached = self._dictionary, self._hashes_by_field
        if cached.keys() != dictionary.fields.keys():
            self._hashes_by_field = {
                name: cached.get(name) or hash_placeholders(dictionary.mask_value, name)
                for name in dictionary.fields
            }
        hashes = np.fromiter(chain.from_iterable(self._hashes_by_field.values()), np.int64)
        codes = dictionary.find_codes(hashes)
        return codes.compress(codes != NONE)

    def _remove_placeholders(self, rows: EncodedRows) -> tuple[CodeArray, dict[int, list[str]]]:
        """Return the cells of `rows` with NONE for each placeholder, and their columns by row."""
        codes, cells = self._find_placeholder_codes(), get_cells(rows)
        columns: dict[int, list[str]] = {}
        if not len(codes):
            return cells, columns
        is_placeholder = np.isin(cells, codes)
        placeholder_rows = get_cell_rows(rows)[is_placeholder]
        for row, code in zip(
            placeholder_rows.tolist(), cells[is_placeholder].tolist(), strict=True
        ):
            columns.setdefault(row, []).append(
                get_column_name(self._dictionary.get_field_name(code))
            )
        return np.where(is_placeholder, np.int32(NONE), cells), columns

    def _select_codes(self, codes: Iterable[int], columns: list[str]) -> list[int]:
        """Return the `codes` that are values of `columns`."""
        get_field = self._dictionary.get_field_name
        return [
            code for code in codes if code != NONE and select_fields([get_field(code)], columns)
        ]


class KeyedPlaceholderResolver(_PlaceholderResolver):
    """Resolves placeholders in a stream that has a key."""

    def fill_placeholders(self, rows: EncodedRows, keys: CodeArray) -> EncodedRows:
        """Return `rows` with placeholders replaced from the earlier rows of its `keys`."""
        cells, columns = self._remove_placeholders(rows)
        if not columns:
            return rows
        starts = (rows.starts - rows.starts[0]).tolist()
        latest_codes: dict[int, list[int]] = {}
        added_codes: dict[int, list[int]] = {}
        for row, key in enumerate(keys.tolist()):
            if row in columns and key >= 0:
                previous_codes = (
                    latest_codes[key] if key in latest_codes else self._window.read_keyed_row(key)
                )
                added_codes[row] = self._select_codes(previous_codes, columns[row])
            row_codes = cells[starts[row] : starts[row + 1]].tolist()
            latest_codes[key] = (
                [] if rows.is_retraction[row] else row_codes + added_codes.get(row, [])
            )
        return _add_cells(EncodedRows(np.array(starts), cells, rows.is_retraction), added_codes)


class KeylessPlaceholderResolver(_PlaceholderResolver, Stateful):
    """Resolves placeholders in a stream without a key.

    A retraction takes them from the newest row that equals it in every other column. The event
    right after it, which is the update's new row, takes the same values.
    """

    carried_codes: CodeArray
    """The values that the last event took, if that was a retraction."""

    def __init__(
        self,
        settings: Settings,
        dictionary: ItemDictionary,
        schema: StreamSchema,
        window: EventWindow,
    ) -> None:
        super().__init__(dictionary, window)
        self._schema = schema
        self._derived_fields = tuple(settings.derived)
        self._slides_by_time = bool(settings.slide_span.seconds)
        self.carried_codes = NO_CODES

    def resolve(self, chunk: EventChunk) -> Iterator[EventChunk]:
        """Yield `chunk` in parts, without placeholders. Append each before requesting the next."""
        is_retraction = chunk.rows.is_retraction
        if not len(is_retraction):
            return
        cells, columns = self._remove_placeholders(chunk.rows)
        if not columns:
            self.carried_codes = NO_CODES
            yield chunk
            return
        chunk = chunk._replace(
            rows=EncodedRows(chunk.rows.starts - chunk.rows.starts[0], cells, is_retraction)
        )
        signatures = self._hash_other_columns(chunk.rows, columns).tolist()
        start, seen_signatures, added_codes = 0, set[int](), dict[int, list[int]]()
        for row, signature in enumerate(signatures):
            carried_codes, self.carried_codes = self.carried_codes, NO_CODES
            if row in columns and is_retraction[row]:
                # The window must be up to date if an earlier event can add or remove the match.
                if row > start and (signature in seen_signatures or self._slides_by_time):
                    yield _fill_part(chunk, start, row, added_codes)
                    start, seen_signatures, added_codes = row, set(), {}
                added_codes[row] = self._find_values(
                    chunk.select_range(row, row + 1).rows, columns[row]
                )
                self.carried_codes = np.array(added_codes[row], np.int32)
            elif row in columns:
                added_codes[row] = self._select_codes(carried_codes.tolist(), columns[row])
            seen_signatures.add(signature)
        yield _fill_part(chunk, start, len(signatures), added_codes)

    def _hash_other_columns(self, rows: EncodedRows, columns: dict[int, list[str]]) -> IntArray:
        """Return, by row, a hash of its distinct values outside all of `columns`."""
        names = {name for row_columns in columns.values() for name in row_columns}
        ignored = [*select_fields(self._dictionary.fields, names), *self._derived_fields]
        cells = get_cells(rows)
        is_hashed: BoolArray = (cells != NONE) & ~is_in_fields(cells, self._dictionary, ignored)
        pairs = np.unique(get_cell_rows(rows)[is_hashed] << 32 | cells[is_hashed])
        hashes = np.zeros(len(rows.is_retraction), np.int64)
        np.add.at(hashes, pairs >> 32, self._dictionary.hashes[pairs & 0xFFFFFFFF])
        return hashes

    def _find_values(self, retraction: EncodedRows, columns: list[str]) -> list[int]:
        """Return the values in `columns` of the row that matches `retraction` elsewhere."""
        dictionary = self._dictionary
        ignored = dictionary.get_column_indices(
            (*select_fields(dictionary.fields, columns), *self._derived_fields)
        )
        identity = EventIdentity(NO_CODES, dictionary.field_ids, ignored)
        match = self._window.read_equal_row(
            get_cells(retraction), identity, self._schema.item_by_code
        )
        return self._select_codes(match, columns)


def _fill_part(
    chunk: EventChunk, start: int, end: int, added_codes: dict[int, list[int]]
) -> EventChunk:
    """Return rows `start` to `end` of `chunk`, with `added_codes`, which is by row of `chunk`."""
    part = chunk.select_range(start, end)
    by_part_row = {row - start: codes for row, codes in added_codes.items()}
    return part._replace(rows=_add_cells(part.rows, by_part_row))


def _add_cells(rows: EncodedRows, added_codes: dict[int, list[int]]) -> EncodedRows:
    """Return `rows` with the codes in `added_codes`, by row."""
    pairs = [(row, code) for row, codes in added_codes.items() for code in codes]
    cell_rows, codes = np.array(pairs, np.int32).reshape(-1, 2).T
    return build_rows_from_cells(
        np.append(get_cell_rows(rows), cell_rows),
        np.append(get_cells(rows), codes),
        rows.is_retraction,
    )
