"""Split a batch by group, and route updates and deletes to the groups that hold their rows."""

import logging
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from streamrare.common.arrays import NONE, BoolArray, IntArray
from streamrare.common.records import GROUP_SCOPED_KEY, Batch, Position, Reject
from streamrare.common.serialization import Stateful
from streamrare.config.settings import Settings
from streamrare.config.units import parse_memory_size
from streamrare.encoding.encoded_batch import EncodedBatch
from streamrare.encoding.masking.masker import Masker
from streamrare.encoding.masking.rejects import redact_rejects
from streamrare.encoding.redeliveries import RedeliveryFilter
from streamrare.groups.assigner import NO_GROUP, GroupAssigner, GroupAssignment, read_groups
from streamrare.groups.key_index import KeyIndex
from streamrare.groups.row_moves import fill_placeholders, find_rows_with_items, read_live_keys
from streamrare.model.ingest.placeholders import hash_placeholders
from streamrare.model.limits import LimitCounters
from streamrare.model.memory_budget import BUDGET_SHARE_COUNT
from streamrare.model.windowed_stream import WindowedStream
from streamrare.sources.batching import get_encoded_events, select_events
from streamrare.sources.positions import LazyPositions
from streamrare.sources.preparer import BatchPreparer

__all__ = [
    "NO_GROUP",
    "GroupPartitioner",
    "PartitionedBatch",
    "restore_source_position",
    "split_position",
]

log = logging.getLogger("streamrare")

EVENTS_BEFORE_WARNING = 1000
MIN_EVENTS_TO_PRUNE = 1000
"""A group with fewer events may have no model, and too few stale keys to justify building one."""

type StreamGetter = Callable[[str], WindowedStream]
"""Returns the stream of a group, with every batch that has been yielded for it applied."""


class PartitionedBatch(NamedTuple):
    """Consecutive events of a batch, by group."""

    batches: dict[str, Batch]
    """By group, without the group field. Each position also has `seq`, its index in the input."""
    rejects: list[Reject]
    seqs: range
    """The seqs of the accepted events."""
    group_ids: IntArray
    """By accepted event: an index into `group_names`, or NONE if it is in no single group."""


