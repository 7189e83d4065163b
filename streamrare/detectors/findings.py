"""What detectors yield. Findings are numerous, so their content is built only on demand."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streamrare.common.arrays import FloatArray, IntArray
from streamrare.common.hashing import compute_hash
from streamrare.common.jit import kernel
from streamrare.common.records import Item, Kind, Severity
from streamrare.detectors.hashes import compute_unordered_hash
from streamrare.model.dependencies.candidates import CandidateDependency

MAX_MENTIONS = 2
PERIOD_EVENTS = 1000
"""The detectors of `change` compare periods of this many events."""

type SuppressionReason = Literal[
    "warm-up",
    "routine",
    "seen before",
    "same cause",
    "repeat",
    "flood",
    "explained",
    "history",
    "unwatched",
]


@dataclass(frozen=True, kw_only=True)
class FindingFamily:
    """A class of findings that share a budget of warnings."""

    label: str
    """Shown in summaries, and hashed into stored state and fingerprints."""
    priority: int
    """Unique. Of several findings on one event, the lowest priority number becomes the alert."""
    allowance: float
    """The findings in 10,000 events that still count as rare: less if many arise by chance."""
    min_strength: float
    """The strength below which a finding is no warning at the default sensitivity."""

    @property
    def allowed_rate(self) -> float:
        return self.allowance / 10_000

    @cached_property
    def label_hash(self) -> int:
        return compute_hash(self.label)


class AlertContent(NamedTuple):
    """The parts of an alert that its detector provides."""

    kind: Kind
    message: str
    items: tuple[Item, ...]
    evidence: dict[str, Any]
    fields: tuple[str, ...]
    """The fields that the finding is about, which name its shape in summaries."""
    deduplication_keys: tuple[int, ...] = ()
    """Hashes of its subjects. A later finding that shares one is a duplicate."""

    def add_mention(
        self, other: AlertContent, dependencies: Iterable[CandidateDependency]
    ) -> AlertContent:
        """Return this content with `other`, of the same event, appended after "Also".

        `other` is left out if its fields are already covered, or related by `dependencies`.
        """
        mentions = self.evidence.get("also", [])
        covered = {*self.fields, *(item.field for mention in mentions for item in mention["items"])}
        pairs = [d.fields for d in dependencies if len(d.fields) == 2 and covered & set(d.fields)]
        if covered.union(*pairs).intersection(other.fields) or len(mentions) == MAX_MENTIONS:
            return self
        mention = {"kind": other.kind, "message": other.message, "items": other.items}
        evidence = self.evidence | {"also": [*mentions, mention | {"evidence": other.evidence}]}
        return self._replace(message=f"{self.message}. Also, {other.message}", evidence=evidence)


class FindingBatch(NamedTuple):
    """Findings that become alerts only if they are rare in the stream, as parallel arrays."""

    priorities: IntArray
    """The `priority` of each finding's family."""
    seqs: IntArray
    shape_hashes: IntArray
    """A hash of the fields involved. Findings of one family and shape share a learned rate."""
    cause_hashes: IntArray
    """A hash of the values involved. Findings with one cause make one alert."""
    strengths: FloatArray
    """About -log10 of the finding's probability. NaN if the window already has its cause."""
    since_seqs: IntArray
    """The event from which the shape has been monitored."""
    build_content: Callable[[int], AlertContent | None]
    """Builds the content of the finding at an index, or returns None to withdraw it. It is called
    after all the new events are in the window, so it must read the window as of its own event."""

    @classmethod
    def from_columns(
        cls,
        family: FindingFamily | IntArray,
        seqs: ArrayLike,
        shape_hashes: ArrayLike,
        cause_hashes: ArrayLike,
        strengths: ArrayLike,
        build_content: Callable[[int], AlertContent | None],
    ) -> FindingBatch:
        """Return a batch of one `family`, or of an array of priorities, monitored from event 0."""
        seqs = np.asarray(seqs, np.int64)
        return cls(
            np.full(len(seqs), family.priority) if isinstance(family, FindingFamily) else family,
            seqs,
            np.asarray(shape_hashes, np.int64),
            np.asarray(cause_hashes, np.int64),
            np.asarray(strengths, np.float64),
            np.zeros(len(seqs), np.int64),
            build_content,
        )


class DeclaredFinding(NamedTuple):
    """A failed check from the config, which is reported however common it is."""

    seq: int
    shape: str
    """Names the check, and the way in which it failed."""
    cause_hash: int
    severity: Severity
    flood_above: int | None
    """The findings of this shape in 1,000 events above which they become one alert, if any."""
    build_content: Callable[[], AlertContent]


class SuppressedCount(NamedTuple):
    """Findings that a detector has suppressed itself, for the policy to count."""

    reason: SuppressionReason
    finding_count: int


type DetectorResult = FindingBatch | DeclaredFinding | SuppressedCount


@kernel
def compute_corrected_strength(probability: float, test_count: int) -> float:
    """Return the strength of a finding of `probability`, corrected for `test_count` tests."""
    return -math.log10(probability * max(1.0, test_count / 3))


def build_change_content(
    change: str, message: str, evidence: dict[str, Any], fields: tuple[str, ...]
) -> AlertContent:
    """Return content of kind `change`. Changes that share one of `fields` are duplicates, since
    one incident triggers several detectors."""
    keys = tuple(compute_unordered_hash(("upset", field)) for field in fields)
    evidence = {"change": change, "fields": list(dict.fromkeys(fields)), **evidence}
    return AlertContent("change", message, (), evidence, fields, keys)


def build_change_finding(
    family: FindingFamily, seq: int, content: AlertContent, strength: float
) -> FindingBatch:
    """Return one finding whose shape and cause are both the change and fields of `content`."""
    shape_hash = compute_unordered_hash((content.evidence["change"], *content.fields))
    return FindingBatch.from_columns(
        family, [seq], [shape_hash], [shape_hash], [strength], lambda _: content
    )
