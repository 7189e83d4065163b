"""Runs the cases of one benchmark. An error in one case does not stop the others."""

import sys
import tempfile
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from benchmarks.context import BenchmarkContext, MissingPrerequisiteError
from benchmarks.report import ErrorRow


def run_benchmark(context: BenchmarkContext, name: str, case: str, include_slow: bool) -> None:
    """Print the rows of `case`, or of all cases if it is empty. Exit with 1 if any failed."""
    errors: list[ErrorRow] = []
    start_time = time.monotonic()
    with _report_errors(name, errors):
        benchmark = import_module(f"benchmarks.suite.{name}")
        all_cases = [*benchmark.CASES, *getattr(benchmark, "SLOW_CASES", ())]
        if case and case not in all_cases:
            raise LookupError(f"unknown case {case}; expected one of {', '.join(all_cases)}")
        default_cases = all_cases if include_slow else benchmark.CASES
        for case_name in [case] if case else default_cases:
            with (
                _report_errors(f"{name}:{case_name}", errors),
                tempfile.TemporaryDirectory() as directory,
            ):
                case_context = replace(context, temp_directory=Path(directory))
                for row in benchmark.run_case(case_context, case_name):
                    print(row, flush=True)
    if not sys.stdout.isatty():  # On a terminal, this line would split the table.
        print(f"{name} took {time.monotonic() - start_time:.0f} s", file=sys.stderr)
    sys.exit(any(error.is_failure for error in errors))


@contextmanager
def _report_errors(workload: str, errors: list[ErrorRow]) -> Iterator[None]:
    """Print an exception as a row and append it to `errors`, instead of propagating it."""
    try:
        yield
        return
    except (MissingPrerequisiteError, ModuleNotFoundError) as error:
        # A missing baseline is a skip, but a missing module of this project is a defect.
        package = (getattr(error, "name", None) or "").partition(".")[0]
        is_failure = package in ("streamrare", "benchmarks", "tests")
        errors.append(ErrorRow(workload, str(error), is_failure))
    except Exception as error:
        traceback.print_exc()
        errors.append(ErrorRow(workload, f"{type(error).__name__}: {error}", is_failure=True))
    print(errors[-1], flush=True)
