"""`violation`: an entity takes a value that it has never had, in or before the window."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from streamrare.common.hashing import compute_hash
from streamrare.common.records import Item
from streamrare.detectors.base import Detector
from streamrare.detectors.findings import (
    AlertContent,
    FindingBatch,
    FindingFamily,
    compute_corrected_strength,
)
from streamrare.detectors.formatting import (
    describe_first_and_last,
    format_event_count,
    format_item,
    format_list,
    quote_value,
)
from streamrare.detectors.hashes import combine_hashes
from streamrare.model.entities.habit_records import HabitDeviations
from streamrare.model.model import ModelUpdate

HABIT = FindingFamily(label="habit", priority=60, allowance=1, min_strength=3.0)


class HabitDetector(Detector):
    name = "habits"
    families = (HABIT,)

    def process_events(self, update: ModelUpdate) -> Iterator[FindingBatch]:
        deviations, habits = update.habit_deviations, self.model.habits.dependencies
        if not len(deviations.seqs):
            return
        probabilities = deviations.probabilities.tolist()
        yield FindingBatch.from_columns(
            HABIT,
            deviations.seqs,
            np.array([compute_hash(str(habit)) for habit in habits])[deviations.dependency_ids],
            combine_hashes(self.stream.dictionary.hashes, deviations.codes),
            [compute_corrected_strength(p, len(habits)) for p in probabilities],
            partial(self._build_content, deviations),
        )

    def _build_content(self, deviations: HabitDeviations, index: int) -> AlertContent:
        habit = self.model.habits.dependencies[deviations.dependency_ids[index]]
        event_count = int(deviations.entity_counts[index])
        entity, actual = map(self.stream.dictionary.decode_item, deviations.codes[index].tolist())
        usual = self.model.habits.get_usual_values(habit, deviations.value_slots[index])
        expected, events = next(iter(usual)), format_event_count(event_count)
        if len(usual) == 1:
            history = f"{format_item(Item(actual.field, expected))} in all {events}"
        else:
            counts = (f"{quote_value(value)} ({count:,})" for value, count in usual.items())
            history = f"only {actual.field}={format_list(counts)} in {events}"
        message = (
            f"{format_item(entity)} has had {history} on record; this one has {format_item(actual)}"
        )
        evidence = {
            "count": 0,
            "out_of": event_count,
            "expected": expected,
            "usual": usual,
            "field": actual.field,
            "scope": "habit",
            "chance": float(deviations.probabilities[index]),
            **describe_first_and_last(self.stream.window, deviations.first_last_seqs[index]),
        }
        return AlertContent("violation", message, (entity, actual), evidence, habit.fields)
