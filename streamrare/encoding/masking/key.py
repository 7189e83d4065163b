"""The masking key. It is process state, and is never part of settings or snapshots."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property

from streamrare.common.errors import ConfigError
from streamrare.encoding.masking.key_files import (
    MASK_KEY_ENV_VAR,
    MASK_KEY_FILE_ENV_VAR,
    generate_key,
    read_environment_key,
    read_user_key,
)

log = logging.getLogger("streamrare")

KEY_CHANGED_MESSAGE = (
    "the masking key is not the one that %s was made with, so masked values will seem new until"
    " their earlier events leave"
)


class MaskingKey:
    """The key from the environment, or else the user's key, which is generated on first use."""

    def __init__(self) -> None:
        self._environment_key = read_environment_key()

    def __reduce__(self) -> tuple[Callable[[], MaskingKey], tuple[()]]:
        return get_current_key, ()  # A pickle must not contain the key.

    @cached_property
    def secret(self) -> bytes:
        """The 32-byte hash key. It is loaded lazily, as loading may create the user's key file."""
        return self._load_secret()

    @property
    def is_from_environment(self) -> bool:
        return self._environment_key is not None

    @cached_property
    def check_value(self) -> str:
        """A hash that identifies the key and does not reveal it."""
        return compute_check_value(self.secret)

    def verify(self, saved_check: str) -> None:
        """Raise ConfigError unless `saved_check`, from a saved model, is that of this key."""
        if saved_check != self.check_value:
            raise ConfigError(
                "the saved model was masked with another key, so it would not recognize its masked"
                f" values; set {MASK_KEY_ENV_VAR} to that key, or {MASK_KEY_FILE_ENV_VAR} to a"
                " copy of ~/.local/state/streamrare/mask.key from the machine that saved it"
            )

    def _load_secret(self) -> bytes:
        return derive_secret(
            self._environment_key or read_user_key(create=True) or _get_process_key()
        )


class VerifiedMaskingKey(MaskingKey):
    """A key that a run has already checked against its state, where a rotation is explicit."""

    def verify(self, saved_check: str) -> None:
        """Warn if `saved_check` is that of a key from before a rotation."""
        if saved_check != self.check_value:
            log.warning(KEY_CHANGED_MESSAGE, "the saved window")


_active_keys: list[MaskingKey] = []


def get_current_key() -> MaskingKey:
    """Return the key of the innermost `use_key` or of `adopt_key`, or else a default key."""
    return _active_keys[-1] if _active_keys else MaskingKey()


@contextmanager
def use_key(key: MaskingKey) -> Iterator[None]:
    """Make the monitors that are created or restored in this context mask with `key`."""
    _active_keys.append(key)
    try:
        yield
    finally:
        _active_keys.remove(key)


def adopt_key(secret: bytes) -> None:
    """Make this process mask with `secret`, the `MaskingKey.secret` of another process."""
    key = VerifiedMaskingKey()
    key.secret = secret
    _active_keys[:] = [key]


def derive_secret(key: bytes) -> bytes:
    """Return the 32-byte hash key for `key`, which may have any length."""
    return hashlib.blake2b(key, digest_size=32).digest()


def compute_check_value(secret: bytes) -> str:
    """Return a hash that identifies `secret` without revealing it."""
    return hashlib.blake2b(key=secret, digest_size=8, person=b"check").hexdigest()


def apply_keystream(data: bytes, wrapping_secret: bytes, check: str) -> bytes:
    """Encrypt or decrypt the 32-byte key `data`. Its check value `check` is the nonce."""
    keystream = hashlib.blake2b(check.encode(), key=wrapping_secret, digest_size=32, person=b"wrap")
    return bytes(a ^ b for a, b in zip(data, keystream.digest(), strict=False))


@cache
def _get_process_key() -> bytes:
    return generate_key()
