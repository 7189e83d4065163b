"""Terminal capabilities (colour, cursor movement, Unicode), and formatting of numbers."""

import os
import sys
from typing import Any, TextIO

import click

CLEAR_LINE = "\r\x1b[K"
DEFAULT_WIDTH = 80

_ASCII_FALLBACKS = str.maketrans("·✓▇", "|+#")


def is_interactive(stream: TextIO | None = None) -> bool:
    """Return whether `stream`, by default standard error, is a terminal with a movable cursor."""
    return (stream or sys.stderr).isatty() and os.environ.get("TERM") != "dumb"


def is_colour_enabled(stream: TextIO | None = None) -> bool:
    return is_interactive(stream) and not os.environ.get("NO_COLOR")


def get_terminal_width() -> int:
    """Return the columns of standard error's terminal, which reports 0 if it has no size."""
    return os.get_terminal_size(sys.stderr.fileno()).columns or DEFAULT_WIDTH


def style_text(text: str, stream: TextIO | None = None, **style: Any) -> str:
    """Apply the `click.style` options `style`, if `stream` or else standard error has colour."""
    return click.style(text, **style) if is_colour_enabled(stream) else text


def replace_unsupported_symbols(text: str) -> str:
    """Replace symbols with ASCII, unless standard error is UTF-8."""
    return text if sys.stderr.encoding.lower() == "utf-8" else text.translate(_ASCII_FALLBACKS)


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Format as `1 event` or `1,200 events`."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def format_elapsed_time(total_seconds: int) -> str:
    """Format as `42 s`, `3 min 20 s` or `2 h 1 min`."""
    total_minutes, seconds = divmod(total_seconds, 60)
    hours, minutes = divmod(total_minutes, 60)
    if hours:
        return f"{hours:,} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
