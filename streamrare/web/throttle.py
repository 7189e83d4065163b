"""Limits API queries to a small fraction of a busy loop's CPU time."""

import math
import time

from streamrare.metrics.duty_cycle import DutyCycleLimiter
from streamrare.storage.outbox import TimeSource
from streamrare.web import queries as q

DUTY_CYCLES: dict[type[q.ApiQuery], float] = {
    q.StatusQuery: 0.002,
    q.GroupsQuery: 0.001,
    q.DependenciesQuery: 0.003,
    q.FieldsQuery: 0.003,
    q.RulesQuery: 0.004,
    q.BorderQuery: 0.002,
    q.ExplainQuery: 0.015,
}
BUSY_FACTOR = 4
"""A saturated loop's iteration, including the read, is under this multiple of its step duration."""
IDLE_TIME_WEIGHT = 60
"""One idle second restores as much budget as this many busy seconds."""


class QueryThrottle:
    """A duty cycle limiter per query type, on a virtual clock that runs faster while idle."""

    def __init__(self, clock: TimeSource = time.monotonic) -> None:
        self._clock = clock
        self._idle_seconds = 0.0
        self._step_started_at = clock()
        self._limiters = {
            query_type: DutyCycleLimiter(self._get_virtual_time, duty_cycle, 0, math.inf)
            for query_type, duty_cycle in DUTY_CYCLES.items()
        }

    def require_limiter(self, query: q.ApiQuery) -> DutyCycleLimiter:
        """Return the limiter for `query`, or raise BusyError if its budget is exhausted."""
        limiter = self._limiters[type(query)]
        if not limiter.is_due:
            raise q.BusyError("the monitor is busy, and this query is throttled")
        return limiter

    def record_step_start(self) -> None:
        self._step_started_at = self._clock()

    def record_step_end(self, duration_seconds: float) -> None:
        """Count as idle the part of the iteration that the step's duration does not explain."""
        iteration_seconds = self._clock() - self._step_started_at
        self._idle_seconds += max(0.0, iteration_seconds - BUSY_FACTOR * duration_seconds)

    def _get_virtual_time(self) -> float:
        return self._clock() + IDLE_TIME_WEIGHT * self._idle_seconds
