"""Settings of a run: those of the monitor, its source, its sinks and its state."""

from pathlib import PurePath
from typing import Annotated, Literal, Self

from msgspec import Meta
from msgspec.structs import replace

from streamrare.common.errors import ConfigError
from streamrare.config.addresses import parse_listen_address, parse_ray_address
from streamrare.config.kafka import KAFKA_SCHEME, KafkaSettings, parse_kafka_url
from streamrare.config.settings import Settings
from streamrare.config.silences import Silence
from streamrare.config.sinks import SinkSettings, find_min_severity, validate_distinct_sinks
from streamrare.config.types import NonEmptyStr

RELOADABLE_SETTINGS = ("to", "sinks", "silences", "min_severity", "drain_timeout")
"""The settings that a reload applies without a restart."""


class RunConfig(Settings, frozen=True):
    """The whole config file of `watch`."""

    format: Annotated[
        str | None,
        Meta(description="jsonl, json, csv, parquet, baskets, debezium or avro; default: detect."),
    ] = None
    follow: Annotated[bool, Meta(description="Keep reading a file as it grows.")] = False
    until_end: Annotated[bool, Meta(description="Stop at the topic's current end offsets.")] = False
    learn: Annotated[
        str | None, Meta(description="A history file to learn from first, without alerting.")
    ] = None
    to: Annotated[
        tuple[str, ...],
        Meta(description="Alert sinks: -, a file, kafka://…, alertmanager+http://…, https://…"),
    ] = ()
    state: Annotated[
        NonEmptyStr | None,
        Meta(description="Directory for the model and the input position, to resume from."),
    ] = None
    name: Annotated[
        NonEmptyStr | None,
        Meta(description="Monitor name in Kafka and in alerts; defaults to the source's name."),
    ] = None
    drain_timeout: Annotated[
        float, Meta(ge=0, description="Seconds to wait at shutdown for an unavailable sink.")
    ] = 20.0
    log_format: Annotated[
        Literal["text", "json"] | None,
        Meta(description="Defaults to json for an unbounded source, except on a terminal."),
    ] = None
    listen: Annotated[
        int | str | None,
        Meta(description="Serve the dashboard, /metrics and health checks at [HOST:]PORT."),
    ] = None
    token_file: Annotated[
        str | None,
        Meta(description="File with the dashboard's access token; or set STREAMRARE_TOKEN."),
    ] = None
    report: Annotated[
        NonEmptyStr | None,
        Meta(description="Save the run as one self-contained HTML page when it ends."),
    ] = None
    ray: Annotated[
        str | None, Meta(description="Run on the Ray cluster whose head is at this HOST:PORT.")
    ] = None
    ray_cpus: Annotated[
        float, Meta(ge=0.001, le=1, description="CPUs that Ray reserves for each worker.")
    ] = 0.25
    checkpoint_seconds: Annotated[
        float, Meta(ge=0, description="Seconds between a Ray worker's checkpoints to --state.")
    ] = 60.0
    kafka: KafkaSettings = KafkaSettings()
    sinks: tuple[SinkSettings, ...] = ()
    silences: tuple[Silence, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_distinct_sinks(self.all_sinks)
        if self.ray is not None:
            parse_ray_address(self.ray)
        if self.listen is not None:
            parse_listen_address(self.listen)

    @property
    def all_sinks(self) -> list[SinkSettings]:
        """The sinks of `to` and `sinks`, plus standard output if none of them receives alerts."""
        sinks = [*(SinkSettings(to=to) for to in self.to), *self.sinks]
        if not any(sink.records == "alerts" for sink in sinks):
            sinks.append(SinkSettings(to="-"))
        return sinks

    @property
    def monitor_settings(self) -> Settings:
        """These settings, with the lowest `min_severity` of any sink."""
        return replace(self, min_severity=find_min_severity(self.all_sinks, self.min_severity))

    def is_unbounded(self, location: str) -> bool:
        """Return whether the source at `location` is read until the run is stopped."""
        return not self.until_end if location.startswith(KAFKA_SCHEME) else self.follow

    def resolve_for_source(self, location: str) -> Self:
        """Derive default `name` and, with `state`, `kafka.group` from the source `location`.

        Both are deterministic, so that a replacement process gets the same values.
        """
        if location != "-" and any(sink.to == location for sink in self.all_sinks):
            raise ConfigError("the source is also a sink, so it would read its own output")
        if not location.startswith(KAFKA_SCHEME):
            stem = "stdin" if location == "-" else PurePath(location).name.partition(".")[0]
            return replace(self.without_consumer_group(), name=self.name or stem or "streamrare")
        name = self.name or self.kafka.group or "-".join(sorted(parse_kafka_url(location).topics))
        group = self.kafka.group or (f"streamrare.{name}" if self.state else None)
        return replace(self, name=name, kafka=replace(self.kafka, group=group))

    def without_consumer_group(self) -> Self:
        """Return a copy whose reads do not affect the offsets of a monitor with this config."""
        return replace(self, kafka=replace(self.kafka, group=None))

    def to_bounded_read(self) -> Self:
        """Return a copy that reads up to the source's current end, without a consumer group."""
        return replace(self.without_consumer_group(), follow=False, until_end=True)
