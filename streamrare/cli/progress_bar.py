"""Draws the progress bar with rich. Import it only when a terminal shows the bar."""

import math
import sys
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn
from rich.table import Column

from streamrare.cli import terminal

REDRAW_INTERVAL_SECONDS = 0.1
RATE_WINDOW_SECONDS = 3
MAX_BAR_WIDTH = 24


class ProgressBar:
    """One line on standard error, which any other writer to the terminal clears first.

    rich's live display is never started: it would replace `sys.stdout` and hide the cursor, which
    a fatal signal would leave hidden.
    """

    def __init__(self) -> None:
        color_system = "standard" if terminal.is_colour_enabled() else None
        self._console = Console(stderr=True, color_system=color_system)  # type: ignore[arg-type]
        self._progress = Progress(
            console=self._console, speed_estimate_period=RATE_WINDOW_SECONDS, expand=True
        )
        self._progress.add_task("", total=1)
        self._progress.add_task("", total=None, visible=False)
        self._input_task, self._event_task = self._progress.tasks
        self._drawn_at = -math.inf

    @property
    def is_redraw_due(self) -> bool:
        return time.monotonic() - self._drawn_at >= REDRAW_INTERVAL_SECONDS

    def draw(self, fraction: float | None, event_count: int, *notes: str) -> None:
        """Show `event_count`, `notes` and the rate, after a bar unless `fraction` is None."""
        self._drawn_at = time.monotonic()
        self._progress.update(self._input_task.id, completed=fraction or 0)
        self._progress.update(self._event_task.id, completed=event_count)
        parts = [terminal.format_count(event_count, "event"), *notes]
        if seconds_left := self._input_task.time_remaining:
            parts.append(f"{terminal.format_elapsed_time(math.ceil(seconds_left))} left")
        if rate := self._event_task.speed:
            parts.append(f"{rate:,.0f}/s")
        width = terminal.get_terminal_width() - 1
        _write_line(self.render_line(parts, width, has_bar=fraction is not None))

    def render_line(self, parts: list[str], width: int, *, has_bar: bool) -> str:
        """Return the bar and the joined `parts`, cropped to `width` columns."""
        text = terminal.replace_unsupported_symbols(" · ".join(parts))
        self._progress.update(self._input_task.id, description=text)
        cropped = Column(no_wrap=True, overflow="crop", ratio=1)
        self._progress.columns = (
            TextColumn("{task.description}", markup=False, table_column=cropped),
        )
        if has_bar and (bar_width := min(MAX_BAR_WIDTH, width // 5)) > 1:
            bar = BarColumn(bar_width, style="dim", complete_style="cyan", finished_style="cyan")
            percentage = TaskProgressColumn("{task.percentage:>3.0f}% ")
            self._progress.columns = (bar, percentage, *self._progress.columns)
        self._console.width = width
        with self._console.capture() as capture:
            self._console.print(self._progress.get_renderable())
        return capture.get().rstrip()

    def clear(self) -> None:
        _write_line("")


def _write_line(line: str) -> None:
    # A single write, so that the alerts of another thread cannot interleave with it.
    sys.stderr.write(f"{terminal.CLEAR_LINE}{line}\r")
    sys.stderr.flush()
