"""Heuristics that recommend config changes from a profile."""

import math
import re
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from streamrare.config.settings import Settings
from streamrare.config.units import DAY_SECONDS
from streamrare.encoding.masking.key_files import MASK_KEY_ENV_VAR
from streamrare.encoding.masking.secret_names import CARD_LABEL, find_secret_kind
from streamrare.encoding.masking.secret_patterns import MASK_MARKER
from streamrare.encoding.value_parsing import parse_number
from streamrare.model.windowed_stream import WindowedStream
from streamrare.profiling.records import Advice, FieldProfile, Profile
from streamrare.profiling.statistics import FieldOccurrences, compute_lifetimes

MAX_ADVISED_WINDOW_EVENTS = 5_000_000
MIN_MATCH_FRACTION = 0.9
MAX_LIFETIME_FRACTION = 0.02
"""A value is short-lived if all its occurrences lie within this fraction of the window."""
MIN_ID_COUNT = 50
MIN_ALERT_COUNT = 20
MIN_EVENTS_FOR_RATE = 1000
EMAIL_PATTERN = re.compile(r"[^@\s]+@[^@\s]+\.[a-z]{2,}")
TIME_COMPONENT_PATTERN = re.compile(r"(?i)(?:^|[\W_])(minute|second)(?:_of_\w+)?$")
IGNORE_FIELD_CHANGE = {"role": "ignored"}


def build_advice(
    stream: WindowedStream,
    settings: Settings,
    profile: Profile,
    occurrences_by_field: dict[str, FieldOccurrences],
) -> list[Advice]:
    """Return the advice. It suggests ignoring a field at most once, and never a required one."""
    candidates: list[Advice] = []
    for field in profile.fields:
        if field.name in occurrences_by_field:
            candidates += _iter_role_advice(stream, field, occurrences_by_field[field.name])
            candidates += _iter_masking_advice(stream, field, occurrences_by_field[field.name])
    candidates += _iter_global_advice(stream, profile)
    decided_fields = _find_required_fields(settings)
    selected = []
    for advice in candidates:
        if advice.change == IGNORE_FIELD_CHANGE:
            if advice.field in decided_fields:
                continue
            decided_fields.add(advice.field)
        selected.append(advice)
    return selected


def _find_required_fields(settings: Settings) -> set[str | None]:
    """Return the fields that have a configured role or bins, or that other settings refer to."""
    configured = (name for name, field in settings.fields.items() if field.role or field.bins)
    referenced = replace(settings, fields={}).referenced_fields
    return {*configured, *referenced, *settings.derived, settings.group_by}


def _iter_role_advice(
    stream: WindowedStream, field: FieldProfile, occurrences: FieldOccurrences
) -> Iterator[Advice]:
    """Advise ignoring `field` if it is a time component, or a short-lived or random id."""
    name = field.name
    if field.role not in ("category", "entity", "number"):
        return
    if unit := _detect_time_component(stream, name, occurrences):
        message = f"it is the {unit} of a time, so alerts about its values say little"
        yield Advice(message, name, IGNORE_FIELD_CHANGE, is_applied=True)
    elif field.role != "number" and (lifetime := _detect_short_lifetime(field, occurrences)):
        message = (
            f"its values come and go, nearly all within {lifetime:,} events, like the ids of"
            " sessions or orders; alerts about them say little"
        )
        yield Advice(message, name, IGNORE_FIELD_CHANGE, is_applied=True)
    elif field.role == "entity" and (field.known or 0) < 0.5 < (field.present or 0):
        message = f"only {field.known:.0%} of its latest values had any history to speak of"
        yield Advice(f"{message}; if they are random ids, leave it out", name, IGNORE_FIELD_CHANGE)


def _iter_masking_advice(
    stream: WindowedStream, field: FieldProfile, occurrences: FieldOccurrences
) -> Iterator[Advice]:
    """Advise unmasking ids that resemble cards, or masking emails, unless `mask` is configured."""
    name = field.name
    field_settings = stream.settings.fields.get(name)
    if field_settings and field_settings.mask is not None:
        return
    if (
        field.masked == (CARD_LABEL,)
        and not find_secret_kind(name)
        and _has_few_card_numbers(stream, occurrences)
    ):
        message = "a few of its long numbers pass for cards and are masked; they may be mere ids"
        yield Advice(message, name, {"mask": False})
    elif field.examples and all(EMAIL_PATTERN.fullmatch(text[:320]) for text in field.examples):
        yield Advice("it holds email addresses, which alerts would show", name, {"mask": True})