class GroupPartitioner(Stateful):
    """Masks and deduplicates batches, and splits them by the field `settings.group_by`."""

    event_count: int
    """The number of accepted events."""
    group_sizes: dict[str, int]
    """By group, in order of first occurrence: the number of events routed to it."""
    unmatched_retractions: int
    """The number of retractions for which no group had a row."""
    has_moved_rows: bool
    key_index: KeyIndex
    redeliveries: RedeliveryFilter
    limits: LimitCounters

    def __init__(self, settings: Settings) -> None:
        assert settings.group_by is not None
        self.field, self.settings = settings.group_by, replace(settings, group_by=None)
        # Batches are masked before they are split, because a group's name can be a secret value.
        self.preparer = BatchPreparer(settings)
        self.event_count = self.unmatched_retractions = 0
        self.group_sizes = {}
        self.has_moved_rows = False
        self.key_index = KeyIndex()
        self.limits = LimitCounters()
        self.redeliveries = RedeliveryFilter(
            parse_memory_size("max_memory", settings.max_memory) // BUDGET_SHARE_COUNT
        )
        self._assigner = GroupAssigner(self.field, settings, self.group_sizes, self.limits)
        self._masker = Masker(settings.mask_overrides)
        self._indexed_field = None if self._assigner.is_key_group_scoped else settings.key

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self._assigner = GroupAssigner(self.field, self.settings, self.group_sizes, self.limits)

    def apply_masking(self, mask_name: Callable[[str], str]) -> None:
        """Rename the groups with `mask_name`, and index the keys again, as they may be masked."""
        self.group_sizes = {mask_name(name): size for name, size in self.group_sizes.items()}
        self._assigner = GroupAssigner(self.field, self.settings, self.group_sizes, self.limits)
        self.key_index = KeyIndex()

    @property
    def group_names(self) -> list[str]:
        """By group id."""
        return self._assigner.names

    def partition_batch(self, batch: Batch, get_stream: StreamGetter) -> Iterator[PartitionedBatch]:
        """Yield `batch` as consecutive partitioned batches, the first with all the rejects.

        Apply each to its groups before requesting the next, because routing reads their streams.
        """
        if self.key_index.field != self._indexed_field:
            self._rebuild_index(get_stream)
        batch = self.preparer.prepare(batch)
        events, indices = self.redeliveries.remove_duplicates(get_encoded_events(batch))
        batch = replace(batch if indices is None else select_events(batch, indices), events=events)
        first_seq, assignment = self.event_count, self._assigner.assign_groups(batch)
        rejects = [*batch.rejects, *assignment.rejects]
        rejects = redact_rejects(rejects, self.settings, self.preparer.field_names)
        for partitioned in self._route_events(batch, assignment, get_stream):
            yield partitioned._replace(rejects=rejects)
            rejects = []
        if first_seq < EVENTS_BEFORE_WARNING <= self.event_count and self.group_names == [NO_GROUP]:
            log.warning("no event so far has the field %r, so all are in one group", self.field)

    def preview_partition(self, batch: Batch) -> PartitionedBatch:
        """Split `batch` by the groups that its events name, and change nothing."""
        batch = self.preparer.prepare(batch)
        events, batches, rejects = get_encoded_events(batch), {}, list(batch.rejects)
        names, name_indices = read_groups(events, self.field)
        for name_index, name in enumerate(names):
            if name is None:
                rejects.append(Reject({}, self._assigner.build_reject_reason(name)))
            else:
                rows = np.flatnonzero(name_indices == name_index)
                batches[name] = Batch(events.take_events(rows).drop_fields([self.field]))
        return PartitionedBatch(batches, rejects, range(0), np.zeros(0, np.int64))

    def _route_events(
        self, batch: Batch, assignment: GroupAssignment, get_stream: StreamGetter
    ) -> Iterator[PartitionedBatch]:
        """Yield at least one partitioned batch. An event first removes the old row of its key."""
        events, key_index = get_encoded_events(batch), self.key_index
        event_count, is_retraction = len(events), events.rows.is_retraction
        routes = _GroupRoutes(assignment, np.full(event_count, NONE))
        if key_index.field is None or not event_count:
            yield self._build_partitioned_batch(batch, routes, range(event_count), events)
            return
        key_codes = events.read_column(key_index.field)
        is_indexed = (key_codes >= 0) & (assignment.is_accepted | assignment.is_ungrouped)
        if GROUP_SCOPED_KEY in events.items.field_names:
            is_indexed &= events.read_column(GROUP_SCOPED_KEY) == NONE
        key_hashes = np.full(event_count, NONE)
        key_hashes[is_indexed] = events.items.hashes[key_codes[is_indexed]]
        start = 0
        while start < event_count:
            end = min(event_count, start + key_index.events_until_prune)
            rows = slice(start, end)
            group_ids = assignment.group_ids[rows]
            is_delete = is_retraction[rows] & is_indexed[rows]
            previous_ids = key_index.reassign_keys(
                key_hashes[rows], np.where(is_delete, NONE, group_ids)
            )
            group_ids[is_delete] = previous_ids[is_delete]
            routes.vacated_ids[rows] = np.where(previous_ids == group_ids, NONE, previous_ids)
            key_index.updated_groups.update(np.unique(group_ids[group_ids != NONE]).tolist())
            key_index.events_until_prune -= end - start
            yield from self._partition_moves(
                batch, routes, range(start, end), key_hashes, get_stream
            )
            if not key_index.events_until_prune:
                self._prune_index(get_stream)
            start = end

    def _partition_moves(
        self,
        batch: Batch,
        routes: _GroupRoutes,
        rows: range,
        key_hashes: IntArray,
        get_stream: StreamGetter,
    ) -> Iterator[PartitionedBatch]:
        """Partition `rows`. A row that changes group and has a placeholder is yielded alone."""
        events, span = get_encoded_events(batch), slice(rows.start, rows.stop)
        is_move = (routes.vacated_ids[span] != NONE) & routes.assignment.is_accepted[span]
        hashes: list[int] = []
        incomplete_rows: set[int] = set()
        if is_move.any():
            self._report_first_move()
            mask = self._masker.mask_value
            hashes = [
                item_hash
                for name in events.items.field_names
                for item_hash in hash_placeholders(mask, name)
            ]
            is_incomplete = is_move & find_rows_with_items(events[span], hashes)
            incomplete_rows = set((np.flatnonzero(is_incomplete) + rows.start).tolist())
        bounds = {rows.start, rows.stop, *incomplete_rows, *(row + 1 for row in incomplete_rows)}
        for start, end in pairwise(sorted(bounds)):
            selected = events[start:end]
            if start in incomplete_rows:
                stream = get_stream(self.group_names[routes.vacated_ids[start]])
                selected = fill_placeholders(selected, hashes, key_hashes[start], stream)
            yield self._build_partitioned_batch(batch, routes, range(start, end), selected)

    def _build_partitioned_batch(
        self, batch: Batch, routes: _GroupRoutes, rows: range, events: EncodedBatch
    ) -> PartitionedBatch:
        """Split `events`, which are the `rows` of `batch`, by `routes`, and count them."""
        span, assignment = slice(rows.start, rows.stop), routes.assignment
        group_ids, is_accepted = assignment.group_ids[span], assignment.is_accepted[span]
        seqs = self.event_count + np.cumsum(is_accepted) - is_accepted
        truncates = {
            row - rows.start: count for row, count in assignment.truncates.items() if row in rows
        }
        is_unmatched = is_accepted & (group_ids == NONE)
        self.unmatched_retractions += int(is_unmatched.sum()) - len(truncates)
        order, targets, is_removal = _list_deliveries(
            group_ids, routes.vacated_ids[span], truncates
        )
        events = events.take_events(order).drop_fields([self.field, GROUP_SCOPED_KEY])
        events.rows.is_retraction[is_removal] = True
        positions = batch.positions
        times = None if batch.times is None else np.array(batch.times[span])[order].tolist()

        def get_position(index: int) -> Position:
            row = int(order[index])
            return {**(positions[rows[row]] if positions else {}), "seq": int(seqs[row])}

        batches = {}
        bounds = np.flatnonzero(np.diff(targets, prepend=NONE, append=NONE)).tolist()
        for start, end in pairwise(bounds):
            name, group_span = self.group_names[targets[start]], slice(start, end)
            group_positions = LazyPositions(range(start, end), get_position)
            batches[name] = Batch(events[group_span], group_positions, times and times[group_span])
            self.group_sizes[name] += end - start - int(is_removal[group_span].sum())
        first_seq, self.event_count = self.event_count, self.event_count + int(is_accepted.sum())
        return PartitionedBatch(
            batches, [], range(first_seq, self.event_count), group_ids[is_accepted]
        )

    def _report_first_move(self) -> None:
        if not self.has_moved_rows:
            self.has_moved_rows = True
            log.warning(
                "an event replaces the row with its %s in another group; if each %s numbers its"
                " own rows, give --key-scope group",
                *(self.key_index.field, self.field),
            )

    def _read_keys(self, group_id: int, get_stream: StreamGetter) -> IntArray:
        return read_live_keys(get_stream(self.group_names[group_id]), self.key_index.field or "")

    def _prune_index(self, get_stream: StreamGetter) -> None:
        live_keys = {
            group_id: self._read_keys(group_id, get_stream)
            for group_id in sorted(self.key_index.updated_groups)
            if self.group_sizes[self.group_names[group_id]] >= MIN_EVENTS_TO_PRUNE
        }
        self.key_index.prune(live_keys)

    def _rebuild_index(self, get_stream: StreamGetter) -> None:
        """Index the rows that the groups hold, after a change of `key` or `key_scope`."""
        self.key_index = KeyIndex(self._indexed_field)
        for group_id in range(len(self.group_names) if self._indexed_field else 0):
            key_hashes = self._read_keys(group_id, get_stream)
            self.key_index.reassign_keys(key_hashes, np.full(len(key_hashes), group_id))


