"""Transfers Kafka's passwords and the masking key to the workers, encrypted.

Ray stores and displays environments and constructor arguments, and may spill any argument to disk.
So secrets are encrypted to a key pair that one process generates, and stay in its memory.
"""

import os
import pickle
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from nacl.public import PrivateKey, PublicKey, SealedBox

from streamrare.config.secrets import read_secret
from streamrare.encoding.masking.key import adopt_key


@dataclass(frozen=True)
class WorkerSecrets:
    masking_key: bytes = field(repr=False)
    variables: dict[str, str] = field(repr=False)

    def install(self) -> None:
        """Make the key and the variables those of this process."""
        adopt_key(self.masking_key)
        os.environ.update(self.variables)


def extract_secrets[S: Struct](settings: S, table: str, variables: dict[str, str]) -> S:
    """Read into `variables` each secret that `settings` names by a `*_env` or `*_file` field.

    Return `settings` with references to those variables. `table` is its name in error messages.
    """
    changes: dict[str, Any] = {}
    for name in settings.__struct_fields__:
        value, secret_name = getattr(settings, name), name.removesuffix("_env")
        if isinstance(value, Struct):
            changes[name] = extract_secrets(value, f"{table}.{name}", variables)
        elif secret_name != name and ((path := getattr(settings, f"{secret_name}_file")) or value):
            variable = f"STREAMRARE_SECRET_{len(variables)}"
            variables[variable] = str(read_secret(f"{table}.{secret_name}", value, path))
            changes |= {name: variable, f"{secret_name}_file": None}
    return replace(settings, **changes)


class WorkerKeyPair:
    """Decrypts what `encrypt_for_worker` encrypted to its `public_key`."""

    def __init__(self) -> None:
        self._private_key = PrivateKey.generate()
        self.public_key = bytes(self._private_key.public_key)

    def decrypt(self, ciphertext: bytes) -> Any:
        return pickle.loads(SealedBox(self._private_key).decrypt(ciphertext))


def encrypt_for_worker(value: object, public_key: bytes) -> bytes:
    """Pickle `value`, and encrypt it to the `WorkerKeyPair` with `public_key`."""
    return SealedBox(PublicKey(public_key)).encrypt(pickle.dumps(value))
