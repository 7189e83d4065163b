"""Mask alerts that were raised before their values were masked."""

from collections.abc import Sequence

from msgspec.structs import replace

from streamrare.common.records import Alert, Item
from streamrare.encoding.masking.masker import Masker

_SAFE_EVIDENCE_KEYS = ("fields", "change", "scope", "name")
"""The keys of `Alert.evidence` whose strings are not event values."""


def has_plaintext_secret(masker: Masker, items: Sequence[Item], message: str) -> bool:
    """Return whether `masker` would mask any of an alert's `items` or part of its `message`."""
    return _mask_items(masker, items) != tuple(items) or masker.mask_field_name(message) != message


def mask_alert(masker: Masker, alert: Alert, group_by: str | None) -> Alert:
    """Return `alert` with masks for its secrets. `group_by` is the field of its `group`.

    A message and its evidence also quote values that are not among the items, without their
    fields. So the message of an alert with a secret is replaced, and its evidence keeps its counts.
    """
    if alert.group and group_by:
        alert = replace(alert, group=masker.mask_value(group_by, alert.group))
    if not has_plaintext_secret(masker, alert.items, alert.message):
        return alert
    items = _mask_items(masker, alert.items)
    evidence = {
        name: value
        for name, value in alert.evidence.items()
        if name in _SAFE_EVIDENCE_KEYS or isinstance(value, int | float)
    }
    subject = ", ".join(map(str, items)) or f"event {alert.seq:,}"
    message = f"{alert.kind} at {subject}; the original message quoted values that are now masked"
    return replace(alert, items=items, message=message, evidence=evidence)


def _mask_items(masker: Masker, items: Sequence[Item]) -> tuple[Item, ...]:
    return tuple(Item(item.field, masker.mask_value(item.field, item.value)) for item in items)
