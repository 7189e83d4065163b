"""Parquet and Avro files, whose rows are identified by number and which cannot be followed."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol

from msgspec import Struct, to_builtins
from xxhash import xxh3_64_hexdigest

from streamrare.common.errors import InputError
from streamrare.common.records import Batch, Event, Position
from streamrare.sources.formats.parser import BadRecordError, require_extra
from streamrare.sources.positions import LazyPositions
from streamrare.sources.source import Source


class RowFileReader(Protocol):
    """Decodes one binary file format. `fraction` is the fraction of the file read so far."""

    fingerprint_bytes: int
    """The number of bytes at the end of the file that identify it."""
    fraction: float

    def iter_batches(self, skip_count: int) -> Iterator[Sequence[Event]]:
        """Yield the events after the first `skip_count`, in batches."""


class RowCursor(
    Struct,
    frozen=True,
    rename={"row_count": "rows", "content_hash": "digest"},
    forbid_unknown_fields=True,
):
    """The number of rows read, and the hash of the file's last `fingerprint_bytes`."""

    row_count: int
    content_hash: str


class RowFileSource(Source):
    """Reads the Parquet or Avro file `path`, resuming after `cursor` if the file is unchanged."""

    def __init__(self, path: Path, format: str, cursor: Any) -> None:
        super().__init__()
        self._name = os.fsencode(path).decode(errors="replace")  # It must be valid in JSON.
        self._format = format
        self._file = path.open("rb")
        try:
            self._reader = _open_row_reader(self._file, format)
        except Exception as error:
            self._file.close()
            raise self._translate_error(error, self._name) from None
        length = self._reader.fingerprint_bytes
        tail = os.pread(self._file.fileno(), length, max(0, path.stat().st_size - length))
        self._content_hash = xxh3_64_hexdigest(tail)
        saved_cursor = self._load_cursor(cursor, RowCursor)
        self._row_count = (
            saved_cursor.row_count
            if saved_cursor and saved_cursor.content_hash == self._content_hash
            else 0
        )
        if saved_cursor and saved_cursor.content_hash != self._content_hash:
            self._report_problem(
                "file_replaced",
                f"{path} was replaced after row {saved_cursor.row_count:,} was read;"
                " reading it from the start",
            )

    def __iter__(self) -> Iterator[Batch]:
        try:
            for events in self._reader.iter_batches(self._row_count):
                row_numbers = range(self._row_count + 1, self._row_count + len(events) + 1)
                self._row_count += len(events)
                cursor = to_builtins(RowCursor(self._row_count, self._content_hash))
                positions = LazyPositions(row_numbers, partial(_build_position, self._name))
                yield Batch(events, positions, cursor=cursor)
        except Exception as error:
            location = f"{self._name} after row {self._row_count:,}"
            raise self._translate_error(error, location) from None

    def close(self) -> None:
        self._file.close()

    @property
    def fraction(self) -> float:
        return self._reader.fraction

    def _translate_error(self, error: Exception, location: str) -> InputError:
        """Convert `error` to InputError. The libraries raise many types for a corrupt file."""
        if isinstance(error, InputError | BadRecordError):
            return InputError(f"{location}: {error}")
        detail = str(error).partition("\n")[0][:200] or type(error).__name__
        return InputError(f"{location}: not {self._format} data, or damaged ({detail})")


def _open_row_reader(file: IO[bytes], format: str) -> RowFileReader:
    if format == "avro":
        require_extra("fastavro", extra="avro")
        from streamrare.sources.formats.avro_file import AvroFileReader

        return AvroFileReader(file)
    require_extra("pyarrow", extra="parquet")
    from streamrare.sources.formats.parquet import ParquetFileReader

    return ParquetFileReader(file)


def _build_position(name: str, row: int) -> Position:
    return {"file": name, "row": row}
