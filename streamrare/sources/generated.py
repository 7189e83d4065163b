"""A source of generated events, optionally rate-limited."""

import time
from collections.abc import Iterable, Iterator
from itertools import islice

from streamrare.common.records import Batch, Event
from streamrare.sources.source import IDLE_SECONDS, Source, log

MAX_BATCH_EVENTS = 1000


class GeneratedSource(Source):
    """Emits the first `unthrottled_count` of `events` immediately, then `rate` per second.

    `length` is the number of events, if known. With `stays_open`, the source yields empty batches
    after the last event instead of ending.
    """

    def __init__(
        self,
        events: Iterable[Event],
        *,
        length: int | None = None,
        rate: float | None = None,
        unthrottled_count: int = 0,
        stays_open: bool = False,
    ) -> None:
        super().__init__()
        self._events = iter(events)
        self._total_count = length
        self._events_per_second = rate
        self._unthrottled_count = unthrottled_count
        self._stays_open = stays_open
        self._emitted_count = 0

    def __iter__(self) -> Iterator[Batch]:
        for size in self._iter_batch_sizes():
            events = list(islice(self._events, size))
            self._emitted_count += len(events)
            yield Batch(events)
            if len(events) < size:
                break
        if self._stays_open:
            log.info("no more events; the dashboard is served until you press Ctrl-C")
        while self._stays_open:
            time.sleep(IDLE_SECONDS)
            yield Batch(())

    def close(self) -> None:
        self._events, self._stays_open = iter(()), False

    @property
    def fraction(self) -> float | None:
        return self._emitted_count / self._total_count if self._total_count else None

    def _iter_batch_sizes(self) -> Iterator[int]:
        """Yield the size of each batch, sleeping until it is due."""
        while self._events_per_second is None:
            yield MAX_BATCH_EVENTS
        while self._emitted_count < self._unthrottled_count:
            yield min(MAX_BATCH_EVENTS, self._unthrottled_count - self._emitted_count)
        rate = self._events_per_second
        due_count, last_time = 0.0, time.monotonic()
        while True:
            if due_count < 1:
                time.sleep(IDLE_SECONDS)
            now = time.monotonic()
            # The cap prevents a burst after a pause.
            due_count = min(due_count + (now - last_time) * rate, rate + 1)
            last_time = now
            size = min(int(due_count), MAX_BATCH_EVENTS)
            due_count -= size
            yield size
