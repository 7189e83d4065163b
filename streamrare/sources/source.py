"""The interface between a source and the processing loop."""

import logging
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from typing import Any, Self

import msgspec

from streamrare.common.records import Batch

log = logging.getLogger("streamrare.sources")

BATCH_RECORDS = 4096
BATCH_BYTES = 1 << 20
IDLE_SECONDS = 0.1

type ProblemReporter = Callable[[str, str], None]
"""Called with a problem's kind and a message: counts the kind and logs the message."""


class Source(ABC):
    """An iterable of batches.

    While waiting for input it yields empty batches, and never blocks for long.
    """

    def __init__(self) -> None:
        self.problems: Counter[str] = Counter()
        """By kind: the number of problems reported."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def __iter__(self) -> Iterator[Batch]: ...

    @abstractmethod
    def close(self) -> None:
        """Release the source's files, connections and child processes."""

    @property
    def ready(self) -> bool:
        """False while the source is disconnected, or on standby for another instance."""
        return True

    @property
    def active_problems(self) -> Collection[str]:
        """The kinds of `problems` that currently persist.

        They do not make a file source unready.
        """
        return ()

    @property
    def lag(self) -> int | None:
        """The approximate number of unread records, or None if it is unknown."""
        return None

    @property
    def buffered_line_count(self) -> int:
        """The number of lines read that belong to an incomplete record. `lag` excludes them."""
        return 0

    @property
    def fraction(self) -> float | None:
        """The fraction of a finite input that has been read; None if the input is unbounded."""
        return None

    def acknowledge(self, cursor: Any) -> None:  # noqa: B027 (a no-op for files)
        """Record that all batches up to `cursor` are processed. Never blocks or raises."""

    def is_history(self, batch: Batch) -> bool:
        """Return whether an earlier run acknowledged `batch`, so that it must raise no alerts."""
        return False

    def _report_problem(self, problem: str, message: str) -> None:
        self.problems[problem] += 1
        log.warning("%s", message, extra={"problem": problem})

    def _load_cursor[Cursor](self, cursor: Any, cursor_type: type[Cursor]) -> Cursor | None:
        """Convert `cursor` to `cursor_type`. Return None, and report it, if it has another type."""
        if cursor is None:
            return None
        try:
            return msgspec.convert(cursor, cursor_type)
        except msgspec.ValidationError:
            message = "the saved cursor is from another type of source; reading from the start"
            self._report_problem("cursor_ignored", message)
            return None
