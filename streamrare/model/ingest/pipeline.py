"""Converts a batch to chunks of encoded events that are deduplicated and within the limits."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from streamrare.common.arrays import NONE, BoolArray, FloatArray
from streamrare.common.errors import InputError
from streamrare.common.records import GROUP_SCOPED_KEY, Batch, Reject
from streamrare.common.serialization import Stateful
from streamrare.config.settings import KAFKA_TIME_FIELD, Settings
from streamrare.config.units import parse_span
from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.encoding.deletes import mark_deletes
from streamrare.encoding.dictionary import ItemDictionary
from streamrare.encoding.encoded_batch import EncodedBatch, EncodedRows, renumber_codes
from streamrare.encoding.redeliveries import RedeliveryFilter
from streamrare.encoding.schema import StreamSchema
from streamrare.model.ingest.map_fields import MapFieldCollapser
from streamrare.model.ingest.orders import OrderAssembler
from streamrare.model.ingest.placeholders import (
    NO_CODES,
    PLACEHOLDER_TEXTS,
    KeylessPlaceholderResolver,
)
from streamrare.model.ingest.rows import EventChunk, EventOrigins, extract_event_times
from streamrare.model.ingest.size_limits import (
    MAX_VALUE_LENGTH,
    find_oversized_rows,
    truncate_value,
)
from streamrare.model.limits import LimitCounters
from streamrare.model.window.event_window import EventWindow
from streamrare.sources.batching import build_reject

END_OF_INPUT = Batch(())
"""A sentinel, compared by identity, that closes all open orders."""
DEFAULT_BASKET_GAP = 1000
MIN_ENCODED_ROWS, MAX_ENCODED_ROWS = 1000, 16_384
"""Bounds on the rows encoded per call.

