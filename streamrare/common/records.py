"""The immutable records that the packages exchange, and that the public API returns."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, get_args

from msgspec import UNSET, Struct, UnsetType, field

type Kind = Literal["violation", "rare_itemset", "rare_rule", "change", "sequence"]
type Severity = Literal["info", "warning", "critical"]
SEVERITIES: tuple[Severity, ...] = get_args(Severity.__value__)

type Position = Mapping[str, str | int]
"""The location of a record: `file` and `line`, or `topic`, `partition` and `offset`."""


class Retraction(Struct, frozen=True):
    """Removes an earlier event from the window: the one with the same key, or else an equal one."""

    event: Mapping[str, Any] | Collection[Any]


ALL_ROWS = "@all"
"""A retraction with this field removes every event from the window, like an SQL TRUNCATE."""
DELETED_FIELD = "__deleted"
"""With a `key`, a row in which this field is true is a delete."""
CHANGE_ID = "@change"
"""The field whose value identifies a change event, so that a redelivery can be dropped."""
GROUP_SCOPED_KEY = "@group_scoped_key"
"""The `key` of an event with this field is unique only within the event's group."""

type Event = Mapping[str, Any] | Collection[Any] | Retraction
"""A record of fields, a basket of items, or the retraction of either."""


class Reject(Struct, frozen=True, forbid_unknown_fields=True):
    """A record that was skipped, with its position and the reason."""

    source: Position
    reason: str
    raw: bytes = b""
    is_unreadable: bool = True
    """False for a well-formed record that a limit or a policy rejected."""

    def __str__(self) -> str:
        return f"{describe_position(self.source)}: {self.reason}"


class Batch(Struct, frozen=True):
    """The result of one read from a source. `positions` and `times` are parallel to `events`."""

    events: Sequence[Event]
    positions: Sequence[Position] | None = None
    times: Sequence[float] | None = None
    """The transport's timestamps, in seconds since the epoch."""
    rejects: Sequence[Reject] = ()
    cursor: Any = None
    """A JSON-compatible value from which the source can resume directly after this batch."""


class Item(Struct, frozen=True, order=True, gc=False, forbid_unknown_fields=True):
    """One value of one field."""

    field: str
    value: str

    def __str__(self) -> str:
        return f"{self.field}={self.value}"


class Pattern(Struct, frozen=True, gc=False):
    """An itemset, and the number of events in the window that contain it."""

    items: tuple[Item, ...]
    count: int

    @property
    def identity(self) -> tuple[Any, ...]:
        """The key that identifies a mining result independently of its counts."""
        return (self.items,)

    def __str__(self) -> str:
        return f"{self.count:>9,}  {', '.join(map(str, self.items))}"


class Rule(Struct, frozen=True):
    """An association rule: events that contain `antecedent` nearly always contain `consequent`."""

    antecedent: tuple[Item, ...] = field(name="if")
    consequent: tuple[Item, ...] = field(name="then")
    count: int
    confidence: float
    improvement: float
    p_value: float

    @property
    def identity(self) -> tuple[Any, ...]:
        return self.antecedent, self.consequent

    @property
    def items(self) -> tuple[Item, ...]:
        return self.antecedent + self.consequent

    def __str__(self) -> str:
        left, right = (", ".join(map(str, side)) for side in (self.antecedent, self.consequent))
        return f"{self.count:>9,}  {left} → {right}  (confidence {self.confidence:.2f})"


class Dependency(Struct, frozen=True):
    """An approximate functional dependency, measured over the `count` events with its fields."""

    if_fields: tuple[str, ...]
    then_field: str
    pdep: float
    mu: float
    g3: float
    count: int

    @property
    def identity(self) -> tuple[Any, ...]:
        return self.if_fields, self.then_field

    @property
    def items(self) -> tuple[Item, ...]:
        return ()

    def __str__(self) -> str:
        measures = f"mu+ {self.mu:.3f}, pdep {self.pdep:.3f}, g3 {self.g3:.3f}"
        return f"{', '.join(self.if_fields)} → {self.then_field}  ({measures})"


class Alert(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A reported anomaly, with a one-sentence `message` and the counts that support it."""

    id: str
    fingerprint: str
    kind: Kind
    severity: Severity
    surprise: float
    """Higher is more anomalous. It is comparable across kinds."""
    seq: int
    time: str | None
    source: Position | None
    message: str
    items: tuple[Item, ...]
    evidence: dict[str, Any]
    repeats: int = 0
    group: str | UnsetType = UNSET
    """Its value of `group_by`. Without groups it is UNSET, which is falsy and not serialized."""


def describe_position(position: Position) -> str:
    """Format `position` as `events.csv line 214` or `payments partition 3 offset 88121`."""
    return " ".join(
        str(value) if name in ("file", "topic") else f"{name} {value}"
        for name, value in position.items()
    )
