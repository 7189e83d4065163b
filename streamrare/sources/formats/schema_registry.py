"""A Schema Registry client. Requests run on a thread, so that the loop is never blocked."""

import ssl
import time
from collections.abc import Collection
from concurrent.futures import Future, wait
from functools import partial
from http.client import HTTPException
from urllib import request
from urllib.parse import quote, urlsplit

import msgspec

from streamrare.common.errors import ConfigError
from streamrare.common.http_client import build_http_opener, describe_http_error, get_error_cause
from streamrare.common.threads import run_in_daemon_thread
from streamrare.config.schema_registry import SchemaRegistrySettings
from streamrare.config.tls import describe_tls_error
from streamrare.sources.formats.avro_schema import AvroSchema
from streamrare.sources.formats.parser import (
    MAX_RECORD_BYTES,
    TOO_LONG_REASON,
    BadRecordError,
    SchemaPendingError,
)
from streamrare.sources.source import IDLE_SECONDS

TIMEOUT_SECONDS = 5.0
RETRY_SECONDS = 1.0
REPLICATION_SECONDS = 1.0
"""The delay before a new id that is not found is requested again, since a replica may lag."""
MIN_REPLICATION_WAIT_INTERVAL_SECONDS = 10.0
"""Limits the time that records with arbitrary ids can spend in such waits."""
NOT_FOUND_RETRY_SECONDS = 0.05
"""Limits the request rate when every batch has an id that is not found."""
MAX_SCHEMA_ID = 2**31 - 1
"""Ids are signed 32-bit integers. A registry responds to a larger one as to a wrong URL."""
MAX_CACHED_SCHEMAS = 1000
MAX_REFERENCES = 200
# By status and error code: no such subject, version or schema, or an invalid version. Any other
# 404 means that the URL is wrong.
_NOT_FOUND_CODES = {(404, 40401), (404, 40402), (404, 40403), (422, 42202)}


class _SchemaReference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _RegistryResponse(msgspec.Struct, rename={"kind": "schemaType"}):
    schema: str | None = None
    kind: str | None = None
    references: list[_SchemaReference] | None = None
    error_code: int | None = None


type _SchemaTexts = dict[_SchemaReference, str | None]


class _RegistryUnavailableError(Exception):
    """The registry or its configuration failed, so no record may be rejected."""


class _SchemaNotFoundError(BadRecordError):
    """The registry lacks a schema, which may yet be registered."""


