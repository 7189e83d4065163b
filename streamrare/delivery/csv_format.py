"""CSV formatting of records, escaped so that a spreadsheet evaluates no cell as a formula."""

import re
from functools import cache

from msgspec import UNSET, Struct, structs

from streamrare.common.records import Item, Reject, describe_position
from streamrare.delivery.json_format import to_json
from streamrare.delivery.text_format import escape_unprintable

# Where the list separator is a semicolon, a spreadsheet begins a new cell after each.
_FORMULA_PATTERN = re.compile(r"""(?:^|(?<=;))(?=[\s"]*+[-=+@\uff0d\uff1d\uff0b\uff20])""")
_NUMBER_PATTERN = re.compile(r"[-+]\d+(?:\.\d+)?", re.ASCII)


def format_csv_header(record_type: type[Struct]) -> bytes:
    """Return the header line for records of `record_type`."""
    return _join_cells([_quote_cell(field.encode_name) for field in _get_columns(record_type)])


def format_csv_line(record: Struct) -> bytes:
    """Return `record` as exactly one line: line breaks within a value are escaped."""
    columns = _get_columns(type(record))
    return _join_cells(
        [_format_cell(column.name, getattr(record, column.name)) for column in columns]
    )


@cache
def _get_columns(record_type: type[Struct]) -> tuple[structs.FieldInfo, ...]:
    """Return the fields of `record_type` that are exported."""
    internal_names = ("is_unreadable",) if record_type is Reject else ()
    return tuple(field for field in structs.fields(record_type) if field.name not in internal_names)


def _format_cell(name: str, value: object) -> str:
    if isinstance(value, (int, float)):
        return str(value).lower()
    return _quote_cell(_escape_formula(_format_value(name, value)))


def _format_value(name: str, value: object) -> str:
    if isinstance(value, (tuple, list)):
        parts = [str(part) for part in value if isinstance(part, (Item, str))]
        if len(parts) == len(value):
            return ", ".join(parts)
    match value:
        case str() | Item():
            return str(value)
        case bytes():
            return value.decode(errors="backslashreplace")
        case dict() if name == "source":
            return describe_position(value)
    return "" if value is None or value is UNSET else to_json(value).decode()


def _escape_formula(text: str) -> str:
    text = escape_unprintable(text)
    # The pattern is slow, so skip it for text that cannot contain a formula.
    is_plain = (text[:1].isalnum() and ";" not in text) or _NUMBER_PATTERN.fullmatch(text)
    return text if is_plain else _FORMULA_PATTERN.sub("'", text)


def _quote_cell(text: str) -> str:
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text


def _join_cells(cells: list[str]) -> bytes:
    """Return `cells` as a line. A single empty cell is quoted, since readers skip blank lines."""
    return ((",".join(cells) or '""') + "\n").encode()
