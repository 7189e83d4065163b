"""Name/value pairs in JSON within a string, such as a logged request body.

The JSON may be truncated or surrounded by other text, so it is tokenized and not parsed.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

from streamrare.encoding.masking.pairs import (
    find_pairs,
    find_secret_names,
    is_secret_array_pair,
    is_secret_name,
    qualify_name,
)
from streamrare.encoding.masking.secret_names import find_secret_kind
from streamrare.encoding.masking.secret_patterns import MASK_MARKER, SecretReplacer

_QUOTED_NAME = re.compile(r'"([\w./ -]++)(?="\s*+[,}])')
_OPENING_BRACKET = re.compile(r"[{\[]")
_TOKEN = re.compile(
    r'"(?P<string>(?:[^"\\]|\\.)*+)"?(?P<colon>\s*+:)?|[{}\[\]]|(?P<bare>[^\s"{}\[\],:]++)'
)
_MAX_PREFIX_LENGTH = 200
"""A longer path is restarted, which keeps the total length of the keys linear in the text."""


class _Scalar(NamedTuple):
    """A string or a literal, with its dotted path and the offset of `text`."""

    key: str
    text: str
    start: int


@dataclass(slots=True)
class _Container:
    """An object or an array whose closing bracket has not been read yet."""

    prefix: str
    is_array: bool
    is_element: bool
    member: str = ""
    """The most recent key of an object."""
    length: int = 0
    scalars: list[_Scalar] = field(default_factory=list)

    def add_member(self) -> str:
        """Count one more value, and return its dotted path."""
        self.length += 1
        return self.prefix + (str(self.length - 1) if self.is_array else self.member)


def replace_embedded_pairs(text: str, replacer: SecretReplacer) -> str:
    """Return `text` with the secret value of each pair replaced by `replacer(secret, label)`."""
    if '"' not in text or not find_secret_names(_QUOTED_NAME.findall(text)):
        return text
    scalars, named_values = _scan_json(text)
    for name_index, value_index, suffix in find_pairs([scalar.key for scalar in scalars]):
        if is_secret_name(name := scalars[name_index].text):
            named_values.append((scalars[value_index], qualify_name(name, suffix)))
    parts = []
    copied_end = 0
    for value, name in sorted(named_values, key=lambda named_value: named_value[0].start):
        if value.start < copied_end or MASK_MARKER in value.text:
            continue
        if (kind := find_secret_kind(name)) and kind.matches_value(value.text):
            parts += [text[copied_end : value.start], replacer(value.text, kind.label)]
            copied_end = value.start + len(value.text)
    return "".join([*parts, text[copied_end:]])


def _scan_json(text: str) -> tuple[list[_Scalar], list[tuple[_Scalar, str]]]:
    """Return all scalars in `text`, and the value and name of each secret two-element array."""
    scalars: list[_Scalar] = []
    array_pairs = []
    stack: list[_Container] = []
    offset = 0
    while token := (_TOKEN if stack else _OPENING_BRACKET).search(text, offset):
        offset = token.end()
        if token[0] in ("{", "["):
            path = stack[-1].add_member() if stack else ""
            prefix = f"{path if 0 < len(path) <= _MAX_PREFIX_LENGTH else offset}."
            stack.append(_Container(prefix, token[0] == "[", bool(stack) and stack[-1].is_array))
        elif token[0] in ("}", "]"):
            closed = stack.pop()
            if closed.is_array and closed.length == len(closed.scalars) == 2:
                name, value = closed.scalars
                if is_secret_array_pair(name.text, value.text, closed.is_element):
                    array_pairs.append((value, qualify_name(name.text, "")))
        elif token["colon"]:
            stack[-1].member = token["string"][-_MAX_PREFIX_LENGTH:]
        else:
            group = "bare" if token["bare"] else "string"
            scalars.append(_Scalar(stack[-1].add_member(), token[group], token.start(group)))
            stack[-1].scalars.append(scalars[-1])
    return scalars, array_pairs
