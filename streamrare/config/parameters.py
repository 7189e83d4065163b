"""Parameters of the mining methods. Their descriptions are the `--help` texts."""

from itertools import pairwise
from typing import Annotated, Any, Literal

from msgspec import Meta

from streamrare.config.types import NonEmptyStr, PositiveProportion, StrictStruct

MAX_NUMBER = 10**15
MAX_CONSTRAINT_BINS = 8

type Count = Annotated[int, Meta(ge=1, le=MAX_NUMBER)]
type Proportion = Annotated[float, Meta(ge=0, le=1)]
type OpenProportion = Annotated[float, Meta(gt=0, lt=1)]
type PositiveFloat = Annotated[float, Meta(gt=0, le=MAX_NUMBER)]
type NonNegativeFloat = Annotated[float, Meta(ge=0, le=MAX_NUMBER)]
type BoundedFloat = Annotated[float, Meta(ge=-MAX_NUMBER, le=MAX_NUMBER)]
type Names = Annotated[tuple[NonEmptyStr, ...], Meta(min_length=1)]
type MeaningGrade = Literal[
    "strongly-meaningless", "weakly-meaningless", "partially-meaningful", "meaningful"
]


class NonItemsetParameters(StrictStruct, frozen=True, kw_only=True):
    """Parameters of the sequence, polynomial and risk score methods."""

    min_violator_share: Annotated[
        PositiveProportion | None,
        Meta(description="Minimum fraction of violators that contain a subsequence."),
    ] = None
    among: Annotated[
        tuple[str, ...] | None, Meta(description="Numeric fields to search; all by default.")
    ] = None
    degree: Annotated[
        Annotated[int, Meta(ge=1, le=3)] | None, Meta(description="Maximum degree of a polynomial.")
    ] = None
    max_eigenvalue: Annotated[
        OpenProportion | None,
        Meta(description="Include approximate relations up to this eigenvalue, such as 0.001."),
    ] = None
    label: Annotated[
        NonEmptyStr | None,
        Meta(description="FIELD=VALUE marks a positive event; FIELD alone takes its rarer value."),
    ] = None
    alert_budget: Annotated[
        OpenProportion | None,
        Meta(description="Maximum fraction of events that the budget cut point flags."),
    ] = None
    miss_cost: Annotated[
        Annotated[float, Meta(gt=0, le=1e9)] | None,
        Meta(description="Cost of a false negative, relative to a false positive."),
    ] = None


