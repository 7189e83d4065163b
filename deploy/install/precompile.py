"""Compiles the kernels by running workloads. A kernel that is missed is compiled on first use."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from kafka import TopicPartition

from streamrare import Monitor, demo, mine
from streamrare.api import score_batches
from streamrare.common.records import Batch
from streamrare.config.run import RunConfig
from streamrare.metrics import LoopMetrics
from streamrare.runtime.application import run_watch
from streamrare.sources.formats import ParseOptions
from streamrare.sources.kafka.merger import PartitionMerger
from streamrare.sources.kafka.queues import FetchLimits, RecordQueue

MONITOR_OPTIONS = ({"window": 30_000}, {"window": "12h"}, {"key": "card"}, {"group_by": "channel"})
MAX_SIZE_BY_METHOD = {
    "frequent": 3,
    "maximal-frequent": 3,
    "minimal-rare": 3,
    "rare-rules": 3,
    "dependencies": 2,
    "violations": 2,
}


def watch_and_resume(events: list[dict[str, object]], directory: Path) -> None:
    """Watch half of `events` with a state directory, then resume on the rest."""
    source = directory / "events.jsonl"
    half = len(events) // 2
    config = RunConfig(state=str(directory / "state"), to=(str(directory / "alerts.jsonl"),))
    for part in events[:half], events[half:]:
        with source.open("a") as file:
            file.writelines(f"{json.dumps(event)}\n" for event in part)
        run_watch(str(source), config, observers=[LoopMetrics()])


def compile_partition_merge() -> None:
    """Run the Kafka partition merge on one record, without a broker."""
    queue = RecordQueue(0)
    queue.append_records([SimpleNamespace(offset=0, timestamp=0, serialized_value_size=0)])
    queues = {TopicPartition("topic", 0): queue}
    PartitionMerger(queues, ParseOptions(time_field="@kafka"), {}).dequeue_batch(FetchLimits({}))


def compile_kernels(events: list[dict[str, object]]) -> None:
    """Run the daemon, the monitor's queries, scoring and mining on `events`."""
    with TemporaryDirectory() as directory:
        watch_and_resume(events, Path(directory))
    compile_partition_merge()
    for options in MONITOR_OPTIONS:
        Monitor(min_severity="info", **options).update(events)
    sample = events[:5000]
    monitor = Monitor()
    monitor.update(sample)
    monitor.delete(sample[:100])
    for query in monitor.border, monitor.dependencies, monitor.rules:
        query()
    monitor.explain(events[-1])
    list(score_batches([Batch(sample)], RunConfig(window=2000)))
    for method, max_size in MAX_SIZE_BY_METHOD.items():
        mine(method, sample, max_size=max_size)


if __name__ == "__main__":
    compile_kernels(list(demo.generate_payments()))
