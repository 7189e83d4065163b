"""Select the habit dependencies, update their records, and bound the records' memory."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from streamrare.common import hash_table
from streamrare.common.arrays import NONE, BoolArray, FloatArray, IntArray
from streamrare.common.hash_table import SUBKEY, WEIGHT, HashTable
from streamrare.common.hashing import compute_hash
from streamrare.common.serialization import Stateful
from streamrare.config.derived_fields import TIME_CYCLES
from streamrare.config.units import parse_span
from streamrare.encoding.size_limits import measure_text_bytes
from streamrare.model.dependencies.candidates import CandidateDependency, CountingBatch
from streamrare.model.dependencies.screening import DependencyScreener
from streamrare.model.entities import time_habits, value_habits
from streamrare.model.entities.habit_masking import mask_habits
from streamrare.model.entities.habit_records import (
    HABIT_COLUMN_COUNT,
    LAST_SEQ,
    NO_DEVIATIONS,
    VALUE_SLOT_COUNT,
    VALUE_SLOTS_START,
    HabitDeviations,
    HabitRecords,
    allocate_deviations,
    merge_into_archive,
)
from streamrare.model.entities.value_habits import COUNT_BITS, COUNT_MASK
from streamrare.model.ingest.derived_fields import get_cyclic_fields
from streamrare.model.windowed_stream import WindowedStream

MAX_HABIT_DEPENDENCIES, MAX_CYCLIC_DEPENDENCIES = 16, 6
MIN_ENTITIES = 20
MIN_HABIT_STRENGTH = 0.2
"""About the mu+ of entities with two or three usual values each. Half of it retains a habit."""
MIN_EVIDENCE_EVENTS = 100
NOVELTY_DECAY = 0.95
"""The factor applied to the novelty statistics at each review."""
BYTES_PER_ACTIVE_RECORD, BYTES_PER_ARCHIVED_RECORD = 350, 2 * 8 * HABIT_COLUMN_COUNT
"""An archived record counts twice, because the archive is copied when it is merged."""
MIN_ARCHIVE_BATCH = 4096
BACKFILL_CHUNK_SIZE = 4096


class HabitTracker(Stateful):
    """The usual values of each entity, retained long after its events have left the window."""

    dependencies: list[CandidateDependency]
    """[dependency id]: entity field → value field. Ids shift when a dependency is dropped."""
    table: HashTable
    archive: IntArray
    """`table` and `archive` are the two parts of `HabitRecords`."""
    novelty: FloatArray
    """[dependency id, filled value slots, whether the event starts a visit]: a novelty array."""
    texts_by_tag: dict[int, str]
    """The texts of values in value slots, which may have left the dictionary."""
    expired_text_bytes: int
    """The size of those texts that were not in the window at the last review."""
    watermark_history: list[tuple[int, float]]
    """(seq, watermark) at past reviews, to convert a retention in seconds to a seq."""
    cyclic_definitions: dict[str, str]
    """The JSON definition of each derived field under which time habits were learned."""

    def __init__(self, stream: WindowedStream) -> None:
        self._stream = stream
        self._capacity = min(
            stream.settings.habit_capacity, stream.budget.component_bytes // BYTES_PER_ACTIVE_RECORD
        )
        self._cyclic_fields = get_cyclic_fields(stream.settings)
        self._retention = parse_span("habit_retention", stream.settings.habit_retention)
        self.dependencies = []
        self.table = hash_table.create_hash_table(HABIT_COLUMN_COUNT)
        self.archive = np.zeros((0, HABIT_COLUMN_COUNT), np.int64)
        self.novelty = np.zeros((MAX_HABIT_DEPENDENCIES, VALUE_SLOT_COUNT, 2, 2))
        self.texts_by_tag = {}
        self.expired_text_bytes = 0
        self.watermark_history = []
        self.cyclic_definitions = self._get_cyclic_definitions()

    def load_state(self, saved: dict[str, Any]) -> None:
        super().load_state(saved)
        if self._stream.dictionary.remasked_hashes is not None:
            records = np.concatenate([hash_table.get_entries(self.table), self.archive])
            masked = mask_habits(
                records, self.texts_by_tag, self.dependencies, self._stream.dictionary
            )
            if masked is not None:
                self.archive, self.texts_by_tag = masked
                self.table = hash_table.create_hash_table(HABIT_COLUMN_COUNT)

    @property
    def memory_bytes(self) -> int:
        return (
            BYTES_PER_ACTIVE_RECORD * int(self.table.used_count[0])
            + BYTES_PER_ARCHIVED_RECORD * len(self.archive)
            + self.expired_text_bytes
        )

    def add_events(self, seqs: IntArray, first_id: int = 0) -> tuple[HabitDeviations, BoolArray]:
        """Evaluate and learn the events `seqs`, for the dependencies from `first_id` on.

        Returns the deviations, and by [dependency id, event] whether the value is habitual.
        """
        stream, hashes = self._stream, self._stream.dictionary.hashes
        fields, layouts = _build_column_layout(
            tuple(self.dependencies), first_id, tuple(self._cyclic_fields)
        )
        capacity = len(seqs) * (len(self.dependencies) - first_id)
        self.table = hash_table.reserve_capacity(self.table, capacity)
        records = HabitRecords(self.table, self.archive)
        out = allocate_deviations(capacity)
        is_habitual = np.zeros((len(self.dependencies), len(seqs)), bool)
        batch = CountingBatch(seqs, stream.get_columns(seqs, fields), layouts, np.empty_like(seqs))
        count = value_habits.update_value_habits(
            records, self.novelty, batch, hashes, is_habitual, out
        )
        for dependency_id, dependency in enumerate(self.dependencies[first_id:], first_id):
            if dependency.dependent in self._cyclic_fields:
                cycle = self._build_time_cycle(dependency_id)
                times = stream.window.times[stream.window.get_row_indices(seqs)]
                codes = stream.get_table(seqs, dependency.fields)
                count = time_habits.update_time_habits(
                    records,
                    cycle,
                    seqs,
                    times,
                    codes,
                    hashes,
                    is_habitual[dependency_id],
                    out,
                    count,
                )
        if not count:
            return NO_DEVIATIONS, is_habitual
        return HabitDeviations._make(column[:count] for column in out), is_habitual

    def select_dependencies(self, screener: DependencyScreener, fields: Sequence[str]) -> None:
        """At a review, reselect the dependencies among `fields`, and expire or archive records."""
        stream, get_assignment = self._stream, self._stream.schema.get_assignment
        eligible = [
            field
            for field in fields
            if get_assignment(field).role != "number"
            and self._capacity
            and field not in stream.settings.derived
        ]
        entity_fields = [f for f in eligible if stream.count_distinct_values(f) > MIN_ENTITIES]
        value_fields = [f for f in eligible if screener.get_impurity(f) >= MIN_EVIDENCE_EVENTS]
        screened = screener.find_single_field_dependencies(
            entity_fields, value_fields, MIN_HABIT_STRENGTH / 2
        )

        def is_refuted(dependency: CandidateDependency) -> bool:
            (entity_field,), value_field = dependency
            if value_field in self._cyclic_fields:
                return get_assignment(entity_field).role not in ("category", "entity")
            is_tested = entity_field in entity_fields and value_field in value_fields
            return is_tested and dependency not in screened

        self._drop_dependencies(list(filter(is_refuted, self.dependencies)))
        strong = {
            dependency
            for dependency, sums in screened.items()
            if sums.mu >= MIN_HABIT_STRENGTH and sums.repeat_count >= MIN_EVIDENCE_EVENTS
        }
        ranked = sorted(
            strong - set(self.dependencies),
            key=lambda d: (-screened[d].repeat_count * screened[d].mu, d),
        )
        candidates = [*self._propose_cyclic_dependencies(entity_fields), *ranked]
        self._add_dependencies(candidates[: self._count_free_ids()])
        self.novelty *= NOVELTY_DECAY
        self._apply_retention()
        self._archive_idle_records()
        self._update_value_texts()

    def evict_over_capacity(self) -> None:
        """If the records exceed the capacity, evict the least recently seen down to 90% of it."""
        if self._record_count <= self._capacity:
            return
        self._filter_records(lambda rows: rows[:, WEIGHT] != 0)
        last_seqs = np.sort(self._get_record_columns(LAST_SEQ))
        target_count = int(0.9 * self._capacity)
        if len(last_seqs) > target_count:
            self._evict_before(last_seqs[-1 - target_count] + 1)
            self._stream.limits.record_hit(
                "habits",
                len(last_seqs) - self._record_count,
                "the least recently seen habits are evicted; raise habit_capacity or max_memory",
            )

    def get_usual_values(
        self, dependency: CandidateDependency, value_slots: IntArray
    ) -> dict[str, int]:
        """Decode a record's `value_slots` to counts by value text, the most frequent first."""
        if dependency.dependent in self._cyclic_fields:
            labels = TIME_CYCLES[self._cyclic_fields[dependency.dependent]]
            return time_habits.describe_cycle_positions(labels, value_slots)
        texts = self.texts_by_tag | self._get_window_texts([dependency.dependent])
        entries = [(slot & COUNT_MASK, slot >> COUNT_BITS) for slot in value_slots.tolist() if slot]
        return {texts.get(tag, "(deleted)"): count for count, tag in sorted(entries, reverse=True)}

    def apply_settings(self) -> None:
        """Drop the time habits whose derived field has been redefined or removed."""
        definitions = self._get_cyclic_definitions()
        changed = {field for field, _ in self.cyclic_definitions.items() ^ definitions.items()}
        self._drop_dependencies([d for d in self.dependencies if d.dependent in changed])
        self.cyclic_definitions = definitions

    @property
    def _record_count(self) -> int:
        """An upper bound: it includes the archive rows whose records have become active again."""
        return int(self.table.used_count[0]) + len(self.archive)

    def _get_record_columns(self, columns: int | slice) -> IntArray:
        """Return the values in `columns` of all active and archived records, flattened."""
        return np.append(hash_table.get_entries(self.table)[:, columns], self.archive[:, columns])

    def _get_cyclic_definitions(self) -> dict[str, str]:
        derived = self._stream.settings.derived
        return {name: msgspec.json.encode(derived[name]).decode() for name in self._cyclic_fields}

    def _build_time_cycle(self, dependency_id: int) -> time_habits.TimeCycle:
        dependency = self.dependencies[dependency_id]
        labels = TIME_CYCLES[self._cyclic_fields[dependency.dependent]]
        seed = compute_hash(dependency.dependent)
        label_hashes = np.array([compute_hash(label, seed) for label in labels])
        return time_habits.TimeCycle(
            dependency_id, compute_hash(str(dependency)), label_hashes, self.novelty[dependency_id]
        )

    def _propose_cyclic_dependencies(self, entity_fields: list[str]) -> list[CandidateDependency]:
        """Return new time habits of recurring entities, the field with the most entities first.

        The user configured the cyclic fields, so these need no strength test.
        """
        if not self._cyclic_fields:
            return []
        totals = self._stream.count_values_by_field()
        distinct = {field: self._stream.count_distinct_values(field) for field in entity_fields}
        recurring = [f for f in entity_fields if totals[f] >= 2 * distinct[f] + MIN_EVIDENCE_EVENTS]
        recurring.sort(key=lambda field: (-distinct[field], field))
        proposals = [
            CandidateDependency((entity_field,), cyclic_field)
            for entity_field in recurring
            for cyclic_field in sorted(self._cyclic_fields)
        ]
        return [d for d in proposals[:MAX_CYCLIC_DEPENDENCIES] if d not in self.dependencies]

    def _count_free_ids(self) -> int:
        """Return how many dependencies may be added. Early on, ids are reserved for better ones."""
        limit = 4 + self._stream.window.end_seq // 1000
        if self._cyclic_fields:
            limit += MAX_CYCLIC_DEPENDENCIES
        return max(0, min(MAX_HABIT_DEPENDENCIES, limit) - len(self.dependencies))

    def _archive_idle_records(self) -> None:
        """Archive the records last seen before the window, if enough to amortise the merge."""
        is_active = self.table.rows[:, LAST_SEQ] >= self._stream.window.oldest_seq
        idle_records = self.table.rows[~is_active & (self.table.rows[:, WEIGHT] != 0)]
        if len(idle_records) >= max(MIN_ARCHIVE_BATCH, len(self.archive) // 16):
            self.table = hash_table.filter_entries(self.table, is_active)
            self.archive = merge_into_archive(self.archive, idle_records)

    def _filter_records(self, predicate: Callable[[IntArray], BoolArray]) -> None:
        """Retain the active and archived rows that the vectorised `predicate` accepts."""
        self.table = hash_table.filter_entries(self.table, predicate(self.table.rows))
        is_retained = predicate(self.archive)
        if not is_retained.all():
            self.archive = self.archive[is_retained]

    def _drop_dependencies(self, dropped: list[CandidateDependency]) -> None:
        if dropped:
            hashes = [compute_hash(str(dependency)) for dependency in dropped]
            self._filter_records(lambda rows: ~np.isin(rows[:, SUBKEY], hashes))
            retained_ids = [index for index, d in enumerate(self.dependencies) if d not in dropped]
            self.novelty[: len(retained_ids)] = self.novelty[retained_ids]
            self.novelty[len(retained_ids) :] = 0
            self.dependencies = [self.dependencies[index] for index in retained_ids]

    def _add_dependencies(self, added: list[CandidateDependency]) -> None:
        """Append the dependencies `added`, and backfill their records from the window."""
        first_id, seqs = len(self.dependencies), self._stream.window.get_seqs()
        self.dependencies += added
        for start in range(0, len(seqs) if added else 0, BACKFILL_CHUNK_SIZE):
            self.add_events(seqs[start : start + BACKFILL_CHUNK_SIZE], first_id)

    def _apply_retention(self) -> None:
        """Evict the records that have been idle for longer than `habit_retention`."""
        end_seq, watermark = self._stream.window.end_seq, self._stream.watermark.current_time
        if self._retention.events:
            self._evict_before(end_seq - self._retention.events)
        elif self._retention.seconds and math.isfinite(watermark):
            cutoff, history = watermark - self._retention.seconds, self.watermark_history
            expired_seqs = [seq for seq, time in history if time < cutoff]
            self.watermark_history = [*history[len(expired_seqs) :], (end_seq, watermark)]
            self._evict_before(max(expired_seqs, default=0))

    def _evict_before(self, seq: int) -> None:
        self._filter_records(lambda rows: rows[:, LAST_SEQ] >= seq)

    def _update_value_texts(self) -> None:
        """Add the window's texts to `texts_by_tag`, and drop unreferenced ones if it is large."""
        window_texts = self._get_window_texts([d.dependent for d in self.dependencies])
        texts = self.texts_by_tag
        texts |= window_texts
        if len(texts) > 2 * (len(window_texts) + self._record_count):
            value_slots = self._get_record_columns(slice(VALUE_SLOTS_START, None))
            tags = np.unique(value_slots >> COUNT_BITS).tolist()
            texts = self.texts_by_tag = {tag: texts[tag] for tag in tags if tag in texts}
        expired_texts = map(texts.__getitem__, texts.keys() - window_texts.keys())
        self.expired_text_bytes = sum(map(measure_text_bytes, expired_texts))

    def _get_window_texts(self, fields: Sequence[str]) -> dict[int, str]:
        """Return the dictionary's texts of `fields` by tag."""
        dictionary = self._stream.dictionary
        field_ids = [dictionary.ensure_field(field).id for field in fields]
        codes = np.flatnonzero(np.isin(dictionary.field_ids, field_ids))
        # Exclude the values that only later events of the current batch have.
        codes = codes[self._stream.window.last_seqs[codes] != NONE]
        tags = (dictionary.hashes[codes] >> COUNT_BITS).tolist()
        return dict(zip(tags, map(dictionary.texts.__getitem__, codes.tolist()), strict=True))


@lru_cache(64)
def _build_column_layout(
    dependencies: tuple[CandidateDependency, ...], first_id: int, cyclic_fields: tuple[str, ...]
) -> tuple[list[str], IntArray]:
    """Return the fields of `dependencies[first_id:]`, and layouts for `update_value_habits`."""
    fields = sorted(
        {field for dependency in dependencies[first_id:] for field in dependency.fields}
    )
    layouts = [
        (dependency_id, compute_hash(str(dependency)), *map(fields.index, dependency.fields))
        for dependency_id, dependency in enumerate(dependencies[first_id:], first_id)
        if dependency.dependent not in cyclic_fields
    ]
    return fields, np.array(layouts, np.int64).reshape(-1, 4)
