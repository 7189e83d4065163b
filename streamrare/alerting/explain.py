"""Explain why an event would or would not raise an alert."""

from collections.abc import Iterator

from msgspec import Struct

from streamrare.common.records import Alert
from streamrare.detectors.findings import SuppressionReason
from streamrare.detectors.formatting import (
    format_event_count,
    format_item,
    format_items,
    format_list,
)
from streamrare.model.dependencies.candidates import CandidateDependency
from streamrare.model.model import Model
from streamrare.model.novelty import MIN_PRIOR_EVENTS

SUPPRESSION_DESCRIPTIONS: dict[SuppressionReason, str] = {
    "warm-up": "the stream is still warming up",
    "routine": "findings like it are too common",
    "seen before": "the window already has the same anomaly",
    "same cause": "another alert on this event covers it",
    "repeat": "it has already been reported",
    "flood": "it is part of a flood",
    "explained": "an exact check explains it",
    "history": "it was learned as history",
    "unwatched": "too many keys are waiting already",
}


class SuppressedFinding(Struct, frozen=True):
    """A finding that would raise no warning."""

    reason: SuppressionReason
    message: str


class Explanation(Struct, frozen=True):
    """What an event would raise if it were the next."""

    alerts: list[Alert]
    held: list[SuppressedFinding]
    notes: list[str]
    """The counts of its values in the window, and under each dependency."""

    def __str__(self) -> str:
        lines = [f"{alert.severity}: {alert.message}" for alert in self.alerts] or ["No alert."]
        lines += [
            f"suppressed, as {SUPPRESSION_DESCRIPTIONS[finding.reason]}: {finding.message}"
            for finding in self.held
        ]
        return "\n".join([*lines, *(f"- {note}" for note in self.notes)])


def describe_latest_event(model: Model, warm_up_events: float) -> Iterator[str]:
    """Yield notes that compare the last event of `model` with the events before it."""
    stream, window = model.stream, model.stream.window
    seq, earlier_count = window.end_seq - 1, window.size - 1
    if seq < warm_up_events:
        yield f"Still warming up: {seq:,} of {format_event_count(round(warm_up_events))}"
    cells = window.get_cell_range(seq, seq + 1)
    codes = zip(window.values[cells].tolist(), window.items[cells].tolist(), strict=True)
    for value, item in sorted(codes, key=lambda pair: stream.dictionary.decode_item(pair[0])):
        actual = stream.dictionary.decode_item(value)
        assignment = stream.schema.get_assignment(actual.field)
        if assignment.role in ("clock", "ignored"):
            yield f"{actual.field} is not evaluated: {assignment.reason}"
        elif item >= 0:
            pattern = format_item(stream.dictionary.decode_item(item))
            subject = (
                pattern if item == value else f"{format_item(actual)} counts as {pattern}, which"
            )
            count = window.counts[item] - 1
            yield f"{subject} is in {count:,} of {format_event_count(earlier_count)}"
    dependencies = sorted({*model.dependencies.valid, *model.dependencies.declared})
    yield from (_describe_dependency(model, dependency, seq) for dependency in dependencies)
    if not dependencies:
        yield "No dependency is known yet"


def _describe_dependency(model: Model, dependency: CandidateDependency, seq: int) -> str:
    stream = model.stream
    codes = stream.get_table(stream.window.get_seqs(seq), dependency.fields).ravel().tolist()
    if missing_fields := [
        name for name, code in zip(dependency.fields, codes, strict=True) if code < 0
    ]:
        return f"{dependency} cannot evaluate it: it has no single {format_list(missing_fields)}"
    earlier_codes = stream.get_table(
        stream.find_events_with_values(codes[:-1], seq)[:-1], [dependency.dependent]
    ).ravel()
    total, matching_count = int((earlier_codes >= 0).sum()), int((earlier_codes == codes[-1]).sum())
    determinant = format_items(stream.dictionary.decode_items(codes[:-1]))
    if total < MIN_PRIOR_EVENTS and not matching_count:
        return (
            f"{dependency} has too little to go on: {determinant} is in {format_event_count(total)}"
        )
    actual = format_item(stream.dictionary.decode_item(codes[-1]))
    events = format_event_count(total)
    return f"{dependency}: {determinant} had {actual} in {matching_count:,} of {events}"
