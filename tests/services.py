"""The real servers under services/, started on free loopback ports."""

import json
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest

RUN_SCRIPT = Path(__file__).parents[1] / "services" / "run"
START_TIMEOUT_SECONDS = 300  # The first start of Kafka fetches its jars.


def require_programs(*programs, remedy):
    """Skip a test whose programs are missing; under CI, fail it."""
    if missing := [program for program in programs if not shutil.which(program)]:
        abort_test = pytest.fail if os.environ.get("CI") else pytest.skip
        abort_test(f"needs {' and '.join(missing)}: {remedy}")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Service:
    """One server. It keeps its port and directory across restarts."""

    def __init__(self, name, directory):
        self.name = name
        self.directory = Path(directory)
        self.port = find_free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.log = self.directory / "service.log"
        self.process = None
        self.directory.mkdir(parents=True, exist_ok=True)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        command = [RUN_SCRIPT, self.name, "--port", str(self.port), "--dir", self.directory]
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not self.ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                pytest.fail(f"{self.name} did not start:\n{self.log.read_text()[-3000:]}")
            time.sleep(0.05)

    def ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.terminate()
        self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()


class Kafka(Service):
    """A broker, whose default settings `properties` overrides."""

    def __init__(self, directory, properties=None):
        remedy = "install Java 25 and Maven, as by `apt install default-jre-headless maven`"
        require_programs("java", "mvn", remedy=remedy)
        super().__init__("kafka", directory)
        lines = [f"{name}={value}\n" for name, value in (properties or {}).items()]
        (self.directory / "extra.properties").write_text("".join(lines))

    def url(self, *topics):
        return f"kafka://{self.address}/{','.join(topics)}"


class Prometheus(Service):
    """A Prometheus with the project's config and rules, at intervals of 500 ms."""

    def __init__(self, directory, targets, alertmanagers):
        require_programs("prometheus", remedy="install it, as by `apt install prometheus`")
        super().__init__("prometheus", directory)
        config = (RUN_SCRIPT.parent / "prometheus" / "prometheus.yml").read_text()
        (self.directory / "prometheus.yml").write_text(config.replace("15s", "500ms"))
        for name, addresses in ("targets", targets), ("alertmanagers", alertmanagers):
            (self.directory / f"{name}.yml").write_text(json.dumps([{"targets": addresses}]))

    def ready(self):
        return super().ready() and http_get(f"http://{self.address}/-/ready")[0] == 200

    def query(self, expression):
        status, body = http_get(
            f"http://{self.address}/api/v1/query?{urlencode({'query': expression})}"
        )
        assert status == 200, body
        return [float(series["value"][1]) for series in json.loads(body)["data"]["result"]]


def http_get(url):
    """Return the status and body of a GET request to `url`, bypassing any proxy."""
    try:
        with build_opener(ProxyHandler({})).open(url, timeout=60) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()
