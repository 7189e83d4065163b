"""Applies batches of events to the sliding window, and yields the resulting changes.

Slides and schema reviews happen at positions that depend only on the events, not on batch sizes.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import FloatArray, IntArray
from streamrare.common.errors import InputError, LimitError
from streamrare.common.records import ALL_ROWS, Batch, Reject
from streamrare.config.settings import KAFKA_TIME_FIELD, Settings
from streamrare.encoding.dictionary import ItemDictionary
from streamrare.encoding.encoded_batch import BASKET_FIELD, EncodedRows
from streamrare.encoding.schema import StreamSchema
from streamrare.model.ingest.derived_fields import FieldDeriver, apply_implied_roles
from streamrare.model.ingest.pipeline import END_OF_INPUT, IngestPipeline
from streamrare.model.ingest.placeholders import KeyedPlaceholderResolver
from streamrare.model.ingest.rows import (
    EventChunk,
    EventOrigins,
    extract_column,
    extract_event_times,
)
from streamrare.model.ingest.validation import (
    MIN_REFUSED_EVENTS,
    find_time_requirement,
    require_event_times,
    require_oldest_first,
    warn_of_missing_fields,
)
from streamrare.model.limits import LimitCounters
from streamrare.model.memory_budget import MemoryBudget
from streamrare.model.window.event_window import EventWindow
from streamrare.model.window.reader import WindowReader
from streamrare.model.window.rows import NOT_REMOVED
from streamrare.model.window.updates import AppendResult, EventIdentity
from streamrare.model.window.watermark import IGNORED_TIME, Watermark

log = logging.getLogger("streamrare")

TICK_EVENTS = 1000
"""The maximum number of events between two ticks, however long the slide is."""
STATIC_TICK_EVENTS = 32 * TICK_EVENTS
REVIEW_SAMPLE_EVENTS = 1000
MIN_REVIEW_INTERVAL_EVENTS = MAX_UNREVIEWED_VALUES = 256


class EventsAppended(NamedTuple):
    """Consecutive events were appended to the window."""

    append_result: AppendResult
    origins: EventOrigins
    event_times: FloatArray
    """By new event: its time, or NaN."""
    watermarks: FloatArray
    """By new event: the watermark directly after it."""
    pending_counts: IntArray
    """By new event: the events in the watermark's open vote directly after it."""

    @property
    def batch_indices(self) -> Sequence[int]:
        return self.origins.batch_indices


class EventsExpired(NamedTuple):
    """The events `seqs` were removed by a slide, a truncate or an eviction."""

    seqs: IntArray


class Tick(NamedTuple):
    """A deterministic position in the stream, at which mined structures may be updated."""

    is_reviewed: bool
    """Whether the schema was reviewed at this tick."""
    is_relabelled: bool
    """Whether the mapping of values to items changed, which invalidates all counts by item."""


type WindowChange = EventsAppended | EventsExpired | Tick | Reject


