"""The WSGI application behind `--listen`: the JSON API, the probes and the static files."""

import time
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from functools import partial
from pathlib import PurePath
from typing import Any, Protocol
from wsgiref.types import StartResponse, WSGIEnvironment

import msgspec
from msgspec.structs import replace
from werkzeug import Request, Response, exceptions
from werkzeug.routing import Map, MapAdapter, Rule

from streamrare.common.errors import ConfigError, InputError, LimitError, StreamrareError
from streamrare.config.parsing import parse_config
from streamrare.config.silences import Silence
from streamrare.config.units import parse_span
from streamrare.metrics import CONTENT_TYPE
from streamrare.sources.formats.jsonl import JsonLinesParser
from streamrare.web import queries as q
from streamrare.web.assets import CONTENT_TYPES, load_assets
from streamrare.web.auth import SECURITY_HEADERS, AccessPolicy
from streamrare.web.schemas import StatusResponse

MAX_SILENCE_SECONDS = 100 * 365 * 86_400


class HealthReporter(Protocol):
    """The thread-safe methods of `MetricsExporter` that the probes use."""

    def render_metrics(self) -> bytes: ...

    def get_liveness_error(self) -> str | None: ...

    def get_readiness_error(self) -> str | None: ...


class WebApplication:
    """Every response has SECURITY_HEADERS, and an error's body is `{"error": message}`."""

    def __init__(
        self, health: HealthReporter, query_service: q.QueryHandler, access_policy: AccessPolicy
    ) -> None:
        self._health = health
        self._query_service = query_service
        self._access_policy = access_policy
        self._assets = {f"static/{name}": content for name, content in load_assets().items()}
        self._index_html = self._assets.pop("static/index.html")
        self._public_router = _build_router(
            ("GET", "/", self._serve_index),
            ("GET", "/metrics", self._serve_metrics),
            ("GET", "/<any(healthz, readyz):probe>", self._serve_probe),
            ("GET", "/<path:path>", self._serve_asset),
        )
        self._api_router = _build_router(
            *(
                ("GET", f"/api/{name}", partial(_parse_read_query, query_type))
                for name, query_type in q.READ_QUERIES_BY_PATH.items()
            ),
            ("POST", "/api/explain", _parse_explain_query),
            ("POST", "/api/silences", _parse_add_silence_command),
            ("DELETE", "/api/silences/<id>", lambda _, id: q.DeleteSilenceCommand(id)),
        )

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ)
        try:
            if request.path.startswith("/api/"):
                response = self._serve_api(request)
            else:
                response = _dispatch_request(self._public_router, request)
        except exceptions.HTTPException as error:
            body = msgspec.json.encode({"error": error.description})
            response = Response(body, error.code, error.get_headers(), "application/json")
        response.headers.update(SECURITY_HEADERS)
        return response(environ, start_response)

    def _serve_api(self, request: Request) -> Response:
        self._access_policy.authorize_api_request(request)
        try:
            result = self._query_service.run_query(_dispatch_request(self._api_router, request))
        except q.BusyError as error:
            message = f"{error}; retry the request"
            raise exceptions.ServiceUnavailable(message, retry_after=1) from None
        except q.NotFoundError as error:
            raise exceptions.NotFound(str(error)) from None
        except (ConfigError, InputError, LimitError, msgspec.DecodeError) as error:
            raise exceptions.BadRequest(str(error)) from None
        except UnicodeDecodeError:
            raise exceptions.BadRequest("the request is not valid UTF-8") from None
        except StreamrareError as error:
            raise exceptions.InternalServerError(str(error)) from None
        if isinstance(result, StatusResponse):  # A blocked loop cannot report its own health.
            result = replace(result, trouble=self._health.get_readiness_error())
        return Response(msgspec.json.encode(result), mimetype="application/json")

    def _serve_metrics(self, request: Request) -> Response:
        self._access_policy.authorize_probe(request)
        return Response(self._health.render_metrics(), content_type=CONTENT_TYPE)

    def _serve_probe(self, request: Request, probe: str) -> Response:
        self._access_policy.authorize_probe(request)
        health = self._health
        error = health.get_liveness_error() if probe == "healthz" else health.get_readiness_error()
        return Response(f"{error or 'ok'}\n", 503 if error else 200)

    def _serve_index(self, request: Request) -> Response:
        return Response(self._index_html, content_type=CONTENT_TYPES[".html"])

    def _serve_asset(self, request: Request, path: str) -> Response:
        if path not in self._assets:
            raise exceptions.NotFound("there is no such path")
        return Response(self._assets[path], content_type=CONTENT_TYPES[PurePath(path).suffix])


def _build_router(*routes: tuple[str, str, Callable[..., Any]]) -> MapAdapter:
    """Compile `(method, path pattern, handler)` routes. The router never redirects."""
    rules = [Rule(path, methods=[method], endpoint=handler) for method, path, handler in routes]
    return Map(rules, merge_slashes=False).bind("")


def _dispatch_request(router: MapAdapter, request: Request) -> Any:
    """Call the matching handler with `request` and the path's variables, and return its result."""
    try:
        handler, variables = router.match(request.path, request.method)
    except exceptions.MethodNotAllowed as error:
        methods = sorted(error.valid_methods or ())
        raise exceptions.MethodNotAllowed(methods, f"use {' or '.join(methods)}") from None
    except exceptions.NotFound:
        paths = ", ".join(q.READ_QUERIES_BY_PATH)
        raise exceptions.NotFound(f"no such path; the API has {paths} and explain") from None
    return handler(request, **variables)


def _parse_read_query(query_type: type[q.ApiQuery], request: Request) -> q.ApiQuery:
    return msgspec.convert(dict(request.args.items(multi=True)), query_type, strict=False)


def _parse_explain_query(request: Request) -> q.ExplainQuery:
    """Parse the body exactly like a line of a JSON Lines file."""
    parsed = JsonLinesParser("the event").parse([request.get_data()], final=True)
    if not parsed.events:
        reason = next((reason for _, reason in parsed.errors), "empty")
        raise InputError(f"the event: {reason}")
    return q.ExplainQuery(parsed.events[0])


def _parse_add_silence_command(request: Request) -> q.AddSilenceCommand:
    """Parse a `[[silences]]` table. A duration `for` sets `expires` by the server's clock."""
    table = msgspec.json.decode(request.get_data(), type=dict[str, str | None])
    if (duration := table.pop("for", None)) is not None:
        try:
            seconds = parse_span("for", duration).seconds
        except ValueError:
            seconds = None
        if not seconds or seconds > MAX_SILENCE_SECONDS or table.get("expires"):
            raise ConfigError("for: expected a duration such as 90m, 24h or 7d, and no `expires`")
        expiry = datetime.fromtimestamp(time.time() + seconds, UTC)
        table["expires"] = f"{expiry:%Y-%m-%dT%H:%M:%SZ}"
    return q.AddSilenceCommand(parse_config(Silence, table))
