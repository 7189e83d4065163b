"""The overhead of updating the metrics, in CPU time of the processing loop's thread."""

import time
from collections.abc import Iterator

from benchmarks import report
from benchmarks.context import BenchmarkContext
from benchmarks.datasets import Dataset
from benchmarks.watch_progress import warm_up_process
from streamrare.config.run import RunConfig
from streamrare.metrics import LoopMetrics
from streamrare.observer import StepResult
from streamrare.runtime.application import run_watch
from streamrare.runtime.loop import ProcessingLoop

EVENT_COUNT = 500_000
CASES = ("logins",)


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    dataset = Dataset(context, case)
    path = dataset.write_jsonl(context.scale_count(EVENT_COUNT))
    config = RunConfig(to=(str(context.temp_directory / "alerts.jsonl"),))
    metrics = LoopMetrics()
    update_times: list[float] = []

    def update_metrics(loop: ProcessingLoop, step: StepResult) -> None:
        start_time = time.thread_time()
        metrics(loop, step)
        update_times.append(time.thread_time() - start_time)

    warm_up_process()
    start_time = time.thread_time()
    run_watch(str(path), config, observers=[update_metrics])
    seconds = time.thread_time() - start_time
    workload = f"The processing loop with metrics: {dataset}"
    yield report.compare_cost(workload, seconds, "without", seconds - sum(update_times))
