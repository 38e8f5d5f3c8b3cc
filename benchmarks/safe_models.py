"""The gate must stay usable: how often ordinary safe models pass --max-tpr 10% on fresh splits of 20,000 rows."""

import tempfile
from collections import Counter
from collections.abc import Callable
from typing import Any

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import privguard
from benchmarks.common import arguments, continuous, print_header, print_row

NAMES = "age work fnlwgt education years marital job relation race sex gain loss hours country income".split()  # noqa: SIM905
FEW = ["age", "years", "hours", "gain", "marital", "sex", "fnlwgt", "income"]
OPTIONS = {"max_tpr": "10%", "no_cache": True, "progress": False}


def audit_estimator(estimator: Any, table: pd.DataFrame) -> Any:
    members, others = table[:16_000], table[16_000:]
    texts = list(table.drop(columns="income").select_dtypes(exclude="number"))
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), texts), remainder=StandardScaler())
    model = make_pipeline(encoder, estimator).fit(members.drop(columns="income"), members["income"])
    return privguard.audit(model, members, others, label="income", **OPTIONS)


def audit_bundle(table: pd.DataFrame, label: str, **options: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        privguard.train(table, label=label, out=folder, progress=False, **options)
        return privguard.audit(folder, **OPTIONS)


def audit_private(table: pd.DataFrame, split: int) -> Any:
    return audit_bundle(table[:5000], "income", defense=f"dp-sgd:epsilon={1 + 2 * (split % 2)}")


def audit_coarsened(model: str, defense: str) -> Callable[[pd.DataFrame, int], Any]:
    return lambda table, split: audit_bundle(table, "y", model=model, defense=defense, seed=split)


FOREST = "hyperparameter:min_samples_leaf=100:max_samples=0.2+coarsen"
BOOSTING = "hyperparameter:max_depth=2:l2_regularization=300+coarsen+strip"
CASES = {
    "logistic, 7 columns": (
        "adult",
        16,
        lambda table, _: audit_estimator(LogisticRegression(max_iter=300), table[FEW]),
    ),
    "tree of depth 3": ("adult", 16, lambda table, _: audit_estimator(DecisionTreeClassifier(max_depth=3), table)),
    "DP bundle, 5,000 rows, epsilon 1 or 3": ("adult", 8, audit_private),
    "forest, leaves of 100 from samples of a fifth, coarsened": ("housing", 8, audit_coarsened("forest", FOREST)),
    "boosting of depth 2, coarsened and stripped": ("housing", 8, audit_coarsened("boosting", BOOSTING)),
}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("models", nargs="*", default=list(CASES))
    options = parser.parse_args()
    adult = pd.read_csv(options.data / "tables/adult.data", names=NAMES, skipinitialspace=True).drop_duplicates()
    tables = {"adult": adult, "housing": continuous("housing", options.data)}
    print_header("Model", "Data", "Splits", "Pass", "Undecided", "Fail", "Why not")
    for name in options.models:
        data, splits, audit = CASES[name]
        verdicts = []
        for split in range(splits):
            report = audit(tables[data].sample(20_000, random_state=1000 * options.seed + split), split)
            verdicts.append(report.verdict)
        outcomes = Counter(verdict.outcome for verdict in verdicts)
        causes = Counter(found.name for verdict in verdicts for found in verdict.findings if found.outcome != "pass")
        why = "; ".join(f"{cause} ({count})" for cause, count in causes.items())
        print_row(name, data, splits, outcomes["pass"], outcomes["undecided"], outcomes["fail"], why)


if __name__ == "__main__":
    main()
