"""Split a byte stream into lines, and parse them into batches."""

from collections.abc import Iterator
from functools import partial

from streamrare.common.records import Batch, Position
from streamrare.sources.file.read_position import ReadPosition
from streamrare.sources.formats.parser import MAX_RECORD_BYTES, TOO_LONG_REASON, ParseResult

_LINE_ENDS = (b"\n", b"\r")


class LineSplitter:
    """Parses up to `batch_records` lines per batch. A line is buffered until its terminator."""

    def __init__(self, read_position: ReadPosition, batch_records: int) -> None:
        self._read_position = read_position
        self._batch_records = batch_records
        self._pending_lines: list[bytes] = []  # Complete lines of an incomplete record.
        self._partial_line = b""

    @property
    def buffered_line_count(self) -> int:
        """The number of lines, complete or not, that were fed and are in no batch yet."""
        return len(self._pending_lines) + bool(self._partial_line.strip())

    def feed(self, data: bytes) -> Iterator[Batch]:
        """Yield batches of the records that `data` completes. It must be under MAX_RECORD_BYTES."""
        data, self._partial_line = self._partial_line + data, b""
        lines = data.splitlines(keepends=True)
        if data.endswith(b"\r"):  # Possibly the first half of a CRLF.
            self._partial_line = lines.pop()
        if lines and (self._read_position.is_skipping_line or len(lines[0]) > MAX_RECORD_BYTES):
            yield from self._skip_long_line(lines.pop(0))
        if lines and not lines[-1].endswith(_LINE_ENDS):
            self._partial_line = lines.pop()
        for start in range(0, len(lines), self._batch_records):
            yield from self._parse_lines(lines[start : start + self._batch_records], final=False)
        if sum(map(len, self._pending_lines)) > MAX_RECORD_BYTES:
            yield from self._parse_lines([], final=True)

    def finish(self) -> Iterator[Batch]:
        """Flush the buffered lines at end of input."""
        last_line, self._partial_line = self._partial_line, b""
        if self._read_position.is_skipping_line or len(last_line) > MAX_RECORD_BYTES:
            yield from self._skip_long_line(last_line)
        else:
            yield from self._parse_lines([last_line] if last_line else [], final=True)

    def _parse_lines(self, lines: list[bytes], final: bool) -> Iterator[Batch]:
        lines = self._pending_lines + lines
        parsed = self._read_position.parse_records(lines, self._get_position_builder(), final)
        self._pending_lines = lines[parsed.consumed_count :]
        if parsed.consumed_count:
            yield self._build_batch(lines, parsed)

    def _skip_long_line(self, chunk: bytes) -> Iterator[Batch]:
        """Discard one `chunk` of a line over MAX_RECORD_BYTES, which is never buffered whole."""
        errors = []
        if not self._read_position.is_skipping_line:
            yield from self._parse_lines([], final=True)
            errors.append((0, TOO_LONG_REASON))
        self._read_position.is_skipping_line = not chunk.endswith(_LINE_ENDS)
        yield self._build_batch([chunk], ParseResult((), (), errors, 1))

    def _build_batch(self, lines: list[bytes], parsed: ParseResult) -> Batch:
        build_position = self._get_position_builder()
        data = b"".join(lines[: parsed.consumed_count])
        self._read_position.advance(data, parsed.consumed_count - (not data.endswith(_LINE_ENDS)))
        return self._read_position.build_batch(lines, build_position, parsed)

    def _get_position_builder(self) -> partial[Position]:
        return partial(_build_position, self._read_position.name, self._read_position.line_number)


def _build_position(name: str, first_line: int, index: int) -> Position:
    return {"file": name, "line": first_line + index}
