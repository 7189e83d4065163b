"""A `SinkSender` on virtual time, and a loopback HTTP server that records requests."""

import json
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import msgspec

from streamrare.config.kafka import KafkaSettings
from streamrare.config.sinks import SinkSettings
from streamrare.delivery import MemoryOutbox, SinkProgress
from streamrare.delivery.sink_sender import IDLE_POLL_SECONDS, SinkSender
from streamrare.delivery.sinks import SinkContext, build_sink

MINUTE, HOUR = 60, 3600
TIMEOUT_SECONDS = 60  # Only a failing test waits this long.


class VirtualClock:
    def __init__(self):
        self.start = self.now = float(int(time.time()))

    def __call__(self):
        return self.now

    @property
    def elapsed(self):
        return self.now - self.start


class CrashError(Exception):
    """Simulates a SIGKILL."""


class CrashableOutbox(MemoryOutbox):
    """Round-trips progress through JSON, and raises CrashError when saving `crash_position`."""

    crash_position = None

    def save_progress(self, label, progress):
        if progress.position == self.crash_position:
            self.crash_position = None
            raise CrashError
        super().save_progress(
            label, msgspec.json.decode(msgspec.json.encode(progress), type=SinkProgress)
        )


class SenderHarness:
    """One `SinkSender` for the destination `to`, which the test steps without a thread."""

    def __init__(self, to, *, sink=None, outbox=None, may_resume=True, **options):
        self.clock = VirtualClock()
        self.outbox = outbox or CrashableOutbox(clock=self.clock)
        self.settings = SinkSettings(to=str(to), **options)
        self.sink, self.may_resume = sink, may_resume
        self.restart()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.sender.close()

    @property
    def stats(self):
        return self.sender.get_stats()

    def restart(self, **changes):
        self.settings = msgspec.structs.replace(self.settings, **changes)
        context = SinkContext(self.outbox, "payments", KafkaSettings(), self.clock, self.may_resume)
        sink = self.sink or build_sink(self.settings, context)
        self.sender = SinkSender(self.settings, sink, self.outbox, self.clock)

    def run_until_idle(self):
        """Step the sender until it must wait, and return that delay in seconds."""
        while not (delay := self.sender.run_once()):
            pass
        return delay

    def append(self, *records):
        self.outbox.append(records)
        self.run_until_idle()

    def advance_time(self, seconds):
        end_time = self.clock.now + seconds
        while self.clock.now < end_time:
            self.clock.now = min(
                self.clock.now + min(self.run_until_idle(), IDLE_POLL_SECONDS), end_time
            )
        self.run_until_idle()

    def deliver_all(self):
        """Advance the clock through retries until every record is delivered."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while delay := self.run_until_idle():
            if not self.stats.depth and not self.stats.error:
                return
            assert time.monotonic() < deadline, self.stats.error
            self.clock.now += delay


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def alert_ids(self):
        """The ids of the alerts that a request to a webhook or Alertmanager contains in full."""
        body = self.json
        if isinstance(body, list):
            return [alert["annotations"]["id"] for alert in body]
        alerts = body["digest"]["alerts"] if "digest" in body else [body["alert"]]
        return [alert["id"] for alert in alerts]


class Receiver(ThreadingHTTPServer):
    """Answers with each of `responses` in turn, and then with the default response.

    A response is a status, (status, headers), "hang", "drop", or a function that returns one of
    these for a `Request`.
    """

    def __init__(self, *responses, default_response=200):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.address}"
        self.responses, self.default_response = list(responses), default_response
        self.requests, self.accepted_requests = [], []
        self.request_queue = queue.Queue()
        self.release_event = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release_event.set()
        self.shutdown()
        self.server_close()

    def wait_for_request(self):
        return self.request_queue.get(timeout=TIMEOUT_SECONDS)

    @property
    def accepted_alert_ids(self):
        return [alert_id for request in self.accepted_requests for alert_id in request.alert_ids]

    @property
    def idempotency_keys(self):
        return [request.headers["Idempotency-Key"] for request in self.requests]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        response = server.responses.pop(0) if server.responses else server.default_response
        request = Request(self.path, dict(self.headers), body)
        response = response(request) if callable(response) else response
        if response == 200:
            server.accepted_requests.append(request)
        server.requests.append(request)
        server.request_queue.put(request)
        if response == "hang":
            server.release_event.wait()
        elif response != "drop":
            status, headers = response if isinstance(response, tuple) else (response, {})
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass
