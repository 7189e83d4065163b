"""Warnings about the effects of changed settings on a restored monitor."""

import logging
import math
from collections.abc import Iterator

from streamrare.config.settings import KAFKA_TIME_FIELD, Settings
from streamrare.config.units import StreamSpan
from streamrare.encoding.masking.settings import mask_settings

log = logging.getLogger(__name__)


def log_settings_changes(old: Settings, new: Settings) -> None:
    """Log a warning for each effect of changing the settings from `old` to `new`.

    Both are masked first, since a snapshot has masks where the config has secrets.
    """
    for change in _describe_changes(mask_settings(old), mask_settings(new)):
        log.warning("%s", change)


def _describe_changes(old: Settings, new: Settings) -> Iterator[str]:
    old_options, new_options = old.to_monitor_options(), new.to_monitor_options()
    changed_names = [name for name in new_options if old_options[name] != new_options[name]]
    if changed_names:
        names = ", ".join(changed_names)
        yield f"settings changed ({names}); the window and the learned rates are kept"
    if _may_be_longer(new.window_span, old.window_span):
        yield f"the window was {old.window_span}; what had left it is gone, so it must refill"
    for name in sorted(old.dropped_fields - new.dropped_fields):
        yield f"{name} was ignored, so it has no history; it counts from now"
    for name in sorted(new.dropped_fields - old.dropped_fields):
        yield f"{name} is now ignored; its earlier values are kept until their events leave"
    changed_overrides = old.mask_overrides.items() ^ new.mask_overrides.items()
    for name in sorted({name for name, _ in changed_overrides}):
        if not new.mask_overrides.get(name) and old.mask_overrides.get(name) is not False:
            yield f"{name} is masked less than before; its plain values will seem new at first"
    if new.key not in (None, old.key):
        yield f"events already in the window were not keyed by {new.key}, and cannot be replaced"
    if new.time_field == KAFKA_TIME_FIELD != old.time_field:
        yield "events already in the window keep the times that they had"


def _may_be_longer(new: StreamSpan, old: StreamSpan) -> bool:
    if old == StreamSpan():
        return False
    if old.events:
        return (new.events or math.inf) > old.events
    return (new.seconds or math.inf) > (old.seconds or 0)
