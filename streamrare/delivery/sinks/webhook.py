"""A signed POST for each alert, with a body that Slack accepts too."""

import hmac
import html
from collections.abc import Sequence

from streamrare.common.records import Alert, Reject
from streamrare.config.sinks import SinkSettings
from streamrare.delivery.digest import Digest
from streamrare.delivery.json_format import to_json
from streamrare.delivery.sinks.base import Sink, SinkContext, SinkMessage
from streamrare.delivery.sinks.http import HttpEndpoint, SinkSecret
from streamrare.delivery.text_format import defang_text, format_alert, format_digest

_MAX_TEXT_LENGTH = 3000


class WebhookSink(Sink):
    """Posts one alert or digest per request, with its id as the Idempotency-Key."""

    max_batch_size = 1

    def __init__(self, settings: SinkSettings, context: SinkContext) -> None:
        self._endpoint = HttpEndpoint(settings.parse_urls()[0], settings, context.clock)
        self._secret = SinkSecret(settings, "secret")
        self._context = context

    def send(self, messages: Sequence[SinkMessage], position: int) -> int:
        (message,) = messages
        assert not isinstance(message, Reject)
        body = self._build_body(message)
        self._endpoint.post(
            body, {"Idempotency-Key": message.id, **self._build_signature_headers(body)}
        )
        return 1

    def _build_body(self, message: Alert | Digest) -> bytes:
        if isinstance(message, Digest):
            key, text = "digest", format_digest(message)
        else:
            key, text = "alert", format_alert(message, colour=False)
        text = defang_text(text)
        if len(text) > _MAX_TEXT_LENGTH:
            text = text[: _MAX_TEXT_LENGTH - 1] + "…"
        return to_json(
            {
                # Slack reads <...> as a mention or a link, and event values are untrusted.
                "text": html.escape(text, quote=False),
                "mrkdwn": False,
                "unfurl_links": False,
                "unfurl_media": False,
                "monitor": self._context.monitor_name,
                key: message,
            }
        )

    def _build_signature_headers(self, body: bytes) -> dict[str, str]:
        if not (secret := self._secret.read()):
            return {}
        timestamp = str(int(self._context.clock()))
        signature = hmac.new(secret, f"{timestamp}.".encode() + body, "sha256").hexdigest()
        return {"Streamrare-Timestamp": timestamp, "Streamrare-Signature": f"sha256={signature}"}
