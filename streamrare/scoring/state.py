"""Own the arrays that the scoring kernels work on, and grow them before each call."""

from streamrare.common.arrays import FloatArray, IntArray
from streamrare.common.jit import TypePinnedKernel
from streamrare.scoring.components import compute_score, score_and_count
from streamrare.scoring.counts import (
    create_counts,
    load_event,
    reserve_count_capacity,
    update_counts,
)
from streamrare.scoring.event_buffer import create_event_buffer
from streamrare.scoring.layout import ScoreLayout
from streamrare.scoring.terms import EventTerms
from streamrare.scoring.weights import create_zero_weights

COUNT_CHUNK_SIZE = 256
"""Table capacity is reserved for this many events at a time."""

_load_event = TypePinnedKernel(load_event)
_compute_score = TypePinnedKernel(compute_score)
_update_counts = TypePinnedKernel(update_counts)
_score_and_count = TypePinnedKernel(score_and_count)


class ScoreState:
    """The counts, weights and event buffer for one layout."""

    def __init__(self, layout: ScoreLayout) -> None:
        self.counts = create_counts(layout)
        self.weights = create_zero_weights(layout.column_count)
        self._column_count = layout.column_count
        self._reserved_events = 0
        self._resize_buffer(0)

    def load_event(self, cells: IntArray) -> None:
        """Load one event, as rows of `EventTerms.cells`, for `score_event` and `count_event`."""
        if len(cells) > len(self._buffer.items):
            self._resize_buffer(len(cells))
        _load_event(self.counts, self._buffer, cells)

    def score_event(self) -> float:
        """Return the score of the loaded event."""
        score: float = _compute_score(self.counts, self.weights, self._buffer)[0]
        return score

    def count_event(self) -> None:
        """Add the loaded event to the counts."""
        if not self._reserved_events:
            self.counts = reserve_count_capacity(self.counts, self._buffer, COUNT_CHUNK_SIZE)
            self._reserved_events = COUNT_CHUNK_SIZE
        self._reserved_events -= 1
        _update_counts(self.counts, self._buffer, 1)

    def process_events(self, terms: EventTerms, signed_seqs: IntArray, results: FloatArray) -> None:
        """Run `score_and_count` in chunks. This replaces the loaded event."""
        self._resize_buffer(terms.max_event_cells)
        for start in range(0, len(signed_seqs), COUNT_CHUNK_SIZE):
            chunk = slice(start, start + COUNT_CHUNK_SIZE)
            self.counts = reserve_count_capacity(self.counts, self._buffer, len(signed_seqs[chunk]))
            events = EventTerms(terms.starts[start:], terms.cells)
            _score_and_count(
                self.counts, self.weights, self._buffer, events, signed_seqs[chunk], results[chunk]
            )

    def _resize_buffer(self, max_cells: int) -> None:
        self._buffer = create_event_buffer(self._column_count, max_cells)
        self._reserved_events = 0  # A reservation depends on the size of the buffer.
