"""The anomaly score as a river estimator."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from river.base import AnomalyDetector

from streamrare.common.arrays import FloatArray
from streamrare.common.errors import InputError
from streamrare.common.records import Batch, Event
from streamrare.config.parsing import parse_config
from streamrare.config.settings import Settings
from streamrare.encoding.tables.data_frames import to_events
from streamrare.scoring import Scorer

DEFAULT_SETTINGS = Settings()


class RareDetector(AnomalyDetector):
    """Scores events by how improbable their values are, jointly, in a sliding window.

    It takes raw events: text, numbers, nested records, arrays or baskets, with no encoding or
    scaling. 0 is typical, and higher is more anomalous. The parameters are the settings of the
    same names; `fields` and `dependencies` have the structure of the config file.

    >>> detector = RareDetector(window=10_000)
    >>> countries = {"411111": "US", "522222": "NO", "633333": "RO"}
    >>> detector.learn_many([{"bin": b, "country": c} for b, c in countries.items()] * 200)
    >>> detector.score_one({"bin": "411111", "country": "US"}) < 1
    True
    >>> detector.score_one({"bin": "411111", "country": "RO"}) > 10
    True
    """

    def __init__(
        self,
        *,
        window: int | str = DEFAULT_SETTINGS.window,
        slide: int | str | None = None,
        min_strength: float = DEFAULT_SETTINGS.min_strength,
        exact_values: bool = False,
        time_field: str | None = None,
        key: str | None = None,
        fields: Mapping[str, Mapping[str, Any]] | None = None,
        dependencies: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self.window = window
        self.slide = slide
        self.min_strength = min_strength
        self.exact_values = exact_values
        self.time_field = time_field
        self.key = key
        self.fields = fields
        self.dependencies = dependencies
        options = {name: value for name, value in vars(self).items() if value is not None}
        self._scorer = Scorer(parse_config(Settings, options))

    def learn_one(self, x: Event) -> None:
        """Learn the event `x`. Raises InputError if it is invalid."""
        self._scorer.learn(x)

    def score_one(self, x: Event) -> float:
        """Score the event `x` without learning it. Raises InputError if it is invalid."""
        return self._scorer.score(x)

    def learn_many(self, X: Iterable[Event] | Any) -> None:  # noqa: N803 (river's name)
        """Learn the valid events of a data frame or list, then raise InputError for any other."""
        _, rejects = self._scorer.process(Batch(to_events(X)))
        if rejects:
            raise InputError(str(rejects[0]))

    def score_many(self, X: Iterable[Event] | Any) -> FloatArray:  # noqa: N803
        """Score each event of a data frame or list, without learning any."""
        return np.fromiter(map(self._scorer.score, to_events(X)), float)
