"""A fast byte search that rules out the texts that cannot contain a secret.

A unique id is a new text in every event, and the patterns of `secret_patterns` would dominate the
cost of processing it. The prefilter has no false negatives: it matches whatever they match.
"""

import re
from collections.abc import Sequence
from string import ascii_lowercase

import numpy as np

from streamrare.encoding.masking.secret_names import find_secret_kind, to_dotted_path
from streamrare.encoding.masking.secret_patterns import AUTH_SCHEMES

HARMLESS_TEXT_PATTERN = re.compile(
    r"""[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{4}-[0-9a-f]{12}
      |.{0,6}+|-?\d{1,14}+(?:\.\d++)*+
      |\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d++)?(?:Z|[+-]\d\d:?\d\d)?
      |(?!eyJ|AIza|xox|glpat|sk-|[sr]k_|whsec|gh._|github)
       (?:(?![2-6]\d{3}(?:\d{11}|-\d{4,6}-\d{4}))[A-Za-z\d]*+(?:[-_]|\Z))*+""",
    re.ASCII | re.VERBOSE,
)
"""Short texts, numbers, times and ids. This is the fastest test for a single text."""

_TEXT_SEPARATOR = "\n\n"
_MAX_QUOTED_NAME_LENGTH = 200
NAME_KEYWORD = (
    r"p(?:ass|wd|in|an)|secret|key|token|jwt|authoriz|otp|c(?:redential|ookie|ode|ard|[cvs])"
)
"""Every name that denotes a secret contains a match of this pattern, in lower case."""
_SECRET_NAME_PATTERN = rf"(?:{NAME_KEYWORD})[\w-]{{0,40}}+".encode()
_PREFILTER_PATTERNS = [
    (substring, re.compile(pattern))
    for substring, pattern in (
        (b"j", rb"eyj[\w-]{8}"),
        (b"_", rb"_(?:live_|test_|pat_|(?<=whsec_)|(?<=gh[pousr]_))"),
        (b"x", rb"xox.-"),
        (b"l", rb"lpat-"),
        (b"k", rb"k(?:-proj-|-ant-|ey-----)"),
        (b"i", rb"iza[\w-]{35}"),
        *((f"{scheme} ".encode(),) * 2 for scheme in AUTH_SCHEMES),
        (b"=", rb"signature="),
        (b"=", rb"response="),
        (b"/", rb"://[^\s:/@]*+:"),
        (b"=", _SECRET_NAME_PATTERN + rb"[] ]?="),
        (b"=", rb"=(?![a-z\d+/=])(?<=[a-z\d+/]{10}[a-z\d+/=]=)"),
        # A JSON key, or the name in a name/value pair.
        (b'"', rf'(?:{NAME_KEYWORD})[\w./ -]{{0,80}}+(?:\\?":|(?P<name_end>")\s*+[,}}])'.encode()),
        (b"'", _SECRET_NAME_PATTERN + rb"\\?':"),
        (b": ", _SECRET_NAME_PATTERN + rb": "),
        (b"--", _SECRET_NAME_PATTERN + rb" "),
        (b"%", rb"%b[2-6]"),
    )
]
"""Pairs of a required substring and the pattern that it guards, both for lower-case text."""
_NON_WORD_BYTES = b"0123456789abcdef-:.+tz \n"
"""Numbers, times and hexadecimal ids have only these."""
_CHARACTER_CLASSES = bytes(
    ord("2" if c in "23456" else "0" if c in "01789" else "a" if c in ascii_lowercase else " ")
    for c in map(chr, range(256))
)
_CARD_CLASS_PATTERN = re.compile(
    rb" 2[02]{3}(?:[02]{11,15}|(?: [02]{4}){3}| [02]{6} [02]{5})(?= |a[02]{7})"
)


def may_contain_secret(text: str) -> bool:
    """Return False only if `replace_secrets` and `replace_embedded_pairs` would keep `text`."""
    return not HARMLESS_TEXT_PATTERN.fullmatch(text) and bool(_find_match_offsets(text))


def find_secret_candidates(texts: Sequence[str]) -> set[int]:
    """Return the indices of the `texts` that may contain a secret, with one search for all."""
    if not (offsets := _find_match_offsets(_TEXT_SEPARATOR.join(texts))):
        return set()
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)) + len(_TEXT_SEPARATOR))
    return set(ends.searchsorted(offsets, "right").tolist())


def _find_match_offsets(text: str) -> list[int]:
    data = f" {text}\n".encode("ascii", "replace").lower()  # One byte for each character.
    offsets = [
        match.start() for match in _CARD_CLASS_PATTERN.finditer(data.translate(_CHARACTER_CLASSES))
    ]
    if data.translate(None, _NON_WORD_BYTES):
        for substring, pattern in _PREFILTER_PATTERNS:
            if substring in data:
                offsets += [
                    match.start() - 1
                    for match in pattern.finditer(data)
                    if not match.lastgroup or _ends_secret_name(text, match.start("name_end") - 1)
                ]
    return offsets


def _ends_secret_name(text: str, end: int) -> bool:
    """Return whether the JSON string whose closing quote is at `end` is the name of a secret.

    A keyword alone is too weak a filter for values: `shipping` contains `pin`.
    """
    name = text[max(0, end - _MAX_QUOTED_NAME_LENGTH) : end].rpartition('"')[2]
    return find_secret_kind(to_dotted_path(name)) is not None
