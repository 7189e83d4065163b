"""Classify a warning as critical if ordinary days would have one like it less than once."""

import math

from streamrare.common.records import Severity
from streamrare.common.serialization import Stateful
from streamrare.config.units import DAY_SECONDS

WARNING_RATE = 5e-4
"""At sensitivity 1, a finding is a warning if its scaled rate is at most this."""
CRITICAL_MARGIN = 1.5
"""The surprise of a critical alert exceeds the threshold for warnings by at least this."""
CRITICALS_PER_DAY = 0.5
EVENTS_PER_DAY = 1_000_000
"""Replaces a day where events have no time."""
PEAK_RETENTION_DAYS = 14
PEAKS_PER_DAY = 16


class SeverityClassifier(Stateful):
    observed_days: float
    """How long the stream has been monitored, in event time."""
    last_position: tuple[int, float]
    """The seq and the watermark at the last tick."""
    daily_peaks: dict[int, list[float]]
    """By observed day: its highest surprises."""

    def __init__(self, sensitivity: float) -> None:
        self.warning_surprise = -math.log10(WARNING_RATE * sensitivity)
        self.observed_days = 0.0
        self.last_position = 0, -math.inf
        self.daily_peaks = {}

    def advance_time(self, seq: int, watermark: float) -> None:
        last_seq, last_watermark = self.last_position
        if math.isfinite(last_watermark) and math.isfinite(watermark):
            # A pause is not observed time, so a day takes at least ten events.
            elapsed_days = max(watermark - last_watermark, 0) / DAY_SECONDS
            self.observed_days += min(elapsed_days, max(seq - last_seq, 1) / 10)
        else:
            self.observed_days += (seq - last_seq) / EVENTS_PER_DAY
        self.last_position = seq, watermark

    def classify_warning(self, surprise: float) -> Severity:
        """Return the severity of a warning of `surprise`, and record it among the day's peaks."""
        today = int(self.observed_days)
        self.daily_peaks = {
            day: peaks
            for day, peaks in self.daily_peaks.items()
            if day > today - PEAK_RETENTION_DAYS
        }
        past_peaks = [peak for peaks in self.daily_peaks.values() for peak in peaks]
        todays_peaks = sorted([*self.daily_peaks.get(today, []), surprise])
        self.daily_peaks[today] = todays_peaks[-PEAKS_PER_DAY:]
        # Above the highest peak, each further unit of surprise is taken to be ten times rarer.
        excess = max(0, surprise - max(past_peaks, default=self.warning_surprise))
        expected_count = sum(peak >= surprise for peak in past_peaks) + 10**-excess
        is_rare = expected_count <= CRITICALS_PER_DAY * min(self.observed_days, PEAK_RETENTION_DAYS)
        has_margin = surprise >= self.warning_surprise + CRITICAL_MARGIN
        return "critical" if is_rare and has_margin else "warning"
