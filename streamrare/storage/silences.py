"""Masking of silences, which are stored and matched in masked form."""

from collections.abc import Iterable

from msgspec.structs import replace

from streamrare.config.settings import Settings
from streamrare.config.silences import Silence


def mask_silences(silences: Iterable[Silence], settings: Settings) -> tuple[Silence, ...]:
    """Mask each `value` and `group` as in alerts, so a silence may give a secret or its mask."""
    from streamrare.encoding.masking.masker import Masker  # Its patterns would slow --help.

    mask_value = Masker(settings.mask_overrides).mask_value
    return tuple(
        replace(
            silence,
            value=silence.value and mask_value(silence.field or "", silence.value),
            group=silence.group and mask_value(settings.group_by or "", silence.group),
        )
        for silence in silences
    )
