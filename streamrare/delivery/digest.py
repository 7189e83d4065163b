"""Digests: single messages that summarize many alerts."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from streamrare.common.records import SEVERITIES, Alert, Kind, Severity

QUOTED_ALERT_COUNT = 5
MAX_DIGEST_BYTES = 512 << 10
"""The limit on a digest's alerts as JSON. It keeps a message under the usual 1 MB of proxies."""


class DigestCount(Struct, frozen=True, forbid_unknown_fields=True):
    """The number of alerts with one severity and kind."""

    severity: Severity
    kind: Kind
    count: int


class Digest(Struct, frozen=True, kw_only=True):
    """A message that counts and contains its alerts. Its text quotes only `top`."""

    id: str
    kind: Literal["digest"] = "digest"
    severity: Severity
    message: str
    count: int
    tallies: tuple[DigestCount, ...]
    top: tuple[Alert, ...]
    alerts: tuple[Alert, ...]
    """All alerts, ordered by `seq`."""


def build_digest_from_counts(
    counts: Sequence[DigestCount], ranked_alerts: Sequence[Alert], id_seed: str, cause: str
) -> Digest:
    """Return a digest of `ranked_alerts`, which are in descending order of priority.

    Its id depends only on `id_seed` and `counts`, so a resend has the same id. Its message gives
    `cause` as the reason for the digest.
    """
    counts = sorted(counts, key=lambda entry: (-SEVERITIES.index(entry.severity), -entry.count))
    count = sum(entry.count for entry in counts)
    noun = "alert" if count == 1 else "alerts"
    breakdown = ", ".join(f"{entry.count:,} {entry.severity} {entry.kind}" for entry in counts)
    return Digest(
        id=hashlib.sha256(f"{id_seed} {breakdown}".encode()).hexdigest()[:32],
        severity=counts[0].severity,
        message=f"{count:,} {noun} {cause}: {breakdown}",
        count=count,
        tallies=tuple(counts),
        top=tuple(ranked_alerts[:QUOTED_ALERT_COUNT]),
        alerts=tuple(sorted(ranked_alerts, key=lambda alert: alert.seq)),
    )


def build_digest(alerts: Sequence[Alert], cause: str) -> Digest:
    """Return a digest of exactly `alerts`, whose message gives `cause` as the reason for it."""
    counter = Counter((alert.severity, alert.kind) for alert in alerts)
    counts = [DigestCount(*key, count) for key, count in counter.items()]
    alert_ids = " ".join(alert.id for alert in alerts)
    return build_digest_from_counts(
        counts, sorted(alerts, key=get_priority, reverse=True), alert_ids, cause
    )


def get_priority(alert: Alert) -> tuple[int, float]:
    """Return a sort key that is highest for the most severe and surprising `alert`."""
    return SEVERITIES.index(alert.severity), alert.surprise
