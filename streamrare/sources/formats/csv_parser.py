"""CSV with a comma, tab, semicolon or pipe delimiter: a header, then one record per row."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, cycle, islice
from operator import getitem
from typing import Any

import numpy as np

from streamrare.common.records import Event
from streamrare.encoding.size_limits import MAX_NAME_LENGTH
from streamrare.encoding.tables.columns import DenseEncodedBatch, DictionaryColumn
from streamrare.sources.formats.csv_cells import TOTAL_LABELS, describe_ambiguity, is_totals_row
from streamrare.sources.formats.csv_header import CsvHeader, read_header
from streamrare.sources.formats.csv_rows import (
    MAX_ROW_LINES,
    UNCLOSED_QUOTE_REASON,
    CsvRowReader,
    create_csv_reader,
)
from streamrare.sources.formats.parser import NOT_UTF8_REASON, ParseOptions, Parser, ParseResult
from streamrare.sources.source import log

CHUNK_ROWS = 256
"""Rows per chunk, sized for the CPU cache. Fewer rows are not worth encoding as columns."""
AMBIGUITY_SAMPLE_SIZE = 16
"""The number of values per field and batch that are checked for ambiguous numbers and dates."""
_CSV_ERROR_REASONS = {
    "field larger than": "a cell is too long, or a quote is never closed",
    "expected after": "a quote is misplaced or never closed",
}


class CsvParser(Parser):
    """Parses CSV. Its `state` is the header, or None until that has been read."""

    state: CsvHeader | None

    def __init__(self, name: str, options: ParseOptions) -> None:
        super().__init__(name, options)
        self._ambiguous_fields: set[str] = set()

    def parse(self, lines: Sequence[bytes], final: bool) -> ParseResult:
        first_index = 0
        if self.state is None:
            is_header_due = final or len(lines) > MAX_ROW_LINES
            header_result = read_header(self.name, lines, is_header_due)
            if header_result is None:
                return ParseResult((), (), (), len(lines) if is_header_due else 0)
            self.state, first_index = header_result
        if columns := _try_parse_columns(lines[first_index:], self.state):
            for name, column in columns.items():
                self._warn_of_ambiguous_values(
                    (name, cell) for cell in _sample_evenly(column.texts) if cell
                )
            return ParseResult(
                DenseEncodedBatch(columns), range(first_index, len(lines)), (), len(lines)
            )
        parsed = _parse_rows(lines, first_index, self.state, final)
        self._warn_of_ambiguous_values(
            pair for event in _sample_evenly(parsed.events) for pair in event.items()
        )
        return parsed

    def _warn_of_ambiguous_values(self, cells: Iterable[tuple[str, str]]) -> None:
        for name, cell in cells:
            if name not in self._ambiguous_fields and (ambiguity := describe_ambiguity(cell)):
                self._ambiguous_fields.add(name)
                log.warning("%s: some of %s is read as text, as %s", self.name, name, ambiguity)


def _sample_evenly(values: Sequence[Any]) -> Sequence[Any]:
    return values[:: len(values) // AMBIGUITY_SAMPLE_SIZE + 1]


def _try_parse_columns(
    lines: Sequence[bytes], header: CsvHeader
) -> dict[str, DictionaryColumn] | None:
    """Dictionary-encode `lines` by column, with no Python-level loop over rows.

    This fast path returns None unless there are enough lines and each is one valid data row.
    """
    if len(lines) < CHUNK_ROWS or max(map(len, header["names"])) > MAX_NAME_LENGTH:
        return None
    names = header["names"]
    reader = create_csv_reader(map(bytes.decode, lines), header)
    code_chunks = []
    dictionaries: list[dict[str, int]] = [defaultdict(count().__next__) for _ in names]
    try:
        while rows := list(islice(reader, CHUNK_ROWS)):
            if set(map(len, rows)) != {len(names)} or names in rows or not all(map(any, rows)):
                return None
            codes = map(getitem, cycle(dictionaries), chain.from_iterable(rows))
            code_chunks.append(np.fromiter(codes, np.int32, len(rows) * len(names)))
    except csv.Error, UnicodeDecodeError:
        return None
    table = np.concatenate(code_chunks).reshape(-1, len(names))
    label_dictionaries = dictionaries if "" in dictionaries[0] else dictionaries[:1]
    if len(table) < len(lines) or any(
        dictionary.keys() & TOTAL_LABELS for dictionary in label_dictionaries
    ):
        return None
    return {
        name: DictionaryColumn(
            column, [cell or None for cell in dictionary] if "" in dictionary else list(dictionary)
        )
        for name, column, dictionary in zip(names, table.T, dictionaries, strict=True)
    }


def _parse_rows(
    lines: Sequence[bytes], first_index: int, header: CsvHeader, final: bool
) -> ParseResult:
    """Parse `lines` from `first_index` row by row, rejecting malformed, totals and header rows."""
    names = header["names"]
    events: list[Event] = []
    line_indices: list[int] = []
    errors: list[tuple[int, str]] = []
    for start, row in _iter_rows(lines, first_index, header):
        if row is None and not final:
            return ParseResult(events, line_indices, errors, start)
        if not isinstance(row, list):
            errors.append((start, row or UNCLOSED_QUOTE_REASON))
            continue
        if (row[0] or next(filter(None, row))) in TOTAL_LABELS:
            is_total = is_totals_row(row, header["quantities"])
            if is_total is None:
                is_total = _is_last_row(lines, start, header)
                if is_total and not final and len(lines) - start <= MAX_ROW_LINES:
                    return ParseResult(events, line_indices, errors, start)
            if is_total:
                errors.append((start, "a row of totals, not an event"))
                continue
        if row == names and len(names) > 1:
            errors.append((start, "repeats the header"))
        elif all(row):
            events.append(dict(zip(names, row, strict=True)))
            line_indices.append(start)
        else:
            events.append({name: cell for name, cell in zip(names, row, strict=True) if cell})
            line_indices.append(start)
    return ParseResult(events, line_indices, errors, len(lines))


def _is_last_row(lines: Sequence[bytes], start: int, header: CsvHeader) -> bool:
    blank = f" \r\n{header['delimiter']}".encode()
    return not any(line.strip(blank) for line in lines[start + 1 : start + 1 + MAX_ROW_LINES])


def _iter_rows(
    lines: Sequence[bytes], start: int, header: CsvHeader
) -> Iterator[tuple[int, list[str] | str | None]]:
    """Yield each row's first line index, with its cells or with the reason why it is invalid.

    A stray quote absorbs the following lines, so only the first line of an invalid row is rejected,
    and parsing restarts on the next. None is yielded for a row with a quoted cell that `lines` do
    not close.
    """
    width = len(header["names"])
    while start < len(lines):
        reader = CsvRowReader(lines, start, header)
        try:
            for row in reader:
                if len(row) == width and any(row):
                    yield reader.row_start, row
                elif any(map(str.strip, row)):
                    cells = "1 cell" if len(row) == 1 else f"{len(row)} cells"
                    raise csv.Error(f"{cells}, the header has {width}")
        except (csv.Error, UnicodeDecodeError) as error:
            yield reader.row_start, None if reader.needs_more_lines else _describe_csv_error(error)
        start = reader.row_start + 1


def _describe_csv_error(error: Exception) -> str:
    if isinstance(error, UnicodeDecodeError):
        return NOT_UTF8_REASON
    return next(
        (reason for fragment, reason in _CSV_ERROR_REASONS.items() if fragment in str(error)),
        str(error),
    )
