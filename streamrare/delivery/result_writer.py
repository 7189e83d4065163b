"""Writing of a command's results to standard output as text, JSON Lines or CSV."""

import sys
from collections.abc import Iterable, Sequence
from itertools import batched
from typing import Any, Literal

import msgspec

from streamrare.delivery.csv_format import format_csv_header, format_csv_line
from streamrare.delivery.errors import DeliveryError, OutputClosedError
from streamrare.delivery.json_format import escape_json_controls
from streamrare.delivery.text_format import escape_unprintable

type OutputFormat = Literal["text", "jsonl", "csv"]

_CHUNK_RESULTS = 4096


class ResultWriter:
    """Writes in the format `output`: by default text on a terminal, and JSON Lines otherwise."""

    def __init__(self, output: OutputFormat | None = None) -> None:
        self._output_format = output or ("text" if sys.stdout.isatty() else "jsonl")
        self._encoder = msgspec.json.Encoder()
        self._has_written_header = False

    def write(self, results: Iterable[Any]) -> None:
        """Write `results` to standard output in chunks. See `write_stdout` for errors."""
        for chunk in batched(results, _CHUNK_RESULTS, strict=False):
            write_stdout(self.render(chunk))

    def render(self, results: Sequence[Any]) -> bytes:
        """Return `results` as bytes. Only the first nonempty CSV result has a header."""
        if self._output_format == "jsonl":
            return escape_json_controls(self._encoder.encode_lines(results))
        if self._output_format == "text":
            rows = (row for result in results for row in getattr(result, "lines", [result]))
            text = "".join(f"{escape_unprintable(str(row))}\n" for row in rows)
            return text.encode(sys.stdout.encoding, "backslashreplace")
        lines = list(map(format_csv_line, results))
        if results and not self._has_written_header:
            self._has_written_header = True
            lines.insert(0, format_csv_header(type(results[0])))
        return b"".join(lines)


def write_stdout(data: bytes) -> None:
    """Write and flush `data`. Raise OutputClosedError for a closed pipe, else DeliveryError."""
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.flush()
    except BrokenPipeError:
        raise OutputClosedError("standard output was closed") from None
    except OSError as error:
        raise DeliveryError(f"cannot write to standard output: {error.strerror}") from None
