"""Run code in a subprocess with limits on memory and CPU time."""

import subprocess
import sys
from pathlib import Path

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's RLIMIT_DATA")


def run_script(script, *arguments):
    """Run the Python `script`, which may call `apply_caps`. Return the lines that it prints."""
    prelude = "from tests.capped import apply_caps\n"
    command = [sys.executable, "-c", prelude + script, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert result.returncode == 0, (result.stdout + result.stderr)[-3000:]
    return result.stdout.splitlines()


def apply_caps(mebibytes, cpu_seconds):
    """Allow this process `mebibytes` and `cpu_seconds` beyond what it has used so far."""
    import resource

    data_pages = int(Path("/proc/self/statm").read_text().split()[5])
    usage = resource.getrusage(resource.RUSAGE_SELF)
    limits = {
        resource.RLIMIT_DATA: data_pages * resource.getpagesize() + (mebibytes << 20),
        resource.RLIMIT_CPU: int(usage.ru_utime + usage.ru_stime) + 1 + cpu_seconds,
    }
    for resource_id, limit in limits.items():
        resource.setrlimit(resource_id, (limit, resource.getrlimit(resource_id)[1]))
