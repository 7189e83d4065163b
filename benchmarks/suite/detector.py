"""`RareDetector` and `streamrare score`, against HalfSpaceTrees.

Both detectors call `score_one` and then `learn_one` on the same dicts, in interleaved rounds.
`cold start` is the first 30,000 events of a new detector, including its field reviews.
`full window` is the 30,000 after a window of 100,000. The command is timed as `watch` is.
"""

from collections.abc import Iterator

from benchmarks import report
from benchmarks.command_throughput import measure_command_throughput
from benchmarks.context import BenchmarkContext
from benchmarks.datasets import Dataset
from benchmarks.half_space_trees import TreesBaseline
from streamrare import RareDetector

WINDOW_SIZE = 100_000
ROUNDS = 6
EVENTS_PER_ROUND = 5000
BASELINE_EVENTS_PER_ROUND = 1500
COMMAND_EVENT_COUNT = 400_000
TARGET = report.Target(2)
CASES = ("flights", "bank", "logins", "online_retail", "groceries", "command")
SLOW_CASES = ("readings", "traces", "mushroom")


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    if case == "command":
        dataset = Dataset(context, "flights")
        yield measure_command_throughput(
            context, "score", dataset, dataset.write_jsonl, COMMAND_EVENT_COUNT, rounds=1
        )
        return
    dataset = Dataset(context, case)
    _score_and_learn(RareDetector(), dataset.get_frame(3000).to_dicts())  # Loads the kernels.
    detector = RareDetector()
    yield _measure_throughput(context, dataset, detector, "cold start", start=0)
    learned_count = ROUNDS * context.scale_count(EVENTS_PER_ROUND)
    window = context.scale_count(WINDOW_SIZE)
    detector.learn_many(dataset.get_frame(window - learned_count, learned_count))
    yield _measure_throughput(context, dataset, detector, "full window", start=window)


def _measure_throughput(
    context: BenchmarkContext, dataset: Dataset, detector: RareDetector, phase: str, start: int
) -> report.ResultRow:
    count = context.scale_count(EVENTS_PER_ROUND)
    baseline_count = context.scale_count(BASELINE_EVENTS_PER_ROUND)
    batches = [frame.to_dicts() for frame in dataset.iter_frames(ROUNDS * count, start, count)]
    baseline = TreesBaseline(event for batch in batches for event in batch[:baseline_count])
    remaining_batches = iter(batches)
    seconds, baseline_seconds = context.time_interleaved(
        ROUNDS,
        lambda: _score_and_learn(detector, next(remaining_batches)),
        lambda: baseline.process_events(baseline_count),
    )
    workload = f"`score_one` + `learn_one`, {phase}: {dataset}"
    baseline_rate = baseline_count / baseline_seconds
    return report.compare_rates(workload, count / seconds, baseline.NAME, baseline_rate, TARGET)


def _score_and_learn(detector: RareDetector, events: list[dict[str, object]]) -> None:
    for event in events:
        detector.score_one(event)
        detector.learn_one(event)
