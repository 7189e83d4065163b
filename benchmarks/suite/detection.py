"""The detection quality of streamrare, HalfSpaceTrees and Isolation Forest on the same events.

`planted` injects wrong values into the last 100,000 flights, after event 20,000. Each detector may
flag as many events as `watch` alerts on. `ranking` is the ROC AUC on up to 30,000 shuffled rows of
each labelled table, excluding the first tenth. The baselines get a dense one-hot encoding of each
field's 40 most frequent values, and Isolation Forest is fitted on all the events at once.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd
import polars as pl
from river import anomaly
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from benchmarks import datasets, report
from benchmarks.context import BenchmarkContext
from streamrare import Monitor
from streamrare.common.records import Batch
from streamrare.config.settings import Settings
from streamrare.scoring import Scorer

EVENT_COUNT = 100_000
WARM_UP_EVENTS = 20_000
FAULTS_PER_DEPENDENCY = 15
MAX_RANKED_ROWS = 30_000
MAX_ONE_HOT_VALUES = 40
BASELINES = ("HalfSpaceTrees", "Isolation Forest")
CASES = ("planted", "ranking")


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    return _measure_recall(context) if case == "planted" else _measure_auc(context)


def _measure_recall(context: BenchmarkContext) -> Iterator[report.ResultRow]:
    flights = datasets.read_public_dataset(context, "flights").select(datasets.ROUTE_FIELDS)
    events = flights.tail(EVENT_COUNT).cast(pl.String).fill_null("NA").to_dicts()
    faults = _inject_faults(events)
    alerts = Monitor().update(events)
    flagged_seqs = {"watch": {alert.seq for alert in alerts if alert.seq >= WARM_UP_EVENTS}}
    budget = len(flagged_seqs["watch"])
    for detector, scores in _compute_scores(pd.DataFrame(events)).items():
        ranking = np.argsort(-scores[WARM_UP_EVENTS:], kind="stable") + WARM_UP_EVENTS
        flagged_seqs[detector] = set(ranking[:budget].tolist())
    for kind, fault_count in Counter(faults.values()).items():
        cells = {
            detector: f"{detector}: {sum(faults.get(seq) == kind for seq in seqs)}"
            for detector, seqs in flagged_seqs.items()
        }
        yield report.ResultRow(
            f"Detected of {fault_count} flights with {kind}, in {budget} flagged",
            f"{cells['watch']}; {cells['score']}",
            "; ".join(cells[baseline] for baseline in BASELINES),
        )


def _measure_auc(context: BenchmarkContext) -> Iterator[report.ResultRow]:
    aucs_by_table = []
    for name in datasets.LABELLED_TABLES:
        table = datasets.read_labelled_table(context, name).to_pandas()
        table = table.sample(frac=1, random_state=1).head(context.scale_count(MAX_RANKED_ROWS))
        labels = (table.pop("label") == "1").to_numpy()
        start = len(table) // 10
        aucs = {
            detector: roc_auc_score(labels[start:], scores[start:])
            for detector, scores in _compute_scores(table).items()
        }
        aucs_by_table.append(aucs)
        yield _build_auc_row(name, aucs)
    yield _build_auc_row("mean", pd.DataFrame(aucs_by_table).mean().to_dict())


def _build_auc_row(name: str, aucs: dict[str, float]) -> report.ResultRow:
    baselines = "; ".join(f"{baseline}: {aucs[baseline]:.2f}" for baseline in BASELINES)
    ratio = aucs["score"] / max(aucs[baseline] for baseline in BASELINES)
    return report.ResultRow(f"AUC of `score`: {name}", f"{aucs['score']:.2f}", baselines, ratio)


def _inject_faults(events: list[dict[str, str]]) -> dict[int, str]:
    """Overwrite some values of `events`, and return the kind of each fault by event index."""
    rng = random.Random(0)
    faults = {}
    indices = iter(rng.sample(range(WARM_UP_EVENTS, len(events)), 20 * FAULTS_PER_DEPENDENCY))
    for determinant, dependent in (("tailnum", "carrier"), ("distance", "dest")):
        pair_counts = defaultdict(Counter)
        for event in events[:WARM_UP_EVENTS]:
            pair_counts[event[determinant]][event[dependent]] += 1
        consistent_values = {
            value
            for value, counts in pair_counts.items()
            if len(counts) == 1 and counts.total() >= 5
        }
        for _ in range(FAULTS_PER_DEPENDENCY):
            index = next(i for i in indices if events[i][determinant] in consistent_values)
            event = events[index]
            consistent_values.remove(event[determinant])
            values = (other[dependent] for other in events[:2000])
            event[dependent] = rng.choice([value for value in values if value != event[dependent]])
            faults[index] = f"a wrong {dependent}"
    for number in range(5):
        index = next(indices)
        events[index]["origin"] = f"X{number}"
        faults[index] = "an unknown origin"
    return faults


def _encode_one_hot(table: pd.DataFrame) -> pd.DataFrame:
    """Encode densely: each field's most frequent values, and one column for all its others."""
    columns = {}
    for name, column in table.items():
        frequent_values = column.value_counts().index[:MAX_ONE_HOT_VALUES]
        columns[name] = column.where(column.isin(frequent_values), "other")
    return pd.get_dummies(pd.DataFrame(columns), dtype=float)


def _compute_scores(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return each detector's anomaly score for every row."""
    one_hot = _encode_one_hot(table)
    trees = anomaly.HalfSpaceTrees(seed=0)
    tree_scores = []
    for row in one_hot.to_numpy():
        event = dict(enumerate(row.tolist()))
        tree_scores.append(trees.score_one(event))
        trees.learn_one(event)
    results, _ = Scorer(Settings()).process(Batch(table.to_dict("records")))
    return {
        "score": np.array([result.score for result in results]),
        "HalfSpaceTrees": np.array(tree_scores),
        "Isolation Forest": -IsolationForest(random_state=0).fit(one_hot).score_samples(one_hot),
    }
