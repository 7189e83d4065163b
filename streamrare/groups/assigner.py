"""Find the group that each event names, adding groups up to `max_groups`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import MULTIPLE, NONE, BoolArray, IntArray
from streamrare.common.records import ALL_ROWS, Batch, Reject
from streamrare.config.settings import Settings
from streamrare.encoding.encoded_batch import EncodedBatch
from streamrare.model.ingest.size_limits import find_oversized_rows, truncate_value
from streamrare.model.limits import LimitCounters
from streamrare.sources.batching import build_reject, get_encoded_events

NO_GROUP = "(none)"
"""The group of the events that lack the field."""
_TABLE_FIELD = re.compile(r"(?:__|__source_|source\.)(?:db|schema|table|collection)")
"""The parts of a table's name, in Debezium's envelope or as its transforms add them to a row."""


class GroupAssignment(NamedTuple):
    """The group of each event of a batch."""

    group_ids: IntArray
    """NONE for an event that is rejected, or retracts from a group that does not exist."""
    is_accepted: BoolArray
    truncates: dict[int, int]
    """By event that empties every group: the number of groups before it."""
    is_ungrouped: BoolArray
    """Whether the event is well-formed, but is rejected because it fits no group."""
    rejects: list[Reject]


class GroupAssigner:
    """Groups by `field`. It adds each new group to `sizes`, and counts rejects in `limits`."""

    def __init__(
        self, field: str, settings: Settings, sizes: dict[str, int], limits: LimitCounters
    ) -> None:
        self._field, self._settings, self._sizes, self._limits = field, settings, sizes, limits
        is_scoped = settings.key_scope == "group" or _TABLE_FIELD.fullmatch(field)
        self.is_key_group_scoped = bool(settings.key and is_scoped)
        """Whether two groups can have different rows with one key."""
        self.names = list(sizes)
        """By group id."""
        self._ids = {name: group_id for group_id, name in enumerate(self.names)}

    def assign_groups(self, batch: Batch) -> GroupAssignment:
        """Find the group of each event in `batch`. Only a row, not a retraction, adds a group."""
        events, previous_group_count = get_encoded_events(batch), len(self.names)
        rows, is_retraction = np.arange(len(events)), events.rows.is_retraction
        # With `basket_by`, the item limit applies to the whole order, so the group checks it.
        reasons = {} if self._settings.basket_by else find_oversized_rows(events.rows)
        self._limits.record_hit("event_items", len(reasons))
        is_row = ~is_retraction
        is_row[list(reasons)] = False
        names, name_indices = read_groups(events, self._field)
        first_rows = np.full(len(names), len(events))
        np.minimum.at(first_rows, name_indices[is_row], rows[is_row])
        creation_rows = []
        for name_index in np.argsort(first_rows).tolist():
            if first_rows[name_index] < len(events) and self._add_group(names[name_index]):
                creation_rows.append(first_rows[name_index])
        group_counts = previous_group_count + np.searchsorted(creation_rows, rows, "right")
        ids = [NONE if name is None else self._ids.get(name, NONE) for name in names]
        group_ids = np.array(ids, np.int64)[name_indices]
        group_ids[group_ids >= group_counts] = NONE
        is_rejected = is_ungrouped = is_row & (group_ids == NONE)
        truncates = {}
        if is_retraction.any() and NO_GROUP in names:
            lacks_group = is_retraction & (name_indices == names.index(NO_GROUP))
            is_truncate = lacks_group & (events.read_column(ALL_ROWS) != NONE)
            truncates = {row: int(group_counts[row]) for row in rows[is_truncate].tolist()}
            group_ids[is_truncate] = NONE
            if self.is_key_group_scoped:
                is_rejected = is_rejected | (lacks_group & ~is_truncate & (group_ids == NONE))
        for row in rows[is_rejected].tolist():
            reasons[row] = self.build_reject_reason(names[name_indices[row]], is_retraction[row])
        is_accepted = np.ones(len(events), bool)
        is_accepted[list(reasons)], group_ids[list(reasons)] = False, NONE
        rejects = [
            build_reject(batch, row, reasons[row], is_encoded=True) for row in sorted(reasons)
        ]
        return GroupAssignment(group_ids, is_accepted, truncates, is_ungrouped, rejects)

    def _add_group(self, name: str | None) -> bool:
        """Add the group `name` if it is new and `max_groups` allows. Return whether it was."""
        if name is None or name in self._ids or len(self.names) >= self._settings.max_groups:
            return False
        self._ids[name], self._sizes[name] = len(self.names), 0
        self.names.append(name)
        return True

    def build_reject_reason(self, name: str | None, is_retraction: bool = False) -> str:
        """Return the reject reason for an event of group `name`, which is None for several."""
        if name is None:
            return f"{self._field} has several values, so the event has no single group"
        if is_retraction:
            return f"a delete with no {self._field!r}, which it needs as keys repeat across groups"
        return (
            f"a new value of {self._field} would exceed max_groups, {self._settings.max_groups:,}"
        )


def read_groups(events: EncodedBatch, field: str) -> tuple[Sequence[str | None], IntArray]:
    """Return the distinct groups of `events`, and by event an index among them.

    An event with several values in `field` has the group None.
    """
    column, texts = events.read_column(field), events.items.texts
    for code in np.flatnonzero(events.items.flag_field_items([field])).tolist():
        if texts[code] == NO_GROUP:
            column[column == code] = NONE
    codes, indices = np.unique(column, return_inverse=True)
    names = [
        None if code == MULTIPLE else NO_GROUP if code == NONE else truncate_value(texts[code])
        for code in codes.tolist()
    ]
    return names, indices
