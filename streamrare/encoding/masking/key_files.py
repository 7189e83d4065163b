"""Read and write masking keys in the environment and in files."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from streamrare.common.errors import ConfigError

MASK_KEY_ENV_VAR = "STREAMRARE_MASK_KEY"
MASK_KEY_FILE_ENV_VAR = "STREAMRARE_MASK_KEY_FILE"
KEY_FILE_NAME = "mask.key"
MIN_KEY_LENGTH = 16


def read_environment_key() -> bytes | None:
    """Return the key that the environment gives, or None. No error message quotes it."""
    value, path = os.environ.get(MASK_KEY_ENV_VAR), os.environ.get(MASK_KEY_FILE_ENV_VAR)
    if value and path:
        raise ConfigError(f"set {MASK_KEY_ENV_VAR} or {MASK_KEY_FILE_ENV_VAR}, not both")
    if not (value or path):
        return None
    try:
        key = (Path(path).read_bytes() if path else os.fsencode(value or "")).strip()
    except OSError as error:
        raise ConfigError(f"{MASK_KEY_FILE_ENV_VAR}: {path}: {error.strerror}") from None
    if len(key) < MIN_KEY_LENGTH:
        variable = MASK_KEY_FILE_ENV_VAR if path else MASK_KEY_ENV_VAR
        raise ConfigError(
            f"{variable}: a key needs {MIN_KEY_LENGTH} characters or more;"
            " make one with: openssl rand -hex 32"
        )
    return key


def get_user_key_path() -> Path:
    """Return the path of the user's key file. Raises RuntimeError if the user has no home."""
    state_home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
    return Path(state_home, "streamrare", KEY_FILE_NAME)


def read_user_key(*, create: bool) -> bytes | None:
    """Return the user's key, generated first if `create`; None if there is no usable file."""
    with suppress(OSError, RuntimeError):  # A service may have no writable home directory.
        path = get_user_key_path()
        if create and not path.exists():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            create_private_file(path, generate_key())
        return read_key_file(path)
    return None


def generate_key() -> bytes:
    """Return a random 256-bit key in hexadecimal."""
    return os.urandom(32).hex().encode()


def read_key_file(path: Path) -> bytes | None:
    """Return the stripped content of `path`, or None if it is missing or empty."""
    return (path.exists() and path.read_bytes().strip()) or None


def create_private_file(path: Path, data: bytes) -> None:
    """Write `data` to `path` atomically and durably, with mode 600, unless `path` exists."""
    with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as temporary_file:
        temporary_file.write(data)
        os.fsync(temporary_file.fileno())
        with suppress(FileExistsError):
            path.hardlink_to(temporary_file.name)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
