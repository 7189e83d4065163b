"""The API's responses. Field names are JSON keys, and numeric times are epoch seconds."""

from typing import Literal

from msgspec import Struct

from streamrare.alerting.summary import Summary
from streamrare.common.records import Alert, Item, Severity
from streamrare.config.settings import Role
from streamrare.config.silences import Silence
from streamrare.delivery import SinkStats
from streamrare.detectors.findings import SuppressionReason
from streamrare.model.limits import LimitName


class StatusResponse(Struct, frozen=True, kw_only=True):
    run: str
    """A random id that changes with each restart."""
    at: float
    name: str | None
    source: str | None
    window: str
    group_by: str | None
    keeps_state: bool
    summary: Summary
    rate: float | None
    """Events per second, over the last few seconds."""
    lag: int | None
    fraction: float | None
    """The fraction of a bounded input that has been read."""
    silenced: int
    sinks: dict[str, SinkStats]
    problems: dict[str, int]
    rejects: list[str]
    """The position and reason of the last few rejected records."""
    why_held: dict[SuppressionReason, str]
    """Descriptions of the keys of `summary.held`."""
    limits_count: dict[LimitName, str]
    """Descriptions of the keys of `summary.limits`."""
    trouble: str | None = None
    """The readiness error, if any."""


class AlertHistoryEntry(Struct, frozen=True, forbid_unknown_fields=True):
    """An alert, with its sequence `number` in the history and its processing time `at`."""

    number: int
    at: float
    silenced: bool
    alert: Alert


class AlertsResponse(Struct, frozen=True):
    entries: list[AlertHistoryEntry]
    next: int
    """The `after` cursor of the next page."""
    more: bool
    kept: int
    """The history's capacity per severity."""
    dropped: dict[Severity, int]
    """The number of evicted entries."""


class TimelinePoint(Struct, frozen=True, gc=False, forbid_unknown_fields=True):
    """The count of accepted `events` and the watermark `time`, at the processing time `at`."""

    number: int
    at: float
    events: int
    time: float | None


class GroupRow(Struct, frozen=True):
    name: str
    events: int


class GroupsResponse(Struct, frozen=True):
    total: int
    largest: list[GroupRow]


class ModelView[Row](Struct, frozen=True):
    """The top `rows` out of `total`, from the model of one `group`."""

    group: str | None
    events: int
    """The model's event count when the view was built."""
    in_window: int
    rows: list[Row]
    total: int
    complete: bool = True
    """False if the search stopped early, so that `total` is a lower bound."""


class DependencyRow(Struct, frozen=True):
    """A tracked functional dependency and its measures."""

    if_fields: tuple[str, ...]
    then_field: str
    mu: float
    pdep: float
    g3: float
    count: int
    declared: bool


class FieldRow(Struct, frozen=True):
    name: str
    role: Role
    reason: str
    count: int
    distinct: int
    top: list[tuple[str, int]]
    """The most frequent values of a category or entity field, with their counts."""
    edges: tuple[float, ...]
    """The bin edges of a numeric field."""


class ItemsetRow(Struct, frozen=True):
    items: tuple[Item, ...]
    count: int
    expected: float | None
    """The count if its items were independent; None for a single item."""


class SilenceRow(Struct, frozen=True):
    id: str
    origin: Literal["config", "page"]
    """`page` means that it was added through the API."""
    silence: Silence
