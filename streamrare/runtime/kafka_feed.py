"""Writes a source's events to a Kafka topic, for a monitor elsewhere to read."""

import logging
from collections.abc import Iterable
from contextlib import closing, suppress

import msgspec
from kafka import KafkaProducer, errors

from streamrare.common.records import Batch
from streamrare.config.kafka import KafkaLocation, KafkaSettings
from streamrare.delivery.errors import DeliveryError
from streamrare.runtime.signals import ControlFlags
from streamrare.sources.kafka.metadata import KafkaClientFactory, describe_kafka_error

log = logging.getLogger(__name__)

PRODUCER_TIMEOUTS = {
    "request_timeout_ms": 10_000,
    "delivery_timeout_ms": 20_000,
    "max_block_ms": 20_000,
}


def feed_topic(
    batches: Iterable[Batch],
    location: KafkaLocation,
    settings: KafkaSettings,
    flags: ControlFlags,
) -> int:
    """Produce the events of `batches` as JSON until they end or `flags` requests a stop.

    Create the topic if it is missing. Return the number of events sent, or raise DeliveryError.
    """
    [topic] = location.topics
    sent_count = 0
    try:
        _create_topic_if_missing(KafkaClientFactory(location, settings), topic)
        options = settings.build_client_options() | PRODUCER_TIMEOUTS
        with closing(KafkaProducer(bootstrap_servers=location.servers, **options)) as producer:
            log.info("feeding %s", location)
            for batch in batches:
                # A single partition preserves the event order, and so the demo's alerts.
                values = map(msgspec.json.encode, batch.events)
                for future in [producer.send(topic, value, partition=0) for value in values]:
                    future.get()
                sent_count += len(batch.events)
                if flags.should_stop:
                    break
    except errors.KafkaError as error:
        raise DeliveryError(f"{location}: {describe_kafka_error(error)}") from None
    return sent_count


def _create_topic_if_missing(clients: KafkaClientFactory, topic: str) -> None:
    with closing(clients.create_admin_client()) as admin, suppress(errors.TopicAlreadyExistsError):
        if topic not in admin.list_topics():
            # A replication factor of -1 selects the brokers' default.
            topic_options = {"num_partitions": 1, "replication_factor": -1}
            admin.create_topics({topic: topic_options}, wait_for_metadata=True)
