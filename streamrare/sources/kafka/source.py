"""Kafka topics as a source: become the group's leader, replay its history, then read on."""

import time
import uuid
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import msgspec
from kafka import errors
from msgspec.structs import replace

from streamrare.common.errors import InputError
from streamrare.common.records import Batch
from streamrare.config.kafka import KafkaSettings, parse_kafka_url
from streamrare.sources.formats import FORMATS, ParseOptions, create_parser
from streamrare.sources.kafka.batch_fetcher import EMPTY_BATCH
from streamrare.sources.kafka.group import GroupMembership
from streamrare.sources.kafka.metadata import MetadataPoller, describe_kafka_error
from streamrare.sources.kafka.progress import KafkaCursor, OffsetTracker
from streamrare.sources.kafka.queues import Offsets
from streamrare.sources.kafka.reader import KafkaReader
from streamrare.sources.source import IDLE_SECONDS, Source, log


class KafkaSource(Source):
    """Reads the topics of `url` after `cursor`; with `until_end`, only to their initial ends."""

    def __init__(
        self, url: str, options: ParseOptions, until_end: bool, settings: KafkaSettings, cursor: Any
    ) -> None:
        super().__init__()
        self._location = location = parse_kafka_url(url)
        self._format = format = options.format or "jsonl"
        if not FORMATS[format].supports_kafka:
            supported_formats = ", ".join(
                name for name, spec in FORMATS.items() if spec.supports_kafka
            )
            raise InputError(f"{url}: a topic cannot be read as {format}; use {supported_formats}")
        saved_cursor = self._load_cursor(cursor, KafkaCursor)
        if saved_cursor is None:
            saved_cursor = KafkaCursor(f"streamrare-{uuid.uuid4().hex}", {})
        topics = {
            name: topic for name, topic in saved_cursor.topics.items() if name in location.topics
        }
        self._instance_id = saved_cursor.instance_id
        parser_factory = partial(create_parser, format, str(location), options)
        initial_state = parser_factory().state
        parser_state = (
            saved_cursor.parser_state
            if topics and saved_cursor.format in (None, format)
            else initial_state
        )
        self._merge_fields = options.time_field, options.key
        has_same_settings = (saved_cursor.format, saved_cursor.merge_fields) == (
            format,
            self._merge_fields,
        )
        merge_state = saved_cursor.merge_state if has_same_settings else {}
        self._offset_tracker = OffsetTracker(
            topics, parser_state, merge_state, self._report_problem
        )
        self._until_end = until_end
        self._has_started = False
        self._problem_messages: dict[str, str] = {}
        self._membership: GroupMembership | None = None
        try:
            self._connect(settings)
        except errors.KafkaError as error:
            raise InputError(f"{location}: {describe_kafka_error(error)}") from None
        self._reader = KafkaReader(
            self._metadata_poller, self._offset_tracker, parser_factory, self._report_problem
        )

    def __iter__(self) -> Iterator[Batch]:
        yield from self._start_reading()
        tracker = self._offset_tracker
        has_reached = self._reader.has_reached
        while not has_reached(tracker.history_end_offsets):
            yield self._read_batch(tracker.history_end_offsets, is_history=True)
        while not (self._until_end and has_reached(tracker.initial_end_offsets)):
            yield self._read_batch(
                tracker.initial_end_offsets if self._until_end else None, is_history=False
            )

    def close(self) -> None:
        self._reader.close()
        if self._membership:
            self._membership.close()
        self._metadata_poller.close()

    @property
    def ready(self) -> bool:
        return self._has_started and not self._problem_messages

    @property
    def active_problems(self) -> Collection[str]:
        return self._problem_messages.keys()

    @property
    def lag(self) -> int:
        return self._reader.lag

    @property
    def fraction(self) -> float | None:
        if not (self._until_end and self._has_started):
            return None
        return self._offset_tracker.compute_read_fraction(self._metadata_poller.metadata)

    def acknowledge(self, cursor: Any) -> None:
        if self._membership and cursor is not None:
            self._membership.commit(msgspec.convert(cursor, KafkaCursor).topics)

    def is_history(self, batch: Batch) -> bool:
        return batch.cursor is not None and bool(batch.cursor["history"])

    def _connect(self, settings: KafkaSettings) -> None:
        self._metadata_poller = MetadataPoller(self._location, settings)
        try:
            if missing := self._metadata_poller.format_missing_topics():
                raise InputError(f"{self._location}: there is no topic {missing}")
            if settings.group:
                self._membership = GroupMembership(
                    self._metadata_poller, settings.group, self._instance_id
                )
        except BaseException:
            self._metadata_poller.close()
            raise

    def _start_reading(self) -> Iterator[Batch]:
        """Yield empty batches until this member leads and has metadata newer than its offsets."""
        inherited: Offsets = {}
        if membership := self._membership:
            while membership.inherited_offsets is None:
                yield self._wait_idle()
            inherited = membership.inherited_offsets
            self._metadata_poller.request_refresh()
            while self._metadata_poller.metadata.requested_at < membership.inherited_at:
                yield self._wait_idle()
        self._offset_tracker.start_run(self._metadata_poller.metadata, inherited)
        self._has_started = True

    def _wait_idle(self) -> Batch:
        self._check_health()
        time.sleep(IDLE_SECONDS / 2)
        return replace(EMPTY_BATCH, cursor=self._build_cursor(is_history=False))

    def _read_batch(self, stop_offsets: Offsets | None, is_history: bool) -> Batch:
        self._check_health()
        previous_reason = self._reader.blocked_reason
        batch = self._reader.read_batch(stop_offsets)
        if self._reader.blocked_reason != previous_reason:
            self._check_health()
        return replace(batch, cursor=self._build_cursor(is_history))

    def _check_health(self) -> None:
        """Report each problem once when it starts, and log recovery. Raise InputError if fenced."""
        membership = self._membership
        messages = {}
        if membership and membership.fatal_error:
            raise InputError(f"group {membership.group}: {membership.fatal_error}")
        if membership and membership.is_standby:
            messages["standing_by"] = f"standing by: another instance leads {membership.group}"
        if failure := self._metadata_poller.last_error:
            messages["unreachable"] = f"{self._location}: {describe_kafka_error(failure)}; retrying"
        if missing := self._metadata_poller.format_missing_topics():
            messages["topic_missing"] = f"topic {missing} has been deleted; waiting for it"
        if self._reader.blocked_reason:
            messages["registry_unavailable"] = f"{self._reader.blocked_reason}; reading is paused"
        for problem in messages.keys() - self._problem_messages.keys():
            self._report_problem(problem, messages[problem])
        if self._problem_messages and not messages:
            log.info("%s: reading resumes", self._location)
        self._problem_messages = messages

    def _build_cursor(self, is_history: bool) -> Any:
        tracker = self._offset_tracker
        saved_cursor = KafkaCursor(
            instance_id=self._instance_id,
            topics=tracker.build_topic_cursors(),
            parser_state=tracker.parser_state,
            is_history=is_history,
            format=self._format,
            merge_state=tracker.merge_state,
            merge_fields=self._merge_fields,
        )
        return msgspec.to_builtins(saved_cursor)
