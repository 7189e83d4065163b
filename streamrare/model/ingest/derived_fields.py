"""Computes derived fields: the hour or weekday of an event, and rolling aggregates by entity."""

from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from streamrare.common.arrays import NONE, BoolArray, CodeArray, FloatArray, IntArray
from streamrare.common.hash_table import KEY, get_entries
from streamrare.common.serialization import Stateful, load_part
from streamrare.config.derived_fields import NUMERIC_AGGREGATES, TIME_CYCLES, DerivedFieldSettings
from streamrare.config.settings import FieldSettings, Settings
from streamrare.config.types import to_name_tuple
from streamrare.config.units import SECONDS_PER_UNIT
from streamrare.encoding.canonical_text import to_canonical_text
from streamrare.encoding.dictionary import ItemDictionary
from streamrare.encoding.encoded_batch import EncodedRows, build_rows_from_cells
from streamrare.encoding.value_parsing import parse_number
from streamrare.model.entities.rolling_aggregator import RollingAggregator
from streamrare.model.entities.rolling_kernels import AGGREGATE_NAMES, RollingInput
from streamrare.model.ingest.rows import (
    compute_row_hashes,
    extract_table,
    get_cell_rows,
    get_cells,
    is_in_fields,
)
from streamrare.model.limits import LimitCounters

QUARTER_HOUR_SECONDS = 900
"""Time zones change their UTC offsets only at multiples of this."""
EPOCH_WEEKDAY = 3
MAX_AMOUNT = 1e15
DECIMALS = 6


class DerivationInput(NamedTuple):
    """The new events, in the form that every rolling aggregate reads."""

    encoded_rows: EncodedRows
    cells: CodeArray
    """The value codes of the events, without NONE and without values of derived fields."""
    cell_rows: IntArray
    """By cell: its row index."""
    identities: IntArray
    """By row: the hash that matches the event to the earlier one that it replaces or retracts."""
    is_replacement: BoolArray


def apply_implied_roles(settings: Settings) -> Settings:
    """Return `settings` with the roles that `derived` and `basket_by` imply, unless overridden.

    A cyclic field is a category although it advances, a numeric aggregate is a number, and an order
    id is ignored.
    """
    roles: dict[str, Any] = {}
    if not settings.exact_values:
        roles = {
            name: "number"
            for name, definition in settings.derived.items()
            if definition.take in NUMERIC_AGGREGATES
        }
        if len(order_fields := to_name_tuple(settings.basket_by)) == 1:
            roles[order_fields[0]] = "ignored"
    roles |= dict.fromkeys(get_cyclic_fields(settings), "category")
    fields = dict(settings.fields)
    for name, role in roles.items():
        field_settings = fields.get(name, FieldSettings())
        if not (field_settings.role or field_settings.bins or field_settings.mask):
            fields[name] = msgspec.structs.replace(field_settings, role=role)
    return msgspec.structs.replace(settings, fields=fields) if roles else settings


def get_cyclic_fields(settings: Settings) -> dict[str, str]:
    """Return the time cycle, "hour" or "weekday", of each cyclic derived field."""
    return {
        name: definition.take
        for name, definition in settings.derived.items()
        if definition.take in TIME_CYCLES
    }


