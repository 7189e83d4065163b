"""The overhead of secret detection, against a monitor in which it is patched out.

The events have nine plain fields, and one more that depends on the case.
"""

import random
import uuid
from collections.abc import Callable, Iterator
from typing import Any
from unittest.mock import patch

from benchmarks import report
from benchmarks.context import BenchmarkContext
from streamrare import Monitor
from streamrare.encoding.masking.batches import BatchMasker
from streamrare.encoding.masking.secret_patterns import is_card_number

EVENT_COUNT = 60_000
ROUNDS = 3
CARD_NUMBERS = [
    text for n in range(200_000) if is_card_number(text := str(4111_1100_0000_0000 + 7919 * n))
]
CASES: dict[str, Callable[[random.Random], dict[str, Any]]] = {
    "nothing": lambda _: {},
    "uuid": lambda rng: {"id": str(uuid.UUID(int=rng.getrandbits(128)))},
    "nested-uuid": lambda rng: {"request": {"id": str(uuid.UUID(int=rng.getrandbits(128)))}},
    "decimal-id": lambda rng: {"id": f"id-{rng.getrandbits(62)}"},
    "url": lambda rng: {"url": f"/search?q=shoes&page={rng.getrandbits(32)}"},
    "card": lambda rng: {"ref": rng.choice(CARD_NUMBERS)},
    "token": lambda rng: {"token": f"t{rng.getrandbits(128):x}"},
}


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    rng = random.Random(0)
    count = context.scale_count(EVENT_COUNT)
    events = [
        {f"f{n}": f"v{rng.randrange(3 + 5 * n)}" for n in range(9)} | CASES[case](rng)
        for _ in range(count)
    ]

    def run_monitor() -> None:
        Monitor().update(events)

    def run_without_masking() -> None:
        with patch.object(BatchMasker, "mask_items", lambda _, items: items):
            run_monitor()

    run_monitor()  # Loads the kernels.
    seconds, baseline_seconds = context.time_interleaved(ROUNDS, run_monitor, run_without_masking)
    workload = f"Time per event with masking: {case}"
    yield report.compare_cost(workload, seconds / count, "without", baseline_seconds / count)
