"""Find a CSV header that follows a preamble of titles, comments or column groups."""

import csv
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from streamrare.sources.formats.csv_cells import (
    could_be_header,
    count_nonblank,
    has_unit,
    is_quantity,
)

SAMPLE_LINES = 30


class CsvRow(NamedTuple):
    """The cells of a row, and the half-open range of its line indices."""

    cells: list[str]
    start: int
    end: int


def parse_sample_rows(lines: Sequence[bytes], start: int, end: int, delimiter: str) -> list[CsvRow]:
    """Parse `lines[start:end]` leniently, and return the rows that are not blank."""
    text = (line.decode(errors="replace") for line in lines[start:end])
    reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True)
    rows = []
    first_index = start
    with suppress(csv.Error):
        for cells in reader:
            if count_nonblank(cells):
                rows.append(CsvRow(cells, start, first_index + reader.line_num))
            start = first_index + reader.line_num
    return rows


def is_unambiguous_header(first: CsvRow, second: CsvRow) -> bool:
    """Return whether two rows prove `first` the header, so a slow pipe need not fill a sample."""
    names, cells = first.cells, second.cells
    if len(names) != len(cells) or 2 * count_nonblank(names) <= len(names) or len(names) < 2:
        return False
    if _is_comment(first) or any(map(is_quantity, names)):
        return False
    return any(map(is_quantity, cells)) or not (_has_gaps(first) or has_unit(cells))


def find_header(
    lines: Sequence[bytes], first: CsvRow, delimiter: str, delimiters: str
) -> tuple[CsvRow, str]:
    """Return the header and its delimiter, one of `delimiters`.

    The result is (`first`, `delimiter`) unless the next SAMPLE_LINES lines show a preamble.
    """
    end = first.start + SAMPLE_LINES
    samples = {
        candidate: parse_sample_rows(lines, first.start, end, candidate) for candidate in delimiters
    }
    if not samples[delimiter]:
        return first, delimiter
    modal_widths = {candidate: _find_modal_width(rows) for candidate, rows in samples.items()}
    has_modal_width = len(first.cells) == modal_widths[delimiter][1] > 1
    best_delimiter = (
        delimiter if has_modal_width else max(modal_widths, key=modal_widths.__getitem__)
    )
    header = _select_header_row(samples[best_delimiter], modal_widths[best_delimiter][1])
    return (header, best_delimiter) if header and header.start > first.start else (first, delimiter)


def _find_modal_width(rows: list[CsvRow]) -> tuple[int, int]:
    """Return (row count, width) for the most common width above 1 among `rows`."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _select_header_row(rows: list[CsvRow], width: int) -> CsvRow | None:
    """Return the first of `rows` after the preamble, if it heads a table of `width` columns."""
    table = [row.cells for row in rows if len(row.cells) == width]
    used_column_count = sum(map(bool, map(count_nonblank, zip(*table, strict=True))))
    is_preamble = [
        _is_comment(row) or 2 * count_nonblank(row.cells) <= used_column_count for row in rows
    ]
    if width < 2 or all(is_preamble):
        return None
    header_index = is_preamble.index(False)
    if _is_column_group_row(rows[header_index : header_index + 3]):
        header_index += 1
    header = rows[header_index]
    rows_below = rows[header_index + 1 :]
    full_width_count = sum(len(row.cells) == width for row in rows_below)
    if (
        len(header.cells) != width
        or not could_be_header(header.cells)
        or 3 * full_width_count <= 2 * len(rows_below)
    ):
        return None
    row_above = rows[header_index - 1]
    is_commented_header = (
        header_index and _is_comment(row_above) and count_nonblank(row_above.cells) == width
    )
    if is_commented_header and not any(map(is_quantity, rows_below[0].cells)):
        return row_above
    if (
        header_index
        and len(row_above.cells) == width
        and row_above.end == header.start
        and count_nonblank(row_above.cells) > 1
    ):
        # A name that spans both rows of a header is stored in the upper row.
        cells = [
            lower.strip() or upper
            for lower, upper in zip(header.cells, row_above.cells, strict=True)
        ]
        return header._replace(cells=cells)
    return header


def _is_column_group_row(rows: list[CsvRow]) -> bool:
    """Return whether `rows` are column group names, then column names, then data."""
    if len(rows) < 3 or not _has_gaps(rows[0]):
        return False
    names, data = rows[1].cells, rows[2].cells
    quantity_names = [name for name, cell in zip(names, data, strict=False) if is_quantity(cell)]
    is_named = count_nonblank(quantity_names) == len(quantity_names) > 0
    return is_named and could_be_header(names) and not has_unit(names)


def _has_gaps(row: CsvRow) -> bool:
    """Return whether `row` has duplicate names, or blank ones other than the first and last.

    The first is blank above row labels, and the last after a trailing delimiter.
    """
    names = [cell.strip() for cell in row.cells]
    return not all(names[1:-1]) or len(set(filter(None, names))) < count_nonblank(names)


def _is_comment(row: CsvRow) -> bool:
    return row.cells[0].startswith(("# ", "// ")) and not row.cells[0].startswith("# of ")
