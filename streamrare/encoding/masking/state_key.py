"""The masking key of a state directory, which identifies its key and does not contain it.

`mask.check` has the check value of the key that made the state's masks. If that is not the
configured key, `mask.A.B.wrapped` has it (check value A), encrypted with the configured key (check
value B). States of format 3 may have it in plaintext, in `mask.key`.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from streamrare.common.errors import ConfigError, StreamrareError
from streamrare.encoding.masking.key import (
    VerifiedMaskingKey,
    apply_keystream,
    compute_check_value,
    derive_secret,
)
from streamrare.encoding.masking.key_files import (
    KEY_FILE_NAME,
    MASK_KEY_ENV_VAR,
    MASK_KEY_FILE_ENV_VAR,
    create_private_file,
    get_user_key_path,
    read_key_file,
    read_user_key,
)

log = logging.getLogger("streamrare")

CHECK_FILE_NAME = "mask.check"
_SET_KEY_HINT = f"set {MASK_KEY_ENV_VAR} (openssl rand -hex 32) or {MASK_KEY_FILE_ENV_VAR}"


class StateMaskingKey(VerifiedMaskingKey):
    """The key of the state in `directory`. Raises ConfigError if that key is not available."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self._directory = directory
        with self._translate_errors():
            self._external_secret, is_persistent = self._find_external_secret()
            plaintext_key = read_key_file(directory / KEY_FILE_NAME)
            plaintext_secret = derive_secret(plaintext_key) if plaintext_key else None
            if saved_check := read_key_file(directory / CHECK_FILE_NAME):
                self.secret = self._find_secret(saved_check, plaintext_secret)
            elif plaintext_secret and not self.is_from_environment:
                self.secret = self._write_check_value(plaintext_secret)
            elif not self._external_secret:
                log.warning("%s, or the run will stop at the first secret", self._describe_no_key())
            if saved_check and self.secret != self._external_secret:
                self._write_wrapped_key(self.secret)
            if plaintext_secret:
                self._remove_plaintext_key(plaintext_secret, is_persistent)
        if (
            saved_check
            and self._environment_key
            and self.secret != derive_secret(self._environment_key)
        ):
            log.warning(
                "state %s keeps the masks of its earlier key, so they differ from those of other"
                " runs with the given key; to switch to the given key, remove %s from the state",
                *(directory, CHECK_FILE_NAME),
            )

    def _load_secret(self) -> bytes:
        """Return the key for the first mask of the state."""
        if not self._external_secret:
            raise ConfigError(f"an event has a secret to mask, but {self._describe_no_key()}")
        with self._translate_errors():
            return self._write_check_value(self._external_secret)

    def _find_external_secret(self) -> tuple[bytes | None, bool]:
        """Return the configured key if it is outside the state, and whether it outlived a run.

        A key file that this run generates may be in a container's temporary home directory.
        """
        if self._environment_key:
            path = os.environ.get(MASK_KEY_FILE_ENV_VAR)
            if path and self._is_inside_state(Path(path)):
                raise ConfigError(
                    f"{MASK_KEY_FILE_ENV_VAR}: {path} is inside the state, so a copy of the state"
                    f" would reveal the masked values; move the file out of {self._directory}"
                )
            return derive_secret(self._environment_key), True
        with suppress(RuntimeError):
            if not self._is_inside_state(get_user_key_path()):
                existing_key = read_user_key(create=False)
                if key := existing_key or read_user_key(create=True):
                    return derive_secret(key), existing_key is not None
        return None, False

    def _find_secret(self, saved_check: bytes, plaintext_secret: bytes | None) -> bytes:
        """Return the available key whose check value is `saved_check`."""
        keys = filter(None, (self._environment_key, read_user_key(create=False)))
        configured = list(map(derive_secret, keys))
        unwrapped = (
            apply_keystream(path.read_bytes(), secret, check=path.name.split(".")[1])
            for secret in configured
            for path in self._directory.glob(f"mask.*.{compute_check_value(secret)}.wrapped")
        )
        for secret in (*configured, plaintext_secret, *unwrapped):
            if secret and compute_check_value(secret).encode() == saved_check:
                return secret
        problem = (
            "that differs from the given key" if self.is_from_environment else "that is missing"
        )
        raise ConfigError(
            f"state {self._directory} was masked with a key {problem}; set {MASK_KEY_ENV_VAR} to"
            f" it, or {MASK_KEY_FILE_ENV_VAR} to a copy of"
            f" ~/.local/state/streamrare/{KEY_FILE_NAME} from the machine that made the state."
            f" To continue with a new key, remove {CHECK_FILE_NAME} from the state; masked values"
            " will then seem new"
        )

    def _write_check_value(self, secret: bytes) -> bytes:
        create_private_file(self._directory / CHECK_FILE_NAME, compute_check_value(secret).encode())
        return secret

    def _write_wrapped_key(self, secret: bytes) -> None:
        """Store `secret` encrypted with the external key, if there is one and it differs."""
        if self._external_secret and secret != self._external_secret:
            check = compute_check_value(secret)
            wrapping_check = compute_check_value(self._external_secret)
            path = self._directory / f"mask.{check}.{wrapping_check}.wrapped"
            create_private_file(path, apply_keystream(secret, self._external_secret, check))

    def _remove_plaintext_key(self, secret: bytes, has_persistent_key: bool) -> None:
        """Delete `mask.key`, whose key is `secret`, once the external key can recover it."""
        path = self._directory / KEY_FILE_NAME
        self._write_wrapped_key(secret)
        if has_persistent_key and not _is_user_key_file(path):
            path.unlink()
            origin = "the given key" if self.is_from_environment else get_user_key_path()
            log.warning("removed %s; the state now needs %s, so back that up", path, origin)
        else:
            remedy = f"{_SET_KEY_HINT} to have it removed"
            if _is_user_key_file(path):
                remedy = "move the state to a directory of its own"
            elif self._external_secret:
                remedy = f"it is removed at the next start if {get_user_key_path()} still exists"
            log.warning("a copy of the state can reveal masked values through %s; %s", path, remedy)

    def _is_inside_state(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self._directory.resolve())

    def _describe_no_key(self) -> str:
        return (
            f"there is no writable home directory outside {self._directory} for a masking key;"
            f" {_SET_KEY_HINT}"
        )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StreamrareError(f"{self._directory}: masking key: {error.strerror}") from None


def _is_user_key_file(path: Path) -> bool:
    with suppress(RuntimeError):
        return get_user_key_path().resolve() == path.resolve()
    return False
