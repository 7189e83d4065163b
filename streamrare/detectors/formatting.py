"""Format the parts that the messages and evidence of alerts share."""

from collections.abc import Iterable
from typing import Any

from streamrare.common.arrays import IntArray
from streamrare.common.records import Item
from streamrare.encoding.value_parsing import format_time
from streamrare.model.window.event_window import EventWindow

MAX_DISPLAYED_LENGTH = 80
MAX_LISTED = 4


def quote_value(value: str) -> str:
    """Return `value` for a message: shortened if long, and quoted if it has spaces or is empty."""
    if len(value) > MAX_DISPLAYED_LENGTH:
        value = f"{value[: MAX_DISPLAYED_LENGTH - 21]}…{value[-20:]}"
    return value if value and value == value.strip() and " " not in value else f'"{value}"'


def format_item(item: Item) -> str:
    """Return `field=value`, or for a bin `field=0`, `field<5` or `field=[5, 20)`."""
    if item.value == "[0, 0]":
        return f"{item.field}=0"
    if item.value.startswith(("<", ">")) and item.value.lstrip("<>=-")[:1].isdigit():
        return f"{item.field}{item.value}"
    if item.value.startswith(("[", "(")) and item.value.lstrip("[(-")[:1].isdigit():
        return f"{item.field}={item.value}"
    return f"{item.field}={quote_value(item.value)}"


def format_items(items: Iterable[Item]) -> str:
    return format_list(map(format_item, items))


def format_list(parts: Iterable[str], conjunction: str = "and") -> str:
    """Return `a`, `a and b`, `a, b and c`, or `a, b, c, d and 3 more`."""
    texts = list(parts)
    if len(texts) > MAX_LISTED + 1:
        texts[MAX_LISTED:] = [f"{len(texts) - MAX_LISTED} more"]
    return f" {conjunction} ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def format_event_count(count: int) -> str:
    return f"{count:,} event{'' if count == 1 else 's'}"


def format_estimate(expected: float) -> str:
    return f"{expected:,.0f}" if expected >= 10 else f"{expected:.2g}"


def describe_occurrence(window: EventWindow, seq: int) -> dict[str, Any]:
    """Return evidence for event `seq`. Its time is null once it has left the window."""
    return {"seq": int(seq), "time": format_time(window.get_event_time(seq))}


def describe_first_and_last(window: EventWindow, seqs: IntArray) -> dict[str, Any]:
    """Return the evidence keys `first_seen` and `last_seen` for events `seqs`."""
    first_seq, last_seq = int(seqs.min()), int(seqs.max())
    return {
        "first_seen": describe_occurrence(window, first_seq),
        "last_seen": describe_occurrence(window, last_seq),
    }


def format_occurrence(occurrence: dict[str, Any]) -> str:
    return str(occurrence["time"] or f"event {occurrence['seq']:,}")
