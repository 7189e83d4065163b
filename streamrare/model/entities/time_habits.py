"""Time habits: the hours of the day or days of the week at which each entity has occurred.

Nine office hours would overflow four value slots, so the slots hold bit sets instead, with one bit
per *position* of the cycle. A visit is a distinct day, since many events in one afternoon are no
evidence about the night.
"""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import BoolArray, CodeArray, FloatArray, IntArray
from streamrare.common.hash_table import WEIGHT
from streamrare.common.jit import kernel, popcount
from streamrare.config.units import DAY_SECONDS
from streamrare.model.entities.habit_records import (
    VALUE_SLOT_COUNT,
    VALUE_SLOTS_START,
    VISITS,
    HabitDeviations,
    HabitRecords,
    claim_record,
    count_event,
    write_deviation,
)
from streamrare.model.novelty import (
    EXPOSURE,
    MAX_FINDING_PROBABILITY,
    NEW_VALUE_COUNT,
    estimate_new_value_probability,
)

SEEN_BITS, SEEN_TWICE_BITS, EVENT_COUNT, ACTIVE_DAYS = range(
    VALUE_SLOTS_START, VALUE_SLOTS_START + VALUE_SLOT_COUNT
)
"""The value slots: the positions seen at least once and twice, a copy of WEIGHT, and the days."""
DAY_BITS, DAY_HISTORY_LENGTH = 24, 39
"""ACTIVE_DAYS has the latest day in its low DAY_BITS, and above them a bit for each earlier day."""
MIN_ACTIVE_DAYS = DAYS_PER_WEEK = 7


class TimeCycle(NamedTuple):
    """A habit dependency whose dependent is a cyclic time field."""

    dependency_id: int
    dependency_hash: int
    label_hashes: IntArray
    """[position]: the hash of its value."""
    novelty: FloatArray
    """[quarter of the cycle that an entity's usual positions amount to, 0]: a novelty array."""


def describe_cycle_positions(labels: Sequence[str], value_slots: IntArray) -> dict[str, int]:
    """Return a record's positions as ranges, such as `08-12,14`, mapped to its event count."""
    seen_bits = int(value_slots[SEEN_BITS - VALUE_SLOTS_START])
    ranges = []
    for is_seen, run in groupby(range(len(labels)), lambda position: seen_bits >> position & 1):
        if is_seen:
            first, *rest = (labels[position] for position in run)
            ranges.append(f"{first}-{rest[-1]}" if rest else first)
    return {",".join(ranges): int(value_slots[EVENT_COUNT - VALUE_SLOTS_START])}


@kernel
def update_time_habits(
    records: HabitRecords,
    cycle: TimeCycle,
    seqs: IntArray,
    times: FloatArray,
    codes: CodeArray,
    hashes: IntArray,
    is_habitual: BoolArray,
    out: HabitDeviations,
    out_count: int,
) -> int:
    """Evaluate and then count each event, appending deviations to `out`; return its new count.

    `seqs`, `times` (epoch seconds or NaN), `codes` (entity, value) and the output `is_habitual`
    are indexed by event, and `hashes` by code.
    """
    length = len(cycle.label_hashes)
    for event, seq in enumerate(seqs):
        entity, value = codes[event, 0], codes[event, 1]
        if entity < 0 or value < 0 or math.isnan(times[event]):
            continue
        bit = 0
        for position in range(length):
            bit |= int(cycle.label_hashes[position] == hashes[value]) << position
        record = records.active.rows[claim_record(records, hashes[entity], cycle.dependency_hash)]
        usual_bits = _add_adjacent_positions(record[SEEN_BITS], length)
        is_new = not usual_bits & bit
        is_new_day = _record_day(record, math.floor(times[event] / DAY_SECONDS))
        if record[VISITS] >= MIN_ACTIVE_DAYS:
            quarter = (VALUE_SLOT_COUNT * popcount(np.uint64(usual_bits)) - 1) // length
            statistics = cycle.novelty[quarter, 0]
            repeated_bits = _add_adjacent_positions(record[SEEN_TWICE_BITS], length)
            singleton_count = popcount(np.uint64(record[SEEN_BITS] & ~repeated_bits))
            probability = estimate_new_value_probability(
                statistics, singleton_count, record[VISITS]
            )
            if is_new and probability <= MAX_FINDING_PROBABILITY:
                out.seqs[out_count], out.dependency_ids[out_count] = seq, cycle.dependency_id
                write_deviation(out, out_count, record, entity, value, probability)
                out_count += 1
            statistics[EXPOSURE] += is_new_day / record[VISITS]
            statistics[NEW_VALUE_COUNT] += is_new
        is_habitual[event] = record[SEEN_TWICE_BITS] & bit != 0
        record[SEEN_TWICE_BITS] |= record[SEEN_BITS] & bit
        record[SEEN_BITS] |= bit
        record[EVENT_COUNT] = record[WEIGHT] + 1
        count_event(record, seq, is_new_day)
    return out_count


@kernel
def _record_day(record: IntArray, day: int) -> bool:
    """Add `day`, counted from the epoch, to `record[ACTIVE_DAYS]`. Return whether it is new.

    A day more than DAY_HISTORY_LENGTH before the latest is taken as seen, so none counts twice.
    """
    day_mask, history_mask = (1 << DAY_BITS) - 1, (1 << DAY_HISTORY_LENGTH) - 1
    day = max(day, 0)
    age = (record[ACTIVE_DAYS] & day_mask) - day
    history = record[ACTIVE_DAYS] >> DAY_BITS & history_mask  # Bit i is the day of age i + 1.
    if not record[WEIGHT] or age < -DAY_HISTORY_LENGTH:
        record[ACTIVE_DAYS] = day
    elif age < 0:
        history = ((history << 1 | 1) << (-age - 1)) & history_mask
        record[ACTIVE_DAYS] = history << DAY_BITS | day
    elif age == 0 or age > DAY_HISTORY_LENGTH or history >> (age - 1) & 1:
        return False
    else:
        record[ACTIVE_DAYS] |= 1 << (DAY_BITS + age - 1)
    return True


@kernel
def _add_adjacent_positions(bits: int, length: int) -> int:
    """Add each position's two cyclic neighbours to `bits`, for hours but not for weekdays."""
    if length == DAYS_PER_WEEK:
        return bits
    wrapped = bits << (length - 1) | bits >> (length - 1)
    return (bits | bits << 1 | bits >> 1 | wrapped) & ((1 << length) - 1)
