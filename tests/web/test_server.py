"""The HTTP server: addresses, authorization and limits. Every server is on loopback."""

import logging
import os
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import pytest

from streamrare.common.errors import ConfigError
from streamrare.config.addresses import (
    TOKEN_ENV_VAR,
    ListenAddress,
    parse_listen_address,
    read_token,
)
from streamrare.config.run import RunConfig
from streamrare.metrics import LoopMetrics
from streamrare.web import open_observers, server, task_queue
from streamrare.web.auth import SECURITY_HEADERS, AccessPolicy, is_other_user
from streamrare.web.queries import READ_QUERIES_BY_PATH
from streamrare.web.routes import WebApplication
from tests.services import find_free_port
from tests.web.harness import TOKEN, BackgroundRun, send_request

SILENCE = {"field": "bin", "reason": "x"}
API_REQUESTS = [
    *((f"/api/{name}", "GET", None) for name in READ_QUERIES_BY_PATH),
    ("/api/explain", "POST", {"bin": "b1"}),
    ("/api/silences", "POST", SILENCE),
    ("/api/silences/1", "DELETE", None),
]


class QueryRecorder(list):
    """A query handler that records the queries that it receives."""

    def run_query(self, query):
        self.append(query)


@contextmanager
def serve_with_policy(policy):
    """Yield the port and the query handler of a loopback server, whatever `policy.host` is."""
    queries = QueryRecorder()
    listener = server.bind_socket(ListenAddress("127.0.0.1", 0))
    with listener, server.serve_wsgi(WebApplication(LoopMetrics(), queries, policy), listener):
        yield listener.getsockname()[1], queries


def get_api_statuses(port, **headers):
    return {send_request(port, *args, **headers).status for args in API_REQUESTS}


@pytest.mark.parametrize(
    ("listen", "address"),
    [
        (8080, "127.0.0.1:8080"),
        ("8080", "127.0.0.1:8080"),
        (":8080", "127.0.0.1:8080"),
        ("0.0.0.0:80", "0.0.0.0:80"),
        ("[::1]:80", "[::1]:80"),
    ],
)
def test_address_without_a_host_is_loopback(listen, address):
    assert str(parse_listen_address(listen)) == address


@pytest.mark.parametrize("listen", ["", "host", "host:", "70000", "::1:80", "http://host:80", -1])
def test_invalid_address_is_rejected(listen):
    with pytest.raises(ConfigError, match="listen: "):
        RunConfig(listen=listen)


def test_port_in_use_raises_a_config_error():
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        config = RunConfig(listen=occupied.getsockname()[1])
        with pytest.raises(ConfigError, match="in use; choose another"), open_observers(config):
            pass


def test_probes_are_served_before_the_run_starts_and_the_port_is_released_after():
    port = find_free_port()
    with open_observers(RunConfig(listen=port)):
        paths = ("/healthz", "/metrics", "/", "/readyz", "/api/status")
        assert [send_request(port, path).status for path in paths] == [200, 200, 200, 503, 503]
    with pytest.raises(ConnectionRefusedError):
        send_request(port, "/healthz")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1"])
def test_non_loopback_address_without_a_token_serves_only_the_probes(host):
    with serve_with_policy(AccessPolicy(host)) as (port, queries):
        assert get_api_statuses(port) == get_api_statuses(port, Authorization="Bearer ") == {403}
        assert send_request(port, "/metrics", Host="streamrare.svc").status == 200
        assert send_request(port, "/healthz").status == 200
    assert queries == []


@pytest.mark.parametrize("host", ["0.0.0.0", "127.0.0.1"])
def test_token_is_required_for_the_api_but_not_the_probes(host):
    with serve_with_policy(AccessPolicy(host, TOKEN)) as (port, queries):
        for authorization in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é"):
            assert get_api_statuses(port, Authorization=authorization) == {401}
        assert send_request(port, f"/api/status?token={TOKEN}").status == 401
        assert queries == []
        assert send_request(port, "/metrics").status == 200
        assert get_api_statuses(port, Authorization=f"Bearer {TOKEN}", Host="proxy.example") == {
            200
        }
    assert len(queries) == len(API_REQUESTS)


