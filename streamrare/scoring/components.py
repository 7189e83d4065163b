"""Compute a score from its misfit, coupling and breach per column. See docs/scoring.md."""

from math import log
from typing import NamedTuple

from streamrare.common.arrays import NONE, FloatArray, IntArray
from streamrare.common.jit import bisect_left, kernel
from streamrare.model.novelty import estimate_new_value_probability
from streamrare.scoring.counts import ScoreCounts, get_count, load_event, update_counts
from streamrare.scoring.event_buffer import (
    BREACH,
    COUNT,
    COUPLING,
    FREQUENCY,
    MISFIT,
    PAIR_COUNT,
    PROBABILITY,
    SURPRISAL,
    EventBuffer,
)
from streamrare.scoring.terms import HASH_BITS, EventTerms

RARITY_DISCOUNT = 0.5
"""The fraction of an item's marginal surprisal that is subtracted from its conditional one."""
BREACH_THRESHOLD_NATS = 3.0
"""A probability of 1/20 or more adds no breach."""
BREACH_WEIGHT = 2.0
"""Lets one cell's breach stand out against the standard deviation of the whole event."""
MIN_PROBABILITY_PRODUCT = 1e-200
"""Probabilities are multiplied, to save logarithms, until the product could underflow."""


class ScoreWeights(NamedTuple):
    """Parameters learned from the window at a tick, and fixed until the next refresh."""

    misfit: FloatArray
    """Per column: the weight of its misfit."""
    absence_surprisal: FloatArray
    """Per column: the surprisal of an event that lacks it."""
    novelty_surprisal: FloatArray
    """Per column: the surprisal of an item that is not in the window."""
    coupled_items: IntArray
    """The sorted terms of the items that have their own coupling."""
    coupling: FloatArray
    """Parallel to `coupled_items`."""
    default_coupling: FloatArray
    """Per column: the coupling of any other item."""
    column_means: FloatArray
    """Per column: the mean of misfit plus coupling."""


@kernel
def compute_score(
    counts: ScoreCounts, weights: ScoreWeights, buffer: EventBuffer
) -> tuple[float, int]:
    """Return the score of the uncounted event in `buffer`, and its top column or NONE."""
    _compute_components(counts, weights, buffer, 0)
    return _sum_components(buffer.components, weights.column_means)


@kernel
def score_and_count(
    counts: ScoreCounts,
    weights: ScoreWeights,
    buffer: EventBuffer,
    terms: EventTerms,
    signed_seqs: IntArray,
    results: FloatArray,
) -> None:
    """Add event `i` of `terms` to `counts`, or remove it if `signed_seqs[i]` is negative.

    `results` has shape (events, 2), or is empty to skip scoring. Row `i` receives the
    `compute_score` of an added event, from before it is counted. Capacity must be reserved first.
    """
    for row, signed_seq in enumerate(signed_seqs):
        load_event(counts, buffer, terms.cells[terms.starts[row] : terms.starts[row + 1]])
        if len(results) and signed_seq >= 0:
            results[row, 0], results[row, 1] = compute_score(counts, weights, buffer)
        update_counts(counts, buffer, 1 if signed_seq >= 0 else -1)


@kernel
def fill_window_components(
    counts: ScoreCounts,
    weights: ScoreWeights,
    buffer: EventBuffer,
    terms: EventTerms,
    misfit: FloatArray,
    coupling: FloatArray,
) -> None:
    """Fill `misfit` and `coupling`, of shape (events, columns), leave-one-out.

    The events of `terms` must be included in `counts`.
    """
    for row in range(len(misfit)):
        load_event(counts, buffer, terms.cells[terms.starts[row] : terms.starts[row + 1]])
        _compute_components(counts, weights, buffer, 1)
        for column in range(len(weights.column_means)):
            misfit[row, column] = buffer.components[MISFIT, column]
            coupling[row, column] = buffer.components[COUPLING, column]


