"""The rows of the result table, formatted as Markdown."""

import math
from typing import NamedTuple

HEADER = "| Workload | streamrare | Baseline | Ratio | Target | Met |\n|---|--:|--:|--:|--:|---|"


class Target(NamedTuple):
    """A lower or upper bound on a ratio."""

    bound: float
    is_upper_bound: bool = False

    def is_met(self, ratio: float) -> bool:
        return ratio <= self.bound if self.is_upper_bound else ratio >= self.bound

    def __str__(self) -> str:
        return f"{'≤' if self.is_upper_bound else '≥'} {self.bound:g}x"


class ResultRow(NamedTuple):
    """A formatted measurement of streamrare, and optionally of a baseline."""

    workload: str
    result: str
    baseline_result: str = ""
    ratio: float | None = None
    target: Target | None = None

    def with_note(self, note: str) -> ResultRow:
        return self._replace(result=f"{self.result}; {note}")

    def __str__(self) -> str:
        ratio = verdict = ""
        if self.ratio is not None:
            ratio = f"{format_number(self.ratio)}x"
            if self.target is not None:
                verdict = "yes" if self.target.is_met(self.ratio) else "**no**"
        cells = self.workload, self.result, self.baseline_result, ratio, self.target or "", verdict
        return _format_row(*cells)


class ErrorRow(NamedTuple):
    """Replaces the rows of a case that failed or was skipped."""

    workload: str
    reason: str
    is_failure: bool

    def __str__(self) -> str:
        verdict = "**failed**" if self.is_failure else "not run"
        return _format_row(self.workload, self.reason, "", "", "", verdict)


def compare_rates(
    workload: str, rate: float, baseline: str, baseline_rate: float, target: Target | None = None
) -> ResultRow:
    """Build a row from events per second. The ratio is `rate / baseline_rate`."""
    results = f"{format_number(rate)}/s", f"{baseline}: {format_number(baseline_rate)}/s"
    return ResultRow(workload, *results, rate / baseline_rate, target)


def compare_speed(
    workload: str,
    seconds: float,
    baseline: str,
    baseline_seconds: float,
    target: Target | None = None,
) -> ResultRow:
    """Build a row from durations. The ratio is the speedup, `baseline_seconds / seconds`."""
    results = format_duration(seconds), f"{baseline}: {format_duration(baseline_seconds)}"
    return ResultRow(workload, *results, baseline_seconds / seconds, target)


def compare_cost(
    workload: str,
    seconds: float,
    baseline: str,
    baseline_seconds: float,
    target: Target | None = None,
) -> ResultRow:
    """Build a row from durations. The ratio is the slowdown, `seconds / baseline_seconds`."""
    row = compare_speed(f"{workload} (cost)", seconds, baseline, baseline_seconds, target)
    return row._replace(ratio=seconds / baseline_seconds)


def format_number(value: float) -> str:
    """Round to three significant digits, which exceeds the precision of every measurement."""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{round(value, decimals):,.{max(decimals, 0)}f}"


def format_duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{format_number(seconds)} s"
    if seconds >= 1e-3:
        return f"{format_number(seconds * 1e3)} ms"
    return f"{format_number(seconds * 1e6)} µs"


def format_mebibytes(byte_count: float) -> str:
    return f"{byte_count / 2**20:,.0f} MiB"


def _format_row(*cells: object) -> str:
    escaped = (" ".join(str(cell).split()).replace("|", r"\|") for cell in cells)
    return f"| {' | '.join(escaped)} |"
