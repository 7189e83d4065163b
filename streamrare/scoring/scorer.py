"""Prequential scoring: score each event against the window before it, then learn it."""

from typing import Any

import numpy as np
from msgspec import Struct

from streamrare.common.arrays import NONE, FloatArray, IntArray
from streamrare.common.errors import InputError
from streamrare.common.records import Batch, Event, Reject, Retraction
from streamrare.config.settings import KAFKA_TIME_FIELD, Settings
from streamrare.encoding.deletes import is_flagged_delete
from streamrare.model.ingest.size_limits import MAX_EVENT_ITEMS
from streamrare.model.memory_budget import estimate_table_bytes
from streamrare.model.windowed_stream import EventsAppended, EventsExpired, Tick, WindowedStream
from streamrare.scoring.event_encoder import ScoreEventEncoder
from streamrare.scoring.layout import ScoreLayout, choose_layout
from streamrare.scoring.state import ScoreState
from streamrare.scoring.terms import HASH_BITS, ITEM, read_window_terms
from streamrare.scoring.weights import learn_weights

READ_CHUNK_SIZE = 2048
REFRESHES_PER_WINDOW = 4


class Score(Struct, frozen=True, gc=False):
    """The anomaly score of event `seq`. 0 is typical, and higher is more anomalous."""

    seq: int
    score: float
    field: str | None
    """The field that contributed most, or None if none was above its mean."""

    def __str__(self) -> str:
        return f"{self.seq:>9,}  {self.score:7.2f}  {self.field or ''}".rstrip()


