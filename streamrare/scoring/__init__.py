"""An anomaly score for each event, relative to the window before it. See docs/scoring.md."""

from streamrare.scoring.scorer import Score, Scorer

__all__ = ["Score", "Scorer"]
