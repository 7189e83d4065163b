"""Conditions of a followed file or a pipe that are normal briefly, and problems if they last."""

import time
from collections.abc import Collection

from streamrare.sources.file.text_reader import TextReader
from streamrare.sources.source import ProblemReporter, Source, log

FILE_MISSING = "file_missing"
FILE_UNREADABLE = "file_unreadable"
INCOMPLETE_RECORD = "incomplete_record"
GRACE_SECONDS = {FILE_MISSING: 5.0, FILE_UNREADABLE: 5.0, INCOMPLETE_RECORD: 30.0}
"""Log rotation briefly removes a file, and a buffered writer often stops in mid-line."""


class StallDetector:
    """Calls `report` once for each condition that outlasts its grace period."""

    def __init__(self, report: ProblemReporter) -> None:
        self._report = report
        self._start_times: dict[str, float] = {}
        self._reported: set[str] = set()
        self._position: tuple[TextReader, int] | None = None

    @property
    def active_problems(self) -> Collection[str]:
        """The problems that have been reported and still persist."""
        return frozenset(self._reported)

    def set_condition(self, problem: str, message: str) -> None:
        """Record that the condition of `problem`, which `message` describes, holds now."""
        now = time.monotonic()
        duration = now - self._start_times.setdefault(problem, now)
        if duration >= GRACE_SECONDS[problem] and problem not in self._reported:
            self._reported.add(problem)
            self._report(problem, message)

    def clear_condition(self, problem: str) -> None:
        """Record that the condition of `problem` does not hold now."""
        self._start_times.pop(problem, None)
        if problem in self._reported:
            self._reported.remove(problem)
            log.info("the problem %s is resolved", problem)

    def check_reader(self, reader: TextReader) -> None:
        """Track how long `reader` has been buffering lines without completing a record."""
        previous_position, self._position = self._position, (reader, reader.read_position.offset)
        if self._position == previous_position and reader.buffered_line_count:
            self.set_condition(INCOMPLETE_RECORD, reader.describe_buffered_input())
        else:
            self.clear_condition(INCOMPLETE_RECORD)


class TextSource(Source):
    """A source that feeds a `TextReader`, and exposes its buffered lines and lasting problems."""

    _reader: TextReader

    def __init__(self) -> None:
        super().__init__()
        self._stall_detector = StallDetector(self._report_problem)

    @property
    def active_problems(self) -> Collection[str]:
        return self._stall_detector.active_problems

    @property
    def buffered_line_count(self) -> int:
        return self._reader.buffered_line_count
