"""HTTP POST of JSON for the webhook and Alertmanager sinks. No error quotes a URL or a body."""

import base64
import os
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from pathlib import Path
from urllib import request
from urllib.parse import SplitResult, unquote_to_bytes

from streamrare.common.errors import ConfigError
from streamrare.common.http_client import build_http_opener, describe_http_error, get_error_cause
from streamrare.config.secrets import create_tls_context
from streamrare.config.sinks import SinkSettings
from streamrare.delivery.errors import RefusedError, SinkDownError, SinkMisconfiguredError
from streamrare.storage.outbox import TimeSource

_REFUSAL_STATUSES = (400, 413, 422)
"""Statuses that the content of a message can cause."""
_TRANSIENT_CLIENT_ERRORS = (408, 409, 423, 425, 429)
"""With an Idempotency-Key, 409 means that the same request is still being processed."""
_MAX_RETRY_AFTER_SECONDS = 3600.0
_DEFAULT_HEADERS = {"Content-Type": "application/json", "User-Agent": "streamrare"}


class SinkSecret:
    """The secret in `NAME_env` or `NAME_file`, reread at each use to allow rotation."""

    def __init__(self, settings: SinkSettings, name: str) -> None:
        self._name = name
        self._variable: str | None = getattr(settings, f"{name}_env")
        self._path: str | None = getattr(settings, f"{name}_file")
        try:
            self.read()
        except SinkDownError as error:
            raise ConfigError(f"sink {settings.label}: {error}") from None

    def read(self) -> bytes | None:
        """Return the secret, or None if it is not set. Raise SinkDownError if it is missing."""
        if self._variable is not None:
            value = os.fsencode(os.environ.get(self._variable, ""))
            problem = f"{self._name}_env: the variable that it names is not set"
        elif self._path is not None:
            try:
                value = Path(self._path).read_bytes()
            except OSError as error:
                raise SinkDownError(f"{self._name}_file {self._path}: {error.strerror}") from None
            problem = f"{self._name}_file {self._path} is empty"
        else:
            return None
        if not value.strip():
            raise SinkDownError(problem)
        return value.strip()


class HttpEndpoint:
    """One URL, with its credentials and TLS context."""

    def __init__(self, url: SplitResult, settings: SinkSettings, clock: TimeSource) -> None:
        self._userinfo, _, self.host = url.netloc.rpartition("@")
        self._url = url._replace(netloc=self.host).geturl()
        self._timeout_seconds = settings.timeout
        self._may_need_tls = url.scheme == "http"
        self._token = SinkSecret(settings, "token")
        self._clock = clock
        has_tls = url.scheme == "https" or settings.ca_file
        tls_context = None
        if has_tls:
            tls_context = create_tls_context(f"sink {settings.label}", settings.ca_file, None, None)
        self._opener = build_http_opener(url.hostname, tls_context)

    def post(self, body: bytes, headers: Mapping[str, str] | None = None) -> None:
        """Post `body`. Raise RefusedError or SinkDownError unless the status is 2xx."""
        headers = {**_DEFAULT_HEADERS, **(headers or {})}
        try:
            http_request = request.Request(self._url, body, headers | self._build_auth_header())
            with self._opener.open(http_request, timeout=self._timeout_seconds) as response:
                status, retry_after = response.status, response.headers.get("Retry-After", "")
        except (OSError, HTTPException, ValueError) as error:
            raise SinkDownError(self._describe_error(error)) from None
        if 200 <= status < 300:
            self._may_need_tls = False
            return
        message = f"HTTP {status}"
        delay = _parse_retry_after(retry_after, self._clock())
        if status == 400 and self._may_need_tls:
            raise RefusedError(f"{message} (if the server expects TLS, use https)")
        if status in _REFUSAL_STATUSES:
            raise RefusedError(message)
        if 300 <= status < 400:
            message += "; redirects are not followed, so give the new URL"
        if 300 <= status < 500 and status not in _TRANSIENT_CLIENT_ERRORS:
            raise SinkMisconfiguredError(message, delay)
        raise SinkDownError(message, delay)

    def _build_auth_header(self) -> dict[str, str]:
        if token := self._token.read():
            return {"Authorization": f"Bearer {token.decode()}"}
        if self._userinfo:
            credentials = base64.b64encode(unquote_to_bytes(self._userinfo)).decode()
            return {"Authorization": f"Basic {credentials}"}
        return {}

    def _describe_error(self, error: Exception) -> str:
        cause = get_error_cause(error)
        if isinstance(cause, TimeoutError):
            return f"no reply within {self._timeout_seconds:g} s"
        return describe_http_error(cause)


def _parse_retry_after(retry_after: str, now: float) -> float:
    """Return the delay in seconds of a Retry-After header, which is a number or a date."""
    try:
        if retry_after.strip().isdecimal():
            seconds = float(retry_after)
        else:
            seconds = parsedate_to_datetime(retry_after).timestamp() - now
    except ValueError, OverflowError:
        return 0.0
    return min(max(seconds, 0.0), _MAX_RETRY_AFTER_SECONDS)
