"""Text formatting of alerts for terminals and chats."""

import re
import textwrap
import unicodedata

from streamrare.common.records import Alert, Severity, describe_position
from streamrare.delivery.digest import Digest

_SEVERITY_STYLES: dict[Severity, str] = {"info": "36", "warning": "33", "critical": "1;31"}
_BOLD, _DIM = "1", "2"
_ITEM_PATTERN = re.compile(r'[^\s=]+=(?:"[^"]*"|\[[^)]*\)|\S*[^\s,;.])')
_LINK_OR_MENTION_PATTERN = re.compile(r"(?i):(?=//)|(?<=\bwww)\.|(?<!\w)@(?=\w)|(?<=\bmailto):")
_MARKUP_PATTERN = re.compile(r"<(?=[!#@/A-Za-z])|\](?=\()")


def escape_unprintable(text: str) -> str:
    r"""Escape the characters that a terminal would interpret or not display.

    >>> print(escape_unprintable("Tromsø\x1b[2J\n"))
    Tromsø\x1b[2J\n
    """
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or unicodedata.category(char) == "Zs" else ascii(char)[1:-1]
        for char in text
    )


def defang_text(text: str) -> str:
    """Neutralize the parts of `text` that a chat would render as a link or a mention.

    >>> defang_text("<!channel> @here [pay](https://example.org)")
    '< !channel> [@]here [pay] (https[:]//example.org)'
    """
    return _LINK_OR_MENTION_PATTERN.sub(r"[\g<0>]", _MARKUP_PATTERN.sub(r"\g<0> ", text))


def describe_origin(alert: Alert) -> str:
    """Return the group, time and input position of `alert`, and its count of suppressed repeats."""
    parts = [alert.time or f"event {alert.seq:,}"]
    if isinstance(alert.group, str):
        parts.insert(0, f"group {alert.group}")
    if alert.source:
        parts.append(describe_position(alert.source))
    if alert.repeats:
        plural = "" if alert.repeats == 1 else "s"
        parts.append(f"{alert.repeats:,} repeat{plural} since the last alert")
    return escape_unprintable(" · ".join(parts))


def format_alert(alert: Alert, colour: bool, width: int = 0) -> str:
    """Return a heading and the message, without a final newline.

    `colour` adds ANSI styles. A nonzero `width` wraps the text to that many columns.
    """

    def apply_style(text: str, style: str) -> str:
        return f"\x1b[{style}m{text}\x1b[0m" if colour else text

    severity = apply_style(alert.severity.upper(), _SEVERITY_STYLES[alert.severity])
    origin = describe_origin(alert)
    message = escape_unprintable(alert.message)
    separator = "\n  " if 0 < width < len(f"{alert.severity} {alert.kind}  {origin}") else "  "
    if width > 2:
        message = "\n  ".join(textwrap.wrap(message, width - 2, break_on_hyphens=False))
    if colour:
        message = _ITEM_PATTERN.sub(lambda match: apply_style(match[0], _BOLD), message)
    return f"{severity} {alert.kind}{separator}{apply_style(origin, _DIM)}\n  {message}"


def format_digest(digest: Digest) -> str:
    """Return a heading with the counts of `digest`, followed by its `top` alerts."""
    heading = f"{digest.severity.upper()} digest  {digest.message}"
    return "\n".join([heading, *(format_alert(alert, colour=False) for alert in digest.top)])
