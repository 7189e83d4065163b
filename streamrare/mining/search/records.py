"""Result records. Each type has the fields of its base class, then one per additional column."""

from functools import cache
from typing import Any

from msgspec import Struct, defstruct, field

from streamrare.common.records import Item, Pattern

EXTRA_SIDE_FIELDS = ("within", "unless")
NEGATION_FIELDS = ("if_absent", "then_absent")


class AssociationRule(Struct, frozen=True, gc=False):
    """A rule: `count` of the `if_count` events with `antecedent` also have `consequent`."""

    antecedent: tuple[Item, ...] = field(name="if")
    consequent: tuple[Item, ...] = field(name="then")
    count: int
    if_count: int
    then_count: int
    confidence: float
    lift: float

    @property
    def identity(self) -> tuple[Any, ...]:
        qualifiers = (
            getattr(self, name)
            for name in (*EXTRA_SIDE_FIELDS, *NEGATION_FIELDS)
            if hasattr(self, name)
        )
        return self.antecedent, self.consequent, *qualifiers

    @property
    def items(self) -> tuple[Item, ...]:
        return self.antecedent + self.consequent

    def __str__(self) -> str:
        left = _format_side(self.antecedent, getattr(self, "if_absent", False))
        right = _format_side(self.consequent, getattr(self, "then_absent", False))
        if hasattr(self, "unless"):
            left += f", without {_format_side(self.unless)}"
        if hasattr(self, "within"):
            left = f"within {_format_side(self.within)}: {left}"
        return f"{self.count:>9,}  {left} → {right}{_format_measures(self)}"


class MeasuredPattern(Pattern, frozen=True, gc=False):
    """The base class of itemset records that have measures."""

    def __str__(self) -> str:
        return super().__str__() + _format_measures(self)


class FieldCoverage(Struct, frozen=True):
    """An estimate of how many values of a field are missing from the window."""

    field: str
    distinct: int
    unseen: float
    """The estimated number of values that have not occurred."""
    missing: float
    """The fraction of events that lack the field."""

    @property
    def identity(self) -> tuple[Any, ...]:
        return (self.field,)

    @property
    def items(self) -> tuple[Item, ...]:
        return ()

    def __str__(self) -> str:
        return (
            f"{self.field}: {self.distinct:,} values seen, about {self.unseen:,.0f} more unseen;"
            f" missing from {self.missing:.1%} of events"
        )


@cache
def get_record_type(columns: tuple[str, ...]) -> type[Struct]:
    """Return the Struct type for the records of an `ItemsetBatch` with these `columns`."""
    if set(columns) == set(Pattern.__struct_fields__):
        return Pattern
    base = MeasuredPattern if "items" in columns else AssociationRule
    extra_fields = [name for name in columns if name not in base.__struct_fields__]
    return defstruct(
        base.__name__,
        extra_fields,
        bases=(base,),
        module=__name__,
        namespace={"__reduce__": _reduce_record},
    )


def _reduce_record(record: Struct) -> tuple[Any, ...]:
    """Pickle by field names, because a dynamically defined class cannot be imported."""
    names = record.__struct_fields__
    return _rebuild_record, (names, *(getattr(record, name) for name in names))


def _rebuild_record(names: tuple[str, ...], *values: Any) -> Struct:
    return get_record_type(names)(*values)


def _format_side(items: tuple[Item, ...], is_absent: bool = False) -> str:
    text = ", ".join(map(str, items)) or "any event"
    if not is_absent:
        return text
    return f"not ({text})" if len(items) > 1 else f"not {text}"


def _format_measures(record: Struct) -> str:
    values = ((name, getattr(record, name)) for name in record.__struct_fields__)
    parts = [
        value if isinstance(value, str) else f"{name.replace('_', ' ')} {value:.3g}"
        for name, value in values
        if isinstance(value, str | float)
    ]
    return f"  ({', '.join(parts)})" if parts else ""
