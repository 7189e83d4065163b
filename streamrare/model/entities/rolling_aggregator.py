"""Per-entity aggregates over a sliding period, which may be longer than the window."""

import math

import numpy as np

from streamrare.common.arrays import NONE, BoolArray, FloatArray, IntArray, grow_array
from streamrare.common.hash_table import WEIGHT, HashTable, create_hash_table, reserve_capacity
from streamrare.common.serialization import Stateful
from streamrare.config.units import StreamSpan
from streamrare.model.entities import rolling_kernels
from streamrare.model.entities.rolling_kernels import (
    AGGREGATE_NAMES,
    AMOUNT,
    ENTITY,
    ENTITY_COLUMNS,
    IDENTITY,
    IS_EVENT_START,
    IS_LIVE,
    PREVIOUS_OF_IDENTITY,
    TIME,
    VALUE,
    RollingInput,
    RollingState,
)

BYTES_PER_ENTRY, BYTES_PER_ENTITY = 250, 350
MIN_LATENESS_SECONDS = 3600.0
"""An event's aggregates are complete if it is at most this late, or one period if that is more."""
MIN_EVICTION_ENTRIES = 4096


class RollingAggregator(Stateful):
    """Owns the arrays of a `RollingState`, and keeps them within `max_bytes`.

    Times have the unit of `period`: seconds or events. Entries are only appended, and
    `evict_expired` reclaims space by reinserting those that it retains.
    """

    entries: IntArray
    entry_floats: FloatArray
    entry_count: int
    entities: HashTable
    value_counts: HashTable
    identities: HashTable
    evicted_until: float
    """The latest time of an evicted entry."""
    eviction_threshold: int
    """The `entry_count` that triggers the next eviction."""

    def __init__(self, period: StreamSpan, counts_distinct: bool, max_bytes: int) -> None:
        self._period = float(period.seconds or period.events or 0)
        self._counts_distinct = counts_distinct
        self._max_bytes = max_bytes
        self._allowed_lateness = (
            max(period.seconds, MIN_LATENESS_SECONDS) if period.seconds else 0.0
        )
        self.evicted_until = -math.inf
        self.eviction_threshold = MIN_EVICTION_ENTRIES
        self._clear()

    @property
    def memory_bytes(self) -> int:
        entity_count = int(self.entities.used_count[0])
        return BYTES_PER_ENTRY * self.entry_count + BYTES_PER_ENTITY * entity_count

    def add_events(self, events: RollingInput) -> FloatArray:
        """Insert `events`, and return [event, aggregate] in the order of AGGREGATE_NAMES.

        A row covers the entity's period up to and including the event; it is NaN without an entity.
        """
        capacity, event_count = self.entry_count + len(events.value_hashes), len(events.times)
        self.entries = grow_array(self.entries, capacity)
        self.entry_floats = grow_array(self.entry_floats, capacity)
        self.entities = reserve_capacity(self.entities, event_count)
        self.identities = reserve_capacity(self.identities, event_count)
        if self._counts_distinct:  # One cursor move may count any number of the entries.
            self.value_counts = reserve_capacity(
                self.value_counts, capacity - int(self.value_counts.used_count[0])
            )
        state = RollingState(
            self.entries,
            self.entry_floats,
            self.entities,
            self.entities.rows.view(np.float64),
            self.value_counts,
            self.identities,
            self._period,
        )
        out = np.full((event_count, len(AGGREGATE_NAMES)), np.nan)
        self.entry_count = rolling_kernels.aggregate_events(state, self.entry_count, events, out)
        return out

    def is_incomplete(self, times: FloatArray) -> BoolArray:
        """Return whether the period that ends at each of `times` overlaps evicted entries."""
        return times - self._period < self.evicted_until

    def evict_expired(self, watermark: float) -> None:
        """If an eviction is due, drop the entries that no period can reach from `watermark` on.

        If the rest exceeds 75% of `max_bytes`, drop far-future entries, and then the oldest.
        """
        self.evicted_until = min(self.evicted_until, watermark)  # It may have been reset.
        if self.entry_count < self.eviction_threshold and self.memory_bytes <= self._max_bytes:
            return
        live = np.flatnonzero(self.entries[: self.entry_count, IS_LIVE])
        live = live[np.argsort(self.entry_floats[live, TIME], kind="stable")]
        times = self.entry_floats[live, TIME]
        start = int(times.searchsorted(watermark - self._period - self._allowed_lateness, "right"))
        end = len(live)
        capacity = int(0.75 * self._max_bytes / self.memory_bytes * self.entry_count)
        if end - start > capacity:
            end = max(int(times.searchsorted(watermark + self._allowed_lateness, "right")), start)
        if end - start > capacity:
            start = int(times.searchsorted(times[end - capacity - 1], "right"))
        if start:
            self.evicted_until = max(self.evicted_until, float(times[start - 1]))
        self._rebuild_entries(live[start:end])
        self.eviction_threshold = 2 * self.entry_count + MIN_EVICTION_ENTRIES

    def _rebuild_entries(self, retained: IntArray) -> None:
        """Clear the state, and reinsert the entries `retained`: whole events, sorted by time."""
        integers, floats = self.entries[retained].T.copy(), self.entry_floats[retained].T.copy()
        starts = np.append(np.flatnonzero(integers[IS_EVENT_START]), len(retained))
        self._clear()
        for first_event in range(0, len(starts) - 1, MIN_EVICTION_ENTRIES):
            bounds = starts[first_event : first_event + MIN_EVICTION_ENTRIES + 1]
            events, values = bounds[:-1], slice(bounds[0], bounds[-1])
            self.add_events(
                RollingInput(
                    integers[ENTITY, events],
                    floats[TIME, events],
                    integers[IDENTITY, events],
                    np.zeros(len(events), bool),
                    bounds - bounds[0],
                    integers[VALUE, values],
                    floats[AMOUNT, values],
                )
            )

    def _clear(self) -> None:
        self.entries = np.full((0, PREVIOUS_OF_IDENTITY + 1), NONE)
        self.entry_floats = np.zeros((0, AMOUNT + 1))
        self.entry_count = 0
        self.entities = create_hash_table(ENTITY_COLUMNS)
        self.value_counts = create_hash_table(WEIGHT + 1)
        self.identities = create_hash_table(WEIGHT + 1)
