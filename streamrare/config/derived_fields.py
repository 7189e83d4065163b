"""Settings of derived fields: time cycles and windowed aggregates."""

from typing import Literal
from zoneinfo import ZoneInfo

from streamrare.config.types import StrictStruct, to_name_tuple
from streamrare.config.units import StreamSpan, parse_span

TIME_CYCLES = {
    "hour": tuple(f"{hour:02}" for hour in range(24)),
    "weekday": ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"),
}
"""The cyclic fields derived from event time, and their values in order."""
NUMERIC_AGGREGATES = ("sum", "mean", "deviation")


class DerivedFieldSettings(StrictStruct, frozen=True, kw_only=True):
    """A `[derived.NAME]` table: a field that is computed and added to each event."""

    take: Literal["hour", "weekday", "count", "sum", "mean", "deviation", "distinct"]
    of: str | None = None
    by: str | tuple[str, ...] = ()
    over: int | str | None = None
    time_zone: str | None = None

    def __post_init__(self) -> None:
        if self.take in TIME_CYCLES:
            if self.of or self.by or self.over:
                raise ValueError(f"{self.take} is read from time_field; remove of, by and over")
            _load_time_zone(self.time_zone)
        elif self.time_zone:
            raise ValueError(f"time_zone is for hour and weekday, not {self.take}")
        elif self.by and self.over is None:
            raise ValueError('by needs a period, such as over = "1h"')
        elif not self.of and (self.take != "count" or self.over is None):
            raise ValueError(f'{self.take} needs a field, such as of = "amount"')
        elif self.period == StreamSpan():
            raise ValueError("over: give a time (1h) or a number of events (1000), not 'all'")

    @property
    def period(self) -> StreamSpan:
        """The aggregation window. Without `over`, it is the current event alone."""
        return parse_span("over", 1 if self.over is None else self.over)

    @property
    def zone(self) -> ZoneInfo | None:
        return _load_time_zone(self.time_zone)

    @property
    def needs_time(self) -> bool:
        return self.take in TIME_CYCLES or bool(self.period.seconds)

    @property
    def input_fields(self) -> tuple[str, ...]:
        return (*to_name_tuple(self.by), *to_name_tuple(self.of))


def validate_derived_fields(
    derived: dict[str, DerivedFieldSettings], time_field: str | None, input_fields: set[str]
) -> None:
    """Raise ValueError if a derived field lacks `time_field` or shadows one of `input_fields`."""
    for name, field in derived.items():
        if field.needs_time and time_field is None:
            raise ValueError(f"derived.{name} needs event time; set time_field")
        if name in input_fields or name == time_field:
            raise ValueError(f"derived.{name} has the name of an input field; rename it")


def _load_time_zone(name: str | None) -> ZoneInfo | None:
    try:
        return None if name in (None, "UTC") else ZoneInfo(str(name))
    except KeyError, ValueError, OSError:
        raise ValueError(f"time_zone: {name!r} is not a zone such as Europe/Oslo") from None
