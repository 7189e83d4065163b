"""Readers of what a real Kafka broker or Alertmanager has received."""

import json
import subprocess
import time
from contextlib import closing
from urllib.request import ProxyHandler, build_opener

from kafka import KafkaConsumer, TopicPartition

from tests.delivery.harness import TIMEOUT_SECONDS
from tests.services import Service, require_programs


class Topic:
    def __init__(self, broker, name):
        self.broker, self.name, self.url = broker, name, broker.url(name)

    def read(self):
        """Return the committed JSON values, after waiting for any open transaction."""
        options = {"bootstrap_servers": self.broker.address, "auto_offset_reset": "earliest"}
        with closing(KafkaConsumer(**options)) as consumer:
            partition_numbers = consumer.partitions_for_topic(self.name)
            end_offsets = consumer.end_offsets(
                [TopicPartition(self.name, number) for number in partition_numbers]
            )
        deadline, values = time.monotonic() + TIMEOUT_SECONDS, []
        with closing(KafkaConsumer(isolation_level="read_committed", **options)) as consumer:
            consumer.assign(list(end_offsets))
            while any(consumer.position(partition) < end for partition, end in end_offsets.items()):
                assert time.monotonic() < deadline
                for records in consumer.poll(100).values():
                    values += (json.loads(record.value) for record in records)
        return values

    def read_alert_ids(self):
        return [value["id"] for value in sorted(self.read(), key=lambda value: value["seq"])]


def create_certificate(directory):
    """Return the paths of a self-signed certificate for 127.0.0.1 and of its key."""
    require_programs("openssl", remedy="install OpenSSL")
    key, certificate = directory / "key.pem", directory / "certificate.pem"
    command = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=test -addext"
    command += f" subjectAltName=IP:127.0.0.1 -keyout {key.name} -out {certificate.name}"
    subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
    return certificate, key


class Alertmanager(Service):
    def __init__(self, directory):
        remedy = "install it, as by `apt install prometheus-alertmanager`"
        require_programs("prometheus-alertmanager", remedy=remedy)
        super().__init__("alertmanager", directory)

    def set_webhook(self, url, group_by=("...",), group_wait="100ms"):
        config = {
            "route": {"receiver": "test", "group_by": group_by, "group_wait": group_wait},
            "receivers": [{"name": "test", "webhook_configs": [{"url": url}]}],
        }
        (self.directory / "alertmanager.yml").write_text(json.dumps(config))

    def enable_tls(self, certificate, key):
        config = {"tls_server_config": {"cert_file": str(certificate), "key_file": str(key)}}
        (self.directory / "web.yml").write_text(json.dumps(config))

    def get_firing_ids(self):
        with build_opener(ProxyHandler({})).open(
            f"http://{self.address}/api/v2/alerts"
        ) as response:
            return sorted(alert["annotations"]["id"] for alert in json.load(response))
