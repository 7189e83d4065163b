"""Estimate how often each shape has findings of each strength, and detect floods."""

import math
from typing import NamedTuple

import numpy as np

from streamrare.common.arrays import FloatArray, IntArray, grow_array
from streamrare.common.jit import kernel
from streamrare.common.serialization import Stateful

DECAY_EVENTS = 100_000.0
"""The time constant of the long-term counts."""
RECENT_DECAY_EVENTS = 1000.0
"""The time constant of the recent count, which detects floods."""
MAX_FLOOD_EVENTS = 20_000
"""For this long a flood stays out of the long-term counts, so it cannot make itself routine."""
FLOOD_BREAKOUT_MARGIN = 2.0
"""A finding this much stronger than all others of a flood is rated on its own."""
LEVELS_PER_DECADE, LEVEL_COUNT = 4, 48
RECENT_SEQ_COUNT = 8

# A shape's row has: the event of its last finding; its recent count; the first event of its flood,
# or 0; the flood's highest strength; one more than the seqs of its latest findings, newest first;
# and for each level of strength, the long-term count of the findings that reached it.
LAST_SEQ, RECENT_COUNT, FLOOD_START, FLOOD_PEAK, RECENT_SEQS_START = range(5)
LEVEL_COUNTS_START = RECENT_SEQS_START + RECENT_SEQ_COUNT

NO_FLOOD, FLOOD_BEGINS, IN_FLOOD = range(3)


class RateEstimates(NamedTuple):
    """Arrays by finding. The last two are set only where a flood begins."""

    rates: FloatArray
    """The expected number of such findings in one event."""
    flood_states: IntArray
    baseline_counts: FloatArray
    """The findings that the shape used to have in RECENT_DECAY_EVENTS."""
    flood_seqs: FloatArray
    """Of shape (findings, RECENT_SEQ_COUNT): the flood's events, newest first, padded with -1."""


class FindingRateEstimator(Stateful):
    row_indices: dict[int, int]
    """By the key of a shape, a family, or the floods of a shape."""
    rows: FloatArray

    def __init__(self) -> None:
        self.row_indices = {}
        self.rows = np.zeros((0, LEVEL_COUNTS_START + LEVEL_COUNT))

    def rate_findings(
        self,
        keys: IntArray,
        seqs: IntArray,
        strengths: FloatArray,
        since_seqs: IntArray,
        flood_warm_ups: FloatArray,
    ) -> RateEstimates:
        """Rate each finding by those before it with its key, and then count it.

        The arrays are by finding. One can start a flood only `flood_warm_ups` events after its
        shape was first monitored, at `since_seqs`.
        """
        count = len(seqs)
        row_indices = np.fromiter(map(self._get_or_add_row, keys.tolist()), np.int64, count)
        flood_seqs = np.empty((count, RECENT_SEQ_COUNT))
        out = RateEstimates(np.empty(count), np.empty(count, np.int64), np.empty(count), flood_seqs)
        _rate_findings(self.rows, row_indices, seqs, strengths, since_seqs, flood_warm_ups, out)
        return out

    def estimate_rate(self, key: int, seq: int, strength: float) -> float:
        row_index = self._get_or_add_row(key)
        return _estimate_rate(self.rows[row_index], seq, strength, 0)

    def record_finding(self, key: int, seq: int, strength: float) -> None:
        row_index = self._get_or_add_row(key)
        _decay_counts(self.rows[row_index], seq)
        _count_finding(self.rows[row_index], strength)

    def evict_idle_shapes(self, end_seq: int) -> None:
        active = {
            key: row_index
            for key, row_index in self.row_indices.items()
            if end_seq - self.rows[row_index, LAST_SEQ] < 10 * DECAY_EVENTS
        }
        self.rows = self.rows[list(active.values())]
        self.row_indices = {key: row_index for row_index, key in enumerate(active)}

    def _get_or_add_row(self, key: int) -> int:
        """Return the index of the row of `key`. It may replace `rows`, so call it first."""
        if key not in self.row_indices:
            self.row_indices[key] = len(self.row_indices)
            self.rows = grow_array(self.rows, len(self.row_indices))
        return self.row_indices[key]


