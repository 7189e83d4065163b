"""Name/value pairs whose name denotes a secret, as in `{"name": "X-Api-Key", "value": "k7f3"}`.

Flattening separates a value from its sibling name, and has neither the settings nor the masking
key. It therefore prefixes the value with a tag that holds the name. `Masker.mask_value` removes the
tag, and treats the value as it would in a field of that name.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from streamrare.encoding.masking.prefilter import NAME_KEYWORD
from streamrare.encoding.masking.secret_names import WORD_PATTERN, find_secret_kind, to_dotted_path
from streamrare.encoding.size_limits import MAX_NAME_LENGTH

PAIR_TAG = "\0secret="
"""Starts a tagged value. It matches the masking prefilter, so the value reaches the masker."""
_SIGNIFICANT_LENGTH = 200
"""Only the end of a name decides whether it denotes a secret."""
_MAX_NAMES_PER_VALUE = _MAX_SUFFIX_DEPTH = 8
"""These keep the number of pairs linear in the number of keys."""
_NAME_WORDS = frozenset({"name", "key", "k"})
_VALUE_WORDS = frozenset({"value", "values", "val", "v"})
_ENTRY_WORDS = frozenset(
    {"attribute", "field", "header", "option", "param", "parameter", "property", "setting", "tag"}
    | {"variable", "column"}
)
"""Each can be the key of a name on its own, as in `{"field": "password", "value": ...}`."""
_VERSION_WORDS = frozenset({"old", "new", "before", "after", "from", "to", "previous", "current"})
"""Each can be the key of a value on its own, as in `{"field": "password", "before": ...}`."""
_VALUE_QUALIFIERS = _VERSION_WORDS | {"default", "multi", "string", "int", "bytes", "binary"}
_VALUE_HINT = re.compile(
    "(?:{})(?![a-z])".format(
        "|".join(
            variant
            for word in sorted(_VALUE_WORDS | _VERSION_WORDS)
            for variant in (word, word.title(), word.upper())
        )
    )
)
"""Every value key contains a match."""
_NAME_TYPE_TAGS = frozenset(
    {"string", "str", "bytes", "S", "stringValue", "StringValue", "string_value", "value"}
)
"""The keys under which Avro, DynamoDB and protobuf wrap a string."""
_OPERATION_KEYS = frozenset({"op", "operation"})
_VERSION_STEM = ("<version>",)
"""The additional stem of a value key that has one of `_VERSION_WORDS`."""
_TYPE_WRAPPER = re.compile(r"\.(?:(?:string|int|double|bytes|array)_?value|values)\b", re.I)
_IDENTIFIER = re.compile(r"[A-Za-z]+(?:[_.][A-Za-z]+)*|(?:/[\w.-]+){2,}|arn:\S+")
"""A field name, a path or an ARN."""
_TAGS = re.compile(f"(?:{PAIR_TAG}([^\0]*+)\0)++")
_NAME_KEYWORD = re.compile(NAME_KEYWORD)
_HEXADECIMAL_CHARACTERS = b"0123456789abcdef-"
_MIN_ID_LENGTH = 16


class NameValuePair(NamedTuple):
    """Two keys of one record, by their indices."""

    name_index: int
    value_index: int
    suffix: str
    """The part of a dotted value key that follows the value member, such as `.stringValue`."""


def find_pairs(keys: Sequence[str]) -> list[NameValuePair]:
    """Return the name/value pairs among `keys`.

    A name key and a value key pair up if they have the same parent and the same stem, as
    `ParameterKey` and `ParameterValue` do, or `headers.0.name.S` and `headers.0.value.S`.
    """
    if not _VALUE_HINT.search("\0".join(keys)):
        return []
    indexed_keys = [(index, key) for index, key in enumerate(keys) if len(key) <= MAX_NAME_LENGTH]
    name_indices = _index_name_keys(indexed_keys)
    pairs: list[NameValuePair] = []
    for value_index, key in indexed_keys if name_indices else ():
        parent = key
        for _level in range(min(key.count(".") + 1, _MAX_SUFFIX_DEPTH)):
            suffix = key[len(parent) :]
            parent, _, member = parent.rpartition(".")
            for value_stem in _get_value_stems(member):
                siblings = name_indices.get((parent, value_stem), [])[:_MAX_NAMES_PER_VALUE]
                pairs += (NameValuePair(name_index, value_index, suffix) for name_index in siblings)
    return list(dict.fromkeys(pairs))


def is_value_key(key: str) -> bool:
    """Return whether a member of the dotted `key` could hold the value of a pair."""
    return any(map(_get_value_stems, key[-MAX_NAME_LENGTH:].split(".")))


def is_name_path(path: str) -> bool:
    """Return whether `path`, below a name key, holds the name: it is empty or a type tag."""
    return not path or path[1:] in _NAME_TYPE_TAGS


def unwrap_name(name: Any) -> Any:
    """Return the string in a type-tagged `name`, such as `{"S": "password"}`, or else `name`."""
    if isinstance(name, dict | Mapping):
        for key, member in name.items():
            if key in _NAME_TYPE_TAGS and type(member) in (str, bytes):
                return member
    return name


def find_secret_names(names: Sequence[Any]) -> set[str | bytes]:
    """Return the `names` that denote a secret. Only `str` and `bytes` are names."""
    name_types = set(map(type, names))
    if name_types != {str}:
        names = (
            [name for name in names if type(name) in (str, bytes)]
            if name_types & {str, bytes}
            else []
        )
    distinct = list(set(names))
    # One search for all of them, since a field such as `key` can be unique in each event.
    if bytes not in name_types and not _may_name_secret("-".join(distinct).lower(), distinct):
        return set()
    return set(filter(is_secret_name, distinct))


def is_secret_name(name: Any) -> bool:
    """Return whether `name` is a `str` or `bytes`, possibly type-tagged, that denotes a secret."""
    if type(name) is not str:
        name = unwrap_name(name)
    return type(name) in (str, bytes) and _is_secret_name(name[-_SIGNIFICANT_LENGTH:])


def is_secret_array_pair(first: Any, second: Any, is_element: bool) -> bool:
    """Return whether the array `[first, second]` is a pair whose name denotes a secret.

    An array that is not an element of another may be a list of field names instead, such as
    `["password", "email"]`. It is a pair unless `second` also reads as a name. Hyphenated words
    do not, since they can be a passphrase.
    """
    if type(first) not in (str, bytes) or not is_secret_name(first):
        return False
    is_text = type(second) in (str, bytes)
    return is_element or not (is_text and _IDENTIFIER.fullmatch(_decode_name(second)))


def qualify_name(name: str | bytes | Mapping[str, Any], suffix: str) -> str:
    """Return the field name for a value at the path `suffix` below the value of the pair `name`."""
    path = to_dotted_path(_decode_name(unwrap_name(name)))
    return _decode_name(path + _TYPE_WRAPPER.sub("", suffix))


def tag_value(names: Iterable[str], text: str) -> str:
    """Return `text`, tagged with the one of `names` that makes it a secret, if any does."""
    earlier_name, text = split_tag(text)
    for name in sorted([*names, earlier_name or ""]):
        if (kind := find_secret_kind(name)) and kind.matches_value(text):
            return f"{PAIR_TAG}{name}\0{text}"
    return text


def split_tag(text: str) -> tuple[str | None, str]:
    """Return the name with which `text` is tagged, or None, and the text without the tag."""
    match = _TAGS.match(text)
    return (match[1], text[match.end() :]) if match else (None, text)


@lru_cache(4096)
def _is_secret_name(name: str | bytes) -> bool:
    text = name if isinstance(name, str) else _decode_name(name)
    if not _may_name_secret(text.lower(), (text,)):
        return False
    return find_secret_kind(to_dotted_path(_decode_name(text))) is not None


def _may_name_secret(lowered: str, names: Sequence[str]) -> bool:
    """Return False if the text `lowered`, joined from `names`, has no keyword or only ids."""
    are_ids = (
        len(lowered) >= _MIN_ID_LENGTH
        and not lowered.encode(errors="replace").translate(None, _HEXADECIMAL_CHARACTERS)
        and min(map(len, names)) >= _MIN_ID_LENGTH
    )
    return not are_ids and _NAME_KEYWORD.search(lowered) is not None


def _decode_name(name: str | bytes) -> str:
    name = name[-_SIGNIFICANT_LENGTH:]
    return (name.decode("latin-1") if isinstance(name, bytes) else name).replace("\0", "")


def _index_name_keys(
    indexed_keys: list[tuple[int, str]],
) -> dict[tuple[str, tuple[str, ...]], list[int]]:
    """Return the indices of the name keys, by their parent and stem."""
    name_indices = defaultdict(list)
    operation_parents = set()
    # In key order, `op` precedes its sibling `path`.
    for index, key in sorted(indexed_keys, key=lambda entry: (entry[1].lower(), entry[1])):
        parent, _, member = key.rpartition(".")
        if member in _NAME_TYPE_TAGS:
            parent, _, member = parent.rpartition(".")
        stems = _get_name_stems(member)
        if (lowered := member.lower()) in _OPERATION_KEYS:
            operation_parents.add(parent)
        elif lowered == "path":
            # Outside a patch or a diff, `path` is usually a URL and `value` a measurement.
            stems = [("",)] if parent in operation_parents else [_VERSION_STEM]
        for stem in stems:
            name_indices[parent, stem].append(index)
    return name_indices


def _split_words(member: str) -> tuple[list[str], str]:
    """Return the lower-case words of `member`, and its trailing number or an empty string."""
    words = [word.lower() for word in WORD_PATTERN.findall(member)]
    number = words.pop() if words and words[-1].isdecimal() else ""
    return words, number


@lru_cache(4096)
def _get_name_stems(member: str) -> list[tuple[str, ...]]:
    """Return the stems of the value keys that `member` names. `OptionName` also names `Value`."""
    words, number = _split_words(member)
    if words and words[-1] in _NAME_WORDS:
        words.pop()
    elif len(words) != 1 or words[0] not in _ENTRY_WORDS:
        return []
    is_generic = len(words) == 1 and words[0] in _ENTRY_WORDS
    return [(*words, number), (number,)] if is_generic else [(*words, number)]


@lru_cache(4096)
def _get_value_stems(member: str) -> list[tuple[str, ...]]:
    """Return the stems of the value key `member`, or an empty list if it is not a value key."""
    words, number = _split_words(member)
    stem = [word for word in words if word not in _VALUE_QUALIFIERS]
    is_version = not _VERSION_WORDS.isdisjoint(words)
    if stem and stem[-1] in _VALUE_WORDS:
        stem.pop()
    elif stem or not is_version:
        return []
    stems = [(*stem, number)]
    if words[-1] in _VALUE_WORDS and words[:-1] != stem:
        stems.append((*words[:-1], number))  # `new_name` names `new_value`.
    if is_version and not stem:
        stems.append(_VERSION_STEM)
    return stems
