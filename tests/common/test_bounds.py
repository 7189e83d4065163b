"""`make test` sets NUMBA_BOUNDSCHECK, so that an index error in a kernel fails a test."""

import os
import subprocess
import sys

SCRIPT = """
import numpy as np
from streamrare.common.jit import allocating_kernel, kernel

@kernel
def read_element(values, index):
    return values[index]

@allocating_kernel
def read_through_kernel(values, index):
    return read_element(values, index)

# The view keeps an unchecked read inside allocated memory.
for read in read_element, read_through_kernel:
    try:
        print(read(np.arange(8)[:2], 5))
    except IndexError:
        print("IndexError")
"""


def test_an_index_out_of_bounds_raises_although_unchecked_code_is_cached(tmp_path):
    (script := tmp_path / "kernels.py").write_text(SCRIPT)
    for setting, expected in ("0", ["5", "5"]), ("1", ["IndexError", "IndexError"]):
        environment = os.environ | {"NUMBA_BOUNDSCHECK": setting, "NUMBA_CACHE_DIR": str(tmp_path)}
        output = subprocess.check_output([sys.executable, script], env=environment, text=True)
        assert output.split() == expected
