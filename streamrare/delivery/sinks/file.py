"""A sink that appends each record exactly once to a JSON Lines or CSV file."""

import glob
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path

from streamrare.common.errors import ConfigError
from streamrare.common.records import Alert, Reject
from streamrare.config.sinks import SinkSettings
from streamrare.delivery.csv_format import format_csv_header, format_csv_line
from streamrare.delivery.errors import SinkDownError
from streamrare.delivery.json_format import encode_json_lines
from streamrare.delivery.sinks.base import MAX_BATCH_RECORDS, Sink, SinkMessage
from streamrare.storage.outbox import SinkProgress


class FileSink(Sink):
    """Its stored state is the CRC-32 of the last confirmed line.

    Any lines after that one were written just before a crash, and are not written again.
    """

    def __init__(self, settings: SinkSettings) -> None:
        self._path = Path(settings.to).expanduser()
        self._last_line_checksum = 0
        self._has_written = False
        self._unconfirmed_lines: list[bytes] = []
        if not os.access(self._path.parent, os.X_OK):
            raise ConfigError(f"sink {settings.to}: cannot find the directory {self._path.parent}")
        if self._path.is_dir():
            raise ConfigError(f"sink {settings.to}: this is a directory; name a file in it")
        if not os.access(self._path if self._path.exists() else self._path.parent, os.W_OK):
            raise ConfigError(f"sink {settings.to}: no permission to write there")
        record_type = Reject if settings.records == "rejects" else Alert
        self._header = format_csv_header(record_type) if settings.is_csv else b""
        if self._header and not _has_compatible_header(self._path, self._header):
            raise ConfigError(f"sink {settings.to}: this file has other columns; name a new one")

    def open(self, progress: SinkProgress) -> int:
        with _translate_os_errors():
            lines = _read_last_lines(self._path)
            if lines and not lines[0].endswith(b"\n"):
                if progress.state is None:  # This sink did not write the partial line, so keep it.
                    self._append(b"\n")
                else:
                    os.truncate(self._path, self._path.stat().st_size - len(lines[0]))
                lines = _read_last_lines(self._path)
            if progress.state is None:
                self._append(b"")
                self._last_line_checksum = zlib.crc32(lines[0]) if lines else 0
            else:
                self._last_line_checksum = progress.state
                lines += self._read_last_rotated_lines()
                self._unconfirmed_lines = list(
                    takewhile(lambda line: zlib.crc32(line) != self._last_line_checksum, lines)
                )
        return progress.position

    def send(self, messages: Sequence[SinkMessage], position: int) -> int:
        if self._header:
            lines = list(map(format_csv_line, messages))
        else:
            lines = encode_json_lines(messages)
        new_lines = []
        for line in lines:
            if line in self._unconfirmed_lines:
                self._unconfirmed_lines.remove(line)
            else:
                new_lines.append(line)
        with _translate_os_errors():
            self._append(b"".join(new_lines))
        if new_lines:
            self._unconfirmed_lines = []
        self._last_line_checksum = zlib.crc32(lines[-1])
        return len(new_lines)

    def dump_state(self) -> int:
        return self._last_line_checksum

    def _append(self, data: bytes) -> None:
        """Append all of `data` or none. The file is reopened each time, to follow log rotation."""
        with self._path.open("ab", buffering=0) as file:
            is_regular_file = self._path.is_file()  # Rather than a pipe or a device.
            size = os.fstat(file.fileno()).st_size
            if not size and (is_regular_file or not self._has_written):
                data = self._header + data
            try:
                while data:
                    data = data[file.write(data) :]
                if is_regular_file:
                    os.fsync(file.fileno())
            except OSError:
                if is_regular_file:
                    file.truncate(size)
                raise
        self._has_written = True

    def _read_last_rotated_lines(self) -> list[bytes]:
        """Read the last lines of the newest file named like `alerts.jsonl.1` or `…-20270102`."""
        rotated_paths = self._path.parent.glob(f"{glob.escape(self._path.name)}[.-][0-9]*")
        readable_paths = [path for path in rotated_paths if os.access(path, os.R_OK)]
        return _read_last_lines(max(readable_paths, key=os.path.getmtime)) if readable_paths else []


def _has_compatible_header(path: Path, header: bytes) -> bool:
    """Return whether `path` is new, or begins with `header` or a prefix of it left by a crash."""
    if not (path.is_file() and os.access(path, os.R_OK)):
        return True
    with path.open("rb") as file:
        return header.startswith(file.read(len(header)))


def _read_last_lines(path: Path) -> list[bytes]:
    """Return up to `MAX_BATCH_RECORDS` + 1 lines from the end of `path`, in reverse order."""
    if not path.is_file():
        return []
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        tail_bytes = 1 << 16
        while True:
            start = file.seek(max(size - tail_bytes, 0))
            lines = file.readlines()[1 if start else 0 :]
            if not start or len(lines) > MAX_BATCH_RECORDS:
                return lines[::-1][: MAX_BATCH_RECORDS + 1]
            tail_bytes *= 4


@contextmanager
def _translate_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SinkDownError(error.strerror or str(error)) from None
