"""Sinks: the destinations of alerts and rejects."""

from streamrare.config.sinks import SinkSettings
from streamrare.delivery.sinks.base import Sink, SinkContext

__all__ = ["SinkContext", "build_sink"]


def build_sink(settings: SinkSettings, context: SinkContext) -> Sink:
    """Return an unconnected sink for `settings`. Raise ConfigError for a bad secret or path.

    The imports are deferred to keep start-up fast.
    """
    match settings.kind:
        case "stdout":
            from streamrare.delivery.sinks.stdout import StdoutSink

            return StdoutSink()
        case "file":
            from streamrare.delivery.sinks.file import FileSink

            return FileSink(settings)
        case "kafka":
            from streamrare.delivery.sinks.kafka import KafkaSink

            return KafkaSink(settings, context)
        case "webhook":
            from streamrare.delivery.sinks.webhook import WebhookSink

            return WebhookSink(settings, context)
        case "alertmanager":
            from streamrare.delivery.sinks.alertmanager import AlertmanagerSink

            return AlertmanagerSink(settings, context)