class SchemaRegistryClient:
    """Fetches and caches Avro schemas by id."""

    def __init__(self, settings: SchemaRegistrySettings) -> None:
        self._settings = settings
        self._cache: dict[int, AvroSchema | BadRecordError] = {}
        self._just_fetched: set[int] = set()
        """The ids already requested for the messages of the current `load_schemas` call."""
        self._retry_at = self._next_replication_wait_at = 0.0
        self._pending_fetch: Future[None] | None = None
        self._last_error: str | None = None
        settings.build_auth_headers()  # Fail early if a secret is missing.
        url = urlsplit(settings.url)
        tls_context = settings.create_tls_context() if url.scheme == "https" else None
        self._opener = build_http_opener(url.hostname, tls_context)

    def load_schemas(self, schema_ids: Collection[int]) -> None:
        """Cache a result for each of `schema_ids`, or raise SchemaPendingError after IDLE_SECONDS.

        An id that was not found for earlier messages is requested again.
        """
        while self._pending_fetch or self._start_fetch(schema_ids):
            self._finish_fetch()
        self._just_fetched.clear()

    def get_schema(self, schema_id: int) -> AvroSchema:
        """Return the loaded schema with `schema_id`, or raise BadRecordError if it is unusable."""
        if schema_id > MAX_SCHEMA_ID:
            raise BadRecordError(f"schema id {schema_id} is above the maximum of {MAX_SCHEMA_ID}")
        if isinstance(result := self._cache[schema_id], BadRecordError):
            raise BadRecordError(f"schema id {schema_id}: {result}")
        return result

    def _start_fetch(self, schema_ids: Collection[int]) -> bool:
        """Start fetching the `schema_ids` that need a request, and return whether there are any."""
        if len(self._cache) > MAX_CACHED_SCHEMAS:
            self._cache = {
                schema_id: self._cache[schema_id]
                for schema_id in schema_ids
                if schema_id in self._cache
            }
        if not (missing_ids := sorted(filter(self._needs_request, schema_ids))):
            return False
        self._pending_fetch = run_in_daemon_thread(partial(self._fetch_schemas, missing_ids))
        return True

    def _needs_request(self, schema_id: int) -> bool:
        if schema_id not in self._cache:
            return schema_id <= MAX_SCHEMA_ID
        return (
            isinstance(self._cache[schema_id], _SchemaNotFoundError)
            and schema_id not in self._just_fetched
        )

    def _finish_fetch(self) -> None:
        """Wait IDLE_SECONDS for the fetch. Raise SchemaPendingError if it is pending or failed."""
        assert self._pending_fetch is not None
        if not wait([self._pending_fetch], IDLE_SECONDS).done:
            raise SchemaPendingError(self._last_error)
        future, self._pending_fetch = self._pending_fetch, None
        try:
            future.result()
        except (_RegistryUnavailableError, ConfigError) as error:
            self._last_error = f"schema registry {self._settings.url}: {error}"
            self._retry_at = time.monotonic() + RETRY_SECONDS
            raise SchemaPendingError(self._last_error) from None
        self._last_error = None

    def _fetch_schemas(self, schema_ids: list[int]) -> None:
        """Cache the result for each of `schema_ids`. The caller must not use `_cache` meanwhile."""
        time.sleep(max(0.0, self._retry_at - time.monotonic()))
        for schema_id in schema_ids:
            result = self._request_schema(schema_id)
            is_newly_missing = (
                isinstance(result, _SchemaNotFoundError) and schema_id not in self._cache
            )
            if is_newly_missing and time.monotonic() >= self._next_replication_wait_at:
                time.sleep(REPLICATION_SECONDS)
                result = self._request_schema(schema_id)
                if isinstance(result, _SchemaNotFoundError):
                    interval = MIN_REPLICATION_WAIT_INTERVAL_SECONDS
                    self._next_replication_wait_at = time.monotonic() + interval
            if isinstance(result, _SchemaNotFoundError):
                self._retry_at = time.monotonic() + NOT_FOUND_RETRY_SECONDS
            self._cache[schema_id] = result
            self._just_fetched.add(schema_id)

    def _request_schema(self, schema_id: int) -> AvroSchema | BadRecordError:
        """Return the schema with `schema_id`, or the reason why its records cannot be read."""
        texts: _SchemaTexts = {}
        try:
            text = self._fetch_schema_text(f"schemas/ids/{schema_id}", "it", texts)
            return AvroSchema(text, list(filter(None, texts.values())))
        except BadRecordError as error:
            return type(error)(str(error))  # The traceback would retain the response.

    def _fetch_schema_text(self, path: str, label: str, texts: _SchemaTexts) -> str:
        """Return the schema at `path`, and add its references to `texts` in dependency order."""
        reply = self._send_request(path)
        if reply.schema is None:
            raise _SchemaNotFoundError(f"the registry does not know {label}")
        if reply.kind not in (None, "AVRO"):
            raise BadRecordError(f"{label} is {reply.kind:.20}, not Avro")
        for reference in reply.references or ():
            if reference not in texts:
                if len(texts) >= MAX_REFERENCES:
                    raise BadRecordError(f"it refers to over {MAX_REFERENCES} other schemas")
                texts[reference] = None
                subject, version = quote(reference.subject, safe=""), reference.version
                path = f"subjects/{subject}/versions/{version}?deleted=true"
                text = self._fetch_schema_text(path, f"version {version} of {subject}", texts)
                del texts[reference]
                texts[reference] = text
        return reply.schema

    def _send_request(self, path: str) -> _RegistryResponse:
        """GET `path`, and return a response that has a schema or a not-found error code."""
        headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        headers |= {"User-Agent": "streamrare", **self._settings.build_auth_headers()}
        try:
            http_request = request.Request(
                f"{self._settings.url.rstrip('/')}/{path}", headers=headers
            )
            with self._opener.open(http_request, timeout=TIMEOUT_SECONDS) as response:
                status, body = response.status, response.read(MAX_RECORD_BYTES)
        except (OSError, HTTPException, ValueError) as error:
            raise _RegistryUnavailableError(_describe_error(error)) from None
        if status == 200 and len(body) == MAX_RECORD_BYTES:
            raise BadRecordError(f"its schema is {TOO_LONG_REASON}")
        try:
            reply = msgspec.json.decode(body, type=_RegistryResponse)
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            reply = _RegistryResponse()
        has_schema = status == 200 and reply.schema is not None
        if has_schema or (status, reply.error_code) in _NOT_FOUND_CODES:
            return reply
        raise _RegistryUnavailableError(f"HTTP {status}{_get_status_hint(status)}")


def _describe_error(error: Exception) -> str:
    cause = get_error_cause(error)
    return (
        describe_tls_error(cause) if isinstance(cause, ssl.SSLError) else describe_http_error(cause)
    )


def _get_status_hint(status: int) -> str:
    if 300 <= status < 400:
        return ", and redirects are not followed"
    if status in (401, 403):
        return ", so check the credentials"
    return ", but not a registry response, so check the url" if status in (200, 404) else ""
