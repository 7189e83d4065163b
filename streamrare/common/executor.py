"""Run kernels on one worker thread, in parallel with the caller. Results never depend on it."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

MIN_PARALLEL_EVENTS = 2000
"""For fewer events, starting and waking a thread costs more than it saves."""


class Executor:
    """Runs tasks on `thread_pool`, or without one lazily on the calling thread."""

    def __init__(self, thread_pool: ThreadPoolExecutor | None = None) -> None:
        self._thread_pool = thread_pool

    def submit[R](self, task: Callable[[], R]) -> Callable[[], R]:
        """Schedule `task`, and return a function that returns its result. Call that only once."""
        if self._thread_pool is None:
            return task
        try:
            future = self._thread_pool.submit(task)
        except RuntimeError:  # No thread can start, for example after the main thread has ended.
            self._thread_pool = None
            return task
        # If the worker thread has not started the task yet, the calling thread runs it.
        return lambda: task() if future.cancel() else future.result()

    def map[T, R](self, task: Callable[[T], R], arguments: Iterable[T]) -> list[R]:
        """Apply `task` to each of `arguments`, and return the results in order.

        The worker thread starts at the first argument, and the calling thread at the last.
        """
        result_getters = [self.submit(partial(task, argument)) for argument in arguments]
        return [get_result() for get_result in reversed(result_getters)][::-1]


SERIAL_EXECUTOR = Executor()


@contextmanager
def open_executor(event_count: int) -> Iterator[Executor]:
    """Yield an executor that is parallel if `event_count` and the number of CPUs justify it.

    No thread outlives the block, so an idle model can be copied, saved or forked.
    """
    if event_count < MIN_PARALLEL_EVENTS or (os.cpu_count() or 1) < 2:
        yield SERIAL_EXECUTOR
    else:
        with ThreadPoolExecutor(1, "streamrare") as thread_pool:
            yield Executor(thread_pool)