@kernel
def _compute_components(
    counts: ScoreCounts, weights: ScoreWeights, buffer: EventBuffer, self_count: int
) -> None:
    """Fill `buffer.components`. `self_count` is 1 if `counts` include this event, else 0."""
    components = buffer.components
    _compute_item_statistics(counts, buffer, self_count)
    for column in range(len(weights.column_means)):
        start, end = buffer.bounds[column], buffer.bounds[column + 1]
        misfit = coupling = breach = 0.0
        if start == end:
            breach = weights.absence_surprisal[column]
            misfit = (1 - RARITY_DISCOUNT) * breach
        for index in range(start, end):
            stats = buffer.item_statistics[index]
            surprisal = rarity = -log(stats[FREQUENCY])
            if stats[PAIR_COUNT]:
                surprisal = (stats[SURPRISAL] - log(stats[PROBABILITY])) / stats[PAIR_COUNT]
            misfit += (surprisal - RARITY_DISCOUNT * rarity) / (end - start)
            coupling += _get_coupling(weights, buffer.items[index]) / (end - start)
            if not stats[COUNT]:
                breach = weights.novelty_surprisal[column]
        components[MISFIT, column] = weights.misfit[column] * misfit
        components[COUPLING, column] = coupling
        components[BREACH, column] = breach
    for dependency, columns in enumerate(counts.dependencies):
        x, y = buffer.values[columns[0]], buffer.values[columns[1]]
        if min(x, y) >= 0:
            x_count = get_count(counts.pairs, ~x, ~dependency) - self_count
            xy_count = get_count(counts.pairs, ~x, y) - self_count
            novelty = counts.novelty[dependency]
            surprisal = -log(estimate_new_value_probability(novelty, xy_count, x_count))
            components[BREACH, columns[1]] = max(components[BREACH, columns[1]], surprisal)


@kernel
def _compute_item_statistics(counts: ScoreCounts, buffer: EventBuffer, self_count: int) -> None:
    """Fill `buffer.item_statistics`: each item's window COUNT, smoothed FREQUENCY and PAIR_COUNT.

    Invariant: an item's surprisals given each paired item sum to SURPRISAL − log(PROBABILITY).
    """
    for index in range(buffer.bounds[-1]):
        stats = buffer.item_statistics[index]
        stats[COUNT] = get_count(counts.items, buffer.items[index], 0) - self_count
        stats[FREQUENCY] = (stats[COUNT] + 0.5) / (counts.event_count[0] - self_count + 1)
        stats[SURPRISAL] = stats[PAIR_COUNT] = 0
        stats[PROBABILITY] = 1
    for pair in buffer.pairs[: buffer.pair_count[0]]:
        first, second = buffer.items[pair[0]], buffer.items[pair[1]]
        joint_count = get_count(counts.pairs, first, second) - self_count
        for side in range(2):
            stats = buffer.item_statistics[pair[side]]
            other_count = buffer.item_statistics[pair[1 - side], COUNT]
            stats[PROBABILITY] *= (joint_count + stats[FREQUENCY]) / (other_count + 1)
            stats[PAIR_COUNT] += 1
            if stats[PROBABILITY] < MIN_PROBABILITY_PRODUCT:
                stats[SURPRISAL] -= log(stats[PROBABILITY])
                stats[PROBABILITY] = 1


@kernel
def _get_coupling(weights: ScoreWeights, item: int) -> float:
    """Binary-search `weights.coupled_items` for `item`, defaulting to its column's coupling."""
    index = bisect_left(weights.coupled_items, item)
    if index < len(weights.coupled_items) and weights.coupled_items[index] == item:
        return float(weights.coupling[index])
    return float(weights.default_coupling[item >> HASH_BITS])


@kernel
def _sum_components(components: FloatArray, column_means: FloatArray) -> tuple[float, int]:
    """Reduce `components`, of shape (3, columns), to the score and its top column or NONE.

    Only the largest breach counts, since one wrong cell violates many dependencies.
    """
    total = max_breach = max_contribution = 0.0
    top_column = NONE
    for column in range(len(column_means)):
        excess = components[MISFIT, column] + components[COUPLING, column] - column_means[column]
        breach = BREACH_WEIGHT * max(0.0, components[BREACH, column] - BREACH_THRESHOLD_NATS)
        total += excess
        max_breach = max(max_breach, breach)
        if excess + breach > max_contribution:
            max_contribution = excess + breach
            top_column = column
    return total + max_breach, top_column
