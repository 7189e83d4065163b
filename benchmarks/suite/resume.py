"""Restoring a window of a million events, against learning it from a file.

The crash is simulated at full throughput, right after the last event is processed.
"""

from collections.abc import Iterator
from contextlib import closing, suppress

from benchmarks import report
from benchmarks.context import BenchmarkContext
from benchmarks.datasets import Dataset
from benchmarks.watch_progress import warm_up_process
from streamrare.config.run import RunConfig
from streamrare.observer import StepResult
from streamrare.runtime.application import run_watch
from streamrare.runtime.loop import ProcessingLoop
from streamrare.storage.disk_store import DiskStore

EVENT_COUNT = 1_000_000
CASES = ("flights", "logins")


class SimulatedCrashError(Exception):
    pass


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    dataset = Dataset(context, case)
    count = context.scale_count(EVENT_COUNT)
    path = dataset.write_jsonl(count)
    state_directory = context.temp_directory / "state"
    alerts_path = context.temp_directory / "alerts.jsonl"
    config = RunConfig(window=count, state=str(state_directory), to=(str(alerts_path),))

    def crash_after_last_event(loop: ProcessingLoop, _: StepResult) -> None:
        if loop.store.monitor.event_count == count:
            raise SimulatedCrashError

    def learn_file() -> None:
        with suppress(SimulatedCrashError):
            run_watch(str(path), config, observers=[crash_after_last_event])

    def time_restore() -> float:
        """Time loading the state. Then save a snapshot, as a clean stop does."""
        start_time = context.get_time()
        with closing(DiskStore(state_directory)) as store:
            store.load(config, [sink.label for sink in config.all_sinks])
            seconds = context.get_time() - start_time
            store.save_final_snapshot()
        return seconds

    warm_up_process()
    learning_seconds = context.time_call(learn_file)
    for shutdown in ("crash", "clean stop"):
        workload = f"Restoring {count:,} events after a {shutdown}: {dataset}"
        yield report.compare_speed(workload, time_restore(), "learning them", learning_seconds)
