"""A real run in a background thread, with an in-memory source and an HTTP client."""

import json
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from typing import NamedTuple

from streamrare.common.records import Batch, Item
from streamrare.config.parsing import parse_config
from streamrare.config.run import RunConfig
from streamrare.runtime.application import run_watch
from streamrare.sources import Source
from streamrare.web import open_observers
from tests.delivery import samples
from tests.services import find_free_port

TIMEOUT_SECONDS = 600  # The first run may have to compile the kernels.
TOKEN = "correct-horse-battery-staple"
VIOLATING_EVENT = {"bin": "b1", "country": "c2", "till": "t0"}


def make_card_events(count, bin_field="bin", country_field="country", prefix=""):
    """Return events in which the bin determines the country, and each country has two bins."""
    return [
        {bin_field: f"{prefix}b{n % 14}", country_field: f"{prefix}c{n % 7}", "till": f"t{n % 3}"}
        for n in range(count)
    ]


def make_alert(seq, severity="warning", **overrides):
    defaults = {"message": f"synthetic alert number {seq}.", "items": (Item("user", f"u{seq}"),)}
    return samples.make_alert(seq, severity=severity, time=None, **defaults | overrides)


class Response(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def send_request(port, path, method="GET", body=None, **headers):
    """Send a request to loopback. `_` in a header name means `-`; a non-bytes `body` is JSON."""
    if body is not None:
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content_Type": "application/json"} | headers
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        return Response(response.status, dict(response.headers), response.read())


class QueueSource(Source):
    """Yields the queued batches, and empty ones while idle. None ends the input."""

    def __init__(self):
        super().__init__()
        self.batches = queue.Queue()

    def __iter__(self):
        while True:
            try:
                if (batch := self.batches.get(timeout=0.02)) is None:
                    return
            except queue.Empty:
                batch = Batch(())
            yield batch

    def close(self):
        pass


class BackgroundRun(ExitStack):
    """Runs `watch --listen`, with a file sink at `alerts_path`."""

    def __init__(self, directory, port=None, **options):
        super().__init__()
        self.port = port or find_free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        self.alerts_path = directory / "alerts.jsonl"
        defaults = {"listen": self.port, "to": [str(self.alerts_path)]}
        self.config = parse_config(RunConfig, defaults | options)
        self.step_lock = threading.Lock()
        """Acquire it to block the loop."""
        self._source = QueueSource()
        self._injected_alerts = queue.Queue()
        self._step_condition = threading.Condition()
        self._event_count = 0

    def __enter__(self):
        self.observers = self.enter_context(open_observers(self.config))
        pool = self.enter_context(ThreadPoolExecutor(1))
        self._future = pool.submit(
            run_watch, "cards", self.config, source=self._source, observers=[self._observe_step]
        )
        self.callback(self._future.result)
        self.callback(self._source.batches.put, None)
        return self

    def process_events(self, events):
        """Send one batch, and wait until the observers have seen it."""
        expected_count = self._event_count + len(events)
        self._source.batches.put(Batch(events))
        self._wait_until(lambda: self._event_count >= expected_count)

    def inject_alerts(self, alerts):
        """Pass `alerts` to the observers as if the monitor had raised them."""
        self._injected_alerts.put(alerts)
        self._wait_until(lambda: not self._injected_alerts.unfinished_tasks)

    def send_request(self, *args, **headers):
        return send_request(self.port, *args, **headers)

    def call_api(self, path, *args, **headers):
        """Request `/api/{path}`, and retry while the status is 503."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while (response := self.send_request(f"/api/{path}", *args, **headers)).status == 503:
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return response

    def _observe_step(self, run, step):
        has_injected_alerts = not self._injected_alerts.empty()
        if has_injected_alerts:
            step = step._replace(alerts=[*step.alerts, *self._injected_alerts.get()])
        with self.step_lock:
            for observer in self.observers:
                observer(run, step)
        with self._step_condition:
            self._event_count += len(step.batch.events)
            if has_injected_alerts:
                self._injected_alerts.task_done()
            self._step_condition.notify_all()

    def _wait_until(self, condition):
        with self._step_condition:
            while not self._step_condition.wait_for(condition, 0.5):
                if self._future.done():
                    raise AssertionError("the run has ended") from self._future.exception()