@contextmanager
def connect_as_another_user(monkeypatch):
    """Make new sockets belong to a user who is neither root nor, to the policy, the monitor's."""
    user_id = os.geteuid()
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: user_id + 1)
        os.seteuid(user_id or 65534)
        try:
            yield
        finally:
            os.seteuid(user_id)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists the owners of sockets")
def test_other_local_users_without_a_token_get_only_the_probes(monkeypatch):
    with serve_with_policy(AccessPolicy("127.0.0.1")) as (port, queries):
        assert get_api_statuses(port) == {200}
        queries.clear()
        with connect_as_another_user(monkeypatch):
            assert get_api_statuses(port) == {403}
            assert send_request(port, "/healthz").status == 200
    assert queries == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists the owners of sockets")
def test_closed_client_socket_is_not_attributed_to_root():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()) as client:
            addresses = ListenAddress(*client.getsockname()), ListenAddress(*listener.getsockname())
            assert not is_other_user(*addresses)
        assert is_other_user(*addresses)


def test_token_is_read_from_a_file_or_the_environment_and_never_logged(
    tmp_path, monkeypatch, caplog
):
    file = tmp_path / "token"
    monkeypatch.setenv(TOKEN_ENV_VAR, "from-the-environment")
    assert read_token(None) == "from-the-environment"
    with pytest.raises(ConfigError, match="No such file"):
        read_token(str(file))
    for weak_token in ("", "hunter2", "hunter2 hunter2 hunter2"):
        file.write_text(weak_token)
        with pytest.raises(ConfigError, match="16 or more") as error:
            read_token(str(file))
        assert "hunter2" not in str(error.value)
    file.write_text(f"{TOKEN}\n")
    with caplog.at_level(logging.DEBUG), BackgroundRun(tmp_path, token_file=str(file)) as run:
        assert run.call_api("status").status == 401
        response = run.call_api("status", Authorization=f"Bearer {TOKEN}")
    assert response.status == 200
    assert TOKEN not in caplog.text + response.body.decode()


def test_cross_site_headers_and_foreign_hosts_are_denied():
    with serve_with_policy(AccessPolicy("127.0.0.1")) as (port, queries):
        for headers in (
            {"Host": f"rebound.test:{port}"},
            {"Host": "localhost.rebound.test"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec_Fetch_Site": "same-site"},
            {"Sec_Fetch_Site": "cross-site"},
        ):
            assert get_api_statuses(port, **headers) == {403}
        assert send_request(port, "/metrics", Host="rebound.test").status == 403
        form_response = send_request(
            port, "/api/silences", "POST", SILENCE, Content_Type="text/plain"
        )
        assert (form_response.status, queries) == (415, [])
        for own_host in (f"localhost:{port}", f"[::1]:{port}", "127.0.0.1"):
            assert get_api_statuses(port, Host=own_host, Origin=f"http://{own_host}") == {200}


def test_only_the_bundled_assets_are_served():
    with serve_with_policy(AccessPolicy("127.0.0.1")) as (port, _):
        assert send_request(port, "/static/main.js").status == 200
        for path in ("/static/../auth.py", "/static/%2e%2e/auth.py", "/static/", "/auth.py"):
            assert send_request(port, path).status == 404


def test_oversized_request_is_rejected_before_its_body_is_read():
    with serve_with_policy(AccessPolicy("127.0.0.1")) as (port, queries):
        assert send_request(port, "/api/explain", "POST", Content_Length=str(1 << 30)).status == 413
    assert queries == []


def test_slow_clients_do_not_lock_out_a_probe(monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 10)
    with serve_with_policy(AccessPolicy("127.0.0.1")) as (port, _), ExitStack() as stack:
        slow_clients = []
        for _ in range(40):
            slow_clients.append(
                stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
            )
            slow_clients[-1].sendall(b"GET /healthz HTTP/1.1\r\nHost: loc")
        assert send_request(port, "/healthz").status == 200
        with suppress(ConnectionResetError):
            assert slow_clients[0].recv(1) == b""


def test_idle_connection_is_closed(monkeypatch):
    monkeypatch.setattr(server, "IDLE_TIMEOUT_SECONDS", 0)
    with (
        serve_with_policy(AccessPolicy("127.0.0.1")) as (port, _),
        socket.create_connection(("127.0.0.1", port), 60) as client,
    ):
        assert client.recv(1) == b""


def test_blocked_loop_still_serves_probes_and_alerts_and_drops_timed_out_commands(run, monkeypatch):
    monkeypatch.setattr(task_queue, "TASK_TIMEOUT_SECONDS", 0.2)
    run.call_api("status")
    with run.step_lock, ThreadPoolExecutor(12) as pool:
        responses = pool.map(
            lambda _: run.send_request("/api/silences", "POST", SILENCE), range(12)
        )
        for path in ("/healthz", "/api/alerts", "/api/status"):
            assert run.send_request(path).status == 200
        assert {(response.status, response.headers["Retry-After"]) for response in responses} == {
            (503, "1")
        }
    assert run.call_api("silences").json == []


def test_brackets_around_a_non_ipv6_host_are_rejected():
    with pytest.raises(ConfigError, match="not a port"):
        parse_listen_address("[%]:4")


@pytest.mark.parametrize(
    ("method", "path", "status", "expected_headers"),
    [
        ("GET", "/api/status", 401, {"WWW-Authenticate": "Bearer"}),
        ("GET", "//api/status", 401, {}),
        ("PUT", "/api/unknown", 401, {}),
        ("POST", "/metrics", 405, {"Allow": "GET, HEAD"}),
        ("GET", "/static//main.js", 404, {}),
        ("GET", "/static/index.html", 404, {}),
    ],
)
def test_error_responses_have_a_json_body_and_the_security_headers(
    method, path, status, expected_headers
):
    with serve_with_policy(AccessPolicy("127.0.0.1", TOKEN)) as (port, queries):
        response = send_request(port, path, method)
    assert (response.status, list(response.json), queries) == (status, ["error"], [])
    expected_headers = SECURITY_HEADERS | expected_headers | {"Content-Type": "application/json"}
    actual = {(name.lower(), value) for name, value in response.headers.items()}
    assert {(name.lower(), value) for name, value in expected_headers.items()} <= actual


def test_head_request_has_the_headers_of_get_and_no_body():
    with serve_with_policy(AccessPolicy("127.0.0.1")) as (port, _):
        get, head = send_request(port, "/"), send_request(port, "/", "HEAD")
    assert (head.status, head.body, int(head.headers["Content-Length"])) == (
        200,
        b"",
        len(get.body),
    )
    assert SECURITY_HEADERS.items() <= head.headers.items()


def test_token_may_contain_an_equals_sign():
    token = f"{TOKEN}=a,b"
    with serve_with_policy(AccessPolicy("127.0.0.1", token)) as (port, _):
        assert get_api_statuses(port, Authorization=f"Bearer {token}") == {200}


def test_eviction_spares_a_running_request(monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 10)
    started, released = threading.Event(), threading.Event()

    def run_blocking_query(self, query):
        started.set()
        released.wait(60)

    monkeypatch.setattr(QueryRecorder, "run_query", run_blocking_query)
    with serve_with_policy(AccessPolicy("127.0.0.1")) as (port, _), ExitStack() as stack:
        future = stack.enter_context(ThreadPoolExecutor(1)).submit(
            send_request, port, "/api/status"
        )
        assert started.wait(60)
        clients = [
            stack.enter_context(socket.create_connection(("127.0.0.1", port), 60))
            for _ in range(20)
        ]
        assert clients[0].recv(1) == b""
        released.set()
        assert future.result().status == 200


def test_shutdown_closes_open_connections_and_ends_the_server_threads():
    initial_threads = set(threading.enumerate())
    with serve_with_policy(AccessPolicy("127.0.0.1")) as (port, _):
        client = socket.create_connection(("127.0.0.1", port), 60)
        assert send_request(port, "/healthz").status == 200
        server_threads = set(threading.enumerate()) - initial_threads
    with client:
        assert client.recv(1) == b""
    for thread in server_threads:
        thread.join(60)
        assert not thread.is_alive()
