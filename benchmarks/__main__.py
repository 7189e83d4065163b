"""The command line of the benchmarks."""

import os
import platform
from multiprocessing import get_context
from pathlib import Path

import click

from benchmarks import report
from benchmarks.context import BenchmarkContext
from benchmarks.runner import run_benchmark
from benchmarks.suite import DEFAULT_BENCHMARKS, OPTIONAL_BENCHMARKS


def _format_help_section(title: str, descriptions: dict[str, str]) -> str:
    return "\n".join(["\b", title, *(f"  {name:14}{text}" for name, text in descriptions.items())])


@click.command(
    epilog=_format_help_section("By default:", DEFAULT_BENCHMARKS)
    + "\n\n"
    + _format_help_section("By name:", OPTIONAL_BENCHMARKS)
)
@click.argument("data", type=click.Path(path_type=Path, resolve_path=True))
@click.argument("names", nargs=-1, metavar="[NAME[:CASE]]...")
@click.option("--all", "include_slow", is_flag=True, help="Include the slow benchmarks and cases.")
@click.option("--cpu-time", is_flag=True, help="Measure CPU time where a benchmark supports it.")
@click.option(
    "--scale",
    type=click.FloatRange(0, min_open=True),
    default=1.0,
    help="Multiply the event counts. Targets apply to scale 1.",
)
def main(
    data: Path, names: tuple[str, ...], include_slow: bool, cpu_time: bool, scale: float
) -> None:
    """Print a Markdown table of ratios against baselines, one row at a time.

    DATA is the directory of the public datasets that docs/benchmarks.md lists. A case whose
    dataset, baseline or server is missing is reported as not run. The exit status is 1 if a case
    failed.
    """
    all_benchmarks = DEFAULT_BENCHMARKS | OPTIONAL_BENCHMARKS
    selectors = names or (all_benchmarks if include_slow else DEFAULT_BENCHMARKS)
    selected = [selector.partition(":")[::2] for selector in selectors]
    if unknown := [name for name, _ in selected if name not in all_benchmarks]:
        raise click.UsageError(f"unknown benchmark {unknown[0]}; --help lists the benchmarks")
    machine = f"{os.cpu_count()} cores, Python {platform.python_version()}"
    print(f"{machine}, {'CPU' if cpu_time else 'elapsed'} time, scale {scale:g}.\n")
    print(report.HEADER, flush=True)
    context = BenchmarkContext(data, scale, cpu_time)
    has_failed = False
    for name, case in selected:
        # One process per benchmark isolates its memory, its interpreter settings and any crash.
        arguments = context, name, case, include_slow
        process = get_context("spawn").Process(target=run_benchmark, args=arguments)
        process.start()
        process.join()
        status = process.exitcode or 0
        if status < 0:
            reason = f"terminated by signal {-status}"
            print(report.ErrorRow(name, reason, is_failure=True), flush=True)
        has_failed |= status != 0
    raise SystemExit(has_failed)


if __name__ == "__main__":
    main()
