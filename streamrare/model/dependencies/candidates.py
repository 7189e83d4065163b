"""A candidate dependency, and the sufficient statistics that measure its strength."""

from typing import NamedTuple

from streamrare.common.arrays import CodeArray, IntArray

THRESHOLD_EPSILON = 1e-9
"""The rounding tolerance by which a strength that equals a threshold exactly still reaches it."""


class CandidateDependency(NamedTuple):
    """A dependency from one or two fields to another, which may or may not hold."""

    determinant: tuple[str, ...]
    dependent: str

    @property
    def fields(self) -> tuple[str, ...]:
        return (*self.determinant, self.dependent)

    def __str__(self) -> str:
        """This text is hashed into fingerprints and habit records, so it must not change."""
        return f"{', '.join(self.determinant)} → {self.dependent}"


class CountingBatch(NamedTuple):
    """The input of a kernel that counts the same events for one dependency after another."""

    signed_seqs: IntArray
    """[step]: `seq` to add an event, `~seq` to subtract it."""
    columns: CodeArray
    """[field, step]: the value's code; negative unless the event has exactly one value."""
    layouts: IntArray
    """[dependency, 4]: its id and its rows of `columns`, in a format that the kernel defines."""
    home_slots: IntArray
    """[step]: a buffer for hash table slots, which are computed first so as to prefetch them."""


class DependencySums(NamedTuple):
    """Sums over the events that have exactly one value in each of a dependency's fields."""

    event_count: int
    repeat_count: int
    """`event_count` minus the number of distinct x."""
    error: float
    """Σ over x of n(x) − Σ n(xy)² / n(x)."""
    dependent_squares: int
    """Σ n(y)²."""

    @property
    def pdep(self) -> float:
        """The probability that two events with the same x, drawn with replacement, agree on y."""
        return 1 - self.error / self.event_count if self.event_count else 0.0

    @property
    def impurity(self) -> float:
        """`event_count` × the Gini impurity of y: about twice the events without the modal y."""
        if not self.event_count:
            return 0.0
        return self.event_count - self.dependent_squares / self.event_count

    @property
    def mu(self) -> float:
        """mu+, which is `pdep` corrected for chance; 0 if x is a key or y is constant."""
        if not self.repeat_count or self.dependent_squares == self.event_count**2:
            return 0.0
        return max(0.0, 1 - self.error / self.impurity * (self.event_count - 1) / self.repeat_count)

    def has_strength(self, min_strength: float) -> bool:
        """Return whether mu+ is positive and at least `min_strength`."""
        return self.mu >= min_strength - THRESHOLD_EPSILON and self.mu > 0
