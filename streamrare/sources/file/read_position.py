"""The read position in one file or pipe, and the cursor that stores it."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from msgspec import Struct, to_builtins
from xxhash import xxh3_64_hexdigest

from streamrare.common.errors import InputError
from streamrare.common.records import Batch, Position, Reject, describe_position
from streamrare.sources.formats.parser import MAX_RECORD_BYTES, FatalParseError, Parser, ParseResult
from streamrare.sources.positions import LazyPositions

EDGE_BYTES = 4096

type Framing = Literal["lines", "values", "array"]
"""What the next record is: a line, a JSON value, or an element of a JSON array."""


class ContentFingerprint(Struct, frozen=True):
    """The first and last EDGE_BYTES of the consumed input, which identify a renamed file."""

    head: bytes = b""
    tail: bytes = b""

    def extend(self, data: bytes) -> ContentFingerprint:
        """Return the fingerprint of the content with `data` appended."""
        head = self.head + data[: EDGE_BYTES - len(self.head)]
        return ContentFingerprint(head, (self.tail + data[-EDGE_BYTES:])[-EDGE_BYTES:])

    def compute_hash(self) -> str:
        """Return the hash that a `FileCursor` stores."""
        return xxh3_64_hexdigest(self.head + self.tail)


class FileCursor(
    Struct,
    frozen=True,
    kw_only=True,
    omit_defaults=True,
    rename={
        "content_hash": "digest",
        "is_skipping_line": "skipping",
        "record_count": "records",
        "parser_state": "layout",
    },
    forbid_unknown_fields=True,
):
    """The stored form of a `ReadPosition`."""

    offset: int
    """The number of bytes consumed, after decompression."""
    content_hash: str
    """The hash of the `ContentFingerprint` of those bytes."""
    line: int
    inode: int
    format: str | None
    parser_state: Any
    is_skipping_line: bool
    """Whether `offset` is inside a line over MAX_RECORD_BYTES."""
    framing: Framing = "lines"
    record_count: int = 0
    """The number of records read, if `framing` is not "lines"."""


class ReadPosition:
    """Tracks the consumed bytes, lines and records of the input `name`, and holds its parser."""

    def __init__(self, name: str, inode: int | None) -> None:
        self.name = name
        self._inode = inode  # None for a pipe, whose batches have no cursor.
        self.fingerprint = ContentFingerprint()
        self.offset = self.record_count = 0
        self.line_number = 1
        self.is_skipping_line = False
        self.framing: Framing = "lines"
        self.format: str | None = None
        self.parser: Parser | None = None

    def resume(self, cursor: FileCursor, fingerprint: ContentFingerprint) -> None:
        """Move to `cursor`. `fingerprint` is that of the content before it."""
        self.fingerprint = fingerprint
        self.offset = cursor.offset
        self.line_number = cursor.line
        self.is_skipping_line = cursor.is_skipping_line
        self.framing = cursor.framing
        self.record_count = cursor.record_count

    def to_cursor(self) -> FileCursor:
        """Return the stored form of this position, with the parser's state."""
        return FileCursor(
            offset=self.offset,
            content_hash=self.fingerprint.compute_hash(),
            line=self.line_number,
            inode=self._inode or 0,
            format=self.format,
            parser_state=self.parser.state if self.parser else None,
            is_skipping_line=self.is_skipping_line,
            framing=self.framing,
            record_count=self.record_count,
        )

    def advance(self, data: bytes, line_count: int) -> None:
        """Mark `data`, which contains `line_count` line terminators, as consumed."""
        self.offset += len(data)
        self.fingerprint = self.fingerprint.extend(data)
        self.line_number += line_count

    def parse_records(
        self, records: Sequence[bytes], build_position: Callable[[int], Position], final: bool
    ) -> ParseResult:
        """Parse `records`. A fatal error is raised as InputError, at `build_position(index)`."""
        assert self.parser is not None
        try:
            return self.parser.parse(records, final)
        except FatalParseError as error:
            raise InputError(f"{describe_position(build_position(error.index))}: {error}") from None

    def build_batch(
        self,
        records: Sequence[bytes],
        build_position: Callable[[int], Position],
        parsed: ParseResult,
    ) -> Batch:
        """Return the batch of the `parsed` `records`. Call `advance` first, for its cursor."""
        rejects = [
            Reject(build_position(index), reason, records[index][:MAX_RECORD_BYTES].rstrip(b"\r\n"))
            for index, reason in parsed.errors
        ]
        cursor = None if self._inode is None else to_builtins(self.to_cursor())
        return Batch(
            parsed.events, LazyPositions(parsed.line_indices, build_position), None, rejects, cursor
        )
