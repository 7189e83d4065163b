"""Standard input and named pipes, which cannot be replayed and so have no cursor."""

import os
import select
import sys
from collections.abc import Iterator

from streamrare.common.errors import InputError
from streamrare.common.records import Batch
from streamrare.sources.file.stalls import TextSource
from streamrare.sources.file.text_reader import TextReader
from streamrare.sources.formats import ParseOptions, detect_format_from_name
from streamrare.sources.source import BATCH_BYTES, IDLE_SECONDS


class PipeSource(TextSource):
    """Reads the pipe at `location`, or standard input if that is `-`."""

    def __init__(self, location: str, options: ParseOptions) -> None:
        super().__init__()
        self._name = "stdin" if location == "-" else location
        self._reader = TextReader(self._name, options, detect_format_from_name(location))
        self._file_descriptor = (
            os.dup(sys.stdin.fileno()) if location == "-" else os.open(location, os.O_RDONLY)
        )

    def __iter__(self) -> Iterator[Batch]:
        while (data := self._read_available()) != b"":
            batches = self._reader.feed(data) if data else iter(())
            yield next(batches, Batch((), ()))
            yield from batches
            self._stall_detector.check_reader(self._reader)
        yield from self._reader.finish()

    def close(self) -> None:
        os.close(self._file_descriptor)

    def _read_available(self) -> bytes | None:
        """Return the available bytes: None after IDLE_SECONDS without any, and b"" at the end."""
        try:
            readable, _, _ = select.select([self._file_descriptor], [], [], IDLE_SECONDS)
            return os.read(self._file_descriptor, BATCH_BYTES) if readable else None
        except OSError as error:
            raise InputError(f"{self._name}: {error.strerror}") from None
