"""Select the fastest flattening path for a batch of events, and encode it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from streamrare.common.records import Event, Retraction
from streamrare.encoding.encoded_batch import (
    BASKET_FIELD,
    EncodedBatch,
    EncodedRows,
    build_rows_from_matrix,
)
from streamrare.encoding.flatten.columnar import flatten_by_column
from streamrare.encoding.flatten.flattener import COLLECTION_TYPES, EventFlattener
from streamrare.encoding.flatten.tuples import MIN_COLUMNAR_BATCH_SIZE, TupleBatch
from streamrare.encoding.interner import InternedItems, ValueInterner
from streamrare.encoding.masking.pairs import find_secret_names
from streamrare.encoding.size_limits import MAX_VALUES, TOO_MANY_VALUES_MESSAGE, OversizedEvent

if TYPE_CHECKING:
    from streamrare.encoding.flatten.short_value_cache import ShortValueCache


class RowEncoder:
    """Flattens events to rows of the codes of `interner`."""

    def __init__(self, interner: ValueInterner) -> None:
        self._interner = interner
        self.saw_baskets = False
        self._flattener = EventFlattener(interner)

    def encode(self, events: Sequence[Event]) -> tuple[EncodedRows, dict[int, str]]:
        """Return the rows of the valid `events`, and the reject reasons of the others by index."""
        if len(events) >= MIN_COLUMNAR_BATCH_SIZE:
            # The bulk paths raise on any invalid event; the row-by-row path then identifies it.
            with suppress(OverflowError, TypeError, ValueError):
                if isinstance(events, TupleBatch) and not self._has_secret_pairs(events):
                    return self._encode_tuples(events), {}
                events = list(events) if isinstance(events, TupleBatch) else events
                event_types = set(map(type, events))
                if event_types == {dict}:
                    return flatten_by_column(cast(Any, events), self._flattener), {}
                if event_types.issubset(COLLECTION_TYPES):
                    return self._encode_baskets(events), {}
        return self._encode_row_by_row(events)

    def _encode_baskets(self, events: Sequence[Any]) -> EncodedRows:
        """Encode baskets as one concatenated column. Raises unless all items are scalars."""
        starts = np.append(0, np.cumsum(np.fromiter(map(len, events), np.int64, len(events))))
        if np.diff(starts).max() > MAX_VALUES:
            raise ValueError(TOO_MANY_VALUES_MESSAGE)
        items = chain.from_iterable(events)
        codes = np.fromiter(
            map(self._interner[BASKET_FIELD].__getitem__, items), np.int32, starts[-1]
        )
        self.saw_baskets = True
        return EncodedRows(starts, codes, np.zeros(len(events), bool))

    def _has_secret_pairs(self, events: TupleBatch) -> bool:
        pairs = self._flattener.layouts["", events.field_names].pairs
        name_columns = (list(map(itemgetter(pair.name_index), events.rows)) for pair in pairs)
        return any(map(find_secret_names, name_columns))

    def _encode_tuples(self, events: TupleBatch) -> EncodedRows:
        layout = self._flattener.layouts["", events.field_names]
        return build_rows_from_matrix(self._short_value_cache.encode_rows(layout, events.rows))

    @cached_property
    def _short_value_cache(self) -> ShortValueCache:
        # Imported lazily, since a reader process may never need numba.
        from streamrare.encoding.flatten.short_value_cache import ShortValueCache

        return ShortValueCache()

    def _encode_row_by_row(self, events: Sequence[Event]) -> tuple[EncodedRows, dict[int, str]]:
        starts = [0]
        is_retraction = []
        reject_reasons = {}
        codes: list[int] = []
        for index, event in enumerate(events):
            try:
                self._add_event(event.event if isinstance(event, Retraction) else event, codes)
            except ValueError as error:
                reject_reasons[index] = str(error)
                del codes[starts[-1] :]
            else:
                starts.append(len(codes))
                is_retraction.append(isinstance(event, Retraction))
        rows = EncodedRows(
            np.array(starts), np.array(codes, np.int32), np.array(is_retraction, bool)
        )
        return rows, reject_reasons

    def _add_event(self, event: object, codes: list[int]) -> None:
        self._flattener.begin_event()
        if isinstance(event, dict | Mapping):
            self._flattener.add_record("", event, codes, 0)
        elif isinstance(event, OversizedEvent):
            raise ValueError(event.reason)
        elif isinstance(event, COLLECTION_TYPES):
            self.saw_baskets = True
            self._flattener.add_value(self._interner[BASKET_FIELD], event, codes, 0)
        else:
            raise ValueError(f"an event is a dict or a list of items, not {type(event).__name__}")


class BatchEncoder:
    """Encodes events to `EncodedBatch`es, with an interner that is reset when it is full."""

    def __init__(self) -> None:
        self._reset_interner()

    def __reduce__(self) -> tuple[type[BatchEncoder], tuple[()]]:
        """Pickle without the interner, which contains unmasked values."""
        return BatchEncoder, ()

    @property
    def field_names(self) -> list[str]:
        """The field names of recent events, including those with only null values."""
        return self._interned_items.field_names

    def encode(self, events: Sequence[Event]) -> tuple[EncodedBatch, dict[int, str]]:
        """Return the valid `events`, and the reject reasons of the others by index.

        The batch shares its item table with earlier batches: `compact` it before it is stored or
        sent.
        """
        if isinstance(events, EncodedBatch):
            return events, {}
        if self._interned_items.is_full:
            self._reset_interner()
        self._row_encoder.saw_baskets = False
        rows, reject_reasons = self._row_encoder.encode(events)
        items = self._interned_items.to_item_table()
        return EncodedBatch(rows, items, self._row_encoder.saw_baskets), reject_reasons

    def _reset_interner(self) -> None:
        self._interned_items = InternedItems()
        self._row_encoder = RowEncoder(ValueInterner(self._interned_items))
