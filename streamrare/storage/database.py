"""The SQLite database of a state directory: private, locked, versioned and checksummed."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import lz4.frame  # type: ignore[import-untyped]
import msgspec

from streamrare.common.errors import StreamrareError
from streamrare.common.serialization import deserialize_state, serialize_state
from streamrare.migrations import STATE_FORMAT, describe_unsupported_format, format_3

DATABASE_FILE = "state.sqlite"
APPLICATION_ID = int.from_bytes(b"rare")
TABLES = """
    CREATE TABLE facts (name TEXT PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE chunks (snapshot INTEGER, number INTEGER, data BLOB NOT NULL,
                         PRIMARY KEY (snapshot, number));
    CREATE TABLE batches (number INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE outbox (number INTEGER PRIMARY KEY, data BLOB NOT NULL);
    CREATE TABLE groups (ticket INTEGER PRIMARY KEY, data BLOB NOT NULL);
"""
"""The same in formats 3 and 4, and compared with an existing file's as text. `facts` holds small
JSON values by name. Every `data` is an LZ4 frame with a checksum."""
SINK_PROGRESS_PREFIX = "sink "
"""Followed by a sink's label, it is the name of that sink's `SinkProgress`."""
PAGE_BYTES = 16 << 10
WAL_CHECKPOINT_BYTES = 1 << 20
"""From this size, the write-ahead log (WAL) is checkpointed in the background. Commits wait."""
MAX_WAL_BYTES = 32 << 20
"""From this size, any commit checkpoints the WAL."""
_WRITE_VERSION_OFFSET = 18
_SCHEMA_QUERY = "SELECT type, name, tbl_name, sql FROM sqlite_master ORDER BY name"


class StateError(StreamrareError):
    """The state directory cannot be used."""


def compress_blob(data: bytes | memoryview) -> bytes:
    """Return `data` as an LZ4 frame with the checksum that `decompress_blob` verifies."""
    blob: bytes = lz4.frame.compress(
        data, block_size=lz4.frame.BLOCKSIZE_MAX4MB, content_checksum=True
    )
    return blob


class StateDatabase:
    """One connection that threads share under a lock, so every transaction must be short.

    A commit survives a crash of the process, and does not wait for the disk. `sync` and
    `checkpoint_wal` do wait, so the processing loop should not call them. Every method raises
    StateError, with a remedy, for an error of SQLite or of the file system.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._connection_lock = threading.RLock()
        self._wal_path = directory / f"{DATABASE_FILE}-wal"
        with self._translate_errors(), ExitStack() as resources:
            directory.mkdir(0o700, parents=True, exist_ok=True)
            if not any(directory.iterdir()):  # Keep the mode of one that has other files.
                with suppress(PermissionError):
                    directory.chmod(0o700)
            resources.callback(os.close, self._lock_directory())
            path = directory / DATABASE_FILE
            if not path.exists():
                self._create_file(path)
            self._check_file(path)
            self._connection = resources.enter_context(closing(_connect(path)))
            self._check_and_migrate()
            self._resources = resources.pop_all()

    def close(self) -> None:
        """Close the connection and unlock the directory."""
        with self._connection_lock:
            self._resources.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Run the body in a write transaction, which is rolled back on an exception."""
        with self._connection_lock, self._translate_errors(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield

    def sync(self) -> None:
        """Make all commits so far survive a power failure, as `synchronous = FULL` would."""
        with self._translate_errors(), self._wal_path.open("rb") as wal_file:
            os.fsync(wal_file.fileno())

    @property
    def needs_wal_checkpoint(self) -> bool:
        with self._translate_errors():
            return self._wal_path.stat().st_size > WAL_CHECKPOINT_BYTES

    def checkpoint_wal(self) -> None:
        """Checkpoint the WAL, so that the next commit can restart it.

        This uses the shared connection: before 3.51.3, SQLite can corrupt a database that one
        connection checkpoints while another commits. The WAL is synced first, without the lock.
        """
        self.sync()
        self.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def erase_deleted_data(self) -> None:
        """Rebuild the file and truncate the WAL, whose unused parts still have deleted data."""
        self.execute("VACUUM")
        self.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def execute(self, statement: str, *parameters: Any) -> list[Any]:
        """Execute `statement` with `parameters`, and return all result rows."""
        with self._connection_lock, self._translate_errors():
            return self._connection.execute(statement, parameters).fetchall()

    def get[T](self, name: str, value_type: type[T]) -> T | None:
        """Return the value stored under `name` as `value_type`, or None."""
        rows = self.execute("SELECT data FROM facts WHERE name = ?", name)
        return self.decode_blob(rows[0][0], value_type) if rows else None

    def get_all[T](self, prefix: str, value_type: type[T]) -> list[T]:
        """Return the values whose names begin with `prefix`, as `value_type`."""
        rows = self.execute("SELECT data FROM facts WHERE name GLOB ?", f"{prefix}*")
        return [self.decode_blob(blob, value_type) for (blob,) in rows]

    def list_names(self, prefix: str) -> list[str]:
        """Return the names that begin with `prefix`, of the values that `put` has stored."""
        rows = self.execute("SELECT name FROM facts WHERE name GLOB ?", f"{prefix}*")
        return [name for (name,) in rows]

    def put(self, name: str, value: object) -> None:
        """Store `value` as JSON under `name`."""
        self.execute(
            "REPLACE INTO facts VALUES (?, ?)", name, compress_blob(msgspec.json.encode(value))
        )

    def delete(self, name: str) -> None:
        """Delete the value stored under `name`."""
        self.execute("DELETE FROM facts WHERE name = ?", name)

    def decompress_blob(self, blob: bytes) -> bytes:
        """Invert `compress_blob`, and verify the checksum."""
        try:
            data: bytes = lz4.frame.decompress(blob)
        except RuntimeError, TypeError, MemoryError:
            raise self.build_corruption_error("a checksum does not match") from None
        return data

    def decode_blob[T](self, blob: bytes, value_type: type[T]) -> T:
        """Decompress `blob` and decode its JSON as `value_type`."""
        try:
            return msgspec.json.decode(self.decompress_blob(blob), type=value_type)
        except msgspec.DecodeError as error:
            raise self.build_corruption_error(str(error)) from None

    def build_corruption_error(self, detail: str) -> StateError:
        """Return the error for a corrupt state, with `detail` as the cause."""
        return self._build_error(
            f"it is damaged ({detail}); restore it from a backup, "
            "or move it away to start with a new state"
        )

    def _lock_directory(self) -> int:
        """Lock the directory exclusively, and return the file descriptor of the lock."""
        descriptor = os.open(self.directory / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise self._build_error(
                "another process is using it; stop that, or choose another"
            ) from None
        return descriptor

    def _create_file(self, path: Path) -> None:
        """Create the database under a temporary name, so that `path` is never incomplete."""
        if self._wal_path.exists():
            raise self.build_corruption_error(f"{DATABASE_FILE} is missing")
        temporary_path = path.with_suffix(".new")
        temporary_path.unlink(missing_ok=True)
        temporary_path.touch(0o600)  # SQLite gives its other files the same mode.
        with closing(_connect(temporary_path)) as connection:
            connection.executescript(
                f"PRAGMA page_size = {PAGE_BYTES}; PRAGMA journal_mode = MEMORY;"
                f"PRAGMA application_id = {APPLICATION_ID};"
                f"BEGIN; {TABLES} PRAGMA user_version = {STATE_FORMAT}; COMMIT"
            )
        temporary_path.rename(path)

    def _check_file(self, path: Path) -> None:
        """Reject a corrupt file that SQLite would treat as new, read-only or complete."""
        with path.open("rb") as file:
            header = file.read(_WRITE_VERSION_OFFSET + 1)
        size = path.stat().st_size
        # A crash during a checkpoint may leave a partial page, of which the WAL has a copy.
        if size < PAGE_BYTES or (size % PAGE_BYTES and not self._wal_path.exists()):
            raise self.build_corruption_error(f"{DATABASE_FILE} is truncated")
        if header[_WRITE_VERSION_OFFSET] not in (1, 2):
            raise self.build_corruption_error(f"{DATABASE_FILE} has an invalid header")

    def _check_and_migrate(self) -> None:
        # Closing would otherwise checkpoint the WAL into a file that is rejected.
        self._connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, True)
        [(application_id,)] = self.execute("PRAGMA application_id")
        [(stored_format,)] = self.execute("PRAGMA user_version")
        if application_id != APPLICATION_ID or stored_format < 1:
            raise self.build_corruption_error(f"{DATABASE_FILE} was not written by streamrare")
        # `quick_check` does not compare indexes with their tables. These indexes are small.
        if self.execute("PRAGMA integrity_check(1)") != [("ok",)]:
            raise self.build_corruption_error("SQLite's integrity check fails")
        if problem := describe_unsupported_format(stored_format):
            raise self._build_error(
                f"it {problem}. If no other version wrote it, it is damaged; restore a backup"
            )
        if self.execute(_SCHEMA_QUERY) != _build_expected_schema():
            raise self.build_corruption_error(f"its tables are not those of format {stored_format}")
        self._connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, False)
        self._connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST;"
            f"PRAGMA journal_size_limit = {WAL_CHECKPOINT_BYTES};"
            f"PRAGMA wal_autocheckpoint = {MAX_WAL_BYTES // PAGE_BYTES}"
        )
        if stored_format == 3:
            self._migrate_from_format_3()

    def _migrate_from_format_3(self) -> None:
        """Convert the sinks' progress and the batch log. Snapshots are converted when loaded."""
        with self.transaction():
            for name in self.list_names(SINK_PROGRESS_PREFIX):
                progress = self.get(name, dict) or {}
                format_3.migrate_sink_progress(progress)
                self.put(name, progress)
            for (number,) in self.execute("SELECT number FROM batches"):
                [(blob,)] = self.execute("SELECT data FROM batches WHERE number = ?", number)
                entry = deserialize_state(self.decompress_blob(blob))
                format_3.migrate_logged_batch(entry)
                blob = compress_blob(serialize_state(entry))
                self.execute("UPDATE batches SET data = ? WHERE number = ?", blob, number)
            self.execute("PRAGMA user_version = 4")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except FileExistsError:
            raise self._build_error("it is a file; name a directory") from None
        except OSError as error:
            raise self._build_error(error.strerror or str(error)) from None
        except UnicodeDecodeError:  # SQLite's error message quotes corrupt bytes.
            raise self.build_corruption_error("its schema is unreadable") from None
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", None)
            # The sqlite3 module gives no code for a stored text that is not UTF-8.
            if code is None and isinstance(error, sqlite3.OperationalError):
                raise self.build_corruption_error("a text is not UTF-8") from None
            if code == sqlite3.SQLITE_IOERR_SHORT_READ:
                raise self.build_corruption_error(f"{DATABASE_FILE} is truncated") from None
            if code in (sqlite3.SQLITE_IOERR_READ, sqlite3.SQLITE_IOERR_CORRUPTFS):
                raise self.build_corruption_error("the disk cannot read it") from None
            match (code or 0) & 0xFF:
                case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB | sqlite3.SQLITE_ERROR:
                    raise self.build_corruption_error(str(error)) from None
                case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                    remedy = "free some space or repair the disk, then start again; nothing is lost"
                    raise self._build_error(f"{error}; {remedy}") from None
            raise self._build_error(str(error)) from None

    def _build_error(self, problem: str) -> StateError:
        return StateError(f"state {self.directory}: {problem}")


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, isolation_level=None, check_same_thread=False)


def _build_expected_schema() -> list[Any]:
    """Return the result of `_SCHEMA_QUERY` for an intact database."""
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript(TABLES)
        return connection.execute(_SCHEMA_QUERY).fetchall()
