"""Compute each event's belief key and the belief steps that it matches."""

from collections.abc import Container
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import NONE, CodeArray, IntArray
from streamrare.common.records import Item
from streamrare.config.checks import Belief, BeliefStep
from streamrare.encoding.canonical_text import to_canonical_text
from streamrare.encoding.dictionary import ItemDictionary
from streamrare.encoding.encoded_batch import EncodedRows
from streamrare.model.ingest.rows import compute_row_hashes, extract_table, get_cell_rows
from streamrare.model.windowed_stream import WindowedStream

IF_SEQUENCE, THEN_SEQUENCE, NEVER_SEQUENCE = range(3)

ItemAlternatives = tuple[Item, ...]
"""Items of one field, of which an event must have at least one."""


class RelevantEvents(NamedTuple):
    """The events whose key has a partial match or may start one."""

    rows: IntArray
    key_hashes: IntArray
    """Parallel to `rows`."""
    step_masks: IntArray
    """Parallel to `rows`: one bit per matched step. Bit 0 is the first step of `if`."""
    key_codes: CodeArray
    """Shape (all events, key fields); indexed by the values of `rows`."""


class StepMatcher:
    """Vectorized matching of events against the steps of one belief."""

    def __init__(self, stream: WindowedStream, belief: Belief) -> None:
        self._stream = stream
        self._key_fields = belief.key_fields
        self.sequences = [
            [_encode_step(stream.dictionary, step) for step in steps] for steps in belief.sequences
        ]
        self.bit_offsets = [0, *accumulate(map(len, self.sequences))]
        """Per sequence: the step mask bit of its first step."""

    def list_items(self, *sequence_indices: int) -> tuple[Item, ...]:
        """Return the distinct items in the steps of the selected sequences, in order."""
        steps = (step for index in sequence_indices for step in self.sequences[index])
        return tuple(dict.fromkeys(item for step in steps for item in chain(*step)))

    def compute_keys(self, events: EncodedRows) -> tuple[IntArray, CodeArray]:
        """Return each event's key hash (NONE unless it has exactly one key) and key codes."""
        key_codes = extract_table(events, self._stream.dictionary, self._key_fields)
        key_hashes = compute_row_hashes(key_codes, self._stream.dictionary)
        key_hashes[np.diff(events.starts) == 0] = NONE  # A deletion belongs to no key.
        return key_hashes, key_codes

    def select_relevant_events(self, seqs: IntArray, active_keys: Container[int]) -> RelevantEvents:
        """Select the events whose key hash is in `active_keys` or starts `if` within `seqs`."""
        events = self._stream.window.get_encoded_rows(seqs)
        key_hashes, key_codes = self.compute_keys(events)
        step_masks = self._compute_step_masks(events)
        is_relevant = np.fromiter(map(active_keys.__contains__, key_hashes.tolist()), bool)
        is_relevant |= np.isin(key_hashes, key_hashes[step_masks & 1 == 1])
        rows = np.flatnonzero(is_relevant & (key_hashes != NONE))
        return RelevantEvents(rows, key_hashes[rows], step_masks[rows], key_codes)

    def _compute_step_masks(self, events: EncodedRows) -> IntArray:
        cell_rows = get_cell_rows(events)
        step_masks = np.zeros(len(events.is_retraction), np.int64)
        for bit, step in enumerate(chain(*self.sequences)):
            is_match = np.ones(len(step_masks), bool)
            for alternatives in step:
                codes = list(map(self._stream.dictionary.find_code, alternatives))
                matching_rows = cell_rows[np.isin(events.codes, codes, kind="sort")]
                is_match &= np.bincount(matching_rows, minlength=len(step_masks)) > 0
            step_masks[is_match] |= 1 << bit
        return step_masks


def _encode_step(dictionary: ItemDictionary, step: BeliefStep) -> list[ItemAlternatives]:
    """Convert the values of `step` to items as `dictionary` stores them: canonical and masked."""
    return [
        tuple(
            Item(field, dictionary.mask_value(field, str(to_canonical_text(value))))
            for value in (values if isinstance(values, tuple) else (values,))
        )
        for field, values in step.items()
    ]
