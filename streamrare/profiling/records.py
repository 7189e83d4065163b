"""The JSON schema of a profile. Fractions are from 0 to 1; counts are of the final window."""

from typing import Any

from msgspec import Struct

from streamrare.config.settings import Role


class FieldProfile(Struct, frozen=True, kw_only=True):
    name: str
    role: Role
    reason: str
    present: float | None = None
    """The fraction of events that have it. This and `distinct` are None for a dropped field."""
    distinct: int | None = None
    known: float | None = None
    """The fraction of recent values with enough history. Only for categories and entities."""
    examples: tuple[str, ...] = ()
    """The most frequent values, masked as in an alert."""
    bins: tuple[str, ...] = ()
    masked: tuple[str, ...] = ()
    """Why values were masked: the kinds of secret that were detected, or the config."""
    alerts: int = 0


class DependencyProfile(Struct, frozen=True):
    if_fields: tuple[str, ...]
    then_field: str
    mu: float
    judged: float
    """Coverage: the fraction of recent events whose determinant has enough history."""


class WindowProfile(Struct, frozen=True):
    setting: str
    events: int
    is_full: bool
    time_field: str | None
    start: str | None
    end: str | None
    seconds: float | None


class Missing(Struct, frozen=True):
    """A configured field that no event had, with the most similar name that occurred."""

    field: str
    nearest: str | None


class Advice(Struct, frozen=True):
    message: str
    field: str | None = None
    change: dict[str, Any] = {}
    """The recommended settings: of `field`, or top-level ones if `field` is None."""
    is_applied: bool = False
    """Whether the starter config applies `change`, rather than including it as a comment."""


class Profile(Struct, frozen=True, kw_only=True):
    events: int
    is_whole: bool
    """False if reading stopped at the limit."""
    rejected: int
    alerts: int
    warm_up: float
    window: WindowProfile
    judged: float
    """The fraction of recent events that at least one dependency covers."""
    fields: list[FieldProfile]
    dependencies: list[DependencyProfile]
    missing: list[Missing]
    advice: list[Advice] = []
    config: str = ""
    """A starter config, as TOML."""
