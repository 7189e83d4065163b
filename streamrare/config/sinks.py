"""A `[[sinks]]` table of the config file; a bare `--to` is `SinkSettings(to=...)`."""

import hashlib
import math
import os
import re
from collections.abc import Iterable
from typing import Literal
from urllib.parse import SplitResult, urlsplit

from streamrare.common.errors import ConfigError
from streamrare.common.records import SEVERITIES, Severity
from streamrare.config.kafka import parse_kafka_url
from streamrare.config.types import StrictStruct

type SinkKind = Literal["stdout", "file", "kafka", "alertmanager", "webhook"]

DEFAULT_MESSAGES_PER_HOUR = 20
RESERVED_LABELS = ("alert_id", "alertname", "fingerprint", "kind", "monitor", "severity")

_SCHEME_PATTERN = re.compile(r"([a-zA-Z][a-zA-Z0-9+.-]*)://|(https?|kafka):")
_KIND_BY_SCHEME: dict[str, SinkKind] = {
    "kafka": "kafka",
    "http": "webhook",
    "https": "webhook",
    "alertmanager+http": "alertmanager",
    "alertmanager+https": "alertmanager",
}
_HTTP_KINDS = ("webhook", "alertmanager")
_KINDS_BY_OPTION = {
    "budget": _HTTP_KINDS,
    "ca_file": _HTTP_KINDS,
    "token_env": _HTTP_KINDS,
    "token_file": _HTTP_KINDS,
    "secret_env": ("webhook",),
    "secret_file": ("webhook",),
    "labels": ("alertmanager",),
    "firing_for": ("alertmanager",),
    "transactional_id": ("kafka",),
}


