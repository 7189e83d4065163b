"""numba's on-disk cache, under a directory that is keyed by a hash of the package's source.

numba checks only a kernel's own file, so it would load stale copies of the kernels and constants
from other files. It also neither locks nor verifies its files, and loading one executes it. So
each kernel has an *entry*, a directory that is locked while in use and has a checksum.
"""

import logging
import os
import shutil
import stat
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

import llvmlite
import numba
import numpy as np
from numba import config
from numba.core import event
from xxhash import xxh3_128

log = logging.getLogger("streamrare")

INSTALL_CACHE_DIRECTORY = Path(__file__).with_name("__pycache__")
"""Whoever can write here can modify the package itself, so it needs no ownership check."""
CHECKSUM_FILE = "checksum"
MAX_OTHER_VERSIONS = 4
IS_POSIX = os.name == "posix"
USER_ID = os.geteuid() if IS_POSIX else 0


def compute_cache_key(package_directory: Path) -> str:
    """Return a hash of the source in `package_directory`, the toolchain and numba's settings."""
    versions = sys.version, numba.__version__, llvmlite.__version__, np.__version__
    key = xxh3_128(repr((versions, config.BOUNDSCHECK, int(config.OPT))).encode())
    for path in sorted(package_directory.rglob("*.py")):
        key.update(path.read_bytes())
    return key.hexdigest()


CACHE_KEY = compute_cache_key(Path(__file__).parents[1])
_thread_lock = threading.RLock()
_locked_entries: set[Path] = set()


def compile_cached(function: Callable[..., Any], **options: Any) -> Any:
    """Like `numba.njit(function, cache=True, **options)`, with the cache of this module."""
    if config.DISABLE_JIT:
        return function
    dispatcher = numba.njit(function, **options)
    load_or_compile = dispatcher.compile

    def compile_signature(signature: Any) -> Any:
        if signature in dispatcher.overloads:
            return load_or_compile(signature)
        with (
            _thread_lock,
            open_entry(f"{function.__module__}.{function.__qualname__}") as entry,
            event.install_listener("numba:compile", _CompilationListener()),
        ):
            if entry:
                EntryLocator.enable_caching(dispatcher, entry)
            try:
                return load_or_compile(signature)
            except OSError:  # It is compiled, but the entry is read-only or the disk is full.
                return load_or_compile(signature)
            finally:
                if entry and dispatcher.stats.cache_misses[signature]:
                    write_checksum(entry)

    dispatcher.compile = compile_signature
    return dispatcher


class EntryLocator:
    """A locator for NUMBA_CACHE_LOCATOR_CLASSES. numba's own reject a read-only directory."""

    _next_entry: Path

    def __init__(self, entry: Path) -> None:
        self._entry = entry

    @classmethod
    def enable_caching(cls, dispatcher: Any, entry: Path) -> None:
        """Make `dispatcher` use `entry`, without changing the setting for other users of numba."""
        cls._next_entry, previous = entry, config.CACHE_LOCATOR_CLASSES
        config.CACHE_LOCATOR_CLASSES = f"{__name__}.{cls.__name__}"
        try:
            dispatcher.enable_caching()
        finally:
            config.CACHE_LOCATOR_CLASSES = previous

    @classmethod
    def from_function(cls, function: Any, source_path: str) -> Self:
        return cls(cls._next_entry)

    def get_cache_path(self) -> str:
        return str(self._entry)

    def ensure_cache_path(self) -> None:
        self._entry.mkdir(0o755, exist_ok=True)

    def get_source_stamp(self) -> str:
        return CACHE_KEY

    def get_disambiguator(self) -> str:
        return "0"


@contextmanager
def open_entry(name: str) -> Iterator[Path | None]:
    """Lock and yield the entry of kernel `name`: verified, or not yet existing. None if no cache.

    A missing or invalid entry is replaced with the one compiled at installation, if there is one.
    """
    installed = INSTALL_CACHE_DIRECTORY / CACHE_KEY / name
    fallback = installed if not config.CACHE_DIR and _is_valid(installed) else None
    if not (directory := find_writable_directory()):
        yield fallback
        return
    entry = directory / name
    if not (fallback or (entry / CHECKSUM_FILE).exists()):
        _log_compilation()  # Before waiting for another process that is compiling it.
    with _lock_entry(entry) as is_usable:
        if is_usable and not _is_valid(entry):
            shutil.rmtree(entry, ignore_errors=True)
            if fallback and fallback != entry:
                with suppress(OSError):
                    entry.mkdir(0o755)
                    for path in fallback.iterdir():
                        shutil.copyfile(path, entry / path.name)
                    write_checksum(entry)
            is_usable = _is_valid(entry) or not (fallback or os.path.lexists(entry))
        yield entry if is_usable else fallback


