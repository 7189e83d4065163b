"""Keep an exception in one detector from ending the run, which a restart would only repeat."""

import logging
import traceback
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from streamrare.common.errors import StreamrareError
from streamrare.common.serialization import Stateful
from streamrare.detectors.findings import AlertContent, DetectorResult, SuppressedCount
from streamrare.model.windowed_stream import WindowedStream

log = logging.getLogger("streamrare")


class DetectorErrorGuard(Stateful):
    counts: dict[str, int]
    """By detector name: the calls that raised an exception."""

    def __init__(self, stream: WindowedStream) -> None:
        self._stream = stream
        self.counts = {}
        self._logged: set[tuple[str, type[Exception]]] = set()

    def call[R](self, name: str, function: Callable[[], R]) -> R | None:
        """Return the result of `function`, a part of detector `name`, or None if it raises."""
        try:
            return function()
        except StreamrareError, MemoryError:
            raise
        except Exception as error:
            self._record_error(name, error)
            return None

    def collect_results[T](
        self, name: str, process: Callable[[T], Iterable[DetectorResult]], argument: T
    ) -> list[DetectorResult]:
        """Return what `process(argument)` yields before any exception, with guarded content."""
        results: list[DetectorResult] = []
        self.call(name, lambda: results.extend(process(argument)))
        return [self._guard_content(name, result) for result in results]

    def _guard_content(self, name: str, result: DetectorResult) -> DetectorResult:
        if isinstance(result, SuppressedCount):
            return result
        build_content: Any = partial(self._build_content, name, result.build_content)
        return result._replace(build_content=build_content)

    def _build_content(
        self, name: str, build_content: Callable[..., AlertContent | None], *args: int
    ) -> AlertContent | None:
        """Call `build_content`. If it raises, the finding is still reported, by its position."""
        contents = self.call(name, lambda: [build_content(*args)])
        if contents is not None:
            return contents[0]
        message = f"The {name} detector has a finding at this event, but failed to describe it"
        evidence = {"change": "detector failed", "fields": []}
        return AlertContent("change", message, (), evidence, (name,))

    def _record_error(self, name: str, error: Exception) -> None:
        """Count `error` and log its stack, but not its message, which may quote an event."""
        self.counts[name] = self.counts.get(name, 0) + 1
        if (name, type(error)) not in self._logged:
            self._logged.add((name, type(error)))
            log.error(
                "the %s detector raised %s before event %d, so it may have missed findings; the"
                " other detectors continue. Please report this:\n%s",
                *(name, type(error).__name__, self._stream.window.end_seq),
                "".join(traceback.format_tb(error.__traceback__)),
                extra={"detector": name},
            )
