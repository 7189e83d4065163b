"""Formats a profile as text for a terminal."""

import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from streamrare.cli.terminal import format_count, format_elapsed_time, style_text
from streamrare.config.units import SECONDS_PER_UNIT
from streamrare.delivery.text_format import escape_unprintable
from streamrare.encoding.masking.masker import CONFIGURED_LABEL
from streamrare.profiling.records import FieldProfile, Profile, WindowProfile

MAX_SHOWN_FIELDS = 60
MAX_SHOWN_DEPENDENCIES = 15
MAX_NAME_WIDTH = 44
MIN_EXAMPLES_WIDTH = 12
COLOUR_BY_ROLE = {"category": "green", "entity": "cyan", "number": "blue", "clock": "magenta"}


def format_profile(profile: Profile, width: int) -> str:
    """Return the nonempty sections of `profile`, laid out for `width` columns."""
    sections = {
        "Input": _format_overview(profile, width),
        "Never seen": _format_missing_fields(profile),
        "Fields": _format_fields(profile.fields, width),
        "Masked": _format_masked_fields(profile.fields),
        "Dependencies": _format_dependencies(profile),
        "Advice": _format_advice(profile, width),
        "Starter config (--output toml prints it alone)": _format_config(profile),
    }
    return "\n".join(
        f"{_style_for_stdout(title, bold=True)}\n{body}"
        for title, lines in sections.items()
        if (body := "".join(f"  {line}".rstrip() + "\n" for line in lines))
    )


def _format_overview(profile: Profile, width: int) -> Iterator[str]:
    extent = format_count(profile.events, "event")
    if not profile.is_whole:
        extent = f"the first {extent}; --limit 0 reads them all"
    if profile.rejected:
        extent += f", {profile.rejected:,} skipped"
    coverage = "by their values and itemsets alone, as no dependency was found"
    if profile.dependencies:
        coverage = (
            f"{_format_percent(profile.judged)} of the latest events had enough history for a"
            " dependency to evaluate them"
        )
    rows = {
        "read": extent,
        "window": _format_window(profile.window),
        "judged": coverage,
        "alerts": f"watch would have raised {profile.alerts:,}",
    }
    for label, text in rows.items():
        yield from _wrap_text(f"{label:8}", text, width)


def _format_window(window: WindowProfile) -> str:
    events = format_count(window.events, "event")
    events += "" if window.is_full else f" (not yet full; it is set to {window.setting})"
    if window.seconds is None:
        return f"{events}, without times"
    days = window.seconds / SECONDS_PER_UNIT["d"]
    length = f"{days:,.1f} days" if days >= 2 else format_elapsed_time(round(window.seconds))
    return f"{events} span {length} by {window.time_field}, from {window.start} to {window.end}"


def _format_missing_fields(profile: Profile) -> Iterator[str]:
    for missing in profile.missing:
        hint = f"; did you mean {missing.nearest}?" if missing.nearest else ""
        text = escape_unprintable(f"{missing.field} is configured, but in no event{hint}")
        yield _style_for_stdout(text, fg="yellow")


def _format_fields(fields: Sequence[FieldProfile], width: int) -> Iterator[str]:
    if not fields:
        return
    shown = sorted(fields, key=lambda field: -(field.present or 1))[:MAX_SHOWN_FIELDS]
    shown.sort(key=lambda field: ([*COLOUR_BY_ROLE, "ignored"].index(field.role), field.name))
    names = [_truncate_start(escape_unprintable(field.name), MAX_NAME_WIDTH) for field in shown]
    name_width = max(len("field"), *map(len, names))
    reason_width = max(len(field.reason) for field in shown)
    header = f"{'field':{name_width}}  role      events  known  {'why':{reason_width}}  "
    examples_width = width - len(header) - 3
    has_examples = examples_width >= MIN_EXAMPLES_WIDTH
    yield _style_for_stdout(f"{header}commonest" if has_examples else header, dim=True)
    for name, field in zip(names, shown, strict=True):
        colour = COLOUR_BY_ROLE.get(field.role)
        role = _style_for_stdout(f"{field.role:8}", fg=colour, dim=colour is None or None)
        examples = escape_unprintable(", ".join(field.examples)[: 2 * width])
        if not has_examples:
            examples = ""
        elif len(examples) >= examples_width:
            examples = f"{examples[: examples_width - 1]}…"
        percentages = f"{_format_percent(field.present):>6}  {_format_percent(field.known):>5}"
        yield f"{name:{name_width}}  {role}  {percentages}  {field.reason:{reason_width}}  " + (
            examples and _style_for_stdout(examples, dim=True)
        )
    if omitted := len(fields) - len(shown):
        yield f"and {format_count(omitted, 'rarer field')}, which --output json lists"


def _format_masked_fields(fields: Sequence[FieldProfile]) -> Iterator[str]:
    for field in fields:
        reasons = [
            label if label == CONFIGURED_LABEL else f"holds {label}s" for label in field.masked
        ]
        if reasons:
            yield escape_unprintable(f"{field.name}: {', '.join(reasons)}")


def _format_dependencies(profile: Profile) -> Iterator[str]:
    if not profile.dependencies:
        return
    yield _style_for_stdout("  mu+  covers", dim=True)
    for dependency in profile.dependencies[:MAX_SHOWN_DEPENDENCIES]:
        arrow = escape_unprintable(f"{', '.join(dependency.if_fields)} → {dependency.then_field}")
        yield f"{dependency.mu:.3f}  {_format_percent(dependency.judged):>6}  {arrow}"
    if omitted := profile.dependencies[MAX_SHOWN_DEPENDENCIES:]:
        yield f"and {len(omitted):,} more"


def _format_advice(profile: Profile, width: int) -> Iterator[str]:
    for advice in profile.advice:
        text = f"{advice.field}: {advice.message}" if advice.field else advice.message
        yield from _wrap_text("- ", text, width)


def _format_config(profile: Profile) -> Iterator[str]:
    lines = profile.config.splitlines()
    return (_style_for_stdout(line, dim=True) if line.startswith("#") else line for line in lines)


def _wrap_text(prefix: str, text: str, width: int) -> list[str]:
    lines = textwrap.wrap(
        escape_unprintable(text), max(width - len(prefix) - 2, 20), break_on_hyphens=False
    )
    return [(" " * len(prefix) if index else prefix) + line for index, line in enumerate(lines)]


def _format_percent(fraction: float | None) -> str:
    if fraction is None:
        return ""
    if 0 < fraction < 0.01:
        return "<1%"
    return ">99%" if 0.99 < fraction < 1 else f"{fraction:.0%}"


def _truncate_start(name: str, max_length: int) -> str:
    """Truncate the start of `name`, as the end of a nested name is the most specific part."""
    return name if len(name) <= max_length else f"…{name[1 - max_length :]}"


def _style_for_stdout(text: str, **style: Any) -> str:
    return style_text(text, sys.stdout, **style)
