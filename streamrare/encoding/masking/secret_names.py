"""Rules for which field names denote a secret, and which of their values are exempt."""

import re
from functools import lru_cache
from typing import NamedTuple

from streamrare.common.records import CHANGE_ID


class SecretKind(NamedTuple):
    """A rule that recognizes one kind of secret by its field name and its value."""

    label: str
    name_pattern: re.Pattern[str]
    """Matches the end of a name that is normalized to space-separated lower-case words."""
    value_pattern: re.Pattern[str]

    def matches_value(self, text: str) -> bool:
        """Return whether `text` has the form of this secret and is not a placeholder."""
        return bool(self.value_pattern.match(text)) and not PLACEHOLDER_PATTERN.fullmatch(text)


def _define_secret_kind(label: str, name: str, value: str) -> SecretKind:
    # `password_hash` and `password2` are passwords too.
    suffixes = r"(?: (?:value|string|binary|text|plain|raw|hash|new|old|confirm\w*|header|\d+))*$"
    return SecretKind(label, re.compile(f"(?:{name}){suffixes}"), re.compile(value, re.DOTALL))


CARD_LABEL = "card number"
CARD_SEPARATORS = " \u00a0\u202f.-"
"""The separators between the groups of a card's digits."""
BASE64_CARD = r"[A-Za-z\d+/]{10}[A-Za-z\d+/=]="
"""An integer of 7 or 8 bytes in base64, as Kafka Connect writes a NUMERIC of 15 to 19 digits."""
_BASE64_CODE = r"[A-Za-z\d+/]{2,7}==?|(?![A-Z][a-z]{3}|[A-Z]{4})[A-D][A-Za-z\d+/]{3}"
_WORD_SEPARATOR = r"(?: \.)? ?"
"""Between two words of a name, which may be two path segments: `api_key`, `api.key`."""
_PASSWORD = r"pass ?(?:words?|phrase|code)|passwd|\bpwd"
_SECRET = r"secrets?|\bcredentials?"
_KEY_KINDS = "api|secret|private|access|signing|encryption|master|auth|session|licen[cs]e|shared"
_KEY = rf"(?:{_KEY_KINDS}){_WORD_SEPARATOR}keys?"
_NOT_FOR_ACCESS = r"(?<!next )(?<!page )(?<!continuation )(?<!pagination )(?<!request )"
_NOT_METADATA = r"(?!arn:|\w+://|\d{4}-\d\d-\d\d|-?\d{1,3}$|-?\d*\.\d+$)"
"""Excludes references, dates, small counts and ratios."""

SECRET_KINDS = (
    _define_secret_kind(
        "password",
        rf"{_PASSWORD}|(?:^|\b(?:db|user|admin|smtp|auth)(?: \.)? )pass",
        r"(?!(?:/[\w.-]+){2,}$)",  # PWD is also the working directory.
    ),
    _define_secret_kind("password", r"\. pass", _NOT_METADATA),  # `tests.pass` is a count.
    _define_secret_kind("secret", _SECRET, r"(?!arn:)"),
    _define_secret_kind("key", _KEY, r"(?!arn:)"),
    # Excludes cryptocurrency symbols, and a language model's token counts and costs.
    _define_secret_kind(
        "token", rf"{_NOT_FOR_ACCESS}token|\bjwt", r"(?![A-Z]{2,5}$|\d*\.\d+$|\d{1,3}$)"
    ),
    # A payment's authorization is a word or a short code.
    _define_secret_kind(
        "token", r"\bauthorization", r"(?i:bearer|basic|digest|token) |(?=.*\d).{16}"
    ),
    _define_secret_kind("cookie", r"\bcookies?(?: \. .*)?", r".{12}"),
    _define_secret_kind(
        "security code",
        rf"\b(?:(?:cv[vc]|csc|pin|t?otp)(?:{_WORD_SEPARATOR}(?:code|number))?"
        rf"|security{_WORD_SEPARATOR}code)",
        rf"(?:\d{{3,10}}|{_BASE64_CODE})$",
    ),
    _define_secret_kind(
        CARD_LABEL,
        rf"(?:\b(?:pan|cc|ccn)|card)(?:{_WORD_SEPARATOR}(?:number|num|no|nr))?",
        # One point alone is a decimal's: pandas writes 4111111111111111.0, a spreadsheet 4.1…E+15.
        rf"(?!\d+\.\d+$)\d(?:[{CARD_SEPARATORS}]?\d){{12,18}}$|\d\.\d{{12,18}}[Ee]\+?1[2-8]$"
        rf"|{BASE64_CARD}$",
    ),
)

