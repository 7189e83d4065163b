"""Vectorized interestingness measures of itemsets and rules.

`mine --help` lists the measures, so importing this module must not load numpy or numba. Each
formula receives numpy as `xp`, its array namespace.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from streamrare.common.errors import ConfigError

if TYPE_CHECKING:
    from streamrare.mining.search.itemset_batch import ItemsetBatch

ITEMSET_MEASURES: dict[str, Callable[[Any, ItemsetBatch], Any]] = {
    "support": lambda xp, batch: batch.counts / len(batch.transactions),
    "bond": lambda xp, batch: batch.counts / batch.transactions.bitmaps.count_union(batch.members),
    "affinity": lambda xp, batch: batch.counts / _get_item_counts(batch).max(axis=1),
    "relative_support": lambda xp, batch: batch.counts / _get_item_counts(batch).min(axis=1),
    "rarity": lambda xp, batch: xp.log(len(batch.transactions) / _get_item_counts(batch)).mean(
        axis=1
    ),
}

# xy, x, y and n are the counts of both sides, the antecedent, the consequent and all events. Each
# formula divides once, so that a value equal to a threshold is not rounded to either side of it.
RULE_MEASURES: dict[str, Callable[..., Any]] = {
    "confidence": lambda xp, xy, x, y, n: xy / x,
    "lift": lambda xp, xy, x, y, n: xy * n / (x * y),
    "leverage": lambda xp, xy, x, y, n: (xy * n - x * y) / (n * n),
    "conviction": lambda xp, xy, x, y, n: xp.where(x > xy, x * (n - y) / (n * (x - xy)), xp.inf),
    "certainty": lambda xp, xy, x, y, n: xp.where(n > y, (xy * n - x * y) / (x * (n - y)), 0),
    "cosine": lambda xp, xy, x, y, n: xy / xp.sqrt(x * y),
    "jaccard": lambda xp, xy, x, y, n: xy / (x + y - xy),
    "kulczynski": lambda xp, xy, x, y, n: xy * (x + y) / (2 * x * y),
    "zhang": lambda xp, xy, x, y, n: (
        (xy * n - x * y) / xp.maximum(1, xp.maximum(xy * (n - x), x * (y - xy)))
    ),
    "odds_ratio": lambda xp, xy, x, y, n: xy * (n - x - y + xy) / ((x - xy) * (y - xy)),
    "chi_squared": lambda xp, xy, x, y, n: (
        n * (xy * n - x * y + 0.0) ** 2 / xp.maximum(1, (x * y + 0.0) * ((n - x) * (n - y)))
    ),
    "p_value": lambda xp, xy, x, y, n: _compute_p_values(xy, x, y, n),
}

ITEMSET_MEASURE_NAMES = ("count", *ITEMSET_MEASURES)
RULE_MEASURE_NAMES = ("if_count", "then_count", *RULE_MEASURES)


def compute_measure(batch: ItemsetBatch, name: str) -> Any:
    """Return the numeric column `name` of `batch`, or compute it. Raise ConfigError if unknown."""
    import numpy as np

    is_rules = "antecedent" in batch.columns
    if name in batch.columns and batch[name].ndim == 1 and batch[name].dtype.kind != "U":
        return batch[name]
    with np.errstate(divide="ignore", invalid="ignore"):
        if name in ITEMSET_MEASURES:
            return ITEMSET_MEASURES[name](np, batch)
        if name in RULE_MEASURES and is_rules:
            counts = batch.counts, batch["if_count"], batch["then_count"]
            return compute_rule_measure(name, *counts, len(batch.transactions))
    numeric = [key for key, column in batch.columns.items() if column.dtype in (np.int64, float)]
    available = dict.fromkeys([*numeric, *ITEMSET_MEASURES, *(RULE_MEASURES if is_rules else ())])
    raise ConfigError(f"these results have no measure {name!r}; there are {', '.join(available)}")


def compute_rule_measure(
    name: str, counts: Any, if_counts: Any, then_counts: Any, event_count: Any
) -> Any:
    """Return the rule measure `name` from arrays of support counts."""
    import numpy as np

    return RULE_MEASURES[name](np, counts, if_counts, then_counts, event_count)


def add_measures(batch: ItemsetBatch, *names: str) -> ItemsetBatch:
    """Return `batch` with a column for each of the measures `names`."""
    return batch.with_columns(**{name: compute_measure(batch, name) for name in names})


def _get_item_counts(batch: ItemsetBatch) -> Any:
    return batch.transactions.counts[batch.members]


def _compute_p_values(*counts: Any) -> Any:
    from streamrare.mining.search.significance import compute_p_values

    return compute_p_values(*counts)
