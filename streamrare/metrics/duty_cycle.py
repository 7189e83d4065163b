"""Limits a recurring task to a fraction of the loop's time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core.event import install_timer

from streamrare.storage.outbox import TimeSource


class DutyCycleLimiter:
    """After each run of a task, pauses it for its CPU time divided by `duty_cycle`."""

    def __init__(
        self,
        clock: TimeSource,
        duty_cycle: float,
        min_pause_seconds: float,
        max_pause_seconds: float,
    ) -> None:
        self._clock = clock
        self._duty_cycle = duty_cycle
        self._min_pause_seconds = min_pause_seconds
        self._max_pause_seconds = max_pause_seconds
        self._next_run_time = clock()

    @property
    def is_due(self) -> bool:
        return self._clock() >= self._next_run_time

    @contextmanager
    def measure_run(self) -> Iterator[None]:
        """Extend the pause by the cost of the block, excluding one-time JIT compilation."""
        start_time = time.thread_time()
        compile_seconds: list[float] = []
        with install_timer("numba:compiler_lock", compile_seconds.append):
            yield
        cpu_seconds = time.thread_time() - start_time - sum(compile_seconds)
        pause_seconds = max(cpu_seconds / self._duty_cycle, self._min_pause_seconds)
        pause_start = max(self._next_run_time, self._clock())  # Overlapping pauses add up.
        self._next_run_time = pause_start + min(pause_seconds, self._max_pause_seconds)
