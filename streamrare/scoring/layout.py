"""Choose, at each review, which fields are scored and which are counted jointly."""

from collections.abc import Mapping
from itertools import combinations
from typing import NamedTuple

from streamrare.encoding.schema import NON_ITEM_ROLES
from streamrare.model.dependencies.candidates import CandidateDependency, DependencySums
from streamrare.model.dependencies.screening import DependencyScreener
from streamrare.model.dependencies.tracker import MIN_REPEATS, select_eligible_fields
from streamrare.model.windowed_stream import WindowedStream

MAX_COLUMNS = 4096
MAX_PAIRED_FIELDS = 128
MAX_COLUMN_PAIRS = 300
"""Enough for all pairs of 25 fields."""
MAX_ITEM_PAIRS = 2_000_000
"""Bounds the possible distinct item pairs of all column pairs. Entity fields dominate it."""
MAX_DEPENDENCIES = 128
MAX_SCREENED_EVENTS = 20_000
MAX_SCREENING_STEPS = 50_000_000
"""Bounds events × field pairs, so that wide events are screened on a smaller sample."""
MIN_PAIRING_STRENGTH = 0.01
"""A mu+ below this gives a field pair no priority."""

type ColumnPair = tuple[int, int]
type FieldPair = tuple[str, str]
type ScreenedDependencies = Mapping[CandidateDependency, DependencySums]


class ScoreLayout(NamedTuple):
    columns: dict[str, int]
    """Per field: its column, from 1 in name order. All other fields share column 0."""
    column_pairs: list[ColumnPair]
    """The columns whose items are counted in pairs. (c, c) pairs the items of an array."""
    dependencies: list[ColumnPair]
    """(determinant column, dependent column)."""

    @property
    def column_count(self) -> int:
        return len(self.columns) + 1


def choose_layout(stream: WindowedStream) -> ScoreLayout:
    """Choose a layout for the current window, preferring the most frequent fields."""
    counts = stream.count_values_by_field()
    names = [n for n in counts if stream.schema.get_assignment(n).role not in NON_ITEM_ROLES]
    names = sorted(names, key=lambda name: (-counts[name], name))[:MAX_COLUMNS]
    columns = {name: column for column, name in enumerate(sorted(names), 1)}
    paired_fields = sorted(names[:MAX_PAIRED_FIELDS])
    all_pairs = list(combinations(paired_fields, 2))
    pairs = _select_pairs_within_limits(stream, all_pairs)
    min_strength = stream.settings.min_strength
    if pairs == all_pairs:
        screened = _screen_dependencies(stream, min_strength)
    else:
        screened = _screen_dependencies(stream, min(MIN_PAIRING_STRENGTH, min_strength))
        pairs = _select_pairs_within_limits(stream, _rank_field_pairs(paired_fields, screened))
    pairs += [(name, name) for name in paired_fields]
    dependencies = [dependency.fields for dependency in _select_dependencies(stream, screened)]
    return ScoreLayout(
        columns,
        [(columns[a], columns[b]) for a, b in pairs],
        sorted((columns[x], columns[y]) for x, y in dependencies if x in columns and y in columns),
    )


def _screen_dependencies(stream: WindowedStream, min_strength: float) -> ScreenedDependencies:
    fields = select_eligible_fields(stream, MAX_PAIRED_FIELDS)
    if len(fields) < 2:
        return {}
    event_count = min(MAX_SCREENED_EVENTS, MAX_SCREENING_STEPS // len(fields) ** 2)
    screener = DependencyScreener(stream, fields, stream.window.get_seqs()[-event_count:])
    return screener.find_single_field_dependencies(fields, fields, min_strength)


def _select_pairs_within_limits(stream: WindowedStream, pairs: list[FieldPair]) -> list[FieldPair]:
    """Take `pairs` greedily within MAX_ITEM_PAIRS and MAX_COLUMN_PAIRS, and sort them."""
    items_by_field = stream.dictionary.group_by_field(stream.rank_items(1))
    cardinalities = {name: len(codes) for name, codes in items_by_field}
    capacity = MAX_ITEM_PAIRS
    selected = []
    for a, b in pairs:
        cost = min(cardinalities[a] * cardinalities[b], stream.window.size)
        if cost <= capacity:
            capacity -= cost
            selected.append((a, b))
    return sorted(selected[:MAX_COLUMN_PAIRS])


def _rank_field_pairs(fields: list[str], screened: ScreenedDependencies) -> list[FieldPair]:
    """Order pairs round-robin: each field with its best predictor, then its second, and so on."""
    strengths = {dependency.fields: sums.mu for dependency, sums in screened.items()}

    def rank_pairs_of_field(index: int) -> list[FieldPair]:
        y = fields[index]
        # Rotate, so that ties do not all resolve to the same field.
        predictors = fields[index + 1 :] + fields[:index]
        predictors.sort(key=lambda x: -strengths.get((x, y), 0))
        return [(min(x, y), max(x, y)) for x in predictors]

    rounds = zip(*map(rank_pairs_of_field, range(len(fields))), strict=True)
    return list(dict.fromkeys(pair for pairs in rounds for pair in pairs))


def _select_dependencies(
    stream: WindowedStream, screened: ScreenedDependencies
) -> list[CandidateDependency]:
    """Select single-determinant dependencies: the declared, then those with most evidence."""
    settings = stream.settings
    declared = [CandidateDependency(d.determinant, d.dependent) for d in settings.dependencies]
    discovered = [
        dependency
        for dependency, sums in screened.items()
        if sums.has_strength(settings.min_strength) and sums.repeat_count >= MIN_REPEATS
    ]
    discovered.sort(key=lambda d: (-screened[d].repeat_count * screened[d].mu, d))
    selected = dict.fromkeys(d for d in declared + discovered if len(d.determinant) == 1)
    return list(selected)[:MAX_DEPENDENCIES]
