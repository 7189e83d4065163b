"""The public and generated datasets that the benchmarks run on."""

import gzip
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import generators
from benchmarks.context import BenchmarkContext
from streamrare.common.arrays import IntArray

CHUNK_SIZE = 100_000
ROUTE_FIELDS = ["carrier", "origin", "dest", "tailnum", "flight", "distance", "hour"]
FLIGHT_FIELDS = [*ROUTE_FIELDS, "dep_delay", "arr_delay", "air_time"]
LABELLED_TABLES = ("bank", "chess_krk", "cmc", "probe", "solar_flare", "u2r")
DESCRIPTIONS = {
    "flights": "ten fields",
    "bank": "ten fields",
    "logins": "ten fields, generated",
    "readings": "ten fields, generated",
    "online_retail": "eight fields",
    "traces": "wide and nested, generated",
    "carts": "sparse baskets, generated",
    "retail": "sparse baskets",
    "groceries": "sparse baskets",
    "mushroom": "dense baskets",
}


class Dataset:
    """An unbounded stream of events. A public dataset repeats from its first row."""

    def __init__(self, context: BenchmarkContext, name: str) -> None:
        self.name = name
        self._directory = context.temp_directory
        self._get_events = _create_event_getter(context, name)

    def __str__(self) -> str:
        return f"{self.name} ({DESCRIPTIONS[self.name]})"

    @property
    def has_ten_fields(self) -> bool:
        """Whether the throughput targets apply."""
        return DESCRIPTIONS[self.name].startswith("ten fields")

    def get_frame(self, count: int, start: int = 0) -> pl.DataFrame:
        """Return `count` events, beginning with event number `start`."""
        return self._get_events(np.arange(start, start + count))

    def iter_frames(
        self, count: int, start: int = 0, chunk_size: int = CHUNK_SIZE
    ) -> Iterator[pl.DataFrame]:
        for offset in range(0, count, chunk_size):
            yield self.get_frame(min(chunk_size, count - offset), start + offset)

    def iter_json_lines(self, count: int, start: int = 0) -> Iterator[bytes]:
        for frame in self.iter_frames(count, start):
            yield from frame.write_ndjson().encode().splitlines()

    def write_jsonl(self, count: int) -> Path:
        path = self._directory / f"{self.name}-{count}.jsonl"
        with path.open("wb") as file:
            for frame in self.iter_frames(count):
                frame.write_ndjson(file)
        return path

    def write_parquet(self, count: int) -> Path:
        path = self._directory / f"{self.name}-{count}.parquet"
        pl.concat(self.iter_frames(count)).write_parquet(path)
        return path


def read_labelled_table(context: BenchmarkContext, name: str) -> pl.DataFrame:
    """Read a table as strings. Its `label` column is "1" for the rare class."""
    return pl.read_csv(context.get_dataset_path(f"labelled/{name}.csv"), infer_schema=False)


def read_baskets(context: BenchmarkContext, name: str) -> list[list[str]]:
    extension, separator = ("csv", ",") if name == "groceries" else ("dat", None)
    with gzip.open(context.get_dataset_path(f"baskets/{name}.{extension}"), "rt") as lines:
        return [line.strip().split(separator) for line in lines]


def read_public_dataset(context: BenchmarkContext, name: str) -> pl.DataFrame:
    """Read a table, or baskets as the single list column `item`."""
    match name:
        case "flights":
            path = context.get_dataset_path("streams/flights.csv")
            return pl.read_csv(path, columns=FLIGHT_FIELDS, null_values="NA")
        case "online_retail":
            path = context.get_dataset_path("streams/online_retail.csv")
            return pl.read_csv(path, infer_schema_length=None)
        case "bank":
            return read_labelled_table(context, name).drop("label")
    return pl.DataFrame({"item": read_baskets(context, name)})


def _create_event_getter(
    context: BenchmarkContext, name: str
) -> Callable[[IntArray], pl.DataFrame]:
    if DESCRIPTIONS[name].endswith("generated"):
        return getattr(generators, f"generate_{name}")
    table = read_public_dataset(context, name)
    return lambda seqs: table[seqs % len(table)]
