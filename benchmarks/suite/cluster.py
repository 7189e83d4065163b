"""A Ray worker's CPU time per event against a single process's, and the driver's at two rates.

A broker and one Ray node start in their own network namespace. Each run reads one partition and
writes its alerts to Kafka. Start-up and the first full window are excluded.
"""

import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from shutil import which

from kafka import KafkaAdminClient
from kafka.errors import KafkaError

from benchmarks import report
from benchmarks.broker import (
    EVENTS_TOPIC,
    build_produce_requests,
    require_java,
    send_requests,
    start_broker,
)
from benchmarks.context import BenchmarkContext, MissingPrerequisiteError
from benchmarks.datasets import Dataset
from benchmarks.processes import start_daemon
from tests.cluster import sealed
from tests.cluster.nodes import RayCluster, list_process_tree, read_proc_file
from tests.services import Kafka

WARM_UP_EVENTS = 100_000
MEASURED_EVENTS = 500_000
EVENTS_PER_REQUEST = 200
EVENT_RATES = (1000, 10_000)
SECONDS_PER_RATE = 15
CONSUMER_GROUP = "streamrare.timed"
CASES = ("logins",)


class LoadGenerator:
    """Sends events to the broker of the daemon with `daemon_pid`."""

    def __init__(
        self, kafka: Kafka, admin: KafkaAdminClient, dataset: Dataset, daemon_pid: int
    ) -> None:
        self.daemon_pid = daemon_pid
        self._kafka = kafka
        self._admin = admin
        self._dataset = dataset
        self._sent_count = 0

    def measure_load(
        self, list_pids: Callable[[], list[int]], event_count: int, rate: int = 0
    ) -> tuple[float, float]:
        """Send events at `rate` per second (0 is unthrottled), and wait until they are committed.

        Return the CPU seconds of the processes from `list_pids`, and the elapsed seconds.
        """
        messages = self._dataset.iter_json_lines(event_count, self._sent_count)
        requests = build_produce_requests(messages, EVENTS_PER_REQUEST)
        start_cpu_seconds = _get_cpu_seconds(list_pids())
        start_time = time.monotonic()
        send_requests(self._kafka, requests, EVENTS_PER_REQUEST / rate if rate else 0)
        self._sent_count += event_count
        while self._get_committed_offset() < self._sent_count:
            time.sleep(0.1)
        return _get_cpu_seconds(list_pids()) - start_cpu_seconds, time.monotonic() - start_time

    def _get_committed_offset(self) -> int:
        if ") Z " in read_proc_file(self.daemon_pid, "stat"):
            raise RuntimeError("the daemon has exited")
        with suppress(KafkaError):
            offsets = self._admin.list_group_offsets(CONSUMER_GROUP)[CONSUMER_GROUP]
            return sum(committed.offset for committed in offsets.values())
        return 0


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    require_java()
    if not (which("unshare") and sealed.is_possible()):
        raise MissingPrerequisiteError("Ray needs a network namespace; `unshare` cannot create one")
    path = context.temp_directory / "exchange.pickle"  # The arguments, and then the results.
    path.write_bytes(pickle.dumps((context, case)))
    sealed.run([sys.executable, "-m", __name__, path], stdout=sys.stderr, check=True)
    yield from pickle.loads(path.read_bytes())


def _run_in_namespace(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    dataset = Dataset(context, case)
    event_count = context.scale_count(MEASURED_EVENTS)
    with _start_pipeline(context, dataset, "single") as load:
        single_seconds, _ = load.measure_load(lambda: [load.daemon_pid], event_count)
    # The file sink routes alerts through the driver. The interval puts checkpoints in a short run.
    options = "--to", context.temp_directory / "alerts.jsonl", "--checkpoint-seconds", 5
    with (
        RayCluster() as ray,
        _start_pipeline(context, dataset, "ray", "--ray", ray.address, *options) as load,
    ):
        worker_seconds, _ = load.measure_load(ray.list_worker_pids, event_count)
        yield report.compare_cost(
            f"CPU time per event of a Ray worker: {dataset}",
            worker_seconds / event_count,
            "a single process",
            single_seconds / event_count,
        )
        for rate in EVENT_RATES:
            sent_count = context.scale_count(rate * SECONDS_PER_RATE)
            cpu_seconds, elapsed = load.measure_load(lambda: [load.daemon_pid], sent_count, rate)
            actual_rate = report.format_number(sent_count / elapsed)
            workload = f"CPU of the Ray driver at {actual_rate}/s: {dataset}"
            yield report.ResultRow(workload, f"{cpu_seconds / elapsed:.1%} of a core")


@contextmanager
def _start_pipeline(
    context: BenchmarkContext, dataset: Dataset, name: str, *options: object
) -> Iterator[LoadGenerator]:
    """Start a broker and a daemon with `options`, and fill the daemon's window."""
    directory = context.temp_directory / name
    with start_broker(directory, "alerts") as kafka:
        options += "--name", "timed", "--to", kafka.url("alerts"), "--state", directory / "state"
        with (
            closing(KafkaAdminClient(bootstrap_servers=kafka.address)) as admin,
            start_daemon("watch", kafka.url(EVENTS_TOPIC), *options) as process,
        ):
            load = LoadGenerator(kafka, admin, dataset, process.pid)
            load.measure_load(list, context.scale_count(WARM_UP_EVENTS))
            yield load


def _get_cpu_seconds(pids: list[int]) -> float:
    """Sum the CPU time of `pids` and of their running and exited descendants."""
    stats = (read_proc_file(pid, "stat") for root in pids for pid in list_process_tree(root))
    ticks = sum(int(field) for stat in stats for field in stat.rpartition(")")[2].split()[11:15])
    return ticks / os.sysconf("SC_CLK_TCK")


if __name__ == "__main__":  # Inside the namespace.
    exchange_path = Path(sys.argv[1])
    rows = list(_run_in_namespace(*pickle.loads(exchange_path.read_bytes())))
    exchange_path.write_bytes(pickle.dumps(rows))
