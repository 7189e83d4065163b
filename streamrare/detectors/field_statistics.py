"""Statistics of each field as of the last review, which several detectors share."""

import numpy as np

from streamrare.common.arrays import FloatArray, IntArray
from streamrare.common.serialization import Stateful
from streamrare.model.ingest.derived_fields import get_cyclic_fields
from streamrare.model.windowed_stream import WindowedStream

PRESENCE, NOVELTY, MEDIAN, LOW, HIGH = range(5)
"""Columns: the share of events that have the field, the probability that a value is new, and the
median and usual range of its amounts."""
DEFAULT_STATISTICS = (0.0, 1.0, 0.0, -np.inf, np.inf)

MIN_AMOUNT_COUNT = 500
EXTREME_DISTANCE = 3.0
"""An extreme amount lies this many times as far from the median as the edge of the usual range."""


class FieldStatistics(Stateful):
    by_name: dict[str, tuple[float, ...]]
    window_size: int
    """The size of the window at the review."""
    item_set_hashes: dict[str, tuple[int, int]]
    """By field: a hash of the set of its items, and the event since which that set is unchanged."""
    new_fields: set[str]
    """The fields that have appeared since the review."""

    def __init__(self, stream: WindowedStream) -> None:
        self._stream = stream
        self.by_name = {}
        self.window_size = 0
        self.item_set_hashes = {}
        self.new_fields = set()
        self._by_id: FloatArray = np.zeros((0, len(DEFAULT_STATISTICS)))
        self._optional_field_count: int | None = None

    @property
    def optional_field_count(self) -> int:
        """The number of fields that most events lack."""
        if self._optional_field_count is None:
            self._optional_field_count = sum(row[PRESENCE] < 0.5 for row in self.by_name.values())
        return self._optional_field_count

    @property
    def by_id(self) -> FloatArray:
        """The statistics as an array of shape (field ids, 5)."""
        fields = self._stream.dictionary.field_by_id
        if len(self._by_id) != len(fields):
            rows = [
                (field and self.by_name.get(field.name)) or DEFAULT_STATISTICS for field in fields
            ]
            self._by_id = np.array(rows).reshape(-1, len(DEFAULT_STATISTICS))
        return self._by_id

    def review(self) -> None:
        """Compute the statistics of every field from the current window."""
        stream, previous_hashes = self._stream, self.item_set_hashes
        self.by_name, self.item_set_hashes = {}, {}
        for name, codes in stream.iter_values_by_field():
            item_codes = codes.compress(stream.schema.item_by_code[codes] == codes)
            set_hash = int(np.bitwise_xor.reduce(stream.dictionary.hashes[item_codes]))
            previous = previous_hashes.get(name)
            is_unchanged = previous is not None and previous[0] == set_hash
            since_seq = previous[1] if previous and is_unchanged else stream.window.end_seq
            self.item_set_hashes[name] = set_hash, since_seq
            self.by_name[name] = self._compute_statistics(name, codes, len(item_codes), since_seq)
        self.window_size = stream.window.size
        self.new_fields = set()
        self._by_id = self._by_id[:0]
        self._optional_field_count = None

    def _compute_statistics(
        self, name: str, codes: IntArray, item_count: int, since_seq: int
    ) -> tuple[float, ...]:
        """Return the statistics of field `name`, whose values are `codes`. `item_count` of those
        are unbinned, and have been the same since event `since_seq`."""
        schema, window = self._stream.schema, self._stream.window
        total = int(window.counts[codes].sum())
        presence = min(1.0, total / window.size)
        # Each value was new once (Witten and Bell), in the window or the longer unchanged period.
        novelty = max(item_count, 1) / max(total, presence * (window.end_seq - since_seq))
        if name in get_cyclic_fields(self._stream.settings):
            novelty = 1.0  # Every hour and weekday recurs, however short the window.
        amount_codes = codes[np.isfinite(schema.number_by_code[codes])]
        counts = window.counts[amount_codes]
        if schema.get_assignment(name).role != "number" or counts.sum() < MIN_AMOUNT_COUNT:
            return presence, novelty, *DEFAULT_STATISTICS[MEDIAN:]
        return presence, novelty, *compute_usual_range(schema.number_by_code[amount_codes], counts)


def compute_usual_range(amounts: FloatArray, counts: IntArray) -> tuple[float, float, float]:
    """Return the median, low end and high end of `amounts`, weighted by `counts`.

    Earlier extremes lie outside the range, so that they cannot mask later ones.
    """
    order = np.argsort(amounts)
    amounts, ranks = amounts[order], np.cumsum(counts[order])
    tail_count = max(3, ranks[-1] // 200)
    quantile_ranks = ranks[-1] // 2, tail_count, ranks[-1] - 1 - tail_count
    middle, first, last = np.searchsorted(ranks, quantile_ranks, "right")
    median = float(amounts[middle])
    # Amounts often cluster at a bound, and a small step past it is not extreme.
    min_distance = float(amounts[last] - amounts[first]) / 10 or np.inf
    low = median - _find_range_edge(median - amounts[first::-1], min_distance)
    return median, low, median + _find_range_edge(amounts[last:] - median, min_distance)


def _find_range_edge(distances: FloatArray, min_distance: float) -> float:
    """Return the last of the ascending `distances` before a jump by EXTREME_DISTANCE times."""
    distances = np.maximum(distances, min_distance)
    jumps = np.flatnonzero(distances[1:] >= EXTREME_DISTANCE * distances[:-1])
    return float(distances[jumps[0] if len(jumps) else -1])
