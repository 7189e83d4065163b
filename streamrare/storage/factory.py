"""Selects the store for the setting `state`."""

from pathlib import Path

from streamrare.common.errors import ConfigError
from streamrare.storage.store import MemoryStore, StateStore


def open_store(directory: str | None) -> StateStore:
    """Open the store in `directory`, or a `MemoryStore` for None.

    Raise ConfigError for a URL, and StateError if the directory is locked or corrupt.
    """
    if directory is None:
        return MemoryStore()
    if "://" in directory:
        raise ConfigError("state: only a run on Ray keeps its state at a URL; name a directory")
    from streamrare.storage.disk_store import DiskStore  # A run without state needs no SQLite.

    return DiskStore(Path(directory).expanduser())