_OPAQUE = rf"{_NOT_METADATA}(?=.*\d)(?=.*[A-Za-z])\S{{12,}}$"
_CONTAINER_KINDS = (
    _define_secret_kind("password", _PASSWORD, _NOT_METADATA),
    _define_secret_kind("secret", _SECRET, _NOT_METADATA),
    _define_secret_kind("key", _KEY, _OPAQUE),
    _define_secret_kind("token", rf"{_NOT_FOR_ACCESS}tokens?", _OPAQUE),
)
"""Records whose members are secrets under any name, as `passwords.alice` and `tokens.refresh`."""

_TYPE_TAG = re.compile(
    r"(?:string|str|bytes|binary|int|integer|long|float|double)(?: (?:32|64))?(?: value)?"  # Avro
    r"|[snbml]|[snb]s"  # DynamoDB
    r"|number (?:long|int|double|decimal)|base 64"  # MongoDB
    r"|array|map|(?:array|map) value|values?|fields|text|\d+"
)
"""A path segment that only gives the type or the index of its parent's value."""
_VARIANT = re.compile(
    r"(?:old|new|before|after|from|to|current|previous|prev|next|plain|plaintext|clear|cleartext"
    r"|raw|hash|hashed|encrypted|encoded|entered|confirm\w*|val|data|content|full)(?: value| text)?"
)
"""A path segment that names a version or an encoding of its parent's value."""
_METADATA = re.compile(
    r"\b(?:at|on|by|ts|date|time|timestamp|days|seconds|age|ttl|expir\w+|exp|iat|in"
    r"|created|updated|changed|modified|rotated|used|set|reset|enabled|required"
    r"|u?id|uuid|oid|arn|ref|name|username|user|login|email|owner|account|address|namespace|path"
    r"|url|uri|host|port|region|issuer|iss|sub|aud|provider|source|client|role|scopes?"
    r"|type|kind|class|format|method|mode|scheme|alg|algorithm|version|policy|metadata"
    r"|status|state|result|reason|error|action|description|labels?|tags?"
    r"|count|attempts|length|len|size|strength|score|entropy|cost|iterations)$"
)
"""A path segment that describes a secret and does not hold it."""

MESSAGE_KEY_FIELD = "@key"
"""The field in which a change event's row gets a hash of its primary key."""
# That hash is unkeyed, so a card or phone number could be recovered from it by enumeration.
_PRIMARY_KEY_KIND = _define_secret_kind("primary key", MESSAGE_KEY_FIELD, r"[0-9a-f]{32}$")

PLACEHOLDER_PATTERN = re.compile(
    r"[\W_]*+(?:|[01]|x+|true|false|yes|no|on|off|null|none|nil|undefined|unknown|n/?a|empty"
    r"|missing|(?:in)?valid|expired|required|optional|enabled|disabled|redacted|masked|filtered|hidden"
    r"|hidden_due_to_security_reasons|debezium_unavailable_value)[\W_]*",
    re.IGNORECASE,
)
"""Flags, and the placeholders with which other tools replace a secret."""

WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
"""Matches each word of a name in camelCase, snake_case or kebab-case."""


def to_dotted_path(name: str) -> str:
    """Return the dotted form of a JSON Pointer such as `/secrets/db`, or else `name`."""
    return name[1:].replace("/", ".") if name.startswith("/") else name


@lru_cache(4096)
def find_secret_kind(name: str) -> SecretKind | None:
    """Return the kind of secret that the field path `name` holds, or None.

    A path holds a secret if it ends in the secret's name, ignoring type tags and variants
    (`password.old.S`), or if it is a member of a container and not metadata (`secrets.db`).
    """
    if name in (MESSAGE_KEY_FIELD, CHANGE_ID):
        return _PRIMARY_KEY_KIND
    first, *nested = (
        " ".join(WORD_PATTERN.findall(part)).lower() for part in name[-200:].split(".")
    )
    segments = [first, *(segment for segment in nested if not _TYPE_TAG.fullmatch(segment))]
    kinds: tuple[SecretKind, ...] = SECRET_KINDS
    while segments:
        path = " . ".join(segments)
        for kind in kinds:
            if kind.name_pattern.search(path):
                return kind
        if _METADATA.search(member := segments.pop()):
            break
        if not _VARIANT.fullmatch(member):
            kinds = _CONTAINER_KINDS
    return None
