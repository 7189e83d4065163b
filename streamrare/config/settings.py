"""Settings of a monitor. Each is a keyword argument, a TOML key and, if simple, a CLI option."""

import math
from itertools import pairwise
from typing import Annotated, Any, Literal

from msgspec import Meta, field, to_builtins

from streamrare.common.decimal_fraction import to_fraction
from streamrare.common.records import Severity
from streamrare.config.checks import Belief, QuerySettings, Relation, validate_unique_names
from streamrare.config.derived_fields import (
    NUMERIC_AGGREGATES,
    DerivedFieldSettings,
    validate_derived_fields,
)
from streamrare.config.types import (
    NonEmptyStr,
    PositiveInt,
    PositiveProportion,
    StrictStruct,
    to_name_tuple,
)
from streamrare.config.units import StreamSpan, parse_memory_size, parse_span

type Role = Literal["category", "entity", "number", "clock", "ignored"]
type TimeUnit = Literal["epoch", "epoch-days", "spreadsheet-days", "yyyymmdd"]

DEFAULT_SLIDE_EVENTS = 1000
DEFAULT_MIN_SUPPORT = 0.01
DEFAULT_MAX_SIZE = 3
KAFKA_TIME_FIELD = "@kafka"


class FieldSettings(StrictStruct, frozen=True):
    """A `[fields.NAME]` table, which overrides role inference and masking."""

    role: Role | None = None
    bins: tuple[float, ...] | None = None
    mask: bool | None = None
    """Mask all values or none. By default, only recognized secrets are masked."""

    def __post_init__(self) -> None:
        if self.mask and (self.bins or self.role == "number"):
            raise ValueError("a masked value is not numeric; remove mask, or the role and bins")
        if self.bins is None:
            return
        if self.role not in (None, "number"):
            raise ValueError(f"bins need the role 'number', not {self.role!r}")
        is_ascending = all(low < high for low, high in pairwise(self.bins))
        if not (self.bins and is_ascending and all(map(math.isfinite, self.bins))):
            raise ValueError("bins must be finite edges in ascending order, such as [0, 10, 100]")


class DeclaredDependency(StrictStruct, frozen=True):
    """A `[[dependencies]]` table: a dependency that is monitored regardless of its strength."""

    determinant: Annotated[tuple[str, ...], Meta(min_length=1, max_length=2)] = field(name="if")
    dependent: str = field(name="then")

    def __post_init__(self) -> None:
        if len({*self.determinant, self.dependent}) <= len(self.determinant):
            raise ValueError("a dependency cannot name a field twice")


