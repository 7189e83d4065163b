"""A synthetic payment stream with injected incidents."""

from collections.abc import Iterator
from random import Random

from streamrare.demo.incidents import (
    BAD_RELEASE_SEQS,
    EVENTS_PER_CYCLE,
    INJECTED_INCIDENTS,
    generate_cycle,
)
from streamrare.demo.population import COUNTRIES
from streamrare.demo.traffic import START_TIME, Payment, PaymentGenerator

__all__ = [
    "BAD_RELEASE_SEQS",
    "COUNTRIES",
    "EVENTS_PER_CYCLE",
    "INJECTED_INCIDENTS",
    "START_TIME",
    "generate_payments",
]


def generate_payments(seed: int = 0, *, endless: bool = False) -> Iterator[Payment]:
    """Yield one cycle of payments, about four days. If `endless`, keep generating cycles."""
    generator = PaymentGenerator(Random(seed))
    yield from generate_cycle(generator)
    while endless:
        yield from generate_cycle(generator)
