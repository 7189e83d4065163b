"""The held-out AUC of `mine risk-score`, against logistic regression on the same split."""

from collections.abc import Iterator

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks import datasets, report
from benchmarks.context import BenchmarkContext
from streamrare import mine

CASES = datasets.LABELLED_TABLES


def run_case(context: BenchmarkContext, case: str) -> Iterator[report.ResultRow]:
    table = datasets.read_labelled_table(context, case)
    auc, pairs_auc = (
        mine("risk-score", table, label="label=1", max_size=size)[0].auc for size in (1, 2)
    )
    labels = (table["label"] == "1").to_numpy()
    one_hot = table.drop("label").to_dummies().to_numpy()
    is_test = np.where(labels, labels.cumsum(), (~labels).cumsum()) % 3 == 0
    baseline = LogisticRegression(max_iter=1000).fit(one_hot[~is_test], labels[~is_test])
    baseline_auc = roc_auc_score(labels[is_test], baseline.decision_function(one_hot[is_test]))
    workload = f"AUC of `mine risk-score`, {labels[is_test].sum():,} positives held out: {case}"
    results = f"{auc:.3f}", f"logistic regression: {baseline_auc:.3f}"
    row = report.ResultRow(workload, *results, auc / baseline_auc)
    yield row.with_note(f"{pairs_auc:.3f} with pairs")
