"""Detect the text format of a byte stream, and parse the stream into batches."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator

from streamrare.common.records import Batch
from streamrare.sources.file.json_splitter import JsonSplitter
from streamrare.sources.file.line_splitter import LineSplitter
from streamrare.sources.file.read_position import ContentFingerprint, FileCursor, ReadPosition
from streamrare.sources.formats import ParseOptions, create_parser, detect_format_from_content
from streamrare.sources.source import BATCH_RECORDS

SNIFF_BYTES = 4096
"""How much of the first line, which may be the whole file, is used to detect the format."""
_FIRST_LINE = re.compile(rb"\s*+([^\r\n]{1,%d})" % SNIFF_BYTES)


class TextReader:
    """Parses one file or pipe. `format_from_name` is the format that its extension implies."""

    def __init__(
        self,
        name: str,
        options: ParseOptions,
        format_from_name: str | None = None,
        inode: int | None = None,
        batch_records: int = BATCH_RECORDS,
    ) -> None:
        self.read_position = ReadPosition(name, inode)
        self._options = options
        self._format_from_name = format_from_name
        self._batch_records = batch_records
        self._splitter: LineSplitter | JsonSplitter | None = None
        self._sniff_buffer = b""
        self._fed_offset = 0

    @property
    def buffered_line_count(self) -> int:
        """The number of lines fed that belong to an incomplete record. A JSON value counts as 1."""
        if isinstance(self._splitter, LineSplitter):
            return self._splitter.buffered_line_count
        if self._splitter is None:
            return int(bool(self._sniff_buffer.strip()))
        return int(self._fed_offset > self.read_position.offset)

    def describe_buffered_input(self) -> str:
        """Return the position of the buffered lines, and what they are waiting for."""
        position = self.read_position
        line_count = self.buffered_line_count
        if position.framing != "lines":
            cause = "a JSON value is incomplete; check for a bracket that is never closed"
        elif position.format == "csv" and position.parser and position.parser.state is None:
            cause = (
                f"{line_count:,} lines do not yet show which one is the header; "
                "check for a title above it, or a quote in it that is never closed"
            )
        elif position.format == "baskets" and position.parser and position.parser.state is None:
            cause = f"{line_count:,} lines do not yet show which separator the baskets have"
        elif line_count > 1:
            cause = (
                f"{line_count:,} lines wait for a row to end; "
                "check for a quote that is never closed"
            )
        else:
            cause = "the record is incomplete; check that the writer ends and flushes each line"
        return f"{position.name} line {position.line_number}: {cause}"

    def resume(self, cursor: FileCursor, fingerprint: ContentFingerprint) -> None:
        """Restore the position and parser state of `cursor`, whose content has `fingerprint`."""
        self.read_position.resume(cursor, fingerprint)
        self._fed_offset = cursor.offset
        if cursor.format is not None:
            self._create_parser(self._options.format or cursor.format)
            if self.read_position.parser and self.read_position.format == cursor.format:
                self.read_position.parser.state = cursor.parser_state

    def feed(self, data: bytes) -> Iterator[Batch]:
        """Yield batches of the records that `data` completes."""
        self._fed_offset += len(data)
        if self._splitter is None:
            data = self._detect_format(data, final=False)
        if self._splitter:
            yield from self._splitter.feed(data)

    def finish(self) -> Iterator[Batch]:
        """Flush the buffered input at end of input."""
        if self._splitter is None:
            yield from self.feed(self._detect_format(b"", final=True))
        if self._splitter:
            yield from self._splitter.finish()

    def _detect_format(self, data: bytes, final: bool) -> bytes:
        """Buffer `data` until the format is known. Then create the parser and return the buffer."""
        position = self.read_position
        prefix = self._sniff_buffer + data
        if position.offset == 0 and prefix.startswith(BOM_UTF8):
            position.advance(BOM_UTF8, 0)
            prefix = prefix.removeprefix(BOM_UTF8)
        first_line = _FIRST_LINE.match(prefix)
        if first_line is None and len(prefix) > SNIFF_BYTES:
            position.advance(prefix, prefix.count(b"\n"))
            prefix = b""
        if not first_line or not (final or first_line.end() < len(prefix)):
            self._sniff_buffer = prefix
            return b""
        format, is_document = detect_format_from_content(
            position.name, self._options.format, self._format_from_name, first_line[1]
        )
        position.framing = "values" if is_document else "lines"
        self._sniff_buffer = b""
        self._create_parser(format)
        return prefix

    def _create_parser(self, format: str) -> None:
        position = self.read_position
        position.format = format
        position.parser = create_parser(format, position.name, self._options)
        splitter_type = LineSplitter if position.framing == "lines" else JsonSplitter
        self._splitter = splitter_type(position, self._batch_records)
