"""The Alertmanager sink. Alertmanager loses alerts on restart, so firing ones are resent."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from streamrare.common.records import Reject
from streamrare.common.threads import run_in_daemon_thread
from streamrare.config.sinks import SinkSettings
from streamrare.delivery.digest import Digest
from streamrare.delivery.errors import RefusedError
from streamrare.delivery.json_format import count_fitting, to_json
from streamrare.delivery.sinks.base import Sink, SinkContext, SinkMessage
from streamrare.delivery.sinks.http import HttpEndpoint
from streamrare.delivery.text_format import (
    defang_text,
    describe_origin,
    escape_unprintable,
    format_digest,
)
from streamrare.storage.outbox import SinkProgress

log = logging.getLogger(__name__)

DEFAULT_FIRING_SECONDS = 900.0
RESEND_INTERVAL_SECONDS = 30.0
_MAX_RESEND_BYTES = 1_000_000
_API_PATH = "/api/v2/alerts"

type PostableAlert = dict[str, Any]
"""An alert in the form of Alertmanager's API."""


class AlertmanagerSink(Sink):
    """Posts to every replica, and succeeds if one accepts: the others get the next resend."""

    def __init__(self, settings: SinkSettings, context: SinkContext) -> None:
        path_prefix = settings.parse_urls()[0].path.rstrip("/").removesuffix(_API_PATH)
        urls = [url._replace(path=path_prefix + _API_PATH) for url in settings.parse_urls()]
        self._replicas = [HttpEndpoint(url, settings, context.clock) for url in urls]
        self._healthy_replicas = self._replicas
        self._labels = {
            "monitor": escape_unprintable(context.monitor_name),
            **(settings.labels or {}),
        }
        self._firing_seconds = settings.firing_for or DEFAULT_FIRING_SECONDS
        self._clock = context.clock
        self._firing_alerts: list[PostableAlert] = []
        self._resent_at = 0.0

    def open(self, progress: SinkProgress) -> int:
        self._firing_alerts = progress.state or []
        self._resent_at = 0.0
        return progress.position

    def send(self, messages: Sequence[SinkMessage], position: int) -> int:
        alerts = list(map(self._to_postable_alert, messages))
        self._post_alerts(alerts)
        alerts_by_id = {alert["annotations"]["id"]: alert for alert in self._firing_alerts + alerts}
        firing = list(alerts_by_id.values())
        fitting_count = count_fitting(reversed(firing), _MAX_RESEND_BYTES)
        self._firing_alerts = firing[len(firing) - fitting_count :]
        return len(alerts)

    def run_maintenance(self) -> None:
        now = self._clock()
        if abs(now - self._resent_at) < RESEND_INTERVAL_SECONDS:
            return
        self._resent_at = now
        self._healthy_replicas = self._replicas
        self._firing_alerts = [
            alert for alert in self._firing_alerts if alert["endsAt"] > _format_rfc3339(now)
        ]
        if self._firing_alerts:
            try:
                self._post_alerts(self._firing_alerts)
            except RefusedError as error:
                log.warning("Alertmanager refused a resend of the firing alerts: %s", error)

    def dump_state(self) -> list[PostableAlert]:
        return self._firing_alerts

    def _post_alerts(self, alerts: list[PostableAlert]) -> None:
        """Post `alerts` to the healthy replicas in parallel. Raise an error only if all fail."""
        body = to_json(alerts)
        futures = {
            replica: run_in_daemon_thread(partial(replica.post, body))
            for replica in self._healthy_replicas
        }
        errors = {
            replica: error for replica, future in futures.items() if (error := future.exception())
        }
        if len(errors) == len(futures):
            # Reported as an outage, an invalid alert would block others while a replica is down.
            raise max(errors.values(), key=lambda error: isinstance(error, RefusedError))
        for replica, error in errors.items():
            log.warning("Alertmanager replica %s: %s", replica.host, error)
        # Skip failed replicas until the next resend, so that one that hangs delays few alerts.
        self._healthy_replicas = [replica for replica in futures if replica not in errors]

    def _to_postable_alert(self, message: SinkMessage) -> PostableAlert:
        assert not isinstance(message, Reject)
        annotations = {"id": message.id, "summary": escape_unprintable(message.message)}
        labels = dict(self._labels)
        if isinstance(message, Digest):
            fingerprint = message.id
            annotations["description"] = format_digest(message)
            annotations["alerts"] = to_json(message.alerts).decode()
        else:
            fingerprint = message.fingerprint
            annotations["description"] = describe_origin(message)
            annotations["items"] = escape_unprintable(", ".join(map(str, message.items)))
            annotations["evidence"] = to_json(message.evidence).decode()
            if isinstance(message.group, str):
                labels["group"] = defang_text(escape_unprintable(message.group))
        # Wall time, not the event's: an alert that ended last week would notify nobody.
        now = self._clock()
        return {
            "labels": {
                "alertname": "Streamrare" + message.kind.title().replace("_", ""),
                "kind": message.kind,
                "severity": message.severity,
                "fingerprint": fingerprint,
                # Alertmanager overwrites an alert with a later one that has equal labels.
                "alert_id": message.id,
                **labels,
            },
            # Alertmanager's templates pass annotations to chats unescaped.
            "annotations": {name: defang_text(text) for name, text in annotations.items()},
            "startsAt": _format_rfc3339(now),
            "endsAt": _format_rfc3339(now + self._firing_seconds),
        }


def _format_rfc3339(timestamp: float) -> str:
    """Format `timestamp` with a fixed width, so that the strings sort chronologically."""
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds")
