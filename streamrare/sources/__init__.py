"""Sources: files, pipes and Kafka topics, read as batches of events with their positions."""

from pathlib import Path
from typing import Any

from streamrare.common.errors import InputError
from streamrare.config.kafka import KAFKA_SCHEME, KafkaSettings
from streamrare.config.run import RunConfig
from streamrare.sources.file.pipe import PipeSource
from streamrare.sources.file.prefetch import PrefetchingFileSource, should_prefetch
from streamrare.sources.file.row_source import RowFileSource
from streamrare.sources.file.source import FileSource
from streamrare.sources.formats import FORMATS, build_parse_options, detect_format_from_name
from streamrare.sources.source import Source

__all__ = ["FORMATS", "Source", "open_configured_source", "open_source"]

_DEFAULT_KAFKA_SETTINGS = KafkaSettings()


def open_configured_source(location: str, config: RunConfig, cursor: Any = None) -> Source:
    """Open `location` with the input settings of `config`, resuming after `cursor`."""
    return open_source(
        location,
        format=config.format,
        follow=config.follow,
        until_end=config.until_end,
        key=config.key,
        time_field=config.time_field,
        group_by=config.group_by,
        kafka=config.kafka,
        cursor=cursor,
        prefetch=True,
    )


def open_source(
    location: str,
    *,
    format: str | None = None,
    follow: bool = False,
    until_end: bool = False,
    key: str | None = None,
    time_field: str | None = None,
    group_by: str | None = None,
    kafka: KafkaSettings = _DEFAULT_KAFKA_SETTINGS,
    cursor: Any = None,
    prefetch: bool = False,
) -> Source:
    """Open a path, `-` or `kafka://HOST:PORT/TOPIC`, resuming after the batch with `cursor`.

    A file source stops at end of file unless `follow`; a topic never ends unless `until_end`. With
    `prefetch`, a child process reads a large file, and its events arrive encoded. `key`,
    `time_field` and `group_by` name the fields that change events must supply. Raises InputError if
    `location` cannot be opened.
    """
    options = build_parse_options(format, key, time_field, group_by, kafka)
    if location.startswith(KAFKA_SCHEME):
        from streamrare.sources.kafka.source import KafkaSource  # kafka-python is slow to import.

        return KafkaSource(location, options, until_end, kafka, cursor)
    if "://" in location:
        scheme = location.partition("://")[0]
        raise InputError(f"cannot read from {scheme}://; use a file, - or kafka://HOST:PORT/TOPIC")
    try:
        path = Path(location)
        is_pipe = location == "-" or path.is_fifo() or path.is_char_device()
        format = format or detect_format_from_name(location)
        if format and not FORMATS[format].is_text:
            if is_pipe or follow:
                raise InputError(f"{location}: {format} needs a whole file, not a pipe or --follow")
            return RowFileSource(path, format, cursor)
        if is_pipe:
            return PipeSource(location, options)
        if prefetch and not follow and should_prefetch(path):
            return PrefetchingFileSource(path, options, cursor)
        return FileSource(path, options, follow, cursor)
    except OSError as error:
        raise InputError(f"{location}: {error.strerror or error}") from None
