"""A sink that writes each record exactly once to a Kafka topic, for `read_committed` readers.

Each transaction also commits a `CommitMetadata`, as the offset metadata of a consumer group with no
members. Recovery from any failure is the same: create a new producer, and read that metadata.
"""

import gc
import hashlib
import logging
import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import msgspec
from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.errors import InvalidRecordError, KafkaTimeoutError, MessageSizeTooLargeError
from msgspec import Struct

from streamrare.common.records import Alert, Reject
from streamrare.common.threads import run_in_daemon_thread
from streamrare.config.kafka import parse_kafka_url
from streamrare.config.sinks import SinkSettings
from streamrare.config.tls import get_tls_failure
from streamrare.delivery.digest import Digest
from streamrare.delivery.errors import FencedError, RefusedError, SinkDownError
from streamrare.delivery.json_format import encode_message, to_json
from streamrare.delivery.sinks.base import MAX_BATCH_RECORDS, Sink, SinkContext, SinkMessage
from streamrare.storage.outbox import ReplayOutbox, SinkProgress

log = logging.getLogger(__name__)

_MAX_RAW_BYTES = 128 * 1024  # Even if each byte is escaped as six, it fits Kafka's default of 1 MB.


class CommitMetadata(
    Struct,
    frozen=True,
    omit_defaults=True,
    forbid_unknown_fields=True,
    rename={
        "recent_hashes": "recent",
        "replay_id": "series",
        "max_offset": "reach",
        "writer_id": "writer",
        "outbox_id": "outbox",
    },
):
    """What the topic contains after a transaction. Its JSON must fit a broker's 4,096 bytes."""

    writer_id: str = ""
    outbox_id: str = ""
    position: int = 0
    recent_hashes: tuple[str, ...] = ()
    """Short hashes of the last records, for a run that has lost its state and repeats them."""
    replay_id: str = ""
    max_offset: int = -1
    """For a worker: every record whose `get_max_offset` is below this is in the topic."""


