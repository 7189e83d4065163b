"""The baskets format: one list of items per line, with no header."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import PurePath

from streamrare.sources.formats.parser import (
    BadRecordError,
    ParseOptions,
    Parser,
    ParseResult,
    parse_each,
)

_SEPARATORS = (",", ";", "\t")
_WHITESPACE = " "
_NUMBERS = re.compile(r"\d+(?: +\d+)+")
DECISIVE_VOTES = 32
MAX_SAMPLE_LINES = 100


class BasketParser(Parser):
    """Parses baskets. Its `state` is the detected separator.

    The first lines that contain a separator vote on it in order, so the result does not depend on
    batch sizes.
    """

    state: str | None

    def __init__(self, name: str, options: ParseOptions) -> None:
        """Read the input `name`, which is treated as CSV if it has that suffix."""
        super().__init__(name, options)
        self._is_csv = ".csv" in PurePath(name.lower()).suffixes

    def parse(self, lines: Sequence[bytes], final: bool) -> ParseResult:
        if self.state is None:
            voting_indices = (index for index, line in enumerate(lines) if self._count_votes(line))
            if (first := next(voting_indices, None)) is not None:
                self.state = self._choose_separator(lines[first : first + MAX_SAMPLE_LINES], final)
                lines = lines if self.state else lines[:first]
        # A line without votes is one item under any separator.
        return parse_each(lines, partial(_read_basket, self.state or ","))

    def _choose_separator(self, sample: Sequence[bytes], final: bool) -> str | None:
        """Return the separator of the `sample` lines, or None if more lines are needed."""
        votes = Counter[str]()
        for line in sample:
            votes.update(self._count_votes(line))
            if max(votes.values()) >= DECISIVE_VOTES:
                break
        else:
            if not final and len(sample) < MAX_SAMPLE_LINES:
                return None
        return max((*_SEPARATORS, _WHITESPACE), key=votes.__getitem__)

    def _count_votes(self, line: bytes) -> dict[str, int]:
        """Return the votes of `line` by separator. A space gets few: it may be part of a name."""
        text = line.decode(errors="replace").strip()
        if separators := [separator for separator in _SEPARATORS if separator in text]:
            return dict.fromkeys(separators, DECISIVE_VOTES // 2)
        word_count = len(text.split())
        if self._is_csv or (word_count < 2 and '"' not in text):
            return {}
        return {_WHITESPACE: DECISIVE_VOTES if _NUMBERS.fullmatch(text) else word_count - 1}


def _read_basket(separator: str, line: bytes) -> list[str]:
    text = line.decode()
    if "\0" in text:
        raise BadRecordError("contains a NUL byte, so it is not UTF-8 text")
    if separator == _WHITESPACE:
        if "," in text:
            raise BadRecordError("has a comma, but the other baskets are separated by spaces")
        return text.split()
    cells = _split_quoted(text, separator) if '"' in text else text.split(separator)
    return list(filter(None, map(str.strip, cells)))


def _split_quoted(text: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise BadRecordError(f"invalid quoting: {error}") from None
