"""The `SpillStore` of a state directory, which holds one immutable snapshot per row."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import ClassVar

from streamrare.storage.database import StateDatabase, compress_blob


class DiskSpillStore:
    """Snapshots of groups by spill id, which is the column `ticket` of the table `groups`.

    A row that the monitor's snapshot may refer to is kept until a later snapshot is committed.
    """

    is_durable: ClassVar[bool] = True

    def __init__(self, database: StateDatabase) -> None:
        self._database = database
        [(last_id,)] = database.execute("SELECT coalesce(max(ticket), 0) FROM groups")
        self._last_id: int = last_id
        self._last_pinned_id = self._last_id

    def put(self, data: bytes, /) -> int:
        """Store `data` and return its spill id."""
        spill_id = self._last_id + 1
        self._database.execute("INSERT INTO groups VALUES (?, ?)", spill_id, compress_blob(data))
        self._last_id = spill_id
        return spill_id

    def get(self, spill_id: int, /) -> bytes:
        """Return the data of `spill_id`. Raise StateError if it is missing or corrupt."""
        rows = self._database.execute("SELECT data FROM groups WHERE ticket = ?", spill_id)
        if not rows:
            raise self._database.build_corruption_error("a group is missing")
        return self._database.decompress_blob(rows[0][0])

    def delete(self, spill_id: int, /) -> None:
        """Delete the row of `spill_id` now, unless a snapshot may refer to it."""
        if spill_id > self._last_pinned_id:
            self._delete_row(spill_id)

    def verify_ids(self, spill_ids: Iterable[int]) -> None:
        """Raise StateError unless all of `spill_ids` are stored."""
        if set(spill_ids) - set(self._list_ids(self._last_id)):
            raise self._database.build_corruption_error("a group is missing")

    def pin_ids(self, spill_ids: Iterable[int]) -> Callable[[], None]:
        """Protect `spill_ids` for a new snapshot of the monitor.

        Return a function that deletes all other existing rows. Call it after the commit.
        """
        self._last_pinned_id = self._last_id
        return partial(self._delete_unreferenced, set(spill_ids), self._last_id)

    def _delete_unreferenced(self, referenced_ids: set[int], max_id: int) -> None:
        for spill_id in self._list_ids(max_id):
            if spill_id not in referenced_ids:
                self._delete_row(spill_id)

    def _list_ids(self, max_id: int) -> list[int]:
        rows = self._database.execute("SELECT ticket FROM groups WHERE ticket <= ?", max_id)
        return [spill_id for (spill_id,) in rows]

    def _delete_row(self, spill_id: int) -> None:
        self._database.execute("DELETE FROM groups WHERE ticket = ?", spill_id)