def write_checksum(entry: Path) -> None:
    """Mark `entry` as valid after a change. A failure only makes the next start recompile."""
    with suppress(OSError):
        (entry / CHECKSUM_FILE).write_bytes(_compute_checksum(entry))
        for path in entry.iterdir():
            path.chmod(0o644)


@cache
def find_writable_directory() -> Path | None:
    """Create and return the first trusted, writable directory for entries, or return None."""
    for root in _iter_candidate_roots():
        with suppress(OSError):
            mode = 0o755 if root == INSTALL_CACHE_DIRECTORY else 0o700
            root.mkdir(mode, parents=True, exist_ok=True)
            if _is_trusted(root) and _has_trusted_parents(root):
                directory = root / CACHE_KEY
                if not directory.exists():
                    _prune_versions(root)
                directory.mkdir(mode, exist_ok=True)
                tempfile.TemporaryFile(dir=directory).close()
                return directory
    return None


def _prune_versions(root: Path) -> None:
    """Delete all but the latest caches of other source versions under `root`."""
    directories = sorted(root.glob("[0-9a-f]" * len(CACHE_KEY)), key=os.path.getmtime)
    for directory in directories[:-MAX_OTHER_VERSIONS]:
        shutil.rmtree(directory, ignore_errors=True)


def _iter_candidate_roots() -> Iterator[Path]:
    if config.CACHE_DIR:
        yield Path(config.CACHE_DIR, f"streamrare-{USER_ID}").absolute()
    yield INSTALL_CACHE_DIRECTORY
    with suppress(RuntimeError):  # A service may have no home.
        cache_home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        yield cache_home.absolute() / "streamrare" / "compiled"
    with suppress(FileNotFoundError):
        yield Path(tempfile.gettempdir(), f"streamrare-{USER_ID}")


@contextmanager
def _lock_entry(entry: Path) -> Iterator[bool]:
    """Hold a reentrant inter-process lock on `entry`. Yield False if that is impossible.

    Without it, two processes can give one file name to the code of different signatures.
    """
    with ExitStack() as stack:
        if entry not in _locked_entries:
            with suppress(OSError):
                file = stack.enter_context(entry.with_name(f"{entry.name}.lock").open("a"))
                if IS_POSIX:
                    os.lockf(file.fileno(), os.F_LOCK, 0)
                _locked_entries.add(entry)
                stack.callback(_locked_entries.remove, entry)
        yield entry in _locked_entries


def _is_valid(entry: Path) -> bool:
    with suppress(OSError):
        if all(map(_is_trusted, [entry, *entry.iterdir()])):
            return (entry / CHECKSUM_FILE).read_bytes() == _compute_checksum(entry)
    return False


def _is_trusted(path: Path) -> bool:
    """Return whether only this user can write `path`. Windows has per-user directories."""
    if not IS_POSIX or path.is_relative_to(INSTALL_CACHE_DIRECTORY):
        return True
    status = path.lstat()
    return status.st_uid == USER_ID and not status.st_mode & 0o022


def _has_trusted_parents(root: Path) -> bool:
    """Return whether no other user can replace `root` between its verification and its use."""
    if not IS_POSIX or root == INSTALL_CACHE_DIRECTORY:
        return True
    return all(
        status.st_uid in (0, USER_ID)
        and (status.st_mode & stat.S_ISVTX or not status.st_mode & 0o022)
        for status in map(Path.stat, {*root.parents, *root.resolve().parents})
    )


def _compute_checksum(entry: Path) -> bytes:
    checksum = xxh3_128()
    for path in sorted(entry.iterdir()):
        if path.name != CHECKSUM_FILE:
            checksum.update(path.name.encode() + path.read_bytes())
    return checksum.digest()


class _CompilationListener(event.Listener):  # type: ignore[misc]
    def on_start(self, event: Any) -> None:
        _log_compilation()

    def on_end(self, event: Any) -> None:
        pass


@cache
def _log_compilation() -> None:
    message = "compiling for this machine, which can take a minute; %s"
    if find_writable_directory():
        # Without a configured handler, logging shows only warnings.
        level = logging.INFO if log.hasHandlers() else logging.WARNING
        log.log(level, message, "the result is kept for later runs")
    else:
        remedy = "to keep the result, set XDG_CACHE_HOME to a directory that this user can write to"
        log.warning(message, remedy)
