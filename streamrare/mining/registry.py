"""The mining methods by name, in the order that `mine --help` lists them.

To add a method, compose it from `stages` and add an entry here. This module must not import numba.
"""

from streamrare.mining import stages
from streamrare.mining.method import MiningMethod, MiningStage
from streamrare.mining.search.measures import RULE_MEASURE_NAMES
from streamrare.mining.stages import define_search_stage, define_stage

FREQUENT_CATEGORY = "Frequent itemsets"
RARE_CATEGORY = "Rare itemsets and rules"
VARIABLE_SUPPORT_CATEGORY = "Variable minimum support"
WEIGHTED_CATEGORY = "Weighted and fuzzy itemsets"
AFFINITY_CATEGORY = "Correlated items at any support"
CLASS_RULES_CATEGORY = "Rules with a fixed consequent"
OTHER_RULES_CATEGORY = "Other rules"
DEPENDENCY_CATEGORY = "Functional dependencies"
NON_ITEMSET_CATEGORY = "Sequences, equations and risk scores"

MIN_COUNT_OF_ONE = {"min_count": 1}

METHODS = {
    "frequent": MiningMethod(
        FREQUENT_CATEGORY,
        "Which itemsets are frequent?",
        "Agrawal & Srikant 1994",
        (*stages.ENCODE_FREQUENT_ITEMS, stages.MINE_FREQUENT, *stages.ITEMSET_OUTPUT),
    ),
    "maximal-frequent": MiningMethod(
        FREQUENT_CATEGORY,
        "Which frequent itemsets have no frequent superset?",
        "Szathmary, Napoli & Valtchev 2007",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            define_search_stage("maximal.mine_maximal_frequent", "min_count"),
            *stages.ITEMSET_OUTPUT,
        ),
    ),
    "generators": MiningMethod(
        FREQUENT_CATEGORY,
        "Which frequent itemsets have less support than every subset?",
        "Szathmary, Napoli & Valtchev 2007",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            define_search_stage("generators.mine_frequent_generators", "min_count"),
            *stages.ITEMSET_OUTPUT,
        ),
    ),
    "rules": MiningMethod(
        FREQUENT_CATEGORY,
        "Which association rules hold among frequent itemsets?",
        "Agrawal & Srikant 1994",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            stages.MINE_FREQUENT,
            stages.GENERATE_RULES,
            stages.SELECT_RESULTS,
        ),
    ),
    "minimal-rare": MiningMethod(
        RARE_CATEGORY,
        "Which rare itemsets have only frequent subsets?",
        "Szathmary, Napoli & Valtchev 2007",
        (
            MiningStage(
                "stages.model_patterns.mine_border",
                "min_count",
                "max_size",
                include_absent=False,
                limit=stages.DEFAULT_SEARCH_LIMIT,
            ),
        ),
    ),
    "minimal-rare-rules": MiningMethod(
        RARE_CATEGORY,
        "Which exact rules follow from minimal rare itemsets?",
        "after Szathmary, Valtchev & Napoli 2010",
        (
            *stages.ENCODE_ITEMS,
            define_search_stage("generators.mine_minimal_rare", "min_count", min_rule_count=2),
            define_stage("generators.generate_exact_rules").with_measures(*RULE_MEASURE_NAMES),
            stages.SELECT_RESULTS,
        ),
    ),
    "rare": MiningMethod(
        RARE_CATEGORY,
        "Which itemsets occur, but below a support threshold?",
        "Szathmary, Napoli & Valtchev 2007; Troiano, Scibelli & Birtolo 2009",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            stages.MINE_FREQUENT,
            stages.FILTER_RARE,
            *stages.ITEMSET_OUTPUT,
        ),
        MIN_COUNT_OF_ONE,
    ),
    "perfectly-rare": MiningMethod(
        RARE_CATEGORY,
        "Which rare items occur together?",
        "Koh & Rountree 2005; Koh, Rountree & O'Keefe 2006",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            stages.SELECT_RARE_ITEMS,
            stages.MINE_FREQUENT,
            stages.FILTER_SIGNIFICANT,
            *stages.ITEMSET_OUTPUT,
        ),
        MIN_COUNT_OF_ONE,
    ),
    "with-rare-item": MiningMethod(
        RARE_CATEGORY,
        "Which itemsets contain a rare item?",
        "Tsang, Koh & Dobbie 2011",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            define_search_stage("thresholds.mine_with_rare_item", "rare_below", min_count=1),
            *stages.ITEMSET_OUTPUT,
        ),
    ),
    "correlated-rare": MiningMethod(
        RARE_CATEGORY,
        "Which rare itemsets have a high bond?",
        "Bouasker & Ben Yahia 2015",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            define_search_stage("affinity.mine_by_bond", "min_bond", min_count=1),
            stages.FILTER_RARE,
            *stages.ITEMSET_OUTPUT,
        ),
    ),
    "rare-rules": MiningMethod(
        RARE_CATEGORY,
        "Which significant rules have a rare antecedent?",
        "",
        (
            MiningStage(
                "stages.model_patterns.mine_rare_rules",
                "min_count",
                "min_confidence",
                "min_improvement",
                "min_rule_count",
                "max_p_value",
                max_size=3,
                limit=stages.DEFAULT_SEARCH_LIMIT,
            ),
        ),
    ),
    "sporadic-rules": MiningMethod(
        RARE_CATEGORY,
        "Which rare items imply each other?",
        "Koh & Rountree 2005; Koh, Rountree & O'Keefe 2006",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            stages.SELECT_RARE_ITEMS,
            stages.MINE_FREQUENT,
            stages.FILTER_SIGNIFICANT,
            stages.GENERATE_RULES,
            stages.SELECT_RESULTS,
        ),
        MIN_COUNT_OF_ONE,
    ),
    "imperfectly-sporadic-rules": MiningMethod(
        RARE_CATEGORY,
        "Which rare combinations of any items imply a rare item?",
        "after Koh, Rountree & O'Keefe 2008",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            stages.SELECT_RARE_CONSEQUENTS,
            define_search_stage(
                "class_rules.mine_sporadic_rules", "rare_below", "min_confidence", max_p_value=0.001
            ),
            stages.SELECT_RESULTS,
        ),
    ),
    "top-rules": MiningMethod(
        RARE_CATEGORY,
        "Which are the best rules within a band of low support?",
        "after Olmo, Romero & Ventura 2013",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            stages.MINE_FREQUENT,
            stages.FILTER_RARE,
            stages.GENERATE_RULES,
            stages.SELECT_RESULTS,
        ),
        {"min_count": 5, "max_size": 3, "max_then": 1, "rank_by": "lift", "top": 20},
    ),
    "holes": MiningMethod(
        RARE_CATEGORY,
        "Which combinations of ranges and categories are absent or rare?",
        "after Elbassioni 2010",
        (
            define_search_stage(
                "hierarchies.mine_minimal_rare_generalized",
                ordered=None,
                cuts=16,
                parents={},
                **stages.ITEM_FILTER_DEFAULTS,
                min_count=1,
            ),
            stages.SELECT_RESULTS,
        ),
        {"max_size": 4},
    ),
    "adjusted-support": MiningMethod(
        RARE_CATEGORY,
        "Which itemsets are frequent while their items are available?",
        "after O'Keefe & Rountree 2010",
        (
            define_search_stage(
                "availability.mine_by_adjusted_support",
                "min_adjusted_support",
                available={},
                **stages.ITEM_FILTER_DEFAULTS,
                min_count=5,
            ).with_measures("available", "adjusted_support"),
            stages.FILTER_RARE_OPTIONAL,
            stages.SELECT_RESULTS,
        ),
        {"max_size": 3},
    ),
    "unseen": MiningMethod(
        RARE_CATEGORY,
        "How many values of each field have not been observed yet?",
        "after O'Keefe & Rountree 2010",
        (*stages.ENCODE_ITEMS, define_stage("availability.estimate_unseen_values")),
    ),
    "multi-support": MiningMethod(
        VARIABLE_SUPPORT_CATEGORY,
        "Which itemsets reach a per-item minimum support?",
        "Liu, Hsu & Ma 1999",
        (*stages.ENCODE_ITEMS, stages.MINE_BY_ITEM_FRACTION, *stages.ITEMSET_OUTPUT),
        required_one_of=("beta", "item_counts"),
    ),
    "max-constraint": MiningMethod(
        VARIABLE_SUPPORT_CATEGORY,
        "Which itemsets reach the minimum support of all their items?",
        "after Kiran & Reddy 2010",
        (*stages.ENCODE_ITEMS, stages.MINE_BY_ITEM_FRACTION, *stages.ITEMSET_OUTPUT),
        fixed_arguments={"combine": "max"},
        required_one_of=("beta", "item_counts"),
    ),
    "support-difference": MiningMethod(
        VARIABLE_SUPPORT_CATEGORY,
        "Which itemsets are nearly as frequent as one of their items?",
        "after Kiran & Reddy 2009",
        (*stages.ENCODE_ITEMS, stages.MINE_BY_SUPPORT_DIFFERENCE, *stages.ITEMSET_OUTPUT),
        required_one_of=("difference", "alpha"),
    ),
    "semi-apriori": MiningMethod(
        VARIABLE_SUPPORT_CATEGORY,
        "Which itemsets are nearly as frequent as each of their items?",
        "Gandhi & Jha 2015",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            stages.MINE_BY_FRACTION_OR_DIFFERENCE,
            *stages.ITEMSET_OUTPUT,
        ),
        required_one_of=("beta", "difference"),
    ),
    "percentile": MiningMethod(
        VARIABLE_SUPPORT_CATEGORY,
        "Which itemsets are frequent among those of their size?",
        "after Gandhi & Jha 2015",
        (
            *stages.ENCODE_ITEMS,
            define_search_stage("thresholds.mine_by_percentile", "percentile", min_count=1),
            *stages.ITEMSET_OUTPUT,
        ),
    ),
    "relative-support": MiningMethod(
        VARIABLE_SUPPORT_CATEGORY,
        "Which itemsets cover most events of their rarest item?",
        "after Yun, Ha, Hwang & Ryu 2003",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            define_search_stage(
                "thresholds.mine_by_relative_support",
                "rare_below",
                "min_relative_support",
                min_count=1,
            ),
            *stages.ITEMSET_OUTPUT,
        ),
    ),
    "adaptive-support": MiningMethod(
        VARIABLE_SUPPORT_CATEGORY,
        "Which itemsets meet the support constraints on their items?",
        "Wang, He & Han 2003",
        (
            *stages.ENCODE_ITEMS,
            define_search_stage(
                "thresholds.mine_by_support_constraints", "constraints", "min_count", item_bins={}
            ),
            *stages.ITEMSET_OUTPUT,
        ),
    ),
    "length-support": MiningMethod(
        VARIABLE_SUPPORT_CATEGORY,
        "Which itemsets reach a minimum support that decreases with size?",
        "Seno & Karypis 2001",
        (
            *stages.ENCODE_ITEMS,
            define_search_stage("thresholds.mine_by_length_support", "counts_by_size"),
            *stages.ITEMSET_OUTPUT,
        ),
    ),
    "negative-binomial": MiningMethod(
        VARIABLE_SUPPORT_CATEGORY,
        "Which itemsets are more frequent than a null model predicts?",
        "Hahsler 2006",
        (
            *stages.ENCODE_ITEMS,
            define_search_stage(
                "negative_binomial.mine_nb_frequent", min_precision=0.99, min_agreement=0.5
            ),
            *stages.ITEMSET_OUTPUT,
        ),
    ),
    "reliable": MiningMethod(
        VARIABLE_SUPPORT_CATEGORY,
        "Which itemsets have a support with a narrow credible interval?",
        "after Meo & Ienco 2010",
        (
            *stages.ENCODE_ITEMS,
            define_search_stage("thresholds.mine_reliable", "max_error", credibility=0.95),
            *stages.ITEMSET_OUTPUT,
        ),
    ),
    "weighted": MiningMethod(
        WEIGHTED_CATEGORY,
        "Which itemsets have a high support among weighted events?",
        "after Tao, Murtagh & Farid 2003",
        (
            *stages.ENCODE_ITEMS,
            stages.EVENT_WEIGHTS,
            stages.MINE_BY_WEIGHTED_SUPPORT,
            *stages.ITEMSET_OUTPUT,
        ),
    ),
    "weight-sum": MiningMethod(
        WEIGHTED_CATEGORY,
        "Which itemsets have a high product of weight and support?",
        "after Tao, Murtagh & Farid 2003",
        (*stages.ENCODE_ITEMS, stages.ITEM_WEIGHTS, stages.MINE_BY_SCORE, *stages.ITEMSET_OUTPUT),
    ),
    "valency": MiningMethod(
        WEIGHTED_CATEGORY,
        "Which itemsets score highly with weights from co-occurrence?",
        "after Koh, Pears & Yeap 2010",
        (
            *stages.ENCODE_ITEMS,
            stages.VALENCY_WEIGHTS,
            stages.MINE_BY_SCORE,
            *stages.ITEMSET_OUTPUT,
        ),
    ),
    "extended-valency": MiningMethod(
        WEIGHTED_CATEGORY,
        "Which itemsets score highly with weights propagated by neighbors?",
        "after Pears, Koh, Dobbie & Yeap 2013",
        (
            *stages.ENCODE_ITEMS,
            stages.EXTENDED_VALENCY_WEIGHTS,
            stages.MINE_BY_SCORE,
            *stages.ITEMSET_OUTPUT,
        ),
    ),
    "valency-rules": MiningMethod(
        WEIGHTED_CATEGORY,
        "Which rules of those itemsets explain the most variance?",
        "after Pears, Koh, Dobbie & Yeap 2013",
        (
            *stages.ENCODE_ITEMS,
            stages.EXTENDED_VALENCY_WEIGHTS,
            stages.MINE_BY_SCORE,
            stages.GENERATE_RULES,
            define_stage("weights.add_pca_scores", components=3).with_measures("pca"),
            stages.SELECT_RESULTS,
        ),
        {"rank_by": "pca"},
    ),
    "fuzzy": MiningMethod(
        WEIGHTED_CATEGORY,
        "Which itemsets are frequent with numbers as fuzzy labels?",
        "after Muyeba, Khan & Coenen 2010",
        (*stages.ENCODE_FUZZY, stages.MINE_BY_WEIGHTED_SUPPORT, *stages.ITEMSET_OUTPUT),
    ),
    "fuzzy-rules": MiningMethod(
        WEIGHTED_CATEGORY,
        "Which rules hold between fuzzy labels?",
        "after Muyeba, Khan & Coenen 2010",
        (
            *stages.ENCODE_FUZZY,
            stages.MINE_BY_WEIGHTED_SUPPORT,
            stages.GENERATE_RULES,
            stages.SELECT_RESULTS,
        ),
    ),
    "similar-pairs": MiningMethod(
        AFFINITY_CATEGORY,
        "Which pairs of items have a high Jaccard similarity?",
        "Cohen et al. 2001",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            define_stage(
                "affinity.mine_similar_pairs",
                "min_bond",
                min_count=1,
                limit=stages.DEFAULT_SEARCH_LIMIT,
            ),
            *stages.ITEMSET_OUTPUT,
        ),
    ),
    "hypercliques": MiningMethod(
        AFFINITY_CATEGORY,
        "In which itemsets does each item imply all the others?",
        "Xiong, Tan & Kumar 2003",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            define_search_stage("affinity.mine_hypercliques", "min_affinity", min_count=1),
            *stages.ITEMSET_OUTPUT,
        ),
    ),
    "confident-rules": MiningMethod(
        CLASS_RULES_CATEGORY,
        "Which antecedents imply the consequent with high confidence?",
        "Wang, He & Cheung 2001",
        (
            *stages.SELECT_CONSEQUENTS,
            define_search_stage("class_rules.mine_confident_rules", "min_confidence"),
            stages.SELECT_RESULTS,
        ),
    ),
    "minimal-rules": MiningMethod(
        CLASS_RULES_CATEGORY,
        "Which confident antecedents have no confident subset?",
        "Rahal, Ren, Wu & Perrizo 2004",
        (
            *stages.SELECT_CONSEQUENTS,
            define_search_stage("class_rules.mine_minimal_rules", "min_confidence"),
            stages.SELECT_RESULTS,
        ),
    ),
    "dense-miner": MiningMethod(
        CLASS_RULES_CATEGORY,
        "Which rules improve on the confidence of every sub-rule?",
        "after Bayardo, Agrawal & Gunopulos 2000",
        (
            *stages.SELECT_CONSEQUENTS,
            define_search_stage(
                "class_rules.mine_improving_rules", "min_confidence", "min_improvement"
            ).with_measures("improvement"),
            stages.SELECT_RESULTS,
        ),
        {"min_count": 5},
    ),
    "direction-setting": MiningMethod(
        CLASS_RULES_CATEGORY,
        "Which rules summarize all the significant ones?",
        "after Liu, Hsu & Ma 1999",
        (
            *stages.SELECT_CONSEQUENTS,
            define_search_stage("class_rules.mine_direction_setting_rules"),
            stages.SELECT_RESULTS,
        ),
        {"min_count": 5, "max_size": 4},
    ),
    "emerging": MiningMethod(
        CLASS_RULES_CATEGORY,
        "Which itemsets are far more frequent with the consequent?",
        "after Li, Zhang, Dong, Ramamohanarao & Sun 1999",
        (
            *stages.SELECT_CONSEQUENTS,
            define_search_stage(
                "class_rules.mine_emerging_patterns", min_growth=None
            ).with_measures("growth"),
            stages.SELECT_RESULTS,
        ),
    ),
    "minority-rules": MiningMethod(
        CLASS_RULES_CATEGORY,
        "Which rules hold within each small group?",
        "after Zhang, Zhao, Cao, Zhang & Bohlscheid 2010",
        (
            *stages.SELECT_MINORITY_TARGETS,
            define_search_stage("class_rules.mine_confident_rules", "min_confidence"),
            stages.SELECT_RESULTS,
        ),
    ),
    "segments": MiningMethod(
        CLASS_RULES_CATEGORY,
        "In which segments is the consequent the majority?",
        "after Pears & Oetama 2010",
        (
            *stages.SELECT_CONSEQUENTS,
            define_search_stage("partitions.mine_segments", min_confidence=0.5).with_measures(
                "out_of", "recall"
            ),
            stages.SELECT_RESULTS,
        ),
        {"min_count": 5, "max_size": 4},
    ),
    "infrequent-rules": MiningMethod(
        OTHER_RULES_CATEGORY,
        "Which rare items are positively correlated?",
        "after Zhou & Yau 2010",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            stages.SELECT_RARE_ITEMS,
            stages.MINE_FREQUENT,
            stages.GENERATE_RULES,
            stages.FILTER_BY_LEVERAGE,
            stages.SELECT_RESULTS,
        ),
        {"min_count": 2, "max_size": 3},
    ),
    "quantity-rules": MiningMethod(
        OTHER_RULES_CATEGORY,
        "Which products are correlated in certain quantities?",
        "after Zhou & Yau 2010",
        (
            stages.ENCODE_QUANTITIES,
            stages.SELECT_RARE_ITEMS,
            stages.MINE_FREQUENT,
            stages.GENERATE_RULES,
            stages.FILTER_BY_LEVERAGE,
            stages.SELECT_RESULTS,
        ),
        {"min_count": 2, "max_size": 3},
    ),
    "cluster-rules": MiningMethod(
        OTHER_RULES_CATEGORY,
        "Which rules are rare within a cluster of similar events?",
        "after Koh & Pears 2010",
        (
            *stages.ENCODE_ITEMS,
            define_search_stage(
                "partitions.mine_cluster_rules",
                "rare_below",
                "min_confidence",
                "min_rule_count",
                clusters=4,
                max_p_value=0.001,
            ).with_measures(*RULE_MEASURE_NAMES, "out_of"),
            stages.SELECT_RESULTS,
        ),
        {"rank_by": "rarity"},
    ),
    "anomalous-rules": MiningMethod(
        OTHER_RULES_CATEGORY,
        "Which consequent occurs instead when a frequent rule fails?",
        "after Balderas Cepeda 2010",
        (
            *stages.ENCODE_ITEMS,
            stages.MINE_FREQUENT,
            stages.GENERATE_RULES,
            define_stage(
                "rules.generate_anomalous_rules", "min_confidence", "min_rule_count"
            ).with_measures("usual_confidence", "exclusion"),
            stages.SELECT_RESULTS,
        ),
        {"max_size": 3},
        fixed_arguments={"max_then": 1},
    ),
    "symmetric-rules": MiningMethod(
        OTHER_RULES_CATEGORY,
        "Which frequent itemsets imply each other?",
        "after Merceron 2010",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            stages.MINE_FREQUENT,
            stages.GENERATE_RULES,
            stages.FILTER_SYMMETRIC,
            stages.SELECT_RESULTS,
        ),
        fixed_arguments={"max_then": None},
    ),
    "contrast-rules": MiningMethod(
        OTHER_RULES_CATEGORY,
        "Which rare rules hold when a side of a symmetric rule is absent?",
        "after Merceron 2010",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            stages.MINE_FREQUENT,
            stages.GENERATE_RULES,
            stages.FILTER_SYMMETRIC,
            define_stage(
                "rules.generate_contrast_rules", "min_confidence", "min_count", rare_below=None
            ),
            stages.SELECT_RESULTS,
        ),
        fixed_arguments={"max_then": None},
    ),
    "meaningful-rules": MiningMethod(
        OTHER_RULES_CATEGORY,
        "Which rules are neither uninformative nor subsumed?",
        "after Marukatat 2010",
        (
            *stages.ENCODE_FREQUENT_ITEMS,
            stages.MINE_FREQUENT,
            stages.GENERATE_RULES,
            define_stage(
                "meaning.grade_meaning",
                uninformative=("*=unknown", "*=other", "*=none", "*=NA", "*=?"),
                least_meaning="partially-meaningful",
            ),
            define_stage(
                "meaning.drop_subsumed_rules", tolerance=0.05, limit=stages.DEFAULT_SEARCH_LIMIT
            ),
            stages.SELECT_RESULTS,
        ),
    ),
    "dependencies": MiningMethod(
        DEPENDENCY_CATEGORY,
        "Which fields determine others?",
        "after Bruno, Garza & Quintarelli 2010; mu+ as in Parciak et al. 2024",
        (MiningStage("stages.model_patterns.mine_dependencies", "min_strength", max_size=2),),
    ),
    "violations": MiningMethod(
        DEPENDENCY_CATEGORY,
        "Which cells violate a dependency?",
        "after Bruno, Garza & Quintarelli 2010",
        (MiningStage("stages.violations.mine_violations", "min_strength", "max_size"),),
    ),
    "unexpected-sequences": MiningMethod(
        NON_ITEMSET_CATEGORY,
        "Which keys violated a belief, and with which subsequences?",
        "after Li, Laurent & Poncelet 2010",
        (
            MiningStage(
                "sequences.unexpected.mine_unexpected_sequences",
                "min_confidence",
                min_violator_share=0.2,
                min_count=3,
                max_size=3,
                limit=100_000,
            ),
        ),
    ),
    "polynomials": MiningMethod(
        NON_ITEMSET_CATEGORY,
        "Which equations hold among the numeric fields?",
        "after Jaroszewicz 2010",
        (
            MiningStage(
                "equations.discovery.mine_polynomials",
                among=(),
                degree=2,
                max_size=None,
                max_eigenvalue=None,
            ),
        ),
    ),
    "risk-score": MiningMethod(
        NON_ITEMSET_CATEGORY,
        "Which items predict a label, and at which score threshold?",
        "after Breitenbach, Dieterich, Brennan & Fan 2010",
        (
            MiningStage(
                "risk.training.train_risk_score",
                "label",
                min_count=3,
                max_size=1,
                alert_budget=0.01,
                miss_cost=None,
            ),
        ),
    ),
}
