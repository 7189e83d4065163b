"""Whole commands on 100 events, with the kernels compiled, against `python -c "import numba"`."""

import sys
from collections.abc import Iterator
from functools import partial

from benchmarks import report
from benchmarks.context import BenchmarkContext
from benchmarks.datasets import Dataset
from benchmarks.processes import build_command, run_command

EVENT_COUNT = 100
ROUNDS = 3
TARGETS = {"watch": report.Target(3, is_upper_bound=True)}
CASES = {"watch": ["watch"], "score": ["score"], "mine": ["mine", "dependencies"], "help": []}


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    if arguments := CASES[case]:
        workload = f"Start-up, `{' '.join(arguments)}` on {EVENT_COUNT} events of ten fields"
        command = build_command(*arguments, Dataset(context, "logins").write_jsonl(EVENT_COUNT))
    else:
        workload = "Start-up, `--help`"
        command = build_command("--help")
    run_command(command)  # Compiles the kernels.
    seconds, import_seconds = context.time_interleaved(
        ROUNDS,
        partial(run_command, command),
        partial(run_command, [sys.executable, "-c", "import numba"]),
    )
    target = TARGETS.get(case)
    yield report.compare_cost(workload, seconds, "importing numba", import_seconds, target)