class Scorer:
    """Scores and learns events. Scores depend only on the events and their order, not batching."""

    _encoder: ScoreEventEncoder
    _loaded_value_ids: list[int] | None
    """The encoder's value ids of the event that is loaded into `_state`."""

    def __init__(self, settings: Settings) -> None:
        self._stream = WindowedStream(settings)
        self._set_layout(ScoreLayout({}, [], []))
        self._last_refresh_seq = 0
        self._can_buffer = not (
            settings.key
            or settings.basket_by
            or settings.derived
            or settings.slide_span.seconds
            or settings.time_field == KAFKA_TIME_FIELD
        )
        """Whether `learn` may count an event at once, and append it to the stream later."""
        self._max_buffered = self._stream.get_next_tick_seq()

    def __getstate__(self) -> dict[str, Any]:
        """Omit the loaded value ids, since the encoder is pickled without its cache."""
        self._flush_buffered()
        return vars(self) | {"_loaded_value_ids": None}

    @property
    def stream(self) -> WindowedStream:
        """The stream, including every learned event. The caller must not modify it."""
        self._flush_buffered()
        return self._stream

    @property
    def record_count(self) -> int:
        return self._stream.record_count + len(self._encoder.buffered_events)

    def process(self, batch: Batch) -> tuple[list[Score], list[Reject]]:
        """Score and learn each event of `batch` in order. Return the scores and the rejects."""
        self._flush_buffered()
        return self._process_batch(batch, is_counted=False)

    def score(self, event: Event) -> float:
        """Score `event` without learning it. A delete scores 0. Raises InputError if invalid."""
        is_keyed = self._stream.settings.key is not None
        if isinstance(event, Retraction) or (is_keyed and is_flagged_delete(event)):
            return 0.0
        self._load_event(event)
        return self._state.score_event()

    def learn(self, event: Event) -> None:
        """Learn `event`, much faster than `process` of one event. Raises InputError if invalid."""
        can_buffer = self._can_buffer and not isinstance(event, Retraction)
        if can_buffer and len(value_ids := self._load_event(event)) <= MAX_EVENT_ITEMS:
            self._state.count_event()
            self._encoder.buffer_event(event, value_ids)
            # Between ticks the stream only appends, so the append can wait for the next tick.
            if len(self._encoder.buffered_events) == self._max_buffered:
                self._flush_buffered()
        elif rejects := self.process(Batch([event]))[1]:
            raise InputError(rejects[0].reason)

    def _load_event(self, event: Event) -> list[int]:
        """Load `event` and return its value ids. Cached, as `learn` usually follows `score`."""
        value_ids = self._encoder.encode_event(event)
        if value_ids != self._loaded_value_ids:
            if self._encoder.is_full:
                self._flush_buffered()
                self._encoder = ScoreEventEncoder(self._stream, self._layout)
                value_ids = self._encoder.encode_event(event)
            self._state.load_event(self._encoder.get_cells(value_ids))
            self._loaded_value_ids = value_ids
        return value_ids

    def _flush_buffered(self) -> None:
        if self._encoder.buffered_events:
            self._process_batch(Batch(self._encoder.pop_buffered_batch()), is_counted=True)

    def _process_batch(self, batch: Batch, is_counted: bool) -> tuple[list[Score], list[Reject]]:
        """Append `batch` to the stream. If `is_counted`, `learn` has counted its events already."""
        scores: list[Score] = []
        rejects: list[Reject] = []
        for change in self._stream.process_batch(batch):
            match change:
                case EventsAppended() if not is_counted:
                    self._can_buffer &= not self._stream.ingest.map_fields.map_paths
                    scores += self._score_appended(change)
                case EventsAppended() if self._stream.ingest.map_fields.map_paths:
                    # The buffered events were counted with their map keys as fields: recount.
                    self._can_buffer = False
                    self._review_layout(is_relabelled=True)
                case EventsExpired():
                    self._count_events(~change.seqs, should_score=False)
                case Tick():
                    self._process_tick(change)
                case Reject():
                    rejects.append(change)
        self._max_buffered = self._stream.get_next_tick_seq() - self._stream.window.end_seq
        return scores, rejects

    def _score_appended(self, appended: EventsAppended) -> list[Score]:
        first_seq = appended.append_result.first_seq
        signed_seqs = appended.append_result.signed_seqs
        event_count = len(appended.batch_indices)
        # A retraction's own seq is not in `signed_seqs`, so it keeps these defaults.
        scores = np.zeros(event_count)
        columns = np.full(event_count, NONE)
        is_insert = signed_seqs >= 0
        rows = signed_seqs[is_insert] - first_seq
        results = self._count_events(signed_seqs, should_score=True)
        scores[rows], columns[rows] = results[is_insert].T
        field_by_column = [None, *self._layout.columns, None]  # NONE indexes the last.
        fields = [field_by_column[column] for column in columns.tolist()]
        for row in np.flatnonzero(columns == 0).tolist():
            fields[row] = self._find_new_field(first_seq + row)
        seqs = range(first_seq, first_seq + event_count)
        return list(map(Score, seqs, scores.tolist(), fields, strict=True))

    def _find_new_field(self, seq: int) -> str | None:
        """Return the alphabetically first field of event `seq` that has no column yet."""
        window, seqs = self._stream.window, np.array([seq])
        items = read_window_terms(self._stream, self._layout, seqs).cells[:, ITEM]
        values = window.values[window.get_cell_indices(seqs)][items >> HASH_BITS == 0]
        return min(map(self._stream.dictionary.get_field_name, values.tolist()), default=None)

    def _count_events(self, signed_seqs: IntArray, should_score: bool) -> FloatArray:
        """Add (`seq`) or remove (`~seq`) stored events. Return `score_and_count`'s results."""
        self._loaded_value_ids = None
        results = np.zeros((len(signed_seqs) if should_score else 0, 2))
        for start in range(0, len(signed_seqs), READ_CHUNK_SIZE):
            chunk = slice(start, start + READ_CHUNK_SIZE)
            seqs = np.maximum(signed_seqs[chunk], ~signed_seqs[chunk])
            terms = read_window_terms(self._stream, self._layout, seqs)
            self._state.process_events(terms, signed_seqs[chunk], results[chunk])
        return results

    def _process_tick(self, tick: Tick) -> None:
        window = self._stream.window
        tables = self._state.counts.items, self._state.counts.pairs
        self._stream.budget.structure_bytes = sum(map(estimate_table_bytes, tables))
        if tick.is_reviewed:
            self._review_layout(tick.is_relabelled)
        events_since_refresh = window.end_seq - self._last_refresh_seq
        if tick.is_reviewed or REFRESHES_PER_WINDOW * events_since_refresh >= window.size:
            self._state.weights = learn_weights(self._stream, self._layout, self._state.counts)
            self._last_refresh_seq = window.end_seq

    def _review_layout(self, is_relabelled: bool) -> None:
        """Choose the layout again, and recount the window if it or the items have changed."""
        layout = choose_layout(self._stream)
        if is_relabelled or layout != self._layout:
            self._set_layout(layout)
            self._count_events(self._stream.window.get_seqs(), should_score=False)
        else:
            # Reviews are half a window apart, so this decays about as fast as events expire.
            self._state.counts.novelty[:] /= 2

    def _set_layout(self, layout: ScoreLayout) -> None:
        self._layout = layout
        self._state = ScoreState(layout)
        self._encoder = ScoreEventEncoder(self._stream, layout)
        self._loaded_value_ids = None
