"""Render a starter config as TOML."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any

from streamrare.config.run import RunConfig
from streamrare.config.settings import Settings
from streamrare.profiling.records import Advice, Profile

MAX_SUGGESTED_DEPENDENCIES = 3


def render_starter_config(profile: Profile, settings: RunConfig) -> str:
    """Return TOML with the non-default `settings` and the advice of `profile`."""
    return "".join(f"{line}\n" for line in _render_lines(profile, settings))


def _render_lines(profile: Profile, settings: RunConfig) -> Iterator[str]:
    defaults = Settings().to_monitor_options()
    options = settings.to_monitor_options()
    overrides = {name: value for name, value in options.items() if value != defaults[name]}
    overrides |= {"format": settings.format, "time_field": profile.window.time_field}
    fields: dict[str, Any] = overrides.pop("fields", {})
    advice_by_field: dict[str | None, list[Advice]] = {name: [] for name in fields}
    for advice in profile.advice:
        if advice.change:
            advice_by_field.setdefault(advice.field, []).append(advice)

    header = f"From a profile of {profile.events:,} events. Use it with --config."
    yield from _format_comment(header)
    yield from _format_pairs({"window": settings.window} | overrides)
    yield from _render_advice(advice_by_field.pop(None, []))
    for name, field_advice in sorted(advice_by_field.items()):
        is_active = name in fields or any(advice.is_applied for advice in field_advice)
        yield from ("", f"{'' if is_active else '# '}[fields.{_format_key(str(name))}]")
        yield from _format_pairs(fields.get(str(name), {}))
        yield from _render_advice(field_advice)
    if not settings.dependencies:
        yield from _render_dependencies(profile)


def _render_dependencies(profile: Profile) -> Iterator[str]:
    """Suggest, as comments, the best dependencies among the fields that are not ignored."""
    ignored = {advice.field for advice in profile.advice if advice.is_applied}
    usable = [d for d in profile.dependencies if ignored.isdisjoint([*d.if_fields, d.then_field])]
    if usable:
        yield from ("", "# Found dependencies are watched anyway. Declare those that must hold.")
    for dependency in usable[:MAX_SUGGESTED_DEPENDENCIES]:
        lines = _format_pairs({"if": dependency.if_fields, "then": dependency.then_field})
        yield from (f"# {line}" for line in ["[[dependencies]]", *lines])


def _render_advice(advice_list: list[Advice]) -> Iterator[str]:
    for advice in advice_list:
        yield from _format_comment(f"{advice.message[0].upper()}{advice.message[1:]}.")
        prefix = "" if advice.is_applied else "# "
        yield from (prefix + line for line in _format_pairs(advice.change))


def _format_comment(text: str) -> list[str]:
    return textwrap.wrap(text, 88, initial_indent="# ", subsequent_indent="# ")


def _format_pairs(table: Mapping[str, Any]) -> list[str]:
    return [
        f"{_format_key(key)} = {_format_value(value)}"
        for key, value in table.items()
        if value is not None
    ]


def _format_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _format_value(name)


def _format_value(value: Any) -> str:
    match value:
        case str():
            return '"' + "".join(map(_escape_character, value)) + '"'
        case dict():
            return "{ " + ", ".join(_format_pairs(value)) + " }"
        case list() | tuple():
            return "[" + ", ".join(map(_format_value, value)) + "]"
    return str(value).lower()


def _escape_character(char: str) -> str:
    if char in '"\\':
        return f"\\{char}"
    if char.isprintable():
        return char
    return f"\\u{ord(char):04x}" if ord(char) <= 0xFFFF else f"\\U{ord(char):08x}"
