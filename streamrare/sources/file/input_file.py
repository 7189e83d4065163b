"""An open input file, plain or gzipped, and the files that log rotation creates from it."""

import gzip
import io
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamrare.common.errors import InputError
from streamrare.sources.file.read_position import EDGE_BYTES, ContentFingerprint, FileCursor

MAX_GZIP_RATIO = 500
UNCHECKED_GZIP_BYTES = 32 << 20
"""MAX_GZIP_RATIO applies only after this many decompressed bytes."""
GZIP_READ_BYTES = 16 << 10


def is_gzipped(path: Path) -> bool:
    """Return whether the name of `path` ends in `.gz`."""
    return path.suffix.lower() == ".gz"


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert an I/O or gzip error from reading `path` into a one-line InputError."""
    try:
        yield
    except EOFError:
        raise InputError(f"{path}: the gzip data is truncated") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path}: not gzip data, or damaged ({error})") from None
    except OSError as error:
        raise InputError(f"{error.filename or path}: {error.strerror}") from None


class _CompressedFile(io.FileIO):
    """Limits the read-ahead of `gzip`, so that the file offset shows what has been decompressed."""

    def read(self, size: int | None = GZIP_READ_BYTES, /) -> bytes:
        return super().read(min(size or 0, GZIP_READ_BYTES))


class InputFile:
    """A readable file, decompressed if it is gzipped. Offsets count decompressed bytes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = _CompressedFile(str(path)) if is_gzipped(path) else io.FileIO(str(path))
        self._stream = gzip.GzipFile(fileobj=self._file) if is_gzipped(path) else self._file

    def close(self) -> None:
        self._stream.close()
        self._file.close()

    def stat(self) -> os.stat_result:
        return os.fstat(self._stream.fileno())

    def get_read_fraction(self) -> float:
        """Return the fraction of the bytes on disk that has been read."""
        size = self.stat().st_size
        return min(1.0, self._file.tell() / size) if size else 1.0

    def read(self, size: int) -> bytes:
        """Return up to `size` bytes. Raises InputError on a read error or a decompression bomb."""
        with translate_read_errors(self.path):
            data = self._stream.read(size)
        if is_gzipped(self.path) and self._exceeds_gzip_ratio():
            raise InputError(
                f"{self.path}: it decompresses to over {MAX_GZIP_RATIO} times its size, which is"
                " implausible for events; if the file is valid, pipe it through zcat"
            )
        return data

    def _exceeds_gzip_ratio(self) -> bool:
        return self._stream.tell() > max(UNCHECKED_GZIP_BYTES, MAX_GZIP_RATIO * self._file.tell())

    def seek_to_cursor(self, saved_cursor: FileCursor) -> ContentFingerprint | None:
        """Seek to `saved_cursor`, and return the fingerprint of the content before it.

        Returns None if the cursor belongs to another file.
        """
        with translate_read_errors(self.path):
            fingerprint = self._read_fingerprint(saved_cursor.offset)
        return fingerprint if fingerprint.compute_hash() == saved_cursor.content_hash else None

    def was_truncated(self, offset: int, fingerprint: ContentFingerprint) -> bool:
        """Return whether the content before `offset` was lost, even if the file has regrown."""
        if is_gzipped(self.path):
            return False
        read_offset = self._stream.tell()
        is_intact = (
            self.stat().st_size >= read_offset and self._read_fingerprint(offset) == fingerprint
        )
        self._stream.seek(read_offset)
        return not is_intact

    def _read_fingerprint(self, offset: int) -> ContentFingerprint:
        size = min(offset, EDGE_BYTES)
        self._stream.seek(0)
        head = self._stream.read(size)
        self._stream.seek(offset - size)
        return ContentFingerprint(head, self._stream.read(size))


def list_rotated_files(path: Path) -> dict[Path, os.stat_result]:
    """Return the rotated copies of `path` with their status, oldest first.

    They are named like `a.log.1`, `a.log-20270102.gz` or `a-2027-01-02.log`.
    """
    name, stem, suffix = map(re.escape, (path.name, path.stem, path.suffix))
    pattern = re.compile(rf"({name}[-._]\d[-._\dT]*|{stem}[-._]\d[-._\dT]{{7,}}{suffix})(\.gz)?")
    rotated_files = {}
    for candidate in path.parent.iterdir():
        if pattern.fullmatch(candidate.name) and candidate.is_file():
            is_incomplete = is_gzipped(candidate) and candidate.with_suffix("").exists()
            with suppress(FileNotFoundError):  # A rotation may be in progress.
                if not is_incomplete:
                    rotated_files[candidate] = candidate.stat()
    return dict(sorted(rotated_files.items(), key=lambda entry: entry[1].st_mtime_ns))
