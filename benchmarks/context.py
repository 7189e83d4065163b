"""The input of a benchmark case: its datasets, a temporary directory and a timer."""

import resource
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean


class MissingPrerequisiteError(Exception):
    """A dataset or program that a case needs is not on this machine."""


@dataclass(frozen=True)
class BenchmarkContext:
    data_directory: Path
    scale: float = 1.0
    use_cpu_time: bool = False
    temp_directory: Path = Path()

    def get_dataset_path(self, name: str) -> Path:
        """Return the path of the gzipped dataset `name`, or raise MissingPrerequisiteError."""
        path = self.data_directory / f"{name}.gz"
        if not path.is_file():
            raise MissingPrerequisiteError(f"DATA has no {name}.gz")
        return path

    def scale_count(self, count: int) -> int:
        """Multiply `count` by `--scale`. The result is at least 1."""
        return max(1, round(count * self.scale))

    def get_time(self) -> float:
        """Return elapsed seconds, or the CPU seconds of this process and its exited children."""
        if not self.use_cpu_time:
            return time.perf_counter()
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    def time_call(self, function: Callable[..., object], *arguments: object) -> float:
        """Return the seconds that `function(*arguments)` takes."""
        start_time = self.get_time()
        function(*arguments)
        return self.get_time() - start_time

    def time_interleaved(self, rounds: int, *functions: Callable[[], object]) -> list[float]:
        """Return each function's mean seconds. Interleaving cancels drift in machine speed."""
        times = [[self.time_call(function) for function in functions] for _ in range(rounds)]
        return [fmean(column) for column in zip(*times, strict=True)]
