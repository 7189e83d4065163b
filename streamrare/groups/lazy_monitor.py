"""The in-memory state of one group, whose monitor is created only when it is needed."""

from collections import Counter
from collections.abc import Hashable
from typing import Self

from msgspec.structs import replace

from streamrare.alerting.summary import Summary
from streamrare.alerting.warmup import count_silent_events
from streamrare.common.arrays import NONE
from streamrare.common.records import ALL_ROWS, Batch
from streamrare.common.serialization import check_keys, deserialize_state, serialize_state
from streamrare.config.settings import Settings
from streamrare.encoding.encoded_batch import EncodedBatch
from streamrare.encoding.masking.batches import BatchMasker
from streamrare.migrations import format_3
from streamrare.model.ingest.placeholders import PLACEHOLDER_TEXTS
from streamrare.model.windowed_stream import WindowedStream
from streamrare.sources.batching import concatenate_batches, get_encoded_events
from streamrare.stream_monitor import ProcessResult, StreamMonitor

MAX_BUFFERED_BATCHES = 8
BYTES_PER_MONITOR, BYTES_PER_BATCH, BYTES_PER_CELL = 400_000, 2000, 70


class LazyMonitor:
    """Buffers a group's events, without a model, while they are too few to raise an alert."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        silent_count = count_silent_events(settings)
        self._max_buffered_events = min(silent_count, settings.window_span.events or silent_count)
        self.monitor: StreamMonitor | None = None
        self._buffered_batches: list[Batch] = []
        self._was_stream_read = False

    @property
    def memory_bytes(self) -> int:
        if self.monitor:
            return BYTES_PER_MONITOR + self.monitor.memory
        batches = list(map(get_encoded_events, self._buffered_batches))
        cell_count = sum(len(events.cells) for events in batches)
        text_bytes = sum(events.text_bytes for events in batches)
        return BYTES_PER_BATCH * len(batches) + BYTES_PER_CELL * cell_count + text_bytes

    def process(self, batch: Batch, suppress_alerts: bool) -> ProcessResult:
        """Buffer `batch` if possible, or else process it, creating the monitor if necessary."""
        if not self.monitor and self._can_defer(batch):
            self._buffered_batches.append(
                Batch(get_encoded_events(batch).compact(), times=batch.times)
            )
            if len(self._buffered_batches) > MAX_BUFFERED_BATCHES:
                self._buffered_batches = [concatenate_batches(self._buffered_batches)]
            return ProcessResult([], [])
        self.monitor = self.materialize_monitor()
        self._buffered_batches = []
        return self.monitor.process(batch, suppress_alerts=suppress_alerts)

    def materialize_monitor(self) -> StreamMonitor:
        """Return the group's monitor, or else a temporary one built from the buffered events."""
        monitor = self.monitor or StreamMonitor(self._settings)
        monitor.model.stream.refuses_newest_first = False  # One group must not stop the others.
        if self._buffered_batches:
            monitor.process(concatenate_batches(self._buffered_batches))
        return monitor

    def get_stream(self) -> WindowedStream:
        """Return the group's stream. From the second call on, a temporary monitor is retained."""
        monitor = self.materialize_monitor()
        if self._was_stream_read:
            self.monitor, self._buffered_batches = monitor, []
        self._was_stream_read = True
        return monitor.model.stream

    def build_summary(self, empty_summary: Summary) -> Summary:
        """Return the group's summary. `empty_summary` is that of a monitor without events."""
        if self.monitor:
            return self.monitor.summary()
        row_count, unmatched_count = self._buffered_event_count, 0
        has_retractions = any(
            get_encoded_events(batch).rows.is_retraction.any() for batch in self._buffered_batches
        )
        if self._buffered_batches and (self._settings.key or has_retractions):
            events = EncodedBatch.concatenate(list(map(get_encoded_events, self._buffered_batches)))
            row_count, unmatched_count = _count_rows(events, self._settings.key)
        return replace(
            empty_summary,
            events=self._buffered_event_count,
            in_window=row_count,
            unmatched_deletes=unmatched_count,
        )

    def snapshot(self) -> bytes:
        """Serialize the monitor, or else the buffered events."""
        if self.monitor:
            return serialize_state({"monitor": self.monitor.snapshot()})
        batches = [
            (get_encoded_events(batch).dump_state(), batch.times)
            for batch in self._buffered_batches
        ]
        return serialize_state({"buffered_batches": batches})

    @classmethod
    def restore(cls, snapshot: bytes, settings: Settings) -> Self:
        """Return the group that was serialized as `snapshot`, under the current `settings`."""
        group, state = cls(settings), deserialize_state(snapshot)
        format_3.migrate_group(state)
        check_keys(state, ["monitor" if "monitor" in state else "buffered_batches"])
        if "monitor" in state:
            group.monitor = StreamMonitor.restore(state["monitor"], settings)
        else:
            mask = BatchMasker(settings).mask_batch  # They may have been saved under other rules.
            group._buffered_batches = [
                Batch(mask(EncodedBatch.from_state(events)), times=times)
                for events, times in state["buffered_batches"]
            ]
        return group

    def _can_defer(self, batch: Batch) -> bool:
        """Return whether `batch` can be buffered, and counted for the summary without a model."""
        events = get_encoded_events(batch)
        if self._buffered_event_count + len(events) > self._max_buffered_events:
            return False
        is_matched_by_value = not self._settings.key and events.rows.is_retraction.any()
        return not is_matched_by_value or PLACEHOLDER_TEXTS.isdisjoint(events.compact().items.texts)

    @property
    def _buffered_event_count(self) -> int:
        return sum(len(batch.events) for batch in self._buffered_batches)


def _count_rows(events: EncodedBatch, key_field: str | None) -> tuple[int, int]:
    """Return how many rows `events` leave in a window, and how many retractions match no row."""
    starts, values, retraction_flags = events.rows
    keys = events.read_column(key_field).tolist() if key_field else [NONE] * len(events)
    is_truncate = (retraction_flags & (events.read_column(ALL_ROWS) != NONE)).tolist()
    rows, unmatched_count = Counter[Hashable](), 0
    for index, (key, is_retraction) in enumerate(zip(keys, retraction_flags.tolist(), strict=True)):
        identity = key
        if key < 0:
            codes = values[starts[index] : starts[index + 1]]
            identity = frozenset(events.items.hashes[codes[codes != NONE]].tolist())
        if is_truncate[index]:
            rows.clear()
        elif not is_retraction:
            rows[identity] = 1 if key >= 0 else rows[identity] + 1
        elif rows[identity]:
            rows[identity] -= 1
        else:
            unmatched_count += 1
    return rows.total(), unmatched_count
