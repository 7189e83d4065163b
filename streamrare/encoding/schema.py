"""Track the role of every field, and map each value to the item that is counted for it."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from math import log2

import numpy as np

from streamrare.common.arrays import NONE, BoolArray, CodeArray, FloatArray, IntArray, pad_array
from streamrare.common.serialization import Stateful
from streamrare.config.settings import Role, Settings, TimeUnit
from streamrare.encoding.bins import find_bin_indices, format_bin_labels
from streamrare.encoding.dictionary import ItemDictionary
from streamrare.encoding.encoded_batch import BASKET_FIELD
from streamrare.encoding.role_inference import (
    FieldSample,
    RoleAssignment,
    choose_bin_edges,
    infer_role,
    is_time_field,
)
from streamrare.encoding.value_parsing import (
    DAY_ZERO_BY_UNIT,
    format_time,
    infer_time_unit,
    parse_numbers,
    parse_times_in_unit,
)

log = logging.getLogger("streamrare")

UNREVIEWED_ASSIGNMENT = RoleAssignment("category", "not reviewed yet")
NON_ITEM_ROLES = ("clock", "ignored")
# A time field that is inferred from this many events is final.
MIN_EVENTS_TO_FIX_TIME_FIELD = 256
MIN_EVENTS_TO_FIX_TIME_UNIT = 4


class StreamSchema(Stateful):
    """The roles, bins and time field of a stream. A field is a category until it is reviewed."""

    assignments: dict[str, RoleAssignment]
    bin_codes: dict[str, IntArray]
    """By number field: the codes of its bins, which stay in the dictionary even while empty."""
    time_field: str | None
    is_time_field_fixed: bool
    time_unit: TimeUnit | None
    """The unit of numbers in the time field. None until that field has had a value."""
    item_by_code: CodeArray
    """By code: itself, the code of its bin, or NONE if it is excluded from itemsets."""
    number_by_code: FloatArray
    """By code: its amount in a number field, its seconds in the time field, else NaN."""

    def __init__(self, settings: Settings, dictionary: ItemDictionary) -> None:
        self._settings = settings
        self._dictionary = dictionary
        self.assignments, self.bin_codes = {}, {}
        self.time_field = settings.time_field
        self.is_time_field_fixed = settings.time_field is not None
        self.time_unit = settings.time_unit
        self.time_candidates: list[str] = []
        """The fields with time values that the last review rejected as not ascending."""
        self.item_by_code = np.zeros(0, np.int32)
        self.number_by_code = np.zeros(0)

    def get_assignment(self, name: str) -> RoleAssignment:
        """Return the assignment of the field `name`, or the default if it is not reviewed yet."""
        return self.assignments.get(name, UNREVIEWED_ASSIGNMENT)

    def list_fields_with_role(self, *roles: Role) -> list[str]:
        """Return the names of the reviewed fields that have one of `roles`."""
        return [name for name, assignment in self.assignments.items() if assignment.role in roles]

    def flag_bin_codes(self) -> BoolArray:
        """Return, by code, whether it is the code of a bin."""
        flags = np.zeros(len(self.item_by_code), bool)
        for codes in self.bin_codes.values():
            flags[codes] = True
        return flags

    def classify_new_codes(self) -> None:
        """Fill in `item_by_code` and `number_by_code` for the dictionary's new codes."""
        new_codes = self._dictionary.take_new_codes()
        if len(new_codes) or len(self.item_by_code) < len(self._dictionary.field_ids):
            self._classify_codes(new_codes)

    def review_roles(
        self, counts: IntArray, last_seqs: IntArray, recent_codes: CodeArray, event_count: int
    ) -> bool:
        """Infer all roles again, and return whether any value now maps to a different item.

        `counts` and `last_seqs` describe the window of `event_count` events, by code.
        `recent_codes` are the cells of its latest events, in arrival order.
        """
        samples = dict(self._iter_field_samples(counts, last_seqs, recent_codes))
        changed_time_fields = self._find_time_field(samples, event_count)
        if self.time_field in samples:
            self._review_time_unit(samples[self.time_field])
        previous = self.assignments
        self.assignments = {
            name: self._choose_role(name, samples[name]) for name in sorted(samples)
        }
        changed_fields = [
            name
            for name, assignment in self.assignments.items()
            if _get_item_mapping_key(assignment)
            != _get_item_mapping_key(previous.get(name, UNREVIEWED_ASSIGNMENT))
        ]
        # The remaining codes of a field that left the window must not keep its old mapping.
        stale_fields = [
            *changed_fields,
            *changed_time_fields,
            *(previous.keys() - self.assignments.keys()),
        ]
        self.bin_codes = {}
        for name, assignment in self.assignments.items():
            if assignment.bin_edges:
                labels = format_bin_labels(assignment.bin_edges)
                self.bin_codes[name] = self._dictionary.encode_values(name, labels).astype(np.int64)
        self.classify_new_codes()
        field_ids = [self._dictionary.ensure_field(name).id for name in stale_fields]
        self._classify_codes(np.flatnonzero(np.isin(self._dictionary.field_ids, field_ids)))
        return bool(changed_fields)

    def init_time_unit(self, code: int) -> None:
        """Infer the time unit from `code`, the first value of the time field."""
        self._set_time_unit([self._dictionary.texts[code]])

    def _review_time_unit(self, sample: FieldSample) -> None:
        """Infer the time unit again.

        A count of seconds passes through the range of day counts, so "epoch" is final after the
        first few events.
        """
        is_final = (
            self.time_unit == "epoch" and sample.last_seqs.max() >= MIN_EVENTS_TO_FIX_TIME_UNIT
        )
        if self._settings.time_unit or not is_final:
            step = 1 + len(sample.weighted_sample) // 64
            self._set_time_unit(sample.get_texts(sample.weighted_sample[::step]))

    def _set_time_unit(self, texts: list[str]) -> None:
        unit = self._settings.time_unit or infer_time_unit(texts)
        if unit == self.time_unit or self.time_field is None:
            return
        self.time_unit = unit
        field_id = self._dictionary.ensure_field(self.time_field).id
        self._classify_codes(np.flatnonzero(self._dictionary.field_ids == field_id))
        if unit in DAY_ZERO_BY_UNIT and not self._settings.time_unit:
            first_time = format_time(parse_times_in_unit(texts[:1], unit)[0])
            log.warning(
                "%s=%s is read in the unit %s, as %s; if it counts seconds, set time_unit to epoch",
                *(self.time_field, texts[0], unit, first_time),
            )

    def _choose_role(self, name: str, sample: FieldSample) -> RoleAssignment:
        """Return the role that the settings imply for the field `name`, or else infer it."""
        config, previous = self._settings.fields.get(name), self.assignments.get(name)
        if config and (config.bins or config.role == "number"):
            return RoleAssignment(
                "number", "set in the config", config.bins or choose_bin_edges(sample, previous)
            )
        if config and config.role:
            return RoleAssignment(config.role, "set in the config")
        if self._settings.exact_values:
            return RoleAssignment("category", "exact values were asked for")
        if name == BASKET_FIELD and self._dictionary.saw_baskets:
            return RoleAssignment("category", "the items of baskets")
        if name == self.time_field and (self.is_time_field_fixed or len(sample.codes) > 1):
            return RoleAssignment("clock", "the time of the event")
        if name == self._settings.key:
            return RoleAssignment("ignored", "the key of the row")
        return infer_role(sample, previous)

    def _find_time_field(self, samples: dict[str, FieldSample], event_count: int) -> list[str]:
        """Update `time_field`, and return its old and new names if it changed."""
        if self.is_time_field_fixed:
            return []
        common_fields = [
            name for name, sample in samples.items() if sample.occurrence_count >= 0.9 * event_count
        ]
        # Prefer the finer resolution, and then the shorter name (`ts` over `_write_ts`).
        common_fields.sort(
            key=lambda name: (-round(log2(len(samples[name].codes))), len(name), name)
        )
        time_field = next((name for name in common_fields if is_time_field(samples[name])), None)
        self.is_time_field_fixed = (
            time_field is not None and event_count >= MIN_EVENTS_TO_FIX_TIME_FIELD
        )
        candidates = (
            [] if time_field else [name for name in common_fields if samples[name].has_time_values]
        )
        field_settings = self._settings.fields
        self.time_candidates = [
            name
            for name in candidates
            if name not in field_settings or not field_settings[name].role
        ]
        if time_field is None and self._settings.needs_time:
            time_field = next(iter(candidates), self.time_field)
        previous, self.time_field = self.time_field, time_field
        if previous != time_field:
            self.time_unit = self._settings.time_unit
        return [name for name in (previous, time_field) if name and previous != time_field]

    def _iter_field_samples(
        self, counts: IntArray, last_seqs: IntArray, recent_codes: CodeArray
    ) -> Iterator[tuple[str, FieldSample]]:
        dictionary = self._dictionary
        size = len(dictionary.texts)
        live_codes = np.flatnonzero((counts[:size] > 0) & ~self.flag_bin_codes()[:size])
        live_codes = live_codes[np.argsort(dictionary.hashes[live_codes])]
        recent_by_field = dict(dictionary.group_by_field(recent_codes.astype(np.int64)))
        index_by_code = np.zeros(size, np.int64)
        for name, codes in dictionary.group_by_field(live_codes):
            index_by_code[codes] = np.arange(len(codes))
            recent_values = index_by_code[recent_by_field.get(name, codes[:0])]
            yield (
                name,
                FieldSample(
                    codes, dictionary.texts, counts[codes], last_seqs[codes], recent_values
                ),
            )

    def _classify_codes(self, codes: IntArray) -> None:
        """Set `item_by_code` and `number_by_code` for `codes`, from the roles of their fields."""
        size = len(self._dictionary.field_ids)
        self.item_by_code = pad_array(self.item_by_code, size, NONE)
        self.number_by_code = pad_array(self.number_by_code, size, np.nan)
        self.item_by_code[codes] = codes
        self.number_by_code[codes] = np.nan
        for name, field_codes in self._dictionary.group_by_field(codes):
            assignment = self.get_assignment(name)
            if assignment.role in NON_ITEM_ROLES:
                self.item_by_code[field_codes] = NONE
            elif assignment.bin_edges:
                numbers = self.number_by_code[field_codes] = self._parse_texts(
                    field_codes, parse_numbers
                )
                bin_codes = self.bin_codes[name][find_bin_indices(assignment.bin_edges, numbers)]
                self.item_by_code[field_codes] = np.where(np.isnan(numbers), field_codes, bin_codes)
            if name == self.time_field:
                parse = partial(parse_times_in_unit, unit=self.time_unit or "epoch")
                self.number_by_code[field_codes] = self._parse_texts(field_codes, parse)

    def _parse_texts(self, codes: IntArray, parse: Callable[[list[str]], FloatArray]) -> FloatArray:
        return parse(list(map(self._dictionary.texts.__getitem__, codes.tolist())))


def _get_item_mapping_key(assignment: RoleAssignment) -> tuple[bool, tuple[float, ...]]:
    """Return the parts of `assignment` that determine `item_by_code`."""
    return assignment.role in NON_ITEM_ROLES, assignment.bin_edges
