"""The daemon from Kafka to Kafka, with `--state` and default settings, on one partition.

The broker and the benchmark's clients share the machine, and all times are elapsed. The baselines
are a kafka-python loop that polls and decodes, and that loop feeding HalfSpaceTrees; each runs
before and after the daemon. `latency` is from sending an event to the read-committed receipt of its
alert, at half the daemon's throughput for one minute. It has no baseline.
"""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from statistics import harmonic_mean
from typing import Any

import numpy as np
from msgspec.json import decode

from benchmarks import report
from benchmarks.broker import (
    EVENTS_TOPIC,
    build_produce_requests,
    open_consumer,
    send_requests,
    start_broker,
)
from benchmarks.context import BenchmarkContext
from benchmarks.datasets import Dataset
from benchmarks.half_space_trees import TreesBaseline
from benchmarks.processes import start_daemon
from benchmarks.watch_progress import ProgressRecorder, measure_watch
from tests.services import Kafka

EVENT_COUNT = 400_000
BARE_CONSUMER_EVENT_COUNT = 100_000
TREES_EVENT_COUNT = 12_000
LATENCY_LOAD_FACTOR = 0.5
LATENCY_SECONDS = 60
REQUESTS_PER_SECOND = 200
WARM_UP_SECONDS = 8
"""Allowed for start-up, and again for the imports and the child process that load triggers."""
CASES = ("flights",)
SLOW_CASES = ("logins", "flights-latency", "logins-latency")


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    dataset = Dataset(context, case.removesuffix("-latency"))
    count = context.scale_count(EVENT_COUNT)
    trees = TreesBaseline(dataset.get_frame(TreesBaseline.WARM_UP_EVENTS).to_dicts())
    state_directory = str(context.temp_directory / "state")
    with start_broker(context.temp_directory, "alerts", "timed") as kafka:
        send_requests(kafka, build_produce_requests(dataset.iter_json_lines(count), 100))
        _measure_consumer_rate(kafka, count)  # Warms up the broker, and waits for every event.

        def measure_baselines() -> tuple[float, float]:
            return (
                _measure_consumer_rate(kafka, min(count, BARE_CONSUMER_EVENT_COUNT)),
                _measure_consumer_rate(kafka, min(count, TREES_EVENT_COUNT), trees.score_and_learn),
            )

        rates_before = measure_baselines()
        result = measure_watch(
            kafka.url(EVENTS_TOPIC),
            state=state_directory,
            to=(kafka.url("alerts"),),
            until_end=True,
        )
        rate = result.progress.compute_rate()
        if case.endswith("-latency"):
            seconds = context.scale_count(LATENCY_SECONDS)
            send_rate = rate * LATENCY_LOAD_FACTOR
            yield _measure_latency(kafka, state_directory, dataset, send_rate, seconds, count)
            return
        rate_pairs = zip(rates_before, measure_baselines(), strict=True)
        bare_rate, trees_rate = map(harmonic_mean, rate_pairs)
        workload = f"Kafka to Kafka with state, {count:,} events: {dataset}"
        yield report.compare_rates(workload, rate, "a bare consumer", bare_rate)
        yield report.compare_rates(workload, rate, f"a consumer with {trees.NAME}", trees_rate)


def _measure_consumer_rate(
    kafka: Kafka, event_count: int, handle_event: Callable[[Any], None] | None = None
) -> float:
    progress = ProgressRecorder()
    consumed_count = 0
    with open_consumer(kafka, EVENTS_TOPIC) as consumer:
        while consumed_count < event_count:
            for records in consumer.poll(100).values():
                events = [decode(record.value) for record in records]
                if handle_event:
                    for event in events:
                        handle_event(event)
                consumed_count += len(events)
                progress.record_count(consumed_count)
    return progress.compute_rate()


def _measure_latency(
    kafka: Kafka,
    state_directory: str,
    dataset: Dataset,
    rate: float,
    seconds: int,
    start_offset: int,
) -> report.ResultRow:
    """Resume the daemon at `start_offset`, and send it `rate` events per second."""
    batch_size = max(1, round(rate / REQUESTS_PER_SECOND))
    messages = dataset.iter_json_lines(int(rate * (WARM_UP_SECONDS + seconds)), start_offset)
    requests = build_produce_requests(messages, batch_size)
    receive_times: dict[int, float] = {}
    options = "--state", state_directory, "--to", kafka.url("timed")
    with (
        start_daemon("watch", kafka.url(EVENTS_TOPIC), *options),
        open_consumer(kafka, "timed") as consumer,
        ThreadPoolExecutor(1) as executor,
    ):
        time.sleep(WARM_UP_SECONDS)
        producer = executor.submit(send_requests, kafka, requests, batch_size / rate)
        drain_delay = executor.submit(time.sleep, 2)  # Starts when the producer finishes.
        while not drain_delay.done():
            for record in chain.from_iterable(consumer.poll(100).values()):
                receive_times[decode(record.value)["source"]["offset"]] = time.perf_counter()
    send_times = producer.result()
    latencies = [
        receive_time - send_times[(offset - start_offset) // batch_size]
        for offset, receive_time in receive_times.items()
        if offset >= start_offset + WARM_UP_SECONDS * rate
    ]
    if not latencies:
        raise RuntimeError("no alert was received after the warm-up")
    median, p99 = map(report.format_duration, np.percentile(latencies, [50, 99]))
    label = f"{report.format_number(rate)}/s, {len(latencies):,} alerts: {dataset}"
    return report.ResultRow(f"Event to committed alert at {label}", f"median {median}, p99 {p99}")
