"""The API's queries and commands. They, their responses and their errors are picklable."""

from typing import Annotated, Any, Protocol

from msgspec import Meta, Struct

from streamrare.common.errors import StreamrareError
from streamrare.common.records import Kind, Severity
from streamrare.config.silences import Silence


class ApiQuery(Struct, frozen=True, forbid_unknown_fields=True):
    """A request to one API path. The fields are its parameters."""


class QueryHandler(Protocol):
    def run_query(self, query: ApiQuery, /) -> Any:
        """Return the response to `query`, or raise a StreamrareError. Thread-safe."""


class StatusQuery(ApiQuery, frozen=True):
    pass


class AlertsQuery(ApiQuery, frozen=True):
    after: Annotated[int, Meta(ge=0)] = 0
    """The cursor: only entries with a higher `number` match."""
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 500
    severity: Severity = "info"
    """The minimum severity."""
    kind: Kind | None = None
    field: str | None = None
    group: str | None = None


class TimelineQuery(ApiQuery, frozen=True):
    pass


class GroupsQuery(ApiQuery, frozen=True):
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 200


class ModelQuery(ApiQuery, frozen=True):
    group: str | None = None
    """In a run with groups, None selects the largest."""


class DependenciesQuery(ModelQuery, frozen=True):
    pass


class FieldsQuery(ModelQuery, frozen=True):
    pass


class RulesQuery(ModelQuery, frozen=True):
    pass


class BorderQuery(ModelQuery, frozen=True):
    pass


class SilencesQuery(ApiQuery, frozen=True):
    pass


class ExplainQuery(ApiQuery, frozen=True):
    event: Any


class AddSilenceCommand(ApiQuery, frozen=True):
    silence: Silence


class DeleteSilenceCommand(ApiQuery, frozen=True):
    id: str


READ_QUERIES_BY_PATH: dict[str, type[ApiQuery]] = {
    "status": StatusQuery,
    "alerts": AlertsQuery,
    "timeline": TimelineQuery,
    "groups": GroupsQuery,
    "dependencies": DependenciesQuery,
    "fields": FieldsQuery,
    "rules": RulesQuery,
    "border": BorderQuery,
    "silences": SilencesQuery,
}
"""The GET requests, by their path under /api/."""


class BusyError(StreamrareError):
    """The query was not executed and had no effect. It can be retried."""


class NotFoundError(StreamrareError):
    """The requested group or silence does not exist."""
