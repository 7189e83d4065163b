"""Redact the secrets in a record that could not be parsed, preferring false positives."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from streamrare.common.records import Reject
from streamrare.config.settings import Settings
from streamrare.encoding.masking.masker import BIN_DIGITS
from streamrare.encoding.masking.pairs import find_pairs, find_secret_names, is_value_key
from streamrare.encoding.masking.secret_names import CARD_LABEL, find_secret_kind
from streamrare.encoding.masking.secret_patterns import (
    MASK_MARKER,
    JsonPathTracker,
    extract_card_digits,
    replace_secrets,
)

_KEY = re.compile(r"""(?:^|(?<=[{,\s]))(?:"([^"]{0,200})"|'([^']{0,200})'|(\w++))\s*+:""")
_QUOTED_WORD = re.compile(r"""["']([\w.-]++)["']""")
_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"?')
_OPENING = re.compile(r"[\s\[]*+(?:\{\s*+)?")
_PAIR_NAME = re.compile(r"""(?:^|(?<=["',;\t|]))[\w./ -]++(?=["',;\t|])(?!["']\s*+:)""")
"""A cell or a quoted string that is not a key, and so may be the name in a name/value pair."""
_CELL = re.compile(r'[^,;\t|"]+')
# A card number that is truncated, or adjoins other bytes, fails the usual checks.
_LONG_NUMBER = re.compile(r"(?<!\d)[2-6](?:[ -]?\d){11,}+", re.ASCII)


def redact_text(text: str) -> str:
    """Return `text` with recognizable secrets replaced by MASK_MARKER. It needs no key."""
    return replace_secrets(text, _redact_secret)


def redact_rejects(
    rejects: Iterable[Reject], settings: Settings, fields: Iterable[str]
) -> list[Reject]:
    """Return `rejects` without masked or dropped values. `fields` are the stream's field names."""
    if not (rejects := list(rejects)):
        return []
    redactor = _RecordRedactor(settings, fields)
    return [
        replace(reject, reason=redact_text(reject.reason), raw=redactor.redact_record(reject.raw))
        for reject in rejects
    ]


class _RecordRedactor:
    def __init__(self, settings: Settings, fields: Iterable[str]) -> None:
        self._mask_overrides = settings.mask_overrides
        sensitive_fields = {
            *filter(self._mask_overrides.get, self._mask_overrides),
            *settings.dropped_fields,
        }
        # The path to a key of a broken record is unreliable, so only the last segment is compared.
        self._sensitive_keys = {name.rpartition(".")[2] for name in sensitive_fields}
        field_names = list(fields)
        self._should_redact_all_cells = bool(
            sensitive_fields or not field_names or any(map(self._is_sensitive, field_names))
        )
        self._should_redact_all_cells |= bool(find_pairs(field_names))

    def redact_record(self, raw: bytes) -> bytes:
        """Redact `raw` by key if it resembles JSON, or else all cells if any could be a secret."""
        text = raw.decode(errors="surrogateescape")
        is_binary = "\0" in text  # UTF-16 or binary, in which no pattern would match.
        has_secret_name = bool(find_secret_names(_PAIR_NAME.findall(text)))
        if text.lstrip().startswith("{") and not is_binary and _KEY.search(text):
            text = "".join(self._redact_by_key(text, has_secret_name))
        elif self._should_redact_all_cells or is_binary or has_secret_name:
            text = _CELL.sub(MASK_MARKER, text)
        text = _LONG_NUMBER.sub(
            lambda match: _redact_secret(match[0], CARD_LABEL), redact_text(text)
        )
        return text.encode(errors="surrogateescape")

    def _is_sensitive(self, name: str) -> bool:
        if name.rpartition(".")[2] in self._sensitive_keys:
            return True
        return self._mask_overrides.get(name) is not False and find_secret_kind(name) is not None

    def _redact_by_key(self, text: str, has_secret_name: bool) -> Iterator[str]:
        """Yield the redacted parts of `text`. A value extends to the next key, whatever its quotes.

        With `has_secret_name`, the value of every name/value pair is redacted.
        """
        keys = list(self._find_keys(text))
        ends = [key.start() for key in keys[1:]]
        yield self._redact_value(text[: keys[0].start()] if keys else text, is_sensitive=False)
        depth = 0
        sensitive_depth = None  # The depth of the sensitive key that encloses the current one.
        path = JsonPathTracker()
        unquoted = ""
        for key, end in zip(keys, [*ends, len(text)], strict=False):
            value = text[key.end() : end]
            name = key[key.lastindex or 0]
            names = name, path.enter_key(unquoted, name)
            is_pair_value = has_secret_name and is_value_key(name)
            if sensitive_depth is None and (is_pair_value or any(map(self._is_sensitive, names))):
                sensitive_depth = depth
            yield key[0] + self._redact_value(value, is_sensitive=sensitive_depth is not None)
            unquoted = _STRING.sub("", value)
            depth += unquoted.count("{") - unquoted.count("}")
            if sensitive_depth is not None and depth <= sensitive_depth:
                sensitive_depth = None

    def _find_keys(self, text: str) -> Iterator[re.Match[str]]:
        """Yield the quoted keys or, if there are none, each word before a colon."""
        keys = list(_KEY.finditer(text))
        quoted = [key for key in keys if key[3] is None]  # A time or password can have a colon.
        yield from quoted or keys

    def _redact_value(self, value: str, is_sensitive: bool) -> str:
        if '\\"' in value and find_secret_names(_PAIR_NAME.findall(value.replace("\\", ""))):
            is_sensitive = True  # The value is a string of JSON that may contain a secret pair.
        # A key that has lost its colon lies within the value before it.
        if not (is_sensitive or any(map(self._is_sensitive, _QUOTED_WORD.findall(value)))):
            return value
        if _OPENING.fullmatch(value):
            return value
        body = value.rstrip(" ,}")
        return f'"{MASK_MARKER}"{value[len(body) :]}'


def _redact_secret(secret: str, label: str) -> str:
    return f"{extract_card_digits(secret)[:BIN_DIGITS] if label == CARD_LABEL else ''}{MASK_MARKER}"
