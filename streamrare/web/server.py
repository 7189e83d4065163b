"""Runs waitress in background threads, with limits on the resources that clients can use."""

import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from waitress.server import create_server

from streamrare.common.errors import ConfigError
from streamrare.config.addresses import (
    TOKEN_ENV_VAR,
    ListenAddress,
    parse_listen_address,
    read_token,
)
from streamrare.config.run import RunConfig
from streamrare.web.auth import AccessPolicy
from streamrare.web.queries import QueryHandler
from streamrare.web.routes import HealthReporter, WebApplication

log = logging.getLogger(__name__)

THREAD_COUNT = 12
MAX_CONNECTIONS = 128
MAX_HEADER_BYTES = 32 << 10
MAX_BODY_BYTES = 1 << 20
IDLE_TIMEOUT_SECONDS = 30
SHUTDOWN_TIMEOUT_SECONDS = 1


class ListenerSocket(socket.socket):
    """A listening socket that adds what waitress has no public API for: eviction and stopping.

    At its own connection limit waitress stops accepting, so slow clients could lock out a probe.
    Above MAX_CONNECTIONS, this socket instead disconnects the oldest that have no running request.
    """

    def __init__(self, fileno: int) -> None:
        super().__init__(fileno=fileno)
        self.active_clients: set[tuple[str, int]] = set()
        """The addresses of the clients whose request is running."""
        self._clients: dict[socket.socket, tuple[str, int]] = {}
        self._is_stopping = False

    def accept(self) -> tuple[socket.socket, Any]:
        if self._is_stopping:
            raise SystemExit  # Waitress's `run` catches this, stops its threads and returns.
        connection, address = super().accept()
        self._clients = {c: client for c, client in self._clients.items() if c.fileno() >= 0}
        self._clients[connection] = address[:2]
        evictable = [c for c, client in self._clients.items() if client not in self.active_clients]
        for oldest in evictable[: max(0, len(self._clients) - MAX_CONNECTIONS)]:
            del self._clients[oldest]
            with suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)  # Waitress reads the EOF and closes it.
        return connection, address

    def stop_server(self) -> None:
        """Make the server's thread call `accept`, which then ends its event loop."""
        self._is_stopping = True
        with suppress(OSError), socket.socket(self.family) as client:
            client.settimeout(SHUTDOWN_TIMEOUT_SECONDS)
            client.connect(self.getsockname())

    def close_connections(self) -> None:
        for connection in self._clients:
            connection.close()


def bind_socket(address: ListenAddress) -> ListenerSocket:
    """Listen on `address`, or raise ConfigError."""
    try:
        family, *_, socket_address = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        return ListenerSocket(socket.create_server(socket_address, family=family).detach())
    except (OSError, UnicodeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise ConfigError(f"listen {address}: {reason}; choose another address") from None


@contextmanager
def serve_wsgi(application: WSGIApplication, listener: ListenerSocket) -> Iterator[None]:
    """Serve until the context exits. Requests are buffered, so a slow client uses no thread."""

    def track_request(environ: WSGIEnvironment, start_response: StartResponse) -> Iterator[bytes]:
        client = environ["REMOTE_ADDR"], int(environ["REMOTE_PORT"])
        listener.active_clients.add(client)
        try:
            yield from application(environ, start_response)
        finally:
            listener.active_clients.discard(client)

    logging.getLogger("waitress").setLevel(logging.ERROR)  # Its warnings are about clients.
    server = create_server(
        track_request,
        sockets=[listener],
        threads=THREAD_COUNT,
        ident="streamrare",
        asyncore_use_poll=True,
        connection_limit=2 * MAX_CONNECTIONS,
        channel_timeout=IDLE_TIMEOUT_SECONDS,
        cleanup_interval=1,
        max_request_header_size=MAX_HEADER_BYTES,
        max_request_body_size=MAX_BODY_BYTES,
        # Above these sizes, waitress would spool event values to temporary files.
        inbuf_overflow=2 * MAX_BODY_BYTES,
        outbuf_overflow=1 << 30,
        log_socket_errors=False,
    )

    def run_server() -> None:
        server.run()
        server.close()
        listener.close_connections()

    thread = threading.Thread(target=run_server, name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        listener.stop_server()
        thread.join(SHUTDOWN_TIMEOUT_SECONDS)


@contextmanager
def serve_dashboard(
    config: RunConfig, health: HealthReporter, query_service: QueryHandler
) -> Iterator[None]:
    """Serve the dashboard, the API and the probes at `config.listen` until the context exits."""
    assert config.listen is not None
    token = read_token(config.token_file)
    with bind_socket(parse_listen_address(config.listen)) as listener:
        address = ListenAddress(*listener.getsockname()[:2])
        access_policy = AccessPolicy(address.host, token)
        with serve_wsgi(WebApplication(health, query_service, access_policy), listener):
            log.info("listening at http://%s/", address)
            if not (access_policy.is_loopback or token):
                log.warning(
                    "only /metrics, /healthz and /readyz are served: on a non-loopback address "
                    "the dashboard requires a token, from %s or --token-file",
                    TOKEN_ENV_VAR,
                )
            yield
