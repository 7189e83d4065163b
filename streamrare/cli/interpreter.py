"""Process-wide interpreter settings, which the commands apply and the library must not."""

import gc
import sys


def tune_interpreter() -> None:
    """Tune garbage collection and thread switching, and import numba."""
    # Events hold no cycles, but allocating them triggers collections that walk the whole model.
    # The Kafka client does leave cycles, and freeing many more at once would be a long pause.
    gc.set_threshold(10_000, 50, 100)
    # A sink's thread waits this long for the GIL at each step of a delivery.
    sys.setswitchinterval(0.001)

    _initialize_numba()
    gc.freeze()


def _initialize_numba() -> None:
    """Load a first kernel with scipy.linalg hidden, which saves a sixth of the start-up time.

    numba would import it only to find out whether `np.correlate` can use BLAS. No kernel calls it.
    """
    import numpy as np

    from streamrare.common.jit import bisect_left

    if "scipy.linalg" not in sys.modules:
        sys.modules["scipy.linalg"] = None  # type: ignore[assignment]
        try:
            bisect_left(np.zeros(0, np.int64), 0)
        finally:
            del sys.modules["scipy.linalg"]
