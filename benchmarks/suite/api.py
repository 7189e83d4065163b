"""The HTTP API and the dashboard of a monitor that reads flights at full load, with a full window.

All times are elapsed. A request's latency includes its retries after a 503. The baseline is
`/healthz`, which does not query the monitor. The dashboard is simulated by sending its requests in
every other one-second interval; a browser would use one of the monitor's cores. The median
throughputs of the two kinds of interval are compared, since reviews would dominate a mean.
"""

import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus
from statistics import median
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from prometheus_client.parser import text_string_to_metric_families

from benchmarks import report
from benchmarks.context import BenchmarkContext
from benchmarks.datasets import Dataset
from benchmarks.processes import start_daemon

EVENT_COUNT = 20_000_000
"""More than the monitor can read during the measurements."""
DISTINCT_EVENT_COUNT = 336_000
SCRAPE_SECONDS = 0.25
INTERVAL_SECONDS = 1.0
PATHS_EVERY_SECOND = ("api/status", "api/alerts?after=1000000")
PATHS_EVERY_THIRD_SECOND = ("api/timeline", "api/silences")
VIEW_PATHS = ("api/dependencies", "api/fields", "api/border", "api/rules", "api/explain")
FAST_PATHS = ("healthz", "metrics", "api/status", "api/alerts")
REQUESTS_PER_PATH = 15
CASES = {"usual": (100_000, 5)}
"""The window size, and the seconds for which the dashboard is open."""
SLOW_CASES = {"large": (1_000_000, 10)}


class ApiClient:
    """Requests paths under `url`. `event` is the body for `api/explain`."""

    def __init__(self, url: str, event: bytes) -> None:
        self._url = url
        self._event = event
        self._opener = build_opener(ProxyHandler({}))

    def send_request(self, path: str) -> bytes | None:
        """Return the response body, or None for status 503."""
        body = self._event if path == "api/explain" else None
        request = Request(self._url + path, body, {"Content-Type": "application/json"})
        try:
            with self._opener.open(request) as response:
                return bytes(response.read())
        except HTTPError as error:
            if error.code != HTTPStatus.SERVICE_UNAVAILABLE:
                raise
        return None

    def measure_latency(self, path: str) -> float:
        start_time = time.perf_counter()
        while self.send_request(path) is None:
            time.sleep(SCRAPE_SECONDS)
        return time.perf_counter() - start_time

    def scrape_event_count(self) -> float:
        families = text_string_to_metric_families((self.send_request("metrics") or b"").decode())
        values = {sample.name: sample.value for family in families for sample in family.samples}
        event_count = values.get("streamrare_events_total", 0)
        if event_count >= EVENT_COUNT:
            raise RuntimeError("the monitor reached the end of the file; increase EVENT_COUNT")
        return event_count

    def simulate_dashboard(self, view_paths: tuple[str, ...], second: int) -> None:
        """Send the requests of an open dashboard for one second, and then `view_paths`."""
        periodic_paths = () if second % 3 else PATHS_EVERY_THIRD_SECOND
        for path in (*PATHS_EVERY_SECOND, *periodic_paths, *view_paths):
            self.send_request(path)


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    dataset = Dataset(context, "flights")
    window, seconds = map(context.scale_count, (CASES | SLOW_CASES)[case])
    header, _, lines = dataset.get_frame(DISTINCT_EVENT_COUNT).write_csv().encode().partition(b"\n")
    path = context.temp_directory / "flights.csv"
    with path.open("wb") as file:
        file.writelines([header, b"\n", *[lines] * (EVENT_COUNT // DISTINCT_EVENT_COUNT + 1)])
    options = "--window", window, "--listen", 0, "--follow", "--log-format", "text"
    with start_daemon("watch", path, *options, stderr=subprocess.PIPE) as process:
        url = next(line for line in process.stderr or () if "listening at" in line).split()[-1]
        client = ApiClient(url, next(dataset.iter_json_lines(1)))
        label = f"a window of {window:,}"
        while client.scrape_event_count() < 2 * window:
            time.sleep(SCRAPE_SECONDS)
        yield from _measure_latencies(client, label)
        for state, view_paths in {"open": (), "requesting every view": VIEW_PATHS}.items():
            closed_rate, open_rate = _measure_rates(client, view_paths, seconds)
            workload = f"`watch` with the dashboard {state}, {label}"
            yield report.compare_rates(workload, open_rate, "closed", closed_rate)


def _measure_latencies(client: ApiClient, label: str) -> Iterator[report.ResultRow]:
    latencies = {path: list[float]() for path in FAST_PATHS}
    for _ in range(REQUESTS_PER_PATH):
        for path in FAST_PATHS:
            latencies[path].append(client.measure_latency(path))
            time.sleep(0.01)
    baseline = "`/healthz`", median(latencies.pop("healthz"))
    for path, samples in latencies.items():
        row = report.compare_cost(f"`/{path}`, median, {label}", median(samples), *baseline)
        yield row.with_note(f"maximum {report.format_duration(max(samples))}")
    for path in VIEW_PATHS:
        latency = client.measure_latency(path)
        yield report.compare_cost(f"`/{path}`, once, {label}", latency, *baseline)


def _measure_rates(
    client: ApiClient, view_paths: tuple[str, ...], seconds: int
) -> tuple[float, float]:
    """Return the throughput with the dashboard closed, and open. Both include metric scrapes."""
    rates = []
    with ThreadPoolExecutor(1) as executor:
        for interval in range(2 * seconds):
            second, is_open = divmod(interval, 2)
            start_count = client.scrape_event_count()
            start_time = time.perf_counter()
            if is_open:
                requests = executor.submit(client.simulate_dashboard, view_paths, second)
            else:
                requests = executor.submit(lambda: None)
            while time.perf_counter() < start_time + INTERVAL_SECONDS or not requests.done():
                time.sleep(SCRAPE_SECONDS)
                end_count = client.scrape_event_count()
            rates.append((end_count - start_count) / (time.perf_counter() - start_time))
            requests.result()
    return median(rates[::2]), median(rates[1::2])
