"""Logs to standard error, as text or as JSON lines."""

import json
import logging
from datetime import UTC, datetime

from streamrare.cli.terminal import CLEAR_LINE, is_interactive, style_text
from streamrare.delivery.text_format import escape_unprintable

log = logging.getLogger("streamrare")

EXTRA_LOG_KEYS = ("problem", "sink", "summary", "incidents")
"""The attributes of a log record that become keys of their own."""
_COLOUR_BY_LEVEL = {logging.WARNING: "yellow", logging.ERROR: "red"}


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        colour = _COLOUR_BY_LEVEL.get(record.levelno)
        prefix = style_text("streamrare:", fg=colour, dim=not colour)
        line = f"{prefix} {escape_unprintable(record.getMessage())}"
        return CLEAR_LINE + line if is_interactive() else line


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        extras = {key: getattr(record, key) for key in EXTRA_LOG_KEYS if hasattr(record, key)}
        return json.dumps(entry | extras)


def configure_logging(log_format: str | None = None) -> None:
    """Send the package's log to standard error, as JSON if `log_format` is "json"."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _TextFormatter())
    log.handlers = [handler]
    log.setLevel(logging.INFO)
    # kafka-python logs every retry; the source and the sinks log each failure once.
    logging.getLogger("kafka").handlers = [logging.NullHandler()]


def is_json_logging() -> bool:
    return any(isinstance(handler.formatter, _JsonFormatter) for handler in log.handlers)
