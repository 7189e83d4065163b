"""The cost of reading each format into an encoded batch, after which all formats share one path.

A child process decodes a large file, so this benchmark always measures CPU time.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import fastavro
import polars as pl

from benchmarks import report
from benchmarks.context import BenchmarkContext
from benchmarks.datasets import Dataset
from streamrare.encoding.batch_encoder import BatchEncoder
from streamrare.sources import open_source

EVENT_COUNT = 200_000
ROUNDS = 2
FORMATS = ("jsonl", "json", "csv", "parquet", "avro", "debezium")
CASES = ("flights",)
SLOW_CASES = ("logins",)


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    dataset = Dataset(context, case)
    count = context.scale_count(EVENT_COUNT)
    _write_files(context.temp_directory, dataset.get_frame(count))
    readers = [partial(_read_file, context.temp_directory / format) for format in FORMATS]
    for reader in readers:
        reader()  # Imports the format's library.
    jsonl_seconds, *times = replace(context, use_cpu_time=True).time_interleaved(ROUNDS, *readers)
    for format, seconds in zip(FORMATS[1:], times, strict=True):
        workload = f"Reading an event of {format}: {dataset}"
        yield report.compare_cost(workload, seconds / count, "JSON Lines", jsonl_seconds / count)


def _write_files(directory: Path, frame: pl.DataFrame) -> None:
    """Write `frame` in every format, to a file named after the format."""
    frame.write_ndjson(directory / "jsonl")
    frame.write_json(directory / "json")
    frame.write_csv(directory / "csv")
    frame.write_parquet(directory / "parquet")
    frame.select(op=pl.lit("c"), after=pl.struct(pl.all())).write_ndjson(directory / "debezium")
    fields = [{"name": name, "type": ["null", "long", "string"]} for name in frame.columns]
    with (directory / "avro").open("wb") as file:
        schema = {"type": "record", "name": "Event", "fields": fields}
        fastavro.writer(file, schema, frame.iter_rows(named=True))


def _read_file(path: Path) -> None:
    encoder = BatchEncoder()
    with open_source(str(path), format=path.name) as source:
        for batch in source:
            encoder.encode(batch.events)
