"""`streamrare watch` on a file, with default settings, against HalfSpaceTrees.

The time of the file's first tenth is subtracted from that of the whole file, to exclude start-up.
`watch` reads and decodes the file, and may use a second core; the baseline gets dicts, and uses one
core. A public dataset that is too short is repeated. The targets apply to events of ten fields.
"""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks import report
from benchmarks.command_throughput import measure_command_throughput
from benchmarks.context import BenchmarkContext
from benchmarks.datasets import Dataset

TARGETS = {"jsonl": report.Target(20), "parquet": report.Target(30)}


class Case(NamedTuple):
    dataset_name: str
    event_count: int
    format: str = "jsonl"
    rounds: int = 1


CASES = {
    "flights": Case("flights", 1_000_000, rounds=2),
    "parquet": Case("flights", 1_000_000, "parquet", rounds=2),
    "bank": Case("bank", 1_000_000),
    "logins": Case("logins", 500_000),
    "readings": Case("readings", 500_000),
    "online_retail": Case("online_retail", 250_000),
    "traces": Case("traces", 150_000),
    "retail": Case("retail", 300_000),
    "groceries": Case("groceries", 500_000),
    "mushroom": Case("mushroom", 300_000),
}
SLOW_CASES = {
    "carts": Case("carts", 500_000),
    "flights-10m": Case("flights", 10_000_000),
    "logins-10m": Case("logins", 10_000_000),
}


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    dataset_name, event_count, format, rounds = (CASES | SLOW_CASES)[case]
    dataset = Dataset(context, dataset_name)
    write_file = dataset.write_parquet if format == "parquet" else dataset.write_jsonl
    row = measure_command_throughput(context, "watch", dataset, write_file, event_count, rounds)
    yield row._replace(target=TARGETS[format] if dataset.has_ten_fields else None)
