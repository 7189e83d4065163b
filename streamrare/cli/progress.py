"""Reports progress on standard error: as a bar on a terminal, and otherwise in a few log lines."""

import os
import stat
import sys
import time
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

from streamrare.cli.logs import is_json_logging, log
from streamrare.cli.terminal import format_count, is_interactive
from streamrare.common.records import Batch
from streamrare.sources import Source

if TYPE_CHECKING:
    from streamrare.cli.progress_bar import ProgressBar
    from streamrare.observer import RunView, StepResult

LOG_INTERVAL_SECONDS = 30


class ProgressObserver:
    """An observer that shows the progress of a run, and logs the end of its warm-up."""

    def __init__(self) -> None:
        self._bar = _create_bar()
        self._last_log_time = time.monotonic()
        self._event_count = self._alert_count = 0
        self._warm_up_fraction = 0.0

    def __call__(self, run: RunView, step: StepResult) -> None:
        event_count = run.event_count
        self._alert_count += len(step.alerts)
        if self._warm_up_fraction < 1 and event_count != self._event_count:
            self._event_count = event_count
            self._log_warm_up(run)
        if self._bar and self._bar.is_redraw_due:
            self._bar.draw(run.source.fraction, event_count, *self._iter_status_texts(run))

    def _log_warm_up(self, run: RunView) -> None:
        summary = run.build_summary()
        self._warm_up_fraction = summary.warm_up
        if summary.warm_up >= 1:
            dependencies = format_count(summary.dependencies, "dependency", "dependencies")
            log.info("warmed up; watching %s", dependencies)
        elif not self._bar and time.monotonic() - self._last_log_time > LOG_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            events = format_count(self._event_count, "event")
            log.info("warming up: %.0f%% after %s", summary.warm_up * 100, events)

    def _iter_status_texts(self, run: RunView) -> Iterator[str]:
        source = run.source
        if run.source_location is None:
            yield "learning the history"
        elif not source.ready or source.active_problems:
            yield "waiting for the source"
        elif self._warm_up_fraction < 1:
            yield f"warming up {self._warm_up_fraction:.0%}"
        yield format_count(self._alert_count, "alert")
        if source.fraction is None and (lag := source.lag):
            yield f"{lag:,} behind"


def track_progress(
    source: Source, has_concurrent_output: bool = True, show_fraction: bool = True
) -> Generator[Batch]:
    """Yield the batches of `source`, and show their progress on a terminal.

    If `has_concurrent_output`, results are printed meanwhile, so they must not go to the terminal.
    """
    bar = None if has_concurrent_output and sys.stdout.isatty() else _create_bar()
    event_count = 0
    try:
        for batch in source:
            yield batch
            event_count += len(batch.events)
            if bar and bar.is_redraw_due:
                bar.draw(source.fraction if show_fraction else None, event_count)
    finally:
        if bar:
            bar.clear()


def _create_bar() -> ProgressBar | None:
    """Return a bar, if standard error is a terminal with text logs.

    There is none while standard output is a pipe, as its reader may print over the bar.
    """
    if not is_interactive() or is_json_logging():
        return None
    if stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
        return None
    from streamrare.cli.progress_bar import ProgressBar

    return ProgressBar()
