"""A time series of the event count, downsampled exponentially with age."""

from streamrare.observer import ValueStore
from streamrare.web.schemas import TimelinePoint

POINTS_PER_LEVEL = 64
"""A point that is N points old replaces at most N / POINTS_PER_LEVEL of them."""
MAX_EVENTS_PER_POINT = 500
RATE_WINDOW_SECONDS = 5.0
SAVE_INTERVAL_SECONDS = 10.0
_STORE_KEY = "timeline"


class EventCountTimeline:
    """The loop's thread writes. Any thread may read `points`, which is replaced, never mutated."""

    def __init__(self) -> None:
        self.points: tuple[TimelinePoint, ...] = ()
        self._first_number_of_run = 0
        self._saved_at = 0.0

    def load(self, store: ValueStore) -> None:
        """Restore the points of earlier runs."""
        for points in store.get_values(_STORE_KEY, tuple[TimelinePoint, ...]):
            self.points = points
            self._first_number_of_run = points[-1].number + 1

    def is_due(self, now: float, event_count: int) -> bool:
        """Return whether enough time or events have passed to add a point."""
        if not self.points or self.points[-1].number < self._first_number_of_run:
            return True
        new_event_count = event_count - self.points[-1].events
        interval_seconds = 1 if new_event_count else RATE_WINDOW_SECONDS
        return (
            new_event_count >= MAX_EVENTS_PER_POINT or now - self.points[-1].at >= interval_seconds
        )

    def add_point(self, now: float, event_count: int, watermark: float | None) -> None:
        """Append a point, and downsample after every POINTS_PER_LEVEL points."""
        number = self.points[-1].number + 1 if self.points else 0
        points = (*self.points, TimelinePoint(number, now, event_count, watermark))
        if number % POINTS_PER_LEVEL == 0:
            points = tuple(p for p in points if _should_retain(p.number, age=number - p.number))
        self.points = points

    def save(self, store: ValueStore, now: float, *, force: bool) -> None:
        """Persist the points, at most once per SAVE_INTERVAL_SECONDS unless `force` is set."""
        if force or abs(now - self._saved_at) >= SAVE_INTERVAL_SECONDS:
            self._saved_at = now
            store.put_values({_STORE_KEY: self.points})

    def compute_event_rate(self, now: float, event_count: int) -> float | None:
        """Return this run's events per second over RATE_WINDOW_SECONDS, or None at its start."""
        start = None
        for point in reversed(self.points):
            if point.number < self._first_number_of_run:
                break
            start = point
            if now - point.at >= RATE_WINDOW_SECONDS:
                break
        if start is None or now <= start.at + 0.5:
            return None
        return (event_count - start.events) / (now - start.at)


def _should_retain(number: int, age: int) -> bool:
    """Strides are powers of two, so each downsampling retains a subset of the previous one."""
    stride = 1 << max(0, (age // POINTS_PER_LEVEL).bit_length() - 1)
    return number % stride == 0