class MiningParameters(NonItemsetParameters, frozen=True, kw_only=True, omit_defaults=True):
    """A parameter is None unless it is set, since each method has its own defaults."""

    # Counts and sizes
    min_count: Annotated[
        Count | None, Meta(description="Minimum event count of a result, or of a frequent itemset.")
    ] = None
    min_support: Annotated[
        PositiveProportion | None, Meta(description="Minimum support, as a fraction of events.")
    ] = None
    rare_below: Annotated[
        Count | None, Meta(description="An itemset with a lower event count is rare.")
    ] = None
    max_size: Annotated[
        Count | None, Meta(description="Maximum items in a pattern, or fields in a determinant.")
    ] = None
    limit: Annotated[
        Count | None, Meta(description="Abort after this many candidate itemsets or rules.")
    ] = None
    include_absent: Annotated[
        bool | None, Meta(description="Include itemsets with zero support.")
    ] = None

    # Item selection
    only: Annotated[Names | None, Meta(description="Include only these fields or items.")] = None
    without: Annotated[Names | None, Meta(description="Exclude these fields or items.")] = None
    then: Annotated[
        NonEmptyStr | None,
        Meta(description="The consequent: FIELD=VALUE, FIELD!=VALUE, or each value of FIELD."),
    ] = None
    within: Annotated[
        Names | None, Meta(description="The fields whose rare combinations are the groups.")
    ] = None

    # Rules
    min_confidence: Annotated[
        Proportion | None, Meta(description="Minimum confidence of a rule.")
    ] = None
    min_improvement: Annotated[
        PositiveProportion | None,
        Meta(description="Minimum confidence gain over each more general rule."),
    ] = None
    min_rule_count: Annotated[Count | None, Meta(description="Minimum event count of a rule.")] = (
        None
    )
    max_p_value: Annotated[
        PositiveProportion | None, Meta(description="Maximum p-value, by Fisher's exact test.")
    ] = None
    max_then: Annotated[Count | None, Meta(description="Maximum items in a consequent.")] = None
    min_leverage: Annotated[
        Proportion | None,
        Meta(description="Minimum support above that expected under independence."),
    ] = None
    min_growth: Annotated[
        Annotated[float, Meta(gt=1, le=MAX_NUMBER)] | None,
        Meta(description="Minimum growth rate; infinite if not given."),
    ] = None
    min_strength: Annotated[
        PositiveProportion | None, Meta(description="Minimum mu+ of a dependency.")
    ] = None
    uninformative: Annotated[Names | None, Meta(description="Items that carry no information.")] = (
        None
    )
    least_meaning: Annotated[
        MeaningGrade | None, Meta(description="Minimum meaningfulness grade of a rule.")
    ] = None
    tolerance: Annotated[
        Proportion | None,
        Meta(description="Maximum confidence loss at which a more specific rule is preferred."),
    ] = None

    # Variable thresholds
    min_bond: Annotated[
        PositiveProportion | None,
        Meta(description="Minimum ratio of events with all the items to events with any."),
    ] = None
    min_affinity: Annotated[
        PositiveProportion | None,
        Meta(description="Minimum support, relative to the most frequent item."),
    ] = None
    min_relative_support: Annotated[
        PositiveProportion | None, Meta(description="Minimum support, relative to the rarest item.")
    ] = None
    beta: Annotated[
        Proportion | None,
        Meta(
            description="Ratio of an item's threshold to its count; in valency, the purity weight."
        ),
    ] = None
    difference: Annotated[
        Annotated[int, Meta(ge=0, le=MAX_NUMBER)] | None,
        Meta(description="An item's count minus its threshold."),
    ] = None
    alpha: Annotated[
        Proportion | None,
        Meta(description="Sets the difference to (1 - alpha) times a typical count."),
    ] = None
    typical: Annotated[
        Literal["mean", "median", "max"] | None,
        Meta(description="The typical count of an item, for alpha."),
    ] = None
    item_counts: Annotated[
        dict[NonEmptyStr, Count] | None, Meta(description="ITEM:COUNT, a per-item threshold.")
    ] = None
    combine: Annotated[
        Literal["min", "max"] | None,
        Meta(description="How item thresholds combine into an itemset's threshold."),
    ] = None
    percentile: Annotated[
        Annotated[float, Meta(gt=0, le=100)] | None,
        Meta(description="Percentile of the counts that is the threshold for each size."),
    ] = None
    constraints: Annotated[
        dict[NonEmptyStr, PositiveProportion] | None,
        Meta(description="BIN,BIN:SUPPORT, for itemsets with an item of each bin."),
    ] = None
    item_bins: Annotated[
        dict[NonEmptyStr, Names] | None,
        Meta(description="BIN:ITEM,ITEM. A field or an item is also a bin."),
    ] = None
    counts_by_size: Annotated[
        Annotated[tuple[Count, ...], Meta(min_length=1)] | None,
        Meta(description="The threshold for one item, then for two, and so on."),
    ] = None
    min_precision: Annotated[
        PositiveProportion | None,
        Meta(description="Minimum fraction of extensions that are not spurious."),
    ] = None
    min_agreement: Annotated[
        Proportion | None,
        Meta(description="Minimum fraction of subsets that must propose an itemset."),
    ] = None
    max_error: Annotated[
        PositiveFloat | None,
        Meta(description="Maximum width of the credible interval, relative to support."),
    ] = None
    credibility: Annotated[
        OpenProportion | None, Meta(description="Probability of the credible interval.")
    ] = None
    min_adjusted_support: Annotated[
        Proportion | None, Meta(description="Minimum support while all items were available.")
    ] = None
    available: Annotated[
        dict[NonEmptyStr, NonEmptyStr] | None,
        Meta(description="'ITEM: FROM/UNTIL', when an item was available."),
    ] = None

    # Weights
    weights: Annotated[
        dict[NonEmptyStr, NonNegativeFloat] | None,
        Meta(description="ITEM:WEIGHT. The default weight is 1."),
    ] = None
    min_score: Annotated[
        PositiveFloat | None, Meta(description="Minimum sum of weights times support.")
    ] = None
    components: Annotated[
        Count | None, Meta(description="The principal components that score a rule.")
    ] = None
    peaks: Annotated[
        dict[NonEmptyStr, tuple[BoundedFloat, ...]] | None,
        Meta(description="FIELD:LOW,MEDIUM,HIGH, where its fuzzy labels apply fully."),
    ] = None

    # Input transformations
    basket_field: Annotated[
        NonEmptyStr | None, Meta(description="The field that order lines of one basket share.")
    ] = None
    item_field: Annotated[
        NonEmptyStr | None, Meta(description="The field that names a line's product.")
    ] = None
    quantity_field: Annotated[
        NonEmptyStr | None, Meta(description="The field that holds a line's quantity.")
    ] = None
    clusters: Annotated[
        Annotated[int, Meta(ge=1, le=100)] | None, Meta(description="Maximum number of clusters.")
    ] = None
    parents: Annotated[
        dict[NonEmptyStr, NonEmptyStr] | None,
        Meta(description="ITEM:VALUE, the more general value above an item."),
    ] = None
    ordered: Annotated[
        Names | None, Meta(description="The fields to read as numbers; by default, by their role.")
    ] = None
    cuts: Annotated[
        Annotated[int, Meta(ge=2, le=1000)] | None,
        Meta(description="Maximum number of cut points of an ordered field."),
    ] = None

    # Output
    rules: Annotated[
        Proportion | None, Meta(description="Print the itemsets' rules that have this confidence.")
    ] = None
    measures: Annotated[Names | None, Meta(description="Add a measure to each result.")] = None
    at_least: Annotated[
        dict[NonEmptyStr, BoundedFloat] | None,
        Meta(description="MEASURE:VALUE, a lower bound on a measure."),
    ] = None
    at_most: Annotated[
        dict[NonEmptyStr, BoundedFloat] | None,
        Meta(description="MEASURE:VALUE, an upper bound on a measure."),
    ] = None
    rank_by: Annotated[
        NonEmptyStr | None, Meta(description="Sort by a measure, the best first.")
    ] = None
    top: Annotated[Count | None, Meta(description="Keep this many top-ranked results.")] = None

    def __post_init__(self) -> None:
        for exclusive_names in (("min_count", "min_support"), ("beta", "difference", "alpha")):
            set_names = [name for name in exclusive_names if getattr(self, name) is not None]
            if len(set_names) > 1:
                raise ValueError(f"give {set_names[0]} or {set_names[1]}, not both")
        if self.typical and self.alpha is None:
            raise ValueError("typical goes with alpha")
        if self.rare_below and self.rare_below <= (self.min_count or 0):
            raise ValueError(f"rare_below must be above min_count, {self.min_count}")
        if any(count < next_count for count, next_count in pairwise(self.counts_by_size or ())):
            raise ValueError("counts_by_size must not increase with size")
        if any(key.count(",") >= MAX_CONSTRAINT_BINS for key in self.constraints or ()):
            raise ValueError(f"constraints: each can name at most {MAX_CONSTRAINT_BINS} bins")
        for field, peaks in (self.peaks or {}).items():
            if len(peaks) < 2 or any(low >= high for low, high in pairwise(peaks)):
                raise ValueError(f"peaks: {field} needs two or more numbers in ascending order")

    def to_dict(self) -> dict[str, Any]:
        """Return the parameters that are set, excluding the fields of subclasses."""
        values = {name: getattr(self, name) for name in MiningParameters.__struct_fields__}
        return {name: value for name, value in values.items() if value is not None}
