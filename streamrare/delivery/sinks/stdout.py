"""The sink for standard output."""

import os
import select
import shutil
import sys
from collections.abc import Sequence

from streamrare.common.records import Alert
from streamrare.delivery.errors import DeliveryError, OutputClosedError
from streamrare.delivery.json_format import encode_json_lines
from streamrare.delivery.sinks.base import Sink, SinkMessage
from streamrare.delivery.text_format import format_alert


class StdoutSink(Sink):
    """Writes text to a terminal, and JSON Lines otherwise."""

    def __init__(self) -> None:
        # Bypass Python's buffer, whose bytes or lock could block the exit if the reader stalls.
        self._stream = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
        self._encoding = sys.stdout.encoding
        self._is_terminal = sys.stdout.isatty()
        supports_ansi = os.environ.get("TERM") != "dumb"
        self._use_colour = supports_ansi and not os.environ.get("NO_COLOR")
        # Standard error may have left a progress bar on the line.
        self._line_prefix = "\x1b[K" if supports_ansi and sys.stderr.isatty() else ""

    def send(self, messages: Sequence[SinkMessage], position: int) -> int:
        data = memoryview(self._render(messages))
        try:
            while data:
                if (
                    written_bytes := self._stream.write(data)
                ) is None:  # A full, non-blocking pipe.
                    select.select([], [self._stream], [])
                else:
                    data = data[written_bytes:]
        except BrokenPipeError, ConnectionResetError:
            raise OutputClosedError("standard output was closed") from None
        except OSError as error:  # A partial write cannot be undone, so there is no retry.
            raise DeliveryError(f"cannot write to standard output: {error.strerror}") from None
        return len(messages)

    def _render(self, messages: Sequence[SinkMessage]) -> bytes:
        if not self._is_terminal:
            return b"".join(encode_json_lines(messages))
        alerts = (message for message in messages if isinstance(message, Alert))
        width = shutil.get_terminal_size((0, 0)).columns
        text = "".join(
            f"{self._line_prefix}{format_alert(alert, self._use_colour, width)}\n"
            for alert in alerts
        )
        return text.encode(self._encoding, "backslashreplace")
