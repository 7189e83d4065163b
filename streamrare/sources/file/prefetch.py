"""Read a large file in a child process, so that decoding runs on another core."""

import gc
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from streamrare.common.errors import InputError
from streamrare.common.records import Batch
from streamrare.sources.child_process import ChildProcess, ChildProcessFailedError, PipeChannel
from streamrare.sources.file.input_file import translate_read_errors
from streamrare.sources.file.source import FileSource
from streamrare.sources.formats import ParseOptions
from streamrare.sources.source import Source

MIN_PREFETCH_BYTES = 4 << 20
BATCH_LINES = 16_384
"""Large, because each batch has a fixed cost and latency does not matter for a complete file."""


def should_prefetch(path: Path) -> bool:
    """Return whether `path` is large enough for a child process, and a second core exists."""
    size = path.stat().st_size * (8 if path.suffix == ".gz" else 1)
    return size >= MIN_PREFETCH_BYTES and (os.cpu_count() or 1) > 1


class PrefetchingFileSource(Source):
    """A FileSource in a child process. Batches arrive encoded; the pipe bounds the read-ahead."""

    def __init__(self, path: Path, options: ParseOptions, cursor: Any) -> None:
        super().__init__()
        self._path = path
        self._fraction: float | None = 0.0
        self._child = ChildProcess(_run_reader_process, path, options, cursor)
        self.problems = self._child.problems

    def __iter__(self) -> Iterator[Batch]:
        try:
            while message := self._child.receive():
                batch, self._fraction = message
                yield batch
        except ChildProcessFailedError as error:
            raise InputError(f"{self._path}: its reader process {error}") from None

    @property
    def fraction(self) -> float | None:
        return self._fraction

    def close(self) -> None:
        self._child.close()


def _run_reader_process(
    parent: PipeChannel, path: Path, options: ParseOptions, cursor: Any
) -> None:
    """Send `parent` a (batch, fraction read) pair for each batch of `path`, and then None."""
    from streamrare.encoding.batch_encoder import BatchEncoder  # It imports numpy.
    from streamrare.sources.batching import encode_batch

    encoder = BatchEncoder()
    gc.disable()  # Batches contain no reference cycles.
    with (
        translate_read_errors(path),
        FileSource(path, options, False, cursor, BATCH_LINES) as source,
    ):
        for batch in source:
            parent.send((encode_batch(batch, encoder), source.fraction))
    parent.send(None)
