"""Runs streamrare and functions in child processes, and measures their memory."""

import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

# A child inherits its parent's peak RSS, so a small intermediate process starts the command.
WRAPPER_SCRIPT = """
import os, subprocess, sys
process = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE)
line_count = sum(1 for _ in process.stdout)
_, status, usage = os.wait4(process.pid, 0)
print(line_count, 1024 * usage.ru_maxrss)
sys.exit(status != 0)
"""


class CommandResult(NamedTuple):
    output_line_count: int
    peak_bytes: int
    """The peak RSS of the command's largest process."""


class MemoryUsage(NamedTuple):
    resident_bytes: int
    peak_bytes: int


def build_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "streamrare", *map(str, arguments)]


def run_command(argv: list[str]) -> str:
    """Return the standard output of `argv`. Raise RuntimeError if it fails."""
    result = subprocess.run(argv, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"command exited with {result.returncode}: {result.stderr[-300:]}")
    return result.stdout


def run_streamrare(*arguments: object) -> CommandResult:
    """Run a streamrare command to completion."""
    output = run_command([sys.executable, "-S", "-c", WRAPPER_SCRIPT, *build_command(*arguments)])
    return CommandResult(*map(int, output.split()))


@contextmanager
def start_daemon(
    *arguments: object, stderr: int = subprocess.DEVNULL
) -> Iterator[subprocess.Popen[str]]:
    """Start a streamrare command, and terminate it when the context exits."""
    argv = build_command(*arguments)
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=stderr, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def create_process_executor() -> ProcessPoolExecutor:
    """Create an executor with one spawned process, which shares no memory with this one."""
    return ProcessPoolExecutor(1, get_context("spawn"))


def call_in_new_process[T](function: Callable[..., T], *arguments: object) -> T:
    with create_process_executor() as executor:
        return executor.submit(function, *arguments).result()


def get_memory_usage() -> MemoryUsage:
    """Return the current and peak RSS of this process. Linux only."""
    kibibytes = dict(re.findall(r"(Vm\w+):\s+(\d+)", Path("/proc/self/status").read_text()))
    return MemoryUsage(1024 * int(kibibytes["VmRSS"]), 1024 * int(kibibytes["VmHWM"]))
