import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
PRINT_CACHE_KEY = "from streamrare.common import jit_cache; print(jit_cache.CACHE_KEY)"
PROGRAM = """
import sys
import numpy as np
from streamrare.common.jit import ensure_capacity

print("ready", flush=True)
sys.stdin.read()
grown = ensure_capacity(np.zeros(2), 3)
print(len(grown), len(ensure_capacity.stats.cache_misses))
"""


def test_the_cache_key_is_the_same_in_another_process():
    command = [sys.executable, "-c", PRINT_CACHE_KEY]
    first, second = (
        subprocess.check_output(command, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second != b""


def test_concurrent_processes_compile_once_and_log_it(tmp_path):
    def start_process():
        return subprocess.Popen(
            [sys.executable, "-c", PROGRAM],
            cwd=ROOT,
            env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
            text=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
        )

    with start_process() as first, start_process() as second, start_process() as later:
        assert {process.stdout.readline() for process in (first, second, later)} == {"ready\n"}
        first.stdin.close()
        second.stdin.close()
        assert sorted(process.stdout.read() for process in (first, second)) == [
            "6 0\n",
            "6 1\n",
        ]
        assert "compiling for this machine" in first.stderr.read() + second.stderr.read()
        assert later.communicate() == ("6 0\n", "")


def test_a_command_starts_without_importing_scipy_linalg_and_can_import_it_later():
    script = """
import sys
from streamrare.cli.interpreter import tune_interpreter

tune_interpreter()
print("scipy.linalg" in sys.modules)
import scipy.linalg
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True) == "False\n"