class _GroupRoutes(NamedTuple):
    assignment: GroupAssignment
    vacated_ids: IntArray
    """By event: the other group that holds the earlier row of its key, or NONE."""


def _list_deliveries(
    group_ids: IntArray, vacated_ids: IntArray, truncates: dict[int, int]
) -> tuple[IntArray, IntArray, BoolArray]:
    """Return each delivery's event and group, and whether it only removes rows from that group.

    They are sorted by group and then by event. `_GroupRoutes` describes the parameters.
    """
    assigned_rows, moved_rows = (
        np.flatnonzero(group_ids != NONE),
        np.flatnonzero(vacated_ids != NONE),
    )
    rows = np.concatenate(
        [
            assigned_rows,
            moved_rows,
            *(np.full(group_count, row) for row, group_count in truncates.items()),
        ]
    )
    targets = np.concatenate(
        [group_ids[assigned_rows], vacated_ids[moved_rows], *map(np.arange, truncates.values())]
    )
    order = np.argsort(targets * len(group_ids) + rows, kind="stable")
    return rows[order], targets[order], order >= len(assigned_rows)


def split_position(position: Position | None) -> tuple[int, Position | None]:
    """Split a `position` in a group's batch into its seq and its source position, if it has one.

    An order's seq is that of its last line.
    """
    source = dict(position or {})
    first_seq = source.pop("seq")
    return int(source.pop("last_seq", first_seq)), source or None


def restore_source_position(reject: Reject) -> Reject:
    """Return a group's `reject` with its source position, or with only its seq if it has none."""
    seq, source = split_position(reject.source)
    return replace(reject, source=source or {"seq": seq})