class KafkaSink(Sink):
    """Sends each batch in one transaction. Raises FencedError once another instance takes over."""

    def __init__(self, settings: SinkSettings, context: SinkContext) -> None:
        location = parse_kafka_url(settings.to)
        self._url = settings.to
        self._servers = location.servers
        (self._topic,) = location.topics
        self._context = context
        self._timeout_seconds = settings.timeout
        self._timeout_ms = round(settings.timeout * 1000)
        monitor_id = re.sub(r"[^\w.-]", "_", context.monitor_name, flags=re.ASCII)
        self._transactional_id = (
            settings.transactional_id or f"streamrare.{monitor_id}.{self._topic}"
        )
        self._replay = context.outbox.replay if isinstance(context.outbox, ReplayOutbox) else None
        if self._replay:
            self._transactional_id += f".{self._replay.partition_name}"
        self._writer_id = uuid.uuid4().hex
        self._has_claimed = False
        self._max_position = context.outbox.get_last_number()
        self._producer: Any = None
        self._metadata = CommitMetadata()
        self._committed_hashes: frozenset[str] = frozenset()
        self._build_client_options()  # Detect a missing secret at start-up.

    def open(self, progress: SinkProgress) -> int:
        with self._translate_errors():
            self._producer = self._create_producer()
            if (
                self._has_claimed
            ):  # Check first, or the next line might fence a replacement instance.
                self._read_metadata("read_uncommitted")
            self._producer.init_transactions()  # Resolves any transaction that a crash left open.
            self._producer.partitions_for(self._topic)
            metadata = self._recover_metadata()
            # A position beyond the last entry means that the state was restored from a backup.
            is_same_outbox = metadata.outbox_id == self._context.outbox.identity
            is_position_valid = is_same_outbox and metadata.position <= self._max_position
            position = max(progress.position, metadata.position if is_position_valid else 0)
            is_continued = is_same_outbox or self._is_continuation_of(metadata)
            self._metadata = metadata if is_continued else CommitMetadata()
            self._committed_hashes = frozenset(self._metadata.recent_hashes)
            self._commit([], position)
            self._has_claimed = True
        return position

    def send(self, messages: Sequence[SinkMessage], position: int) -> int:
        self._max_position = max(self._max_position, position)
        new_messages = [message for message in messages if not self._is_committed(message)]
        with self._translate_errors():
            try:
                self._commit(new_messages, position)
            except (MessageSizeTooLargeError, InvalidRecordError) as error:
                run_in_daemon_thread(self._producer.abort_transaction).result(self._timeout_seconds)
                raise RefusedError(type(error).__name__) from None
        if duplicate_count := len(messages) - len(new_messages):
            template = "%s already contains %d records of an earlier run; not sent"
            log.info(template, self._url, duplicate_count)
        return len(new_messages)

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is not None:
            # `close` blocks while the brokers are down, so wait at most a second.
            with suppress(Exception):
                run_in_daemon_thread(producer.close).result(1.0)

    def _is_continuation_of(self, metadata: CommitMetadata) -> bool:
        """Return whether this run continues the one that committed `metadata`."""
        if self._replay:
            return metadata.replay_id == self._replay.replay_id
        return self._context.may_resume

    def _is_committed(self, message: SinkMessage) -> bool:
        """Return whether an earlier run has written `message` to the topic."""
        if self._replay and self._get_max_offset(message) < self._metadata.max_offset:
            return True
        return _hash_message(message) in self._committed_hashes

    def _get_max_offset(self, message: SinkMessage) -> int:
        assert not isinstance(message, Digest)
        return self._replay.get_max_offset(message) if self._replay else -1

    def _create_producer(self) -> Any:
        options = self._build_client_options()
        try:
            return KafkaProducer(
                transactional_id=self._transactional_id,
                max_block_ms=self._timeout_ms,
                request_timeout_ms=self._timeout_ms,
                # An abandoned producer spins, and cannot close, until its records expire.
                delivery_timeout_ms=self._timeout_ms,
                retry_backoff_ms=10,  # Slept between back-to-back transactions.
                **options,
            )
        except Exception:
            gc.collect()  # Nothing else frees the sockets of producers that could not connect.
            if failure := get_tls_failure(options.get("ssl_context")):
                raise SinkDownError(failure) from None
            raise

    def _commit(self, messages: Sequence[SinkMessage], position: int) -> None:
        """Commit `messages` together with metadata that records the outbox `position`."""
        # `max_offset` must not pass a record that awaits a retry, which would then count as sent.
        ordered_messages = () if self.has_queued_retries else messages
        hashes = (*self._metadata.recent_hashes, *map(_hash_message, messages))
        metadata = CommitMetadata(
            writer_id=self._writer_id,
            outbox_id=self._context.outbox.identity,
            position=position,
            recent_hashes=hashes[-MAX_BATCH_RECORDS:],
            replay_id=self._replay.replay_id if self._replay else "",
            max_offset=max(
                [self._metadata.max_offset, *map(self._get_max_offset, ordered_messages)]
            ),
        )
        # The client's transaction calls have no timeout of their own.
        transaction = partial(self._run_transaction, self._producer, messages, metadata)
        run_in_daemon_thread(transaction).result(self._timeout_seconds)
        self._metadata = metadata

    def _run_transaction(
        self, producer: Any, messages: Sequence[SinkMessage], metadata: CommitMetadata
    ) -> None:
        producer.begin_transaction()
        futures = [
            producer.send(
                self._topic, encode_message(message, _MAX_RAW_BYTES), _get_message_key(message)
            )
            for message in messages
        ]
        for future in futures:
            future.get(self._timeout_seconds)
        offset = OffsetAndMetadata(0, to_json(metadata).decode())
        producer.send_offsets_to_transaction(
            {TopicPartition(self._topic, 0): offset}, self._transactional_id
        )
        producer.commit_transaction()

    def _recover_metadata(self) -> CommitMetadata:
        try:
            return self._read_metadata("read_committed")
        except KafkaTimeoutError:
            # A broker that is killed just after a commit can lose its markers. The transaction
            # then hangs, and blocks every reader, until this producer commits another.
            metadata = self._read_metadata("read_uncommitted")
            log.warning("%s: a transaction hangs in the broker; its records may repeat", self._url)
            return metadata

    def _read_metadata(self, isolation_level: str) -> CommitMetadata:
        """Return the last metadata. Raise FencedError if another instance has taken over."""
        consumer = KafkaConsumer(
            group_id=self._transactional_id,
            enable_auto_commit=False,
            isolation_level=isolation_level,
            # Without this the constructor connects, and leaks a thread each time that it cannot.
            api_version=self._producer.config["api_version"],
            **self._build_client_options(),
        )
        with closing(consumer):
            consumer.bootstrap(self._timeout_ms)
            partition = TopicPartition(self._topic, 0)
            offset = consumer.committed(partition, metadata=True, timeout_ms=self._timeout_ms)
        if not (offset and offset.metadata):
            return CommitMetadata()
        metadata = msgspec.json.decode(offset.metadata, type=CommitMetadata)
        if self._has_claimed and metadata.writer_id != self._writer_id:
            raise FencedError(
                f"another instance has taken over {self._url} as {self._transactional_id}, "
                "so this one stops; if both are meant to run, give each monitor its own --name"
            )
        return metadata

    def _build_client_options(self) -> dict[str, Any]:
        return self._context.kafka.build_client_options() | {
            "bootstrap_servers": list(self._servers),
            "bootstrap_timeout_ms": self._timeout_ms,
            "reconnect_backoff_max_ms": 1000,
            "metrics_enabled": False,
        }

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except FencedError, RefusedError:
            raise
        except TimeoutError, KafkaTimeoutError:
            raise SinkDownError(
                f"no reply within {self._timeout_seconds:g} s; "
                "check the brokers, and that the topic exists"
            ) from None
        except Exception as error:  # The client raises built-in errors as well as its own.
            raise SinkDownError(str(error) or type(error).__name__) from None


def _get_message_key(message: SinkMessage) -> bytes:
    """Return the record key. Alerts with one fingerprint share a partition, and so stay ordered."""
    key = message.fingerprint if isinstance(message, Alert) else _hash_message(message)
    return key.encode()


def _hash_message(message: SinkMessage) -> str:
    identity = encode_message(message) if isinstance(message, Reject) else message.id.encode()
    return hashlib.sha256(identity).hexdigest()[:12]
