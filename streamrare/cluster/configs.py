"""Derives the configs of the driver and the workers from the user's config.

Each worker writes to the Kafka sinks itself, in transactions. The driver has all other sinks, so
that there is one standard output, one writer of each file, and one rate limit for each recipient.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from streamrare.common.errors import ConfigError
from streamrare.config.kafka import KAFKA_SCHEME, KafkaSettings
from streamrare.config.run import RunConfig
from streamrare.config.settings import Settings
from streamrare.config.silences import Silence
from streamrare.config.sinks import SinkSettings, find_min_severity


class WorkerConfig(RunConfig, frozen=True):
    """Its `sinks` include placeholders for the driver's, which only select the records to raise."""

    @property
    def all_sinks(self) -> list[SinkSettings]:
        return [sink for sink in self.sinks if sink.kind == "kafka"]

    @property
    def monitor_settings(self) -> Settings:
        return replace(self, min_severity=find_min_severity(self.sinks, self.min_severity))


class DriverConfig(RunConfig, frozen=True):
    """Has exactly its `sinks`, with no default sink on standard output."""

    @property
    def all_sinks(self) -> list[SinkSettings]:
        return list(self.sinks)


def build_cluster_config(config: RunConfig, location: str) -> RunConfig:
    """Resolve `config` for `location`. Raise ConfigError for what workers do not support.

    An unbounded run gets a consumer group even without state, so that it can resume.
    """
    if not location.startswith(KAFKA_SCHEME):
        raise ConfigError("--ray runs a worker for each partition; give it a kafka:// source")
    if config.learn and config.group_by:
        raise ConfigError(
            "each worker would learn every group of the history; write it to the topic instead, or"
            " leave out learn"
        )
    if config.learn == "-":
        raise ConfigError("learn: workers cannot read standard input; give a file on all nodes")
    config = config.resolve_for_source(location)
    group = config.kafka.group or (None if config.until_end else f"streamrare.{config.name}")
    return replace(config, kafka=replace(config.kafka, group=group))


def has_dashboard(config: RunConfig) -> bool:
    """Return whether the run serves a dashboard or saves one as a report."""
    return config.listen is not None or config.report is not None


def build_driver_config(config: RunConfig) -> DriverConfig:
    """Return `config` without its Kafka sinks, state, history and grouping."""
    sinks = tuple(sink for sink in config.all_sinks if sink.kind != "kafka")
    return _convert_config(DriverConfig, config, sinks=sinks, learn=None, group_by=None)


def build_worker_config(
    config: RunConfig, kafka: KafkaSettings, silences: Sequence[Silence]
) -> WorkerConfig:
    """Return `config` for a worker, with the settings `kafka` and the additional `silences`."""
    sinks = tuple(
        sink if sink.kind == "kafka" else _build_placeholder_sink(sink, index)
        for index, sink in enumerate(config.all_sinks)
    )
    learn = config.learn
    return _convert_config(
        WorkerConfig,
        config,
        sinks=sinks,
        silences=(*config.silences, *silences),
        kafka=kafka,
        learn=str(Path(learn).absolute()) if learn and "://" not in learn else learn,
    )


def _build_placeholder_sink(sink: SinkSettings, index: int) -> SinkSettings:
    """Omit the target of `sink`: a webhook's URL may be a secret, and a worker does not need it."""
    return SinkSettings(to=f"driver-{index}", records=sink.records, min_severity=sink.min_severity)


def _convert_config[C: RunConfig](config_type: type[C], config: RunConfig, **changes: Any) -> C:
    values: dict[str, Any] = asdict(config) | {"to": (), "state": None} | changes
    return config_type(**values)
