"""Runs tasks from other threads in the loop's thread, between batches."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from streamrare.observer import LocalRunView, RunView
from streamrare.web.queries import BusyError

MAX_PENDING_TASKS = 4
"""Under half of the server's threads, so that a stalled loop leaves some for the probes."""
TASK_TIMEOUT_SECONDS = 2.0
_BUSY_MESSAGE = "the monitor is busy"


class LoopTaskQueue[Run: RunView = LocalRunView]:
    def __init__(self) -> None:
        self._pending: deque[tuple[Callable[[Run], Any], Future[Any]]] = deque()
        self._lock = threading.Lock()

    def submit_and_wait[T](self, task: Callable[[Run], T]) -> T:
        """Return the result of `task`, or raise its exception.

        Raise BusyError if the queue is full, or if the task has not started within
        TASK_TIMEOUT_SECONDS. It then never runs.
        """
        future: Future[T] = Future()
        with self._lock:
            if len(self._pending) >= MAX_PENDING_TASKS:
                raise BusyError(_BUSY_MESSAGE)
            self._pending.append((task, future))
        try:
            future.exception(TASK_TIMEOUT_SECONDS)
        except TimeoutError:
            with self._lock:
                if (task, future) in self._pending:
                    self._pending.remove((task, future))
                    raise BusyError(_BUSY_MESSAGE) from None
        return future.result()

    def run_pending(self, run: Run) -> None:
        """Run the queued tasks. An exception goes to the submitter, never to the loop."""
        if not self._pending:
            return
        with self._lock:
            tasks, self._pending = self._pending, deque()
        for task, future in tasks:
            try:
                future.set_result(task(run))
            except Exception as error:
                future.set_exception(error)
