"""Runs `watch` processes between an input topic, an alert topic and an alert file."""

import json
from contextlib import ExitStack, closing

from kafka import KafkaProducer
from kafka.errors import KafkaError

from tests.delivery.servers import Topic
from tests.runtime.command import CommandProcess
from tests.runtime.events import generate_payments, read_json_lines, take_events

WINDOW = 5000


class KafkaPipeline(ExitStack):
    def __init__(self, kafka, admin, new_topic, directory, partitions=1):
        super().__init__()
        self.kafka = kafka
        self.admin = admin
        self.directory = directory
        self.input = new_topic(partitions)
        self.output = Topic(kafka, new_topic(2))
        self.alert_path = directory / "alerts.jsonl"
        self.sent_events = []
        self.events = generate_payments()
        self._producer = self.create_producer()

    def create_producer(self, **options):
        producer = KafkaProducer(bootstrap_servers=self.kafka.address, **options)
        return self.enter_context(closing(producer))

    def feed(self, event_count=0, events=None, producer=None, partition=None):
        """Produce `events`, or else the next `event_count` payments, to the input topic."""
        events = events or take_events(event_count, self.events)
        producer = producer or self._producer
        values = (json.dumps(event).encode() for event in events)
        futures = [producer.send(self.input, value, partition=partition) for value in values]
        producer.flush()
        assert all(future.succeeded() for future in futures)
        self.sent_events += events

    def start(self, *arguments, state="state", **options):
        defaults = ["--state", self.directory / state, "--window", WINDOW, "--min-severity", "info"]
        sinks = ["--to", self.output.url, "--to", self.alert_path, "--log-format", "json"]
        url = self.kafka.url(self.input)
        return self.enter_context(
            CommandProcess("watch", url, *defaults, *sinks, *arguments, **options)
        )

    def run_to_end(self, *arguments, **options):
        """Process the remaining input, and return the finished process."""
        return self.start("--until-end", *arguments, **options).wait()

    def run_uninterrupted(self):
        """Return the alerts of a single run over the whole input."""
        options = ["--until-end", "--window", WINDOW, "--min-severity", "info"]
        alerts = CommandProcess("watch", self.kafka.url(self.input), *options).wait().results
        assert len(alerts) > 10
        return alerts

    def read_topic_alerts(self):
        return sorted(self.output.read(), key=lambda alert: (alert["seq"], alert["id"]))

    def assert_exactly_once(self):
        alerts = self.run_uninterrupted()
        assert self.read_topic_alerts() == sorted(
            alerts, key=lambda alert: (alert["seq"], alert["id"])
        )
        return alerts

    def read_file_alerts(self):
        return read_json_lines(self.alert_path)

    def get_committed_count(self):
        """Return the sum of the consumer group's committed offsets, as a lag tool sees them."""
        group = f"streamrare.{self.input}"
        try:
            offsets = self.admin.list_group_offsets(group)[group]
        except KafkaError as error:  # A broker that has just started has no coordinator yet.
            if not error.retriable:
                raise
            return 0
        return sum(committed.offset for committed in offsets.values())

    def count_uncommitted(self):
        return len(self.sent_events) - self.get_committed_count()

    def wait_for_commit(self, daemon):
        daemon.wait_until(lambda: self.get_committed_count() >= len(self.sent_events))
