"""Parse texts as numbers and as timestamps."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import attrgetter, contains, sub

import numpy as np

from streamrare.common.arrays import FloatArray
from streamrare.config.settings import TimeUnit
from streamrare.config.units import DAY_SECONDS

_SPACES = " \u00a0\u202f"
_CURRENCY = "[$€£¥₹]"
_AMOUNT_PATTERN = re.compile(
    rf"(?P<leading_minus>-)?(?:{_CURRENCY}[{_SPACES}]?(?P<inner_minus>-)?)?"
    rf"(?P<digits>\d(?:[\d.,'{_SPACES}]{{0,30}}\d)?)(?:[{_SPACES}]?{_CURRENCY})?"
)
# Plain spaces group phone numbers too, so they count only before a decimal comma.
_DECIMAL_POINT_PATTERN = re.compile(r"(\d+|[1-9]\d{0,2}([,'\u00a0\u202f]\d{3})+)(\.\d+)?")
_DECIMAL_COMMA_PATTERN = re.compile(rf"(\d+|[1-9]\d{{0,2}}([.'{_SPACES}]\d{{3}})+),\d+")
_GROUP_SEPARATOR_PATTERN = re.compile(f"['{_SPACES}]")
AMBIGUOUS_NUMBER_PATTERN = re.compile(r"-?[1-9]\d{0,2},\d{3}")

# No time in seconds reaches this before the year 5000; milliseconds passed it in 1973.
MAX_EPOCH_SECONDS = 1e11
MAX_TIME = 2.5 * MAX_EPOCH_SECONDS
MIN_TIME = datetime(1, 1, 2, tzinfo=UTC).timestamp()

AMBIGUOUS_DATE_PATTERN = re.compile(r"\d\d?([/-])\d\d?\1(19|20)\d\d( .*)?")
_MIN_DATE_LENGTH = len("2027W01")
_EPOCH_LENGTHS = set(range(1, 20)) - {len("20270102030405")}
_COMPACT_TIME_PATTERN = re.compile(r"(19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d[0-5]\d")
_YEAR_FIRST_PATTERN = re.compile(
    r"(?P<year>\d{4})([-/])(?P<month>\d\d?)\2(?P<day>\d\d?)(?P<rest>.*)"
)
_DAY_FIRST_PATTERN = re.compile(r"(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d{4})(?P<rest>.*)")
_ZONE_NAME_PATTERN = re.compile(
    r" ?(UTC|GMT)$|(?<=[+-]\d{4}) [A-Z]+$|(?:(?<=Z)|(?<=[+-]..:..))\[.+\]$"
)
_COMMON_LOG_TIME_PATTERN = re.compile(r"\[?\d\d/\w{3}/\d{4}(:\d\d){3} [+-]\d{4}\]?")
_RFC_2822_PATTERN = re.compile(
    r"(\w{3}, )?\d\d? \w{3} \d{4} \d\d(:\d\d){1,2}( [+-]\d{4}| GMT| UTC)?"
)

DAY_ZERO_BY_UNIT: dict[TimeUnit, float] = {
    "epoch-days": 0.0,
    "spreadsheet-days": datetime(1899, 12, 30, tzinfo=UTC).timestamp(),
}
"""By unit that counts days: the time of day 0, in seconds since the epoch."""
PLAUSIBLE_DAY_RANGES: dict[TimeUnit, tuple[int, int]] = {
    "epoch-days": (7305, 29_220),  # 1990 to 2049
    "spreadsheet-days": (32_874, 54_788),
}
_COMPACT_DATE_PATTERN = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(\d\d)?(\d\d)?", re.ASCII)


def parse_number(text: str) -> float:
    """Return `text` as a finite number, or NaN if it is invalid or ambiguous, as `1,250` is."""
    if text[:1].isalpha():
        return math.nan
    try:
        number = float(text)
    except ValueError:
        number = _parse_formatted_number(text)
    return number if math.isfinite(number) else math.nan


def parse_numbers(texts: Sequence[str]) -> FloatArray:
    """Return `parse_number` of each of `texts`, with a fast path for plain floats."""
    try:
        numbers = np.fromiter(map(float, texts), np.float64, len(texts))
    except ValueError:
        return np.fromiter(map(parse_number, texts), np.float64, len(texts))
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _parse_formatted_number(text: str) -> float:
    """Parse spreadsheet formats: `$1,250.50`, `12,5` or `1.250,50 €`."""
    if "\uff0e" in text:  # Python reads full-width digits, but not their point.
        return parse_number(text.replace("\uff0e", "."))
    if not (match := _AMOUNT_PATTERN.fullmatch(text)) or AMBIGUOUS_NUMBER_PATTERN.fullmatch(text):
        return math.nan
    digits = match["digits"]
    if _DECIMAL_POINT_PATTERN.fullmatch(digits):
        digits = _GROUP_SEPARATOR_PATTERN.sub("", digits).replace(",", "")
    elif _DECIMAL_COMMA_PATTERN.fullmatch(digits):
        digits = _GROUP_SEPARATOR_PATTERN.sub("", digits).replace(".", "").replace(",", ".")
    else:
        return math.nan
    return -float(digits) if match["leading_minus"] or match["inner_minus"] else float(digits)


def parse_timestamp(text: str) -> float:
    """Return epoch seconds for a date and time, or an epoch count in s, ms, µs or ns.

    The default zone is UTC. Returns NaN if `text` is invalid or ambiguous, as `01/02/2027` is.
    """
    if len(text) == 14 and _COMPACT_TIME_PATTERN.fullmatch(text):
        text = f"{text[:8]}T{text[8:]}"
        seconds = math.nan
    else:
        seconds = math.nan if ":" in text else parse_number(text)
    if math.isnan(seconds):
        if len(text) < _MIN_DATE_LENGTH or not (parsed := _parse_datetime(text)):
            return math.nan
        seconds = (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
    else:
        while seconds >= MAX_EPOCH_SECONDS:
            seconds /= 1000
    return seconds if MIN_TIME <= seconds < MAX_TIME else math.nan


def parse_timestamps(texts: Sequence[str]) -> FloatArray:
    """Return `parse_timestamp` of each of `texts`, with fast paths for ISO 8601 and epochs."""
    with suppress(ValueError):
        times = _parse_epochs(texts) if texts and texts[0].isdecimal() else _parse_iso_times(texts)
        return np.where((times >= MIN_TIME) & (times < MAX_TIME), times, np.nan)
    return np.fromiter(map(parse_timestamp, texts), np.float64, len(texts))


def _parse_epochs(texts: Sequence[str]) -> FloatArray:
    """Parse integer epoch counts. Raises ValueError if any text needs the general parser."""
    if not "".join(texts).isdecimal() or not set(map(len, texts)) <= _EPOCH_LENGTHS:
        raise ValueError
    times = np.fromiter(map(float, texts), np.float64, len(texts))
    while (is_subsecond_unit := times >= MAX_EPOCH_SECONDS).any():
        times[is_subsecond_unit] /= 1000
    return times


def _parse_iso_times(texts: Sequence[str]) -> FloatArray:
    """Parse ISO 8601 times. Raises ValueError if any text needs the general parser."""
    datetimes = list(map(datetime.fromisoformat, texts))
    if all(map(attrgetter("tzinfo"), datetimes)):
        return np.fromiter(map(datetime.timestamp, datetimes), np.float64, len(texts))
    if any(map(attrgetter("tzinfo"), datetimes)) or not all(map(contains, texts, repeat(":"))):
        raise ValueError
    since_epoch = map(sub, datetimes, repeat(datetime(1970, 1, 1)))
    return np.fromiter(map(timedelta.total_seconds, since_epoch), np.float64, len(texts))


def _parse_datetime(text: str) -> datetime | None:
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        text = text.strip()
    with suppress(ValueError, OverflowError):
        if match := _YEAR_FIRST_PATTERN.fullmatch(text) or _DAY_FIRST_PATTERN.fullmatch(text):
            day = f"{match['year']}-{match['month']:0>2}-{match['day']:0>2}"
            return datetime.fromisoformat(day + _ZONE_NAME_PATTERN.sub("", match["rest"]).upper())
        if _COMMON_LOG_TIME_PATTERN.fullmatch(text):
            return _parse_rfc_2822(text.strip("[]").replace(":", " ", 1).replace("/", " "))
        if _RFC_2822_PATTERN.fullmatch(text):
            return _parse_rfc_2822(text)
    return None


def _parse_rfc_2822(text: str) -> datetime:
    from email.utils import parsedate_to_datetime  # Slow to import, and seldom needed.

    return parsedate_to_datetime(text)


def format_time(seconds: float) -> str | None:
    """Return epoch `seconds` as ISO 8601 in UTC, or None if they are not finite."""
    if not math.isfinite(seconds):
        return None
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def infer_time_unit(texts: Sequence[str]) -> TimeUnit:
    """Return the unit in which over half of the numeric `texts` are plausible dates."""
    numbers = parse_numbers(texts)
    min_count = np.isfinite(numbers).sum() // 2 + 1
    if sum(not math.isnan(_parse_compact_date(text)) for text in texts) >= min_count:
        return "yyyymmdd"
    for unit, (first_day, last_day) in PLAUSIBLE_DAY_RANGES.items():
        is_day = (numbers >= first_day) & (numbers <= last_day)
        if unit == "epoch-days":
            is_day &= numbers % 1 == 0
        if is_day.sum() >= min_count:
            return unit
    return "epoch"


def parse_times_in_unit(texts: Sequence[str], unit: TimeUnit) -> FloatArray:
    """Return seconds since the epoch for each of `texts`, or NaN. Numbers are read in `unit`."""
    if unit == "epoch":
        return parse_timestamps(texts)
    numbers = parse_numbers(texts)
    if unit == "yyyymmdd":
        times = np.fromiter(map(_parse_compact_date, texts), np.float64, len(texts))
    else:
        # A spreadsheet's 09:14:03 is a fraction with no exact binary form.
        times = np.round(DAY_ZERO_BY_UNIT[unit] + DAY_SECONDS * np.clip(numbers, -1e7, 1e7), 3)
        times[(times < MIN_TIME) | (times >= MAX_TIME)] = np.nan
    text_indices = np.flatnonzero(np.isnan(numbers))
    times[text_indices] = parse_timestamps([texts[index] for index in text_indices.tolist()])
    return times


def _parse_compact_date(text: str) -> float:
    """Return the time of `20260313`, `2026031309` or `202603130914`, and otherwise NaN."""
    if not (match := _COMPACT_DATE_PATTERN.fullmatch(text)):
        return math.nan
    year, month, day, hour, minute = map(int, match.groups("0"))
    try:
        return datetime(year, month, day, hour, minute, tzinfo=UTC).timestamp()
    except ValueError:
        return math.nan
