"""Numbered checkpoint files on a file system that all nodes share. They need no lock.

A file is immutable, and is named by its input offset. Every incarnation of a worker computes the
same state at an offset, so a zombie does no harm: its checkpoints are correct, and it deletes only
older ones.
"""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import lz4.frame  # type: ignore[import-untyped]
import msgspec
from pyarrow import ArrowException, fs

from streamrare.cluster.actors import ClusterError
from streamrare.common.errors import ConfigError
from streamrare.storage.database import StateError, compress_blob

log = logging.getLogger(__name__)

CHECKPOINT_SUFFIX = ".checkpoint"
TEMPORARY_SUFFIX = ".draft"


class TransientAccessError(ClusterError):
    """The shared file system or the brokers are unavailable now, but may recover."""


class CheckpointDirectory[T]:
    """Checkpoints of `value_type`, in the subdirectory `names` of the path or URL `location`."""

    def __init__(self, value_type: type[T], location: str, *names: str) -> None:
        self._value_type, self._location = value_type, location
        try:
            is_url = "://" in location
            file_system, root = fs.FileSystem.from_uri(location if is_url else Path(location))
        except (OSError, ArrowException) as error:
            raise ConfigError(f"state {location}: {error}") from None
        self._file_system = file_system
        self._directory = "/".join((root.rstrip("/"), *map(_escape_name, names)))

    def load(self) -> T | None:
        """Return the latest intact checkpoint, or None. Raise StateError if all are damaged."""
        with self._translate_errors():
            paths = [path for path in self._list_paths() if path.endswith(CHECKPOINT_SUFFIX)]
            for path in reversed(paths):
                with self._file_system.open_input_stream(path) as file:
                    data = file.read()
                try:
                    return msgspec.msgpack.decode(lz4.frame.decompress(data), type=self._value_type)
                except RuntimeError, MemoryError, msgspec.DecodeError:
                    log.warning("checkpoint %s is damaged", path)
        if paths:
            raise StateError(
                f"state {self._location}: every checkpoint in {self._directory} is damaged or from"
                " a later version; move that directory away to relearn the state from Kafka"
            )
        return None

    def save(self, number: int, value: T) -> None:
        """Write checkpoint `number`. Keep one older file, as a crash may lose the newest."""
        stem = f"{self._directory}/{number:020}-{time.time_ns():020}-{uuid.uuid4().hex[:8]}"
        with self._translate_errors():
            if isinstance(self._file_system, fs.LocalFileSystem):
                Path(self._directory).mkdir(0o700, parents=True, exist_ok=True)
            else:
                self._file_system.create_dir(self._directory)
            with self._file_system.open_output_stream(stem + TEMPORARY_SUFFIX) as file:
                file.write(compress_blob(msgspec.msgpack.encode(value)))
            self._file_system.move(stem + TEMPORARY_SUFFIX, stem + CHECKPOINT_SUFFIX)
            older_paths = [path for path in self._list_paths() if path < stem]
            complete_paths = (path for path in older_paths if path.endswith(CHECKPOINT_SUFFIX))
            previous_path = max(complete_paths, default=None)
            for path in set(older_paths) - {previous_path}:
                with suppress(FileNotFoundError):
                    self._file_system.delete_file(path)

    def _list_paths(self) -> list[str]:
        selector = fs.FileSelector(self._directory, allow_not_found=True)
        paths = (info.path for info in self._file_system.get_file_info(selector))
        return sorted(p for p in paths if p.endswith((CHECKPOINT_SUFFIX, TEMPORARY_SUFFIX)))

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ArrowException) as error:
            raise TransientAccessError(f"state {self._location}: {error}") from None


def _escape_name(name: str) -> str:
    """Percent-encode `name` and any leading dot, so that it is one visible path component."""
    escaped = quote(name, safe="")
    return f"%2E{escaped[1:]}" if name.startswith(".") else escaped
