"""Base class and constrained types for settings."""

from typing import Annotated

from msgspec import Meta, Struct

type NonEmptyStr = Annotated[str, Meta(min_length=1)]
type PositiveInt = Annotated[int, Meta(ge=1)]
type PositiveProportion = Annotated[float, Meta(gt=0, le=1)]


class StrictStruct(Struct, frozen=True, forbid_unknown_fields=True):
    """A config table that rejects unknown keys."""


def to_name_tuple(names: str | tuple[str, ...] | None) -> tuple[str, ...]:
    """Normalize a setting that accepts one name, several or none."""
    return (names,) if isinstance(names, str) else names or ()
