"""Train a risk score over items and rules on labelled events. After Breitenbach et al."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import to_builtins
from scipy import sparse

from streamrare.common.arrays import MULTIPLE, NONE, BoolArray, IntArray
from streamrare.common.errors import ConfigError, InputError
from streamrare.common.records import Item
from streamrare.encoding.masking.secret_patterns import MASK_MARKER
from streamrare.mining.risk.ranking import compute_roc_curve, fit_ranking_weights
from streamrare.mining.risk.scorecard import (
    SCORE_DECIMALS,
    RiskScore,
    TermWeight,
    build_score_bands,
    find_cut_points,
)
from streamrare.model.windowed_stream import WindowedStream

type IndicatorMatrix = Any
"""A sparse 0/1 matrix with one row per event."""
type ItemConjunction = tuple[int, ...]
"""A term of the score: the item matrix columns that an event must all have."""

FOLD_COUNT = 3
MIN_EVENTS_PER_CLASS = 9
L2_PENALTIES = (0.1, 0.02, 0.004, 0.0008, 0.00016)
MAX_ITEMS = 2000
MAX_RULES_PER_SIZE = 150
MAX_RULE_SIZE = 4


def train_risk_score(
    stream: WindowedStream,
    label: str,
    min_count: int,
    max_size: int,
    alert_budget: float,
    miss_cost: float | None,
) -> Iterator[RiskScore]:
    """Yield one score for `label`, which is `FIELD=VALUE` or a field with two values.

    Every third event of each class is held out, for the metrics and thresholds. Raises InputError
    if the window has too few labels or items, and ConfigError if `max_size` is too large.
    """
    if max_size > MAX_RULE_SIZE:
        raise ConfigError(f"max_size: a rule has at most {MAX_RULE_SIZE} items, not {max_size}")
    positive_item, seqs, labels, is_candidate = _read_labels(stream, label)
    is_train = _assign_folds(labels) != FOLD_COUNT - 1
    codes, item_matrix = _build_item_matrix(stream, seqs, is_train, is_candidate, min_count)

    train_items, train_labels = item_matrix[is_train], labels[is_train]
    penalty = _select_penalty(train_items, train_labels, min_count, max_size)
    terms = _select_terms(train_items, train_labels, min_count, max_size)
    train_terms = _build_term_matrix(train_items, terms)
    weights = fit_ranking_weights(train_terms, train_labels, penalty).round(SCORE_DECIMALS)

    test_terms = _build_term_matrix(item_matrix[~is_train], terms)
    scores = (test_terms @ weights).round(SCORE_DECIMALS) + 0.0  # Adding 0.0 normalizes -0.0.
    curve = compute_roc_curve(scores, labels[~is_train])
    bands = tuple(build_score_bands(curve))

    counts = np.asarray(train_terms.sum(axis=0), int).tolist()
    positives = np.asarray(train_terms[train_labels].sum(axis=0), int).tolist()
    term_weights = [
        TermWeight(stream.dictionary.decode_items(codes[list(term)].tolist()), weight, *support)
        for term, weight, *support in zip(terms, weights.tolist(), counts, positives, strict=True)
        if weight
    ]
    items = {item for weight in term_weights for item in weight.items}
    has_masked_items = any(MASK_MARKER in str(item) for item in items)
    yield RiskScore(
        label=positive_item,
        auc=round(curve.auc, 4),
        fitted=len(train_labels),
        held_out=len(scores),
        held_out_positives=int(curve.true_positives[-1]),
        penalty=penalty,
        cuts=tuple(find_cut_points(curve, alert_budget, miss_cost)),
        bands=bands,
        rates_rise=all(high.rate >= low.rate for high, low in pairwise(bands)),
        weights=tuple(sorted(term_weights, key=lambda term: (-term.weight, term.items))),
        settings=_export_encoding_settings(stream, {item.field for item in items}),
        key_check=stream.dictionary.masker.key_check if has_masked_items else None,
    )


def _read_labels(stream: WindowedStream, label: str) -> tuple[Item, IntArray, BoolArray, BoolArray]:
    """Return the positive item, the labelled seqs, their labels, and a feature mask by code."""
    dictionary, window = stream.dictionary, stream.window
    seqs = window.get_seqs()
    field, has_value, value = label.partition("=")
    counts = dictionary.count_codes(stream.get_field_values(seqs, field))
    texts = [dictionary.texts[code] for code in counts]
    if not counts:
        raise InputError(f"label: no event has the field {field!r}")
    if not has_value and len(texts) != 2:
        raise InputError(
            f"label: {field} has {len(texts):,} values; name one, as {field}={texts[-1]}"
        )
    positive = Item(field, dictionary.mask_value(field, value) if has_value else texts[-1])
    code = dictionary.find_code(positive)
    column = stream.get_table(seqs, [field]).ravel()
    seqs = seqs[column != NONE]
    cells = window.get_cell_indices(seqs)
    labels = np.isin(seqs, window.get_cell_seqs(cells[window.values[cells] == code]))
    if min(labels.sum(), (~labels).sum()) < MIN_EVENTS_PER_CLASS:
        raise InputError(
            f"label: {labels.sum():,} of {len(seqs):,} events have {positive}, and a score needs"
            f" {MIN_EVENTS_PER_CLASS} with it and {MIN_EVENTS_PER_CLASS} without"
        )
    # In a basket the label is one item of its field. Otherwise the whole field would leak it.
    is_basket = (column == MULTIPLE).any()
    is_candidate = (dictionary.field_ids != dictionary.ensure_field(field).id) | is_basket
    is_candidate[[code, *({int(stream.schema.item_by_code[code])} - {NONE})]] = False
    return positive, seqs, labels, is_candidate


def _assign_folds(labels: BoolArray) -> IntArray:
    """Assign stratified folds, round-robin within each class."""
    ranks: IntArray = np.where(labels, np.cumsum(labels), np.cumsum(~labels)) - 1
    return ranks % FOLD_COUNT


def _build_item_matrix(
    stream: WindowedStream,
    seqs: IntArray,
    is_train: BoolArray,
    is_candidate: BoolArray,
    min_count: int,
) -> tuple[IntArray, IndicatorMatrix]:
    """Return the codes of the most frequent non-constant training items, and their matrix."""
    window = stream.window
    cells = window.get_cell_indices(seqs)
    items = window.items[cells]
    rows = np.searchsorted(seqs, window.get_cell_seqs(cells))
    is_feature = (items != NONE) & is_candidate[items]
    counts = stream.dictionary.count_codes(items[is_feature & is_train[rows]])
    varying = [code for code, count in counts.items() if min_count <= count < is_train.sum()]
    if not varying:
        raise InputError("no features: no item other than the label varies and reaches min_count")
    codes = np.array(varying[:MAX_ITEMS])
    column_by_code = np.full(len(is_candidate), NONE)
    column_by_code[codes] = np.arange(len(codes))
    is_feature &= column_by_code[items] != NONE
    entries = np.ones(is_feature.sum()), (rows[is_feature], column_by_code[items[is_feature]])
    return codes, sparse.csr_array(entries, shape=(len(seqs), len(codes)))


def _select_terms(
    items: IndicatorMatrix, labels: BoolArray, min_count: int, max_size: int
) -> list[ItemConjunction]:
    """Select every item, then level-wise the rules whose positives most exceed the expected count.

    A rule extends a term by one item, and is expected to have the higher positive rate of the two.
    """
    terms: list[ItemConjunction] = [(column,) for column in range(items.shape[1])]
    level = terms
    item_rates = items[labels].sum(axis=0) / np.maximum(items.sum(axis=0), 1)
    for _ in range(1, max_size):
        matches = _build_term_matrix(items, level)
        term_rates = matches[labels].sum(axis=0) / np.maximum(matches.sum(axis=0), 1)
        positives = (matches[labels].T @ items[labels]).tocoo()
        if not positives.nnz:
            break
        parents, extensions, observed = positives.row, positives.col, positives.data
        counts = (matches.T @ items).tocsr()[parents, extensions]
        expected = counts * np.maximum(term_rates[parents], item_rates[extensions])
        excess = np.where(observed >= min_count, (observed - expected) / np.sqrt(expected + 1), 0)
        best = np.lexsort((extensions, parents, -excess))[: np.count_nonzero(excess > 1)]
        rules = (tuple(sorted((*level[parents[i]], int(extensions[i])))) for i in best)
        level = list(dict.fromkeys(rules))[:MAX_RULES_PER_SIZE]
        if not level:
            break
        terms = terms + level
    return terms


def _build_term_matrix(items: IndicatorMatrix, terms: list[ItemConjunction]) -> IndicatorMatrix:
    """Return shape (events, terms), with 1 where the event has all the items of the term."""
    sizes = np.array([len(term) for term in terms])
    entries = np.ones(sizes.sum()), (np.concatenate(terms), np.repeat(np.arange(len(terms)), sizes))
    matches = items @ sparse.csr_array(entries, (items.shape[1], len(terms)))
    matches.data = (matches.data == sizes[matches.indices]).astype(float)
    matches.eliminate_zeros()
    matches.sort_indices()
    return matches


def _select_penalty(
    items: IndicatorMatrix, labels: BoolArray, min_count: int, max_size: int
) -> float:
    """Return the L2 penalty with the best cross-validated AUC on the training events."""
    folds = _assign_folds(labels)
    auc_sums = np.zeros(len(L2_PENALTIES))
    for fold in range(FOLD_COUNT):
        is_train = folds != fold
        terms = _select_terms(items[is_train], labels[is_train], min_count, max_size)
        matches = _build_term_matrix(items, terms)
        train, validation = matches[is_train], matches[~is_train]
        weights = None
        for index, penalty in enumerate(L2_PENALTIES):
            weights = fit_ranking_weights(train, labels[is_train], penalty, weights)
            auc_sums[index] += compute_roc_curve(validation @ weights, labels[~is_train]).auc
    return L2_PENALTIES[int(np.argmax(auc_sums))]


def _export_encoding_settings(stream: WindowedStream, field_names: set[str]) -> dict[str, Any]:
    """Return the settings that reproduce the masks, derived fields and bins of `field_names`."""
    settings = stream.settings
    fields: dict[str, dict[str, Any]] = {
        name: {"mask": is_masked} for name, is_masked in settings.mask_overrides.items()
    }
    for name in sorted(field_names):
        if edges := stream.schema.get_assignment(name).bin_edges:
            fields.setdefault(name, {})["bins"] = list(edges)
    if not settings.derived:
        return {"fields": fields}
    derived = to_builtins(settings.derived)
    return {"fields": fields, "derived": derived, "time_field": stream.schema.time_field}
