"""The benchmarks' result table, including the rows of skipped and failed cases."""

import subprocess
import sys
from pathlib import Path

from benchmarks import report


def split_cells(row):
    return [cell.strip() for cell in str(row).split("|")[1:-1]]


def run_benchmarks(data_directory, *names):
    command = [sys.executable, "-m", "benchmarks", data_directory, *names]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    return result.returncode, [split_cells(line) for line in result.stdout.splitlines()[4:]]


def test_ratio_is_checked_against_a_lower_or_upper_bound():
    fast = report.compare_rates("work", 123_456, "base", 6000, report.Target(20))
    assert split_cells(fast) == ["work", "123,000/s", "base: 6,000/s", "20.6x", "≥ 20x", "yes"]
    slow = report.compare_cost("work", 0.004, "base", 0.001, report.Target(3, is_upper_bound=True))
    assert split_cells(slow)[1:] == ["4.00 ms", "base: 1.00 ms", "4.00x", "≤ 3x", "**no**"]
    assert split_cells(report.compare_speed("work", 0.004, "base", 0.001))[3:] == ["0.250x", "", ""]


def test_skipped_or_failed_case_does_not_stop_later_cases(tmp_path):
    status, rows = run_benchmarks(tmp_path, "formats", "startup:none", "startup:help")
    skipped, failed, measured = rows
    assert (skipped[1], skipped[-1]) == ("DATA has no streams/flights.csv.gz", "not run")
    assert (failed[-1], status) == ("**failed**", 1)
    assert "--help" in measured[0]
    assert measured[3].endswith("x")
