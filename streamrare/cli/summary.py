"""Prints the closing summary of a run: its event, alert and problem counts."""

import math
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import click

from streamrare.cli import terminal
from streamrare.cli.logs import is_json_logging, log
from streamrare.cli.terminal import format_count
from streamrare.delivery.errors import DeliveryError
from streamrare.delivery.text_format import escape_unprintable

if TYPE_CHECKING:
    from streamrare.runtime.application import RunResult

MAX_TABLE_ROWS = 8
MAX_SHOWN_DAYS = 31
LABEL_WIDTH = 13
MAX_BAR_WIDTH = 12
COLOUR_BY_LABEL = {
    "warning": "yellow",
    "critical": "red",
    "input": "yellow",
    "undelivered": "red",
    "refused": "red",
    "exceptions": "red",
}
"""Keyed by the name of a count, or else by the title of its list."""


def report_run_result(result: RunResult, remedy: str | None) -> None:
    """Print the summary of `result`, and raise DeliveryError if the run failed to deliver.

    `remedy` is the advice for a run whose undelivered records are lost. It is None if a later run
    delivers them, in which case they are not an error.
    """
    if is_json_logging():
        log.info("%s", _format_headline(result), extra={"summary": result.to_dict()})
    else:
        prefix = f"{terminal.CLEAR_LINE}\n" if terminal.is_interactive() else ""
        click.echo(prefix + "\n".join(_format_summary(result)), err=True)
    if errors := list(_describe_delivery_errors(result, remedy)):
        raise DeliveryError("; ".join(errors))


def _describe_delivery_errors(result: RunResult, remedy: str | None) -> Iterator[str]:
    """Yield a message for each delivery failure in `result` that fails the run."""
    for sink, error in result.rejecting_sinks.items():
        yield f"sink {sink} rejects what it is sent: {error}"
    for sink, count in result.refused.items():
        yield f"sink {sink} refused {format_count(count, 'record')}, written to the log instead"
    if result.undelivered and remedy:
        yield f"what was not delivered to {', '.join(result.undelivered)} is lost; {remedy}"
    elif result.rejecting_sinks:
        yield "the undelivered records are kept for the next run"


def _format_headline(result: RunResult) -> str:
    events = result.summary.events
    alerts = sum(result.summary.by_severity.values())
    in_this_run = f" ({events - result.resumed_at:,} in this run)" if result.resumed_at else ""
    rate = f" ({alerts / events * 10_000:.1f} per 10,000)" if alerts else ""
    return f"{format_count(events, 'event')}{in_this_run}, {format_count(alerts, 'alert')}{rate}"


def _format_summary(result: RunResult) -> Iterator[str]:
    # This imports numpy, which `--help` must not load.
    from streamrare.model.limits import LIMIT_DESCRIPTIONS

    summary = result.summary
    yield terminal.style_text(_format_headline(result), bold=True)
    if summary.warm_up < 1:
        yield f"  the run ended {summary.warm_up:.0%} of the way through the warm-up"
    input_counts = {
        "skipped": summary.rejected,
        "late": summary.late,
        "stamped in the future": summary.future,
        "without a time": summary.unstamped,
        "deletes that matched nothing": summary.unmatched_deletes,
        "orders still open": summary.open_orders,
    }
    limit_counts = {text: summary.limits.get(name, 0) for name, text in LIMIT_DESCRIPTIONS.items()}
    for title, counts in (
        ("input", input_counts),
        ("source", result.problems),
        ("limits", limit_counts),
        ("exceptions", {f"in {name}": count for name, count in summary.detector_errors.items()}),
        ("by severity", summary.by_severity),
        ("by kind", summary.by_kind),
        ("suppressed", summary.held | {"silenced": result.silenced_count}),
        ("undelivered", {f"for {sink}": count for sink, count in result.undelivered.items()}),
        ("refused", {f"by {sink}": count for sink, count in result.refused.items()}),
    ):
        yield from _format_count_list(
            title, [(name, count) for name, count in _sort_by_count(counts) if count]
        )
    yield from _format_count_table("by shape", _sort_by_count(summary.by_shape), MAX_TABLE_ROWS)
    if len(summary.by_day) <= MAX_SHOWN_DAYS:
        yield from _format_count_table("by day", list(summary.by_day.items()), MAX_SHOWN_DAYS)
    else:
        yield from _format_count_table(
            "busiest days", _sort_by_count(summary.by_day), MAX_TABLE_ROWS
        )


def _format_count_list(title: str, counts: list[tuple[str, int]]) -> Iterator[str]:
    """Format `counts` as one comma-separated list, wrapped to the width of a terminal."""
    max_width = (
        terminal.get_terminal_width() - LABEL_WIDTH - 3 if terminal.is_interactive() else math.inf
    )
    label = terminal.style_text(f"{title + ':':{LABEL_WIDTH}}", dim=True)
    line_width = 0
    line: list[str] = []
    for name, count in counts:
        text = escape_unprintable(f"{count:,} {name}")
        if line and line_width + len(text) > max_width:
            yield f"  {label}{', '.join(line)},"
            label, line, line_width = " " * LABEL_WIDTH, [], 0
        colour = COLOUR_BY_LABEL.get(name) or COLOUR_BY_LABEL.get(title)
        line.append(terminal.style_text(text, fg=colour) if colour else text)
        line_width += len(text) + 2
    if line:
        yield f"  {label}{', '.join(line)}"


def _format_count_table(title: str, rows: list[tuple[str, int]], max_rows: int) -> Iterator[str]:
    if not rows:
        return
    yield "  " + terminal.style_text(f"{title}:", dim=True)
    largest = max(count for _, count in rows[:max_rows])
    for name, count in rows[:max_rows]:
        yield f"  {count:>7,}  {_format_bar(count, largest)}{escape_unprintable(name)}"
    if omitted := rows[max_rows:]:
        omitted_count = sum(count for _, count in omitted)
        yield f"  {omitted_count:>7,}  {_format_bar(0, largest)}in {len(omitted):,} more"


def _format_bar(count: int, largest: int) -> str:
    """Return a histogram bar with one cell for each alert, scaled down if `largest` needs it."""
    if not terminal.is_interactive():
        return ""
    bar_width = min(largest, MAX_BAR_WIDTH)
    cells = terminal.replace_unsupported_symbols("▇") * math.ceil(count * bar_width / largest)
    return terminal.style_text(f"{cells:{bar_width}}", fg="cyan") + "  "


def _sort_by_count(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
