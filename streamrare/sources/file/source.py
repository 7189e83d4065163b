"""A file, read once or followed, and resumed through rotation and truncation."""

import os
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from streamrare.common.errors import InputError
from streamrare.common.records import Batch
from streamrare.sources.file.input_file import (
    InputFile,
    is_gzipped,
    list_rotated_files,
    translate_read_errors,
)
from streamrare.sources.file.read_position import FileCursor
from streamrare.sources.file.stalls import FILE_MISSING, FILE_UNREADABLE, TextSource
from streamrare.sources.file.text_reader import TextReader
from streamrare.sources.formats import ParseOptions, detect_format_from_name
from streamrare.sources.source import BATCH_BYTES, BATCH_RECORDS, IDLE_SECONDS, log


class FileSource(TextSource):
    """Reads the text file `path` after `cursor`, and with `follow` waits for appended data."""

    def __init__(
        self,
        path: Path,
        options: ParseOptions,
        follow: bool,
        cursor: Any,
        batch_lines: int = BATCH_RECORDS,
    ) -> None:
        super().__init__()
        self._batch_lines = batch_lines
        self._batch_bytes = BATCH_BYTES * max(1, batch_lines // BATCH_RECORDS)
        if follow and is_gzipped(path):
            raise InputError(f"{path}: a gzipped file cannot be followed; omit --follow")
        self._path = path
        self._options = options
        self._format_from_name = detect_format_from_name(str(path))
        self._follow = follow
        self._is_at_end = False
        saved_cursor = self._load_cursor(cursor, FileCursor)
        self._cursor = cursor if saved_cursor else None
        self._file, self._reader = (
            self._open_at_cursor(saved_cursor) if saved_cursor else self._open_file(path)
        )
        self._fraction = self._file.get_read_fraction() if saved_cursor else 0.0

    def __iter__(self) -> Iterator[Batch]:
        with translate_read_errors(self._path):
            for batch in self._iter_batches():
                self._cursor, self._fraction = batch.cursor, self._file.get_read_fraction()
                yield batch

    def close(self) -> None:
        self._file.close()

    @property
    def lag(self) -> int:
        if self._is_at_end:
            return 0
        position = self._reader.read_position
        unread_bytes = self._file.stat().st_size - position.offset
        record_count = max(position.line_number, position.record_count)
        return max(1, unread_bytes * record_count // max(position.offset, 1))

    @property
    def fraction(self) -> float | None:
        return None if self._follow else self._fraction

    def _iter_batches(self) -> Iterator[Batch]:
        while True:
            file, reader = self._file, self._reader
            data, successor = file.read(self._batch_bytes), None
            if not data and (self._follow or file.path != self._path):
                successor = self._poll_successor() if self._follow else self._find_successor()
                # The writer may have appended to this file before it switched files.
                data = file.read(self._batch_bytes)
            self._is_at_end = not data and not successor
            position = reader.read_position
            if self._follow and file.was_truncated(position.offset, position.fingerprint):
                self._switch_file(*self._open_at_cursor(position.to_cursor()))
            elif data:
                yield from reader.feed(data)
            elif successor:
                yield from self._advance_to_successor(successor)
            elif self._follow:
                yield Batch((), (), cursor=self._cursor)
                time.sleep(IDLE_SECONDS)
            else:
                yield from reader.finish()
                return
            if self._follow:
                self._stall_detector.check_reader(self._reader)

    def _poll_successor(self) -> Path | None:
        """Return the next file if it exists and can be opened.

        Track a missing or unreadable file.
        """
        successor = None
        try:
            if successor := self._find_successor():
                InputFile(successor).close()
            self._path.stat()
        except FileNotFoundError as error:
            message = f"{self._path} was deleted or moved away; waiting for it to be created again"
            self._stall_detector.set_condition(FILE_MISSING, message)
            return None if error.filename == str(successor) else successor
        except OSError as error:
            message = f"{error.filename or self._path}: {error.strerror}; retrying"
            self._stall_detector.set_condition(FILE_UNREADABLE, message)
            return None
        self._stall_detector.clear_condition(FILE_MISSING)
        self._stall_detector.clear_condition(FILE_UNREADABLE)
        return successor

    def _advance_to_successor(self, successor: Path) -> Iterator[Batch]:
        """Switch to `successor`. Flush the open file first, unless `successor` is its copy."""
        saved_cursor = self._reader.read_position.to_cursor()
        if self._file.stat().st_nlink == 0 and _matches_cursor(successor, saved_cursor):
            # The file was replaced with a longer copy, as rsync does.
            self._switch_file(*self._open_at_cursor(saved_cursor))
        else:
            yield from self._reader.finish()
            log.info("%s was rotated; continuing with %s", self._path, successor)
            self._switch_file(*self._open_file(successor))

    def _open_file(self, path: Path) -> tuple[InputFile, TextReader]:
        file = InputFile(path)
        name = os.fsencode(path).decode(errors="replace")  # It must be valid in JSON.
        inode = file.stat().st_ino
        return file, TextReader(
            name, self._options, self._format_from_name, inode, self._batch_lines
        )

    def _switch_file(self, file: InputFile, reader: TextReader) -> None:
        self._file.close()
        self._file, self._reader = file, reader

    def _open_at_cursor(self, saved_cursor: FileCursor) -> tuple[InputFile, TextReader]:
        """Open and seek the file that `saved_cursor` belongs to, even if it has been rotated.

        If no file matches, report it and open the path from its start.
        """
        paths = filter(Path.exists, [self._path, *reversed(list_rotated_files(self._path))])
        for path in sorted(paths, key=lambda path: path.stat().st_ino != saved_cursor.inode):
            file, reader = self._open_file(path)
            with suppress(InputError):  # A corrupt archive cannot be the cursor's file.
                if fingerprint := file.seek_to_cursor(saved_cursor):
                    reader.resume(saved_cursor, fingerprint)
                    return file, reader
            file.close()
        self._report_problem(
            "file_replaced",
            f"{self._path} was truncated or replaced after line {saved_cursor.line - 1:,} was"
            " read; reading it from the start",
        )
        return self._open_file(self._path)

    def _find_successor(self) -> Path | None:
        """Return the file written after the open one, or None if the writer has not switched."""
        open_stat = self._file.stat()
        path_stat = None
        with suppress(FileNotFoundError):
            path_stat = self._path.stat()
        if path_stat and os.path.samestat(path_stat, open_stat):
            return None
        cursor = self._reader.read_position.to_cursor()
        for path, rotated_stat in list_rotated_files(self._path).items():
            if rotated_stat.st_mtime_ns > open_stat.st_mtime_ns and not _matches_cursor(
                path, cursor
            ):
                return path
        return self._path if path_stat and path_stat.st_size else None


def _matches_cursor(path: Path, saved_cursor: FileCursor) -> bool:
    """Return whether `path` starts with the content that was read up to `saved_cursor`."""
    with closing(InputFile(path)) as file:
        return saved_cursor.offset > 0 and file.seek_to_cursor(saved_cursor) is not None