class FieldDeriver(Stateful):
    """Adds the fields of `settings.derived` to events. Its aggregators share `max_bytes`."""

    def __init__(
        self, settings: Settings, dictionary: ItemDictionary, limits: LimitCounters, max_bytes: int
    ) -> None:
        self.fields = dict(sorted(settings.derived.items()))
        self._dictionary, self._limits = dictionary, limits
        aggregates = {
            name: definition
            for name, definition in self.fields.items()
            if definition.take not in TIME_CYCLES
        }
        self._aggregators = {
            name: RollingAggregator(
                definition.period, definition.take == "distinct", max_bytes // len(aggregates)
            )
            for name, definition in aggregates.items()
        }

    def dump_state(self) -> dict[str, Any]:
        return {
            self._build_state_key(name): aggregator.dump_state()
            for name, aggregator in self._aggregators.items()
        }

    def load_state(self, state: dict[str, Any]) -> None:
        """Load `state`. A field whose definition has changed starts with no history."""
        for name, aggregator in self._aggregators.items():
            if (key := self._build_state_key(name)) in state:
                load_part(aggregator, state, key)

    @property
    def memory_bytes(self) -> int:
        return sum(aggregator.memory_bytes for aggregator in self._aggregators.values())

    def add_derived_values(
        self, rows: EncodedRows, keys: CodeArray, event_times: FloatArray, first_seq: int
    ) -> EncodedRows:
        """Return `rows` with derived values, which replace any input values of those fields.

        `keys` and `event_times` are by row, and `first_seq` is the seq of the first row.
        """
        cells, cell_rows = get_cells(rows), get_cell_rows(rows)
        is_input = (cells != NONE) & ~is_in_fields(cells, self._dictionary, list(self.fields))
        cells, cell_rows = cells[is_input], cell_rows[is_input]
        if self._aggregators:
            identities = self._compute_identities(cells, cell_rows, keys)
            is_replacement = (keys >= 0) | rows.is_retraction
            events = DerivationInput(rows, cells, cell_rows, identities, is_replacement)
        all_rows, all_codes = [cell_rows], [cells]
        seqs = np.arange(first_seq, first_seq + len(event_times), dtype=np.float64)
        for name, definition in self.fields.items():
            if definition.take in TIME_CYCLES:
                local_times = event_times + _compute_utc_offsets(event_times, definition.zone)
                numbers = _compute_cycle_positions(definition.take, local_times)
            else:
                times = event_times if definition.period.seconds else seqs
                numbers = self._compute_aggregate(name, definition, events, times)
            defined_rows = np.flatnonzero(np.isfinite(numbers) & ~rows.is_retraction)
            all_rows.append(defined_rows)
            all_codes.append(self._encode_numbers(name, definition, numbers[defined_rows]))
        return build_rows_from_cells(
            np.concatenate(all_rows), np.concatenate(all_codes), rows.is_retraction
        )

    def read_identities(self) -> list[IntArray]:
        """Return, by aggregator, the identities (such as key hashes) of the events it counts."""
        return [
            get_entries(aggregator.identities)[:, KEY] for aggregator in self._aggregators.values()
        ]

    def evict_expired(self, now: float, end_seq: int) -> None:
        """Evict expired history, as of the watermark `now`, or `end_seq` for a period in events."""
        for name, aggregator in self._aggregators.items():
            aggregator.evict_expired(now if self.fields[name].period.seconds else end_seq)

    def _compute_identities(self, cells: CodeArray, rows: IntArray, keys: CodeArray) -> IntArray:
        """Return, by event, the hash of its key, or else of the set of its values."""
        hashes, identities = self._dictionary.hashes, np.zeros(len(keys), np.int64)
        is_keyless = keys[rows] < 0
        pairs = np.sort(rows[is_keyless] << 32 | cells[is_keyless])
        pairs = pairs[np.diff(pairs, prepend=NONE) != 0]
        np.add.at(identities, pairs >> 32, hashes[pairs & 0xFFFFFFFF])
        identities[keys >= 0] = hashes[keys[keys >= 0]]
        return identities

    def _compute_aggregate(
        self,
        name: str,
        definition: DerivedFieldSettings,
        events: DerivationInput,
        times: FloatArray,
    ) -> FloatArray:
        """Add `events` to the aggregator of field `name`. Return each one's value, or NaN."""
        dictionary, aggregator = self._dictionary, self._aggregators[name]
        entities = compute_row_hashes(
            extract_table(events.encoded_rows, dictionary, to_name_tuple(definition.by)), dictionary
        )
        entities[np.isnan(times) | events.encoded_rows.is_retraction] = NONE
        rows, values, amounts = self._extract_inputs(definition, events)
        starts = np.searchsorted(rows, np.arange(len(times) + 1))
        rolling_input = RollingInput(
            entities, times, events.identities, events.is_replacement, starts, values, amounts
        )
        totals = aggregator.add_events(rolling_input)[:, AGGREGATE_NAMES.index(definition.take)]
        is_incomplete = (entities != NONE) & aggregator.is_incomplete(times)
        warning = f"{name} is omitted from events that are too late, or max_memory is too low"
        self._limits.record_hit("history", int(is_incomplete.sum()), warning)
        return np.where(is_incomplete, np.nan, totals)

    def _extract_inputs(
        self, definition: DerivedFieldSettings, events: DerivationInput
    ) -> tuple[IntArray, IntArray, FloatArray]:
        """Return, by input value: its row, its hash for `distinct`, and its amount for a sum.

        A hash or an amount that the aggregate does not use is 0.
        """
        if definition.of is None:
            rows = np.arange(len(events.is_replacement))
            return rows, np.zeros_like(rows), np.zeros(len(rows))
        is_input = is_in_fields(events.cells, self._dictionary, [definition.of])
        rows, codes = events.cell_rows[is_input], events.cells[is_input]
        if definition.take not in NUMERIC_AGGREGATES:
            is_distinct = definition.take == "distinct"
            hashes = self._dictionary.hashes[codes] | 1 if is_distinct else np.zeros_like(rows)
            return rows, hashes, np.zeros(len(rows))
        unique, inverse = np.unique(codes, return_inverse=True)
        texts = map(self._dictionary.texts.__getitem__, unique.tolist())
        amounts = np.fromiter(map(parse_number, texts), np.float64, len(unique))[inverse]
        is_valid = np.abs(amounts) < MAX_AMOUNT
        return rows[is_valid], np.zeros_like(rows[is_valid]), amounts[is_valid]

    def _encode_numbers(
        self, name: str, definition: DerivedFieldSettings, numbers: FloatArray
    ) -> CodeArray:
        unique, inverse = np.unique(np.round(numbers, DECIMALS), return_inverse=True)
        labels = TIME_CYCLES.get(definition.take)
        texts = [
            labels[int(number)] if labels else to_canonical_text(number)
            for number in unique.tolist()
        ]
        codes = np.full(len(texts), NONE, np.int32)
        defined_indices = [index for index, text in enumerate(texts) if text is not None]
        codes[defined_indices] = self._dictionary.encode_values(
            name, [text for text in texts if text is not None]
        )
        return codes[inverse]

    def _build_state_key(self, name: str) -> str:
        return msgspec.json.encode([name, self.fields[name]]).decode()


def _compute_cycle_positions(cycle: str, local_times: FloatArray) -> FloatArray:
    """Return the hour of the day, or the weekday with Monday as 0, of each of `local_times`."""
    if cycle == "hour":
        elapsed = local_times / SECONDS_PER_UNIT["h"]
    else:
        elapsed = local_times / SECONDS_PER_UNIT["d"] + EPOCH_WEEKDAY
    positions: FloatArray = np.floor(elapsed) % len(TIME_CYCLES[cycle])
    return positions


def _compute_utc_offsets(event_times: FloatArray, zone: ZoneInfo | None) -> FloatArray:
    if zone is None:
        return np.zeros(len(event_times))
    quarters, inverse = np.unique(
        np.floor(np.nan_to_num(event_times) / QUARTER_HOUR_SECONDS), return_inverse=True
    )
    offsets = (
        datetime.fromtimestamp(QUARTER_HOUR_SECONDS * quarter, zone).utcoffset()
        for quarter in quarters.tolist()
    )
    return np.array([offset.total_seconds() if offset else 0.0 for offset in offsets])[inverse]
