"""Encode single events as terms without modifying the stream, and buffer them as a batch."""

from array import array
from bisect import bisect_right
from itertools import chain
from math import isnan
from operator import getitem
from struct import Struct
from typing import Any

import numpy as np

from streamrare.common.arrays import NONE, IntArray
from streamrare.common.errors import InputError
from streamrare.common.hashing import compute_hash
from streamrare.common.records import Event
from streamrare.encoding.batch_encoder import RowEncoder
from streamrare.encoding.bins import format_bin_labels
from streamrare.encoding.encoded_batch import EncodedBatch, EncodedRows, ItemTable
from streamrare.encoding.flatten.flattener import COLLECTION_TYPES
from streamrare.encoding.interner import FieldInterner, InternedItems, ValueInterner
from streamrare.encoding.masking.prefilter import may_contain_secret
from streamrare.encoding.schema import NON_ITEM_ROLES
from streamrare.encoding.size_limits import estimate_bytes
from streamrare.encoding.value_parsing import parse_number
from streamrare.model.ingest.placeholders import PLACEHOLDER_TEXTS
from streamrare.model.ingest.size_limits import MAX_VALUE_LENGTH, truncate_value
from streamrare.model.windowed_stream import WindowedStream
from streamrare.scoring.layout import ScoreLayout
from streamrare.scoring.terms import HASH_BITS, HASH_MASK

_pack_cell = Struct("2q").pack
"""Packs a row of `EventTerms.cells`. Joining bytes is the fastest way to build the array."""
NO_CELL = _pack_cell(NONE, NONE)


class ScoreEventEncoder(RowEncoder):
    """Interns values as ids and terms, which are valid until the layout or a role changes."""

    def __init__(self, stream: WindowedStream, layout: ScoreLayout) -> None:
        self._constructor_arguments = stream, layout
        self._term_table = _TermTable(stream, layout)
        super().__init__(ValueInterner(self._term_table))
        self.buffered_events: list[list[int]] = []
        self._has_baskets = False

    def __reduce__(self) -> tuple[type[ScoreEventEncoder], tuple[WindowedStream, ScoreLayout]]:
        """Pickle as an empty encoder, since the interned values are not masked."""
        return ScoreEventEncoder, self._constructor_arguments

    @property
    def is_full(self) -> bool:
        return self._term_table.is_full

    def encode_event(self, event: Any) -> list[int]:
        """Return one id per value of `event`. Raises InputError if it is invalid."""
        try:
            values = dict.values(event)
            layout = self._flattener.layouts["", tuple(event)]
            if not layout.pairs:
                return list(map(getitem, layout, values, strict=False))
        except TypeError, ValueError:  # Not a flat dict of scalars: use the general path.
            pass
        value_ids: list[int] = []
        try:
            self._add_event(event, value_ids)
        except ValueError as error:
            raise InputError(str(error)) from None
        return value_ids

    def get_cells(self, value_ids: list[int]) -> IntArray:
        """Return the terms of `value_ids`, as rows of `EventTerms.cells`."""
        packed = bytearray().join(map(self._term_table.cells.__getitem__, value_ids))
        return np.ndarray((len(value_ids), 2), np.int64, packed)

    def buffer_event(self, event: Event, value_ids: list[int]) -> None:
        """Buffer `event`, encoded as `value_ids`, for `pop_buffered_batch`."""
        self.buffered_events.append(value_ids)
        if type(event) is not dict:
            self._has_baskets |= isinstance(event, COLLECTION_TYPES)

    def pop_buffered_batch(self) -> EncodedBatch:
        """Return the buffered events as a batch, and clear the buffer."""
        events, self.buffered_events = self.buffered_events, []
        starts = np.cumsum([0, *map(len, events)])
        value_ids = np.fromiter(chain.from_iterable(events), np.int32, starts[-1])
        rows = EncodedRows(starts, value_ids, np.zeros(len(events), bool))
        return EncodedBatch(rows, self._term_table.to_item_table(), self._has_baskets)


class _TermTable(InternedItems):
    """Computes the terms of each value when it is interned."""

    def __init__(self, stream: WindowedStream, layout: ScoreLayout) -> None:
        super().__init__()
        self._stream = stream
        self._layout = layout
        self._columns: dict[int, _ColumnEncoder] = {}
        self._item_field_ids = array("i")
        self._item_hashes = array("q")
        self.cells = [NO_CELL]
        """Per value id. The last element is a sentinel, which NONE indexes."""

    def add(self, field: FieldInterner, text: str) -> int:
        """Append the value `text` of `field`, and return its id."""
        if (column := self._columns.get(field.id)) is None:
            column = _ColumnEncoder(self._stream, self._layout, field.name)
            self._columns[field.id] = column
        text_hash = compute_hash(text, field.name_hash)
        self.cells.insert(-1, column.encode_cell(text, text_hash) if column.is_counted else NO_CELL)
        self._item_field_ids.append(field.id)
        self._item_hashes.append(text_hash)
        self.texts.append(text)
        self.text_bytes += estimate_bytes(text)
        return len(self.texts) - 1

    def to_item_table(self) -> ItemTable:
        """Return the interned values, indexed by value id."""
        hashes = np.array(self._item_hashes, np.int64)
        return ItemTable(self.field_names, np.array(self._item_field_ids), self.texts, hashes)


class _ColumnEncoder:
    """Masks, truncates and bins the values of one field exactly as ingestion will."""

    def __init__(self, stream: WindowedStream, layout: ScoreLayout, unmasked_name: str) -> None:
        self._masker = stream.dictionary.masker
        self._name = name = self._masker.mask_field_name(unmasked_name)
        self._needs_masking = self._masker.is_sensitive_field(name) or name != unmasked_name
        self._seed = compute_hash(name)
        self._column_bits = layout.columns.get(name, 0) << HASH_BITS
        assignment = stream.schema.get_assignment(name)
        self.is_counted = (
            assignment.role not in NON_ITEM_ROLES and name not in stream.dictionary.dropped_fields
        )
        self._edges = assignment.bin_edges
        labels = format_bin_labels(self._edges) if self._edges else []
        self._bin_terms = [
            self._column_bits | compute_hash(label, self._seed) & HASH_MASK for label in labels
        ]

    def encode_cell(self, text: str, text_hash: int) -> bytes:
        """Return the packed terms of `text`. `text_hash` is its hash before masking."""
        if self._needs_masking or len(text) > MAX_VALUE_LENGTH or may_contain_secret(text):
            text = truncate_value(self._masker.mask_value(self._name, text))
            text_hash = compute_hash(text, self._seed)
        if text in PLACEHOLDER_TEXTS:
            return NO_CELL
        item = value = self._column_bits | text_hash & HASH_MASK
        if self._edges and not isnan(number := parse_number(text)):
            item = self._bin_terms[bisect_right(self._edges, number)]
        return _pack_cell(item, value)
