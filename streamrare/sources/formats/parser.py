"""The parser interface: convert the records of a file, or Kafka messages, into events."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

from streamrare.common.errors import InputError
from streamrare.common.records import Event
from streamrare.config.schema_registry import SchemaRegistrySettings

NOT_UTF8_REASON = "not UTF-8 text"
MAX_RECORD_BYTES = 8 << 20
TOO_LONG_REASON = f"longer than {MAX_RECORD_BYTES >> 20} MiB"


class ParseOptions(NamedTuple):
    """The settings that affect parsing."""

    format: str | None = None
    """The requested format, or None to detect it from the file's name and content."""
    key: str | None = None
    time_field: str | None = None
    group_by: str | None = None
    registry: SchemaRegistrySettings | None = None


class ParseResult(NamedTuple):
    """The result of parsing a sequence of lines. Indices refer to that sequence."""

    events: Sequence[Event]
    line_indices: Sequence[int]
    """For each event, the index of its first line."""
    errors: Sequence[tuple[int, str]]
    """The index and the reject reason of each invalid line."""
    consumed_count: int
    """The lines from this index on start an incomplete record, and must be passed again."""


class BadRecordError(Exception):
    """One record cannot be parsed, and is rejected."""


class FatalParseError(Exception):
    """The input would be misread from the line at `index` on, so the run must stop."""

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index


class SchemaPendingError(Exception):
    """A schema that the messages need has not been fetched yet. Retry with the same messages."""

    def __init__(self, reason: str | None) -> None:
        super().__init__(reason)
        self.reason = reason
        """The registry's error, or None if the request is merely in progress."""


class Parser(ABC):
    """Parses the records of one file or topic, called `name` in messages."""

    state: Any = None
    """What the parser has inferred from the input, as JSON values. It is saved with the cursor."""

    def __init__(self, name: str, options: ParseOptions) -> None:
        self.name = name
        self.options = options

    @abstractmethod
    def parse(self, lines: Sequence[bytes], final: bool) -> ParseResult:
        """Parse complete `lines`. If `final`, no more follow and all must be consumed."""

    def parse_messages(self, values: Sequence[bytes], keys: Iterable[bytes | None]) -> ParseResult:
        """Parse the `values` of Kafka messages with `keys`. A tombstone's value is empty."""
        return self.parse(values, final=True)


def parse_each(lines: Sequence[bytes], parse_line: Callable[[bytes], Event]) -> ParseResult:
    """Apply `parse_line` to each non-blank line, recording an error for each that fails."""
    events, line_indices, errors = [], [], []
    for index, line in enumerate(lines):
        if not line or line.isspace():
            continue
        try:
            events.append(parse_line(line))
            line_indices.append(index)
        except UnicodeDecodeError:
            errors.append((index, NOT_UTF8_REASON))
        except BadRecordError as error:
            errors.append((index, str(error)))
    return ParseResult(events, line_indices, errors, len(lines))


def require_extra(module: str, extra: str) -> None:
    """Raise InputError, naming the package `extra`, if `module` is not installed."""
    if find_spec(module) is None:
        raise InputError(f"reading {extra} needs {module}; in a clone, pip install '.[{extra}]'")
