"""Create Kafka clients, and poll the topics' ids, partitions and offset ranges."""

import threading
import time
from contextlib import ExitStack
from typing import Any, NamedTuple

from kafka import (
    IsolationLevel,
    KafkaAdminClient,
    KafkaConsumer,
    OffsetSpec,
    TopicPartition,
    errors,
)
from kafka.net import KafkaNetClient

from streamrare.config.kafka import KafkaLocation, KafkaSettings
from streamrare.config.tls import get_tls_failure

CONNECT_TIMEOUT_SECONDS = 5.0
METADATA_REFRESH_SECONDS = 2.0


class TlsError(errors.KafkaError):  # type: ignore[misc]
    """No broker could be reached because of a TLS error, which the argument describes."""


class OffsetRange(NamedTuple):
    """A partition's first offset, and the offset after its last committed record."""

    start: int
    end: int


class TopicMetadata(NamedTuple):
    """The existing topics, as of `requested_at` on the monotonic clock."""

    requested_at: float
    topic_ids: dict[str, str | None]
    """By name. A recreated topic gets a new id. Brokers before 2.8 report none."""
    offset_ranges: dict[TopicPartition, OffsetRange]


class KafkaClientFactory:
    """Creates clients of the brokers at `location`."""

    def __init__(self, location: KafkaLocation, settings: KafkaSettings) -> None:
        self.location = location
        self.settings = settings

    def create_consumer(self, **options: Any) -> KafkaConsumer:
        """Return a connected consumer with `options`, which never commits automatically."""
        options |= {"enable_auto_commit": False, "metrics_enabled": False}
        return self._connect(KafkaConsumer, **options)

    def create_admin_client(self) -> KafkaAdminClient:
        """Return a connected admin client."""
        return self._connect(KafkaAdminClient)

    def _connect(self, client_type: Any, **options: Any) -> Any:
        options |= self.settings.build_client_options()
        with ExitStack() as on_failure:

            def create_net_client(**config: Any) -> KafkaNetClient:
                # kafka-python 3.0 drops `allow_auto_create_topics` on its way to the metadata
                # requests, and leaks the thread of a client that fails to connect.
                net_client = KafkaNetClient(**config)
                net_client.cluster.config["allow_auto_create_topics"] = False
                on_failure.callback(net_client.close)
                return net_client

            try:
                client = client_type(
                    bootstrap_servers=list(self.location.servers),
                    bootstrap_timeout_ms=CONNECT_TIMEOUT_SECONDS * 1000,
                    request_timeout_ms=10_000,
                    reconnect_backoff_max_ms=1000,
                    kafka_client=create_net_client,
                    **options,
                )
            except errors.KafkaTimeoutError:
                if failure := get_tls_failure(options.get("ssl_context")):
                    raise TlsError(failure) from None
                raise
            on_failure.pop_all()
        return client


class MetadataPoller(KafkaClientFactory):
    """Refreshes `metadata` on a background thread, so that an outage never blocks the loop.

    A consumer cannot distinguish an idle topic from an unreachable or deleted one; metadata can.
    """

    def __init__(
        self, location: KafkaLocation, settings: KafkaSettings, partition: int | None = None
    ) -> None:
        """Fetch the first metadata. With `partition`, all others are omitted, and so never read."""
        super().__init__(location, settings)
        self._partition = partition
        self._is_closed = False
        self._wake_event = threading.Event()
        self.last_error: Exception | None = None
        """The error of the last refresh, or None if it succeeded."""
        self._admin: KafkaAdminClient | None = None
        self.metadata = self._fetch_metadata()
        self._thread = threading.Thread(target=self._run, name="kafka-metadata", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._is_closed = True
        self._wake_event.set()
        self._thread.join(1)

    def request_refresh(self) -> None:
        """Start the next refresh immediately."""
        self._wake_event.set()

    def format_missing_topics(self) -> str:
        """Return the comma-separated names of the configured topics that do not exist."""
        return ", ".join(
            name for name in self.location.topics if name not in self.metadata.topic_ids
        )

    def _run(self) -> None:
        while True:
            self._wake_event.wait(METADATA_REFRESH_SECONDS)
            self._wake_event.clear()
            if self._is_closed:
                break
            try:
                self.metadata, self.last_error = self._fetch_metadata(), None
            except Exception as error:
                self.last_error = error
        self._disconnect()

    def _fetch_metadata(self) -> TopicMetadata:
        try:
            self._admin = self._admin or self.create_admin_client()
            return _fetch_topic_metadata(self._admin, self.location.topics, self._partition)
        except Exception:
            self._disconnect()  # The next client resolves the brokers' addresses again.
            raise

    def _disconnect(self) -> None:
        if self._admin:
            self._admin.close()
            self._admin = None


def describe_kafka_error(error: Exception) -> str:
    """Return an operator-facing message for an `error` of kafka-python."""
    if isinstance(error, TlsError):
        return str(error.args[0])
    if isinstance(error, errors.KafkaTimeoutError):  # Failed authentication also times out.
        return "no broker accepted the connection; check the address, TLS settings and password"
    if isinstance(error, errors.TopicAuthorizationFailedError):
        return "this user may not read the topic"
    return str(error)


def _fetch_topic_metadata(
    admin: KafkaAdminClient, topics: tuple[str, ...], only_partition: int | None
) -> TopicMetadata:
    requested_at = time.monotonic()
    topic_ids, partitions = {}, []
    for topic in admin.describe_topics(topics):
        name, error_code = topic["name"], topic["error_code"]
        if error_code == errors.UnknownTopicOrPartitionError.errno:
            continue
        if error_code:
            raise errors.for_code(error_code)(name)
        topic_ids[name] = topic.get("topic_id")
        numbers = (partition["partition_index"] for partition in topic["partitions"])
        partitions += [
            TopicPartition(name, number) for number in numbers if only_partition in (None, number)
        ]
    starts, ends = (
        admin.list_partition_offsets(dict.fromkeys(partitions, spec), IsolationLevel.READ_COMMITTED)
        for spec in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
    )
    offset_ranges = {
        partition: OffsetRange(starts[partition].offset, ends[partition].offset)
        for partition in sorted(partitions)
    }
    return TopicMetadata(requested_at, topic_ids, offset_ranges)
