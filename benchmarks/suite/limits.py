"""The cost of extreme input for a monitor with default settings, against ordinary payments.

Each case runs in a new process, on dicts in batches of 2,000. docs/limits.md describes the cases.
"""

import logging
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from benchmarks import report
from benchmarks.context import BenchmarkContext
from benchmarks.processes import call_in_new_process, get_memory_usage
from streamrare import Monitor

BATCH_SIZE = 2000
DERIVED_FIELDS = {
    "recent": {"take": "count", "by": "card", "over": "1h"},
    "spent": {"take": "sum", "of": "amount", "by": "card", "over": "1h"},
    "hour": {"take": "hour", "time_zone": "Europe/Oslo"},
}


class Case(NamedTuple):
    event_count: int
    generate_event: Callable[[random.Random, int], Any]
    options: dict[str, Any] | None = None


def generate_payment(rng: random.Random, seq: int) -> dict[str, Any]:
    card = rng.randrange(50_000)
    amount = rng.randrange(20_000) / 100
    return {"at": 1.8e9 + seq / 10, "card": f"c{card}", "bank": f"b{card % 40}", "amount": amount}


CASES = {
    "ordinary": Case(200_000, generate_payment, {"time_field": "at"}),
    "derived": Case(200_000, generate_payment, {"time_field": "at", "derived": DERIVED_FIELDS}),
    "300-fields": Case(
        20_000, lambda rng, _: {f"f{n}": f"v{rng.randrange(2 + n % 7)}" for n in range(300)}
    ),
    "500-items-sparse": Case(10_000, lambda rng, _: rng.sample(range(100_000), 500)),
    "500-items-dense": Case(10_000, lambda rng, _: rng.sample(range(1000), 500)),
    "distinct": Case(10_000_000, lambda rng, seq: {"id": f"e{seq}", "op": rng.randrange(9)}),
    "distinct-entities": Case(
        3_000_000, lambda _, seq: {"user": f"u{seq // 2}", "home": f"h{seq // 2 % 40}"}
    ),
    "map": Case(60_000, lambda rng, seq: {"op": rng.randrange(9), "scores": {f"u{seq}": 1}}),
    "updates": Case(
        450_000,
        lambda rng, seq: {"id": seq and rng.randrange(1, 10_000), "note": f"n{seq}"},
        {"key": "id", "window": "all"},
    ),
}


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    seconds, note = call_in_new_process(_measure_monitor, context, case)
    workload = f"Time per event, {context.scale_count(CASES[case].event_count):,} events: {case}"
    if case == "ordinary":
        yield report.ResultRow(workload, report.format_duration(seconds)).with_note(note)
    else:
        baseline_seconds, _ = call_in_new_process(_measure_monitor, context, "ordinary")
        yield report.compare_cost(workload, seconds, "ordinary", baseline_seconds).with_note(note)


def _measure_monitor(context: BenchmarkContext, case_name: str) -> tuple[float, str]:
    """Return the seconds per event, and a note on memory and on the limits reached."""
    logging.disable()
    event_count, generate_event, options = CASES[case_name]
    event_count = context.scale_count(event_count)
    options = options or {}
    rng = random.Random(0)
    Monitor(**options).update([generate_event(rng, seq) for seq in range(300)])  # Loads kernels.
    monitor = Monitor(**options)
    seconds = 0.0
    for start in range(0, event_count, BATCH_SIZE):
        seqs = range(start, min(event_count, start + BATCH_SIZE))
        seconds += context.time_call(monitor.update, [generate_event(rng, seq) for seq in seqs])
    peak = report.format_mebibytes(get_memory_usage().peak_bytes)
    note = f"estimated {report.format_mebibytes(monitor.memory)}, peak {peak}"
    if limits := [limit for limit, count in monitor.model.limit_counts.items() if count]:
        note += f"; limits reached: {', '.join(limits)}"
    return seconds / event_count, note
