"""Detect the dialect and the field names of a CSV file."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypedDict

from streamrare.sources.formats.csv_cells import (
    could_be_header,
    count_nonblank,
    infer_cell_type,
    is_quantity,
    is_units_row,
)
from streamrare.sources.formats.csv_preamble import (
    SAMPLE_LINES,
    CsvRow,
    find_header,
    is_unambiguous_header,
    parse_sample_rows,
)
from streamrare.sources.formats.parser import NOT_UTF8_REASON, FatalParseError
from streamrare.sources.source import log

MAX_COLUMNS = 20_000
_DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(rb"sep=([,;\t|])\s*")
_BLANK = b" \r\n" + _DELIMITERS.encode()
_NOT_TEXT_REASON = f"the header is {NOT_UTF8_REASON}; save the file as UTF-8"
_NO_HEADER_HINT = "add a row of names, or read lists of items with --format baskets"


class CsvHeader(TypedDict):
    """The dialect and columns of a CSV file. It is stored in the cursor, so its keys are fixed."""

    names: list[str]
    delimiter: str
    spaced: bool
    """Whether each delimiter is followed by a space that is not part of the cell."""
    quantities: list[int]
    """The indices of the columns in which the first data row has a number or a time."""


def read_header(
    source_name: str, lines: Sequence[bytes], final: bool
) -> tuple[CsvHeader, int] | None:
    """Return the header and the index of the first data line, or None if more lines are needed.

    Raises FatalParseError if `lines` have no usable header.
    """
    delimiters = _DELIMITERS
    for start, line in enumerate(lines):
        if hint := _EXCEL_HINT.fullmatch(line):
            delimiters = hint[1].decode()
        elif line.strip(_BLANK):
            return _detect_header(source_name, lines, start, delimiters, final)
    return None


def _detect_header(
    source_name: str, lines: Sequence[bytes], start: int, delimiters: str, final: bool
) -> tuple[CsvHeader, int] | None:
    candidates = list(_try_delimiters(lines, start, delimiters))
    if not candidates:
        if final:
            raise FatalParseError(start, "the header has a quote that is misplaced or never closed")
        return None
    first_row, delimiter = max(candidates, key=lambda candidate: len(candidate[0].cells))
    if len(first_row.cells) > MAX_COLUMNS:
        raise FatalParseError(
            start, f"{len(first_row.cells):,} columns; the limit is {MAX_COLUMNS:,}"
        )
    row, rows_below = (
        first_row,
        parse_sample_rows(lines, first_row.end, first_row.end + 1, delimiter),
    )
    if not (rows_below and is_unambiguous_header(first_row, rows_below[0])):
        if len(lines) < start + SAMPLE_LINES and not final:
            return None
        row, delimiter = find_header(lines, first_row, delimiter, delimiters)
        rows_below = parse_sample_rows(lines, row.end, start + SAMPLE_LINES, delimiter)
    _validate_header(source_name, lines, row, rows_below)
    if row.start > start:
        log.warning(
            "%s: the header is on line %d; the lines above it are skipped",
            source_name,
            row.start + 1,
        )
    end = row.end
    if len(rows_below) > 1 and is_units_row(rows_below[0].cells, rows_below[1].cells):
        log.warning("%s: line %d has units, and is skipped", source_name, rows_below[0].start + 1)
        end = rows_below.pop(0).end
    header = CsvHeader(
        names=_build_unique_names(source_name, row.cells),
        delimiter=delimiter,
        spaced=lines[row.start].count(f"{delimiter} ".encode()) >= len(row.cells) - 1 > 0,
        quantities=_find_quantity_columns(rows_below[0]) if rows_below else [],
    )
    return header, end


def _try_delimiters(
    lines: Sequence[bytes], start: int, delimiters: str
) -> Iterator[tuple[CsvRow, str]]:
    """Yield (row at line `start`, delimiter) for each of `delimiters` that can parse that row."""
    for delimiter in delimiters:
        text = (line.decode(errors="replace") for line in lines[start:])
        reader = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True)
        with suppress(csv.Error):
            yield CsvRow(next(reader), start, start + reader.line_num), delimiter


def _validate_header(
    source_name: str, lines: Sequence[bytes], header: CsvRow, rows_below: list[CsvRow]
) -> None:
    """Raise FatalParseError if `header` is not UTF-8, or is data or a title. Warn if unsure."""
    cells, start, end = header
    try:
        if "\0" in b"".join(lines[start:end]).decode():
            raise FatalParseError(start, _NOT_TEXT_REASON)
    except UnicodeDecodeError:
        raise FatalParseError(start, _NOT_TEXT_REASON) from None
    if _has_secret_data(header, rows_below):
        raise FatalParseError(start, f"this is data, not a header; {_NO_HEADER_HINT}")
    if len(cells) > 2 and count_nonblank(cells) == 1:
        reason = f"only one of {len(cells)} columns has a name; remove any title above the header"
        raise FatalParseError(start, reason)
    if (
        rows_below
        and not could_be_header(cells)
        and _infer_cell_types(header) == _infer_cell_types(rows_below[0])
    ):
        # A valid header may number its columns, or name all but the first after numeric levels.
        data_cells = [cell for cell in cells if is_quantity(cell) and len(cell.strip()) > 2]
        if data_cells and "text" in _infer_cell_types(header)[1:]:
            raise FatalParseError(start, f"this is data, not a header; {_NO_HEADER_HINT}")
        message = "%s: line %d is used as the header; if it is data, %s"
        log.warning(message, source_name, start + 1, _NO_HEADER_HINT)


def _has_secret_data(header: CsvRow, rows_below: list[CsvRow]) -> bool:
    """Return whether a cell of `header` is a secret, as are others in its column, if any."""
    for column, cell in enumerate(header.cells):
        if _redact_secrets(cell) != cell:
            values = [row.cells[column] for row in rows_below if column < len(row.cells)]
            if not rows_below or any(_redact_secrets(value) != value for value in values):
                return True
    return False


def _redact_secrets(cell: str) -> str:
    """Return `cell` without secrets, since names are logged and saved with the cursor."""
    # Compiling their patterns would slow --help.
    from streamrare.encoding.masking.prefilter import may_contain_secret
    from streamrare.encoding.masking.rejects import redact_text

    return redact_text(cell) if may_contain_secret(cell) else cell


def _infer_cell_types(row: CsvRow) -> list[str]:
    return list(map(infer_cell_type, row.cells))


def _find_quantity_columns(row: CsvRow) -> list[int]:
    return [column for column, cell in enumerate(row.cells) if is_quantity(cell)]


def _build_unique_names(source_name: str, cells: list[str]) -> list[str]:
    """Return a unique name for each of `cells`, numbering blank and duplicate ones."""
    original_names = [_redact_secrets(cell.strip()) for cell in cells]
    names: dict[str, None] = {}
    reserved_names = set(original_names)
    suffixes = Counter(reserved_names)
    warnings = []
    for column, name in enumerate(original_names, 1):
        unique_name = name
        while (
            not unique_name
            or unique_name in names
            or (unique_name != name and unique_name in reserved_names)
        ):
            suffixes[name] = suffixes[name] + 1 if name or unique_name else column
            unique_name = f"{name or 'column'}_{suffixes[name]}"
        names[unique_name] = None
        if unique_name != name and (
            name or column < len(original_names)
        ):  # Else it is a trailing delimiter.
            reason = f"repeats the name {name}" if name else "has no name"
            warnings.append(f"column {column} {reason}, and is read as {unique_name}")
    for warning in warnings[:10]:
        log.warning("%s: %s", source_name, warning)
    return list(names)
