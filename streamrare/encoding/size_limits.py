"""Limits on the size of one event, and the memory that its strings take."""

from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

MAX_DEPTH = 64
MAX_NAME_LENGTH = 1024
"""Characters in a dotted field name. Every nested field holds a copy of its parent's name."""
MAX_FIELDS = 20_000
"""Distinct field names in one event, with or without a value."""
MAX_VALUES = 250_000
"""Keys and array elements in one event, including repeated and null ones."""

TOO_DEEP_MESSAGE = f"nested more than {MAX_DEPTH} levels deep"
NAME_TOO_LONG_MESSAGE = (
    f"a field name, with its parents, is longer than {MAX_NAME_LENGTH:,} characters"
)
TOO_MANY_FIELDS_MESSAGE = f"the event has more than {MAX_FIELDS:,} fields"
TOO_MANY_VALUES_MESSAGE = f"the event has more than {MAX_VALUES:,} keys and array elements"

_MAX_BYTES_PER_CHARACTER = 8
_NON_ASCII_OVERHEAD = 32
"""Bytes: a longer object header, and the allocation of the UTF-8 copy."""


class OversizedEvent(NamedTuple):
    """Replaces a row of a data frame that exceeds a limit, so that it is rejected at its index."""

    reason: str


def measure_text_bytes(text: str) -> int:
    """Return the bytes that `text` takes beyond an empty string, identically on every machine.

    CPython stores 1, 2 or 4 bytes per character, as the widest character requires. A non-ASCII
    string also keeps a UTF-8 copy once it has been serialized. `sys.getsizeof` depends on whether
    that has happened, so it would change on a restart.
    """
    length = len(text)
    if text.isascii():
        return length
    if len(text.encode("utf-16-le", "surrogatepass")) > 2 * length:
        width = 4
    else:
        width = 1 if len(text.encode("latin-1", "ignore")) == length else 2
    return width * length + len(text.encode(errors="surrogatepass")) + _NON_ASCII_OVERHEAD


def estimate_bytes(text: str) -> int:
    """Return a fast upper bound on the character data of `text`, for the size of a cache."""
    return len(text) if text.isascii() else _MAX_BYTES_PER_CHARACTER * len(text)


def estimate_total_bytes(texts: Sequence[str]) -> int:
    """Return the sum of `estimate_bytes` over `texts`."""
    non_ascii_length = sum(map(len, filterfalse(str.isascii, texts)))
    return sum(map(len, texts)) + (_MAX_BYTES_PER_CHARACTER - 1) * non_ascii_length
