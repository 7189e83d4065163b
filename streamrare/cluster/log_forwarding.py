"""Forwards a worker's log records to the driver, which emits them."""

import logging
from collections import deque
from collections.abc import Iterable
from logging.handlers import QueueHandler

MAX_BUFFERED_RECORDS = 1000
WARNING_ONLY_LOGGERS = ("streamrare.runtime.application", "streamrare.runtime.loop")
"""Their info records are dropped, as the driver logs the same once for all workers."""


class WorkerLogBuffer(QueueHandler):
    """Replaces the log handlers of this process, and buffers the records for the driver."""

    def __init__(self) -> None:
        logging.Handler.__init__(self)
        self._records: deque[logging.LogRecord] = deque(maxlen=MAX_BUFFERED_RECORDS)
        log = logging.getLogger("streamrare")
        # Ray would also write each line to a file on the node, including event values.
        log.handlers = [self]
        log.propagate = False
        log.setLevel(logging.INFO)
        logging.getLogger("kafka").propagate = False
        logging.getLogger("kafka").handlers = [logging.NullHandler()]

    def enqueue(self, record: logging.LogRecord) -> None:
        if record.levelno > logging.INFO or record.name not in WARNING_ONLY_LOGGERS:
            self._records.append(record)

    def drain(self) -> list[logging.LogRecord]:
        return drain_queue(self._records)


def emit_worker_logs(records: Iterable[logging.LogRecord], worker: object) -> None:
    """Emit `records` in this process, each prefixed with `worker`."""
    for record in records:
        record.msg = f"{worker}: {record.msg}"
        logging.getLogger(record.name).handle(record)


def drain_queue[T](queue: deque[T]) -> list[T]:
    """Remove and return the current items of `queue`. Another thread may be appending to it."""
    return [queue.popleft() for _ in range(len(queue))]
