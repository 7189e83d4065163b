"""Kafka connection settings: the `[kafka]` table and `kafka://` URLs."""

import logging
import re
import ssl
from typing import Any, Literal, NamedTuple

from streamrare.common.errors import ConfigError
from streamrare.config.addresses import parse_host_and_port
from streamrare.config.schema_registry import SchemaRegistrySettings
from streamrare.config.secrets import create_tls_context, read_secret
from streamrare.config.tls import record_tls_failures
from streamrare.config.types import StrictStruct

KAFKA_SCHEME = "kafka://"
_TOPIC_PATTERN = re.compile(r"[\w.-]{1,249}", re.ASCII)


class KafkaLocation(NamedTuple):
    """Bootstrap servers and topics."""

    servers: tuple[str, ...]
    topics: tuple[str, ...]

    def __str__(self) -> str:
        return f"{KAFKA_SCHEME}{','.join(self.servers)}/{','.join(self.topics)}"


def parse_kafka_url(url: str) -> KafkaLocation:
    """Parse `kafka://HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]`, or raise ConfigError."""
    if "@" in url or "?" in url:  # Not quoted in the message: it may contain a password.
        raise ConfigError("a kafka:// location takes no login or options; put them under [kafka]")
    hosts, _, names = url.removeprefix(KAFKA_SCHEME).partition("/")
    servers, topics = hosts.split(","), names.split(",")
    if not (url.startswith(KAFKA_SCHEME) and names and all(map(parse_host_and_port, servers))):
        raise ConfigError(f"{url}: expected kafka://HOST:PORT[,HOST:PORT]/TOPIC[,TOPIC]")
    for topic in topics:
        if not _TOPIC_PATTERN.fullmatch(topic):
            raise ConfigError(f"{url}: {topic!r} is not a topic name; use letters, digits and ._-")
    return KafkaLocation(tuple(servers), tuple(dict.fromkeys(topics)))


class KafkaSettings(StrictStruct, frozen=True, kw_only=True):
    """The `[kafka]` table. It references secrets and contains none, so it is safe to log."""

    group: str | None = None
    client_id: str = "streamrare"
    tls: bool = False
    """Implied by `ca_file` and by `cert_file`."""
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    key_password_env: str | None = None
    key_password_file: str | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = None
    username: str | None = None
    password_env: str | None = None
    password_file: str | None = None
    registry: SchemaRegistrySettings | None = None

    def __post_init__(self) -> None:
        password = self.password_env or self.password_file
        key_password = self.key_password_env or self.key_password_file
        sasl_settings = (self.sasl_mechanism, self.username, password)
        if self.group == "":
            raise ConfigError("group is empty; name one, or leave it out")
        if self.password_env and self.password_file:
            raise ConfigError("give password_env or password_file, not both")
        if self.key_password_env and self.key_password_file:
            raise ConfigError("give key_password_env or key_password_file, not both")
        if any(sasl_settings) and not all(sasl_settings):
            raise ConfigError(
                "SASL needs sasl_mechanism, username, and password_env or password_file"
            )
        if (self.key_file or key_password) and not self.cert_file:
            raise ConfigError("a client key needs its cert_file")

    def build_client_options(self) -> dict[str, Any]:
        """Read the secrets and return kafka-python client options, except the servers."""
        options: dict[str, Any] = {"client_id": self.client_id, "security_protocol": "PLAINTEXT"}
        if self.tls or self.ca_file or self.cert_file:
            options |= {"security_protocol": "SSL", "ssl_context": self._create_tls_context()}
        if self.sasl_mechanism:
            # At debug level kafka-python logs every byte that it sends, the login included.
            kafka_logger = logging.getLogger("kafka")
            kafka_logger.setLevel(max(kafka_logger.getEffectiveLevel(), logging.INFO))
            options |= {
                "security_protocol": f"SASL_{options['security_protocol']}",
                "sasl_mechanism": self.sasl_mechanism,
                "sasl_plain_username": self.username,
                "sasl_plain_password": read_secret(
                    "kafka.password", self.password_env, self.password_file
                ),
            }
        return options

    def _create_tls_context(self) -> ssl.SSLContext:
        password = read_secret("kafka.key_password", self.key_password_env, self.key_password_file)
        context = create_tls_context("kafka", self.ca_file, self.cert_file, self.key_file, password)
        record_tls_failures(context)  # kafka-python reports every one of them as a timeout.
        return context
