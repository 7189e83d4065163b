"""Attribute an event's dependency violations to the few fields that are likely to be wrong."""

from collections import defaultdict
from collections.abc import Iterable

from streamrare.model.dependencies.candidates import CandidateDependency

DETERMINANT_VOTE_SHARE = 0.8
"""Below 1, because the dependent is otherwise the more likely field to be wrong."""


def find_faulty_fields(violations: Iterable[tuple[CandidateDependency, float]]) -> list[str]:
    """Return a greedy cover of the (dependency, weight) `violations` by fields, top vote first."""
    uncovered = sorted(violations)
    faulty_fields = []
    while uncovered:
        votes: dict[str, float] = defaultdict(float)
        for dependency, weight in uncovered:
            votes[dependency.dependent] += weight
            for field in dependency.determinant:
                votes[field] += weight * DETERMINANT_VOTE_SHARE / len(dependency.determinant)
        top_field = min(votes, key=lambda field: (-votes[field], field))
        faulty_fields.append(top_field)
        uncovered = [violation for violation in uncovered if top_field not in violation[0].fields]
    return faulty_fields
