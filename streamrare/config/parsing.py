"""Read TOML and validate settings, with one-line error messages."""

import re
import tomllib
import unicodedata
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from streamrare.common.errors import ConfigError

VALIDATION_ERROR_PATTERN = re.compile(r"(?P<problem>.*?)(?: - at `\$\.?(?P<path>.*)`)?", re.DOTALL)
UNKNOWN_KEY_PATTERN = re.compile(r"Object contains unknown field `(.*)`")
UNKNOWN_CHOICE_PATTERN = re.compile(r"Invalid enum value (.*)")
ERROR_POSITION_PATTERN = re.compile(r"\(at line (?P<line>\d+), column (?P<column>\d+)\)$")
UNQUOTED_VALUE_PATTERN = re.compile(r"""\s*([\w.-]+)\s*=\s*[^\s"'\[{]""")
CURLY_QUOTE_PATTERN = re.compile("[\u2018-\u201f]")


def parse_config[S: msgspec.Struct](
    struct_type: type[S], values: Mapping[str, Any], origin: str | Path | None = None
) -> S:
    """Convert `values` to `struct_type`, or raise ConfigError prefixed with the file `origin`."""
    try:
        return msgspec.convert(values, struct_type)
    except msgspec.ValidationError as error:
        match = VALIDATION_ERROR_PATTERN.fullmatch(str(error))
        assert match is not None
        path = match["path"] or ""
        problem = _add_suggestion(match["problem"], _get_type_at_path(struct_type, path))
        table, is_keyed, rest = path.partition("[...]")
        if is_keyed and table in values:  # msgspec does not say which key of a table was wrong.
            key = next(
                key
                for key, value in values[table].items()
                if not _is_valid(struct_type, {table: {key: value}})
            )
            path = f"{table}.{key}{rest}"
        parts = [origin, path, problem]
        raise ConfigError(": ".join(str(part) for part in parts if part)) from None


def _is_valid(struct_type: type[msgspec.Struct], values: Mapping[str, Any]) -> bool:
    try:
        msgspec.convert(values, struct_type)
    except msgspec.ValidationError:
        return False
    return True


def _add_suggestion(problem: str, expected: inspect.Type) -> str:
    """Reword the msgspec error `problem`, adding the keys or values that `expected` accepts."""
    unknown = UNKNOWN_KEY_PATTERN.fullmatch(problem)
    if unknown and isinstance(expected, inspect.StructType):
        valid_names = [field.encode_name for field in expected.fields]
        close_matches = get_close_matches(unknown[1], valid_names, n=1)
        suggestion = f"there are {', '.join(valid_names)}"
        if close_matches:
            suggestion = f"did you mean {close_matches[0]!r}?"
        return f"unknown setting {unknown[1]!r}; {suggestion}"
    choice = UNKNOWN_CHOICE_PATTERN.fullmatch(problem)
    if choice and isinstance(expected, inspect.LiteralType):
        return f"{choice[1]} is not one of {', '.join(map(str, expected.values))}"
    return problem.replace("`", "").replace("Expected", "expected")


def _get_type_at_path(struct_type: type[msgspec.Struct], path: str) -> inspect.Type:
    """Return the type at a `path` such as `sinks[0].to`."""
    info = inspect.type_info(struct_type)
    for segment in re.findall(r"\[.*?\]|\w+", path):
        if isinstance(info, inspect.StructType):
            info = next(field.type for field in info.fields if field.encode_name == segment)
        elif isinstance(info, inspect.DictType):
            info = info.value_type
        elif isinstance(info, inspect.CollectionType):
            info = info.item_type
        info = unwrap_type(info)
    return info


def unwrap_type(info: inspect.Type) -> inspect.Type:
    """Return `info` without its metadata, and without None if it is optional."""
    if isinstance(info, inspect.Metadata):
        return unwrap_type(info.type)
    if isinstance(info, inspect.UnionType):
        members = [member for member in info.types if not isinstance(member, inspect.NoneType)]
        return unwrap_type(members[0]) if len(members) == 1 else info
    return info


def read_toml(path: str | Path) -> dict[str, Any]:
    """Parse the file at `path`. Raises ConfigError with the probable cause of a syntax error."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path}: {error}{_diagnose_syntax_error(text, str(error))}") from None


def _diagnose_syntax_error(text: str, message: str) -> str:
    """Return a suffix for tomllib's `message` with the cause. It quotes no (secret) value."""
    if not message.startswith(("Invalid", "Expected", "Illegal", "Unescaped", "Unterminated")):
        return ""
    lines = text.split("\n")
    position = ERROR_POSITION_PATTERN.search(message)
    line = lines[int(position["line"]) - 1] if position else lines[-1]
    column = int(position["column"]) - 1 if position else len(line)
    # At the end of a line, the cause may be a curly quote that did not close the string.
    char = line[column : column + 1] or "".join(CURLY_QUOTE_PATTERN.findall(line)[-1:])
    if not (char.isascii() and char.isprintable()):
        name = f"U+{ord(char):04X} {unicodedata.name(char, '')}".strip()
        return f": it has {name} there; type {_suggest_replacement(char)}"
    if message.startswith(("Unescaped", "Invalid hex")):
        return ": write a backslash twice, or put the text in 'single quotes'"
    if message.startswith("Expected '='"):
        return ": write name = value"
    if unquoted := UNQUOTED_VALUE_PATTERN.match(line):
        return f': if {unquoted[1]} is text, put it in "quotes"; true and false are in lower case'
    return ""


def _suggest_replacement(char: str) -> str:
    if CURLY_QUOTE_PATTERN.match(char):
        return 'a straight quote (")'
    return "a plain space" if char.isspace() else "the line again without it"