class WindowedStream(WindowReader):
    """The sliding window, with the dictionary, schema and watermark that maintain it."""

    watermark: Watermark
    next_review_seq: int
    last_sweep_seq: int
    unmatched_retractions: int
    limits: LimitCounters
    budget: MemoryBudget
    ingest: IngestPipeline
    deriver: FieldDeriver

    def __init__(self, settings: Settings, *, final: bool = False) -> None:
        """A `final` stream is queried only after `finish`, and raises instead of evicting."""
        self.settings, self._is_final = settings, final
        self._window_span, self._slide_span = settings.window_span, settings.slide_span
        is_order_dependent = settings.needs_time or settings.derived or settings.basket_by
        self._is_static = final and not (self._window_span.events or is_order_dependent)
        """Whether the window neither slides nor is queried before the end, so ticks are rare."""
        self._time_requirement = find_time_requirement(settings)
        self._tick_events = STATIC_TICK_EVENTS if self._is_static else TICK_EVENTS
        self.dictionary = ItemDictionary(settings)
        self.schema = StreamSchema(apply_implied_roles(settings), self.dictionary)
        self.window = EventWindow()
        self.watermark = Watermark(self._window_span, self._slide_span)
        self.limits = LimitCounters()
        self.budget = MemoryBudget(settings.max_memory, self.window, self.dictionary)
        components = self.dictionary, self.schema, self.window, self.limits
        self.ingest = IngestPipeline(settings, components, self.budget.component_bytes, final)
        self.deriver = FieldDeriver(
            settings, self.dictionary, self.limits, self.budget.component_bytes
        )
        self._placeholder_resolver = KeyedPlaceholderResolver(self.dictionary, self.window)
        self.refuses_newest_first, self._has_warned_of_order = True, False
        self.next_review_seq = 1
        self.last_sweep_seq = self.unmatched_retractions = 0

    @property
    def memory_bytes(self) -> int:
        """The estimated size of the window, the open orders and the derived fields' state."""
        return (
            self.budget.window_bytes + self.ingest.orders.memory_bytes + self.deriver.memory_bytes
        )

    @property
    def record_count(self) -> int:
        """The number of accepted records: events, or with `basket_by` order lines."""
        return max(self.window.end_seq, self.ingest.orders.row_count)

    def process_batch(self, batch: Batch) -> Iterator[WindowChange]:
        """Apply `batch`, and yield each change. Handle a change before requesting the next."""
        for chunk in self.ingest.read_chunks(
            batch, lambda: self.get_next_tick_seq() - self.window.end_seq
        ):
            if isinstance(chunk, Reject):
                yield chunk
                continue
            tick_seq = self.get_next_tick_seq()
            yield from self._process_chunk(chunk)
            if self.window.end_seq == tick_seq:
                yield from self._process_tick()

    def finish(self) -> None:
        """End the input: close orders, trim the window to its exact length and review roles."""
        for change in self.process_batch(END_OF_INPUT):
            if isinstance(change, Reject):
                log.warning("skipped %s", change)
        self.watermark.flush()
        self._expire_events(self.watermark.current_time, self.watermark.pending_count)
        self._review_schema()
        self._check_time_order(is_fatal=True)
        self._require_event_times()
        if 0 < self.window.end_seq < self._tick_events:
            warn_of_missing_fields(self.settings, self.dictionary)

    def apply_settings(self) -> None:
        """Apply the current settings to state that was saved under different ones."""
        time_field = self.settings.time_field
        if time_field not in (None, self.schema.time_field):
            self.schema.time_field, self.schema.is_time_field_fixed = time_field, True
            self.schema.time_unit = None
            self.schema.assignments.pop(time_field, None)
            self._review_schema()
            if time_field != KAFKA_TIME_FIELD:
                self.reload_event_times()
        self._review_schema()

    def get_next_tick_seq(self) -> int:
        """Return the seq of the next tick. Before it, only a time slide can expire events."""
        end_seq = self.window.end_seq
        periods = (
            (self._tick_events,)
            if self._is_static
            else (TICK_EVENTS, self._slide_span.events or TICK_EVENTS)
        )
        periodic_seqs = (end_seq + period - end_seq % period for period in periods)
        return min(self.next_review_seq, self.budget.next_check_seq, *periodic_seqs)

    def _process_chunk(self, chunk: EventChunk) -> Iterator[WindowChange]:
        """Append `chunk`, sliding the window before each event that starts a new time slide."""
        times = watermark_times = self.ingest.get_event_times(chunk)
        previous_watermark = self.watermark.current_time
        if chunk.transport_times is None and chunk.rows.is_retraction.any():
            # A delete has the time of the row that it removes, a default such as 0, or none.
            watermark_times = np.where(chunk.rows.is_retraction, IGNORED_TIME, times)
        watermarks, pending_counts = self.watermark.advance(watermark_times, self.window.end_seq)
        slide_times_by_row: dict[int, float] = {}
        if seconds := self._slide_span.seconds:
            slide_times = np.floor(np.append(previous_watermark, watermarks) / seconds) * seconds
            slide_rows = np.flatnonzero(slide_times[1:] != slide_times[:-1]).tolist()
            slide_times_by_row = {row: slide_times[row + 1] for row in slide_rows}
        truncate_rows = self._find_truncate_rows(chunk.rows)
        for start, end in pairwise(sorted({0, *slide_times_by_row, *truncate_rows, len(times)})):
            if start in slide_times_by_row:
                # The event that starts the slide is not in the window yet.
                pending_count = max(pending_counts.item(start) - 1, 0)
                yield self._expire_events(slide_times_by_row[start], pending_count)
            if start in truncate_rows:
                yield self._remove_events(self.window.get_seqs())
            rows, origins, _ = chunk.select_range(start, end)
            append_result = self._append_rows(rows, times[start:end])
            columns = times[start:end], watermarks[start:end], pending_counts[start:end]
            yield EventsAppended(append_result, origins, *columns)

    def _find_truncate_rows(self, rows: EncodedRows) -> set[int]:
        if ALL_ROWS not in self.dictionary.fields:
            return set()
        is_truncate = rows.is_retraction & (extract_column(rows, self.dictionary, ALL_ROWS) >= 0)
        return set(np.flatnonzero(is_truncate).tolist())

    def _append_rows(self, rows: EncodedRows, event_times: FloatArray) -> AppendResult:
        dictionary, deriver = self.dictionary, self.deriver
        keys = extract_column(rows, dictionary, self.settings.key)
        if self.settings.key is not None:
            rows = self._placeholder_resolver.fill_placeholders(rows, keys)
        if deriver.fields:
            rows = deriver.add_derived_values(rows, keys, event_times, self.window.end_seq)
            self.schema.classify_new_codes()
        identity = EventIdentity(
            keys, dictionary.field_ids, dictionary.get_column_indices(tuple(deriver.fields))
        )
        append_result = self.window.append(rows, identity, event_times, self.schema.item_by_code)
        if np.count_nonzero(rows.is_retraction):
            self._count_unmatched_retractions(rows, append_result)
        return append_result

    def _count_unmatched_retractions(self, rows: EncodedRows, append_result: AppendResult) -> None:
        removed_seqs = ~append_result.signed_seqs[append_result.signed_seqs < 0]
        remover_indices = (
            self.window.removal_seqs[self.window.get_row_indices(removed_seqs)]
            - append_result.first_seq
        )
        matched_count = rows.is_retraction[remover_indices].sum() + len(
            self._find_truncate_rows(rows)
        )
        self.unmatched_retractions += int(rows.is_retraction.sum() - matched_count)

    def _process_tick(self) -> Iterator[WindowChange]:
        """Slide a count window, enforce the memory budget, and review the schema if due."""
        end_seq = self.window.end_seq
        if self._slide_span.events and end_seq % self._slide_span.events == 0:
            yield self._expire_events(self.watermark.current_time, self.watermark.pending_count)
        if (
            self._window_span.seconds
            and end_seq % TICK_EVENTS == 0
            and self.watermark.untimed_run_length >= TICK_EVENTS
        ):
            # Without event times the watermark stalls, so expire as many events as were appended.
            yield self._remove_events(self.window.get_seqs()[:TICK_EVENTS])
        self.deriver.evict_expired(self.watermark.current_time, end_seq)
        if not self._window_span.events:
            self.window.compact(self.schema.item_by_code)
        # The size of open orders depends on read-ahead, so they are charged their whole share.
        order_bytes = self.budget.component_bytes if self.ingest.is_joining_lines else 0
        evicted_seqs = self.budget.select_evictions(self.deriver.memory_bytes + order_bytes)
        if len(evicted_seqs):
            yield self._evict_for_memory(evicted_seqs)
        if end_seq == self._tick_events:
            warn_of_missing_fields(self.settings, self.dictionary)
        is_review_due = end_seq == self.next_review_seq or self._has_unreviewed_field()
        is_relabelled = is_review_due and self._review_schema()
        if is_review_due:
            is_certain = end_seq >= MIN_REFUSED_EVENTS
            self._check_time_order(is_fatal=is_certain and self.refuses_newest_first)
        yield Tick(is_reviewed=is_review_due, is_relabelled=is_relabelled)
        if end_seq >= TICK_EVENTS:
            self._require_event_times()
        self._release_unused_codes()

    def _evict_for_memory(self, seqs: IntArray) -> EventsExpired:
        problem = f"the window needs more than max_memory, {self.settings.max_memory}"
        if self._is_final:
            raise LimitError(f"{problem}; raise it, give a window, or ignore some fields")
        remaining_count = self.window.size - len(seqs)
        self.limits.record_hit(
            "memory", len(seqs), f"{problem}, so it keeps its last {remaining_count:,} events"
        )
        return self._remove_events(seqs)

    def _has_unreviewed_field(self) -> bool:
        """Return whether a field without a role has more than MAX_UNREVIEWED_VALUES values."""
        large_fields = self.dictionary.list_fields_with_cardinality(MAX_UNREVIEWED_VALUES + 1)
        unreviewed = set(large_fields) - self.schema.assignments.keys()
        return any(self.count_distinct_values(name) > MAX_UNREVIEWED_VALUES for name in unreviewed)

    def _expire_events(self, now: float, pending_count: int) -> EventsExpired:
        """Slide to watermark `now`. The last `pending_count` events have unconfirmed times."""
        window = self.window
        seqs = np.zeros(0, np.int64)
        if self._window_span.events:
            seqs = window.get_seqs(end_seq=window.end_seq - self._window_span.events)
        elif self._window_span.seconds and math.isfinite(now):
            stored_rows = window.stored_rows
            times = window.times[stored_rows]
            # Replace missing times, and future times that the watermark rejected, with `now`.
            confirmed_times = times[: max(len(times) - pending_count, 0)]
            max_time = now + 2 * self.watermark.max_tolerance_seconds
            confirmed_times[~(confirmed_times <= max_time)] = now
            is_live = window.removal_seqs[stored_rows] == NOT_REMOVED
            is_expired = is_live & (times < now - self._window_span.seconds)
            seqs = window.get_row_seqs(np.flatnonzero(is_expired) + stored_rows.start)
        return self._remove_events(seqs)

    def _remove_events(self, seqs: IntArray) -> EventsExpired:
        self.window.remove(seqs, self.schema.item_by_code)
        return EventsExpired(seqs)

    def _review_schema(self) -> bool:
        """Infer roles and bins, and schedule the next review. Return whether the items changed."""
        window, schema = self.window, self.schema
        window.ensure_code_capacity(len(schema.item_by_code))
        recent_seqs = window.get_seqs(window.end_seq - REVIEW_SAMPLE_EVENTS)
        recent_values = window.values[window.get_cell_indices(recent_seqs)]
        time_source = schema.time_field, schema.time_unit
        is_relabelled = schema.review_roles(
            window.counts, window.last_seqs, recent_values, window.size
        )
        window.ensure_code_capacity(len(schema.item_by_code))
        self.ingest.map_fields.review_fields(schema.assignments)
        if is_relabelled:
            window.relabel_items(schema.item_by_code)
        if (schema.time_field, schema.time_unit) != time_source:
            self.reload_event_times()
        # Review often at the start of the stream or while roles change, and then once per window.
        is_steady = window.end_seq > 2 * window.size and not is_relabelled
        review_interval = window.size if is_steady else window.size // 2
        self.next_review_seq = window.end_seq + max(
            review_interval, min(window.end_seq, MIN_REVIEW_INTERVAL_EVENTS)
        )
        only_baskets = self.dictionary.saw_baskets and schema.assignments.keys() == {BASKET_FIELD}
        if self._is_static and (self.settings.exact_values or only_baskets):
            # The roles cannot change, so the review in `finish` is sufficient.
            self.next_review_seq = NOT_REMOVED
        return is_relabelled

    def reload_event_times(self) -> None:
        """Recompute the event times and the watermark after a change of time field or unit."""
        window, seqs = self.window, self.window.get_seqs()
        event_times = extract_event_times(
            window.get_encoded_rows(seqs), self.dictionary, self.schema
        )
        window.times[window.get_row_indices(seqs)] = event_times
        self.watermark.reset()
        self.watermark.advance(event_times, window.end_seq - len(seqs))

    def _check_time_order(self, is_fatal: bool) -> None:
        """If the events are sorted newest first, raise InputError if `is_fatal`, or warn once."""
        if self._is_static:
            return
        try:
            require_oldest_first(self, self.watermark.first_time)
        except InputError as error:
            if is_fatal:
                raise
            if not self._has_warned_of_order:
                self._has_warned_of_order = True
                log.warning("so far, %s", error)

    def _require_event_times(self) -> None:
        if self._time_requirement and not math.isfinite(self.watermark.current_time):
            require_event_times(self._time_requirement, self.window, self.schema.time_field)

    def _release_unused_codes(self) -> None:
        """Release the codes that no live event has, at most eight times per window length."""
        window = self.window
        if 8 * (window.end_seq - self.last_sweep_seq) >= window.size:
            self.last_sweep_seq = window.end_seq
            window.ensure_code_capacity(len(self.schema.item_by_code))
            self.ingest.release_codes(window.counts == 0)
