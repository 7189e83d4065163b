"""The default baseline: river's one-hot encoder and HalfSpaceTrees, with default settings."""

from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from typing import Any

from river import anomaly, preprocessing


class TreesBaseline:
    """Scores and then learns `events`, cycling through them.

    Nested events and baskets are flattened in the constructor, outside the timed calls.
    """

    NAME = "HalfSpaceTrees"
    WARM_UP_EVENTS = 500
    """HalfSpaceTrees skips scoring for its first 250 events."""

    def __init__(self, events: Iterable[dict[str, Any]]) -> None:
        self._model = preprocessing.OneHotEncoder(drop_zeros=True) | anomaly.HalfSpaceTrees(seed=0)
        self._events = cycle([dict(_flatten_record(event)) for event in events])
        self.process_events(self.WARM_UP_EVENTS)

    def score_and_learn(self, event: dict[str, Any]) -> None:
        self._model.score_one(event)
        self._model.learn_one(event)

    def process_events(self, count: int) -> None:
        """Score and learn the next `count` events."""
        for event in islice(self._events, count):
            self.score_and_learn(event)


def _flatten_record(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flatten_record(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield from ((f"{prefix}{key}.{element}", True) for element in value)
        elif value is not None:
            yield prefix + key, value
