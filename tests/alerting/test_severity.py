import random

import pytest

from streamrare.alerting.severity import DAY_SECONDS, SeverityClassifier


@pytest.mark.parametrize("per_second", [5, 20_000])
def test_ordinary_days_bring_about_one_critical_at_most(per_second):
    rng, classifier, days = random.Random(0), SeverityClassifier(1.0), 6
    critical_count = 0
    for seq in range(0, int(days * DAY_SECONDS * per_second), 10_000 * (1 + per_second // 1000)):
        classifier.advance_time(seq, seq / per_second)
        critical_count += (
            classifier.classify_warning(classifier.warning_surprise + rng.expovariate(2.3))
            == "critical"
        )
    assert critical_count <= days
    assert classifier.classify_warning(classifier.warning_surprise + 7) == "critical"
