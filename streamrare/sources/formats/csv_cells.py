"""Heuristics that classify CSV cells and rows: quantities, names, units and totals."""

import math
import re
from collections.abc import Sequence
from typing import Literal

from streamrare.encoding.value_parsing import (
    AMBIGUOUS_DATE_PATTERN,
    AMBIGUOUS_NUMBER_PATTERN,
    parse_number,
    parse_timestamp,
)

_YEAR = re.compile(r"(19|20)\d\d")
_UNIT = re.compile(
    r"[\[(].{1,20}[\])]|[$€£¥₹%#‰]|°.?|EUR|USD|GBP|CHF|JPY|[NSD][OEK]K"
    r"|([kmµcn]?[gmsl]|min|h|sec|days?|pcs|units?|count|[kKMG]?B|bytes|[kM]?Wh?|V|Hz|Pa)(/\w+)?"
)
_TOTAL_WORDS = (
    *("total", "totals", "grand total", "subtotal", "sub total", "sum"),
    *("summe", "gesamt", "totaal", "totale", "totalt", "итого", "合计", "合計"),
)
TOTAL_LABELS = frozenset(
    variant + colon
    for word in _TOTAL_WORDS
    for variant in (word, word.upper(), word.title(), word.capitalize())
    for colon in ("", ":")
)


def count_nonblank(cells: Sequence[str]) -> int:
    """Return the number of `cells` that contain more than whitespace."""
    return sum(bool(cell.strip()) for cell in cells)


def infer_cell_type(cell: str) -> Literal["number", "time", "text"]:
    """Return the type of `cell`. Ambiguous numbers and dates count as numbers and times."""
    if AMBIGUOUS_NUMBER_PATTERN.fullmatch(cell) or not math.isnan(parse_number(cell)):
        return "number"
    if AMBIGUOUS_DATE_PATTERN.fullmatch(cell) or not math.isnan(parse_timestamp(cell)):
        return "time"
    return "text"


def is_quantity(cell: str) -> bool:
    """Return whether `cell` is a number or a time."""
    return infer_cell_type(cell) != "text"


def could_be_header(cells: Sequence[str]) -> bool:
    """Return whether `cells` contain no quantity other than years."""
    return not any(is_quantity(cell) and not _YEAR.fullmatch(cell.strip()) for cell in cells)


def has_unit(cells: Sequence[str]) -> bool:
    """Return whether any of `cells` is a unit of measure or a currency."""
    return any(_UNIT.fullmatch(cell.strip()) for cell in cells)


def is_units_row(cells: Sequence[str], next_row: Sequence[str]) -> bool:
    """Return whether `cells` have no quantity, and a unit where `next_row` has a quantity."""
    candidate_units = [
        cell for cell, next_cell in zip(cells, next_row, strict=False) if is_quantity(next_cell)
    ]
    return has_unit(candidate_units) and not any(map(is_quantity, cells))


def is_totals_row(cells: Sequence[str], quantity_columns: Sequence[int]) -> bool | None:
    """Return whether `cells`, which start with one of TOTAL_LABELS, are a row of totals.

    `quantity_columns` usually contain numbers or times. None means that only the row's position can
    decide, since a shop could be named Total.
    """
    label_column, *value_columns = (column for column, cell in enumerate(cells) if cell.strip())
    if not value_columns or not all(is_quantity(cells[column]) for column in value_columns):
        return False
    lacks_texts = len(cells) - len({label_column, *value_columns, *quantity_columns}) > 1
    return True if label_column in quantity_columns or lacks_texts else None


def describe_ambiguity(cell: str) -> str | None:
    """Return why the number or date in `cell` is ambiguous, or None if it is not."""
    if AMBIGUOUS_NUMBER_PATTERN.fullmatch(cell):
        return "a comma as in 1,250 could mark thousands or decimals; save it as 1250 or 1.25"
    if AMBIGUOUS_DATE_PATTERN.fullmatch(cell):
        return "a date like 01/02/2027 could have the day or the month first; save it as 2027-02-01"
    return None
