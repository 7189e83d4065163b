"""The interface that every detector implements, and the context from which it reads."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from streamrare.common.arrays import NONE, FloatArray, IntArray
from streamrare.common.records import Item
from streamrare.common.serialization import Stateful
from streamrare.config.settings import Role
from streamrare.detectors.field_statistics import FieldStatistics
from streamrare.detectors.findings import DetectorResult, FindingFamily
from streamrare.model.model import Model, ModelTick, ModelUpdate


@dataclass(frozen=True)
class DetectorContext:
    """What the detectors of one monitor share. They must not modify the model."""

    model: Model
    field_statistics: FieldStatistics

    def get_new_seqs(self, update: ModelUpdate) -> IntArray:
        """Return the seqs of the events of `update`. A delete among them has no values."""
        first_seq = update.appended.append_result.first_seq
        return np.arange(first_seq, self.model.stream.window.end_seq)

    def list_fields(self, *roles: Role) -> list[str]:
        """Return the names of the fields that have one of `roles`, as of the last review."""
        return self.model.stream.schema.list_fields_with_role(*roles)

    def read_item(self, seq: int, field: str) -> Item:
        """Return the item of event `seq` in `field`, where it must have exactly one."""
        [code] = self.read_codes(np.array([seq]), field).tolist()
        if code == NONE:
            raise KeyError(field)
        return self.model.stream.dictionary.decode_item(code)

    def read_codes(self, seqs: IntArray, field: str) -> IntArray:
        """Return the code of each event's value in `field`, or NONE unless it has exactly one.

        A code is reused after its value leaves the window, so state must hold hashes instead.
        """
        return np.maximum(self.model.stream.get_table(seqs, [field])[:, 0], NONE, dtype=np.int64)

    def read_hashes(self, seqs: IntArray, field: str) -> IntArray:
        """Return the hash of each event's item in `field`, or NONE unless it has exactly one."""
        codes, hashes = self.read_codes(seqs, field), np.full(len(seqs), NONE)
        hashes[codes != NONE] = self.model.stream.dictionary.hashes[codes[codes != NONE]]
        return hashes

    def read_numbers(self, seqs: IntArray, field: str) -> FloatArray:
        """Return each event's amount in `field`, or NaN. Only the role `number` has amounts."""
        codes, numbers = self.read_codes(seqs, field), np.full(len(seqs), np.nan)
        numbers[codes != NONE] = self.model.stream.schema.number_by_code[codes[codes != NONE]]
        return numbers


class Detector(Stateful):
    """Turns updates of the model into findings, which the alert policy rates and deduplicates.

    The attributes that a subclass annotates are its stored state. Its findings must not depend on
    how the events are divided between calls of `process_events`.
    """

    name: ClassVar[str]
    """Identifies the detector in stored state, logs and metrics."""
    families: ClassVar[tuple[FindingFamily, ...]] = ()
    """The families of the findings that it yields in a FindingBatch."""

    def __init__(self, context: DetectorContext) -> None:
        self.context = context
        self.model = context.model
        self.stream = context.model.stream

    @classmethod
    def create_instances(cls, context: DetectorContext) -> dict[str, Self]:
        """Return the instances to run, by a key under which the state of each is stored."""
        return {"": cls(context)}

    def process_events(self, update: ModelUpdate) -> Iterable[DetectorResult]:
        """Yield findings on the events that `update` has just added to the window."""
        return ()

    def process_tick(self, tick: ModelTick) -> Iterable[DetectorResult]:
        """Yield findings on the window as a whole, at the seq of its last event."""
        return ()

    def review(self) -> None:
        """Adapt to new field roles and dependencies, after a review or a change of settings."""

    def estimate_memory_bytes(self) -> int:
        """Return the approximate size of the state, from its lengths. Called at every tick."""
        return 0
