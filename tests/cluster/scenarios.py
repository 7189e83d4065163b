"""The command on a real Ray cluster of two nodes, with a real broker.

`test_on_ray` runs these. For one alone: python -m tests.cluster.sealed pytest THIS_FILE -k NAME
"""

import json
import signal
import urllib.error
from contextlib import ExitStack, closing, suppress
from itertools import islice
from urllib.request import ProxyHandler, Request, build_opener

import msgspec
import pytest
from kafka import KafkaProducer
from kafka.errors import KafkaError

import streamrare
from streamrare.common.records import Batch
from tests import streams
from tests.cluster.nodes import RayCluster, read_proc_file, send_signal
from tests.delivery.servers import Topic
from tests.runtime.command import CommandProcess, run_command, write_config
from tests.runtime.events import append_events, generate_payments, read_json_lines
from tests.services import find_free_port

OPTIONS = {"window": 5000, "min_severity": "info"}


@pytest.fixture(scope="module")
def ray():
    with RayCluster() as cluster:
        cluster.add_node()
        yield cluster


@pytest.fixture
def harness(ray, kafka, admin, new_topic, tmp_path):
    with ClusterHarness(ray, kafka, admin, new_topic, tmp_path) as harness:
        yield harness


class ClusterHarness(ExitStack):
    """A topic of two partitions, and the drivers that watch it."""

    def __init__(self, ray, kafka, admin, new_topic, directory):
        super().__init__()
        self.ray, self.kafka, self.admin = ray, kafka, admin
        self.directory = directory
        self.input = new_topic(2)
        self.output = Topic(kafka, new_topic(2))
        self.config = directory / "config.toml"
        self.port = find_free_port()
        self.sent_events = {}
        self._events = generate_payments(violation_rate=0.02)

    def feed(self, event_count, partitions=(0, 1), before_flush=None, **extra_fields):
        """Produce `event_count` events to each partition, calling `before_flush` meanwhile."""
        with closing(KafkaProducer(bootstrap_servers=self.kafka.address)) as producer:
            for partition in partitions:
                events = [event | extra_fields for event in islice(self._events, event_count)]
                for event in events:
                    producer.send(self.input, json.dumps(event).encode(), partition=partition)
                self.sent_events.setdefault(partition, []).extend(events)
            if before_flush:
                before_flush()
            producer.flush()

    def start(self, *extra_arguments, env=None, **settings):
        write_config(self.config, **OPTIONS | settings)
        arguments = self.kafka.url(self.input), "--ray", self.ray.address, "--config", self.config
        return self.enter_context(
            CommandProcess("watch", *arguments, "--log-format=json", *extra_arguments, env=env)
        )

    def compute_expected_alerts(self, **options):
        """Return the alerts of a separate monitor for each partition."""
        alerts = []
        for partition, events in self.sent_events.items():
            positions = [
                {"topic": self.input, "partition": partition, "offset": offset}
                for offset in range(len(events))
            ]
            alerts += (
                streamrare.Monitor(**OPTIONS | options).process(Batch(events, positions)).alerts
            )
        assert alerts
        return sort_alerts(to_json_values(alerts))

    def wait_for_commit(self, driver):
        driver.wait_until(
            lambda: self.get_committed_count() == sum(map(len, self.sent_events.values()))
        )

    def fetch(self, path, body=None):
        request = Request(f"http://127.0.0.1:{self.port}{path}", body and json.dumps(body).encode())
        request.add_header("Content-Type", "application/json")
        with (
            suppress(urllib.error.URLError),
            build_opener(ProxyHandler({})).open(request) as response,
        ):
            return json.load(response) if path.startswith("/api") else response.read().decode()
        return None

    def query_api(self, driver, path, body=None):
        responses = []
        driver.wait_until(
            lambda: responses.append(self.fetch(f"/api/{path}", body)) or responses[-1]
        )
        return responses[-1]

    def wait_for_metric(self, driver, line):
        driver.wait_until(lambda: f"streamrare_{line}\n" in (self.fetch("/metrics") or ""))

    def get_committed_count(self):
        group = f"streamrare.{self.input}"
        with suppress(KafkaError):
            return sum(
                committed.offset
                for committed in self.admin.list_group_offsets(group)[group].values()
            )


def to_json_values(records):
    return json.loads(msgspec.json.encode(records))


def sort_alerts(alerts):
    return sorted(alerts, key=lambda a: (a["source"]["partition"], a["seq"], a["id"]))


def test_alerts_are_exactly_once_after_killing_a_worker_a_node_and_the_driver(harness, ray):
    state = harness.directory / "shared"
    settings = {
        "to": [harness.output.url, "-"],
        "state": f"file://{state}",
        "checkpoint_seconds": 1,
    }
    harness.feed(8000)
    driver = harness.start("--listen", harness.port, **settings)
    driver.wait_until(lambda: len(list(state.glob(f"*/{harness.input}-*/*.checkpoint"))) >= 2)
    head, other = ray.nodes
    assert len(ray.list_worker_pids(head)) == len(ray.list_worker_pids(other)) == 1

    for kill in (
        lambda: send_signal(ray.list_worker_pids(head), signal.SIGKILL),
        lambda: ray.kill(other),
    ):
        harness.feed(4000, before_flush=kill)
        harness.wait_for_commit(driver)
    harness.wait_for_metric(driver, "events_total 32000.0")
    assert len(ray.list_worker_pids(head)) == 2
    assert "resuming from the checkpoint" in driver.stderr
    assert sort_alerts(driver.results) == harness.compute_expected_alerts()

    ray.add_node()
    harness.feed(3000, before_flush=driver.kill)
    last = harness.start("--until-end", **settings).wait()
    assert sort_alerts(harness.output.read()) == (expected := harness.compute_expected_alerts())
    assert {a["id"] for a in driver.results + last.results} == {a["id"] for a in expected}
    assert last.summary["events"] == 38_000


