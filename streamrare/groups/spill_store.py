"""Storage for the snapshots of groups that are evicted from memory."""

import weakref
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, Protocol

import lz4.frame  # type: ignore[import-untyped]

from streamrare.common.errors import LimitError

if TYPE_CHECKING:
    from sqlite3 import Connection


class SpillStore(Protocol):
    """A store of byte strings under integer spill ids."""

    is_durable: ClassVar[bool]
    """Whether spill ids are valid after a restart, so that a snapshot needs only the ids."""

    def put(self, data: bytes) -> int:
        """Store `data`, and return its spill id."""

    def get(self, spill_id: int) -> bytes:
        """Return the data that is stored under `spill_id`."""

    def delete(self, spill_id: int) -> None:
        """Delete the data that is stored under `spill_id`."""


class TemporarySpillStore:
    """A spill store in a temporary SQLite database, which is deleted when the process exits."""

    is_durable: ClassVar[bool] = False

    @cached_property
    def _connection(self) -> Connection:
        import sqlite3  # Most runs never spill.

        connection = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        weakref.finalize(self, connection.close)
        connection.executescript("PRAGMA journal_mode = OFF; CREATE TABLE snapshots (data BLOB)")
        return connection

    def put(self, data: bytes) -> int:
        import sqlite3

        try:
            cursor = self._connection.execute(
                "INSERT INTO snapshots VALUES (?)", [lz4.frame.compress(data)]
            )
        except sqlite3.Error as error:
            raise LimitError(
                f"cannot spill an evicted group to disk: {error}; free some space in TMPDIR, "
                "or use --state"
            ) from None
        return cursor.lastrowid or 0

    def get(self, spill_id: int) -> bytes:
        [(data,)] = self._connection.execute(
            "SELECT data FROM snapshots WHERE rowid = ?", [spill_id]
        )
        return bytes(lz4.frame.decompress(data))

    def delete(self, spill_id: int) -> None:
        self._connection.execute("DELETE FROM snapshots WHERE rowid = ?", [spill_id])
