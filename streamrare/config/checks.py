"""Settings of user-defined checks: beliefs, relations and standing queries."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any

from msgspec import Meta, field

from streamrare.common.records import Severity
from streamrare.config.equations import parse_equation
from streamrare.config.types import NonEmptyStr, PositiveInt, StrictStruct, to_name_tuple
from streamrare.config.units import StreamSpan, parse_span

type StepValue = str | int | float | bool
type BeliefStep = Annotated[
    dict[str, StepValue | Annotated[tuple[StepValue, ...], Meta(min_length=1)]], Meta(min_length=1)
]
"""An event matches if each of these fields has the value, or one of the values."""
type BeliefSteps = BeliefStep | Annotated[tuple[BeliefStep, ...], Meta(min_length=1, max_length=16)]


class CheckSettings(StrictStruct, frozen=True, kw_only=True):
    """Settings shared by beliefs and relations."""

    severity: Severity = "warning"
    flood_above: PositiveInt = 20
    """More findings than this in 1,000 events are reported as one flood alert."""


class Belief(CheckSettings, frozen=True, kw_only=True):
    """A `[[beliefs]]` table: for each key, one sequence of events is followed by another."""

    name: NonEmptyStr
    per: NonEmptyStr | tuple[NonEmptyStr, ...] = ()
    first: BeliefSteps = field(name="if")
    then: BeliefSteps
    never: BeliefSteps | None = None
    min_gap: Annotated[int, Meta(ge=0)] | str | None = None
    max_gap: Annotated[int, Meta(ge=0)] | str | None = None
    """An integer counts the key's intervening events; a duration is in event time."""
    timeout: int | str | None = None
    """The maximum wait, in events of the whole stream or in event time."""
    max_open: PositiveInt = 100_000

    def __post_init__(self) -> None:
        min_gap, max_gap = self.gap_bounds
        if min_gap.exceeds(max_gap):
            raise ValueError(f"min_gap ({self.min_gap}) is above max_gap ({self.max_gap})")
        if self.timeout is not None:
            timeout = self.timeout_span
            if timeout == StreamSpan():
                raise ValueError("timeout: give a number of events or a time, not 'all'")
            for gap in (min_gap, max_gap):
                if gap.exceeds(timeout):
                    raise ValueError(f"timeout ({timeout}) is shorter than the gap ({gap})")
        if len(set(self.key_fields)) < len(self.key_fields):
            raise ValueError("per names a field twice")

    @property
    def key_fields(self) -> tuple[str, ...]:
        return to_name_tuple(self.per)

    @property
    def sequences(self) -> list[tuple[BeliefStep, ...]]:
        """The steps of `if`, `then` and `never`."""
        sequences = (self.first, self.then, self.never or ())
        return [(steps,) if isinstance(steps, dict) else steps for steps in sequences]

    @property
    def gap_bounds(self) -> tuple[StreamSpan, StreamSpan]:
        return _parse_gap("min_gap", self.min_gap), _parse_gap("max_gap", self.max_gap)

    @property
    def timeout_span(self) -> StreamSpan:
        """The parsed `timeout`, or an unbounded span if it is not set."""
        return StreamSpan() if self.timeout is None else parse_span("timeout", self.timeout)

    @property
    def needs_time(self) -> bool:
        return any(span.seconds for span in (*self.gap_bounds, self.timeout_span))

    @property
    def fields(self) -> set[str]:
        """All fields that the key and the steps read."""
        return {*self.key_fields, *(n for steps in self.sequences for step in steps for n in step)}


class Relation(CheckSettings, frozen=True, kw_only=True):
    """A `[[relations]]` table: an equation to check, or a request to discover equations."""

    equation: str | None = None
    tolerance: Annotated[float, Meta(ge=0, lt=1e300)] | None = None
    """Defaults to the rounding error of the fields."""
    discover: bool = False
    among: tuple[NonEmptyStr, ...] = ()
    degree: Annotated[int, Meta(ge=1, le=3)] = 2

    def __post_init__(self) -> None:
        if self.discover == (self.equation is not None):
            raise ValueError("give either an equation or discover = true")
        if self.equation is not None:
            parse_equation(self.equation)
            if self.among or self.degree != 2:
                raise ValueError("among and degree go with discover = true, not with an equation")
        elif self.tolerance is not None:
            raise ValueError("tolerance goes with an equation, not with discover = true")

    @property
    def fields(self) -> set[str]:
        return set(parse_equation(self.equation).fields if self.equation else self.among)


class QuerySettings(StrictStruct, frozen=True, kw_only=True):
    """A `[[queries]]` table: a mining method that runs periodically on the window."""

    name: NonEmptyStr
    method: str
    parameters: dict[str, Any] = {}
    every: PositiveInt = 10_000
    severity: Severity = "warning"


def validate_unique_names(table: str, checks: Iterable[Belief | QuerySettings]) -> None:
    """Raise ValueError if two `checks` of the config table `table` have the same name."""
    for name, count in Counter(check.name for check in checks).items():
        if count > 1:
            raise ValueError(f"{table}: {count} have the name {name!r}; give each its own")


def _parse_gap(option: str, value: int | str | None) -> StreamSpan:
    if value in (0, "0"):
        return StreamSpan(events=0)
    return StreamSpan() if value is None else parse_span(option, value)
