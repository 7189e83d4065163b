"""Parse and format stream spans (`100000`, `24h`, `all`) and memory sizes (`4GiB`)."""

import math
import re
from typing import NamedTuple

DAY_SECONDS = 86_400
SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": DAY_SECONDS, "w": 604_800}
BYTES_PER_UNIT = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
BYTES_PER_UNIT |= {"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30, "tib": 1 << 40}
MIN_MEMORY_BYTES = 10**7
DURATION_PATTERN = re.compile(rf"(\d{{1,15}}(?:\.\d{{1,20}})?) ?({'|'.join(SECONDS_PER_UNIT)})")


class StreamSpan(NamedTuple):
    """A length of stream in events or in seconds. Both are None if it is unbounded."""

    events: int | None = None
    seconds: float | None = None

    def exceeds(self, other: StreamSpan) -> bool:
        """Return whether this span is longer than `other`; False unless they share a unit."""
        lengths = zip(self, other, strict=True)
        return any(a is not None and b is not None and a > b for a, b in lengths)

    def __str__(self) -> str:
        if self.seconds:
            return format_duration(self.seconds)
        return f"{self.events:,} events" if self.events else "all"


def parse_span(option: str, value: int | str) -> StreamSpan:
    """Parse an event count, a duration or "all". Raises ValueError that names `option`."""
    text = str(value).strip().lower()
    if text == "all":
        return StreamSpan()
    if re.fullmatch(r"\d[\d_]{0,23}", text) and 0 < (events := int(text.replace("_", ""))) < 2**62:
        return StreamSpan(events=events)
    if (match := DURATION_PATTERN.fullmatch(text)) and float(match[1]):
        return StreamSpan(seconds=float(match[1]) * SECONDS_PER_UNIT[match[2]])
    raise ValueError(
        f"{option}: {value!r} is not a number of events (100000), a time (90s, 15m, 24h, 7d)"
        " or 'all'"
    )


def format_duration(seconds: float, significant_digits: int = 3) -> str:
    """Format `seconds` in the largest unit that fits, such as `1.5h`."""
    unit = max(
        (u for u in "smhd" if SECONDS_PER_UNIT[u] <= seconds),
        key=SECONDS_PER_UNIT.__getitem__,
        default="s",
    )
    amount = seconds / SECONDS_PER_UNIT[unit]
    rounded = float(f"{amount:.{significant_digits}g}") if amount < 100 else math.floor(amount)
    return f"{rounded:.10g}{unit}"


def parse_memory_size(option: str, value: int | str) -> int:
    """Return the size `value` in bytes. Raises ValueError that names `option`."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([kmgt]i?b)?", str(value).strip().lower())
    if not match:
        raise ValueError(f"{option}: {value!r} is not a size such as 500MB or 4GiB")
    if (size := int(float(match[1]) * BYTES_PER_UNIT.get(match[2], 1))) < MIN_MEMORY_BYTES:
        raise ValueError(f"{option}: {value!r} is too small; give at least 10MB")
    return size