class Settings(StrictStruct, frozen=True):
    """The settings that a `Monitor` takes, independent of sources and sinks."""

    window: Annotated[
        int | str, Meta(description="Events (100000), event time (24h) or 'all'.")
    ] = 100_000
    slide: Annotated[
        int | str | None,
        Meta(description="Interval at which events expire: events (1000) or event time (1m)."),
    ] = None
    min_count: Annotated[
        PositiveInt | None, Meta(description="Minimum event count of a frequent itemset.")
    ] = None
    min_support: Annotated[
        PositiveProportion | None,
        Meta(description="The same, as a fraction of events; 0.01 if neither is set."),
    ] = None
    max_size: Annotated[
        PositiveInt | None,
        Meta(description="Maximum items in a pattern, or fields in a determinant."),
    ] = None
    min_confidence: Annotated[
        float, Meta(gt=0, le=1, description="Minimum confidence of a rule.")
    ] = 0.9
    min_improvement: Annotated[
        float, Meta(gt=0, le=1, description="Minimum confidence gain over each more general rule.")
    ] = 0.1
    min_rule_count: Annotated[int, Meta(ge=2, description="Minimum event count of a rule.")] = 5
    max_p_value: Annotated[
        float, Meta(gt=0, le=1, description="Maximum p-value of a rule, by Fisher's exact test.")
    ] = 1e-6
    min_strength: Annotated[float, Meta(gt=0, le=1, description="Minimum mu+ of a dependency.")] = (
        0.9
    )
    exact_values: Annotated[
        bool, Meta(description="Treat every field as a category: nothing is binned or ignored.")
    ] = False
    time_field: Annotated[
        str | None,
        Meta(description="Event time field; inferred by default. @kafka is the record timestamp."),
    ] = None
    time_unit: Annotated[
        TimeUnit | None, Meta(description="Unit of numbers in the time field; inferred by default.")
    ] = None
    key: Annotated[
        str | None,
        Meta(description="Row identity: an event replaces the earlier one with its key."),
    ] = None
    key_scope: Annotated[
        Literal["stream", "group"],
        Meta(description="Where key is unique: in the whole stream, or only within each group."),
    ] = "stream"
    group_by: Annotated[
        NonEmptyStr | None,
        Meta(description="Keep an independent model for each value of this field."),
    ] = None
    max_groups: Annotated[
        int,
        Meta(ge=1, description="Maximum number of groups; events of further groups are rejected."),
    ] = 100_000
    group_memory: Annotated[
        int, Meta(ge=0, description="MiB for the groups in memory; the rest are spilled to disk.")
    ] = 1280
    basket_by: Annotated[
        str | tuple[str, ...] | None,
        Meta(description="An order id: rows that share it become one event."),
    ] = None
    basket_gap: Annotated[
        int | str | None,
        Meta(description="Idle gap that closes an order: rows (1000) or event time."),
    ] = None
    min_severity: Annotated[Severity, Meta(description="Minimum severity that is reported.")] = (
        "warning"
    )
    sensitivity: Annotated[
        float, Meta(ge=0.001, le=1000, description="Above 1 for more warnings, below 1 for fewer.")
    ] = 1.0
    habit_retention: Annotated[
        int | str,
        Meta(description="How long an idle entity's habits are kept: events, time or 'all'."),
    ] = "all"
    habit_capacity: Annotated[
        int,
        Meta(ge=0, description="Maximum number of habits; the least recently used are evicted."),
    ] = 1_000_000
    max_memory: Annotated[
        int | str, Meta(description="Memory limit of the model, such as 500MB.")
    ] = "4GiB"
    fields: dict[str, FieldSettings] = {}
    derived: dict[str, DerivedFieldSettings] = {}
    dependencies: tuple[DeclaredDependency, ...] = ()
    beliefs: tuple[Belief, ...] = ()
    relations: tuple[Relation, ...] = ()
    queries: tuple[QuerySettings, ...] = ()

    def __post_init__(self) -> None:
        validate_unique_names("beliefs", self.beliefs)
        validate_unique_names("queries", self.queries)
        if self.min_count is not None and self.min_support is not None:
            raise ValueError("give min_count or min_support, not both")
        if self.time_field and self.mask_overrides.get(self.time_field):
            raise ValueError(f"the time field {self.time_field!r} cannot be masked")
        for name, derived in self.derived.items():
            if derived.take in NUMERIC_AGGREGATES and self.mask_overrides.get(derived.of or ""):
                raise ValueError(f"derived.{name}: {derived.of} is masked, so it is not numeric")
        if self.group_by is not None and self.group_by in (self.key, self.time_field):
            raise ValueError(f"group_by removes {self.group_by}, so it cannot be key or time_field")
        parse_span("habit_retention", self.habit_retention)
        parse_memory_size("max_memory", self.max_memory)
        validate_derived_fields(
            self.derived, self.time_field, self.transform_input_fields | {*to_name_tuple(self.key)}
        )
        gap = None if self.basket_gap is None else parse_span("basket_gap", self.basket_gap)
        if gap and gap.seconds and not self.time_field:
            raise ValueError("basket_gap is a duration, so it needs event time; set time_field")
        if self.basket_by and self.key:
            raise ValueError("give basket_by or key, not both: a line cannot replace another")
        window, slide = self.window_span, self.slide_span
        if slide == StreamSpan():
            raise ValueError("slide: give a number of events (1000) or a time (1m), not 'all'")
        if slide.exceeds(window):
            raise ValueError(f"slide ({slide}) is longer than window ({window})")

    @property
    def window_span(self) -> StreamSpan:
        return parse_span("window", self.window)

    @property
    def slide_span(self) -> StreamSpan:
        """The parsed `slide`, or a default that is proportional to the window."""
        if self.slide is not None:
            return parse_span("slide", self.slide)
        events, seconds = self.window_span
        if seconds:
            return StreamSpan(seconds=seconds / 100)
        if events:
            return StreamSpan(events=min(DEFAULT_SLIDE_EVENTS, math.ceil(events / 10)))
        return StreamSpan(events=DEFAULT_SLIDE_EVENTS)

    @property
    def needs_time(self) -> bool:
        has_time_window = bool(self.window_span.seconds or self.slide_span.seconds)
        return has_time_window or any(belief.needs_time for belief in self.beliefs)

    @property
    def checked_fields(self) -> set[str]:
        """The fields that beliefs and relations read."""
        return set().union(*(b.fields for b in self.beliefs), *(r.fields for r in self.relations))

    @property
    def dropped_fields(self) -> set[str]:
        """The fields whose values are never stored."""
        ignored = {name for name, config in self.fields.items() if config.role == "ignored"}
        ignored -= self.checked_fields
        return ignored - {self.key, self.time_field, self.group_by} - self.transform_input_fields

    @property
    def transform_input_fields(self) -> set[str]:
        """The input fields of `basket_by` and of the derived fields."""
        return set(to_name_tuple(self.basket_by)).union(
            *(d.input_fields for d in self.derived.values())
        )

    @property
    def mask_overrides(self) -> dict[str, bool]:
        """By field: True if it is always masked, False if never."""
        return {
            name: config.mask for name, config in self.fields.items() if config.mask is not None
        }

    @property
    def referenced_fields(self) -> set[str]:
        """The fields that events are expected to have."""
        dependency_fields = (
            name for d in self.dependencies for name in (*d.determinant, d.dependent)
        )
        input_fields = filter(None, (self.key, self.time_field, *self.transform_input_fields))
        names = {*self.fields, *dependency_fields, *input_fields, *self.checked_fields}
        return names - self.dropped_fields - {KAFKA_TIME_FIELD}

    def to_monitor_options(self) -> dict[str, Any]:
        """Return these settings as builtin values, excluding the fields of subclasses."""
        return {name: to_builtins(getattr(self, name)) for name in Settings.__struct_fields__}

    def has_different_model_settings(self, other: Settings) -> bool:
        """Return whether `other` differs in a setting that affects the model's counts."""
        ignored = dict.fromkeys(("min_severity", "sensitivity", "max_groups", "group_memory"))
        ignored |= dict.fromkeys(("beliefs", "relations", "queries", "key_scope"))
        return self.to_monitor_options() | ignored != other.to_monitor_options() | ignored

    def compute_min_count(self, event_count: int) -> int:
        """Return the minimum count of a frequent itemset among `event_count` events."""
        if self.min_count is not None:
            return self.min_count
        support = to_fraction(self.min_support or DEFAULT_MIN_SUPPORT)
        return max(1, -(-support.numerator * event_count // support.denominator))