def _iter_global_advice(stream: WindowedStream, profile: Profile) -> Iterator[Advice]:
    """Advise on the warm-up, the time field, the window, noisy fields and the masking key."""
    window, masker = profile.window, stream.dictionary.masker
    if profile.warm_up < 1:
        yield Advice(
            f"the input ends {profile.warm_up:.0%} of the way through the warm-up, in which few"
            " alerts are raised; give watch more history with --learn"
        )
    if window.time_field is None and profile.events:
        yield Advice("no field tells the time, so alerts have none; if one does, set time_field")
    elif window.seconds and window.events >= MIN_EVENTS_FOR_RATE:
        daily_events = window.events * DAY_SECONDS / window.seconds
        max_events, max_seconds = (limit or math.inf for limit in stream.settings.window_span)
        if max_seconds < DAY_SECONDS / 2 or max_events < daily_events / 2:
            yield Advice(
                "a full window spans well under a day, so what happens daily will seem rare each"
                f" time; at this pace a day is about {float(f'{daily_events:.2g}'):,.0f} events",
                change={"window": "24h"} if daily_events <= MAX_ADVISED_WINDOW_EVENTS else {},
            )
    if profile.dependencies and window.is_full and profile.judged < 0.5:
        yield Advice(
            f"the dependencies can evaluate only {profile.judged:.0%} of the events; a longer"
            " window would know more of their values"
        )
    for field in profile.fields:
        if MIN_ALERT_COUNT <= profile.alerts < 2 * field.alerts:
            message = f"it is in {field.alerts:,} of the {profile.alerts:,} alerts; if they are of"
            yield Advice(f"{message} no use to you, leave it out", field.name, IGNORE_FIELD_CHANGE)
    if masker and masker.labels_by_field and not masker.key.is_from_environment:
        yield Advice(
            f"secrets are masked with a key of this machine; for production set {MASK_KEY_ENV_VAR}"
        )


def _detect_time_component(
    stream: WindowedStream, name: str, occurrences: FieldOccurrences
) -> str | None:
    """Return "minute" or "second" if the field holds that part of a time, by value or `name`."""
    codes = occurrences.codes[-1000:].tolist()
    numbers = np.array([parse_number(stream.dictionary.texts[code]) for code in codes])
    if len(set(codes)) < 12 or np.isin(numbers, range(60)).mean() < MIN_MATCH_FRACTION:
        return None
    times = stream.window.times[stream.window.get_row_indices(occurrences.seqs[-1000:])]
    for unit, seconds in (("minute", 60), ("second", 1)):
        if np.mean(times // seconds % 60 == numbers) >= MIN_MATCH_FRACTION:
            return unit
    match = TIME_COMPONENT_PATTERN.search(name)
    return match[1].lower() if match else None


def _detect_short_lifetime(field: FieldProfile, occurrences: FieldOccurrences) -> int | None:
    """Return the MIN_MATCH_FRACTION quantile of value lifetimes, in events, if it is short."""
    lifetimes = compute_lifetimes(occurrences)
    if (field.distinct or 0) < MIN_ID_COUNT or len(lifetimes) < MIN_ID_COUNT:
        return None
    lifetime = math.ceil(np.quantile(lifetimes, MIN_MATCH_FRACTION)) + 1
    seq_span = occurrences.seqs[-1] - occurrences.seqs[0]
    return lifetime if lifetime <= MAX_LIFETIME_FRACTION * seq_span else None


def _has_few_card_numbers(stream: WindowedStream, occurrences: FieldOccurrences) -> bool:
    """Whether so few values are masked that they may be the 10% of ids that pass the Luhn test."""
    texts = [stream.dictionary.texts[code] for code in np.unique(occurrences.codes).tolist()]
    masked_count = sum(MASK_MARKER in text for text in texts)
    return sum(map(str.isdecimal, texts)) >= max(4 * masked_count, MIN_ID_COUNT)
