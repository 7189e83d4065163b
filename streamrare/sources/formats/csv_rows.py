"""Distinguishes a CSV cell that spans lines from a quote that is never closed.

The decision depends only on the lines, so it is the same for a file, a followed file and a pipe.
"""

import csv
from collections.abc import Iterator, Sequence
from typing import Any

from streamrare.sources.formats.csv_cells import count_nonblank, is_quantity
from streamrare.sources.formats.csv_header import CsvHeader

MAX_ROW_LINES = 1000
MIN_EVIDENCE = 20
"""The summed weight of consecutive row-like lines in a quoted cell that shows a stray quote."""
MAX_LINE_WEIGHT = 7
"""Below half of MIN_EVIDENCE, so that at least three lines are needed."""
QUANTITY_WEIGHT = 4
"""Of a number or time in a column that holds them. Any cell after the first adds 1."""
UNCLOSED_QUOTE_REASON = "a quote is never closed"


class CsvRowReader:
    """Parses the rows of `lines` from `start`, and raises `csv.Error` early at a stray quote."""

    def __init__(self, lines: Sequence[bytes], start: int, header: CsvHeader) -> None:
        self.row_start = start
        """The index of the first line of the row being parsed, or last yielded."""
        self.needs_more_lines = False
        """The lines ended inside a quoted cell, which later lines may close."""
        self._lines, self._header = lines, header

    def __iter__(self) -> Iterator[list[str]]:
        first_index, reader = self.row_start, create_csv_reader(self._decode_lines(), self._header)
        for row in reader:
            yield row
            self.row_start = first_index + reader.line_num

    def _decode_lines(self) -> Iterator[str]:
        evidence = 0
        for index in range(self.row_start, len(self._lines)):
            line = self._lines[index].decode()
            yield line
            if self.row_start >= index:
                evidence = 0
                continue
            # The parser asks for another line, so `line` ended inside a quoted cell.
            if not line.isspace():
                weight = _weigh_line(line, self._header)
                evidence = evidence + weight if weight else 0
            if evidence >= MIN_EVIDENCE or index - self.row_start + 1 >= MAX_ROW_LINES:
                raise csv.Error(UNCLOSED_QUOTE_REASON)
        if self.row_start < len(self._lines):
            self.needs_more_lines = True
            raise csv.Error(UNCLOSED_QUOTE_REASON)


def create_csv_reader(lines: Iterator[str], header: CsvHeader) -> Any:
    """Return a strict `csv.reader` of `lines` in the dialect of `header`."""
    delimiter, is_spaced = header["delimiter"], header["spaced"]
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=is_spaced, strict=True)


def _weigh_line(line: str, header: CsvHeader) -> int:
    """Return how strongly `line` resembles a whole row under `header`; 0 if it cannot be one."""
    try:
        cells = next(create_csv_reader(iter([line]), header))
    except csv.Error:
        return 0
    # An escaped quote belongs in a quoted cell, and `7,` is more likely an element of a list.
    if len(cells) != len(header["names"]) or '"' in "".join(cells):
        return 0
    if (filled_count := count_nonblank(cells)) < min(len(cells), 2):
        return 0
    quantity_cells = [cells[index] for index in header["quantities"] if index < len(cells)]
    quantity_count = sum(map(is_quantity, quantity_cells))
    if any(quantity_cells) and not quantity_count:  # Prose, unless the first row is atypical.
        return min(filled_count - 1, 1)
    return min(filled_count - 1 + QUANTITY_WEIGHT * quantity_count, MAX_LINE_WEIGHT)