Assigning codes has a fixed cost per call, so rows are encoded ahead of the window: by about the
window's size, because every code adds to the cost of each tick and snapshot.
"""
CODE_RELEASE_THRESHOLD = 100_000
"""After this many new codes and fields, those that never reached the window are released."""


class IngestPipeline(Stateful):
    """The stages between a source's batch and the window.

    `max_buffer_bytes` bounds the open orders, and separately the redelivery filter. With
    `is_final`, orders stay open until the end of the input by default.
    """

    orders: OrderAssembler
    map_fields: MapFieldCollapser
    redeliveries: RedeliveryFilter
    placeholders: KeylessPlaceholderResolver

    def __init__(
        self,
        settings: Settings,
        components: tuple[ItemDictionary, StreamSchema, EventWindow, LimitCounters],
        max_buffer_bytes: int,
        is_final: bool,
    ) -> None:
        self._dictionary, self._schema, self._window, self._limits = components
        self.batch_encoder = BatchEncoder()
        self._key_field, self._masks_fields = settings.key, any(settings.mask_overrides.values())
        self.redeliveries = RedeliveryFilter(max_buffer_bytes)
        self.placeholders = KeylessPlaceholderResolver(settings, *components[:3])
        self._resolves_placeholders = False
        """Whether the current rows are keyless and keep placeholders until they are yielded."""
        gap = parse_span(
            "basket_gap", settings.basket_gap or ("all" if is_final else DEFAULT_BASKET_GAP)
        )
        self.orders = OrderAssembler(
            settings.basket_by, gap, self._dictionary, self._limits, max_buffer_bytes
        )
        configured_fields = {*settings.referenced_fields, *settings.derived}
        self.map_fields = MapFieldCollapser(self._dictionary, self._limits, configured_fields)
        self.is_joining_lines = bool(settings.basket_by)
        self._release_threshold, self._read_ahead_codes = CODE_RELEASE_THRESHOLD, NO_CODES

    def read_chunks(
        self, batch: Batch, get_max_events: Callable[[], int]
    ) -> Iterator[EventChunk | Reject]:
        """Yield the events of `batch` in chunks, and its rejects.

        `get_max_events` is called before each chunk, and returns the limit on its length.
        """
        orders = self.orders
        if batch is END_OF_INPUT or (orders.open_orders and not orders.fields):
            orders.close_all()
        start = 0
        while start < len(batch.events) or orders.ready_orders:
            if orders.ready_orders:
                has_transport_times = self._schema.time_field == KAFKA_TIME_FIELD
                chunk = orders.pop_ready_orders(get_max_events(), has_transport_times)
                yield from self._enforce_limits(chunk, batch)
                continue
            read_ahead_count = min(max(self._window.size, MIN_ENCODED_ROWS), MAX_ENCODED_ROWS)
            end = min(len(batch.events), start + read_ahead_count)
            events, errors = self.batch_encoder.encode(batch.events[start:end])
            if events.are_baskets and not (self._dictionary.saw_baskets or self.is_joining_lines):
                # The first basket changes a field's role, so an earlier review must not see it.
                end = min(end, start + get_max_events())
                events, errors = self.batch_encoder.encode(batch.events[start:end])
            chunk, rejects = self._encode_events(batch, range(start, end), events, errors)
            unencoded_indices = {index for index, _ in rejects}
            if self.is_joining_lines:
                event_times = self.get_event_times(chunk)
                rejects = sorted([*rejects, *orders.add_rows(chunk, event_times, batch)])
            for index, reason in rejects:
                yield build_reject(batch, index, reason, is_encoded=index not in unencoded_indices)
            if not self.is_joining_lines:
                yield from self._split_at_ticks(chunk, batch, get_max_events)
            start = end

    def get_event_times(self, chunk: EventChunk) -> FloatArray:
        """Return the time of each event of `chunk`, or NaN for an event without one."""
        if chunk.transport_times is not None:
            return chunk.transport_times
        return extract_event_times(chunk.rows, self._dictionary, self._schema)

    def release_codes(self, is_unused: BoolArray) -> None:
        """Release the codes where `is_unused`, except bins and those of rows not yet appended."""
        dictionary, size = self._dictionary, len(self._dictionary.texts)
        is_unused = is_unused[:size] & (dictionary.field_ids[:size] != NONE)
        is_unused &= ~self._schema.flag_bin_codes()[:size]
        self._window.last_seqs[:size][is_unused] = NONE
        is_unused = np.append(is_unused, False)  # NONE indexes this last element.
        for codes in (
            self._read_ahead_codes,
            self.orders.get_referenced_codes(),
            self.placeholders.carried_codes,
        ):
            is_unused[codes] = False
        dictionary.release_codes(np.flatnonzero(is_unused))
        # Fields that only contain nested fields are always empty, and are cheap to keep.
        assignments = self._schema.assignments
        if len(dictionary.fields) > 2 * len(assignments) + 1000:
            dictionary.release_fields(keep=assignments)
        self._release_threshold = (
            2 * len(dictionary) + len(dictionary.fields) + CODE_RELEASE_THRESHOLD
        )

    def _encode_events(
        self, batch: Batch, span: range, events: EncodedBatch, errors: dict[int, str]
    ) -> tuple[EventChunk, list[tuple[int, str]]]:
        """Map `events`, the `span` of `batch` without its `errors`, to dictionary codes.

        Return the chunk, and `errors` as (batch index, reason) pairs.
        """
        if len(self._dictionary) + len(self._dictionary.fields) > self._release_threshold:
            self.release_codes(self._window.last_seqs == NONE)
        events, unique_indices = self.redeliveries.remove_duplicates(
            mark_deletes(events, self._key_field)
        )
        if self._key_field and GROUP_SCOPED_KEY in events.items.field_names:  # As in a profile.
            events = events.compact().drop_fields([GROUP_SCOPED_KEY])
        rows = self._dictionary.encode(events)
        indices: Sequence[int] = span
        if errors:
            indices = [index for index in indices if index - span.start not in errors]
        if unique_indices is not None:
            indices = [indices[index] for index in unique_indices.tolist()]
        # A masked placeholder cannot be recognized by its text.
        self._resolves_placeholders = not (self._key_field or self.is_joining_lines) and bool(
            rows.is_retraction.any() or len(self.placeholders.carried_codes) or self._masks_fields
        )
        times = None
        if self._schema.time_field == KAFKA_TIME_FIELD:
            if batch.times is None:
                raise InputError(f"time_field {KAFKA_TIME_FIELD} needs a Kafka source")
            times = np.array([batch.times[index] for index in indices], np.float64)
        chunk = EventChunk(self._normalize_values(rows), EventOrigins(indices), times)
        return chunk, [(span[offset], reason) for offset, reason in errors.items()]

    def _normalize_values(self, rows: EncodedRows) -> EncodedRows:
        """Truncate long values, and remove placeholders that no earlier row can resolve."""
        dictionary, values = self._dictionary, rows.codes
        self._register_new_codes()
        if not len(dictionary):
            return rows
        # Neither is ever counted, so only the few values with a count of 0 need checking.
        cells = ((self._window.counts.take(values) == 0) & (values != NONE)).nonzero()[0]
        if not len(cells):
            return rows
        new_codes, _ = renumber_codes(values[cells], len(dictionary.texts))
        texts = list(map(dictionary.texts.__getitem__, new_codes.tolist()))
        removed_texts = (
            frozenset() if self._key_field or self._resolves_placeholders else PLACEHOLDER_TEXTS
        )
        if max(map(len, texts), default=0) <= MAX_VALUE_LENGTH and removed_texts.isdisjoint(texts):
            return rows
        values, long_codes = values.copy(), []
        for cell in cells.tolist():
            if (text := dictionary.texts[values[cell]]) in removed_texts:
                values[cell] = NONE
            elif len(text) > MAX_VALUE_LENGTH:
                long_codes.append(int(values[cell]))
                name = dictionary.get_field_name(long_codes[-1])
                [values[cell]] = dictionary.encode_values(name, [truncate_value(text)])
        if long_codes:
            warning = f"{name} has values of over {MAX_VALUE_LENGTH:,} characters"
            self._limits.record_hit("value_length", len(long_codes), warning)
            self._register_new_codes()
            dictionary.release_codes(np.unique(long_codes))
        return rows._replace(codes=values)

    def _split_at_ticks(
        self, chunk: EventChunk, batch: Batch, get_max_events: Callable[[], int]
    ) -> Iterator[EventChunk | Reject]:
        start, (starts, values, is_retraction) = 0, chunk.rows
        while start < len(is_retraction):
            end = min(len(is_retraction), start + get_max_events())
            self._read_ahead_codes = values[starts[end] :]
            yield from self._enforce_limits(chunk.select_range(start, end), batch)
            start = end

    def _enforce_limits(self, chunk: EventChunk, batch: Batch) -> Iterator[EventChunk | Reject]:
        """Reject oversized events, collapse map keys, and resolve keyless placeholders."""
        if reasons := find_oversized_rows(chunk.rows):
            self._limits.record_hit("event_items", len(reasons))
            for row, reason in reasons.items():
                position = chunk.origins.get_position(row, batch)
                position = position or {"index": chunk.origins.batch_indices[row]}
                yield Reject(position, reason, is_unreadable=False)
            chunk = chunk.drop_rows(list(reasons))
            # Their values can be large, so the next batch releases them.
            self._release_threshold = 0
        if (rows := self.map_fields.collapse_map_keys(chunk.rows)) is not chunk.rows:
            chunk = chunk._replace(rows=rows)
        self._register_new_codes()
        yield from self.placeholders.resolve(chunk) if self._resolves_placeholders else [chunk]

    def _register_new_codes(self) -> None:
        self._schema.classify_new_codes()
        self._window.ensure_code_capacity(len(self._schema.item_by_code))
