"""Checks that the events have the fields, the times and the order that the settings require."""

import logging
import math
from difflib import get_close_matches

import numpy as np

from streamrare.common.arrays import FloatArray, IntArray
from streamrare.common.errors import InputError
from streamrare.config.settings import Settings
from streamrare.encoding.dictionary import ItemDictionary
from streamrare.encoding.value_parsing import format_time, infer_time_unit, parse_times_in_unit
from streamrare.model.window.event_window import EventWindow
from streamrare.model.window.reader import WindowReader

log = logging.getLogger("streamrare")

ORDER_SAMPLE_SIZE = 64
MIN_REFUSED_EVENTS = 256
"""Fewer descending events may be one page of an input that ascends."""
MAX_CHECKED_EVENTS = 250_000
"""After this many events, descending times are a backfill and are handled as late events."""
MIN_DESCENDING_SHARE = 0.8
MIN_Z_SCORE = 3.3


def warn_of_missing_fields(settings: Settings, dictionary: ItemDictionary) -> None:
    """Warn of configured fields that no event has, since a misspelled name disables a check."""
    field_names = dictionary.list_fields_with_cardinality(1)
    for name in sorted(settings.referenced_fields - set(field_names)):
        if name in settings.mask_overrides and any(
            field.startswith(f"{name}.") for field in field_names
        ):
            continue
        suggestion = "".join(
            f"; did you mean {match!r}?" for match in get_close_matches(name, field_names, 1)
        )
        log.warning("no event so far has the field %r%s", name, suggestion)


def find_time_requirement(settings: Settings) -> str | None:
    """Return a description of the first setting that needs event times, or None."""
    if settings.needs_time:
        return "a window, slide or belief in time"
    timed_fields = (
        f"derived.{field}"
        for field, definition in settings.derived.items()
        if definition.needs_time
    )
    return next(timed_fields, None)


def require_event_times(requirement: str, window: EventWindow, time_field: str | None) -> None:
    """Raise InputError, naming `requirement`, if `window` has events but none has a time."""
    if window.size and np.isnan(window.times[window.get_row_indices(window.get_seqs())]).all():
        problem = f"{time_field!r} holds no times" if time_field else "no time field was found"
        raise InputError(
            f"{requirement} needs event times, but {problem} in the first"
            f" {window.end_seq:,} events; name a field of ISO 8601 or epoch times with time_field"
        )


def require_oldest_first(reader: WindowReader, first_time: float) -> None:
    """Raise InputError if the time field, or without one any field of times, is descending.

    Times that have passed the stream's `first_time`, which may be NaN, descend only locally.
    """
    window, schema = reader.window, reader.schema
    if window.end_seq > MAX_CHECKED_EVENTS or not (schema.time_field or schema.time_candidates):
        return
    seqs = window.get_seqs()
    seqs = seqs[np.linspace(0, len(seqs) - 1, min(len(seqs), ORDER_SAMPLE_SIZE)).astype(np.int64)]
    for name in [schema.time_field] if schema.time_field else schema.time_candidates:
        times = _read_times(reader, seqs, name)
        times = times[np.isfinite(times)]
        if _is_descending(times) and not times[-1] > first_time:
            raise InputError(
                f"the input is sorted newest first: {name} goes from {format_time(times[0])} back"
                f" to {format_time(times[-1])}. Sort it oldest first, as `tac` does for lines; or"
                f" if {name} is not the events' time, give it the role 'ignored' or 'category'"
            )


def _read_times(reader: WindowReader, seqs: IntArray, name: str) -> FloatArray:
    """Return the times in field `name` of those of `seqs` that have one value there."""
    window, schema = reader.window, reader.schema
    if name not in reader.dictionary.fields:  # The transport's timestamp is no field.
        return window.times[window.get_row_indices(seqs)]
    codes = reader.get_table(seqs, [name]).ravel()
    codes = codes[codes >= 0]
    if name == schema.time_field:
        return schema.number_by_code[codes]
    texts = [reader.dictionary.texts[code] for code in codes.tolist()]
    return parse_times_in_unit(texts, infer_time_unit(texts))


def _is_descending(times: FloatArray) -> bool:
    """Apply the Mann-Kendall trend test, and require that most pairs are descending."""
    count, signs = len(times), np.triu(np.sign(times[:, None] - times))
    descending_count, ascending_count = (signs > 0).sum(), (signs < 0).sum()
    deviation = math.sqrt(count * (count - 1) * (2 * count + 5) / 18)
    return bool(
        len(np.unique(times)) > 2
        and descending_count >= MIN_DESCENDING_SHARE * (descending_count + ascending_count)
        and descending_count - ascending_count >= MIN_Z_SCORE * deviation
    )
