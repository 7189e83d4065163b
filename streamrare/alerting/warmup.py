"""The number of events for which a new monitor is certain to raise no alert."""

from streamrare.config.settings import Settings
from streamrare.detectors.registry import CHECK_DETECTORS, FAMILIES

MIN_PRIOR_COUNT = 0.158
"""The lowest count that the rate estimator's priors give to a finding, however strong."""
MAX_SILENT_EVENTS = 1000


def count_silent_events(settings: Settings) -> int:
    """Return how many first events raise nothing under `settings`, whatever they contain."""
    has_checks = any(getattr(settings, setting) for setting, _ in CHECK_DETECTORS.values())
    if has_checks or settings.dependencies or settings.basket_by or settings.min_severity == "info":
        return 0
    max_rate = max(family.allowed_rate for family in FAMILIES.values() if family.min_strength > 0)
    return min(MAX_SILENT_EVENTS, int(MIN_PRIOR_COUNT / (max_rate * settings.sensitivity)))
