"""Queries over the window's items, and over its events' values by field."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from streamrare.common.arrays import NONE, BoolArray, CodeArray, IntArray
from streamrare.common.serialization import Stateful
from streamrare.encoding.dictionary import ItemDictionary
from streamrare.encoding.schema import StreamSchema
from streamrare.model.window.event_window import EventWindow
from streamrare.model.window.rows import collect_field_values, gather_columns


class WindowReader(Stateful):
    """The read-only part of a `WindowedStream`: no method changes a count."""

    dictionary: ItemDictionary
    schema: StreamSchema
    window: EventWindow

    def rank_items(
        self, min_count: int, count_limit: float = math.inf, is_candidate: BoolArray | None = None
    ) -> IntArray:
        """Return the items with `min_count <= count < count_limit`, most frequent first.

        `is_candidate`, by code, restricts the items. Ties are ordered by item hash.
        """
        counts = self.window.counts
        codes: IntArray = np.flatnonzero(counts >= min_count)
        is_selected = (self.schema.item_by_code[codes] == codes) & (counts[codes] < count_limit)
        codes = codes[is_selected if is_candidate is None else is_selected & is_candidate[codes]]
        ranked: IntArray = codes[np.lexsort((self.dictionary.hashes[codes], -counts[codes]))]
        return ranked

    def count_distinct_values(self, field: str) -> int:
        """Return the number of distinct values and bins of `field` in the window."""
        codes = np.flatnonzero(self.dictionary.field_ids == self.dictionary.ensure_field(field).id)
        return int(np.count_nonzero(self.window.counts[codes]))

    def iter_values_by_field(self) -> Iterator[tuple[str, IntArray]]:
        """Yield the name of each field in the window, with the codes of its values."""
        codes = np.flatnonzero(self.window.counts > 0)
        return self.dictionary.group_by_field(codes[~self.schema.flag_bin_codes()[codes]])

    def count_values_by_field(self) -> dict[str, int]:
        """Return, by field, the total number of occurrences of its values in the window."""
        return {
            name: int(self.window.counts[codes].sum())
            for name, codes in self.iter_values_by_field()
        }

    def get_field_values(self, seqs: IntArray, field: str) -> CodeArray:
        """Return the value codes of the events `seqs` in `field`, including duplicates."""
        dictionary, seqs = self.dictionary, np.ascontiguousarray(seqs)
        return collect_field_values(
            self.window.rows, seqs, dictionary.field_ids, dictionary.ensure_field(field).id
        )

    def find_events_with_values(self, values: Sequence[int], as_of_seq: int) -> IntArray:
        """Return the events with all the unbinned `values` as of `as_of_seq`, oldest first."""
        items = [item for item in self.schema.item_by_code[list(values)].tolist() if item != NONE]
        seqs = (
            self.window.find_events_with_items(items, as_of_seq)[::-1]
            if items
            else self.window.get_seqs_as_of(as_of_seq)
        )
        non_items = [value for value in values if value not in items]
        if not non_items:
            return seqs
        table = self.get_table(seqs, [self.dictionary.get_field_name(value) for value in non_items])
        return seqs.compress((table == non_items).all(axis=1))

    def get_columns(self, seqs: IntArray, fields: Sequence[str]) -> CodeArray:
        """Return value codes with shape (fields, seqs): NONE for no value, MULTIPLE for several."""
        window, dictionary = self.window, self.dictionary
        columns = dictionary.get_column_indices(tuple(fields))
        rows = window.get_row_indices(seqs)
        return gather_columns(window.starts, window.values, rows, dictionary.field_ids, columns)

    def get_table(self, seqs: IntArray, fields: Sequence[str]) -> CodeArray:
        """Return the transpose of `get_columns`, with shape (seqs, fields)."""
        return np.ascontiguousarray(self.get_columns(seqs, fields).T)
