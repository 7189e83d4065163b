"""The registry of input formats, and format detection."""

import re
from pathlib import PurePath
from pkgutil import resolve_name
from typing import NamedTuple

from streamrare.common.errors import InputError
from streamrare.config.kafka import KafkaSettings
from streamrare.sources.formats.parser import ParseOptions, Parser

__all__ = [
    "FORMATS",
    "ParseOptions",
    "build_parse_options",
    "create_parser",
    "detect_format_from_content",
    "detect_format_from_name",
]


class FormatSpec(NamedTuple):
    """One input format: its parser, its file extensions and the sources that support it."""

    parser_path: str | None
    """`module:class` within this package, imported on first use."""
    extensions: tuple[str, ...]
    is_text: bool = True
    """Whether its files are parsed incrementally, and so can be gzipped, piped and followed."""
    supports_kafka: bool = True
    """Whether each record is self-contained, and so can be a Kafka message."""


FORMATS = {
    "jsonl": FormatSpec("jsonl:JsonLinesParser", (".jsonl", ".ndjson")),
    "json": FormatSpec("jsonl:JsonLinesParser", (".json",)),
    "csv": FormatSpec("csv_parser:CsvParser", (".csv", ".tsv"), supports_kafka=False),
    "parquet": FormatSpec(None, (".parquet", ".pq"), is_text=False, supports_kafka=False),
    "baskets": FormatSpec("baskets:BasketParser", (".dat",)),
    "debezium": FormatSpec("debezium.parser:DebeziumParser", ()),
    "avro": FormatSpec("avro_messages:AvroMessageParser", (".avro",), is_text=False),
}

_UNSUPPORTED_EXTENSIONS = (".orc", ".xls", ".xlsx", ".zip", ".bz2", ".xz", ".zst")
_MAGIC_NUMBER_HINTS = {
    b"\x1f\x8b": "is gzip data; rename it to end in .gz, or pipe it through zcat",
    b"PAR1\x15": "is Parquet; read it from a file, with --format parquet",
    b"Obj\x01": "is Avro; read it from a file, with --format avro",
    b"PK\x03\x04": "is a zip archive or a workbook; unpack it, or save it as CSV",
    b"\x28\xb5\x2f\xfd": "is zstd data; pipe it through zstdcat",
    b"\xfd7zXZ": "is xz data; pipe it through xzcat",
    b"BZh91AY": "is bzip2 data; pipe it through bzcat",
    b"\xd0\xcf\x11\xe0": "is a workbook; save it as CSV",
    b"\xff\xfe": "is UTF-16 text; save it as UTF-8",
    b"\xfe\xff": "is UTF-16 text; save it as UTF-8",
}
_OPENS_DOCUMENT = re.compile(rb"\[\s*(\{|$)|\{$")
# Unless the file is named .json, these are more likely JSON Lines, or a bad first line.
_MAY_OPEN_DOCUMENT = re.compile(
    rb"""\[\s*[\[\]] | // | ```
    | \{.{0,1000}[,\[{]$  # An object that continues on the next line.
    | \{\s*"[^"]*"\s*:\s*\[\s*\{  # An object that wraps an array of objects.
    """,
    re.VERBOSE,
)


def build_parse_options(
    format: str | None,
    key: str | None,
    time_field: str | None,
    group_by: str | None,
    kafka: KafkaSettings,
) -> ParseOptions:
    """Return the parser's settings. Raises InputError if `format` is not in FORMATS."""
    if format is not None and format not in FORMATS:
        raise InputError(f"unknown format {format!r}; choose from {', '.join(FORMATS)}")
    return ParseOptions(format, key, time_field, group_by, kafka.registry)


def create_parser(format: str, name: str, options: ParseOptions) -> Parser:
    """Return a new parser of `format` for the input `name`."""
    parser_type: type[Parser] = resolve_name(f"{__name__}.{FORMATS[format].parser_path}")
    return parser_type(name, options)


def detect_format_from_name(name: str) -> str | None:
    """Return the format for the extension of `name`, or None if the extension is unknown."""
    extension = _get_extension(name)
    return next((format for format, spec in FORMATS.items() if extension in spec.extensions), None)


def detect_format_from_content(
    name: str, requested_format: str | None, format_from_name: str | None, first_line: bytes
) -> tuple[str, bool]:
    """Return the format of the text `name`, and whether it is JSON that is not line-delimited.

    `requested_format` takes precedence over `format_from_name`, and that over `first_line`. Raises
    InputError if the input is binary or otherwise unsupported.
    """
    for magic_number, hint in _MAGIC_NUMBER_HINTS.items():
        if first_line.startswith(magic_number):
            raise InputError(f"{name} {hint}")
    if not requested_format and (extension := _get_extension(name)) in _UNSUPPORTED_EXTENSIONS:
        raise InputError(f"{name}: cannot read {extension} files; convert it to CSV or JSON Lines")
    line = first_line.strip()
    format = (
        requested_format or format_from_name or ("json" if line.startswith((b"{", b"[")) else "csv")
    )
    if format in ("csv", "baskets") or requested_format in ("json", "jsonl"):
        return format, format == "json"
    is_document = bool(
        _OPENS_DOCUMENT.match(line)
        or (format_from_name == "json" and _MAY_OPEN_DOCUMENT.match(line))
    )
    return requested_format or ("json" if is_document else "jsonl"), is_document


def _get_extension(name: str) -> str:
    return PurePath(name.lower().removesuffix(".gz")).suffix
