"""Value habits: the first few distinct values of each entity, with their counts.

A value slot is 0 if empty, and otherwise `tag << COUNT_BITS | count`, where the *tag* is the high
bits of the value's hash. Slots fill in order and are never evicted. An entity that has filled all
of them varies too much to have a habit, and is no longer evaluated.
"""

from streamrare.common.arrays import BoolArray, FloatArray, IntArray
from streamrare.common.hash_table import WEIGHT, compute_home_slot, prefetch_slots
from streamrare.common.jit import kernel
from streamrare.model.dependencies.candidates import CountingBatch
from streamrare.model.entities.habit_records import (
    LAST_SEQ,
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
    MAX_FINDING_PROBABILITY,
    MIN_PRIOR_EVENTS,
    estimate_new_value_probability,
    is_new_visit,
    update_novelty,
)

COUNT_BITS = 24
COUNT_MASK = (1 << COUNT_BITS) - 1
MIN_HABITUAL_SHARE = 0.03
"""A value is habitual if it was in this share of the entity's earlier events, and in two."""


@kernel
def update_value_habits(
    records: HabitRecords,
    novelty: FloatArray,
    batch: CountingBatch,
    hashes: IntArray,
    is_habitual: BoolArray,
    out: HabitDeviations,
) -> int:
    """Evaluate and then count each event for each dependency; return the number of deviations.

    `batch` has no removals, and a layout is (dependency id, its hash, entity column, value column).
    `novelty` is that of `HabitTracker`, `hashes` is indexed by code, and the output `is_habitual`
    by [dependency id, event]. `records.active` needs capacity for a record per event and layout.
    """
    table = records.active
    seqs, columns, layouts, home_slots = batch
    out_count = 0
    for layout in layouts:
        dependency_id, dependency_hash = layout[0], layout[1]
        entities, values = columns[layout[2]], columns[layout[3]]
        for event in range(len(seqs)):
            entity_hash = hashes[max(0, entities[event])]
            home_slots[event] = compute_home_slot(table, entity_hash, dependency_hash)
        for event, seq in enumerate(seqs):
            prefetch_slots(table, home_slots, event)
            entity, value = entities[event], values[event]
            if entity < 0 or value < 0:
                continue
            row = claim_record(records, hashes[entity], dependency_hash, home_slots[event])
            record = table.rows[row]
            event_count = record[WEIGHT]
            tag = hashes[value] >> COUNT_BITS

            filled_count = singleton_count = 0
            matching_slot = VALUE_SLOT_COUNT
            for slot in range(VALUE_SLOT_COUNT):  # Branch-free, because matches are unpredictable.
                packed = record[VALUE_SLOTS_START + slot]
                filled_count += packed != 0
                singleton_count += packed & COUNT_MASK == 1
                is_match = (packed != 0) & (packed >> COUNT_BITS == tag)
                matching_slot -= (VALUE_SLOT_COUNT - slot) * is_match
            is_new = matching_slot == VALUE_SLOT_COUNT
            starts_visit = (event_count == 0) | is_new_visit(seq - record[LAST_SEQ], 1)

            if event_count and filled_count < VALUE_SLOT_COUNT:
                statistics = novelty[dependency_id, filled_count, int(starts_visit)]
                trial_count = record[VISITS] if starts_visit else event_count
                probability = (
                    estimate_new_value_probability(statistics, singleton_count, trial_count)
                    if is_new
                    else 1.0
                )
                if probability <= MAX_FINDING_PROBABILITY and event_count >= MIN_PRIOR_EVENTS:
                    out.seqs[out_count], out.dependency_ids[out_count] = seq, dependency_id
                    write_deviation(out, out_count, record, entity, value, probability)
                    out_count += 1
                update_novelty(statistics, trial_count, is_new)

            if not is_new:
                count = record[VALUE_SLOTS_START + matching_slot] & COUNT_MASK
                min_count = max(2.0, MIN_HABITUAL_SHARE * event_count)
                is_habitual[dependency_id, event] = count >= min_count
                record[VALUE_SLOTS_START + matching_slot] += count < COUNT_MASK  # It saturates.
            elif filled_count < VALUE_SLOT_COUNT:
                record[VALUE_SLOTS_START + filled_count] = tag << COUNT_BITS | 1
            count_event(record, seq, starts_visit)
    return out_count
