"""A Kafka broker on loopback, with a low-overhead producer and consumer."""

import shutil
import socket
import struct
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import batched
from pathlib import Path

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition
from kafka.record import MemoryRecordsBuilder

from benchmarks.context import MissingPrerequisiteError
from tests.services import Kafka

EVENTS_TOPIC = "events"


def require_java() -> None:
    if not (shutil.which("java") and shutil.which("mvn")):
        raise MissingPrerequisiteError("a Kafka broker needs Java 25 and Maven")


@contextmanager
def start_broker(directory: Path, *topics: str) -> Iterator[Kafka]:
    """Start a broker with EVENTS_TOPIC and `topics`, each with one partition."""
    require_java()
    with Kafka(directory / "kafka") as kafka:
        with closing(KafkaAdminClient(bootstrap_servers=kafka.address)) as admin:
            config = {"num_partitions": 1, "replication_factor": 1}
            admin.create_topics(
                dict.fromkeys((EVENTS_TOPIC, *topics), config), wait_for_metadata=True
            )
        yield kafka


def build_produce_requests(messages: Iterable[bytes], batch_size: int) -> list[bytes]:
    """Serialize requests in advance: kafka-python's producer would use a core and still lag."""
    return list(map(_encode_produce_request, batched(messages, batch_size, strict=False)))


def send_requests(
    kafka: Kafka, requests: Iterable[bytes], interval_seconds: float = 0
) -> list[float]:
    """Send one request every `interval_seconds`, and return their scheduled send times."""
    send_times: list[float] = []
    with socket.create_connection(("127.0.0.1", kafka.port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        start_time = time.perf_counter()
        for index, request in enumerate(requests):
            send_times.append(start_time + index * interval_seconds)
            time.sleep(max(0, send_times[-1] - time.perf_counter()))
            connection.sendall(request)
    return send_times


def open_consumer(kafka: Kafka, topic: str) -> closing[KafkaConsumer]:
    """Open a read-committed consumer at the start of partition 0 of `topic`."""
    consumer = KafkaConsumer(
        bootstrap_servers=kafka.address,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        max_poll_records=4096,
        metrics_enabled=False,
    )
    consumer.assign([TopicPartition(topic, 0)])
    return closing(consumer)


def _encode_produce_request(messages: Iterable[bytes]) -> bytes:
    """Encode a version 3 Produce request to EVENTS_TOPIC, with acks=0."""
    builder = MemoryRecordsBuilder(magic=2, compression_type=0, batch_size=1 << 30)
    for message in messages:
        builder.append(int(time.time() * 1000), None, message)
    builder.close()
    records = bytes(builder.buffer())
    topic = EVENTS_TOPIC.encode()
    header = struct.pack(">hhih", 0, 3, 0, -1)
    settings = struct.pack(">hhiih", -1, 0, 10_000, 1, len(topic))
    request = header + settings + topic + struct.pack(">iii", 1, 0, len(records)) + records
    return struct.pack(">i", len(request)) + request