@kernel
def _rate_findings(
    rows: FloatArray,
    row_indices: IntArray,
    seqs: IntArray,
    strengths: FloatArray,
    since_seqs: IntArray,
    flood_warm_ups: FloatArray,
    out: RateEstimates,
) -> None:
    """Fill `out` and update `rows`. The other arrays are by finding, in ascending `seqs`.

    A shape's findings on one event count once, so a single event cannot start a flood.
    """
    for index, seq in enumerate(seqs):
        row, strength, since_seq = rows[row_indices[index]], strengths[index], since_seqs[index]
        out.rates[index] = _estimate_rate(row, seq, strength, since_seq)
        is_same_event = row[RECENT_SEQS_START] == seq + 1
        _decay_counts(row, seq)
        older_count = max(row[LEVEL_COUNTS_START] - row[RECENT_COUNT], 0) + 0.5
        baseline = older_count * RECENT_DECAY_EVENTS / _compute_exposure(seq, since_seq)
        if row[RECENT_COUNT] < 0.5 + 2 * baseline:
            row[FLOOD_START] = 0
        if not is_same_event:
            row[RECENT_COUNT] += 1
            for column in range(LEVEL_COUNTS_START - 1, RECENT_SEQS_START, -1):
                row[column] = row[column - 1]
            row[RECENT_SEQS_START] = seq + 1
        is_in_flood = row[FLOOD_START] and strength < row[FLOOD_PEAK] + FLOOD_BREAKOUT_MARGIN
        out.flood_states[index] = IN_FLOOD if is_in_flood else NO_FLOOD
        row[FLOOD_PEAK] = max(strength, row[FLOOD_PEAK] if row[RECENT_COUNT] > 1.5 else 0)
        is_burst = row[RECENT_COUNT] >= 3 + 4 * baseline + 4 * math.sqrt(baseline)
        if is_burst and not row[FLOOD_START] and seq - since_seq >= flood_warm_ups[index]:
            row[FLOOD_START] = seq
            out.flood_states[index], out.baseline_counts[index] = FLOOD_BEGINS, baseline
            for age in range(RECENT_SEQ_COUNT):
                next_seq = row[RECENT_SEQS_START + age]
                is_recent = age < row[RECENT_COUNT] and seq - next_seq < 3 * RECENT_DECAY_EVENTS
                out.flood_seqs[index, age] = next_seq - 1 if is_recent else -1
        is_excluded = row[FLOOD_START] and seq - row[FLOOD_START] <= MAX_FLOOD_EVENTS
        if not is_same_event and not is_excluded:
            _count_finding(row, strength)


@kernel
def _estimate_rate(row: FloatArray, seq: int, strength: float, since_seq: int) -> float:
    """Return a weighted geometric mean of the rate of all findings of `row`, and of those with at
    least `strength`.

    So every finding of a quiet shape is rare, and only the strongest of a busy one. Each count
    starts from a prior, which keeps a young stream quiet unless the evidence is strong.
    """
    decay = math.exp((row[LAST_SEQ] - seq) / DECAY_EVENTS)
    total_count = row[LEVEL_COUNTS_START] * decay + 1
    prior = 10 ** (-min(strength, 8) / 3)
    strong_count = row[LEVEL_COUNTS_START + _get_strength_level(strength)] * decay + prior
    return float(total_count**0.7 * strong_count**0.3 / _compute_exposure(seq, since_seq))


@kernel
def _compute_exposure(seq: int, since_seq: int) -> float:
    """Return the decayed number of events from `since_seq` to `seq`, inclusive."""
    return -DECAY_EVENTS * math.expm1((since_seq - seq - 1) / DECAY_EVENTS)


@kernel
def _decay_counts(row: FloatArray, seq: int) -> None:
    """Decay the counts of a shape's `row` from its last finding to event `seq`."""
    decay = math.exp((row[LAST_SEQ] - seq) / DECAY_EVENTS)
    level_counts = row[LEVEL_COUNTS_START:]
    for level in range(len(level_counts)):
        level_counts[level] *= decay
    row[RECENT_COUNT] *= math.exp((row[LAST_SEQ] - seq) / RECENT_DECAY_EVENTS)
    row[LAST_SEQ] = seq


@kernel
def _count_finding(row: FloatArray, strength: float) -> None:
    """Add one to each long-term count of `row` up to the level of `strength`."""
    for level in range(_get_strength_level(strength) + 1):
        row[LEVEL_COUNTS_START + level] += 1


@kernel
def _get_strength_level(strength: float) -> int:
    return min(max(int(strength * LEVELS_PER_DECADE), 0), LEVEL_COUNT - 1)
