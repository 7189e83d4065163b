"""The mining methods against pyfim with a post-filter, and CORI against pure-Python bitsets.

Both sides start from in-memory baskets, and must return the same number of results. The baseline is
the faster of FP-growth and Eclat. Converting the results to Python records is timed separately.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import fim

from benchmarks import datasets, report
from benchmarks.baseline_miners import PyfimBaseline, mine_correlated_rare
from benchmarks.context import BenchmarkContext
from streamrare.api import read_streams
from streamrare.config.commands import MineConfig
from streamrare.config.parameters import MiningParameters
from streamrare.mining.pipeline import run_method, run_stages
from streamrare.model.windowed_stream import WindowedStream

MAX_RESULTS = 10**8
ROUNDS = 2
CASES = {
    "chess": [
        ("frequent", {"min_count": 1918}),
        ("maximal-frequent", {"min_count": 1918}),
        ("generators", {"min_count": 1918}),
        ("rules", {"min_count": 2238, "min_confidence": 0.95, "max_then": 1}),
        ("rare", {"min_count": 1918, "rare_below": 2238}),
        ("perfectly-rare", {"min_count": 32, "rare_below": 1598}),
        ("with-rare-item", {"min_count": 2238, "rare_below": 2557}),
        ("multi-support", {"min_count": 1918, "beta": 0.9, "combine": "min"}),
        ("multi-support", {"min_count": 1918, "beta": 0.7, "combine": "max"}),
        ("length-support", {"counts_by_size": (3000, 2800, 2600, 2400, 2200, 2000)}),
    ],
    "mushroom": [
        ("frequent", {"min_count": 813}),
        ("maximal-frequent", {"min_count": 407}),
        ("generators", {"min_count": 407}),
        ("perfectly-rare", {"min_count": 9, "rare_below": 407}),
        ("with-rare-item", {"min_count": 2438, "rare_below": 3250}),
        ("sporadic-rules", {"min_count": 9, "rare_below": 407, "min_confidence": 0.8}),
        ("hypercliques", {"min_count": 813, "min_affinity": 0.5}),
        ("confident-rules", {"then": "1", "min_count": 813, "min_confidence": 0.95}),
    ],
    "retail": [
        ("frequent", {"min_count": 9}),
        ("maximal-frequent", {"min_count": 89}),
        ("generators", {"min_count": 89}),
        ("rules", {"min_count": 89, "min_confidence": 0.5, "max_then": 1}),
        ("rare", {"min_count": 9, "rare_below": 89}),
        ("perfectly-rare", {"min_count": 9, "rare_below": 89}),
        ("with-rare-item", {"min_count": 44, "rare_below": 89}),
        ("multi-support", {"min_count": 44, "beta": 0.1, "combine": "min"}),
        ("hypercliques", {"min_count": 9, "min_affinity": 0.3}),
        ("confident-rules", {"then": "39", "min_count": 44, "min_confidence": 0.7}),
    ],
}
SLOW_CASES = {"retail-correlated": [("correlated-rare", {"rare_below": 89, "min_bond": 0.6})]}


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    dataset_name = case.partition("-")[0]
    baskets = [list(map(int, basket)) for basket in datasets.read_baskets(context, dataset_name)]
    stream = read_streams("frequent", baskets, MineConfig(), MiningParameters())[None]
    miners = {
        "pyfim FP-growth": PyfimBaseline(baskets, fim.fpgrowth),
        "pyfim Eclat": PyfimBaseline(baskets, fim.eclat),
    }
    for method, options in (CASES | SLOW_CASES)[case]:
        if method == "correlated-rare":
            baselines = {"Python bitsets": partial(mine_correlated_rare, baskets)}
        else:
            attribute = f"mine_{method.replace('-', '_')}"
            baselines = {name: getattr(miner, attribute) for name, miner in miners.items()}
        yield _measure_method(context, dataset_name, stream, method, options, baselines)


def _measure_method(
    context: BenchmarkContext,
    dataset_name: str,
    stream: WindowedStream,
    method: str,
    options: dict[str, Any],
    baselines: dict[str, Callable[..., list[Any]]],
) -> report.ResultRow:
    parameters = MiningParameters(limit=MAX_RESULTS, **options)
    result_count = sum(map(len, run_stages(method, stream, parameters)))  # Loads the kernels.

    def run_baseline(baseline: Callable[..., list[Any]]) -> None:
        baseline_count = len(baseline(**options))
        if baseline_count != result_count:
            raise RuntimeError(f"{method}: {result_count:,} results, baseline {baseline_count:,}")

    search_seconds, total_seconds, *baseline_times = context.time_interleaved(
        ROUNDS,
        lambda: list(run_stages(method, stream, parameters)),
        lambda: list(run_method(method, stream, parameters)),
        *(partial(run_baseline, baseline) for baseline in baselines.values()),
    )
    baseline_seconds, baseline_name = min(zip(baseline_times, baselines, strict=True))
    arguments = ", ".join(map(str, options.values()))
    workload = f"`mine {method}` ({arguments}), {result_count:,} results: {dataset_name}"
    row = report.compare_speed(workload, search_seconds, baseline_name, baseline_seconds)
    return row.with_note(f"{report.format_duration(total_seconds)} with records")
