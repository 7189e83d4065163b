"""Lists, adds and deletes a run's silences. Call these only in the loop's thread."""

import logging
import time

import msgspec
import xxhash

from streamrare.common.errors import ConfigError, LimitError
from streamrare.config.silences import Silence
from streamrare.delivery import mask_silences
from streamrare.observer import RunView
from streamrare.web.queries import NotFoundError
from streamrare.web.schemas import SilenceRow

log = logging.getLogger(__name__)

MAX_SILENCES = 500
"""Every alert is matched against all silences, and they are committed with every batch."""
MAX_SILENCE_BYTES = 4000


def list_silences(run: RunView) -> list[SilenceRow]:
    """Return the unexpired silences, newest first."""
    stored = set(run.stored_silences)
    return [
        SilenceRow(_compute_silence_id(silence), "page" if silence in stored else "config", silence)
        for silence in reversed(run.silences)
        if not silence.is_expired(time.time())
    ]


def add_silence(run: RunView, silence: Silence) -> SilenceRow:
    """Mask and store `silence`. Raise ConfigError if it has expired, or LimitError."""
    now = time.time()
    [silence] = mask_silences([silence], run.config)
    others = [other for other in run.stored_silences if other != silence]
    if silence.is_expired(now):
        raise ConfigError(f"expires: {silence.expires} has passed")
    if len(msgspec.json.encode(silence)) > MAX_SILENCE_BYTES:
        raise LimitError(f"the silence exceeds {MAX_SILENCE_BYTES:,} bytes; shorten its reason")
    if sum(not other.is_expired(now) for other in others) >= MAX_SILENCES:
        raise LimitError(f"there are {MAX_SILENCES} silences; delete some, or silence a field")
    run.save_silences([*others, silence])
    silence_id = _compute_silence_id(silence)
    log.info("silence %s was added, until %s", silence_id, silence.expires or "it is deleted")
    return SilenceRow(silence_id, "page", silence)


def delete_silence(run: RunView, silence_id: str) -> SilenceRow:
    """Delete a stored silence. Raise NotFoundError, or ConfigError if it is the config's."""
    row = next((row for row in list_silences(run) if row.id == silence_id), None)
    if row is None:
        raise NotFoundError("there is no such silence; it may have expired")
    if row.origin == "config":
        raise ConfigError("that silence is in the config file; remove it there, and reload")
    run.save_silences([silence for silence in run.stored_silences if silence != row.silence])
    log.info("silence %s was deleted", silence_id)
    return row


def _compute_silence_id(silence: Silence) -> str:
    return xxhash.xxh3_64_hexdigest(msgspec.json.encode(silence))