def test_a_stateless_daemon_with_groups_handles_restarts_new_partitions_and_reloads(
    harness, ray, admin
):
    alerts = harness.directory / "alerts.jsonl"
    settings = {"to": [harness.output.url, str(alerts)], "group_by": "shop", "listen": harness.port}
    for partition, shop in enumerate(["north", "south"]):
        harness.feed(6000 + partition, [partition], shop=shop)
    driver = harness.start(**settings)
    harness.wait_for_commit(driver)
    assert harness.query_api(driver, "groups")["largest"] == [
        {"name": "south", "events": 6001},
        {"name": "north", "events": 6000},
    ]
    assert harness.query_api(driver, "fields?group=north")["events"] == 6000
    violation = {"shop": "south", "bin": "b1", "country": "c5"}
    assert "bin=b1" in str(harness.query_api(driver, "explain", violation))

    # A restarted worker reads its partition again, and a new partition gets a worker.
    send_signal(ray.list_worker_pids()[:1], signal.SIGKILL)
    admin.create_partitions({harness.input: 3})
    harness.feed(10, [2], shop="north")
    harness.feed(3000, [0], shop="north")
    harness.feed(3000, [1], shop="south")
    harness.wait_for_commit(driver)
    driver.wait_for_log(f"shop=north is in both {harness.input} partition 0 and")
    expected = harness.compute_expected_alerts(group_by="shop")

    write_config(
        harness.config, **OPTIONS | settings, silences=[{"field": "bin", "reason": "a test"}]
    )
    driver.send_signal(signal.SIGHUP)
    driver.wait_for_log("reloaded")
    harness.wait_for_metric(driver, "silences 1.0")
    harness.feed(3000, [0], shop="north")
    harness.wait_for_metric(driver, "events_total 21011.0")
    driver.stop()
    later = [a for a in harness.compute_expected_alerts(group_by="shop") if a not in expected]
    unsilenced = [a for a in later if all(item["field"] != "bin" for item in a["items"])]
    assert driver.summary["silenced"] == len(later) - len(unsilenced) > 0
    assert (
        sort_alerts(harness.output.read())
        == sort_alerts(read_json_lines(alerts))
        == sort_alerts(expected + unsilenced)
    )
    assert driver.summary["problems"] == {"group_split": 1, "worker_restarted": 1}
    assert harness.get_committed_count() == 21_011


def test_the_dashboard_merges_the_views_of_all_partitions(harness, ray):
    harness.feed(2500, card="4111111111111111")
    options = {"window": "all", "fields": {"amount": {"bins": [10, 50]}}}
    report, key = harness.directory / "report.html", "a key that only the driver has"
    driver = harness.start(
        listen=harness.port, report=str(report), env={"STREAMRARE_MASK_KEY": key}, **options
    )
    harness.wait_for_metric(driver, "events_total 5000.0")
    harness.wait_for_metric(driver, "running_workers 2.0")
    assert harness.fetch("/readyz") == "ok\n"
    events = sorted(
        harness.sent_events[0] + harness.sent_events[1], key=lambda event: event["time"]
    )

    dependencies = to_json_values(streamrare.mine("dependencies", events, **options))
    assert dependencies
    assert harness.query_api(driver, "dependencies")["rows"] == [
        d | {"declared": False} for d in dependencies
    ]
    border = streamrare.mine("minimal-rare", events, max_size=3, **options)
    border_view = harness.query_api(driver, "border")
    assert (border_view["total"], border_view["in_window"]) == (len(border), 5000)
    assert all(
        {"items": r["items"], "count": r["count"]} in to_json_values(border)
        for r in border_view["rows"][:20]
    )
    assert harness.query_api(driver, "rules")["in_window"] == 5000

    [card] = (row for row in harness.query_api(driver, "fields")["rows"] if row["name"] == "card")
    [[mask, count]] = card["top"]  # Both workers made the same mask, and with the driver's key.
    card_file = append_events(harness.directory / "card.jsonl", [{"card": "4111111111111111"}])
    [mined] = run_command("mine", "frequent", card_file, env={"STREAMRARE_MASK_KEY": key}).results
    assert (mask, count) == (mined["items"][0]["value"], 5000)
    assert not any(key in read_proc_file(pid, "environ") for pid in ray.list_worker_pids())

    driver.stop()
    assert '"if_fields":["bin"]' in report.read_text()


def test_many_files_are_mined_as_one_window(ray, tmp_path):
    events = streams.generate_payments(12_000, per_second=1)
    for day, seq in enumerate(range(0, 12_000, 4000)):
        for event in events[seq : seq + 4000 : 1500]:
            event |= {"channel": "phone", "method": "voice"}
        append_events(tmp_path / f"day-{day}.jsonl", events[seq : seq + 4000])
    with (tmp_path / "day-1.jsonl").open("a") as file:
        file.write("{broken\n")
    mined = run_command("mine", "rare-rules", "--ray", ray.address, tmp_path / "day-*.jsonl")
    assert mined.results == to_json_values(streamrare.mine("rare-rules", events))
    assert mined.results
    assert "day-1.jsonl line 4001" in mined.stderr


def test_a_worker_error_ends_the_run_with_one_error_line(harness):
    driver = harness.start(learn=str(harness.directory / "missing.jsonl")).wait(1)
    last = json.loads(driver.stderr.splitlines()[-1])
    assert last["level"] == "error"
    assert last["message"].endswith("missing.jsonl: No such file or directory")
    assert "restarted" not in driver.stderr