class SinkSettings(StrictStruct, frozen=True, kw_only=True):
    """A destination for alerts or rejected records. Durations are in seconds."""

    to: str
    name: str | None = None
    records: Literal["alerts", "rejects"] = "alerts"
    min_severity: Severity | None = None
    timeout: float = 10.0
    backoff: float = 0.5
    max_backoff: float = 60.0
    budget: int | None = None
    """Rate limit in messages per hour; 0 disables it."""
    ca_file: str | None = None
    token_env: str | None = None
    token_file: str | None = None
    secret_env: str | None = None
    secret_file: str | None = None
    labels: dict[str, str] | None = None
    firing_for: float | None = None
    transactional_id: str | None = None

    def __post_init__(self) -> None:
        if not self.to or "\0" in self.to:
            raise ConfigError("a sink needs a destination: -, a file or a URL")
        if self.kind == "kafka" and len(parse_kafka_url(self.to).topics) > 1:
            raise ConfigError(f"{self.to}: a sink writes to one topic; add a sink for each")
        if self.kind in _HTTP_KINDS:
            self.parse_urls()
        if problem := next(iter(self._iter_validation_errors()), None):
            raise ConfigError(f"sink {self.label}: {problem}")

    def __repr__(self) -> str:
        return f"<sink {self.label}>"  # The path of a webhook is often its password.

    @property
    def kind(self) -> SinkKind:
        """The sink type, from the scheme of `to`. Raises ConfigError if that is unsupported."""
        if not (match := _SCHEME_PATTERN.match(self.to)):
            return "stdout" if self.to == "-" else "file"
        scheme = match[1] or match[2]
        if scheme not in _KIND_BY_SCHEME:
            raise ConfigError(
                f"unsupported scheme {scheme}://; use {'://, '.join(_KIND_BY_SCHEME)}://"
            )
        return _KIND_BY_SCHEME[scheme]

    @property
    def is_csv(self) -> bool:
        return self.kind == "file" and self.to.lower().endswith(".csv")

    @property
    def label(self) -> str:
        """The sink's identifier in logs, metrics and stored state. It contains no secret."""
        if self.name:
            return self.name
        if self.kind not in _HTTP_KINDS:
            return "stdout" if self.kind == "stdout" else self.to
        hosts = ",".join(url.netloc.rpartition("@")[2] for url in self.parse_urls())
        return f"{self.kind}:{hosts}#{self.checksum}"

    @property
    def checksum(self) -> str:
        """A short hash that distinguishes destinations without revealing them."""
        return hashlib.sha256(os.fsencode(self.to)).hexdigest()[:6]

    @property
    def messages_per_hour(self) -> int:
        """The effective rate limit, or 0 for none."""
        if self.budget is not None:
            return self.budget
        # Alertmanager groups and throttles notifications itself.
        return DEFAULT_MESSAGES_PER_HOUR if self.kind == "webhook" else 0

    def parse_urls(self) -> list[SplitResult]:
        """Return the URL of a webhook or of each Alertmanager replica, or raise ConfigError."""
        try:
            urls = [urlsplit(url) for url in _split_hosts(self.to.removeprefix("alertmanager+"))]
            is_valid = all(url.hostname and url.port != 0 for url in urls)
        except ValueError:
            is_valid = False
        if not (is_valid and re.fullmatch(r"[!-~]+", self.to)):  # Not quoted: it may hold a secret.
            raise ConfigError(
                f"the {self.kind} URL is malformed; expected http(s)://HOST[:PORT][/PATH], "
                "with spaces and other special characters percent-encoded"
            )
        return urls

    def _iter_validation_errors(self) -> Iterable[str]:
        for option, kinds in _KINDS_BY_OPTION.items():
            if getattr(self, option) is not None and self.kind not in kinds:
                yield f"{option} is only for {' and '.join(kinds)} sinks"
        for option in ("timeout", "backoff", "max_backoff", "firing_for"):
            if (value := getattr(self, option)) is not None and not 0 < value < math.inf:
                yield f"{option} is {value}; give a number of seconds above 0"
        for secret in ("secret", "token"):
            if getattr(self, f"{secret}_env") and getattr(self, f"{secret}_file"):
                yield f"give {secret}_env or {secret}_file, not both"
        for label in self.labels or ():
            if label in RESERVED_LABELS:
                yield f"the label {label} is set by streamrare; choose another name"
            if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_]*", label):
                yield f"{label!r} is not a label name; use letters, digits and _"
        if self.messages_per_hour < 0:
            yield f"budget is {self.budget}; give messages per hour, or 0 for no limit"
        if self.kind == "webhook" and len(self.parse_urls()) > 1:
            yield "a webhook has one host; add a sink for each"
        if self.records == "rejects" and self.kind not in ("file", "kafka"):
            yield "rejected records go to a file or a Kafka topic"
        if self.records == "rejects" and self.min_severity:
            yield "rejected records have no severity; remove min_severity"


def validate_distinct_sinks(sinks: Iterable[SinkSettings]) -> None:
    """Raise ConfigError if two `sinks` share a destination or a label (a stored position)."""
    seen: set[str] = set()
    for sink in sinks:
        if seen & {sink.to, sink.label}:
            raise ConfigError(
                f"sink {sink.label} is given twice; no two may share a destination or a name"
            )
        seen |= {sink.to, sink.label}


def find_min_severity(sinks: Iterable[SinkSettings], default: Severity) -> Severity:
    """Return the lowest `min_severity` of the alert `sinks`, with `default` where it is unset."""
    severities = [sink.min_severity or default for sink in sinks if sink.records == "alerts"]
    return min(severities, key=SEVERITIES.index, default=default)


def _split_hosts(url: str) -> list[str]:
    """Return one URL for each comma-separated host of `url`, which `urlsplit` cannot parse."""
    match = re.fullmatch(r"([^/]*//(?:[^/?#]*@)?)([^/?#]*)(.*)", url, re.DOTALL)
    if match is None:
        return [url]
    prefix, hosts, suffix = match.groups()
    return [f"{prefix}{host}{suffix}" for host in hosts.split(",")]
