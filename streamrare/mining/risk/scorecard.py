"""A fitted risk score: its weights, its thresholds, and its metrics on held-out events."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, Self

import msgspec
import numpy as np
from msgspec import Struct

from streamrare.common.errors import InputError
from streamrare.common.records import Batch, Event, Item, Reject
from streamrare.config.parsing import parse_config
from streamrare.config.settings import Settings
from streamrare.encoding.tables.data_frames import to_events
from streamrare.mining.risk.ranking import RocCurve
from streamrare.model.windowed_stream import WindowedStream

SCORE_DECIMALS = 3
BAND_FRACTIONS = (0.01, 0.05, 0.2, 0.5)
"""The top 1% of events are the first band, the rest of the top 5% the second, and so on."""
MAX_SHOWN_WEIGHTS = 10


class TermWeight(Struct, frozen=True):
    """Added to the score of an event with all `items`, as `count` training events have."""

    items: tuple[Item, ...]
    weight: float
    count: int
    positives: int

    @property
    def identity(self) -> tuple[Any, ...]:
        return (self.items,)

    def __str__(self) -> str:
        items = ", ".join(map(str, self.items))
        return f"{self.weight:+.3f}  {items}  ({self.positives:,} of {self.count:,} positive)"


class CutPoint(Struct, frozen=True):
    """A threshold: flag scores of at least `score`. Counts and rates are of held-out events."""

    by: Literal["separation", "budget", "cost"]
    score: float
    flagged: int
    caught: int
    true_positive_rate: float
    false_positive_rate: float

    def __str__(self) -> str:
        return (
            f"by {self.by}: from {self.score:g} up, {self.caught:,} of {self.flagged:,} are"
            f" positive (TPR {self.true_positive_rate:.1%}, FPR {self.false_positive_rate:.1%})"
        )


class ScoreBand(Struct, frozen=True):
    """The held-out events with scores from `lowest` up to the next higher band."""

    lowest: float
    events: int
    positives: int
    rate: float

    def __str__(self) -> str:
        return f"from {self.lowest:g}: {self.positives:,} of {self.events:,} ({self.rate:.1%})"


class RiskScore(Struct, frozen=True, kw_only=True):
    """A scorecard that ranks the events with the item `label` above the others."""

    label: Item
    auc: float
    """Measured on the `held_out` events, which were not used in training."""
    fitted: int
    held_out: int
    held_out_positives: int
    penalty: float
    cuts: tuple[CutPoint, ...]
    bands: tuple[ScoreBand, ...]
    rates_rise: bool
    """Whether no band has a higher rate than the one above it."""
    weights: tuple[TermWeight, ...]
    """In descending order of weight."""
    settings: dict[str, Any]
    """The settings that encode events as in training: bins, masks and derived fields."""
    key_check: str | None = None
    """Identifies the masking key, if any weight has a masked item."""

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Parse the JSON output of `streamrare mine risk-score`, or raise InputError."""
        try:
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError as error:
            raise InputError(f"not the output of `mine risk-score`: {error}") from None

    def apply(self, events: Iterable[Event] | Any) -> list[float]:
        """Return the score of each dict, basket or data frame row in `events`.

        Raises InputError for an invalid event, and ConfigError for a different masking key.
        """
        settings = parse_config(Settings, self.settings | {"window": "all", "exact_values": True})
        stream = WindowedStream(settings, final=True)
        if self.key_check:
            stream.dictionary.masker.key.verify(self.key_check)
        for change in stream.process_batch(Batch(to_events(events))):
            if isinstance(change, Reject):
                raise InputError(str(change))
        stream.apply_settings()
        scores = np.zeros(stream.window.end_seq)
        for weight in self.weights:
            codes = [stream.dictionary.find_code(item) for item in weight.items]
            if min(codes) >= 0:
                scores[stream.window.find_events_with_items(codes)] += weight.weight
        return [round(score, SCORE_DECIMALS) + 0.0 for score in scores.tolist()]

    def cut(self, by: str = "separation") -> float:
        """Return the threshold for the criterion `by`, or infinity if it flags nothing."""
        return next((cut.score for cut in self.cuts if cut.by == by), np.inf)

    @property
    def patterns(self) -> list[TermWeight]:
        """The largest positive weights, which a standing query tracks."""
        return [weight for weight in self.weights[:MAX_SHOWN_WEIGHTS] if weight.weight > 0]

    @property
    def identity(self) -> tuple[Any, ...]:
        return (self.label,)

    @property
    def items(self) -> tuple[Item, ...]:
        return (self.label,)

    def __str__(self) -> str:
        return "\n".join(self.lines)

    @property
    def lines(self) -> list[str]:
        """The text report."""
        weights = list(map(str, self.weights))
        if (omitted_count := len(weights) - 2 * MAX_SHOWN_WEIGHTS) > 1:
            weights[MAX_SHOWN_WEIGHTS:-MAX_SHOWN_WEIGHTS] = [
                f"… and {omitted_count:,} more, which JSON output lists"
            ]
        title = (
            f"Risk of {self.label}: AUC {self.auc:.3f} on {self.held_out:,} held-out events,"
            f" {self.held_out_positives:,} of them positive"
        )
        bands_title = "Rate by band" + ("" if self.rates_rise else ", which does not always rise")
        sections = {"Weights": weights, "Cut points": self.cuts, bands_title: self.bands}
        lines = [title]
        for name, rows in sections.items():
            lines += [f"{name}:", *(f"  {row}" for row in rows)]
        return lines


def find_cut_points(
    curve: RocCurve, alert_budget: float, miss_cost: float | None
) -> Iterator[CutPoint]:
    """Yield the best threshold by each criterion, omitting those that would flag nothing.

    "separation" maximizes TPR − FPR, "budget" flags at most the fraction `alert_budget`, and
    "cost" minimizes `miss_cost` × false negatives + false positives.
    """
    thresholds, true_positives, false_positives = curve
    flagged = true_positives + false_positives

    def build_cut_point(by: Literal["separation", "budget", "cost"], index: int) -> CutPoint:
        rates = (round(float(counts[index] / counts[-1]), 4) for counts in curve[1:])
        counts = int(flagged[index]), int(true_positives[index])
        return CutPoint(by, float(thresholds[index]), *counts, *rates)

    separation = true_positives * false_positives[-1] - false_positives * true_positives[-1]
    yield build_cut_point("separation", int(np.argmax(separation)))
    if count_within_budget := int(np.count_nonzero(flagged / flagged[-1] <= alert_budget)):
        yield build_cut_point("budget", count_within_budget - 1)
    if miss_cost is not None:
        savings = miss_cost * true_positives - false_positives
        if savings.max() > 0:
            yield build_cut_point("cost", int(np.argmax(savings)))


def build_score_bands(curve: RocCurve) -> Iterator[ScoreBand]:
    """Split the events at BAND_FRACTIONS, highest scores first. Tied scores share a band."""
    flagged = curve.true_positives + curve.false_positives
    ends = np.unique(np.searchsorted(flagged, np.array([*BAND_FRACTIONS, 1]) * flagged[-1]))
    for threshold, events, positives in zip(
        curve.thresholds[ends].tolist(),
        np.diff(flagged[ends], prepend=0).tolist(),
        np.diff(curve.true_positives[ends], prepend=0).tolist(),
        strict=True,
    ):
        yield ScoreBand(threshold, events, positives, round(positives / events, 4))
