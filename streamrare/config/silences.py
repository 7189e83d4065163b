"""A `[[silences]]` table of the config file."""

from datetime import UTC, date, datetime, time
from typing import Any

from streamrare.common.errors import ConfigError
from streamrare.common.records import Kind
from streamrare.config.types import StrictStruct


class Silence(StrictStruct, frozen=True, kw_only=True):
    """Suppresses the alerts that match all of its conditions, until it expires."""

    reason: str
    kind: Kind | None = None
    field: str | None = None
    value: str | None = None
    fingerprint: str | None = None
    group: str | None = None
    expires: Any = None
    """A date, a date and time, or either as ISO text; msgspec cannot decode that union."""

    def __post_init__(self) -> None:
        if not self.reason.strip():
            raise ConfigError("a silence needs a reason that is not blank")
        if {self.kind, self.field, self.value, self.fingerprint, self.group} == {None}:
            raise ConfigError(
                f"the silence {self.reason!r} would match every alert; "
                "give it a kind, field, value, fingerprint or group"
            )
        _parse_expiry(self.expires)

    def is_expired(self, now: float) -> bool:
        """Return whether the silence has expired at `now`, in epoch seconds."""
        return now > _parse_expiry(self.expires)


def _parse_expiry(expires: object) -> float:
    """Return epoch seconds. A date means its end; the default zone is UTC on every host."""
    if expires is None:
        return float("inf")
    try:
        if isinstance(expires, str):
            parse = datetime.fromisoformat if ":" in expires else date.fromisoformat
            expires = parse(expires)
    except ValueError:
        pass  # Still text, which is rejected below.
    if isinstance(expires, datetime):
        return expires.replace(tzinfo=expires.tzinfo or UTC).timestamp()
    if isinstance(expires, date):
        return datetime.combine(expires, time.max, UTC).timestamp()
    raise ConfigError(f"expires is {expires!r}; write it as 2027-03-01 or 2027-03-01T18:00:00Z")
